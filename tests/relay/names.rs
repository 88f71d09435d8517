//! Host names, looked up at a name server that the test controls.

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

/// Gives the listener's URL too.
fn start(upstream: &str, more: &str) -> (Proxy, String, NameServer) {
    let (proxy, dns) = with_resolver(Ws, upstream, more, "");
    let url = proxy.url();
    (proxy, url, dns)
}

#[test]
fn new_sessions_follow_a_name_and_live_ones_stay_put() {
    each(Transport::ALL, |upstream| {
        let ports = Ports::reserve();
        let [old, new] =
            [1, 2].map(|host| Server::echo_at(upstream, ([127, 0, 0, host], ports.first)));
        let (_proxy, url, dns) = start(&format!("{upstream}://game.test:{}", ports.first), "");
        assert_eq!(refusal(Dial::to(&url)), "503 upstream_unresolved");

        dns.answer("127.0.0.1");
        eventually("the name resolves", || Dial::to(&url).attempt().is_ok());
        let mut veteran = Peer::connect(&url);
        veteran.echo("before");

        dns.answer("127.0.0.2");
        eventually("a new session reaches the new address", || {
            Peer::connect(&url).echo("newcomer");
            !new.heard().is_empty()
        });
        veteran.echo("after");
        assert_eq!(old.transcript().last().unwrap(), "after");
        assert_eq!(new.transcript(), ["newcomer"]);
    });
}

#[test]
fn a_names_next_address_is_tried_when_one_refuses() {
    let ports = Ports::reserve();
    let server = Server::echo_at(Tcp, ([127, 0, 0, 2], ports.first));
    let (_proxy, url, dns) = start(&format!("tcp://game.test:{}", ports.first), "");
    dns.answer("127.0.0.1 127.0.0.2");
    Peer::connect(&url).echo("hello");
    assert_eq!(server.transcript(), ["hello"]);
}

#[test]
fn a_clients_name_is_resolved_once_and_only_if_allow_could_admit_it() {
    let server = Server::echo(Udp);
    let port = server.address.port();
    let allow = format!("allow: ['udp://exact.test:{port}', 'udp://*.wild.test:{port}']");
    let (_proxy, url, dns) = start("path", &allow);
    dns.answer("127.0.0.1");
    let dial = |host| Dial::to(&format!("{url}/udp/{host}/{port}"));

    dial("Exact.Test").connect().echo("exact");
    assert_eq!(refusal(dial("a.wild.test")), "403 special_address");
    for host in ["other.test", "notwild.test", "127.0.0.1"] {
        assert_eq!(refusal(dial(host)), "403 destination_denied");
    }
    for host in ["2130706433", "0x7f.1", "0177.0.0.1", "127.1"] {
        assert_eq!(refusal(dial(host)), "403 bad_destination");
    }
    assert_eq!(dns.questions(), ["exact.test", "a.wild.test"]);
    assert_eq!(server.transcript(), ["exact"]);
}

#[test]
fn a_name_is_no_way_to_the_proxys_own_port() {
    let (proxy, url, dns) = start("path", "allow: tcp://alias.test:1-65535");
    dns.answer("127.0.0.1");
    let own = format!("{url}/tcp/alias.test/{}", proxy.address().port());
    assert_eq!(refusal(Dial::to(&own)), "403 own_address");
}

#[test]
fn a_fixed_name_that_leads_back_to_its_route_is_refused() {
    let ports = Ports::reserve();
    let (listen, upstream) = (ports.address(0), format!("ws://alias.test:{}", ports.first));
    let dns = NameServer::start();
    dns.answer("127.0.0.1");
    let proxy = dns.proxy(&format!("ws://{listen}"), &upstream, "");
    assert_eq!(refusal(Dial::to(&proxy.url())), "403 own_address");
}

#[test]
fn sessions_are_spread_over_a_names_addresses_with_one_look_up_while_its_ttl_lasts() {
    let ports = Ports::reserve();
    let servers = [1, 2, 3].map(|host| Server::echo_at(Tcp, ([127, 0, 0, host], ports.first)));
    let (_proxy, url, dns) = start(&format!("tcp://game.test:{}", ports.first), "");
    dns.answer("127.0.0.1 127.0.0.2 127.0.0.3");
    dns.set_ttl(3600);
    let mut clients = [(); 6].map(|()| Peer::connect(&url));
    clients.iter_mut().for_each(|client| client.echo("hello"));
    assert_eq!(servers.each_ref().map(|server| server.heard().len()), [2, 2, 2]);
    // Answers are kept for a second whatever their TTL.
    std::thread::sleep(std::time::Duration::from_millis(1200));
    each(0..8, |_| Peer::connect(&url).echo("later"));
    assert_eq!(dns.questions(), ["game.test"]);
}

#[test]
fn an_address_that_refuses_is_looked_up_again_before_its_ttl_has_passed() {
    let ports = Ports::reserve();
    let old = Server::echo_at(Tcp, ports.address(0));
    let new = Server::echo_at(Tcp, ([127, 0, 0, 2], ports.first));
    let (_proxy, url, dns) = start(&format!("tcp://game.test:{}", ports.first), "");
    dns.set_ttl(600);
    dns.answer("127.0.0.1");
    Peer::connect(&url).echo("before");
    dns.answer("127.0.0.2");
    drop(old);
    eventually("a client gets in", || {
        Dial::to(&url).attempt().map(|mut it| it.echo("after")).is_ok()
    });
    assert_eq!(new.transcript(), ["after"]);
}

#[test]
fn the_last_answer_is_used_while_the_name_server_is_silent() {
    let server = Server::echo(Tcp);
    let (_proxy, url, dns) = start(
        &format!("tcp://game.test:{}", server.address.port()),
        "limits: {sessions_per_ip: off, connects_per_second: off}",
    );
    dns.answer("127.0.0.1");
    Peer::connect(&url).echo("before");
    dns.fall_silent();
    eventually("the proxy has asked in vain", || {
        Peer::connect(&url).echo("meanwhile");
        dns.questions().len() > 1
    });
    Peer::connect(&url).echo("after");
}
