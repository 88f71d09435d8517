//! How a client names its server.

use std::net::SocketAddr;

use bytes::Buf;
use percent_encoding::percent_decode_str;

use crate::config::Host;
use crate::model::{Packet, Reason, Transport};
use crate::policy::Allow;

/// The length of a prefix: an IPv4 address and a port.
pub const PREFIX: usize = 6;

/// Where a session's packets go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// To one of the route's own servers.
    Fixed(Transport),
    /// Each to the UDP server that its prefix names.
    Prefix,
    /// To a server that `allow` could admit. Its addresses have yet to be judged.
    Named { transport: Transport, host: Host, port: u16 },
}

impl Target {
    pub fn transport(&self) -> Transport {
        match *self {
            Self::Fixed(transport) | Self::Named { transport, .. } => transport,
            Self::Prefix => Transport::Udp,
        }
    }

    /// Takes the first protocol that `path` could mean and `allow` has.
    pub(super) fn from_path(path: &str, allow: &Allow) -> Result<Self, Reason> {
        let (transports, host, port) = read_path(path).ok_or(Reason::BadDestination)?;
        let mut refusal = Reason::DestinationDenied;
        for &transport in transports {
            let judged = match &host {
                Host::Name(name) if allow.may_resolve(transport, name, port) => Ok(()),
                Host::Name(_) => Err(Reason::DestinationDenied),
                Host::Address(ip) => allow.judge(transport, None, (*ip, port).into()).map(drop),
            };
            match judged {
                Ok(()) => return Ok(Self::Named { transport, host, port }),
                Err(Reason::DestinationDenied) => {}
                Err(closer) => refusal = closer,
            }
        }
        Err(refusal)
    }

    /// The entry of `allow` that would admit what `path` names.
    pub fn entry_for_path(path: &str) -> Option<String> {
        read_path(path).map(|(transports, host, port)| format!("{}://{host}:{port}", transports[0]))
    }
}

/// Reads `/udp/HOST/PORT`, `/tcp/HOST/PORT` or `/HOST/PORT`.
fn read_path(path: &str) -> Option<(&'static [Transport], Host, u16)> {
    let (transports, host, port) = match path.trim_matches('/').split('/').collect::<Vec<_>>()[..] {
        ["udp", host, port] => (&[Transport::Udp][..], host, port),
        ["tcp", host, port] => (&[Transport::Tcp][..], host, port),
        [host, port] => (&[Transport::Udp, Transport::Tcp][..], host, port),
        _ => return None,
    };
    if port.starts_with(['0', '+']) {
        return None;
    }
    Some((
        transports,
        percent_decode_str(host).decode_utf8().ok()?.parse().ok()?,
        port.parse().ok()?,
    ))
}

/// An Emscripten UDP socket that was bound opens every WebSocket with its own port number. A game
/// server would choke on that, and a browser that got one back would change its peer's port.
pub fn is_port_message(data: &[u8]) -> bool {
    matches!(data, [0xff, 0xff, 0xff, 0xff, b'p', b'o', b'r', b't', _, _])
}

/// Takes the IPv4 address and port, both big-endian, off the front of a packet.
pub fn strip_prefix(packet: &mut Packet) -> Result<(), Reason> {
    let &[a, b, c, d, high, low] = packet.data.first_chunk().ok_or(Reason::ShortPrefix)?;
    packet.server = Some(([a, b, c, d], u16::from_be_bytes([high, low])).into());
    packet.data.advance(PREFIX);
    Ok(())
}

pub fn add_prefix(packet: &mut Packet) {
    if let Some(SocketAddr::V4(server)) = packet.server {
        let (address, port) = (server.ip().octets(), server.port().to_be_bytes());
        packet.data = [&address[..], &port, &packet.data].concat().into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{AllowEntry, Hosts};

    fn target(path: &str) -> Result<(Transport, String, u16), Reason> {
        let entry = |transport, hosts, port| AllowEntry { transport, hosts, ports: port..=port };
        let allow = Allow::new(vec![
            entry(Transport::Udp, Hosts::Any, 7777),
            entry(Transport::Tcp, Hosts::Any, 7777),
            entry(Transport::Tcp, Hosts::Name("master.example".into()), 28900),
            entry(Transport::Udp, Hosts::Range("::1/128".parse().unwrap()), 1),
        ]);
        match Target::from_path(path, &allow)? {
            Target::Named { transport, host, port } => Ok((transport, host.to_string(), port)),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_path_names_a_server_and_allow_decides_a_missing_protocol() {
        use Transport::{Tcp, Udp};
        assert_eq!(target("/tcp/game.example/7777"), Ok((Tcp, "game.example".into(), 7777)));
        assert_eq!(target("/game.example/7777/"), Ok((Udp, "game.example".into(), 7777)));
        assert_eq!(target("/Master.Example/28900"), Ok((Tcp, "master.example".into(), 28900)));
        for path in ["/udp/%3A%3A1/1", "/udp/[::1]/1", "/udp/::1/1"] {
            assert_eq!(target(path), Ok((Udp, "[::1]".into(), 1)));
        }
    }

    #[test]
    fn a_refusal_says_what_is_closest_to_working() {
        assert_eq!(target("/udp/master.example/28900"), Err(Reason::DestinationDenied));
        assert_eq!(target("/127.0.0.1/7777"), Err(Reason::SpecialAddress));
        assert_eq!(Target::entry_for_path("/tcp/::1/80").unwrap(), "tcp://[::1]:80");
    }

    #[test]
    fn loose_spellings_are_no_destination() {
        let hosts =
            ["2130706433", "0x7f.1", "0177.0.0.1", "127.1", "fe80::1%25lo", "a%2Fb", "%ff", "a%00"];
        let ports = ["0", "+7777", "07777", "65536", "http"];
        let paths = hosts.map(|host| format!("/udp/{host}/7777")).into_iter();
        let paths = paths.chain(ports.map(|port| format!("/udp/game.example/{port}")));
        for path in
            paths.chain(["", "/", "/7777", "/sctp/a/7777", "/udp/a/7777/x"].map(String::from))
        {
            assert_eq!(target(&path), Err(Reason::BadDestination), "{path}");
        }
    }

    #[test]
    fn a_prefix_is_big_endian_and_may_be_all_there_is() {
        let wire = [0x7f, 0, 0, 1, 0x1e, 0x61];
        let mut packet = Packet::copy_of(&wire);
        strip_prefix(&mut packet).unwrap();
        assert_eq!((packet.server, packet.data.len()), ("127.0.0.1:7777".parse().ok(), 0));
        add_prefix(&mut packet);
        assert_eq!(packet.data, wire[..]);
        assert_eq!(strip_prefix(&mut Packet::copy_of(&wire[..5])), Err(Reason::ShortPrefix));
    }
}
