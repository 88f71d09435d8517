//! Formats a packet as one line of text. Everything taken from the packet is escaped and truncated.

use std::io::Write;

use jiff::civil::Time;

use super::PacketReport;
use super::dates::LocalTime;
use crate::capture::CapturedPacket;
use crate::model::{Decoded, Fields, Stage, Value};

/// Once a packet's description is this many bytes long, no further field is begun.
const WIDTH: usize = 100;
/// The most messages of a packet, fields of a message, or items of a list.
const ITEMS: usize = 6;
const CHARACTERS: usize = 32;
const PROBLEM_CHARACTERS: usize = 160;
/// How much is shown of a field of bytes, and of a packet that no decoder knows.
const FIELD_BYTES: usize = 8;
pub const PACKET_BYTES: usize = 24;
const MORE: &str = "...";

/// Avoids `write!` where it can, because that is slow for so many small pieces.
struct Line<'a> {
    out: &'a mut Vec<u8>,
    full_at: usize,
}

pub fn write(
    out: &mut Vec<u8>,
    packet: &CapturedPacket,
    report: &PacketReport,
    local: &mut LocalTime,
) {
    let mut line = Line { out, full_at: 0 };
    let (second, new_day) = local.convert(packet.time);
    new_day.map(|date| line.formatted(format_args!("-- {date} --\n")));
    let [source, destination] = report.source_and_destination();
    line.padded(packet.frame, 5).put(" ").time_of_day(second.time(), packet.time.subsec_micros());
    line.put(" #").number(report.client.info.id);
    line.put(" ").put(source).put(" > ").put(destination);
    line.put(" ").put(report.from.sender()).put(" ").padded(packet.length as u64, 4);

    line.full_at = line.put("  ").out.len() + WIDTH;
    match &report.decoded {
        Some(decoded) => line.decoded(decoded),
        None => {
            line.put(if packet.is_cut() { "cut " } else { "unknown " });
            if report.is_secret { line.put("***") } else { line.hex(packet.data, PACKET_BYTES) }
        }
    };
    if let Some(error) = &report.error {
        line.put("  error: `").text(&error.field, PROBLEM_CHARACTERS).put("` at byte ");
        line.number(error.offset as u64).put(": ").text(&error.problem, PROBLEM_CHARACTERS);
    }
    let (verdict, reason) = report.verdict.words();
    line.put("  ").put(verdict);
    reason.map(|reason| line.put(" ").put(reason));
    if report.stage != Stage::Pipeline {
        line.put(" (").put(report.stage.name()).put(")");
    }
    line.put(if report.replaced { " (replaced)" } else { "" });
}

impl Line<'_> {
    fn decoded(&mut self, decoded: &Decoded) -> &mut Self {
        self.text(&decoded.protocol, CHARACTERS).put(" ").text(&decoded.kind, CHARACTERS);
        decoded.seq.map(|seq| self.put(" seq=").number(seq));
        if !decoded.acks.is_empty() {
            self.put(" acks=[").each(&decoded.acks, ",", |line, &ack| line.number(ack)).put("]");
        }
        // Message names are still shown once there is no room left for fields.
        for message in decoded.messages.iter().take(ITEMS) {
            self.put(" ").text(&message.name, CHARACTERS);
            if !message.fields.0.is_empty() {
                self.map(&message.fields);
            }
        }
        match decoded.messages.len() {
            0 if !decoded.extra.0.is_empty() => self.put(" ").fields(&decoded.extra),
            ..=ITEMS => self,
            all => self.put(" and ").number((all - ITEMS) as u64).put(" more"),
        }
    }

    fn map(&mut self, fields: &Fields) -> &mut Self {
        self.put("{").fields(fields).put("}")
    }

    fn fields(&mut self, fields: &Fields) -> &mut Self {
        self.each(&fields.0, " ", |line, (name, value)| {
            line.text(name, CHARACTERS).put("=").value(value)
        })
    }

    fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Null => self.put("null"),
            Value::Bool(truth) => self.put(if *truth { "true" } else { "false" }),
            Value::Signed(number) => {
                self.put(if *number < 0 { "-" } else { "" }).number(number.unsigned_abs())
            }
            Value::Unsigned(number) => self.number(*number),
            // Most floats were 32 bits on the wire, and would show spurious digits as 64.
            Value::Float(number) if f64::from(*number as f32) == *number => {
                self.formatted(format_args!("{:?}", *number as f32))
            }
            Value::Float(number) => self.formatted(format_args!("{number:?}")),
            Value::Text(text) => self.put("\"").text(text, CHARACTERS).put("\""),
            Value::Bytes(bytes) => self.put("<").hex(bytes, FIELD_BYTES).put(">"),
            Value::List(items) => self.put("[").each(items, ",", Self::value).put("]"),
            Value::Map(fields) => self.map(fields),
        }
    }

    /// Shows as many of the items as there is room for.
    fn each<T>(
        &mut self,
        items: &[T],
        separator: &str,
        show: impl for<'l> Fn(&'l mut Self, &T) -> &'l mut Self,
    ) -> &mut Self {
        for (index, item) in items.iter().enumerate() {
            self.put(if index == 0 { "" } else { separator });
            if index == ITEMS || self.out.len() >= self.full_at {
                return self.put(MORE);
            }
            show(self, item);
        }
        self
    }

    /// Writes up to about `most` columns of `text`, escapes included.
    fn text(&mut self, text: &str, most: usize) -> &mut Self {
        if text.len() <= most && text.bytes().all(|byte| is_plain(byte.into())) {
            return self.put(text);
        }
        let mut columns = 0;
        for character in text.chars() {
            if columns >= most {
                return self.put(MORE);
            }
            if is_plain(character) {
                self.out.push(character as u8);
                columns += 1;
            } else {
                self.formatted(format_args!("{}", character.escape_debug()));
                columns += character.escape_debug().len();
            }
        }
        self
    }

    fn hex(&mut self, bytes: &[u8], most: usize) -> &mut Self {
        let nibbles = bytes.iter().take(most).flat_map(|byte| [byte >> 4, byte & 15]);
        self.out.extend(nibbles.map(|nibble| b"0123456789abcdef"[usize::from(nibble)]));
        self.put(if bytes.len() > most { MORE } else { "" })
    }

    fn time_of_day(&mut self, time: Time, micros: u32) -> &mut Self {
        let clock = [time.hour(), time.minute(), time.second()].map(|part| part as u32);
        let fraction = [micros / 10_000, micros / 100 % 100, micros % 100];
        let mut text = *b"00:00:00.000000";
        for (at, pair) in [0, 3, 6, 9, 11, 13].into_iter().zip([clock, fraction].as_flattened()) {
            text[at] += (pair / 10) as u8;
            text[at + 1] += (pair % 10) as u8;
        }
        self.out.extend_from_slice(&text);
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.put(itoa::Buffer::new().format(number))
    }

    fn padded(&mut self, number: u64, width: u32) -> &mut Self {
        for _ in number.max(1).ilog10() + 1..width {
            self.out.push(b' ');
        }
        self.number(number)
    }

    fn formatted(&mut self, text: std::fmt::Arguments) -> &mut Self {
        self.out.write_fmt(text).expect("memory takes any write");
        self
    }

    #[inline(always)]
    fn put(&mut self, text: &str) -> &mut Self {
        self.out.extend_from_slice(text.as_bytes());
        self
    }
}

fn is_plain(character: char) -> bool {
    matches!(character, ' '..='~') && !matches!(character, '"' | '\\')
}
