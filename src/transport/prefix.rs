//! The wire format of `prefix` routes, in which each packet on the client's link starts with its
//! server's IPv4 address and port, both big-endian. Sessions see only packets that have an address.

use std::net::SocketAddr;

use bytes::Buf;

use crate::model::Packet;

pub const LENGTH: usize = 6;

/// Moves the address from the packet's bytes to its `server`. A packet that is too short is left
/// with none.
pub fn strip(packet: &mut Packet) {
    if let Some(&[a, b, c, d, high, low]) = packet.data.first_chunk() {
        packet.server = Some(([a, b, c, d], u16::from_be_bytes([high, low])).into());
        packet.data.advance(LENGTH);
    }
}

/// A sender that has no IPv4 address is given as zeros.
pub fn add(packet: &mut Packet) {
    let (address, port) = match packet.server {
        Some(SocketAddr::V4(server)) => (server.ip().octets(), server.port()),
        _ => ([0; 4], 0),
    };
    packet.data = [&address[..], &port.to_be_bytes(), &packet.data].concat().into();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_big_endian_and_may_be_all_there_is() {
        let wire = [0x7f, 0, 0, 1, 0x1e, 0x61];
        let mut packet = Packet::copy_of(&wire);
        strip(&mut packet);
        assert_eq!((packet.server, packet.data.len()), ("127.0.0.1:7777".parse().ok(), 0));
        add(&mut packet);
        assert_eq!(packet.data, wire[..]);

        let mut short = Packet::copy_of(&wire[..5]);
        strip(&mut short);
        assert_eq!(short, Packet::copy_of(&wire[..5]));
    }
}
