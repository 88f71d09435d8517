//! Chooses between the direct route to a peer and the relay, and schedules the probes. It has no
//! sockets and no clock.
//!
//! Both peers probe the other's candidates at once, so each NAT sees a packet leave before the
//! other's comes in. The first candidate to echo becomes the direct route, for as long as it keeps
//! echoing.

use std::net::SocketAddr;
use std::time::Duration;

use crate::model::Moment;

/// How often [`PathState::tick`] is to be called.
pub const TICK: Duration = Duration::from_millis(250);
const PUNCH_ROUNDS: u32 = 8;
/// How many ticks to wait for an echo of the last punch.
const LAST_ECHO: u32 = 4;
/// A route in use is probed at every other tick, so this takes six losses in a row.
const DIRECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerRoute {
    Direct(SocketAddr),
    Relayed(SocketAddr),
}

#[derive(Debug, PartialEq)]
pub enum Probe {
    /// A probe with a low TTL, which crosses our NAT and expires before the peer's. If it reached a
    /// Linux NAT before the peer had sent to us, that NAT would map the peer to another port.
    Opening(SocketAddr),
    Full(SocketAddr),
}

pub struct PathState {
    relay: SocketAddr,
    candidates: Vec<SocketAddr>,
    /// The ticks since the peers were last introduced.
    ticks: u32,
    /// The candidate that was chosen, and when it last echoed.
    direct: Option<(SocketAddr, Moment)>,
    /// The last round trip, and the route that it took.
    ping: Option<(PeerRoute, Duration)>,
}

impl PathState {
    pub fn new(relay: SocketAddr, candidates: Vec<SocketAddr>) -> Self {
        Self { relay, candidates, ticks: 0, direct: None, ping: None }
    }

    /// The peers have met again at the rendezvous, and either may have moved.
    pub fn reintroduce(&mut self, relay: SocketAddr, candidates: Vec<SocketAddr>) {
        (self.relay, self.candidates) = (relay, candidates);
        // Repeated introductions do not restart a punch that is in progress.
        if self.has_punched() {
            self.ticks = 0;
        }
    }

    pub fn route(&self, now: Moment) -> PeerRoute {
        let live = self.direct.filter(|&(_, echoed)| now - echoed < DIRECT_TIMEOUT);
        live.map_or(PeerRoute::Relayed(self.relay), |(peer, _)| PeerRoute::Direct(peer))
    }

    /// The round-trip time, or `None` until the route in use has been measured.
    pub fn ping(&self, now: Moment) -> Option<Duration> {
        self.ping.filter(|&(route, _)| route == self.route(now)).map(|(_, ping)| ping)
    }

    /// Whether hole punching found a direct route, or `None` while it is in progress.
    pub fn outcome(&self, now: Moment) -> Option<bool> {
        let is_direct = matches!(self.route(now), PeerRoute::Direct(_));
        (is_direct || self.has_punched()).then_some(is_direct)
    }

    fn has_punched(&self) -> bool {
        self.ticks > PUNCH_ROUNDS + LAST_ECHO
    }

    pub fn tick(&mut self, now: Moment) -> Vec<Probe> {
        let (mut probes, round) = (Vec::new(), self.ticks);
        let is_relayed = matches!(self.route(now), PeerRoute::Relayed(_));
        if is_relayed && round < PUNCH_ROUNDS {
            let probe = if round == 0 { Probe::Opening } else { Probe::Full };
            probes.extend(self.candidates.iter().copied().map(probe));
        }
        if round % 2 == 0 {
            // An address that has echoed before is verified, so it is probed until it echoes again.
            let known = self.direct.map(|(peer, _)| peer).filter(|_| probes.is_empty());
            probes
                .extend(known.into_iter().chain(is_relayed.then_some(self.relay)).map(Probe::Full));
        }
        self.ticks = self.ticks.wrapping_add(1);
        probes
    }

    /// Whether a probe from there may be echoed. Its source could be forged.
    pub fn knows(&self, from: SocketAddr) -> bool {
        from == self.relay
            || self.candidates.contains(&from)
            || self.direct.is_some_and(|(peer, _)| peer == from)
    }

