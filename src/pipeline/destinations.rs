//! The UDP servers that a session has sent to, which alone may reach its client.

use std::net::SocketAddr;
use std::sync::Arc;

use hashlink::LruCache;

use crate::model::{Moment, Reason};
use crate::net::ReplyFrom;
use crate::policy::{Admitted, UnconfirmedHost};

/// How many of the latest destinations a reply from another port or address is matched against.
const RECENT: usize = 64;

/// The destination policy is applied to each server once, when it is added.
pub struct Destinations(LruCache<SocketAddr, DestinationEntry>);

struct DestinationEntry {
    /// The limiter of a host that the operator did not name exactly.
    host: Option<Arc<UnconfirmedHost>>,
    /// The name that it was admitted by.
    name: Option<Arc<str>>,
}

impl Destinations {
    pub fn new(capacity: Option<usize>) -> Self {
        Self(LruCache::new(capacity.unwrap_or(usize::MAX)))
    }

    /// `first_contact` decides on a destination that is not in the table.
    pub fn send_to(
        &mut self,
        server: SocketAddr,
        name: Option<&Arc<str>>,
        bytes: usize,
        now: Moment,
        first_contact: impl FnOnce() -> Result<Option<Arc<UnconfirmedHost>>, Reason>,
    ) -> Result<(), Reason> {
        if let Some(known) = self.get(server) {
            return known.host.iter().try_for_each(|host| host.charge(bytes, now));
        }
        self.0.insert(server, DestinationEntry { host: first_contact()?, name: name.cloned() });
        Ok(())
    }

    /// The destination that `sender` is, or that `reply_from` lets it answer for.
    pub fn heard_from(
        &mut self,
        sender: Option<SocketAddr>,
        reply_from: &ReplyFrom,
    ) -> Result<SocketAddr, Reason> {
        let sender = sender.ok_or(Reason::Unsolicited)?;
        if let Some(known) = self.get(sender) {
            known.host.iter().for_each(|host| host.confirm());
            return Ok(sender);
        }
        let recent = self.0.iter().rev().take(if reply_from.is_empty() { 0 } else { RECENT });
        let (server, known) = recent
            .filter(|(server, _)| reply_from.admits(sender.ip(), server.ip()))
            .min_by_key(|(server, _)| (server.ip() != sender.ip(), server.port() != sender.port()))
            .ok_or(Reason::Unsolicited)?;
        // Only the host itself can show that it wants the traffic.
        if server.ip() == sender.ip() {
            known.host.iter().for_each(|host| host.confirm());
        }
        Ok(*server)
    }

    /// Adds a server that the operator has named, which may have been sent to already.
    pub fn add_exact(&mut self, server: SocketAddr) {
        self.0.insert(server, DestinationEntry { host: None, name: None });
    }

    /// Each server with its name and whether it needs no limiter, the least recently used first.
    pub fn save(&self) -> Vec<(SocketAddr, Option<Arc<str>>, bool)> {
        let is_free =
            |known: &DestinationEntry| known.host.as_ref().is_none_or(|it| it.has_answered());
        self.0.iter().map(|(server, known)| (*server, known.name.clone(), is_free(known))).collect()
    }

    pub fn contains(&self, server: SocketAddr) -> bool {
        self.0.contains_key(&server)
    }

    /// Most sessions talk to one server, which then needs no hashing.
    fn get(&mut self, server: SocketAddr) -> Option<&DestinationEntry> {
        if self.latest() == Some(server) {
            return self.0.iter().next_back().map(|(_, known)| known);
        }
        self.0.get(&server)
    }

    /// The one that a packet last went to or came from.
    pub fn latest(&self) -> Option<SocketAddr> {
        self.0.iter().next_back().map(|(server, _)| *server)
    }

    /// Forgets the servers that new rules refuse, and those that they no longer name exactly.
    pub fn review(
        &mut self,
        capacity: Option<usize>,
        evaluate: impl Fn(SocketAddr, Option<&Arc<str>>) -> Option<Admitted>,
    ) {
        for (server, known) in std::mem::replace(self, Self::new(capacity)).0 {
            match evaluate(server, known.name.as_ref()) {
                Some(Admitted { exact: true, .. }) => {
                    self.0.insert(server, DestinationEntry { host: None, ..known });
                }
                Some(_) if known.host.is_some() => drop(self.0.insert(server, known)),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_goes_and_a_refused_one_never_enters() {
        let mut table = Destinations::new(Some(2));
        let server = |port| SocketAddr::from(([127, 0, 0, 1], port));
        for port in [1, 2, 1, 3] {
            table.send_to(server(port), None, 0, Moment::START, || Ok(None)).unwrap();
        }
        let refused = table.send_to(server(4), None, 0, Moment::START, || Err(Reason::OwnAddress));
        assert_eq!(refused, Err(Reason::OwnAddress));
        let heard = [1, 2, 3, 4]
            .map(|port| table.heard_from(Some(server(port)), &ReplyFrom::default()).is_ok());
        assert_eq!(heard, [true, false, true, false]);
    }
}
