//! What end-to-end tests share: the real binary, and peers for both of its sides. Everything
//! blocks, stays on loopback, and panics once [`PATIENCE`] has run out.

mod api;
mod certificates;
mod dns;
mod folder;
mod http;
mod peer;
mod ports;
mod proxy;
mod server;
mod shim;
mod traffic;

use std::fmt;
use std::thread;
use std::time::{Duration, Instant};

pub use api::Api;
pub use certificates::{Authority, Issued, pem};
pub use dns::{NameServer, with_resolver};
pub use folder::Folder;
pub use http::{Answer, get, http};
pub use peer::{Dial, Peer, refusal};
pub use ports::{DeadPort, Ports};
pub use proxy::{BINARY, Exit, Proxy, finish, run_as, tollbridge};
pub use rustix::process::Signal;
pub use server::Server;
pub use shim::under_shim;
pub use tokio_tungstenite::tungstenite;
pub use traffic::{control_line, flood};

/// How long a test waits for what should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Ws,
    Udp,
    Tcp,
}

impl Transport {
    pub const ALL: [Self; 3] = [Self::Ws, Self::Udp, Self::Tcp];
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Tells a story once for each case, all at the same time. A failure names its case.
pub fn each<T: fmt::Debug + Send>(cases: impl IntoIterator<Item = T>, story: impl Fn(T) + Sync) {
    thread::scope(|scope| {
        for case in cases {
            let thread = thread::Builder::new().name(format!("{case:?}"));
            thread.spawn_scoped(scope, || story(case)).unwrap();
        }
    });
}

/// Tells a story for every transport of listener with every transport of upstream.
pub fn each_pairing(story: impl Fn(Transport, Transport) + Sync) {
    let pairings = Transport::ALL.map(|listen| Transport::ALL.map(|upstream| (listen, upstream)));
    each(pairings.concat(), |(listen, upstream)| story(listen, upstream));
}

/// Asks again and again until `holds` does.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    assert!(comes_true(holds), "waited in vain until {what}");
}

fn comes_true(mut holds: impl FnMut() -> bool) -> bool {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(1));
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(pause);
        pause = Duration::from_millis(25).min(pause * 2);
    }
    true
}

/// Bytes that look random, and are the same for the same seed.
pub fn noise(seed: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}
