//! Under default limits a download over UDP loses nothing, while floods and reflections stay bounded.

use std::time::{Duration, Instant};

use super::{assert_rationed, forwarded};
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

const NOT_SHARED: &str = "clients: {shared: []}";
const BUDGET: u64 = 256 << 10;
/// Few enough packets to fit in any socket's buffer.
const WINDOW: usize = 30;

/// Has a window of requests answered by `reply`, and checks that all of it arrives.
fn exchange(client: &mut Peer, far: &mut Peer, reply: impl Fn(usize) -> Vec<u8>) {
    (0..WINDOW).for_each(|_| client.send("next"));
    for index in 0..WINDOW {
        far.expect("next");
        far.send(reply(index));
    }
    (0..WINDOW).for_each(|index| client.expect(reply(index)));
}

#[test]
fn a_map_of_1800_small_blocks_a_second_arrives_whole() {
    each([Udp, Ws], |transport| {
        let server = Server::manual(Udp);
        let proxy = Proxy::between(transport, &server, NOT_SHARED);
        let ((mut client, mut far), started) = (proxy.session(&server), Instant::now());
        for tick in 0..180 {
            let due = started + Duration::from_secs(tick) / 60;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            exchange(&mut client, &mut far, |_| vec![0; 375]);
        }
    });
}

#[test]
fn new_content_comes_as_fast_as_it_is_acknowledged() {
    let server = Server::manual(Udp);
    let proxy = Proxy::between(Udp, &server, NOT_SHARED);
    let (mut client, mut far) = proxy.session(&server);
    for round in 0..500 {
        exchange(&mut client, &mut far, |index| noise(round * WINDOW + index, 1_400));
    }
}

#[test]
fn a_written_packet_rate_holds_for_a_download_too() {
    let server = Server::manual(Udp);
    let proxy = Proxy::between(Udp, &server, "limits: {packets_per_second: 10}");
    let started = Instant::now();
    let (mut client, mut far) = proxy.session(&server);
    for index in 0..40 {
        far.send(noise(index, 1_000));
        client.receive();
        client.send("next");
    }
    assert_rationed(forwarded(&proxy, "client", 41, "packet_rate"), 10, 10, started);
}

#[test]
fn a_flood_that_is_only_echoed_keeps_to_the_packet_rate() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let (mut client, started) = (proxy.client(), Instant::now());
    (0..5_000).for_each(|_| client.send([0; 100]));
    assert_rationed(forwarded(&proxy, "client", 5_000, "packet_rate"), 1_000, 1_000, started);
}

#[test]
fn a_reflection_stays_bounded_however_long_the_forger_has_sent() {
    let server = Server::manual(Udp);
    let proxy = Proxy::between(Udp, &server, NOT_SHARED);
    let (mut forger, mut far) = proxy.session(&server);
    let mut replies = 0;
    let mut ask = |answers: u64| {
        forger.send("status");
        far.expect("status");
        (0..answers).for_each(|_| far.send(noise(0, 8_192)));
        replies += answers;
        forwarded(&proxy, "server", replies, "provisional_budget")
    };
    for is_provisional in [true, false] {
        eventually("the session is at that stage", || {
            let sessions = proxy.api().get("sessions");
            sessions["sessions"][0]["provisional"] == is_provisional || ask(1) == 0
        });
        let (before, started) = (ask(0), Instant::now());
        let passed = (0..30).map(|_| ask(10)).max().unwrap() - before;
        // A slow run may see both budgets: the provisional one, and then the session's own.
        let most = BUDGET as f64 * (2.0 + started.elapsed().as_secs_f64());
        assert!(passed > 0 && (passed * 8_192) as f64 <= most, "{passed} of 300 passed");
    }
}

#[test]
fn what_overflows_a_receive_buffer_is_counted() {
    let server = Server::manual(Udp);
    let proxy = Proxy::between(Udp, &server, "limits: {packets_per_second: off}");
    let (client, far) = proxy.session(&server);
    for (mut peer, from, before) in [(client, "client", 1), (far, "server", 0)] {
        proxy.signal(Signal::STOP);
        // More than any buffer that the proxy asks for.
        (0..400).for_each(|_| peer.send([0; 60_000]));
        proxy.signal(Signal::CONT);
        let counted = |name| proxy.metric(&format!("{name} from={from}"));
        eventually("every packet is counted", || {
            counted("packets_total") + counted("dropped_packets_total") == before + 400
        });
        assert!(counted("dropped_packets_total reason=receive_buffer") > 0);
    }
}
