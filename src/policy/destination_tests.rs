use ipnet::IpNet;

use super::*;
use crate::model::Reason::{BadDestination, DestinationDenied, SpecialAddress};
use crate::model::Transport::{Tcp, Udp};

const SPECIAL: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12
    192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24
    203.0.113.0/24 224.0.0.0/4 240.0.0.0/4
    ::/3 ::1/128 4000::/2 8000::/1 fc00::/7 fe80::/10 ff00::/8 2001::/23 2001:db8::/32 3fff::/20";

/// The addresses on either side of each special range.
const PUBLIC: &str = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255
    128.0.0.0 169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 191.255.255.255 192.0.1.0
    192.0.1.255 192.0.3.0 192.88.98.255 192.88.100.0 192.167.255.255 192.169.0.0 198.17.255.255
    198.20.0.0 198.51.99.255 198.51.101.0 203.0.112.255 203.0.114.0 223.255.255.255
    2000:: 2000:ffff:ffff:ffff:ffff:ffff:ffff:ffff 2001:200:: 2001:db7:ffff:ffff:ffff:ffff:ffff:ffff
    2001:db9:: 3ffe:ffff:ffff:ffff:ffff:ffff:ffff:ffff 3fff:1000::
    3fff:ffff:ffff:ffff:ffff:ffff:ffff:ffff";

fn allow(hosts: &[&str]) -> Allow {
    let entry = |&text: &&str| {
        let hosts = match (text.parse(), text.strip_prefix('*')) {
            (Ok(range), _) => HostPattern::Range(range),
            (_, Some("")) => HostPattern::Any,
            (_, Some(suffix)) => HostPattern::Suffix(suffix.into()),
            (_, None) => HostPattern::Name(text.into()),
        };
        AllowEntry { transport: Udp, hosts, ports: 7000..=7010 }
    };
    Allow::new(hosts.iter().map(entry).collect())
}

fn at(ip: &str) -> SocketAddr {
    SocketAddr::new(ip.parse().unwrap(), 7000)
}

/// Whether the admission is exact.
fn check(hosts: &[&str], name: Option<&str>, ip: &str) -> Result<bool, Reason> {
    allow(hosts).check(Udp, name, at(ip)).map(|admitted| admitted.exact)
}

#[test]
fn a_special_address_needs_an_entry_inside_its_range() {
    let wide = ["*", "*.example.org", "0.0.0.0/0", "::/0"];
    for text in SPECIAL.split_whitespace() {
        let range: IpNet = text.parse().unwrap();
        for edge in [range.network(), range.broadcast()] {
            let (ip, single) = (&edge.to_string(), &IpNet::from(edge).to_string());
            assert_eq!(check(&wide, None, ip), Err(SpecialAddress), "{ip}");
            assert_eq!(check(&wide, Some("a.example.org"), ip), Err(SpecialAddress), "{ip}");
            assert!(check(&["*", text], None, ip).is_ok(), "{ip}");
            assert_eq!(check(&[single], None, ip), Ok(true), "{ip}");
        }
    }
    assert_eq!(check(&["10.0.0.0/7"], None, "10.0.0.1"), Err(SpecialAddress));
    assert_eq!(check(&["10.0.0.0/7"], None, "11.0.0.1"), Ok(false));
    assert_eq!(check(&["10.1.0.0/16"], None, "10.2.0.1"), Err(DestinationDenied));
}

#[test]
fn public_addresses_pass() {
    for ip in PUBLIC.split_whitespace() {
        for hosts in [&["*"][..], &["0.0.0.0/0", "::/0"]] {
            let admitted = Admitted { address: at(ip), exact: false };
            assert_eq!(allow(hosts).check(Udp, None, at(ip)), Ok(admitted));
        }
        assert_eq!(check(&["*.example.org"], Some("a.example.org"), ip), Ok(false));
    }
}

#[test]
fn ipv4_inside_ipv6_is_judged_and_used_as_ipv4() {
    for ip in [
        "::ffff:127.0.0.1",
        "::127.0.0.1",
        "64:ff9b::7f00:1",
        "2002:7f00:1::1",
        "2600::5efe:7f00:1",
        "2600::200:5efe:7f00:1",
        "fe80::5efe:7f00:1",
    ] {
        assert_eq!(check(&["*"], None, ip), Err(SpecialAddress), "{ip}");
        assert_eq!(check(&["::/0", "::/3"], None, ip), Err(DestinationDenied), "{ip}");
        let admitted = allow(&["127.0.0.1/32"]).check(Udp, None, at(ip));
        assert_eq!(admitted, Ok(Admitted { address: at("127.0.0.1"), exact: true }));
    }
    assert_eq!(
        allow(&["*"]).check(Udp, None, at("64:ff9b::b00:1")).unwrap().address,
        at("11.0.0.1")
    );
    for ip in ["::", "::1", "2600::1:5efe:7f00:1"] {
        assert_eq!(unwrap_ipv4(at(ip).ip()), at(ip).ip());
    }
}

#[test]
fn an_exact_name_admits_special_addresses_but_not_link_local_ones() {
    for ip in ["127.0.0.1", "10.0.0.1", "::1", "fd00::1", "11.0.0.1"] {
        assert_eq!(check(&["*", "game"], Some("game"), ip), Ok(true), "{ip}");
        assert_eq!(check(&["game"], None, ip), Err(DestinationDenied), "{ip}");
    }
    let hosts = ["game", "169.254.0.0/16", "fe80::/10"];
    for ip in ["169.254.0.0", "169.254.255.255", "::ffff:169.254.0.1", "fe80::1", "febf::1"] {
        assert_eq!(check(&hosts, Some("game"), ip), Err(SpecialAddress), "{ip}");
    }
}

#[test]
fn only_names_that_could_pass_are_resolved() {
    let list = allow(&["game", "*.example.org", "0.0.0.0/0"]);
    for name in ["game", "a.example.org", "a.b.example.org"] {
        assert!(list.may_resolve(Udp, name, 7000), "{name}");
    }
    for name in ["a.game", "example.org", "badexample.org", "a.example.org.test"] {
        assert!(!list.may_resolve(Udp, name, 7000), "{name}");
        assert_eq!(list.check(Udp, Some(name), at("11.0.0.1")), Err(DestinationDenied));
    }
    assert!(!list.may_resolve(Tcp, "game", 7000));
    assert!(!list.may_resolve(Udp, "game", 7011));
}

#[test]
fn transport_and_port_must_match() {
    let check =
        |transport, port| allow(&["*"]).check(transport, None, ([11, 0, 0, 1], port).into());
    assert!(check(Udp, 7010).is_ok());
    assert_eq!(check(Udp, 6999), Err(DestinationDenied));
    assert_eq!(check(Udp, 7011), Err(DestinationDenied));
    assert_eq!(check(Tcp, 7000), Err(DestinationDenied));
    assert_eq!(check(Udp, 0), Err(BadDestination));
}
