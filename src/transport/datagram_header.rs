//! Decides which datagrams to a server start with a PROXY header.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use hashlink::LruCache;

use super::identity::SourceIdentity;
use super::{Queue, proxy_header};
use crate::model::{Packet, Transport};
use crate::net::ProxyVersion;

/// How long a server has to answer before the header is sent again. The wait doubles each time,
/// since a server that did get it reads a second one as part of the game's datagram.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const MAX_WAIT: Duration = Duration::from_secs(8);
/// When the table is full, the least recently used server is evicted. It is then sent the header
/// again.
const MAX_SERVERS: usize = 4096;

pub struct DatagramHeader {
    /// The encoded header, which is empty if the route sends none.
    bytes: Box<[u8]>,
    /// The state of each flow, which is kept only with `send: once`.
    flows: Option<Box<Flows>>,
}

struct Flows {
    /// When false, all datagrams belong to one flow, whose key is `None`.
    has_many_servers: bool,
    by_server: LruCache<Option<SocketAddr>, Flow>,
}

enum Flow {
    Unanswered { repeat_at: Instant, wait: Duration },
    Answered,
}

impl DatagramHeader {
    pub fn new(identity: &SourceIdentity, has_many_servers: bool) -> Self {
        let is_once = matches!(identity.proxy_protocol, Some((ProxyVersion::V2Once, ..)));
        let flows = || Box::new(Flows { has_many_servers, by_server: LruCache::new(MAX_SERVERS) });
        Self { bytes: identity.header(Transport::Udp).into(), flows: is_once.then(flows) }
    }

    /// The flows that need the header no longer.
    pub fn answered(&self) -> Vec<Option<SocketAddr>> {
        let flows = self.flows.iter().flat_map(|flows| &flows.by_server);
        flows
            .filter(|(_, flow)| matches!(flow, Flow::Answered))
            .map(|(server, _)| *server)
            .collect()
    }

    pub fn set_answered(&mut self, servers: Vec<Option<SocketAddr>>) {
        if let Some(flows) = &mut self.flows {
            flows.by_server.extend(servers.into_iter().map(|server| (server, Flow::Answered)));
        }
    }

    /// Returns the header for the next datagrams of `queue`, and how many of them get it (at least
    /// one).
    pub fn next_run(&mut self, queue: &Queue, now: impl Fn() -> Instant) -> (&[u8], usize) {
        let Some(flows) = &mut self.flows else { return (&self.bytes, usize::MAX) };
        match queue.iter().take_while(|packet| !flows.needs_header(packet, &now)).count() {
            0 => {
                queue.front().into_iter().for_each(|first| flows.sent_header(first, now()));
                (&self.bytes, 1)
            }
            count => (&[], count),
        }
    }

    pub fn heard_from(&mut self, server: SocketAddr) {
        if let Some(flows) = &mut self.flows
            && let Some(flow) = flows.by_server.peek_mut(&flows.key(Some(server)))
        {
            *flow = Flow::Answered;
        }
    }
}

impl Flows {
    fn key(&self, server: Option<SocketAddr>) -> Option<SocketAddr> {
        server.filter(|_| self.has_many_servers)
    }

    fn needs_header(&mut self, packet: &Packet, now: impl Fn() -> Instant) -> bool {
        // A payload that looks like a header always gets ours in front. A server that has missed or
        // forgotten our header would otherwise trust the player's.
        proxy_header::has_signature(&packet.data)
            || match self.by_server.get(&self.key(packet.server)) {
                Some(Flow::Answered) => false,
                Some(Flow::Unanswered { repeat_at, .. }) => now() >= *repeat_at,
                None => true,
            }
    }

    fn sent_header(&mut self, packet: &Packet, now: Instant) {
        let server = self.key(packet.server);
        let wait = match self.by_server.peek(&server) {
            Some(Flow::Answered) => return,
            Some(Flow::Unanswered { wait, .. }) => MAX_WAIT.min(*wait * 2),
            None => FIRST_WAIT,
        };
        self.by_server.insert(server, Flow::Unanswered { repeat_at: now + wait, wait });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_server_is_sent_it_ever_less_often_and_one_that_has_answered_never() {
        let address = SocketAddr::from(([127, 0, 0, 1], 1));
        let proxy_protocol = Some((ProxyVersion::V2Once, address, address));
        let mut header = DatagramHeader::new(
            &SourceIdentity { proxy_protocol, ..SourceIdentity::default() },
            false,
        );
        let (start, mut queue) = (Instant::now(), Queue::default());
        queue.push(Packet::copy_of(b"hello"));
        let has_header = |header: &mut DatagramHeader, millis: u64| {
            !header.next_run(&queue, || start + Duration::from_millis(millis)).0.is_empty()
        };
        let times: Vec<_> = (0..30_000).filter(|&at| has_header(&mut header, at)).collect();
        assert_eq!(times, [0, 250, 750, 1_750, 3_750, 7_750, 15_750, 23_750]);
        header.heard_from(address);
        assert!(!has_header(&mut header, 60_000));
    }
}
