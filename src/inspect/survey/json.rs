//! Formats the findings as JSON.

use serde_json::{Value, json};

use super::Findings;
use super::field::{Field, Meaning};
use super::layout::Layout;
use super::text::LISTED_SERVICES;
use super::traffic::Totals;
use crate::model::Direction;

impl Findings {
    pub fn json(&self) -> Value {
        let Self { service, traffic, .. } = self;
        let [client, server] = Direction::BOTH.map(|from| {
            let Totals { packets, bytes, smallest, largest } = traffic.senders[from as usize];
            json!({
                "packets": packets,
                "bytes": bytes,
                "packets_per_second": traffic.per_second(packets),
                "bytes_per_second": traffic.per_second(bytes),
                "smallest": smallest,
                "largest": largest,
                "layout": layout(&self.layouts[from as usize]),
            })
        });
        let others = self.others.iter().take(LISTED_SERVICES).map(|(other, packets)| {
            json!({"transport": other.transport, "port": other.port, "packets": packets})
        });
        let framing = self
            .framing
            .iter()
            .flatten()
            .next()
            .map(|fit| json!({"value": fit.rule.to_string(), "evidence": fit.support}));
        json!({
            "transport": service.transport,
            "port": service.port,
            "sessions": traffic.sessions,
            "seconds": traffic.seconds(),
            "not_surveyed": Value::from_iter(others),
            "framing": framing,
            "client": client,
            "server": server,
        })
    }
}

fn layout(of: &Layout) -> Value {
    let kinds =
        of.kinds.iter().map(|(value, kind)| json!({"value": value, "layout": layout(kind)}));
    let body = of.body.as_ref().map(|body| {
        json!({
            "offset": body.offset,
            "packets": body.packets,
            "entropy": body.entropy,
            "looks_encrypted": body.looks_encrypted(),
            "text": body.text,
        })
    });
    json!({
        "packets": of.sizes.len(),
        "smallest": of.sizes.first(),
        "median": of.median_size(),
        "largest": of.sizes.last(),
        "fields": Value::from_iter(of.fields.iter().map(field)),
        "kinds": Value::from_iter(kinds),
        "body": body,
    })
}

fn field(of: &Field) -> Value {
    let mut field = json!({
        "offset": of.bytes.start,
        "length": of.bytes.len(),
        "meaning": <&str>::from(&of.meaning),
        "type": of.integer().map(|it| it.to_string()),
        "role": of.role.map(<&str>::from),
        "evidence": of.support,
    });
    match &of.meaning {
        Meaning::Constant(_) => field["value"] = of.value().into(),
        Meaning::Text(_) => field["example"] = of.value().into(),
        Meaning::Counter(counter) => {
            field["per_channel"] = counter.channel.is_some().into();
            field["width_guessed"] = counter.is_width_guessed.into();
            field["echoes"] = counter.echoes.into();
        }
        Meaning::Echo { source, .. } => field["source"] = (*source).into(),
        Meaning::Length { overhead, .. } => field["overhead"] = (*overhead).into(),
        _ => {}
    }
    field
}
