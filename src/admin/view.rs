//! The API's JSON for times, sessions and their statistics.

use std::cmp::Reverse;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::model::{Conditions, Direction, Impair, Moment, Reason};
use crate::registry::{Figures, LinkFigures, Sample, SessionRecord, SessionStatus};

/// Formats a Unix time as RFC 3339 in UTC.
pub fn time(date: Duration) -> String {
    format!("{:.3}", crate::inspect::timestamp(date))
}

pub fn parse_time(text: &str) -> Option<Duration> {
    Some(text.parse::<Timestamp>().ok()?.as_duration().try_into().unwrap_or_default())
}

pub fn pair<T: Into<Value>>([client, server]: [T; 2]) -> Value {
    Map::from_iter([("client".into(), client.into()), ("server".into(), server.into())]).into()
}

/// Merges two JSON objects.
pub fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

/// `date` is `now` as Unix time.
pub fn session(
    record: &SessionRecord,
    status: &SessionStatus,
    now: Moment,
    date: Duration,
) -> Value {
    let tags = status.tags.iter().map(|(key, value)| (key.to_string(), Value::from(&**value)));
    let rate = |from| match status.silence(from, now) > Some(Duration::ZERO) {
        true => 0.0,
        false => rounded(status.rate(from, date), 1),
    };
    json!({
        "id": record.id,
        "route": &*record.route,
        "transport": record.transport().scheme(),
        "client": record.client(),
        "server": status.server,
        "room": record.room.as_ref().map(|it| it.room.to_string()),
        "room_ip": record.room.as_ref().map(|it| it.ip),
        "opened": time(record.opened),
        "closed": status.closed.as_ref().map(|(date, _)| time(*date)),
        "reason": status.closed.as_ref().map(|(_, reason)| reason.label()),
        "provisional": status.provisional,
        "player": status.player,
        "tags": tags.collect::<Map<_, _>>(),
        "packets": pair(status.totals.map(|it| it.packets)),
        "bytes": pair(status.totals.map(|it| it.bytes)),
        "dropped": pair(status.totals.map(|it| it.dropped)),
        "packets_per_second": pair(Direction::BOTH.map(rate)),
        "link": pair(Direction::BOTH.map(|from| link(status, from, now))),
        "impair": impairment_of(status),
    })
}

/// What the API shows of one session beyond [`session`].
pub fn details(status: &SessionStatus) -> Value {
    let (request, mut reasons) = (status.request.as_deref(), status.drops.clone());
    reasons.sort_by_key(|&(.., count)| Reverse(count));
    // If a parameter repeats, the proxy and scripts use its first value.
    let asked: Vec<_> =
        form_urlencoded::parse(request.map_or("", |it| &it.query).as_bytes()).collect();
    json!({
        "path": request.map(|request| &request.path),
        "query": asked.into_iter().rev().collect::<Value>(),
        "origin": request.map(|request| &request.origin),
        "drops": drops(&reasons),
    })
}

/// A line of the access log.
pub fn closed_session(record: &SessionRecord) -> Value {
    let status = record.status();
    let closed = status.closed.as_ref().map_or(record.opened, |(date, _)| *date);
    let mut line = merged(session(record, &status, Moment::START, closed), details(&status));
    if let Value::Object(fields) = &mut line {
        fields.retain(|key, _| !matches!(&**key, "packets_per_second" | "impair"));
    }
    merged(line, json!({"seconds": rounded(closed.saturating_sub(record.opened).as_secs_f64(), 3)}))
}

fn link(status: &SessionStatus, from: Direction, now: Moment) -> Value {
    let (figures, silence) = (status.links[from as usize], status.silence(from, now));
    let LinkFigures { rtt, jitter, loss, longest_gap, reordered, duplicates } = figures;
    let silence = silence.map(|span| span.as_secs_f32());
    let longest_gap =
        longest_gap.into_iter().chain(silence.filter(|&it| it > 0.0)).reduce(f32::max);
    let [rtt, jitter, loss, longest_gap, silence] = [rtt, jitter, loss, longest_gap, silence]
        .map(|figure| figure.map(|it| rounded(it.into(), 6)));
    json!({
        "rtt": rtt,
        "jitter": jitter,
        "loss": loss,
        "recent_loss": status.recent_loss(from).map(|it| rounded(it, 6)),
        "reordered": reordered,
        "duplicates": duplicates,
        "longest_gap": longest_gap,
        "silence": silence,
    })
}

pub fn sample(sample: &Sample) -> Value {
    let seconds = |span: Option<Duration>| span.map(|it| rounded(it.as_secs_f64(), 6));
    let side = |figures @ Figures { packets, bytes, dropped, .. }: Figures| {
        json!({
            "packets": packets,
            "bytes": bytes as u64,
            "dropped": dropped,
            "rtt": seconds(figures.rtt()),
            "jitter": seconds(figures.jitter()),
            "loss": figures.loss(),
            "longest_gap": seconds(figures.longest_gap()),
        })
    };
    let when = json!({"time": time(sample.end()), "seconds": seconds(Some(sample.span()))});
    merged(pair(sample.sides.map(side)), when)
}

pub fn drops(drops: &[(Direction, Reason, u64)]) -> Value {
    let drop = |(from, reason, count): &(Direction, Reason, u64)| json!({"from": from.sender(), "reason": reason.label(), "count": count});
    drops.iter().map(drop).collect()
}

/// Returns the session's current impairment, or null if it has none.
pub fn impairment_of(status: &SessionStatus) -> Value {
    status.impair.as_deref().filter(|settings| !settings.is_harmless()).map(impair).into()
}

/// Formats an impairment in the syntax of a config or a request.
pub fn impair(settings: &Impair) -> Value {
    let [Some(client), Some(server)] = Direction::BOTH.map(|from| settings.steady_for(from)) else {
        return json!({"trace": true});
    };
    let seed = settings.seed.map(|seed| json!({"seed": seed}));
    merged(pair([client, server].map(conditions)), seed.into())
}

fn conditions(it: Conditions) -> Value {
    let figure =
        |number: f64, unit| (number > 0.0).then(|| format!("{}{unit}", rounded(number, 6)));
    let span = |span: Duration| figure(span.as_secs_f64() * 1e3, "ms").map(Value::from);
    let share = |share: f64| figure(share * 100.0, "%").map(Value::from);
    let all = [
        ("delay", span(it.delay)),
        ("jitter", span(it.jitter)),
        ("loss", share(it.loss)),
        ("burst", (it.burst > 0.0).then(|| it.burst.into())),
        ("duplicate", share(it.duplicate)),
        ("reorder", share(it.reorder)),
        ("retransmit", it.retransmit.then(|| "true".into())),
        ("rate", it.rate.and_then(|bytes| figure(bytes as f64 / 125.0, "kbit")).map(Value::from)),
    ];
    all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn rounded(number: f64, decimals: i32) -> f64 {
    let scale = 10_f64.powi(decimals);
    (number * scale).round() / scale
}
