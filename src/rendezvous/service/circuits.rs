//! The relay. A frame is passed on only between the two verified addresses of its circuit.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use tokio::sync::Notify;

use crate::metrics::RendezvousMetrics;
use crate::model::{Bucket, Moment, Rate};
use crate::rendezvous::frame::Circuit;
use crate::rendezvous::keys::Fingerprint;
use crate::transport::udp::Datagram;

pub struct Circuits {
    open: RefCell<HashMap<Circuit, Rc<OpenCircuit>>>,
    metrics: RendezvousMetrics,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CircuitEnd {
    pub address: SocketAddr,
    /// The local address that the peer sends to.
    pub local: Option<IpAddr>,
}

struct OpenCircuit {
    owner: Fingerprint,
    /// The join and the host, as the senders of each [`Direction`](crate::model::Direction).
    ends: [CircuitEnd; 2],
    buckets: [Bucket; 2],
    rate: Option<Rate>,
    moved: Notify,
}

/// Keeps a circuit open, until its owner opens it again from elsewhere.
pub struct CircuitGuard<'a>(&'a Circuits, Circuit, Rc<OpenCircuit>);

impl Circuits {
    pub fn new(metrics: RendezvousMetrics) -> Self {
        Self { open: RefCell::default(), metrics }
    }

    /// The addresses of the joins that have any circuit but this one.
    pub fn joins_besides(&self, circuit: Circuit) -> Vec<IpAddr> {
        let open = self.open.borrow();
        open.iter().filter(|it| *it.0 != circuit).map(|it| it.1.ends[0].address.ip()).collect()
    }

    /// Opens or moves a circuit. Returns `None` if it belongs to another key.
    pub fn open(
        &self,
        circuit: Circuit,
        owner: Fingerprint,
        ends: [CircuitEnd; 2],
        rate: Option<Rate>,
    ) -> Option<CircuitGuard<'_>> {
        let mut open = self.open.borrow_mut();
        if open.get(&circuit).is_some_and(|entry| entry.owner != owner) {
            return None;
        }
        let (buckets, moved) = Default::default();
        let entry = Rc::new(OpenCircuit { owner, ends, buckets, rate, moved });
        open.insert(circuit, entry.clone()).inspect(|earlier| earlier.moved.notify_one());
        Some(CircuitGuard(self, circuit, entry))
    }

    /// Returns the end to forward a frame to, or `None` to drop it.
    pub fn relay(&self, circuit: Circuit, frame: &Datagram, now: Moment) -> Option<CircuitEnd> {
        let (open, size) = (self.open.borrow(), frame.data.len() as u64);
        let entry = open.get(&circuit)?;
        let from = entry.ends.iter().position(|end| end.address == frame.peer)?;
        if entry.rate.is_some_and(|rate| !entry.buckets[from].take_or_borrow(size, rate, now)) {
            self.metrics.dropped.inc();
            return None;
        }
        self.metrics.relayed_bytes[from].inc_by(size);
        Some(entry.ends[1 - from])
    }
}

impl CircuitGuard<'_> {
    /// Ends once the owner has opened the circuit again.
    pub async fn moved(&self) {
        self.2.moved.notified().await;
    }
}

impl Drop for CircuitGuard<'_> {
    fn drop(&mut self) {
        let Self(circuits, circuit, entry) = self;
        let mut open = circuits.open.borrow_mut();
        if open.get(circuit).is_some_and(|current| Rc::ptr_eq(current, entry)) {
            open.remove(circuit);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::metrics::Metrics;
    use crate::rendezvous::keys::KeyPair;

    const CIRCUIT: Circuit = *b"circuit!";

    fn end(port: u16) -> CircuitEnd {
        CircuitEnd { address: ([192, 0, 2, 1], port).into(), local: None }
    }

    fn relay(circuits: &Circuits, from: u16) -> Option<u16> {
        let frame = Datagram { data: &[0; 100], peer: end(from).address, local: None };
        circuits.relay(CIRCUIT, &frame, Moment::START).map(|to| to.address.port())
    }

    #[test]
    fn frames_pass_between_the_two_ends_alone_and_at_their_rate() {
        let circuits = Circuits::new(Metrics::default().rendezvous());
        let (owner, rate) = (KeyPair::random().fingerprint(), Some(Rate::per_second(200)));
        let guard = circuits.open(CIRCUIT, owner, [end(1), end(2)], rate);
        let passed = [3, 1, 1, 1, 2].map(|from| relay(&circuits, from));
        assert_eq!(passed, [None, Some(2), Some(2), None, Some(1)]);
        assert_eq!(circuits.metrics.relayed_bytes.each_ref().map(|it| it.get()), [200, 100]);
        assert_eq!(circuits.metrics.dropped.get(), 1);
        drop(guard);
        assert_eq!(relay(&circuits, 2), None);
    }

    #[test]
    fn only_its_owner_can_move_a_circuit() {
        let circuits = Circuits::new(Metrics::default().rendezvous());
        let [owner, other] = [(); 2].map(|()| KeyPair::random().fingerprint());
        let first = circuits.open(CIRCUIT, owner, [end(1), end(2)], None);
        assert!(circuits.open(CIRCUIT, other, [end(3), end(2)], None).is_none());
        let has_moved =
            |guard: &Option<CircuitGuard>| guard.as_ref().unwrap().moved().now_or_never().is_some();
        assert!(!has_moved(&first));
        let second = circuits.open(CIRCUIT, owner, [end(4), end(2)], None);
        assert!(has_moved(&first) && !has_moved(&second));
        drop(first);
        assert_eq!([1, 2, 3].map(|from| relay(&circuits, from)), [None, Some(4), None]);
    }
}
