//! Bad links and delayed packets, as peers and scripts measure them.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const SCHEMA: &str = include_str!("../lua/counted.yaml");
const DELAY: Duration = Duration::from_millis(50);

fn round_trip(client: &mut Peer, packet: impl AsRef<[u8]>) -> Duration {
    let sent = Instant::now();
    client.echo(packet);
    sent.elapsed()
}

#[test]
fn loss_and_delay_are_measured_as_set_by_a_client_and_by_a_script() {
    let script = r#"function on_close(session)
        local link = session.link.client
        log.info(string.format("measured %f %f", link.loss, link.rtt))
    end"#;
    let more = "decoder: counted.yaml\nscripts: s.lua\nlimits: {packets_per_second: off}
impair: {client: {delay: 50ms, loss: 10%}, seed: 1}";
    let server = Server::manual(Udp);
    let config = Proxy::config("ws://:0", &server.url, more);
    let proxy = Proxy::run(&config, &[("counted.yaml", SCHEMA), ("s.lua", script)]);
    let mut client = proxy.client();
    client.send([0, 0]);
    let mut far = server.accept();
    far.expect([0, 0]);

    let lost = || proxy.metric("dropped_packets_total reason=impaired");
    let (mut sent, mut arrived, mut quickest) = (1u64, 1, Duration::MAX);
    for token in 0..20 {
        let started = Instant::now();
        far.send([token, 1, token]);
        client.expect([token, 1, token]);
        client.send([sent as u8, 2, token]);
        (1..50).for_each(|later| client.send([(sent + later) as u8, 0]));
        sent += 50;
        far.receive();
        quickest = quickest.min(started.elapsed());
        eventually("all are accounted for", || {
            proxy.metric("packets_total from=client") + lost() == sent
        });
        (arrived + 1..sent - lost()).for_each(|_| drop(far.receive()));
        arrived = sent - lost();
    }
    drop(client);

    let line = proxy.await_log("measured");
    let figures = line["message"].as_str().unwrap().split(' ').filter_map(|it| it.parse().ok());
    let [loss, rtt] = figures.collect::<Vec<f64>>()[..] else { panic!("{line}") };
    let seen = 1.0 - arrived as f64 / sent as f64;
    assert!((seen - 0.1).abs() < 0.02 && (loss - seen).abs() < 0.005, "{seen} {loss}");
    assert!(quickest >= DELAY && rtt >= DELAY.as_secs_f64(), "{quickest:?} {rtt}");
}

#[test]
fn each_sender_has_its_own_delay_on_every_pairing() {
    each_pairing(|listen, upstream| {
        let server = Server::echo(upstream);
        let more = "impair: {client: {delay: 50ms}, server: {delay: 100ms}}";
        let proxy = Proxy::between(listen, &server, more);
        assert!(round_trip(&mut proxy.client(), "hello") >= 3 * DELAY);
    });
}

#[test]
fn a_stream_is_slowed_to_its_rate_loses_nothing_and_ends_after_its_last_byte() {
    let server = Server::manual(Tcp);
    let more = "impair: {client: {delay: 20ms, rate: 16Mbit, loss: 5%, reorder: 5%}}";
    let proxy = Proxy::between(Tcp, &server, &format!("framing: raw\n{more}"));
    let (mut client, data, started) = (proxy.client(), noise(1, 1_000_000), Instant::now());
    let mut arrived = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| server.accept().stream().read_to_end(&mut arrived).unwrap());
        client.stream().write_all(&data).unwrap();
        client.stream().shutdown(Shutdown::Write).unwrap();
    });
    assert!(arrived == data, "{} bytes arrived", arrived.len());
    assert!(started.elapsed() >= Duration::from_millis(500));
}