    pub fn echoed(&mut self, from: SocketAddr, ping: Duration, now: Moment) {
        let route = match self.route(now) {
            route @ PeerRoute::Relayed(relay) if from == relay => route,
            PeerRoute::Relayed(_) if self.knows(from) => PeerRoute::Direct(from),
            route @ PeerRoute::Direct(peer) if from == peer => route,
            _ => return,
        };
        if let PeerRoute::Direct(peer) = route {
            self.direct = Some((peer, now));
        }
        self.ping = Some((route, ping));
    }
}

impl PeerRoute {
    pub fn address(self) -> SocketAddr {
        let (Self::Direct(address) | Self::Relayed(address)) = self;
        address
    }
}

#[cfg(test)]
mod tests {
    use super::Probe::{Full, Opening};
    use super::*;

    fn at(port: u16) -> SocketAddr {
        ([192, 0, 2, 1], port).into()
    }

    fn after(ticks: u32) -> Moment {
        Moment::START + ticks * TICK
    }

    #[test]
    fn a_punch_that_fails_is_eight_rounds_and_no_more() {
        let mut path = PathState::new(at(1), vec![at(2), at(3)]);
        assert_eq!(path.tick(after(0)), [Opening(at(2)), Opening(at(3)), Full(at(1))]);
        assert_eq!(path.outcome(after(0)), None);
        let probes: Vec<_> = (1..1_000).flat_map(|tick| path.tick(after(tick))).collect();
        let count = |port| probes.iter().filter(|probe| **probe == Full(at(port))).count();
        assert_eq!((count(2), count(3), probes.len() - count(1)), (7, 7, 14));
        assert_eq!(path.outcome(after(1_000)), Some(false));
    }

    #[test]
    fn meeting_again_starts_a_punch_only_after_the_last() {
        let mut path = PathState::new(at(1), Vec::new());
        let mut punches = |tick| {
            path.reintroduce(at(1), vec![at(2)]);
            path.tick(after(tick)).iter().any(|probe| *probe != Full(at(1)))
        };
        assert_eq!(
            (0..14).filter(|&tick| punches(tick)).collect::<Vec<_>>(),
            [0, 1, 2, 3, 4, 5, 6, 7, 13]
        );
    }

    #[test]
    fn only_a_candidate_is_echoed_or_taken_and_the_first_stays() {
        let mut path = PathState::new(at(1), vec![at(2), at(3)]);
        assert_eq!([1, 2, 4].map(|port| path.knows(at(port))), [true, true, false]);
        path.echoed(at(4), TICK, after(0));
        path.echoed(at(1), TICK, after(0));
        assert_eq!(
            (path.route(after(0)), path.ping(after(0))),
            (PeerRoute::Relayed(at(1)), Some(TICK))
        );
        [3, 2, 1].into_iter().for_each(|port| path.echoed(at(port), TICK * port.into(), after(1)));
        assert_eq!(path.route(after(1)), PeerRoute::Direct(at(3)));
        assert_eq!((path.ping(after(1)), path.outcome(after(1))), (Some(3 * TICK), Some(true)));
        assert_eq!(path.tick(after(1)), [Full(at(3))]);
    }

    #[test]
    fn a_silent_peer_gives_way_to_the_relay_until_it_echoes_again() {
        let mut path = PathState::new(at(1), vec![at(2)]);
        path.echoed(at(2), TICK, after(0));
        (0..12).for_each(|tick| drop(path.tick(after(tick))));
        assert_eq!(path.route(after(11)), PeerRoute::Direct(at(2)));
        assert_eq!(
            (path.route(after(12)), path.ping(after(12))),
            (PeerRoute::Relayed(at(1)), None)
        );
        assert_eq!(path.tick(after(12)), [Full(at(2)), Full(at(1))]);
        path.echoed(at(2), TICK, after(13));
        assert_eq!(path.route(after(13)), PeerRoute::Direct(at(2)));
    }
}
