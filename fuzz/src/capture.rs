//! What `inspect` reads: capture files, the proxy's notes in them, and times.

use std::time::Duration;

use tollbridge::capture::{Captured, Introduction, Note, Packets, Reader};
use tollbridge::cli::when::{When, is_between};
use tollbridge::config::Framing;
use tollbridge::model::is_name;

use crate::{lines, text};

pub fn files(input: &[u8]) {
    for framing in [Framing::Raw, Framing::U16Be, Framing::Varint, Framing::Line] {
        let (Ok(mut reader), mut packets) = (Reader::open(input), Packets::new(framing)) else {
            return;
        };
        let check = |packet: &Captured| assert!(packet.data.len() <= packet.length);
        while let Ok(Some(frame)) = reader.next_frame() {
            packets.feed(&frame, check);
        }
        packets.finish(check);
    }
}

/// What is read can be written, as printable ASCII, and read again. Verdicts, routes and transports
/// are written as they are, since they are the proxy's own words.
pub fn notes(input: &[u8]) {
    let comment = text(input);
    let printable = |written: &str| assert!(written.bytes().all(|it| matches!(it, b' '..=b'~')));
    if let Some(note) = Note::parse(&comment).filter(|it| is_name(&it.verdict)) {
        let written = note.to_string();
        printable(&written);
        assert_eq!(Note::parse(&written), Some(note));
    }
    let is_ours = |it: &Introduction| is_name(&it.route) && is_name(&it.transport);
    if let Some(introduction) = Introduction::parse(&comment).filter(is_ours) {
        let written = introduction.to_string();
        printable(&written);
        assert_eq!(Introduction::parse(&written), Some(introduction));
    }
}

/// `--since` and `--until`, a line each.
pub fn times(input: &[u8]) {
    const TODAY: Duration = Duration::from_secs(1_800_000_000);
    let [since, until] = lines(input).map(|line| text(line).parse::<When>().ok());
    for time in [Duration::ZERO, TODAY, Duration::MAX] {
        is_between(time, since.as_ref(), until.as_ref());
        since.iter().for_each(|when| assert!(!when.span(time).is_empty()));
    }
    if let Some(when) = &since {
        assert!(is_between(when.span(TODAY).start, Some(when), Some(when)), "{when:?}");
    }
}
