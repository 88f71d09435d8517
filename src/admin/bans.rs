//! `/api/v1/bans`

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hyper::StatusCode;
use ipnet::IpNet;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::reply::{self, ApiError, ApiResult};
use super::request::{Object, Query, decode_segment, expect_keys, field, must_be};
use super::{Admin, view};
use crate::config;
use crate::model::{LONG_TEXT, SHORT_TEXT, Tags, safe_text};
use crate::relay::clock;
use crate::store::{Ban, BanNote};

const DEFAULT_DURATION: Duration = Duration::from_secs(3600);
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 86_400);

impl Admin {
    pub(super) fn list_bans(&self, query: &str) -> ApiResult {
        let (query, bans) = (Query::new(query, &["name"])?, self.shared.bans());
        let found = match query.text("name")?.map(player_name) {
            Some(name) => bans.for_player(&name, usize::MAX, clock::now()),
            None => bans.iter(clock::now()).collect(),
        };
        reply::ok(&json!({"bans": found.iter().map(describe).collect::<Value>()}))
    }

    pub(super) fn ban(&self, body: Object) -> ApiResult {
        expect_keys(body.keys(), &["address", "session", "seconds", "reason", "name", "force"])?;
        let seconds = field(&body, "seconds", "above 0, and at most 100 years", |value| {
            let span = Duration::try_from_secs_f64(value.as_f64()?).ok();
            span.filter(|span| !span.is_zero() && *span <= MAX_DURATION)
        })?;
        let wanted = format!("text of at most {LONG_TEXT} bytes");
        let reason = field(&body, "reason", &wanted, |it| {
            it.as_str().filter(|text| text.len() <= LONG_TEXT)
        })?;
        let force = field(&body, "force", "true or false", Value::as_bool)?.unwrap_or(false);
        let session = field(&body, "session", "a session's id", Value::as_u64)?;
        let ip = match (field(&body, "address", "text", Value::as_str)?, session) {
            (Some(address), None) => parse_address(address)?,
            (None, Some(id)) => self.address_to_ban(id, force)?,
            _ => return Err(ApiError::bad_request("give either `address` or `session`")),
        };

        let (now, duration) = (clock::now(), seconds.unwrap_or(DEFAULT_DURATION));
        let reason = reason.filter(|it| !it.is_empty()).unwrap_or("operator");
        let name = field(&body, "name", "text", Value::as_str)?.filter(|it| !it.is_empty());
        let name = name.map(player_name).or_else(|| self.name_of(session?));
        let note = BanNote { reason: safe_text(reason.as_bytes(), LONG_TEXT), name };
        let mut sessions = self.shared.registry.live();
        sessions.retain(|record| record.status().closed.is_none());
        let earlier_end = self.shared.store.ban_of(ip, now).map(|ban| ban.ends);
        self.shared.ban(ip, duration, &note, now);
        let ban = self.shared.store.ban_of(ip, now);
        let ban = ban.ok_or_else(|| ApiError::conflict("the ban was lifted as it was made"))?;
        let closed =
            sessions.iter().filter(|record| ban.network.contains(&record.client().ip())).count();
        let (seconds, reason) = (duration.as_secs_f64(), &*note.reason);
        let name = note.name.as_deref();
        let changed = earlier_end != Some(ban.ends);
        if changed {
            self.shared.metrics.banned_by_operator();
            warn!(%ip, session, seconds, reason, name, closed, "banned by an operator");
        } else {
            info!(%ip, session, seconds, reason, "kept a ban that is longer than an operator's new one");
        }
        let outcome = json!({"changed": changed, "sessions_closed": closed});
        Ok(reply::json(StatusCode::CREATED, &view::merged(describe(&ban), outcome)))
    }

    /// Returns a session's address, unless banning it could affect other players.
    fn address_to_ban(&self, id: u64, force: bool) -> Result<IpAddr, ApiError> {
        let record = self.record(&id.to_string())?;
        let ip = record.client().ip();
        let why = match self.route(&record.route) {
            _ if force => return Ok(ip),
            _ if record.status().provisional => "may be forged, as its UDP session is provisional",
            Some(route) if !route.plan.rules.is_shared(ip) => return Ok(ip),
            Some(_) => {
                "is in `clients.shared`, as loopback and private addresses are by default, so other \
                 players may be behind it (if it is a front end, list it in `trusted_proxies`)"
            }
            None => "may be shared, and its route is no longer there to say",
        };
        Err(ApiError::conflict(format!("{ip} {why}; force the ban (`--force`) if you are sure")))
    }

    /// The name of a session's player, unless its route keeps names secret.
    fn name_of(&self, id: u64) -> Option<String> {
        let record = self.shared.registry.record(id)?;
        self.route(&record.route).filter(|route| !route.plan.rules.redact.covers(Tags::NAME))?;
        let status = record.status();
        status.tags.iter().find(|(key, _)| **key == *Tags::NAME).map(|(_, name)| name.to_string())
    }

    pub(super) fn unban_by_name(&self, query: &str) -> ApiResult {
        let (query, bans, now) = (Query::new(query, &["name"])?, self.shared.bans(), clock::now());
        let name = player_name(query.text("name")?.ok_or_else(|| must_be("name", "given"))?);
        let found: Vec<_> = bans.for_player(&name, usize::MAX, now);
        if found.is_empty() {
            return Err(ApiError::not_found(format!("no ban is for {name}")));
        }
        for ban in &found {
            bans.lift(ban, now);
            info!(ip = %ban.address(), port = ban.port, name, "lifted a ban");
        }
        reply::ok(&json!({"bans": found.iter().map(describe).collect::<Value>()}))
    }

    pub(super) fn unban(&self, address: &str) -> ApiResult {
        let ip = parse_address(&decode_segment(address))?;
        if !self.shared.bans().lift_address(ip, clock::now()) {
            return Err(ApiError::not_found(format!("{ip} is not banned")));
        }
        info!(%ip, "lifted a ban");
        Ok(reply::no_content())
    }
}

/// It has `port` and `name` only if the ban has them.
fn describe(ban: &Ban) -> Value {
    let (until, reason) = (view::time(ban.ends), &ban.note.reason);
    let mut json = json!({"address": ban.address(), "until": until, "reason": reason});
    ban.port.inspect(|&port| json["port"] = port.into());
    ban.note.name.as_deref().inspect(|&name| json["name"] = name.into());
    json
}

/// Sanitises and shortens a name in the same way as a session's `name` tag.
fn player_name(text: &str) -> String {
    safe_text(text.as_bytes(), SHORT_TEXT)
}

fn parse_address(text: &str) -> Result<IpAddr, ApiError> {
    let is_one = |range: &IpNet| range.prefix_len() >= range.max_prefix_len().min(64);
    let why = match config::range(text) {
        Ok(range) if is_one(&range) => return Ok(range.addr()),
        _ if text.parse::<SocketAddr>().is_ok() => "leave out the port",
        _ if text.contains('/') => "wider ranges go in `clients.deny`",
        _ => "this is neither, and `tollbridge sessions` shows each player's",
    };
    Err(ApiError::bad_request(format!("a ban is of one IP address, or an IPv6 /64; {why}")))
}
