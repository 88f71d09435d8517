//! Formats the findings for a terminal.

use std::fmt::{self, Formatter};

use super::Findings;
use super::content::Body;
use super::field::{Field, Meaning};
use super::layout::Layout;
use super::traffic::Totals;
use crate::model::Direction;

/// How many of the services that were left out are named.
pub const LISTED_SERVICES: usize = 8;
/// The column at which the evidence starts.
const EVIDENCE_COLUMN: usize = 68;

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { service, traffic, others, .. } = self;
        let (sessions, seconds) = (counted(traffic.sessions, "session"), traffic.seconds());
        writeln!(f, "{service}: {sessions} in {seconds:.3} s")?;
        if !others.is_empty() {
            let listed = others.iter().take(LISTED_SERVICES);
            let listed =
                listed.map(|(it, packets)| format!("{it} ({})", counted(*packets, "packet")));
            let more = if others.len() > LISTED_SERVICES { " and more" } else { "" };
            writeln!(
                f,
                "not surveyed: {}{more}; choose with --port",
                Vec::from_iter(listed).join(", ")
            )?;
        }
        match &self.framing {
            Some(Some(fit)) => {
                writeln!(f, "framing: {}  ({} segments end with a frame)", fit.rule, fit.support)?;
            }
            Some(None) => writeln!(f, "no framing fits, so each segment counts as a packet")?,
            None => {}
        }
        Direction::BOTH.into_iter().try_for_each(|from| self.write_side(f, from))
    }
}

impl Findings {
    fn write_side(&self, f: &mut Formatter, from: Direction) -> fmt::Result {
        let Totals { packets, bytes, smallest, largest } = self.traffic.senders[from as usize];
        let layout = &self.layouts[from as usize];
        let unit = if self.framing.is_some() { "segment" } else { "packet" };
        write!(f, "\n{}  {}", from.sender(), counted(packets, unit))?;
        let Some((smallest, largest)) = smallest.zip(largest) else { return writeln!(f) };
        write!(f, " of {} B, {bytes} B in all", span(smallest, largest))?;
        if let Some((packets, bytes)) =
            self.traffic.per_second(packets).zip(self.traffic.per_second(bytes))
        {
            write!(f, ", {packets:.1} {unit}s/s, {bytes:.0} B/s")?;
        }
        writeln!(f, "\n  surveyed: {}", sizes(layout))?;
        if layout.fields.is_empty() {
            writeln!(f, "  no field stands out from chance")?;
        }
        write_layout(f, layout, 2)
    }
}

fn write_layout(f: &mut Formatter, layout: &Layout, indent: usize) -> fmt::Result {
    let mut row = |offsets: String, kind: String, finding: String, evidence: String| {
        let start = format!("{:indent$}{offsets:6} {kind:5}  {finding}", "");
        writeln!(f, "{start:EVIDENCE_COLUMN$}  {evidence}")
    };
    for field @ Field { bytes, meaning, support, .. } in &layout.fields {
        let offsets = match bytes.len() {
            1 => bytes.start.to_string(),
            _ => format!("{}-{}", bytes.start, bytes.end - 1),
        };
        let finding = match (meaning, field.value()) {
            (Meaning::Text(_), Some(example)) => format!("{field}, such as \"{example}\""),
            _ => field.to_string(),
        };
        let kind = field.integer().map(|it| it.to_string()).unwrap_or_default();
        row(offsets, kind, finding, format!("{support} {}", field.unit()))?;
    }
    if let Some(body) = &layout.body {
        let evidence = match body.text {
            Some(support) => format!("{support} packets"),
            None => counted(body.packets as u64, "packet"),
        };
        row(format!("{}-", body.offset), String::new(), describe(body), evidence)?;
    }
    for (value, kind) in &layout.kinds {
        writeln!(f, "{:indent$}kind 0x{value:02x}: {}", "", sizes(kind))?;
        if !kind.fields.is_empty()
            || kind.body.as_ref().is_some_and(|it| it.text.is_some() || it.entropy.is_some())
        {
            write_layout(f, kind, indent + 2)?;
        }
    }
    Ok(())
}

pub fn describe(body: &Body) -> String {
    let finding = match body.text {
        Some(_) => "holds text",
        None if body.looks_encrypted() => "looks encrypted or compressed",
        None => "unexplained",
    };
    body.entropy.map_or(finding.into(), |bits| format!("{finding}, {bits:.1} bits a byte"))
}

pub fn sizes(layout: &Layout) -> String {
    let packets = counted(layout.sizes.len() as u64, "packet");
    match (layout.sizes.first(), layout.median_size(), layout.sizes.last()) {
        (Some(smallest), Some(median), Some(largest)) if smallest < largest => {
            format!("{packets} of {smallest} to {largest} B, median {median}")
        }
        (Some(size), ..) => format!("{packets} of {size} B"),
        _ => packets,
    }
}

fn span(smallest: usize, largest: usize) -> String {
    if smallest == largest { smallest.to_string() } else { format!("{smallest} to {largest}") }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
