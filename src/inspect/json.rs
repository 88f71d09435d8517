//! A packet as a line of JSON.

use std::io::{self, Write};
use std::time::Duration;

use serde::ser::{SerializeMap, Serializer as _};
use serde_json::ser::{Formatter, Serializer};
use time::UtcDateTime;

use super::Finding;
use crate::capture::Captured;

pub fn write(line: &mut Vec<u8>, datagram: &Captured, finding: &Finding) {
    object(line, datagram, finding).expect("keys are strings, and memory takes any write");
}

fn object(line: &mut Vec<u8>, datagram: &Captured, finding: &Finding) -> serde_json::Result<()> {
    let date = date(datagram.time);
    let ((year, month, day), (hour, minute, second, nanos)) =
        (date.to_calendar_date(), date.as_hms_nano());
    let (month, (verdict, reason)) = (u8::from(month), finding.verdict.words());
    let time =
        format_args!("{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{nanos:09}Z");

    let [source, destination] = finding.source_and_destination();
    let mut serializer = Serializer::with_formatter(line, Ascii);
    let mut map = serializer.serialize_map(None)?;
    map.serialize_entry("index", &datagram.frame)?;
    map.serialize_entry("time", &time)?;
    map.serialize_entry("src", source)?;
    map.serialize_entry("dst", destination)?;
    map.serialize_entry("from", finding.from.sender())?;
    map.serialize_entry("len", &datagram.length)?;
    map.serialize_entry("decoded", &finding.decoded)?;
    map.serialize_entry("error", &finding.error)?;
    map.serialize_entry("verdict", verdict)?;
    map.serialize_entry("reason", &reason)?;
    map.end()
}

/// The last moment that RFC 3339 can write stands for any that is later.
fn date(time: Duration) -> UtcDateTime {
    let seconds = time.as_secs().try_into().ok();
    let date = seconds.and_then(|seconds| UtcDateTime::from_unix_timestamp(seconds).ok());
    date.and_then(|date| date.replace_nanosecond(time.subsec_nanos()).ok())
        .unwrap_or(UtcDateTime::MAX)
}

/// JSON lets the 8-bit controls and the marks that reverse text stand, and terminals obey them.
pub struct Ascii;

impl Formatter for Ascii {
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
