//! Formats a session's summary as text or JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::dates::{LocalTime, rfc3339};
use super::summary::{SenderStats, Summary, VerdictKey};
use crate::model::{Direction, Name, Stage};

/// The result ends with a line break.
pub fn text(summary: &Summary, local: &LocalTime) -> String {
    let Summary { client, endpoints, start, end, .. } = summary;
    let [client_address, server_address] = &endpoints.addresses;
    let heading = [
        Some(format!("#{} {client_address} > {server_address}", client.info.id)),
        Some(client.info.transport.to_string()),
        summary.protocol.as_ref().map(|protocol| protocol.escape_debug().to_string()),
        summary.name.as_ref().map(|name| format!("name={name:?}")),
        Some(format!("{} for {:.3} s", local.date_and_time(*start), (*end - *start).as_secs_f64())),
    ];
    let mut text = join(heading.into_iter().flatten(), "  ") + "\n";
    for from in Direction::BOTH {
        let sent = &summary.senders[from as usize];
        let rates = summary.per_second(sent.packets).zip(summary.per_second(sent.bytes));
        let rates =
            rates.map(|(packets, bytes)| format!(", {packets:.1} packets/s, {bytes:.0} B/s"));
        let SenderStats { packets, bytes, .. } = sent;
        let (sender, rates) = (from.sender(), rates.unwrap_or_default());
        text += &format!("  {sender}  {packets} packets, {bytes} B{rates}\n");
        for (label, line) in [
            ("link", link(sent, local)),
            ("verdicts", ranked(&sent.verdicts, outcome)),
            ("messages", ranked(&sent.messages, |name| name.escape_debug().to_string())),
        ] {
            if !line.is_empty() {
                text += &format!("    {label:8}  {line}\n");
            }
        }
        for (error, count) in commonest_first(&sent.errors) {
            text += &format!("    error     {count} {}\n", error.escape_debug());
        }
    }
    text
}

pub fn json(summary: &Summary) -> Value {
    let Summary { client, endpoints, start, end, .. } = summary;
    let [from_client, from_server] = Direction::BOTH.map(|from| {
        let SenderStats { packets, bytes, verdicts, messages, errors, quality, gap_start } =
            &summary.senders[from as usize];
        let seconds = |span: Option<Duration>| span.map(|it| it.as_secs_f64());
        let verdicts = verdicts.iter().map(|(VerdictKey { verdict, reason, stage }, count)| {
            json!({"verdict": verdict, "reason": reason.as_deref(), "stage": stage, "count": count})
        });
        json!({
            "address": endpoints.addresses[from as usize],
            "packets": packets,
            "bytes": bytes,
            "packets_per_second": summary.per_second(*packets),
            "bytes_per_second": summary.per_second(*bytes),
            "verdicts": Value::from_iter(verdicts),
            "messages": by_name(messages),
            "errors": by_name(errors),
            "link": {
                "rtt": seconds(quality.rtt()),
                "jitter": seconds(quality.jitter()),
                "loss": quality.loss(),
                "reordered": quality.reordered(),
                "duplicates": quality.duplicates(),
                "longest_gap": seconds(quality.longest_gap()),
                "longest_gap_at": gap_start.map(|it| rfc3339(it).to_string()),
            },
        })
    });
    json!({
        "session": client.info.id,
        "transport": client.info.transport.scheme(),
        "protocol": summary.protocol.as_deref(),
        "name": summary.name.as_deref(),
        "started": rfc3339(*start).to_string(),
        "seconds": (*end - *start).as_secs_f64(),
        "client": from_client,
        "server": from_server,
    })
}

fn by_name(counts: &BTreeMap<Name, u64>) -> Value {
    counts.iter().map(|(name, &count)| (name.as_str(), count)).collect()
}

fn link(SenderStats { quality, gap_start, .. }: &SenderStats, local: &LocalTime) -> String {
    let millis = |span: Duration| span.as_secs_f64() * 1e3;
    let figures = [
        quality.rtt().map(|rtt| format!("rtt {:.1} ms", millis(rtt))),
        quality.jitter().map(|jitter| format!("jitter {:.1} ms", millis(jitter))),
        quality.loss().map(|loss| format!("loss {:.1}%", loss * 100.0)),
        quality.reordered().map(|count| format!("{count} reordered")),
        quality.duplicates().map(|count| format!("{count} duplicates")),
        quality.longest_gap().zip(*gap_start).map(|(gap, start)| {
            format!("longest gap {:.0} ms at {}", millis(gap), local.date_and_time(start))
        }),
    ];
    join(figures.into_iter().flatten(), ", ")
}

fn outcome(VerdictKey { verdict, reason, stage }: &VerdictKey) -> String {
    let stage = (*stage != Stage::Pipeline.name()).then(|| format!("({stage})"));
    join([Some(*verdict), reason.as_deref(), stage.as_deref()].into_iter().flatten(), " ")
}

fn ranked<K>(counts: &BTreeMap<K, u64>, word: impl Fn(&K) -> String) -> String {
    let counts = commonest_first(counts).into_iter();
    join(counts.map(|(key, count)| format!("{count} {}", word(key))), ", ")
}

fn commonest_first<K>(counts: &BTreeMap<K, u64>) -> Vec<(&K, &u64)> {
    let mut counts: Vec<_> = counts.iter().collect();
    counts.sort_by_key(|&(_, &count)| Reverse(count));
    counts
}

fn join(parts: impl Iterator<Item = impl Into<String>>, separator: &str) -> String {
    parts.map(Into::into).collect::<Vec<_>>().join(separator)
}
