//! Parses and encodes the frames of a mux.

use std::net::{SocketAddr, SocketAddrV4};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use serde_json::json;

use crate::model::{BoundPorts, JoinRequest, Packet, Reason, RoomKey, Transport};

/// The size of a frame's header: a type and a socket number.
pub const HEADER: usize = 3;
/// The size of a fragment's header, which adds an index and a count.
pub(super) const FRAGMENT_HEADER: usize = HEADER + 2;
/// The size of the ends of a datagram or a connection in a room: the member's own port, and the
/// other end's address and port.
pub const ROOM_ENDS: usize = 8;

const DATA: u8 = 0;
const OPEN: u8 = 1;
const OPENED: u8 = 2;
const CLOSE: u8 = 3;
const CREDIT: u8 = 4;
const HELLO: u8 = 5;
const BYE: u8 = 6;
const PING: u8 = 7;
const ERROR: u8 = 8;
const BAN: u8 = 9;
const OFFER: u8 = 10;
const ATTACH: u8 = 11;
const SELECT: u8 = 12;
const FRAGMENT: u8 = 13;
const JOIN: u8 = 14;
const ROOM: u8 = 15;
const PORTS: u8 = 16;
const CONNECT: u8 = 17;
const ACCEPT: u8 = 18;
const SDP: u8 = 19;

/// The most bytes in a resume key, a token or a room's secret.
const MAX_SECRET: usize = 64;

pub type SocketId = u16;

/// A frame from the client. The associated functions encode the frames that the proxy sends.
#[derive(Debug, PartialEq)]
pub enum MuxFrame {
    Data(SocketId, Bytes),
    Open(SocketId, OpenRequest),
    Close(SocketId),
    Hello(Credentials),
    Bye,
    Ping,
    Attach(Credentials),
    /// The serial number of the path that is to carry the datagrams. No path has 0.
    Select(u32),
    Fragment(FrameFragment),
    Join(SocketId, JoinRequest),
    Ports(BoundPorts),
    /// A TCP connection in a room, from this port of the member's own.
    Connect(SocketId, u16, SocketAddrV4),
    /// A WebRTC offer, and a number that its answer repeats.
    Sdp(u16, Bytes),
    /// A type that this version does not know.
    Unknown,
}

#[derive(Debug, PartialEq)]
pub struct OpenRequest {
    pub transport: Transport,
    pub lane: u8,
    pub port: u16,
    /// The host as the client sent it, not yet validated.
    pub host: Bytes,
}

/// Ties a connection to the earlier connections of the same client.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Credentials {
    pub secret: Box<[u8]>,
    /// The number of the client's attempt, which is higher for a later one.
    pub serial: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FrameFragment {
    /// The same for all parts of one frame.
    pub number: u16,
    pub index: u8,
    pub count: u8,
    pub part: Bytes,
}

impl Credentials {
    fn parse(mut body: Bytes) -> Option<Self> {
        let serial = body.try_get_u32().ok()?;
        (body.len() <= MAX_SECRET).then(|| Self { secret: body[..].into(), serial })
    }
}

impl MuxFrame {
    pub fn parse(mut bytes: Bytes) -> Option<Self> {
        let (kind, socket) = (bytes.try_get_u8().ok()?, bytes.try_get_u16().ok()?);
        Some(match kind {
            DATA => Self::Data(socket, bytes),
            OPEN => {
                let protocol = usize::from(bytes.try_get_u8().ok()?);
                let transport = *[Transport::Udp, Transport::Tcp].get(protocol)?;
                let (lane, port) = (bytes.try_get_u8().ok()?, bytes.try_get_u16().ok()?);
                Self::Open(socket, OpenRequest { transport, lane, port, host: bytes })
            }
            CLOSE => Self::Close(socket),
            HELLO => Self::Hello(Credentials::parse(bytes)?),
            BYE => Self::Bye,
            PING => Self::Ping,
            ATTACH => Self::Attach(Credentials::parse(bytes)?),
            SELECT => Self::Select(bytes.try_get_u32().ok()?),
            FRAGMENT => {
                let (index, count) = (bytes.try_get_u8().ok()?, bytes.try_get_u8().ok()?);
                let fragment = FrameFragment { number: socket, index, count, part: bytes };
                (index < count).then_some(Self::Fragment(fragment))?
            }
            JOIN => {
                let previous_ip = bytes.try_get_u32().ok()?.into();
                let key =
                    (1..=MAX_SECRET).contains(&bytes.len()).then(|| RoomKey::of_secret(&bytes))?;
                Self::Join(socket, JoinRequest { key, previous_ip })
            }
            PORTS => Self::Ports(read_ports(&bytes)?),
            CONNECT => read_ends(&mut bytes).map(|(port, to)| Self::Connect(socket, port, to))?,
            SDP => Self::Sdp(socket, bytes),
            _ => Self::Unknown,
        })
    }

    pub fn data(socket: SocketId, payload: &[u8], reliable: bool) -> Packet {
        Packet { reliable, ..frame(DATA, socket, payload) }
    }

