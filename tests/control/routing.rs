//! `upstream: script`

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

fn routed(listen: Transport, allow: &str, script: &str) -> Proxy {
    let more = format!("allow: [{allow}]\nscripts: a.lua");
    Proxy::run(&Proxy::config(&format!("{listen}://:0"), "script", &more), &[("a.lua", script)])
}

#[test]
fn on_connect_chooses_among_what_allow_admits() {
    let (udp, tcp, other) = (Server::echo(Udp), Server::echo(Tcp), Server::echo(Udp));
    let script = "function on_connect(s) if s.query.to then s:connect_to(s.query.to) end end";
    let proxy = routed(Ws, &format!("{}, {}", udp.url, tcp.url), script);
    let to = |url: &str| Dial::to(&format!("{}/?to={url}", proxy.url()));
    to(&udp.url).connect().echo("udp");
    to(&tcp.url).connect().echo("tcp");
    assert_eq!([udp.transcript(), tcp.transcript()], [["udp"], ["tcp"]]);

    assert_eq!(refusal(to(&other.url)), "403 destination_denied");
    assert_eq!(
        proxy.await_log("destination_denied")["suggestion"],
        format!("allow: [{}]", other.url)
    );
    assert_eq!(refusal(to("nonsense")), "503 script_error");
    assert_eq!(refusal(Dial::to(&proxy.url())), "403 no_destination");
}

#[test]
fn a_packet_may_choose_and_a_streams_earlier_packets_arrive_before_it() {
    let script = r#"
        function on_packet(packet, session)
          local url = packet.from == "client" and packet.data:match("^join (.+)")
          if url then session:connect_to(url) end
        end"#;
    each(
        Transport::ALL.map(|listen| [(listen, Udp), (listen, Tcp)]).concat(),
        |(listen, upstream)| {
            let server = Server::echo(upstream);
            let url = format!("{upstream}://localhost:{}", server.address.port());
            let proxy = routed(listen, &url, script);
            let (mut client, join) = (proxy.client(), format!("join {url}"));
            ["too early", &join, "a", "b"].into_iter().for_each(|packet| client.send(packet));
            // A stream loses nothing, while a datagram that has nowhere to go is dropped.
            let is_stream = listen == Tcp || (listen, upstream) == (Ws, Tcp);
            is_stream.then(|| client.expect("too early"));
            [&join, "a", "b"].into_iter().for_each(|packet| client.expect(packet));
            let dropped = proxy.metric("dropped_packets_total reason=no_destination");
            assert_eq!(dropped, u64::from(!is_stream));

            client.send(&join);
            proxy.await_metric("script_errors_total", 1);
            client.echo("still with the first");
        },
    );
}

#[test]
fn a_server_that_speaks_first_is_reached_though_the_choosing_packet_is_dropped() {
    let server = Server::manual(Tcp);
    let script =
        "function on_packet(p, s) if p.from == 'client' then s:connect_to(p.data) p:drop() end end";
    let proxy = routed(Tcp, &server.url, script);
    let mut client = proxy.client();
    client.send(&server.url);
    server.accept().send("banner");
    client.expect("banner");
}

#[test]
fn a_choice_outside_allow_closes_the_session_and_reaches_nobody() {
    let (allowed, other) = (Server::echo(Udp), Server::echo(Udp));
    let proxy = routed(Ws, &allowed.url, "function on_packet(p, s) s:connect_to(p.data) end");
    let mut client = proxy.client();
    client.send(&other.url);
    assert_eq!(client.close_frame(), (1008, "destination_denied".into()));
    assert_eq!(other.heard(), []);
}

#[test]
fn a_client_that_names_its_server_and_leaves_at_once_is_still_heard() {
    each([Transport::Udp, Transport::Tcp], |upstream| {
        let server = Server::manual(upstream);
        let script = format!(
            "function on_packet(packet, session)
               if packet.data == 'first' then session:connect_to('{}') end
             end",
            server.url
        );
        let more = format!("allow: [{}]\nscripts: s.lua", server.url);
        let proxy = Proxy::run(&Proxy::config("ws://:0", "script", &more), &[("s.lua", &script)]);
        let mut client = proxy.client();
        // Two messages and a close frame, which arrive together.
        let frames = b"\x82\x85\0\0\0\0first\x82\x84\0\0\0\0last\x88\x80\0\0\0\0";
        std::io::Write::write_all(client.stream(), frames).unwrap();
        let mut far = server.accept();
        far.expect("first");
        far.expect("last");
        far.expect_end(0);
        proxy.await_metric("sessions_closed_total reason=client_closed", 1);
    });
}
