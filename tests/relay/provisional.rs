//! UDP sources can be forged, so a UDP session counts for little until it has proved itself.

use std::time::{Duration, Instant};

use super::{DOORMAN, assert_rationed, forwarded};
use crate::support::Transport::Udp;
use crate::support::*;

#[test]
fn a_flood_of_sources_costs_no_player_a_seat() {
    let (ports, server) = (Ports::reserve(), Server::echo(Udp));
    let proxy = Proxy::scripted(Udp, &server, DOORMAN, "limits: {sessions: 100}");
    let descriptors = proxy.descriptors().len();
    let mut players: Vec<_> = (0..10).map(|_| proxy.client()).collect();
    players.iter_mut().for_each(|player| player.echo("join"));

    flood(&proxy, &ports, 5000);
    proxy.await_metric("sessions_closed_total reason=evicted", 4910);
    proxy.await_metric("sessions_active", 100);
    eventually("the evicted hold no socket", || proxy.descriptors().len() <= descriptors + 100);

    players.iter_mut().for_each(|player| player.echo("still in"));
    let sources = |text: &[u8]| {
        server.heard().into_iter().filter(|it| it.1 == text).map(|it| it.0).collect::<Vec<_>>()
    };
    assert_eq!(sources(b"still in"), sources(b"join"));
    proxy.client().echo("join");
}

#[test]
fn the_oldest_provisional_session_makes_room_for_any_transport() {
    let server = Server::echo(Udp);
    let proxy = Proxy::route("['udp://:0', 'ws://:0']", &server.url, "limits: {sessions: 2}");
    let [mut oldest, mut newer] = [proxy.client(), proxy.client()];
    oldest.echo("first");
    newer.echo("second");
    Peer::connect(&proxy.urls("game")[1]).echo("player");
    assert_eq!(proxy.await_log("evicted")["client"], oldest.local().to_string());
    newer.echo("second");
    assert_eq!(proxy.metric("sessions_total"), 3);
}

#[test]
fn a_session_that_has_sent_for_three_seconds_is_a_players() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Udp, &server, "limits: {sessions: 2}");
    let [mut player, mut silent, mut newcomer] = [(); 3].map(|()| proxy.client());
    player.echo("first");
    silent.echo("only");
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(3) {
        std::thread::sleep(Duration::from_millis(100));
        player.echo("playing");
    }
    player.echo("playing");
    newcomer.echo("hello");
    assert_eq!(proxy.await_log("evicted")["client"], silent.local().to_string());
}

#[test]
fn replies_to_provisional_sessions_share_their_networks_budget() {
    let server = Server::manual(Udp);
    let proxy =
        Proxy::scripted(Udp, &server, DOORMAN, "limits: {provisional_bytes_per_second: 1000}");
    let session = |ip: [u8; 4]| {
        let mut client = Dial::to(&proxy.url()).from(ip).connect();
        client.send("hello");
        let mut far = server.accept();
        far.expect("hello");
        (client, far)
    };
    let (mut neighbours, started) = ([[127, 0, 1, 1], [127, 0, 1, 2]].map(session), Instant::now());
    neighbours.iter_mut().for_each(|(_, far)| (0..40).for_each(|_| far.send([0; 250])));
    let passed = forwarded(&proxy, "server", 80, "provisional_budget");
    assert_rationed(passed, 4, 4, started);

    let (mut outsider, mut far) = session([127, 0, 2, 1]);
    far.send([0; 1000]);
    outsider.expect([0; 1000]);

    let (client, far) = &mut neighbours[0];
    client.send("join");
    far.expect("join");
    (0..40).for_each(|_| far.send([0; 250]));
    proxy.await_metric("packets_total from=server", passed + 1 + 40);
}

#[test]
fn forged_datagrams_do_not_use_up_a_websocket_players_allowance() {
    let server = Server::echo(Udp);
    let config = Proxy::config(
        "['udp://:0', 'ws://:0']",
        &server.url,
        "scripts: s.lua\nlimits: {sessions_per_ip: 1}",
    );
    let proxy = Proxy::run(&config, &[("s.lua", DOORMAN)]);
    proxy.client().echo("join");
    Peer::connect(&proxy.urls("game")[1]).echo("player");
}

#[test]
fn no_server_socket_opens_until_a_packet_passes() {
    let script = "function on_packet(p) if p.data == 'junk' then p:drop('junk') end end";
    each(Transport::ALL, |upstream| {
        let server = Server::manual(upstream);
        let proxy = Proxy::scripted(Udp, &server, script, "");
        let (descriptors, mut client) = (proxy.descriptors().len(), proxy.client());
        client.send("junk");
        proxy.await_metric("dropped_packets_total reason=junk", 1);
        eventually("there is no new socket", || proxy.descriptors().len() == descriptors);
        assert!(!server.was_contacted());
        client.send("real");
        server.accept().expect("real");
    });
}
