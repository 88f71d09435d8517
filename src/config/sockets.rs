//! An index of the sockets that a config's listeners would bind, so that no check has to scan them
//! all.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::rc::Rc;

use ipnet::IpNet;

use super::url::Listen;
use crate::model::Transport;

const ANY_V4: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
const ANY_V6: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);
const LAST: IpAddr = IpAddr::V6(Ipv6Addr::from_bits(u128::MAX));

/// Listeners on port 0 never conflict, and are left out.
#[derive(Default)]
pub struct SocketIndex<'a>(BTreeMap<Key, Socket<'a>>);

/// Whether it is UDP, its port and its address.
type Key = (bool, u16, IpAddr);

pub struct Socket<'a> {
    /// The first route that listens here, and how.
    pub owner: &'a str,
    pub transport: Transport,
    pub secure: bool,
    pub routes: HashSet<&'a str>,
    /// The route that has each path.
    pub paths: HashMap<Rc<str>, &'a str>,
    /// The peers that send a PROXY header, and the route that configured them.
    pub header_senders: Option<(&'a str, Rc<[IpNet]>)>,
}

impl<'a> SocketIndex<'a> {
    pub fn add(&mut self, route: &'a str, listen: &Listen) {
        let path = Rc::<str>::from(&*listen.path);
        for port in listen.ports.clone().filter(|&port| port != 0) {
            let entry = self.0.entry(key(listen.transport, port, listen.ip));
            let socket = entry.or_insert_with(|| Socket {
                owner: route,
                transport: listen.transport,
                secure: listen.secure,
                routes: HashSet::new(),
                paths: HashMap::new(),
                header_senders: None,
            });
            socket.routes.insert(route);
            socket.paths.insert(path.clone(), route);
        }
    }

    pub fn at(&self, transport: Transport, port: u16, ip: IpAddr) -> Option<&Socket<'a>> {
        self.0.get(&key(transport, port, ip))
    }

    pub fn at_mut(&mut self, listen: &Listen, port: u16) -> Option<&mut Socket<'a>> {
        self.0.get_mut(&key(listen.transport, port, listen.ip))
    }

    /// Returns a socket that would stop a new one from binding `ip`. The two wildcards can share a
    /// port.
    pub fn conflicting(&self, transport: Transport, port: u16, ip: IpAddr) -> Option<&Socket<'a>> {
        if !ip.is_unspecified() {
            return self.wildcard(transport, port, ip);
        }
        let on_port = self.0.range(key(transport, port, ANY_V4)..=key(transport, port, LAST));
        let mut covered = on_port.filter(|((.., it), _)| !it.is_unspecified() && covers(ip, *it));
        covered.next().map(|(_, socket)| socket)
    }

    /// Returns the socket that receives what is sent to `ip`. A wildcard also receives on local
    /// addresses other than loopback, but those are not known here.
    pub fn answering(&self, transport: Transport, port: u16, ip: IpAddr) -> Option<&Socket<'a>> {
        let wildcard = || self.wildcard(transport, port, ip).filter(|_| ip.is_loopback());
        self.at(transport, port, ip).or_else(wildcard)
    }

    fn wildcard(&self, transport: Transport, port: u16, ip: IpAddr) -> Option<&Socket<'a>> {
        let mut wildcards = [ANY_V4, ANY_V6].into_iter().filter(|&any| covers(any, ip));
        wildcards.find_map(|any| self.at(transport, port, any))
    }
}

impl<'a> Socket<'a> {
    /// The route with the longest path that `path` starts with, in whole segments.
    pub fn route_for(&self, path: &str) -> Option<&'a str> {
        let path = &path[..path.ceil_char_boundary(Listen::MAX_PATH + 1)];
        let shorter = path.rmatch_indices('/').map(|(end, _)| &path[..end]);
        [path].into_iter().chain(shorter).find_map(|path| self.paths.get(path).copied())
    }
}

fn key(transport: Transport, port: u16, ip: IpAddr) -> Key {
    (transport.carrier() == Transport::Udp, port, ip)
}

/// Whether binding `bound` also binds `other`.
pub fn covers(bound: IpAddr, other: IpAddr) -> bool {
    bound == other || bound.is_unspecified() && (bound.is_ipv6() || other.is_ipv4())
}