#[test]
fn what_waits_is_bounded_and_is_delivered_when_its_sender_leaves() {
    let server = Server::manual(Udp);
    let more = "impair: {client: {delay: 60s}}\nlimits: {queue: 4KiB}";
    let proxy = Proxy::between(Ws, &server, more);
    let mut client = proxy.client();
    (0..10).for_each(|number| client.send([number; 1000]));
    proxy.await_metric("dropped_packets_total reason=queue_full", 6);
    client.websocket().close(None).unwrap();
    let mut far = server.accept();
    (0..4).for_each(|number| far.expect([number; 1000]));
}

#[test]
fn datagrams_overtake_a_delayed_one_and_a_stream_waits_for_it() {
    let script =
        "function on_packet(packet) if packet.data == 'slow' then packet:delay(1500) end end";
    each([(Udp, ["fast", "slow"]), (Ws, ["slow", "fast"])], |(upstream, order)| {
        let server = Server::manual(upstream);
        let proxy = Proxy::scripted(Ws, &server, script, "");
        let (mut client, mut far) = proxy.session(&server);
        let started = Instant::now();
        client.send("slow");
        client.send("fast");
        order.into_iter().for_each(|packet| far.expect(packet));
        assert!(started.elapsed() >= Duration::from_millis(1500));
    });
}

#[test]
fn a_sessions_own_link_outlasts_a_reload_and_gives_way_to_the_routes_again() {
    let script = r#"function on_packet(packet, session)
        if packet.data == "cut" then session:impair { server = { loss = "100%" } } end
        if packet.data == "mend" then session:impair(nil) end
    end"#;
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, script, "impair: {server: {delay: 50ms}}");
    let (mut bob, mut ada) = (proxy.client(), proxy.client());
    bob.send("cut");
    proxy.await_metric("dropped_packets_total reason=impaired", 1);
    proxy.signal(Signal::HUP);
    proxy.await_metric("reloads_total result=success", 1);
    bob.send("lost");
    proxy.await_metric("dropped_packets_total reason=impaired", 2);
    ada.echo("unharmed");
    assert!(round_trip(&mut bob, "mend") >= DELAY);
}

#[test]
fn emscriptens_port_message_is_never_lost_or_overtaken() {
    let server = Server::manual(Udp);
    let proxy = Proxy::between(Ws, &server, "impair: {client: {reorder: 100%}}");
    let mut client = proxy.client();
    client.send(b"\xff\xff\xff\xffport\0\0");
    client.send("hello");
    server.accept().expect("hello");
    assert_eq!(proxy.metric("dropped_packets_total reason=port_message"), 1);
}

#[test]
fn what_a_peer_sent_before_its_connection_broke_is_delivered() {
    let server = Server::manual(Tcp);
    let proxy = Proxy::between(Ws, &server, "impair: {client: {delay: 60s}}");
    let mut client = proxy.client();
    let mut far = server.accept();
    client.send("last words");
    drop(client);
    far.expect("last words");
    proxy.await_metric("sessions_closed_total reason=client_error", 1);
}

#[test]
fn a_stream_keeps_its_order_when_the_packet_that_chooses_its_server_is_delayed() {
    let server = Server::manual(Tcp);
    let script = format!(
        "function on_packet(packet, session)
            if packet.data == 'first ' then session:connect_to('{}') packet:delay(1500) end
        end",
        server.url
    );
    let more = format!("allow: {}\nframing: raw\nscripts: s.lua", server.url);
    let proxy = Proxy::run(&Proxy::config("ws://:0", "script", &more), &[("s.lua", &script)]);
    let mut client = proxy.client();
    client.send("first ");
    let mut far = server.accept();
    client.send("second");
    let mut arrived = [0; 12];
    far.stream().read_exact(&mut arrived).unwrap();
    assert_eq!(&arrived, b"first second");
}

#[test]
fn loss_makes_a_stream_late_and_shows_on_the_clients_link() {
    each([(Tcp, Tcp), (Ws, Tcp), (Ws, Ws)], |(listen, upstream)| {
        let server = Server::echo(upstream);
        let proxy = Proxy::between(listen, &server, "impair: {server: {loss: 30%}, seed: 1}");
        let mut client = proxy.client();
        let waits = (0..20).map(|number| round_trip(&mut client, [number]));
        assert!(waits.max() >= Some(Duration::from_millis(200)));
        proxy.api().until("sessions/1", |it| it["link"]["client"]["loss"].as_f64() > Some(0.1));
        assert_eq!(proxy.metric("dropped_packets_total"), 0);
    });
}

