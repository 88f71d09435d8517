//! How each packet appears.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::UNIX_EPOCH;

use super::*;
use crate::support::Transport::{Tcp, Udp, Ws};

#[test]
fn every_pairing_appears_between_the_real_addresses() {
    each_pairing(|listen, upstream| {
        for host in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            let server = Server::manual_at(upstream, (host, 0));
            let proxy = Proxy::between(listen, &server, ALWAYS);
            let began = UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(1);
            let (mut client, mut far) = proxy.session(&server);
            far.send("welcome");
            client.expect("welcome");

            let seen = captured(&proxy, 2);
            let lines = ["hello from=client verdict=pass", "welcome from=server verdict=pass"];
            assert_eq!(story(&seen), lines);
            assert_eq!(seen[0].ends, [client.local(), server.address]);
            assert_eq!(seen[1].ends, [server.address, client.local()]);
            assert_eq!(seen[0].carrier, if upstream == Udp { Carrier::Udp } else { Carrier::Tcp });
            let is_framed = upstream != Udp && [listen, upstream].contains(&Tcp);
            assert_eq!(seen[0].framing[0], if is_framed { &[0, 0, 0, 5][..] } else { &[] });

            let SessionComment { route, transport, local, opened, .. } = &seen[0].introduction;
            assert_eq!((&**route, transport), ("game", &listen.to_string()));
            assert_eq!(*local, proxy.address().to_string());
            let end = UNIX_EPOCH.elapsed().unwrap();
            assert!([began, Duration::from_nanos(*opened), seen[1].time, end].is_sorted());
        }
    });
}

#[test]
fn a_prefix_becomes_the_address_of_the_server() {
    let servers = [Server::echo(Udp), Server::echo(Udp)];
    let allow = format!("allow: [{}, {}]\n{ALWAYS}", servers[0].url, servers[1].url);
    let proxy = Proxy::route("ws://:0", "prefix", &allow);
    let mut client = proxy.client();
    for server in &servers {
        client.echo([&[127, 0, 0, 1][..], &server.address.port().to_be_bytes(), b"hi"].concat());
    }
    let seen = captured(&proxy, 4);
    assert!(seen.iter().all(|it| it.data == b"hi"));
    let (near, [first, second]) = (client.local(), servers.each_ref().map(|it| it.address));
    let ends: Vec<_> = seen.iter().map(|it| it.ends).collect();
    assert_eq!(ends, [[near, first], [first, near], [near, second], [second, near]]);
}

#[test]
fn what_scripts_do_is_noted() {
    let script = r#"
        function on_packet(packet, session)
          if packet.data == "cheat" then packet:drop("too fast") end
          if packet.data == "rude" then packet:replace("kind") end
          if packet.data == "ping" then session:send_to_client("pong") end
          if packet.data == "bye" then session:close("done") end
        end"#;
    each_pairing(|listen, upstream| {
        let server = Server::manual(upstream);
        let proxy = Proxy::scripted(listen, &server, script, ALWAYS);
        let (mut client, _far) = proxy.session(&server);
        ["cheat", "rude", "ping", "bye"].into_iter().for_each(|word| client.send(word));
        let lines = [
            "hello from=client verdict=pass",
            "cheat from=client verdict=drop reason=too%20fast",
            "rude from=client verdict=pass replaced=yes",
            "ping from=client verdict=pass",
            "pong from=server verdict=pass stage=script",
            "bye from=client verdict=close reason=done",
        ];
        assert_eq!(story(&captured(&proxy, 6)), lines);
    });
}

#[test]
fn what_a_bad_link_loses_is_there() {
    let server = Server::echo(Udp);
    let proxy =
        Proxy::between(Ws, &server, &format!("impair: {{server: {{loss: 100%}}}}\n{ALWAYS}"));
    let mut client = proxy.client();
    client.send("a");
    let lost = "a from=server verdict=drop reason=impaired stage=queue";
    let passed = ["a from=client verdict=pass", "a from=server verdict=pass"];
    assert_eq!(story(&captured(&proxy, 3)), [passed[0], passed[1], lost]);

    let proxy =
        Proxy::between(Ws, &server, &format!("impair: {{client: {{loss: 100%}}}}\n{ALWAYS}"));
    let mut client = proxy.client();
    client.send("a");
    let lost = "a from=client verdict=drop reason=impaired stage=link";
    assert_eq!(story(&captured(&proxy, 1)), [lost]);
}

#[test]
fn a_packet_that_passed_and_could_not_be_sent_is_in_a_stream_once() {
    let server = Server::manual(Tcp);
    let proxy = Proxy::between(Udp, &server, &format!("framing: line\n{ALWAYS}"));
    let mut client = proxy.client();
    client.send("two\nlines");
    proxy.await_metric("dropped_packets_total", 1);
    client.send("one");
    let seen = captured(&proxy, 3);
    let lost = " from=client verdict=drop reason=unframeable stage=queue";
    assert_eq!(story(&seen)[1..], [lost, "one from=client verdict=pass"]);
    assert_eq!(seen[2].framing, [&b""[..], b"\n"]);
}

#[test]
fn a_packet_too_large_for_ip_is_joined_again() {
    each([(Tcp, 200_000), (Udp, 65_530)], |(upstream, length)| {
        let server = Server::manual(upstream);
        let proxy =
            Proxy::between(Ws, &server, &format!("limits: {{packet_size: 1MiB}}\n{ALWAYS}"));
        let mut client = proxy.client();
        client.send(noise(1, length));
        eventually("it is written", || proxy.metric("capture_packets_total") > 0);
        assert!(read_all(&folder(&proxy))[0].data == noise(1, length));
    });
}

#[test]
fn an_introduction_has_no_secret() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, ALWAYS);
    let url = format!("{}/play?name=Bob&%70assword=hunter2", proxy.url());
    Dial::to(&url).header("Origin", "http://localhost").connect().echo("hi");
    let SessionComment { target, origin, .. } = captured(&proxy, 2).remove(0).introduction;
    assert_eq!(target.unwrap(), "/play?name=Bob&password=***");
    assert_eq!(origin.unwrap(), "http://localhost");
}

#[test]
fn a_file_of_version_1_is_read() {
    let seen = read(include_bytes!("version-1.pcapng"));
    let lines = [
        "hello from=client verdict=pass",
        "cheat from=client verdict=drop reason=too%20fast trigger=suspect",
        "stop from=server verdict=pass stage=script",
    ];
    assert_eq!(story(&seen), [lines, lines].concat());
    assert_eq!((seen[0].session, seen[0].carrier), (1, Carrier::Udp));
    assert_eq!((seen[3].session, seen[3].carrier), (2, Carrier::Tcp));
    assert_eq!(seen[3].framing[0], [0, 5]);
    let SessionComment { route, transport, .. } = &seen[3].introduction;
    assert_eq!([route, transport], ["game", "tcp"]);
}
