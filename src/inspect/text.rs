//! A packet as a line for people. Whatever came out of the packet is escaped and kept short.

use std::io::Write;
use std::net::SocketAddr;

use super::{Finding, clock};
use crate::capture::Datagram;
use crate::model::{Decoded, Fields, Value};

/// Once a packet's description is this many bytes long, no further field is begun.
const WIDTH: usize = 100;
/// The most messages of a packet, fields of a message, or items of a list.
const ITEMS: usize = 6;
const CHARACTERS: usize = 32;
const PROBLEM_CHARACTERS: usize = 160;
/// How much is shown of a field of bytes, and of a packet that no decoder knows.
const FIELD_BYTES: usize = 8;
const PACKET_BYTES: usize = 24;
const MORE: &str = "...";

/// It keeps off `write!` where it can, which is slow for so many small pieces.
struct Line<'a> {
    out: &'a mut Vec<u8>,
    full_at: usize,
}

pub fn write(out: &mut Vec<u8>, datagram: &Datagram, finding: &Finding) {
    let mut line = Line { out, full_at: 0 };
    let (hour, minute, second, micros) = clock::date(datagram.time).as_hms_micro();
    line.padded(datagram.frame, 5, b' ');
    for (mark, part) in [(" ", hour), (":", minute), (":", second)] {
        line.put(mark).padded(part.into(), 2, b'0');
    }
    line.put(".").padded(micros.into(), 6, b'0');
    line.put(" ").address(datagram.source).put(" > ").address(datagram.destination);
    line.put(" ").put(finding.from.sender()).put(" ").padded(datagram.length as u64, 4, b' ');

    line.full_at = line.put("  ").out.len() + WIDTH;
    match &finding.decoded {
        Some(decoded) => line.decoded(decoded),
        None => line
            .put(if datagram.is_cut() { "cut " } else { "unknown " })
            .hex(datagram.data, PACKET_BYTES),
    };
    if let Some(error) = &finding.error {
        line.put("  error: `").text(&error.field, PROBLEM_CHARACTERS).put("` at byte ");
        line.number(error.offset as u64).put(": ").text(&error.problem, PROBLEM_CHARACTERS);
    }
    let (verdict, reason) = finding.verdict.words();
    line.put("  ").put(verdict);
    reason.map(|reason| line.put(" ").put(reason));
}

impl Line<'_> {
    fn decoded(&mut self, decoded: &Decoded) -> &mut Self {
        self.text(&decoded.protocol, CHARACTERS).put(" ").text(&decoded.kind, CHARACTERS);
        decoded.seq.map(|seq| self.put(" seq=").number(seq));
        if !decoded.acks.is_empty() {
            self.put(" acks=[").each(&decoded.acks, ",", |line, &ack| line.number(ack)).put("]");
        }
        // Names go on after the room for fields has run out.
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
            Value::Bool(truth) => self.put(if *truth { "true" } else { "false" }),
            Value::Signed(number) => {
                self.put(if *number < 0 { "-" } else { "" }).number(number.unsigned_abs())
            }
            Value::Unsigned(number) => self.number(*number),
            // Most were 32 bits on the wire, and would show digits that they never had.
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

    /// At most about `most` columns of it, escapes included.
    fn text(&mut self, text: &str, most: usize) -> &mut Self {
        let mut columns = 0;
        for character in text.chars() {
            if columns >= most {
                return self.put(MORE);
            }
            if matches!(character, ' '..='~') && !matches!(character, '"' | '\\') {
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

    fn address(&mut self, address: SocketAddr) -> &mut Self {
        let SocketAddr::V4(v4) = address else { return self.formatted(format_args!("{address}")) };
        for (octet, mark) in v4.ip().octets().into_iter().zip([".", ".", ".", ":"]) {
            self.number(octet.into()).put(mark);
        }
        self.number(v4.port().into())
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.padded(number, 0, b' ')
    }

    fn padded(&mut self, number: u64, width: usize, padding: u8) -> &mut Self {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(number);
        self.out.extend(std::iter::repeat_n(padding, width.saturating_sub(digits.len())));
        self.put(digits)
    }

    fn formatted(&mut self, text: std::fmt::Arguments) -> &mut Self {
        self.out.write_fmt(text).expect("memory takes any write");
        self
    }

    fn put(&mut self, text: &str) -> &mut Self {
        self.out.extend_from_slice(text.as_bytes());
        self
    }
}
