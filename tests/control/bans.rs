//! Address lists, bans, and the store that keeps them.

use std::fs;

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const CHEAT: [u8; 4] = [127, 0, 0, 7];
const NOT_SHARED: &str = "clients: {shared: []}";
const SCRIPT: &str = r#"
    function on_connect(session)
      if session.query.rude then session:ban(600, "rude") end
    end
    function on_packet(packet, session)
      if packet.from == "server" then return end
      if packet.data == "verify" then session:verify() end
      if packet.data == "count" then packet:replace(tostring(store.incr("count"))) end
      local seconds = packet.data:match("^ban (.+)")
      if seconds then session:ban(tonumber(seconds), "cheating") end
    end"#;

fn routes(server: &Server, more: &str) -> String {
    let route = |name, framing| {
        format!(
            "  {name}: {{listen: '{name}://:0', upstream: '{}', scripts: a.lua, {framing}{more}}}\n",
            server.url
        )
    };
    format!("routes:\n{}{}{}", route(Ws, ""), route(Udp, ""), route(Tcp, "framing: u32be, "))
}

fn dial(proxy: &Proxy, transport: Transport) -> Dial {
    Dial::to(&proxy.urls(&transport.to_string())[0])
}

#[test]
fn deny_wins_over_allow_on_every_transport() {
    let server = Server::echo(Udp);
    let lists = "clients: {allow: [127.0.0.0/24], deny: [127.0.0.7]}";
    let proxy = Proxy::run(&routes(&server, lists), &[("a.lua", SCRIPT)]);
    for ip in [CHEAT, [127, 0, 1, 1]] {
        assert_eq!(refusal(dial(&proxy, Ws).from(ip)), "403 client_denied");
        dial(&proxy, Tcp).from(ip).connect().expect_end(0);
        dial(&proxy, Udp).from(ip).connect().send("refused");
    }
    proxy.await_metric("sessions_refused_total reason=client_denied", 6);
    Transport::ALL.into_iter().for_each(|transport| dial(&proxy, transport).connect().echo("in"));
    assert_eq!(server.transcript(), ["in"; 3]);
}

#[test]
fn a_long_list_denies_its_own_addresses_and_no_others() {
    let server = Server::echo(Udp);
    let listed = |number: u32| std::net::Ipv4Addr::from_bits(0x7f01_0000 + 2 * number);
    let deny: Vec<_> = (0..50_000).rev().map(|number| listed(number).to_string()).collect();
    let proxy = Proxy::between(Ws, &server, &format!("clients: {{deny: [{}]}}", deny.join(",")));
    for ip in [1, 25_000, 49_999].map(listed) {
        assert_eq!(refusal(Dial::to(&proxy.url()).from(ip.octets())), "403 client_denied");
        Dial::to(&proxy.url()).from((ip.to_bits() + 1).to_be_bytes()).connect().echo("in");
    }
}

#[test]
fn a_ban_closes_the_addresses_sessions_on_every_route_and_spares_its_neighbour() {
    let server = Server::echo(Udp);
    let proxy = Proxy::run(&routes(&server, NOT_SHARED), &[("a.lua", SCRIPT)]);
    let mut others: Vec<_> = Transport::ALL
        .repeat(3)
        .into_iter()
        .map(|it| dial(&proxy, it).from(CHEAT).connect())
        .collect();
    others.iter_mut().for_each(|client| client.echo("in"));
    let mut neighbour = dial(&proxy, Ws).from([127, 0, 0, 8]).connect();

    let mut cheat = dial(&proxy, Ws).from(CHEAT).connect();
    cheat.send("ban 600");
    assert_eq!(cheat.close_frame(), (1008, "cheating".into()));
    others.iter_mut().for_each(|client| client.expect_end(1008));
    proxy.await_metric("sessions_closed_total reason=banned", 9);
    assert_eq!(refusal(dial(&proxy, Ws).from(CHEAT)), "403 banned");
    others[1].send("again");
    proxy.await_metric("sessions_refused_total route=udp reason=banned", 1);
    neighbour.echo("unharmed");
    assert_eq!(proxy.metric("script_bans_total"), 1);
}

#[test]
fn a_ban_ends_by_itself_and_may_be_placed_on_connect() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, NOT_SHARED);
    let mut cheat = Dial::to(&proxy.url()).from(CHEAT).connect();
    cheat.send("ban 1");
    cheat.expect_end(1008);
    assert_eq!(proxy.metric("script_bans_total"), 1);
    eventually("the ban is over", || Dial::to(&proxy.url()).from(CHEAT).attempt().is_ok());

    assert_eq!(refusal(Dial::to(&format!("{}/?rude=1", proxy.url())).from(CHEAT)), "403 rude");
    assert_eq!(refusal(Dial::to(&proxy.url()).from(CHEAT)), "403 banned");
}

#[test]
fn a_shared_address_is_not_banned() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let (mut cheat, mut housemate) = (proxy.client(), proxy.client());
    cheat.send("ban 600");
    cheat.expect_end(1008);
    assert_eq!(proxy.await_log("trusted_proxies")["level"], "WARN");
    housemate.echo("unharmed");
    proxy.client().echo("welcome");
}

#[test]
fn a_forged_datagram_cannot_get_its_victim_banned() {
    let server = Server::echo(Udp);
    let proxy = Proxy::run(&routes(&server, NOT_SHARED), &[("a.lua", SCRIPT)]);
    let mut victim = dial(&proxy, Ws).from(CHEAT).connect();
    dial(&proxy, Udp).from(CHEAT).connect().send("ban 600");
    proxy.await_metric("sessions_closed_total reason=cheating", 1);
    victim.echo("unharmed");

    let mut genuine = dial(&proxy, Udp).from(CHEAT).connect();
    genuine.echo("verify");
    genuine.send("ban 600");
    assert_eq!(victim.close_frame(), (1008, "banned".into()));
}

#[test]
fn the_file_store_survives_a_restart_and_a_kill() {
    each([Signal::TERM, Signal::KILL], |signal| {
        let (server, state) = (Server::echo(Udp), Folder::with(&[]));
        let route = Proxy::config("ws://:0", &server.url, &format!("scripts: a.lua\n{NOT_SHARED}"));
        let config = format!("{route}drain: 0s\nstore: file://{}", state.path().display());
        let mut proxy = Proxy::run(&config, &[("a.lua", SCRIPT)]);
        let mut cheat = Dial::to(&proxy.url()).from(CHEAT).connect();
        cheat.send("count");
        cheat.expect("1");
        cheat.send("ban 600");
        cheat.expect_end(1008);
        if signal == Signal::TERM {
            proxy.signal(signal);
            assert_eq!(proxy.wait(), 0);
        } else {
            let has = |word: &[u8]| {
                let files = fs::read_dir(state.path()).unwrap().flatten();
                files
                    .flat_map(|it| fs::read(it.path()))
                    .any(|it| it.windows(word.len()).any(|it| it == word))
            };
            eventually("both are on disk", || has(b"cheating") && has(b"count"));
        }
        drop(proxy);

        let proxy = Proxy::run(&config, &[("a.lua", SCRIPT)]);
        assert_eq!(refusal(Dial::to(&proxy.url()).from(CHEAT)), "403 banned");
        let mut client = proxy.client();
        client.send("count");
        client.expect("2");
    });
}
