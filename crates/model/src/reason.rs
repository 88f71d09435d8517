//! Why a packet was dropped, a client refused or a session closed.
//!
//! One value feeds the log line, the metric label and what the client is told, so all three agree.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

macro_rules! reasons {
    ($($name:ident $label:literal $hint:literal,)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display, Serialize, Deserialize)]
        #[display("{}", self.label())]
        #[serde(from = "String", into = "String")]
        pub enum Reason {
            $(#[doc = $hint] $name,)*
            /// A reason that a script gave. See [`Reason::from_script`].
            Script(Arc<str>),
        }

        impl Reason {
            const BUILT_IN: &[Self] = &[$(Self::$name),*];

            pub fn label(&self) -> &str {
                match self {
                    $(Self::$name => $label,)*
                    Self::Script(word) => word,
                }
            }

            /// Explains what happened, and names the setting that would allow it, if there is one.
            pub fn hint(&self) -> &'static str {
                match self {
                    $(Self::$name => $hint,)*
                    Self::Script(_) => "a script decided so",
                }
            }
        }
    };
}

reasons! {
    // Clients
    BadRequest "bad_request" "the request is not a valid WebSocket upgrade",
    BadPath "bad_path" "the path has a `..` segment, or is another spelling of another route's path",
    HandshakeTimeout "handshake_timeout" "no whole request came within `limits.handshake`, or too many others were waiting",
    ProxyHeader "proxy_header" "a peer in `trusted_proxies` did not start with a valid PROXY header, as `proxy_protocol.accept` requires",
    TlsExpected "tls_expected" "the client speaks plain HTTP or TCP to a port that needs `https://`, `wss://` or `tls://`",
    TlsHandshake "tls_handshake" "the TLS handshake failed; the client may not trust the certificate in `tls`",
    NoRoute "no_route" "no route's `listen` has this path",
    OriginDenied "origin_denied" "the page's origin is not in `origins`",
    ConnectRate "connect_rate" "over `limits.connects_per_second`",
    SessionLimit "session_limit" "over `limits.sessions`, or the route's share of `ulimit -n`",
    IpSessionLimit "ip_session_limit" "over `limits.sessions_per_ip`",
    SocketLimit "socket_limit" "the page has too many sockets on one connection, or opens them too fast",
    TableFull "table_full" "too many addresses are being tracked",
    ClientDenied "client_denied" "the address is in `clients.deny`, or not in `clients.allow`",
    Banned "banned" "the address, or this UDP port of it, is banned",
    StillKicked "still_kicked" "the UDP client's session was closed, and it has to be quiet for 5 s or begin the game's handshake anew",
    TokenMissing "token_missing" "the route needs `?token=`",
    TokenUnknown "token_unknown" "the token is not in `tokens`",
    TicketMissing "ticket_missing" "the route needs `?ticket=`",
    TicketMalformed "ticket_malformed" "the ticket is not a JWT, has no `exp`, or lacks the `dst` that the route needs",
    TicketSignature "ticket_signature" "the ticket is not signed with the key in `tickets`",
    TicketExpired "ticket_expired" "the ticket's `exp` has passed",
    TicketEarly "ticket_early" "the ticket's `nbf` has not come",
    TicketAudience "ticket_audience" "the ticket's `aud` does not name this route",
    TicketUsed "ticket_used" "the ticket's `jti` has been used",
    TicketUnchecked "ticket_unchecked" "the proxy cannot say now whether the ticket has been used; it is still good",
    Draining "draining" "the proxy is shutting down",

    // Destinations
    BadDestination "bad_destination" "the destination is not a plainly written host and port",
    NoDestination "no_destination" "the packet has no server yet: no script has called `session:connect_to()`, or a `prefix` client has named none",
    DestinationDenied "destination_denied" "no entry of `allow` covers the destination",
    SpecialAddress "special_address" "a special-purpose address needs an entry of `allow` inside its range",
    OwnAddress "own_address" "the destination is the proxy itself",
    Unanswered "unanswered" "the host has not answered yet; an exact entry in `allow` lifts this limit",
    IpHostLimit "ip_host_limit" "the client's address has named too many hosts under a range or a wildcard of `allow`",
    Unsolicited "unsolicited" "the session has sent nothing to this source; `reply_from` lets a server answer from another port or address",

    // Rooms
    RoomMissing "room_missing" "a client of a `lan` route has to join a room first, as tollbridge.js does",
    RoomFull "room_full" "the room is full: it has `lan.members` members",
    RoomLimit "room_limit" "over `lan.rooms`",
    IpRoomLimit "ip_room_limit" "the client's address is in `lan.rooms_per_ip` rooms already",
    NoMember "no_member" "no member of the room, and none of `lan.servers`, has this address",
    BroadcastRate "broadcast_rate" "over `lan.broadcasts_per_second`",

    // Packets
    PortMessage "port_message" "Emscripten's port announcement is not part of the game",
    ShortPrefix "short_prefix" "the packet is shorter than its 6-byte address prefix",
    Oversized "oversized" "over `limits.packet_size`, or more than the next transport carries",
    Unframeable "unframeable" "the packet has a line break under `framing: line`, or is too short for its length field",
    Malformed "malformed" "the decoder cannot read the packet; `malformed: pass` lets it through",
    WrongDirection "wrong_direction" "only the other side may send this message",
    PacketRate "packet_rate" "over `limits.packets_per_second`",
    ByteRate "byte_rate" "over `limits.bytes_per_second`",
    IpPacketRate "ip_packet_rate" "over `limits.packets_per_second_per_ip`",
    ProvisionalBudget "provisional_budget" "over `limits.provisional_bytes_per_second`, which holds until a decoder or `session:verify()` has verified the client",
    QueueFull "queue_full" "the receiver is too slow for `limits.queue`, or has yet to be reached",
    ReceiveBuffer "receive_buffer" "datagrams came faster than the worker read them, and the kernel had no room; `net.core.rmem_max` caps its buffer",
    Impaired "impaired" "lost on purpose, as `impair` asks",
    SendFailed "send_failed" "the system would not send the datagram",
    ClientAway "client_away" "the client has lost its connection, and has not resumed yet",
    SocketClosed "socket_closed" "the page has closed its socket to this server",
    SessionClosed "session_closed" "the session ended first",
    ScriptError "script_error" "a script failed",

    // Servers
    UpstreamUnresolved "upstream_unresolved" "the server's name has no address",
    UpstreamUnregistered "upstream_unregistered" "no host has registered this name at the rendezvous",
    UpstreamDown "upstream_down" "every server is down or drained, or none is listed; `tollbridge servers` shows them",
    UpstreamRefused "upstream_refused" "nothing listens on the server's port",
    UpstreamSource "upstream_source" "`source` has no range of the server's family, or its address cannot be bound or cannot reach the server",
    UpstreamUnreachable "upstream_unreachable" "the server cannot be reached",
    UpstreamTimeout "upstream_timeout" "the server did not answer within `limits.handshake`",
    UpstreamTls "upstream_tls" "the TLS handshake with the server failed",
    UpstreamHandshake "upstream_handshake" "the server did not accept the WebSocket upgrade",
    UpstreamDenied "upstream_denied" "the server refused this client's request",

    // Endings
    ClientClosed "client_closed" "the client closed the connection",
    ServerClosed "server_closed" "the server closed the connection",
    ClientError "client_error" "the client's connection broke",
    ServerError "server_error" "the server's connection broke",
    ProtocolError "protocol_error" "a WebSocket frame or a framed TCP message is broken",
    InternalError "internal_error" "the proxy's own code failed, and the log says where",
    Idle "idle" "nothing was heard for `limits.idle`",
    Kicked "kicked" "an operator closed the session",
    Superseded "superseded" "the client has resumed on another connection",
    Evicted "evicted" "a provisional session made room for a newer client",
    RouteChanged "route_changed" "a reload removed the session's route or listener, or changed its kind of upstream",
    Shutdown "shutdown" "the proxy shut down",
}