    /// A datagram for a member of a room, from the packet's `server`.
    pub fn datagram(socket: SocketId, packet: &Packet) -> Packet {
        let ends = ends(packet.room_port, packet.server);
        Packet::new([&[DATA][..], &socket.to_be_bytes(), &ends, &packet.data].concat())
    }

    pub fn room(description: &serde_json::Value) -> Packet {
        frame(ROOM, 0, description.to_string().as_bytes())
    }

    pub fn accept(socket: SocketId, port: u16, from: SocketAddrV4) -> Packet {
        frame(ACCEPT, socket, &ends(port, Some(from.into())))
    }

    /// `new_lane` is set if the proxy has moved the socket out of the lane that the page asked for.
    pub fn opened(socket: SocketId, is_stream: bool, new_lane: Option<u8>) -> Packet {
        frame(OPENED, socket, &[&[is_stream.into()], new_lane.as_slice()].concat())
    }

    pub fn close(socket: SocketId, reason: &Reason) -> Packet {
        frame(CLOSE, socket, reason.explained().as_bytes())
    }

    pub fn credit(socket: SocketId, bytes: usize) -> Packet {
        frame(CREDIT, socket, &u32::try_from(bytes).unwrap_or(u32::MAX).to_be_bytes())
    }

    pub fn hello(resumed: bool, resume_timeout: Duration) -> Packet {
        let [a, b, c, d] =
            u32::try_from(resume_timeout.as_millis()).unwrap_or(u32::MAX).to_be_bytes();
        frame(HELLO, 0, &[resumed.into(), a, b, c, d])
    }

    pub fn bye(reason: &Reason) -> Packet {
        frame(BYE, 0, reason.explained().as_bytes())
    }

    pub fn ping() -> Packet {
        frame(PING, 0, &[])
    }

    pub fn error(socket: SocketId, reason: &Reason) -> Packet {
        frame(ERROR, socket, reason.explained().as_bytes())
    }

    /// `ends` is the time since the Unix epoch.
    pub fn ban(reason: &str, ends: Duration) -> Packet {
        let until = u64::try_from(ends.as_millis()).ok();
        frame(BAN, 0, json!({"reason": reason, "until": until}).to_string().as_bytes())
    }

    pub fn offer(offer: &serde_json::Value) -> Packet {
        frame(OFFER, 0, offer.to_string().as_bytes())
    }

    pub fn sdp(number: u16, answer: &serde_json::Value) -> Packet {
        frame(SDP, number, answer.to_string().as_bytes())
    }

    pub(super) fn fragment(number: u16, index: u8, count: u8, part: &[u8]) -> Packet {
        Packet { reliable: false, ..frame(FRAGMENT, number, &[&[index, count], part].concat()) }
    }
}

/// Takes the [`ROOM_ENDS`] off the front. Neither port may be 0.
pub fn read_ends(bytes: &mut Bytes) -> Option<(u16, SocketAddrV4)> {
    let mut ends = bytes.get(..ROOM_ENDS)?;
    let (own, other) = (ends.get_u16(), SocketAddrV4::new(ends.get_u32().into(), ends.get_u16()));
    bytes.advance(ROOM_ENDS);
    (own != 0 && other.port() != 0).then_some((own, other))
}

fn ends(own: u16, other: Option<SocketAddr>) -> [u8; ROOM_ENDS] {
    let mut ends = [0; ROOM_ENDS];
    let mut rest = &mut ends[..];
    rest.put_u16(own);
    if let Some(SocketAddr::V4(other)) = other {
        rest.put_u32(other.ip().to_bits());
        rest.put_u16(other.port());
    }
    ends
}

fn read_ports(body: &[u8]) -> Option<BoundPorts> {
    let ((entries, rest), mut ports) = (body.as_chunks(), BoundPorts::default());
    for &[protocol, high, low] in entries {
        let list = [&mut ports.udp, &mut ports.tcp].into_iter().nth(protocol.into())?;
        list.push(u16::from_be_bytes([high, low]));
    }
    (rest.is_empty() && entries.len() <= BoundPorts::MAX).then_some(ports)
}

fn frame(kind: u8, socket: SocketId, body: &[u8]) -> Packet {
    let mut bytes = Vec::with_capacity(HEADER + body.len());
    bytes.put_u8(kind);
    bytes.put_u16(socket);
    bytes.put_slice(body);
    Packet { reliable: true, ..Packet::new(bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_that_is_cut_short_or_names_no_protocol_is_none() {
        let whole = Bytes::from_static(b"\x01\x01\x02\x01\x03\x1e\x61game");
        let open =
            OpenRequest { transport: Transport::Tcp, lane: 3, port: 7777, host: "game".into() };
        assert_eq!(MuxFrame::parse(whole.clone()), Some(MuxFrame::Open(258, open)));
        (0..7).for_each(|length| assert_eq!(MuxFrame::parse(whole.slice(..length)), None));
        assert_eq!(MuxFrame::parse(Bytes::from_static(b"\x01\0\x01\x02\0\0\x01a")), None);
        assert_eq!(MuxFrame::parse(Bytes::from_static(b"\x63\0\0")), Some(MuxFrame::Unknown));
    }
}
