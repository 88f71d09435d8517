//! A UDP client that is kicked, or banned without proof of its address, stays out.

use std::time::Duration;

use crate::support::Transport::Udp;
use crate::support::*;

const SCRIPT: &str = r#"
    function on_packet(packet, session)
      if packet.data == "misbehave" then session:close("rude") end
      if packet.data == "cheat" then session:ban(600, "cheating") end
    end"#;
const PLAYER: [u8; 4] = [127, 0, 0, 7];

/// Sends until the proxy has refused the client a few times, as a game that is still running would.
fn expect_refusals(proxy: &Proxy, client: &mut Peer, reason: &str) {
    let refusals = || proxy.metric(&format!("sessions_refused_total reason={reason}"));
    let before = refusals();
    eventually("the client is refused", || {
        client.send("playing on");
        refusals() >= before + 3
    });
}

#[test]
fn a_kick_holds_until_the_client_has_been_quiet() {
    each(["kicked", "rude"], |reason| {
        let server = Server::echo(Udp);
        let proxy = Proxy::scripted(Udp, &server, SCRIPT, "");
        let mut client = proxy.client();
        client.echo("in");
        if reason == "kicked" {
            let id = proxy.api().ids("")[0];
            assert_eq!(proxy.api().ask(&format!("DELETE sessions/{id}")).status, 204);
        } else {
            client.send("misbehave");
        }
        proxy.await_metric(&format!("sessions_closed_total reason={reason}"), 1);
        expect_refusals(&proxy, &mut client, "still_kicked");
        proxy.client().echo("neighbour");
        assert_eq!(server.transcript(), ["in", "neighbour"]);

        // Being quiet is what the client has to do, so there is no event to wait for.
        std::thread::sleep(Duration::from_secs(6));
        client.echo("back");
    });
}

#[test]
fn a_new_handshake_ends_a_kick_and_a_query_does_not() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Udp, &server, SCRIPT, "decoder: quake3");
    let mut client = proxy.client();
    client.echo("playing");
    client.send("misbehave");
    expect_refusals(&proxy, &mut client, "still_kicked");
    client.send(b"\xff\xff\xff\xffgetstatus");
    expect_refusals(&proxy, &mut client, "still_kicked");

    let challenge = b"\xff\xff\xff\xffgetchallenge 7";
    eventually("the server is reached", || {
        client.send(challenge);
        server.heard().len() > 1
    });
    assert_eq!(server.heard()[1].1, challenge);
}

#[test]
fn time_is_no_proof_so_a_ban_holds_for_the_port_alone() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Udp, &server, SCRIPT, "clients: {shared: []}");
    let [mut forger, mut victim] = [(); 2].map(|()| Dial::to(&proxy.url()).from(PLAYER).connect());
    eventually("the session is no longer provisional", || {
        forger.echo("playing");
        proxy.api().get("sessions")["sessions"][0]["provisional"] == false
    });
    forger.send("cheat");
    expect_refusals(&proxy, &mut forger, "banned");
    victim.echo("unharmed");
    assert_eq!(proxy.await_log("session:verify()")["port"], forger.local().port());

    let ban = &proxy.api().get("bans")["bans"][0];
    assert_eq!([&ban["address"], &ban["reason"]], ["127.0.0.7", "cheating"]);
    assert_eq!(ban["port"], forger.local().port());
    assert_eq!(proxy.api().ask("DELETE bans/127.0.0.7").status, 204);
    forger.echo("forgiven");
}

#[test]
fn a_client_that_was_closed_before_anything_passed_may_try_again_at_once() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Udp, &server, SCRIPT, "");
    let mut client = proxy.client();
    client.send("misbehave");
    proxy.await_metric("sessions_closed_total reason=rude", 1);
    eventually("the client is let in", || {
        client.send("login");
        !server.heard().is_empty()
    });
    assert_eq!(proxy.metric("sessions_refused_total"), 0);
}

#[test]
fn a_ban_of_a_port_closes_its_sessions_on_other_listeners() {
    let (server, ports) = (Server::echo(Udp), Ports::reserve());
    let config = Proxy::config(&format!("udp://{}", ports.range()), &server.url, "scripts: a.lua");
    let proxy = Proxy::run(&config, &[("a.lua", SCRIPT)]);
    let client = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    client.send_to(b"in", ports.address(0)).unwrap();
    proxy.await_metric("packets_total from=server", 1);
    client.send_to(b"cheat", ports.address(1)).unwrap();
    proxy.await_metric("sessions_closed_total reason=banned", 1);
}
