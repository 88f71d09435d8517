//! The relay from end to end: the real binary, between real sockets on loopback.

mod addresses;
mod addressing;
mod admission;
mod commands;
mod container;
mod demo;
mod descriptors;
mod destinations;
mod downloads;
mod failover;
mod floods;
mod frames;
mod framing;
mod limits;
mod names;
mod packets;
mod provisional;
mod replies;
mod scripts;
mod shutdown;
mod streams;
mod upstreams;
mod websocket;

use std::net::SocketAddr;
use std::time::Instant;

use crate::support::{Proxy, eventually};

/// Verifies a UDP client that says `join`, and sees off any client that says `leave`.
const DOORMAN: &str = r#"
function on_packet(packet, session)
  if packet.data == "join" then session:verify() end
  if packet.data == "leave" then session:close("left") end
end"#;

/// A packet on a `prefix` route.
fn prefixed(server: SocketAddr, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let SocketAddr::V4(server) = server else { panic!("a prefix holds an IPv4 address") };
    [&server.ip().octets()[..], &server.port().to_be_bytes(), payload.as_ref()].concat()
}

/// A bucket that was full at `since` has let its burst through, and no more than has dripped in
/// after that. This holds however slowly the test runs.
#[track_caller]
fn assert_rationed(passed: u64, burst: u64, per_second: u64, since: Instant) {
    let most = burst + (since.elapsed().as_secs_f64() * per_second as f64) as u64;
    assert!((burst..=most).contains(&passed), "{passed} passed, and not {burst} to {most}");
}

/// Waits until `sent` packets from one side are accounted for, and says how many were forwarded.
#[track_caller]
fn forwarded(proxy: &Proxy, from: &str, sent: u64, dropped_as: &str) -> u64 {
    let passed = || proxy.metric(&format!("packets_total from={from}"));
    let dropped = format!("dropped_packets_total from={from} reason={dropped_as}");
    eventually("every packet is counted", || passed() + proxy.metric(&dropped) == sent);
    passed()
}
