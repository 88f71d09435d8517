//! Decoding and link quality, on live traffic.

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const SCHEMA: &str = include_str!("../lua/counted.yaml");

fn counting(listen: Transport, server: &Server, more: &str) -> Proxy {
    let more = format!("decoder: counted.yaml\n{more}");
    Proxy::run(
        &Proxy::config(&format!("{listen}://:0"), &server.url, &more),
        &[("counted.yaml", SCHEMA)],
    )
}

#[test]
fn known_faults_show_in_the_metrics_on_the_side_that_had_them() {
    each(Transport::ALL, |listen| {
        let server = Server::manual(Udp);
        let proxy = counting(listen, &server, "limits: {packets_per_second: off}");
        let mut client = proxy.client();
        client.send([0, 0]);
        let mut far = server.accept();
        far.expect([0, 0]);
        // In each ten, one is lost, one comes twice and one comes late. The numbers wrap twice.
        let faulty = (0..60).flat_map(|ten| [1, 2, 2, 4, 6, 5, 7, 8, 9, 10].map(|n| ten * 10 + n));
        for number in faulty.chain(601..800) {
            client.send([number as u8, 0]);
            far.expect([number as u8, 0]);
        }
        for number in 0..300 {
            far.send([number as u8, 0]);
            client.expect([number as u8, 0]);
        }
        for name in ["lost", "reordered", "duplicate"] {
            let sides = ["client", "server"]
                .map(|side| proxy.metric(&format!("link_{name}_packets_total side={side}")));
            // A segment that TCP sends again counts as lost too, and a busy machine causes a few.
            let most = if name == "lost" && listen != Udp { 70 } else { 60 };
            assert!((60..=most).contains(&sides[0]) && sides[1] == 0, "{name}: {sides:?}");
        }
        assert_eq!(proxy.metric("messages_total protocol=counted message=Data from=client"), 800);
        proxy.api().until("sessions/1", |session| {
            let link = &session["link"]["client"];
            link["reordered"] == 60 && link["duplicates"] == 60
        });
    });
}

#[test]
fn packets_that_the_limits_drop_are_not_lost_on_the_link() {
    let server = Server::echo(Udp);
    let proxy = counting(Udp, &server, "limits: {packet_size: 10}");
    let mut client = proxy.client();
    for number in (0..250).step_by(2) {
        client.echo([number, 0]);
        client.send([number + 1; 11]);
    }
    proxy.await_metric("dropped_packets_total reason=oversized", 125);
    assert_eq!(proxy.metric("link_lost_packets_total side=client"), 0);
}

#[test]
fn round_trips_come_from_echoes_on_udp_and_from_the_kernel_on_streams() {
    let server = Server::manual(Udp);
    let proxy = counting(Udp, &server, "");
    let mut client = proxy.client();
    client.send([0, 0]);
    let (mut far, mut number) = (server.accept(), 0u8);
    eventually("the client's link has a round trip", || {
        number = number.wrapping_add(1);
        far.send([number, 1, number]);
        client.expect([number, 1, number]);
        client.send([number, 2, number]);
        proxy.metric("link_rtt_seconds_count side=client") > 0
    });
    assert_eq!(proxy.metric("link_rtt_seconds_count side=server"), 0);

    let server = Server::echo(Tcp);
    let script = r#"function on_packet(packet, session)
        local client, server = session.link.client, session.link.server
        local measured = client.rtt > 0 and server.rtt > 0 and client.jitter >= 0 and not client.duplicates
        packet:replace(tostring(measured))
    end"#;
    let proxy = Proxy::scripted(Ws, &server, script, "");
    let mut client = proxy.client();
    client.send("?");
    client.expect("true");
    assert!(proxy.metric("link_rtt_seconds_count side=server") > 0);
}

#[test]
fn malformed_decides_what_becomes_of_a_packet_that_a_schema_refuses() {
    let server = Server::echo(Udp);
    let (garbage, servers_only, good) = ([0, 9], [0, 1, 7], [1, 0]);
    let proxy = counting(Ws, &server, "");
    let mut client = proxy.client();
    client.send(garbage);
    client.send(servers_only);
    client.echo(good);
    for reason in ["malformed", "wrong_direction"] {
        assert_eq!(proxy.metric(&format!("dropped_packets_total reason={reason}")), 1);
    }
    assert!(proxy.await_log("cannot decode")["error"].as_str().unwrap().contains("at byte 1"));

    let proxy = counting(Ws, &server, "malformed: pass");
    let mut client = proxy.client();
    client.send(servers_only);
    client.echo(garbage);

    let proxy = counting(Ws, &server, "malformed: close");
    let mut client = proxy.client();
    client.send(garbage);
    assert_eq!(client.close_frame(), (1008, "malformed".into()));
}

#[test]
fn a_reload_keeps_what_an_unchanged_decoder_knows_and_takes_a_changed_schema() {
    let server = Server::echo(Udp);
    let proxy = counting(Ws, &server, "");
    let mut client = proxy.client();
    client.echo([5, 0]);
    proxy.signal(Signal::HUP);
    proxy.await_metric("reloads_total result=success", 1);
    client.echo([5, 0]);
    assert_eq!(proxy.metric("link_duplicate_packets_total side=client"), 1);

    proxy.folder.write("counted.yaml", &format!("{SCHEMA}  New: {{id: 9}}\n"));
    proxy.await_metric("reloads_total result=success", 2);
    client.echo([6, 9]);
}

#[test]
fn a_peer_that_delays_its_acks_has_no_higher_ping_for_it() {
    each([Tcp, Ws], |listen| {
        let server = Server::manual(Udp);
        let proxy = Proxy::between(listen, &server, "");
        let ((mut client, mut far), api) = (proxy.session(&server), proxy.api());
        // A game answers on its next tick, and its kernel holds the ACK back for that answer.
        for _ in 0..60 {
            far.send("state");
            client.expect("state");
            std::thread::sleep(std::time::Duration::from_millis(25));
            client.send("input");
        }
        let session = api.until("sessions/1", |it| it["packets"]["client"] == 61);
        let link = &session["link"]["client"];
        assert!(link["rtt"].as_f64().unwrap() < 0.0125, "half of the tick is in {link}");
    });
}