impl Reason {
    /// The reasons for which connecting to a server can fail.
    pub const UPSTREAM: [Self; 8] = [
        Self::UpstreamUnresolved,
        Self::UpstreamUnregistered,
        Self::UpstreamRefused,
        Self::UpstreamSource,
        Self::UpstreamUnreachable,
        Self::UpstreamTimeout,
        Self::UpstreamTls,
        Self::UpstreamHandshake,
    ];

    /// Whether no server could be reached, which another attempt may change.
    pub fn is_unreachable(&self) -> bool {
        *self == Self::UpstreamDown || Self::UPSTREAM.contains(self)
    }

    /// The text that is sent to the client.
    pub fn explained(&self) -> String {
        format!("{self}: {}", self.hint())
    }

    /// Whether the proxy ends a session by its own decision, while both peers are still there.
    pub fn is_kick(&self) -> bool {
        use Reason::*;
        let is_ordered = matches!(self, Kicked | Banned | Shutdown | Script(_));
        let is_punished = matches!(self, Malformed | WrongDirection | ScriptError);
        let is_shut_out =
            matches!(self, ClientDenied | OriginDenied | TicketMissing | RouteChanged);
        is_ordered || is_punished || is_shut_out
    }

    /// Whether an entry in `allow` would have prevented this.
    pub fn wants_allow(&self) -> bool {
        matches!(self, Self::DestinationDenied | Self::SpecialAddress | Self::Unanswered)
    }

    /// Scripts may build a reason from a packet's bytes, so it is made safe.
    pub fn from_script(word: &[u8]) -> Self {
        let word = super::safe_text(word, super::SHORT_TEXT);
        Self::Script(if word.is_empty() { "script".into() } else { word.into() })
    }
}

impl From<String> for Reason {
    fn from(label: String) -> Self {
        let known = Self::BUILT_IN.iter().find(|reason| reason.label() == label);
        known.cloned().unwrap_or_else(|| Self::from_script(label.as_bytes()))
    }
}

impl From<Reason> for String {
    fn from(reason: Reason) -> Self {
        reason.label().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_explains_every_reason_in_the_same_words() {
        let manual = include_str!("../../../docs/reference/operations.md").to_lowercase();
        for reason in Reason::BUILT_IN {
            let row = format!("| `{reason}` | {} |", reason.hint().to_lowercase());
            assert!(manual.contains(&row), "{row}");
        }
    }

    #[test]
    fn a_script_reason_is_short_safe_text() {
        assert_eq!(Reason::from_script(b"chat flood").label(), "chat flood");
        assert_eq!(Reason::from_script(b"a\r\n\x1b[2J\"\\\xff").label(), "a___[2J\"\\_");
        assert_eq!(Reason::from_script(&[b'x'; 1_000]).label(), "x".repeat(117) + "…");
        assert_eq!(Reason::from_script(b"").label(), "script");
    }
}
