//! Filters, sorts and pages the session list. Only the sessions on the page are rendered.

use std::fmt::{Display, Write};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use super::reply::ApiError;
use super::request::{Query, must_be};
use crate::config;
use crate::model::{Direction, RoomId, SHORT_TEXT, safe_text};
use crate::registry::{LinkFigures, Registry, SessionRecord, SessionStatus};

const KEYS: [&str; 12] = [
    "state", "player", "route", "room", "ip", "tag", "search", "since", "until", "sort", "limit",
    "offset",
];
const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

pub struct Search {
    state: State,
    player: Option<bool>,
    route: Option<String>,
    room: Option<RoomId>,
    ip: Option<IpNet>,
    /// Tag values and `text` are in lower case.
    tags: Vec<(String, String)>,
    text: Option<String>,
    since: Option<Duration>,
    until: Option<Duration>,
    sort: Sort,
    descending: bool,
    limit: usize,
    offset: usize,
}

pub struct SearchResult {
    /// How many sessions match, and how many of those are players.
    pub total: usize,
    pub players: usize,
    pub page: Vec<Arc<SessionRecord>>,
}

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum State {
    Live,
    Closed,
    All,
}

/// Computes a session's sort key at a date. Sessions without one come last in either order.
type Sort = fn(&SessionRecord, &SessionStatus, Duration) -> Option<f64>;

impl Search {
    pub fn new(query: &str) -> Result<Self, ApiError> {
        let query = Query::new(query, &KEYS)?;
        let (since, until) = (query.time("since")?, query.time("until")?);
        let state = query.read("state", "`live`, `closed` or `all`", |text| text.parse().ok())?;
        let default_state = if since.or(until).is_some() { State::All } else { State::Live };
        let tag = |text: &str| {
            let (key, value) = text.split_once('=').ok_or_else(|| must_be("tag", "KEY=VALUE"))?;
            Ok((key.into(), normalize(value)))
        };
        let order = query.text("sort")?.unwrap_or("-id");
        let limit = query.read("limit", &format!("from 0 to {MAX_LIMIT}"), |text| {
            text.parse().ok().filter(|&limit| limit <= MAX_LIMIT)
        })?;
        Ok(Self {
            state: state.unwrap_or(default_state),
            player: query.read("player", "`true` or `false`", |text| text.parse().ok())?,
            route: query.text("route")?.map(String::from),
            room: query.room()?,
            ip: query.read("ip", "an address or a range", |text| config::range(text).ok())?,
            tags: query.all("tag").map(tag).collect::<Result<_, ApiError>>()?,
            text: query.text("search")?.map(normalize),
            since,
            until,
            sort: sort_by(order.strip_prefix('-').unwrap_or(order))?,
            descending: order.starts_with('-'),
            limit: limit.unwrap_or(DEFAULT_LIMIT),
            offset: query.number("offset")?.unwrap_or(0),
        })
    }

    pub fn run(&self, registry: &Registry, date: Duration) -> SearchResult {
        let records = if self.state == State::Live { registry.live() } else { registry.all() };
        let (sign, mut scratch) = (if self.descending { -1.0 } else { 1.0 }, String::new());
        let mut players = 0;
        let mut rank = |record: &SessionRecord| {
            let status = record.status();
            let figure =
                || (self.sort)(record, &status, date).map_or(f64::INFINITY, |it| it * sign);
            let matches = self.matches(record, &status, &mut scratch);
            players += usize::from(matches && status.player);
            matches.then(figure)
        };
        let mut found: Vec<_> =
            records.into_iter().filter_map(|it| Some((rank(&it)?, it))).collect();
        found.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then_with(|| b.1.id.cmp(&a.1.id)));
        let total = found.len();
        let page = found.into_iter().skip(self.offset).take(self.limit).map(|it| it.1).collect();
        SearchResult { total, players, page }
    }

    fn matches(
        &self,
        record: &SessionRecord,
        status: &SessionStatus,
        scratch: &mut String,
    ) -> bool {
        let closed = status.closed.as_ref().map(|(date, _)| *date);
        let has_tag = |(key, value): &(String, String)| {
            status.tags.iter().any(|tag| *tag.0 == **key && tag.1.to_lowercase() == *value)
        };
        self.state != if closed.is_some() { State::Live } else { State::Closed }
            && self.player.is_none_or(|player| player == status.player)
            && self.route.as_ref().is_none_or(|route| **route == *record.route)
            && self.room.is_none_or(|id| record.room.as_ref().is_some_and(|it| it.room == id))
            && self.ip.is_none_or(|range| range.contains(&record.client().ip()))
            && self.since.zip(closed).is_none_or(|(since, closed)| closed >= since)
            && self.until.is_none_or(|until| record.opened <= until)
            && self.tags.iter().all(has_tag)
            && self.text.as_ref().is_none_or(|text| mentions(record, status, text, scratch))
    }
}

