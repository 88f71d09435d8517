//! `tollbridge replay`, on captures that a proxy made and on ones that the tests write.

mod failures;
mod recorded;
mod written;

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use crate::support::{Exit, Folder, Server, eventually, finish, tollbridge};
use tollbridge::capture::{Carrier, Encoder, Entry, PacketComment};

const CLIENT: &str = "192.0.2.1:50000";
const OTHER_CLIENT: &str = "192.0.2.2:50000";
const SERVER: &str = "198.51.100.1:7777";

struct Capture(Vec<u8>);

impl Capture {
    fn new() -> Self {
        let mut file = Vec::new();
        Encoder(&mut file).head();
        Self(file)
    }

    /// Adds a datagram. An empty `note` is none.
    fn add(&mut self, millis: u64, [from, to]: [&str; 2], note: &str, payload: impl AsRef<[u8]>) {
        Encoder(&mut self.0).packet(&Entry {
            time: Duration::from_millis(1_700_000_000_000 + millis),
            source: from.parse().unwrap(),
            destination: to.parse().unwrap(),
            carrier: Carrier::Udp,
            payload: payload.as_ref(),
            note: PacketComment::parse(note).as_ref(),
            introduction: None,
        });
    }

    /// One client's packets, each with its time.
    fn of(packets: &[(u64, &str)]) -> Self {
        let mut capture = Self::new();
        packets.iter().for_each(|(millis, data)| capture.add(*millis, [CLIENT, SERVER], "", data));
        capture
    }

    fn replay(&self, to: &str, flags: &[&str]) -> Exit {
        let folder = Folder::with(&[]);
        fs::write(folder.path().join("game.pcapng"), &self.0).unwrap();
        finish(tollbridge(&folder, &["replay", "game.pcapng", "--to", to]).args(flags))
    }
}

/// The packets of each of its connections, sorted, once it has heard so many bytes in all.
fn heard(server: &Server, bytes: usize) -> Vec<Vec<Vec<u8>>> {
    eventually("all has arrived", || {
        server.heard().iter().map(|it| it.1.len()).sum::<usize>() >= bytes
    });
    let mut connections = BTreeMap::<_, Vec<_>>::new();
    for (client, packet) in server.heard() {
        connections.entry(client).or_default().push(packet);
    }
    let mut connections = Vec::from_iter(connections.into_values());
    connections.sort();
    connections
}
