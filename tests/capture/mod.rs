//! What the real binary writes with `capture`, read back.

mod disk;
mod files;
mod frames;
mod triggers;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::support::*;
use tollbridge::capture::{CaptureReader, PacketComment, Packets, SessionComment};
use tollbridge::model::Transport as Carrier;

const ALWAYS: &str = "capture: {dir: captures}";

#[derive(Debug)]
struct Seen {
    time: Duration,
    ends: [SocketAddr; 2],
    carrier: Carrier,
    data: Vec<u8>,
    framing: [Vec<u8>; 2],
    session: u64,
    /// Its note, without the session and the framing.
    note: String,
    introduction: SessionComment,
}

/// Insists that the file is whole, and that it introduces every session that it has.
fn read(file: &[u8]) -> Vec<Seen> {
    let (mut reader, mut packets, mut seen) =
        (CaptureReader::open(file).unwrap(), Packets::default(), Vec::new());
    while let Some(frame) = reader.next_frame().unwrap() {
        packets.feed(&frame, |packet| {
            let note = PacketComment { framing: [0; 2], ..packet.note.clone().unwrap() };
            seen.push(Seen {
                time: packet.time,
                ends: [packet.source, packet.destination],
                carrier: packet.transport,
                data: packet.data.into(),
                framing: packet.framing.map(Vec::from),
                session: note.session,
                note: note.to_string().split_once(' ').unwrap().1.into(),
                introduction: SessionComment::clone(packet.introduction.expect("an introduction")),
            });
        });
    }
    assert_eq!(packets.finish(|_| panic!("a packet without a note")), [].into());
    seen
}

fn folder(proxy: &Proxy) -> PathBuf {
    proxy.folder.path().join("captures")
}

/// Those of the route `game`, oldest first.
fn files(folder: &Path) -> Vec<PathBuf> {
    let is_ours = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with("game-2");
    let entries = fs::read_dir(folder).unwrap().flatten().filter(is_ours);
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.sort();
    files
}

fn read_all(folder: &Path) -> Vec<Seen> {
    files(folder).iter().flat_map(|path| read(&fs::read(path).unwrap())).collect()
}

/// Once there are that many.
#[track_caller]
fn captured(proxy: &Proxy, count: u64) -> Vec<Seen> {
    proxy.await_metric("capture_packets_total", count);
    let seen = read_all(&folder(proxy));
    assert_eq!(seen.len() as u64, count);
    seen
}

fn story(seen: &[Seen]) -> Vec<String> {
    seen.iter().map(|it| format!("{} {}", it.data.escape_ascii(), it.note)).collect()
}

/// Ends the proxy without waiting for its sessions.
fn stop(proxy: &mut Proxy) {
    proxy.signal(Signal::TERM);
    proxy.await_log("shutting down");
    proxy.signal(Signal::INT);
    assert_eq!(proxy.wait(), 0);
}
