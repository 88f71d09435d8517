//! `/api/v1/bans`

use std::net::IpAddr;
use std::time::Duration;

use hyper::StatusCode;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::reply::{self, ApiError, ApiResult};
use super::request::{Object, expect_keys, must_be};
use super::{Admin, view};
use crate::config;
use crate::model::{LONG_TEXT, Reason, safe_text};
use crate::policy::PortBan;
use crate::relay::clock;
use crate::store::Ban;

const DEFAULT_DURATION: Duration = Duration::from_secs(3600);
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 86_400);

impl Admin {
    pub(super) fn list_bans(&self) -> ApiResult {
        let (store, now) = (&self.shared.store, clock::now());
        let of_port = |PortBan { client, ends, reason }| {
            let (ends, reason) = (store.calendar.unix(ends), reason.label().into());
            let ban = Ban { network: client.ip().into(), ends, reason };
            view::merged(describe(&ban), json!({"port": client.port()}))
        };
        let ports = self.shared.lockouts.bans(now).into_iter().map(of_port);
        let bans = store.bans(now).map(|ban| describe(&ban)).chain(ports);
        reply::ok(&json!({"bans": bans.collect::<Value>()}))
    }

    pub(super) fn ban(&self, body: Object) -> ApiResult {
        expect_keys(body.keys(), &["address", "session", "seconds", "reason", "force"])?;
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
        let reason = Reason::Script(safe_text(reason.as_bytes(), LONG_TEXT).into());
        let mut sessions = self.shared.registry.live();
        sessions.retain(|record| record.status().closed.is_none());
        let earlier_end = self.shared.store.ban_of(ip, now).map(|ban| ban.ends);
        self.shared.ban(ip, duration, &reason, now);
        let ban = self.shared.store.ban_of(ip, now);
        let ban = ban.ok_or_else(|| ApiError::conflict("the ban was lifted as it was made"))?;
        let closed =
            sessions.iter().filter(|record| ban.network.contains(&record.client().ip())).count();
        let (seconds, reason) = (duration.as_secs_f64(), reason.label());
        let changed = earlier_end != Some(ban.ends);
        if changed {
            self.shared.metrics.banned_by_operator();
            warn!(%ip, session, seconds, reason, closed, "banned by an operator");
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
                "is in `clients.shared`, so other players may be behind it \
                 (if it is a front end, list it in `trusted_proxies`)"
            }
            None => "may be shared, and its route is no longer there to say",
        };
        Err(ApiError::conflict(format!("{ip} {why}; force the ban if you are sure")))
    }

    pub(super) fn unban(&self, address: &str) -> ApiResult {
        let ip = parse_address(&percent_decode_str(address).decode_utf8_lossy())?;
        let had_ports = self.shared.lockouts.unban(ip, clock::now());
        if !self.shared.store.unban(ip, clock::now()) && !had_ports {
            return Err(ApiError::not_found(format!("{ip} is not banned")));
        }
        info!(%ip, "lifted a ban");
        Ok(reply::no_content())
    }
}

fn describe(Ban { network, ends, reason }: &Ban) -> Value {
    let address = match network {
        IpNet::V4(one) => one.addr().to_string(),
        IpNet::V6(range) => range.to_string(),
    };
    json!({"address": address, "until": view::time(*ends), "reason": reason})
}

fn parse_address(text: &str) -> Result<IpAddr, ApiError> {
    let is_one = |range: &IpNet| range.prefix_len() >= range.max_prefix_len().min(64);
    let why = "a ban is of one IP address, or an IPv6 /64; wider ranges go in `clients.deny`";
    let range = config::range(text).ok().filter(is_one);
    Ok(range.ok_or_else(|| ApiError::bad_request(why))?.addr())
}

fn field<'a, T>(
    body: &'a Object,
    key: &str,
    wanted: &str,
    read: impl Fn(&'a Value) -> Option<T>,
) -> Result<Option<T>, ApiError> {
    let value = body.get(key).filter(|value| !value.is_null());
    value.map(|value| read(value).ok_or_else(|| must_be(key, wanted))).transpose()
}
