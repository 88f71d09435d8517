//! How a client names its server.

use std::net::SocketAddrV4;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::model::{JoinRequest, RoomAddress, Transport};
use crate::net::{Destination, Host};

/// Where a session's packets go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// To one of the route's own servers.
    Fixed(Transport),
    /// Each packet names its own UDP server, by its prefix or by its socket on a mux.
    Many,
    /// To a server whose addresses have yet to be checked. It
    /// `is_signed` if the operator named it, in a token or a ticket.
    Named { destination: Destination, is_signed: bool },
    /// Nowhere until a script chooses a server. Until then it is assumed to have this transport.
    Undecided(Transport),
    /// Each datagram names an address in the client's room.
    Room,
    /// Over TCP, to a member of the client's room.
    Member(SocketAddrV4),
}

/// What a client wants a session for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TargetRequest {
    /// The server that the route's `upstream` leads to.
    AsRouted,
    /// The same, where that is a host whose game is known to be of this transport.
    Game(Transport),
    /// These two are for a mux, on a route whose clients name their servers.
    ManyServers,
    Server(Destination),
    /// The rest are for a `lan` route. This one makes the session a member of a room.
    Join(JoinRequest),
    /// The same, for a session of a capture.
    Restore(RoomAddress),
    /// A member's TCP connection, from this port of its own to an address in its room.
    Connect(u16, SocketAddrV4),
}

impl Target {
    pub fn transport(&self) -> Transport {
        match self {
            Self::Fixed(transport) | Self::Undecided(transport) => *transport,
            Self::Named { destination, .. } => destination.transport,
            Self::Many | Self::Room => Transport::Udp,
            Self::Member(_) => Transport::Tcp,
        }
    }

    /// Whether each packet names its own destination.
    pub fn is_many(&self) -> bool {
        matches!(self, Self::Many | Self::Room)
    }
}

/// What `/udp/HOST/PORT`, `/tcp/HOST/PORT` or `/HOST/PORT` could mean, likeliest first.
pub fn read_path(path: &str) -> Option<Vec<Destination>> {
    let (transports, host, port) = match path.trim_matches('/').split('/').collect::<Vec<_>>()[..] {
        ["udp", host, port] => (&[Transport::Udp][..], host, port),
        ["tcp", host, port] => (&[Transport::Tcp][..], host, port),
        [host, port] => (&[Transport::Udp, Transport::Tcp][..], host, port),
        _ => return None,
    };
    let host: Host = percent_decode_str(host).decode_utf8().ok()?.parse().ok()?;
    let port = port.parse().ok().filter(|_| !port.starts_with(['0', '+']))?;
    let destination = |&transport| Destination { transport, host: host.clone(), port };
    Some(transports.iter().map(destination).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::pipeline::{Rules, SharedState};

    /// The server that a path leads to or, after the reason, the entry that would admit it.
    fn target(path: &str) -> String {
        let config = r#"routes: {a: {listen: "ws://:1", upstream: path, allow:
            ["udp://*:7777", "tcp://*:7777", "tcp://master.example:28900", "udp://[::1]:1"]}}"#;
        let route = &Config::parse(config, "a.yaml".as_ref()).unwrap().routes[0];
        let rules = Rules::new(route, SharedState::new(Default::default()));
        match rules.target_for(read_path(path).unwrap(), false) {
            Ok(Target::Named { destination, .. }) => destination.to_string(),
            Ok(other) => panic!("{other:?}"),
            Err(refusal) => format!("{} {}", refusal.reason, refusal.wanted.unwrap()),
        }
    }

    #[test]
    fn a_path_names_a_server_and_allow_decides_a_missing_protocol() {
        assert_eq!(target("/tcp/game.example/7777"), "tcp://game.example:7777");
        assert_eq!(target("/game.example/7777/"), "udp://game.example:7777");
        assert_eq!(target("/Master.Example/28900"), "tcp://master.example:28900");
        for path in ["/udp/%3A%3A1/1", "/udp/[::1]/1", "/udp/::1/1"] {
            assert_eq!(target(path), "udp://[::1]:1");
        }
    }

    #[test]
    fn a_refusal_says_what_is_closest_to_working() {
        assert_eq!(
            target("/udp/master.example/28900"),
            "destination_denied udp://master.example:28900"
        );
        assert_eq!(target("/127.0.0.1/7777"), "special_address udp://127.0.0.1:7777");
        assert_eq!(target("/::1/80"), "destination_denied udp://[::1]:80");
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
            assert_eq!(read_path(&path), None, "{path}");
        }
    }
}
