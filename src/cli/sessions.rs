//! `tollbridge sessions`

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use super::CommandResult;
use super::remote::{RemoteArgs, items, local_time, session_id, table, text};
use super::when::TimeSpec;
use crate::admin;
use crate::model::overall_loss;

/// How far either side of `--at` to fetch samples: for a table row, and for a single session.
const ROW_MARGIN: Duration = Duration::from_secs(5);
const DETAIL_MARGIN: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Show this session, and its link second by second
    #[arg(conflicts_with_all = ["all", "closed", "players", "route", "room", "ip", "tag", "search", "sort", "limit", "offset"], value_parser = session_id)]
    id: Option<u64>,
    /// Closed sessions too
    #[arg(long)]
    all: bool,
    /// Only closed sessions
    #[arg(long, conflicts_with = "all")]
    closed: bool,
    /// Only players: no provisional sessions, and none that have sent nothing but queries
    #[arg(long)]
    players: bool,
    /// Only those of this route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// Only those in the room with this id
    #[arg(long, value_name = "ID")]
    room: Option<String>,
    /// Only those from this address or range
    #[arg(long, value_name = "ADDRESS")]
    ip: Option<String>,
    /// Only those with this tag, in any letter case. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    tag: Vec<String>,
    /// Only those with this text in their route, addresses, tags or reason, or at the end of their id
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Those that were open at this local time, such as 21:14, with their figures of that time
    #[arg(long, value_name = "TIME")]
    at: Option<TimeSpec>,
    /// Those that were open at or after this local time, such as 21:14, or 10m for so long ago
    #[arg(long, value_name = "TIME", conflicts_with = "at")]
    since: Option<TimeSpec>,
    /// Those that were open at or before this local time
    #[arg(long, value_name = "TIME", conflicts_with = "at")]
    until: Option<TimeSpec>,
    /// The order: id, rtt, recent_loss, loss, dropped or packets_per_second. With a minus, as in -rtt, the highest come first
    #[arg(long, value_name = "KEY", default_value = "-id", allow_hyphen_values = true)]
    sort: String,
    /// How many to skip
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: usize,
    /// How many to list; at most 1000
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn run(args: Args) -> CommandResult {
    let client = args.remote.client()?;
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    let [at, since] = [&args.at, &args.since].map(|it| it.as_ref().map(|it| it.span(now)));
    // A time of day in `--until` is the first such time after `--since`.
    let latest = since.as_ref().map_or(now, |since| since.start + Duration::from_secs(86_399));
    let until = args.until.as_ref().map(|it| it.span(latest));
    let period = |margin: Duration| {
        let since = at
            .as_ref()
            .map(|at| at.start.saturating_sub(margin))
            .or(since.as_ref().map(|it| it.start));
        let until = at.as_ref().map(|at| at.end + margin).or(until.as_ref().map(|it| it.end));
        let [since, until] = [since, until].map(|it| it.map(admin::time).unwrap_or_default());
        format!("since={since}&until={until}")
    };
    if let Some(id) = args.id {
        let session = client.get(&format!("sessions/{id}?{}", period(DETAIL_MARGIN))).await?;
        args.remote.show(&session, || format!("{}\n\n{}", details(&session), history(&session)));
        return Ok(());
    }

    let mut query = form_urlencoded::Serializer::new(period(Duration::ZERO));
    query.append_pair("limit", &args.limit.to_string());
    query.extend_pairs(args.all.then_some(("state", "all")));
    query.extend_pairs(args.closed.then_some(("state", "closed")));
    query.append_pair("sort", &args.sort).append_pair("offset", &args.offset.to_string());
    query.extend_pairs(args.search.iter().map(|text| ("search", text)));
    query.extend_pairs(args.players.then_some(("player", "true")));
    query.extend_pairs(args.route.iter().map(|route| ("route", route)));
    query.extend_pairs(args.room.iter().map(|id| ("room", id)));
    query.extend_pairs(args.ip.iter().map(|ip| ("ip", ip)));
    query.extend_pairs(args.tag.iter().map(|tag| ("tag", tag)));
    let mut answer = client.get(&format!("sessions?{}", query.finish())).await?;
    if let (Some(sessions), Some(_)) = (answer["sessions"].as_array_mut(), &at) {
        for session in sessions {
            let path = format!("sessions/{}?{}", session["id"], period(ROW_MARGIN));
            *session = client.get(&path).await?;
        }
    }
    args.remote.show(&answer, || list(&answer, args.offset));
    Ok(())
}

fn list(answer: &Value, offset: usize) -> String {
    let (sessions, total) = (items(&answer["sessions"]), answer["total"].as_u64());
    if total == Some(0) {
        return "no session matches".into();
    }
    let headings = "ID,ROUTE,CLIENT,SERVER,OPENED,STATE,PING,LOSS,GAP,SERVER GAP,DROPPED,TAGS";
    let mut lines = table(headings, sessions.iter().map(row));
    if let Some(more @ 1..) =
        total.and_then(|total| total.checked_sub(offset.saturating_add(sessions.len()) as u64))
    {
        lines += &format!("\nand {more} more; narrow the search, or raise --limit");
    }
    if let Some((players, total)) = answer["players"].as_u64().zip(total).filter(|it| it.0 < it.1) {
        lines += &format!("\nplayers: {players} of {total} sessions; --players lists only those");
    }
    lines
}