#[test]
fn a_total_loss_holds_a_stream_until_it_is_lifted() {
    let server = Server::manual(Tcp);
    let proxy = Proxy::between(Tcp, &server, "");
    let ((mut client, mut far), api) = (proxy.session(&server), proxy.api());
    let cut = json!({"server": {"loss": "100%"}});
    assert_eq!(api.send("PUT sessions/1/impair", cut).status, 204);
    ["one", "two"].into_iter().for_each(|packet| far.send(packet));
    api.until("sessions/1", |it| it["packets"]["server"] == 2);
    assert_eq!(proxy.metric("packets_total from=server"), 0);
    api.ask("DELETE sessions/1/impair");
    ["one", "two"].into_iter().for_each(|packet| client.expect(packet));
}

#[test]
fn a_setting_that_could_have_no_effect_is_refused() {
    let server = Server::echo(Tcp);
    let proxy = Proxy::between(Ws, &server, "");
    let _client = proxy.client();
    for (key, words) in [("duplicate", "`duplicate` cannot"), ("burst", "without `loss`")] {
        let value = if key == "burst" { json!(3) } else { json!("5%") };
        let settings = json!({"client": {key: value}});
        proxy.api().send("PUT sessions/1/impair", settings.clone()).expect_error(400, words);
        let config = Proxy::config("ws://:0", &server.url, &format!("impair: {settings}"));
        let folder = Folder::with(&[("config.yaml", &config)]);
        let exit = finish(&mut tollbridge(&folder, &["check", "config.yaml"]));
        assert!(exit.code != 0 && exit.stderr.contains(words), "{exit:?}");
    }
}

#[test]
fn a_bad_downlink_is_the_clients_and_not_the_servers() {
    each(Transport::ALL, |listen| {
        let server = Server::manual(Udp);
        let more = "decoder: counted.yaml\nimpair: {server: {delay: 200ms}}";
        let config = Proxy::config(&format!("{listen}://:0"), &server.url, more);
        let proxy = Proxy::run(&config, &[("counted.yaml", SCHEMA)]);
        let (mut client, api) = (proxy.client(), proxy.api());
        client.send([0, 0]);
        let mut far = server.accept();
        far.expect([0, 0]);
        far.send([0, 1, 7]);
        client.expect([0, 1, 7]);
        client.send([1, 2, 7]);
        api.until("sessions/1", |it| it["link"]["client"]["rtt"].as_f64() >= Some(0.2));

        api.send("PUT sessions/1/impair", json!({"server": {"loss": "50%"}, "seed": 1}));
        (1..100).for_each(|number| far.send([number, 0]));
        let session = api.until("sessions/1", |it| it["packets"]["server"] == 100);
        let lost = session["dropped"]["server"].as_u64().unwrap();
        assert_eq!(session["link"]["server"]["loss"], 0.0);
        api.until("sessions/1", |it| it["link"]["client"]["loss"] == lost as f64 / 100.0);
        assert!(lost > 0 && proxy.metric("link_lost_packets_total side=client") >= lost);
    });
}

#[test]
fn both_delays_are_in_the_ping_that_the_kernel_gives_for_the_client() {
    let server = Server::echo(Tcp);
    let more = "impair: {client: {delay: 10s}, server: {delay: 20s}}";
    let proxy = Proxy::between(Tcp, &server, more);
    let _client = proxy.client();
    let session = proxy.api().until("sessions/1", |it| it["link"]["server"]["rtt"].is_number());
    let [client, server] = ["client", "server"].map(|it| session["link"][it]["rtt"].as_f64());
    assert!(client >= Some(30.0) && server < Some(10.0), "{session:#}");
}
