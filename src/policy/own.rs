//! The proxy's own ports, which are never a client's destination.

use std::net::{IpAddr, SocketAddr};
use std::sync::{OnceLock, RwLock};

use crate::model::Transport;

#[derive(Default)]
pub struct Own {
    listeners: RwLock<Vec<(Transport, SocketAddr)>>,
    admin: OnceLock<(Transport, SocketAddr)>,
    /// The addresses of this host's interfaces, on all of which a wildcard listens.
    interfaces: RwLock<Vec<IpAddr>>,
}

impl Own {
    pub fn set_listeners(&self, listeners: impl IntoIterator<Item = (Transport, SocketAddr)>) {
        *self.listeners.write().expect("no panic under this lock") =
            listeners.into_iter().collect();
    }

    pub fn set_admin(&self, address: SocketAddr) {
        self.admin.get_or_init(|| (Transport::Tcp, address));
    }

    pub fn set_interfaces(&self, addresses: Vec<IpAddr>) {
        *self.interfaces.write().expect("no panic under this lock") = addresses;
    }

    pub fn contains(&self, transport: Transport, destination: SocketAddr) -> bool {
        let listeners = self.listeners.read().expect("no panic under this lock");
        listeners.iter().chain(self.admin.get()).any(|&(own, listener)| {
            own.carrier() == transport.carrier() && self.reaches(destination, listener)
        })
    }

    /// Whether what is sent to `destination` could arrive at a socket bound to `listener`.
    pub fn reaches(&self, destination: SocketAddr, listener: SocketAddr) -> bool {
        let (to, bound) = (destination.ip().to_canonical(), listener.ip());
        let is_local = || {
            to.is_loopback()
                || to.is_multicast()
                || self.interfaces.read().expect("no panic under this lock").contains(&to)
        };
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
        let own = Own::default();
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
    fn other_hosts_ports_and_transports_are_not() {
        assert!(!is_own("0.0.0.0:80", Transport::Tcp, "198.51.100.8:80"));
        assert!(!is_own("0.0.0.0:80", Transport::Tcp, "127.0.0.1:81"));
        assert!(!is_own("0.0.0.0:80", Transport::Tcp, "[::1]:80"));
        assert!(!is_own("127.0.0.1:80", Transport::Tcp, "127.0.0.2:80"));
        assert!(!is_own("127.0.0.1:80", Transport::Udp, "127.0.0.1:80"));
    }
}
