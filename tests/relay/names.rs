//! Host names, looked up by a resolver that the test controls. The relay runs in this process.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use tollbridge::config::Config;
use tollbridge::net::Resolver;
use tollbridge::pipeline::SharedState;
use tollbridge::plan::Plan;
use tollbridge::relay::Relay;

use crate::support::Transport::{Tcp, Udp};
use crate::support::*;

/// Gives the same answers for every name.
#[derive(Default)]
struct Dns {
    answers: Mutex<Vec<IpAddr>>,
    questions: Mutex<Vec<String>>,
}

impl Dns {
    fn answer(&self, hosts: &[[u8; 4]]) {
        *self.answers.lock().unwrap() = hosts.iter().map(|&host| host.into()).collect();
    }

    fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        self.questions.lock().unwrap().push(name.into());
        let answers = self.answers.lock().unwrap().clone();
        if answers.is_empty() { Err(io::ErrorKind::NotFound.into()) } else { Ok(answers) }
    }
}

fn start(upstream: &str, more: &str) -> (Relay, String, Arc<Dns>) {
    start_at("ws://:0", upstream, more)
}

/// Gives the listener's URL too.
fn start_at(listen: &str, upstream: &str, more: &str) -> (Relay, String, Arc<Dns>) {
    let folder = Folder::with(&[("config.yaml", &Proxy::config(listen, upstream, more))]);
    let config = Config::load(&folder.path().join("config.yaml")).unwrap();
    let plan = Plan::compile(&config, &SharedState::new(Default::default()), 1024).unwrap();
    let dns = Arc::<Dns>::default();
    let asked = dns.clone();
    let resolver: Resolver = Arc::new(move |name| asked.resolve(name));
    let relay = Relay::start(&plan, &resolver).unwrap();
    let url = format!("ws://{}", relay.ports()[0].address);
    (relay, url, dns)
}

#[test]
fn new_sessions_follow_a_name_and_live_ones_stay_put() {
    each(Transport::ALL, |upstream| {
        let ports = Ports::reserve();
        let [old, new] =
            [1, 2].map(|host| Server::echo_at(upstream, ([127, 0, 0, host], ports.first)));
        let (_relay, url, dns) = start(&format!("{upstream}://game.test:{}", ports.first), "");
        assert_eq!(refusal(Dial::to(&url)), "503 upstream_unresolved");

        dns.answer(&[[127, 0, 0, 1]]);
        eventually("the name resolves", || Dial::to(&url).attempt().is_ok());
        let mut veteran = Peer::connect(&url);
        veteran.echo("before");

        dns.answer(&[[127, 0, 0, 2]]);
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
    let (_relay, url, dns) = start(&format!("tcp://game.test:{}", ports.first), "");
    dns.answer(&[[127, 0, 0, 1], [127, 0, 0, 2]]);
    Peer::connect(&url).echo("hello");
    assert_eq!(server.transcript(), ["hello"]);
}

#[test]
fn a_clients_name_is_resolved_once_and_only_if_allow_could_admit_it() {
    let server = Server::echo(Udp);
    let port = server.address.port();
    let allow = format!("allow: ['udp://exact.test:{port}', 'udp://*.wild.test:{port}']");
    let (_relay, url, dns) = start("path", &allow);
    dns.answer(&[[127, 0, 0, 1]]);
    let dial = |host| Dial::to(&format!("{url}/udp/{host}/{port}"));

    dial("Exact.Test").connect().echo("exact");
    assert_eq!(refusal(dial("a.wild.test")), "403 special_address");
    for host in ["other.test", "notwild.test", "127.0.0.1"] {
        assert_eq!(refusal(dial(host)), "403 destination_denied");
    }
    for host in ["2130706433", "0x7f.1", "0177.0.0.1", "127.1"] {
        assert_eq!(refusal(dial(host)), "403 bad_destination");
    }
    assert_eq!(*dns.questions.lock().unwrap(), ["exact.test", "a.wild.test"]);
    assert_eq!(server.transcript(), ["exact"]);
}

#[test]
fn a_name_is_no_way_to_the_proxys_own_port() {
    let (relay, url, dns) = start("path", "allow: tcp://alias.test:1-65535");
    dns.answer(&[[127, 0, 0, 1]]);
    let own = format!("{url}/tcp/alias.test/{}", relay.ports()[0].address.port());
    assert_eq!(refusal(Dial::to(&own)), "403 own_address");
}

#[test]
fn a_fixed_name_that_leads_back_to_its_route_is_refused() {
    let ports = Ports::reserve();
    let (listen, upstream) = (ports.address(0), format!("ws://alias.test:{}", ports.first));
    let (_relay, url, dns) = start_at(&format!("ws://{listen}"), &upstream, "");
    dns.answer(&[[127, 0, 0, 1]]);
    assert_eq!(refusal(Dial::to(&url)), "403 own_address");
}