fn normalize(text: &str) -> String {
    safe_text(text.as_bytes(), SHORT_TEXT).to_lowercase()
}

fn mentions(
    record: &SessionRecord,
    status: &SessionStatus,
    text: &str,
    scratch: &mut String,
) -> bool {
    let mut has = |part: &dyn Display| {
        scratch.clear();
        let _ = write!(scratch, "{part}");
        scratch.make_ascii_lowercase();
        scratch.contains(text) || (!scratch.is_ascii() && scratch.to_lowercase().contains(text))
    };
    // Matches the end of an id, because all ids of one run share their first digits.
    record.id.to_string().ends_with(text)
        || has(&record.route)
        || is_in_address(text, &record.client())
        || status.server.is_some_and(|server| is_in_address(text, &server))
        // A room's id has to match whole, since a short name or number could be any part of one.
        || record.room.as_ref().is_some_and(|it| is_in_address(text, &it.ip) || (text.len() == 16 && has(&it.room)))
        || status.tags.iter().any(|(key, value)| has(&format_args!("{key}={value}")))
        || status.closed.as_ref().is_some_and(|(_, reason)| has(reason))
}

/// Whether `text` is a part of the address that cuts none of its numbers in two. A number alone is
/// more likely an id than a part of a host, so it matches only the port.
fn is_in_address(text: &str, address: &dyn Display) -> bool {
    if !text.chars().all(|it| it.is_ascii_hexdigit() || ".:[]%".contains(it)) {
        return false;
    }
    let address = address.to_string();
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return address.rsplit_once(':').is_some_and(|(_, port)| port == text);
    }
    let is_digit = |it: char| it.is_ascii_hexdigit();
    let cuts = |at: usize| address[..at].ends_with(is_digit) && address[at..].starts_with(is_digit);
    (0..address.len())
        .any(|at| address[at..].starts_with(text) && !cuts(at) && !cuts(at + text.len()))
}

fn sort_by(name: &str) -> Result<Sort, ApiError> {
    fn of_client(status: &SessionStatus) -> LinkFigures {
        status.links[Direction::FromClient as usize]
    }
    Ok(match name {
        "id" => |record, _, _| Some(record.id as f64),
        "rtt" => |_, status, _| of_client(status).rtt.map(f64::from),
        "loss" => |_, status, _| of_client(status).loss.map(f64::from),
        "recent_loss" => |_, status, _| match status.closed {
            Some(_) => of_client(status).loss.map(f64::from),
            None => status.recent_loss(Direction::FromClient),
        },
        "packets_per_second" => {
            |_, status, date| Some(Direction::BOTH.map(|it| status.rate(it, date)).iter().sum())
        }
        "dropped" => |_, status, _| Some(status.totals.iter().map(|it| it.dropped as f64).sum()),
        _ => {
            return Err(must_be(
                "sort",
                "`id`, `rtt`, `loss`, `recent_loss`, `packets_per_second` or `dropped`",
            ));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_matched_by_whole_numbers() {
        let finds = |text| is_in_address(text, &"10.0.7.17:27015");
        assert_eq!(["10.0.7.17:27015", "10.0.", "7.17", ":27015", "27015"].map(finds), [true; 5]);
        assert_eq!(["7", "2701", ":2701", "10.0.7.1", "0.0.7.17", "é"].map(finds), [false; 6]);
        assert!(is_in_address("2001:db8:", &"[2001:db8::1]:7"));
    }
}
