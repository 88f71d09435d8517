//! `rendezvous`, and `host://`

use super::*;

const RENDEZVOUS: &str = "rendezvous: {listen: 0.0.0.0:3478, token: t}\n";

fn with_rendezvous(keys: &str) -> Result<Config, ConfigError> {
    parse(&(with_route(keys) + RENDEZVOUS))
}

#[test]
fn a_rendezvous_needs_no_routes() {
    let text = "rendezvous:\n  listen: udp://:3478\n  token: ${SECRET}\n  allow_join: False\n  \
                limits: {hosts: 2, joins_per_ip: off, bytes_per_second: 1KiB}";
    let config = parse(text).unwrap();
    let Rendezvous { listen, token, allow_join, limits, .. } = config.rendezvous.unwrap();
    assert_eq!((&*listen.to_string(), &*token.0, allow_join), ("127.0.0.1:3478", "hunter2", false));
    assert_eq!(
        (limits.hosts, limits.joins, limits.joins_per_ip, limits.bytes_per_second),
        (Setting::Chosen(2), Setting::Default, Setting::Off, Setting::Chosen(1024))
    );
    assert!(config.routes.is_empty());
}

#[test]
fn a_wrong_rendezvous_is_one_problem() {
    for (keys, place, says) in [
        ("listen: 0.0.0.0:3478", "1:1", "`token` is missing"),
        ("listen: 0.0.0.0:3478, token: '${EMPTY}'", "1:43", "the token is empty"),
        ("listen: tcp://:3478, token: t", "1:22", "not an address and port"),
        ("listen: ':1', token: t, tls: {key: k.pem}", "1:38", "`cert` is missing"),
        ("listen: ':1', token: t, key_file: k, tls: {cert: c}", "1:38", "no effect with `tls`"),
    ] {
        let route = with_route("listen: ws://:8080 | upstream: host://game");
        assert_problem(parse(&format!("rendezvous: {{{keys}}}\n{route}")), place, says);
    }
}

#[test]
fn a_route_leads_to_hosts_of_either_protocol() {
    let keys = "listen: ws://:1 | upstream: [HOST://Lan-Party/, host://b] | framing: line";
    let names = ["lan-party", "b"].map(|name| name.parse().unwrap());
    assert_eq!(with_rendezvous(keys).unwrap().routes[0].upstream, Upstream::Hosts(names.into()));
}

#[test]
fn what_cannot_work_with_a_host_is_refused() {
    let hosted = "listen: ws://:1 | upstream: host://a";
    assert_problem(parse(&with_route(hosted)), "4:15", "there is no rendezvous");
    for (keys, place, says) in [
        ("listen: ws://:1 | upstream: host://a:7777", "4:15", "with no port"),
        ("listen: ws://:1 | upstream: [host://a, udp://b:1]", "4:26", "different transports"),
        ("listen: udp://:3478 | upstream: host://a", "3:13", "collides with the rendezvous"),
        (&format!("{hosted} | reply_from: server"), "5:5", "`reply_from` has no effect"),
        (&format!("{hosted} | source: 127.0.0.0/8"), "5:5", "`source` has no effect"),
        (&format!("{hosted} | proxy_protocol: {{send: v2}}"), "5:28", "no PROXY header"),
        (&format!("{hosted} | allow: [udp://b:1]"), "5:5", "`allow` has no effect"),
    ] {
        assert_problem(with_rendezvous(keys), place, says);
    }
}

#[test]
fn a_rendezvous_is_named_with_or_without_its_port() {
    let read = |text| via(text).map(|(host, port)| format!("{host}:{port}"));
    assert_eq!(read("Proxy.Example").unwrap(), "proxy.example:3478");
    assert_eq!(read("[::1]:9").unwrap(), "[::1]:9");
    for wrong in ["", "a:0", "a:1-2", "https://a", "::1"] {
        assert!(read(wrong).is_err(), "{wrong}");
    }
}
