//! What `inspect` reads: capture files, folders of them, the proxy's notes in them, and times.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use tollbridge::capture::{
    CaptureReader, CapturedPacket, Folder, PacketComment, Packets, SessionComment, Source,
};
use tollbridge::cli::when::{TimeSpec, is_between};
use tollbridge::inspect::{
    Extractor, FlowOptions, FlowTable, OutputFormat, Summaries, Survey, Tracer,
};
use tollbridge::model::{Framing, Redact, is_name};

use crate::config::parse;
use crate::{lines, scratch, text};

/// Runs a file through every output of `inspect`, and checks that text output has no control
/// characters. If the file's last byte is 2, its TCP streams have 2-byte length prefixes.
pub fn files(input: &[u8]) {
    let Ok(mut reader) = CaptureReader::open(input) else { return };
    let framing = if input.ends_with(&[2]) { Framing::U16BE } else { Framing::Raw };
    let config = parse("routes: {a: {listen: 'udp://:1', upstream: 'udp://a:1'}}", &[]).unwrap();
    let options = FlowOptions {
        filters: true,
        server_ports: Vec::new(),
        only_own_route: false,
        measures_links: true,
    };
    let (mut flows, redact) = (FlowTable::new(config, options).unwrap(), Redact::default());
    let (mut shown, mut saved) = (Vec::new(), Vec::new());
    let mut extract = Extractor::begin(&mut saved, redact.clone(), framing);
    let mut formats = [false, true].map(OutputFormat::new);
    let (mut summaries, mut tracer) = (Summaries::default(), Tracer::default());
    let mut survey = Survey::new(false, framing, redact.clone());

    let mut each = |packet: &CapturedPacket| {
        assert!(packet.data.len() <= packet.length);
        let Some(mut report) = flows.process(packet) else { return };
        survey.add(packet, &report);
        report.mask(&redact, packet.data);
        formats.iter_mut().for_each(|format| format.packet(&mut shown, packet, &report));
        summaries.add(packet, &report);
        extract.add(&mut saved, packet, &report);
        tracer.note(packet.time, &report);
    };
    let mut packets = Packets::new(framing);
    while let Ok(Some(frame)) = reader.next_frame() {
        packets.feed(&frame, &mut each);
    }
    packets.finish(each);

    for summary in summaries.finish() {
        formats.iter().for_each(|format| format.summary(&mut shown, &summary));
    }
    if let Some(findings) = survey.finish() {
        shown.extend(
            [findings.to_string(), findings.json().to_string(), findings.schema()].concat().bytes(),
        );
    }
    let shown = String::from_utf8(shown).unwrap();
    assert!(!shown.contains(|it: char| it.is_control() && it != '\n'), "{shown:?}");
    assert!(tracer.finish().iter().flatten().all(|steps| steps.is_sorted_by_key(|step| step.at)));
    let mut again = CaptureReader::open(&saved[..]).unwrap();
    while again.next_frame().unwrap().is_some() {}
}

/// Each word of the input names a capture of one frame. Checks that `inspect` reads each once, and
/// that the next file of route `a` sorts after all of that route's files.
pub fn folders(input: &[u8]) {
    const PCAP: [u32; 11] = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1, 0, 0, 4, 4, 0];
    let scratch = scratch();
    let names = input.split(|&byte| byte == b' ').filter(|name| !name.contains(&b'/'));
    let mut times = BTreeSet::new();
    for (name, time) in BTreeSet::from_iter(names).into_iter().rev().zip(0..) {
        let mut pcap = PCAP;
        pcap[6] = time;
        let path = scratch.path().join(OsStr::from_bytes(name));
        if fs::write(path, pcap.map(u32::to_le_bytes).as_flattened()).is_ok() {
            times.insert(Duration::from_secs(time.into()));
        }
    }
    if let Ok(mut source) = Source::open(scratch.path(), || true) {
        while let Some(frame) = source.next_frame().unwrap() {
            assert!(times.remove(&frame.time));
        }
    }
    assert!(times.is_empty());

    let folder = Folder::new(scratch.path().into(), "a".into());
    let (id, _) = folder.create().unwrap();
    // The last possible name in the year 9998 is the only one without a valid successor.
    if id != "a-99990101T000000.000Z.pcapng" {
        assert_eq!(folder.list().unwrap().pop().unwrap().id, id);
    }
}

/// What is read can be written, as printable ASCII, and read again. Verdicts, routes and transports
/// are written as they are, since they are the proxy's own words.
pub fn notes(input: &[u8]) {
    let comment = text(input);
    let printable = |written: &str| assert!(written.bytes().all(|it| matches!(it, b' '..=b'~')));
    if let Some(note) = PacketComment::parse(&comment).filter(|it| is_name(&it.verdict)) {
        let written = note.to_string();
        printable(&written);
        assert_eq!(PacketComment::parse(&written), Some(note));
    }
    let is_ours = |it: &SessionComment| is_name(&it.route) && is_name(&it.transport);
    if let Some(introduction) = SessionComment::parse(&comment).filter(is_ours) {
        let written = introduction.to_string();
        printable(&written);
        assert_eq!(SessionComment::parse(&written), Some(introduction));
    }
}

/// `--since` and `--until`, a line each.
pub fn times(input: &[u8]) {
    const TODAY: Duration = Duration::from_secs(1_800_000_000);
    let [since, until] = lines(input).map(|line| text(line).parse::<TimeSpec>().ok());
    for time in [Duration::ZERO, TODAY, Duration::MAX] {
        is_between(time, since.as_ref(), until.as_ref());
        since.iter().for_each(|when| assert!(!when.span(time).is_empty()));
    }
    if let Some(when) = &since {
        assert!(is_between(when.span(TODAY).start, Some(when), Some(when)), "{when:?}");
    }
}
