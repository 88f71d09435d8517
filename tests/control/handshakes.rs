//! What built-in decoders tell the proxy about a live session.

use crate::support::Transport::{Udp, Ws};
use crate::support::*;

#[test]
fn a_ut99_login_names_the_session_and_is_counted_and_arrives_unchanged() {
    each(["unreal1", "auto"], |decoder| {
        let server = Server::manual(Udp);
        let proxy = Proxy::between(Ws, &server, &format!("decoder: {decoder}"));
        let hello = control_line(0, "HELLO REV=101 MINVER=432 VER=469");
        let login = control_line(1, "LOGIN RESPONSE=1 URL=Index.unr?Name=Ada\x1b?team=1");
        let mut client = proxy.client();
        client.send(&hello);
        client.send(&login);
        let mut far = server.accept();
        far.expect(hello);
        far.expect(login);
        assert_eq!(proxy.metric("messages_total from=client protocol=unreal1 message=LOGIN"), 1);
        drop(client);
        assert_eq!(proxy.await_log("session closed")["tags"], "name=Ada_");
    });
}

#[test]
fn a_dropped_message_is_judged_again_when_it_is_resent_and_one_that_passed_is_not() {
    let server = Server::echo(Udp);
    let script =
        "function on_message(m, packet) if m.name == 'JOIN' then packet:drop('no') end end";
    let proxy = Proxy::scripted(Ws, &server, script, "decoder: unreal1");
    let mut client = proxy.client();
    for _ in 0..3 {
        client.send(control_line(1, "JOIN"));
        client.echo(control_line(0, "HELLO"));
    }
    assert_eq!(proxy.metric("dropped_packets_total reason=no"), 3);
    assert_eq!(proxy.metric("messages_total from=client message=HELLO"), 1);
}

#[test]
fn the_handshake_verifies_a_udp_client_and_time_alone_does_not() {
    let say = |text: &str| [b"\xff\xff\xff\xff", text.as_bytes()].concat();
    let server = Server::manual(Udp);
    let script = "function on_tick(session) session:send_to_server('tick') end";
    let proxy = Proxy::scripted(Udp, &server, script, "decoder: quake3\nlimits: {sessions: 2}");
    let (mut player, mut far) = proxy.session(&server);
    far.send(say("connectResponse 7"));
    player.expect(say("connectResponse 7"));

    // It sends for longer than verifies a client whose protocol is unknown.
    let (mut forger, mut forgers_far) = proxy.session(&server);
    (0..4).for_each(|_| forgers_far.expect("tick"));
    forger.send(say("connectResponse 7"));
    eventually("the packet has passed", || forgers_far.receive() != b"tick");

    proxy.session(&server);
    assert_eq!(proxy.await_log("evicted")["client"], forger.local().to_string());
    far.send("still in");
    player.expect("still in");
}

#[test]
fn a_quake_3_player_whose_address_changes_is_verified_once_the_server_goes_on() {
    let server = Server::manual(Udp);
    let script = "function on_tick(session) session:send_to_server('tick') end";
    let proxy = Proxy::scripted(Udp, &server, script, "decoder: quake3\nlimits: {sessions: 2}");
    let netchan = b"\x09\0\0\0qp and a move";
    let [(mut player, mut far), (mut stranger, mut strangers_far)] = [(); 2].map(|()| {
        let mut client = proxy.client();
        client.send(netchan);
        let mut far = server.accept();
        far.expect(netchan);
        (client, far)
    });
    far.send(netchan);
    player.expect(netchan);
    for (client, far) in [(&mut player, &mut far), (&mut stranger, &mut strangers_far)] {
        (0..4).for_each(|_| far.expect("tick"));
        client.send(netchan);
        eventually("the packet has passed", || far.receive() != b"tick");
    }

    proxy.session(&server);
    assert_eq!(proxy.await_log("evicted")["client"], stranger.local().to_string());
}

#[test]
fn a_built_in_decoder_passes_what_it_cannot_read() {
    let server = Server::echo(Udp);
    Proxy::between(Ws, &server, "decoder: unreal1").client().echo([0; 3]);
}
