//! Maps UDP flows to clients, for a front end that sends a PROXY header only on a flow's first
//! datagram.
//!
//! A flow is remembered after its session ends. Otherwise a refused or kicked player could forge
//! the next header.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;

/// The limit on flows without a link. None is evicted early, since its player could then forge a
/// header.
const MAX_UNLINKED: usize = 65_536;

/// The peer's address and the local one. A peer that sends to two addresses of a wildcard listener
/// counts as two clients.
pub type FlowKey = (SocketAddr, Option<IpAddr>);

#[derive(Default)]
pub struct FlowTable {
    linked: HashMap<FlowKey, SocketAddr>,
    /// Flows without a link, with the time at which each lost it, oldest first.
    unlinked: LinkedHashMap<FlowKey, (SocketAddr, Instant)>,
}

impl FlowTable {
    pub fn linked_client(&self, flow: FlowKey) -> Option<SocketAddr> {
        self.linked.get(&flow).copied()
    }

    /// Removes a flow that lost its link less than `expiry` ago, and returns its client.
    pub fn take_unlinked(
        &mut self,
        flow: FlowKey,
        expiry: Option<Duration>,
        now: Instant,
    ) -> Option<SocketAddr> {
        while let Some((_, &(_, since))) = self.unlinked.front()
            && expiry.is_some_and(|expiry| now - since >= expiry)
        {
            self.unlinked.pop_front();
        }
        self.unlinked.remove(&flow).map(|(client, _)| client)
    }

    /// Every flow with its client, whether or not it has a link.
    pub fn save(&self) -> Vec<(FlowKey, SocketAddr)> {
        let unlinked = self.unlinked.iter().map(|(flow, (client, _))| (flow, client));
        unlinked.chain(&self.linked).map(|(flow, client)| (*flow, *client)).collect()
    }

    /// The flows count as having lost their links `now`, until sessions link them again.
    pub fn restore(&mut self, saved: Vec<(FlowKey, SocketAddr)>, now: Instant) {
        self.unlinked.extend(saved.into_iter().map(|(flow, client)| (flow, (client, now))));
    }

    pub fn is_full(&self) -> bool {
        self.unlinked.len() >= MAX_UNLINKED
    }

    pub fn link(&mut self, flow: FlowKey, client: SocketAddr) {
        self.linked.insert(flow, client);
    }

    pub fn unlink(&mut self, flow: FlowKey, client: SocketAddr, now: Instant) {
        if self.linked_client(flow) == Some(client) {
            self.linked.remove(&flow);
            self.unlinked.insert(flow, (client, now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMORY: Duration = Duration::from_secs(120);

    fn address(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    fn pass_through(flows: &mut FlowTable, port: u16, now: Instant) {
        flows.link((address(port), None), address(1));
        flows.unlink((address(port), None), address(1), now);
    }

    #[test]
    fn a_flow_is_remembered_from_the_end_of_its_last_link() {
        let (mut flows, start, flow) = (FlowTable::default(), Instant::now(), (address(7), None));
        pass_through(&mut flows, 7, start);
        assert_eq!(flows.linked_client(flow), None);
        for now in (1..4).map(|n| start + MEMORY * n * 3 / 4) {
            assert_eq!(flows.take_unlinked(flow, Some(MEMORY), now), Some(address(1)));
            pass_through(&mut flows, 7, now);
        }
        assert_eq!(flows.take_unlinked(flow, None, start + MEMORY * 100), Some(address(1)));
        pass_through(&mut flows, 7, start + MEMORY * 100);
        assert_eq!(flows.take_unlinked(flow, Some(MEMORY), start + MEMORY * 101), None);
    }

    #[test]
    fn only_time_makes_room() {
        let (mut flows, start) = (FlowTable::default(), Instant::now());
        (0..=u16::MAX).for_each(|port| pass_through(&mut flows, port, start));
        let unknown = (address(0), Some(address(0).ip()));
        assert_eq!(flows.take_unlinked(unknown, Some(MEMORY), start), None);
        assert!(flows.is_full());
        assert_eq!(flows.take_unlinked(unknown, Some(MEMORY), start + MEMORY), None);
        assert!(!flows.is_full());
    }
}
