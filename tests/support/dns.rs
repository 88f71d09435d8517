//! A name server that gives the same answer for every name, which the test controls.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use super::{Proxy, Transport};

const A: u16 = 1;
const SRV: u16 = 33;

pub struct NameServer {
    pub address: SocketAddr,
    zone: Arc<Mutex<Zone>>,
}

#[derive(Default)]
struct Zone {
    /// The type and the data of each record.
    records: Vec<(u16, Vec<u8>)>,
    ttl: u32,
    is_silent: bool,
    /// The names whose IPv4 addresses have been asked for.
    questions: Vec<String>,
}

/// A proxy with one route, whose name server gives the addresses in `hosts`.
pub fn with_resolver(
    listen: Transport,
    upstream: &str,
    more: &str,
    hosts: &str,
) -> (Proxy, NameServer) {
    let dns = NameServer::start();
    dns.answer(hosts);
    (dns.proxy(&format!("{listen}://:0"), upstream, more), dns)
}

impl NameServer {
    pub fn start() -> Self {
        let (socket, zone) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Arc::default());
        let (address, shared) = (socket.local_addr().unwrap(), Arc::downgrade(&zone));
        thread::spawn(move || serve(&socket, &shared));
        Self { address, zone }
    }

    pub fn proxy(&self, listen: &str, upstream: &str, more: &str) -> Proxy {
        Proxy::run(
            &format!("dns: {}\n{}", self.address, Proxy::config(listen, upstream, more)),
            &[],
        )
    }

    /// `hosts` are IPv4 addresses with spaces between. With none, no name exists.
    pub fn answer(&self, hosts: &str) {
        let octets = |host: &str| host.parse::<Ipv4Addr>().unwrap().octets().into();
        self.replace(A, hosts.split_whitespace().map(octets));
    }

    /// Each has a priority, a weight and a port, and the target `game.test`.
    pub fn offer(&self, services: &[[u16; 3]]) {
        let data = |numbers: &[u16; 3]| {
            [numbers.map(u16::to_be_bytes).as_flattened(), b"\x04game\x04test\0"].concat()
        };
        self.replace(SRV, services.iter().map(data));
    }

    pub fn set_ttl(&self, seconds: u32) {
        self.zone.lock().unwrap().ttl = seconds;
    }

    pub fn fall_silent(&self) {
        self.zone.lock().unwrap().is_silent = true;
    }

    pub fn questions(&self) -> Vec<String> {
        self.zone.lock().unwrap().questions.clone()
    }

    fn replace(&self, kind: u16, records: impl Iterator<Item = Vec<u8>>) {
        let known = &mut self.zone.lock().unwrap().records;
        known.retain(|(other, _)| *other != kind);
        known.extend(records.map(|data| (kind, data)));
    }
}

fn serve(socket: &UdpSocket, zone: &Weak<Mutex<Zone>>) {
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let mut buffer = [0; 1500];
    while zone.strong_count() > 0 {
        if let Ok((size, client)) = socket.recv_from(&mut buffer)
            && let Some(answer) =
                zone.upgrade().and_then(|it| it.lock().unwrap().answer(&buffer[..size]))
        {
            socket.send_to(&answer, client).unwrap();
        }
    }
}

impl Zone {
    fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let (mut labels, mut at) = (Vec::new(), 12);
        while let length @ 1.. = usize::from(query[at]) {
            labels.push(String::from_utf8_lossy(&query[at + 1..][..length]));
            at += 1 + length;
        }
        let kind = u16::from_be_bytes([query[at + 1], query[at + 2]]);
        self.questions.extend((kind == A).then(|| labels.join(".")));
        let records: Vec<_> = self.records.iter().filter(|(its, _)| *its == kind).collect();
        let code = if self.records.is_empty() { 3 } else { 0 };
        let head =
            [query[0], query[1], 0x85, 0x80 | code, 0, 1, 0, records.len() as u8, 0, 0, 0, 0];
        let mut answer = [&head, &query[12..at + 5]].concat();
        for (kind, data) in records {
            // The name is a pointer to that of the question.
            answer.extend([0xc00c, *kind, 1].map(u16::to_be_bytes).as_flattened());
            answer.extend(
                [&self.ttl.to_be_bytes()[..], &(data.len() as u16).to_be_bytes(), data].concat(),
            );
        }
        (!self.is_silent).then_some(answer)
    }
}