/// Uses the statistics of the session's samples if it has any, and otherwise its totals.
fn row(session: &Value) -> [String; 12] {
    let [client, server] = ["client", "server"].map(|side| match session["samples"].as_array() {
        Some(samples) => summary(&samples.iter().map(|it| &it[side]).collect::<Vec<_>>()),
        None => totals(session, side),
    });
    let loss = client.get("recent_loss").filter(|it| !it.is_null()).unwrap_or(&client["loss"]);
    let dropped: u64 = [&client, &server].iter().filter_map(|it| it["dropped"].as_u64()).sum();
    [
        text(&session["id"]),
        text(&session["route"]),
        text(&session["client"]),
        server_of(session),
        local_time(&session["opened"]),
        state(session),
        span(&client["rtt"]),
        share(loss),
        span(&client["longest_gap"]),
        span(&server["longest_gap"]),
        dropped.to_string(),
        text(&session["tags"]),
    ]
}

/// A room's member has no one server, so its room and its address there stand in.
fn server_of(session: &Value) -> String {
    match (&session["server"], &session["room"]) {
        (Value::Null, room @ Value::String(_)) => {
            format!("room {} as {}", text(room), text(&session["room_ip"]))
        }
        (server, _) => text(server),
    }
}

/// Returns one side's totals in the shape of a sample.
fn totals(session: &Value, side: &str) -> Value {
    let link = session["link"][side].as_object().cloned().unwrap_or_default();
    let counts =
        ["packets", "bytes", "dropped"].map(|key| (key.into(), session[key][side].clone()));
    link.into_iter().chain(counts).collect()
}

/// Merges one side's samples into the worst round trip and gap, and the overall loss.
fn summary(samples: &[&Value]) -> Value {
    let figures = |key| samples.iter().filter_map(move |sample| sample[key].as_f64());
    let share = |sample: &&Value| Some((sample["packets"].as_f64()?, sample["loss"].as_f64()?));
    let loss = overall_loss(samples.iter().filter_map(share));
    json!({
        "rtt": figures("rtt").reduce(f64::max),
        "longest_gap": figures("longest_gap").reduce(f64::max),
        "loss": loss,
        "dropped": figures("dropped").sum::<f64>() as u64,
    })
}

fn state(session: &Value) -> String {
    match &session["reason"] {
        Value::Null if session["provisional"] == true => "provisional".into(),
        Value::Null if session["player"] == false => "not playing".into(),
        Value::Null => "live".into(),
        reason => text(reason),
    }
}

fn details(session: &Value) -> String {
    let plain = |key: &'static str| [key.into(), text(&session[key])];
    let time = |key: &'static str| [key.into(), local_time(&session[key])];
    let drops = items(&session["drops"]).iter().map(|drop| {
        let [count, from, reason] = ["count", "from", "reason"].map(|key| text(&drop[key]));
        ["dropped".into(), format!("{count} from the {from}: {reason}")]
    });
    let facts = (["id", "route", "transport", "client", "server", "room", "room_ip"]
        .map(plain)
        .into_iter())
    .chain([["state".into(), state(session)], time("opened"), time("closed")])
    .chain(["path", "query", "origin", "tags", "impair", "capture"].map(plain))
    .chain(drops)
    .filter(|[_, value]| !matches!(&**value, "" | "-"));
    let sides = ["client", "server"].into_iter();
    let sides = sides.map(|side| [&[side.into()], &cells(&totals(session, side))[..]].concat());
    let sides = table("FROM,PACKETS,DROPPED,PING,JITTER,LOSS,GAP", sides);
    format!("{}\n\n{sides}", table("", facts))
}

fn history(session: &Value) -> String {
    let samples = items(&session["samples"]);
    if samples.is_empty() {
        return "no packets in this time".into();
    }
    let row = |sample: &Value| {
        let [client, server] = ["client", "server"].map(|side| {
            let [packets, dropped, ping, _, loss, gap] = cells(&sample[side]);
            vec![packets, dropped, ping, loss, gap]
        });
        [vec![local_time(&sample["time"])], client, server].concat()
    };
    let headings = "TIME,CLIENT PACKETS,DROPPED,PING,LOSS,GAP,SERVER PACKETS,DROPPED,PING,LOSS,GAP";
    table(headings, samples.iter().map(row))
}

fn cells(side: &Value) -> [String; 6] {
    let [ping, jitter, gap] = ["rtt", "jitter", "longest_gap"].map(|key| span(&side[key]));
    [text(&side["packets"]), text(&side["dropped"]), ping, jitter, share(&side["loss"]), gap]
}

fn span(seconds: &Value) -> String {
    match seconds.as_f64() {
        None => "-".into(),
        Some(seconds @ 1.0..) => format!("{seconds:.1}s"),
        Some(seconds @ 0.01..) => format!("{:.0}ms", seconds * 1e3),
        Some(seconds) => format!("{:.1}ms", seconds * 1e3),
    }
}

fn share(share: &Value) -> String {
    share.as_f64().map_or("-".into(), |share| format!("{:.1}%", share * 100.0))
}
