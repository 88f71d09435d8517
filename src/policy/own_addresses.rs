//! The proxy's own ports and its store's, which are never a client's destination.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::OnceLock;

use ipnet::IpNet;
use parking_lot::RwLock;

use crate::model::Transport;

const MAX_STORE_ADDRESSES: usize = 64;

#[derive(Default)]
pub struct OwnAddresses {
    /// The listeners, sorted by port.
    listeners: RwLock<Vec<(Transport, SocketAddr)>>,
    admin: OnceLock<(Transport, SocketAddr)>,
    rendezvous: RwLock<Option<(Transport, SocketAddr)>>,
    /// The addresses that Redis has had, oldest first.
    store: RwLock<Vec<(Transport, SocketAddr)>>,
    /// The addresses of this host's interfaces, on all of which a wildcard listens.
    interfaces: RwLock<Vec<IpAddr>>,
    /// The ranges of `source`, which are this host's too, though no interface has them.
    sources: RwLock<HashSet<IpNet>>,
}

impl OwnAddresses {
    pub fn set_listeners(&self, listeners: impl IntoIterator<Item = (Transport, SocketAddr)>) {
        let mut listeners = Vec::from_iter(listeners);
        listeners.sort_unstable_by_key(|(_, address)| address.port());
        *self.listeners.write() = listeners;
    }

    pub fn set_admin(&self, address: SocketAddr) {
        self.admin.get_or_init(|| (Transport::Tcp, address));
    }

    pub fn set_rendezvous(&self, address: Option<SocketAddr>) {
        *self.rendezvous.write() = address.map(|address| (Transport::Udp, address));
    }

    /// Earlier addresses are kept: a name may give a few of its addresses at a time.
    pub fn add_store(&self, address: SocketAddr) {
        // A Redis on this host may listen on every address.
        let anywhere = SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), address.port());
        let canonical = SocketAddr::new(address.ip().to_canonical(), address.port());
        let found =
            (Transport::Tcp, if self.reaches(address, anywhere) { anywhere } else { canonical });
        let mut store = self.store.write();
        store.retain(|&known| known != found);
        store.push(found);
        if store.len() > MAX_STORE_ADDRESSES {
            store.remove(0);
        }
    }

    pub fn set_interfaces(&self, addresses: Vec<IpAddr>) {
        *self.interfaces.write() = addresses;
    }

    pub fn interfaces(&self) -> Vec<IpAddr> {
        self.interfaces.read().clone()
    }

    /// Ranges are never removed, because the host's route for a range outlives a reload that drops
    /// it.
    pub fn add_sources(&self, ranges: impl IntoIterator<Item = IpNet>) {
        self.sources.write().extend(ranges);
    }

    pub fn contains(&self, transport: Transport, destination: SocketAddr) -> bool {
        let listeners = self.listeners.read();
        let store = self.store.read();
        let rendezvous = *self.rendezvous.read();
        let first = listeners.partition_point(|(_, it)| it.port() < destination.port());
        let on_port =
            listeners[first..].iter().take_while(|(_, it)| it.port() == destination.port());
        on_port.chain(self.admin.get()).chain(&rendezvous).chain(&*store).any(|&(own, listener)| {
            own.carrier() == transport.carrier() && self.reaches(destination, listener)
        })
    }

    /// Whether what is sent to `destination` could arrive at a socket bound to `listener`.
    pub fn reaches(&self, destination: SocketAddr, listener: SocketAddr) -> bool {
        let (to, bound) = (destination.ip().to_canonical(), listener.ip());
        let is_source = || self.sources.read().iter().any(|it| it.contains(&to));
        let is_interface = || self.interfaces.read().contains(&to);
        let is_local = || to.is_loopback() || to.is_multicast() || is_interface() || is_source();
        // Linux delivers the unspecified address to this host, and `[::]` hears IPv4 too.
        destination.port() == listener.port()
            && (to == bound
                || to.is_unspecified()
                || (bound.is_unspecified() && (to.is_ipv4() || bound.is_ipv6()) && is_local()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_own(listener: &str, transport: Transport, destination: &str) -> bool {
        let own = OwnAddresses::default();
        own.set_listeners([(Transport::Ws, listener.parse().unwrap())]);
        own.set_interfaces(vec!["198.51.100.7".parse().unwrap()]);
        own.contains(transport, destination.parse().unwrap())
    }

    #[test]
    fn a_listener_is_own_under_each_of_its_addresses() {
        for (listener, destination) in [
            ("127.0.0.1:80", "127.0.0.1:80"),
            ("127.0.0.1:80", "[::ffff:127.0.0.1]:80"),
            ("127.0.0.1:80", "0.0.0.0:80"),
            ("[::1]:80", "[::]:80"),
            ("0.0.0.0:80", "127.9.9.9:80"),
            ("0.0.0.0:80", "198.51.100.7:80"),
            ("[::]:80", "198.51.100.7:80"),
            ("[::]:80", "[::1]:80"),
        ] {
            assert!(is_own(listener, Transport::Tcp, destination), "{destination} on {listener}");
        }
    }

    #[test]
    fn the_store_is_own_wherever_it_has_been_found() {
        let own = OwnAddresses::default();
        for address in ["127.0.0.1:6379", "198.51.100.1:6380", "198.51.100.2:6380"] {
            own.add_store(address.parse().unwrap());
        }
        let is_own = |address: &str| own.contains(Transport::Tcp, address.parse().unwrap());
        assert!(["127.0.0.2:6379", "[::1]:6379", "198.51.100.1:6380"].into_iter().all(is_own));
        assert!(!["127.0.0.1:6380", "198.51.100.1:6379"].into_iter().any(is_own));
    }

    #[test]
    fn other_hosts_ports_and_transports_are_not() {
        assert!(!is_own("0.0.0.0:80", Transport::Tcp, "198.51.100.8:80"));
        assert!(!is_own("0.0.0.0:80", Transport::Tcp, "127.0.0.1:81"));
        assert!(!is_own("0.0.0.0:80", Transport::Tcp, "[::1]:80"));
        assert!(!is_own("127.0.0.1:80", Transport::Tcp, "127.0.0.2:80"));
        assert!(!is_own("127.0.0.1:80", Transport::Udp, "127.0.0.1:80"));
    }
}
