//! Formats a packet as one line of JSON.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer as _};
use serde_json::ser::{Formatter, Serializer};

use super::PacketReport;
use super::dates::rfc3339;
use crate::capture::CapturedPacket;
use crate::model::Stage;

pub const WRITES: &str = "keys are strings, and memory takes any write";

/// Appends `value` as JSON that is safe to print to a terminal.
pub fn write_json(line: &mut Vec<u8>, value: &serde_json::Value) {
    value.serialize(&mut Serializer::with_formatter(line, AsciiFormatter)).expect(WRITES);
}

pub fn write(line: &mut Vec<u8>, packet: &CapturedPacket, report: &PacketReport) -> io::Result<()> {
    let (verdict, reason) = report.verdict.words();
    let [source, destination] = report.source_and_destination();
    let mut serializer = Serializer::with_formatter(line, AsciiFormatter);
    let mut map = serializer.serialize_map(None)?;
    map.serialize_entry("index", &packet.frame)?;
    map.serialize_entry("time", &format_args!("{}", rfc3339(packet.time)))?;
    map.serialize_entry("session", &report.client.info.id)?;
    map.serialize_entry("src", source)?;
    map.serialize_entry("dst", destination)?;
    map.serialize_entry("from", report.from.sender())?;
    map.serialize_entry("len", &packet.length)?;
    map.serialize_entry("decoded", &report.decoded)?;
    map.serialize_entry("error", &report.error)?;
    map.serialize_entry("verdict", verdict)?;
    map.serialize_entry("reason", &reason)?;
    if report.stage != Stage::Pipeline {
        map.serialize_entry("stage", report.stage.name())?;
    }
    if report.replaced {
        map.serialize_entry("replaced", &true)?;
    }
    Ok(map.end()?)
}

/// Escapes everything but ASCII. JSON allows C1 controls and bidirectional overrides unescaped, and
/// terminals act on them.
struct AsciiFormatter;

impl Formatter for AsciiFormatter {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.bytes().all(|byte| byte <= b'~') {
            return out.write_all(text.as_bytes());
        }
        text.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(plain @ ..=b'~') => out.write_all(&[plain]),
            _ => write!(out, "\\u{unit:04x}"),
        })
    }
}
