//! Writes captures byte by byte, with none of the code that reads them.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use flate2::{Compression, write::GzEncoder};

pub const UDP: u8 = 17;
pub const ETHERNET: u16 = 1;
pub const RAW: u16 = 101;

#[derive(Clone, Copy, Debug)]
pub enum Order {
    Little,
    Big,
}

/// An IP packet. Addresses have ports.
pub fn datagram(from: &str, to: &str, payload: &[u8]) -> Vec<u8> {
    ip(from, to, UDP, &udp(from, to, payload))
}

/// With a wrong checksum, like that of `ip`.
pub fn udp(from: &str, to: &str, payload: &[u8]) -> Vec<u8> {
    let header = [address(from).port(), address(to).port(), 8 + payload.len() as u16, 0xbad];
    [header.map(u16::to_be_bytes).as_flattened(), payload].concat()
}

pub fn ip(from: &str, to: &str, protocol: u8, body: &[u8]) -> Vec<u8> {
    let length = |header: u16| (header + body.len() as u16).to_be_bytes();
    match (address(from).ip(), address(to).ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let middle = [0, 0, 0, 0, 64, protocol, 0xb, 0xad];
            [&[0x45, 0][..], &length(20), &middle, &from.octets(), &to.octets(), body].concat()
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            [&[0x60, 0, 0, 0][..], &length(0), &[protocol, 64], &from.octets(), &to.octets(), body]
                .concat()
        }
        _ => panic!("{from} and {to} are of different families"),
    }
}

/// `body` as IP packets of `size` bytes of it each.
pub fn fragments(ends: [&str; 2], id: u16, protocol: u8, body: &[u8], size: usize) -> Vec<Vec<u8>> {
    let [from, to] = ends;
    let fragment = |(index, piece): (usize, &[u8])| {
        let (offset, more) = ((index * size) as u16, u16::from((index + 1) * size < body.len()));
        if address(from).is_ipv6() {
            let header = [u16::from(protocol) << 8, offset | more, 0, id].map(u16::to_be_bytes);
            return ip(from, to, 44, &[header.as_flattened(), piece].concat());
        }
        let mut packet = ip(from, to, protocol, piece);
        let fields = [id, (more << 13) | (offset / 8)].map(u16::to_be_bytes);
        packet[4..8].copy_from_slice(fields.as_flattened());
        packet
    };
    body.chunks(size).enumerate().map(fragment).collect()
}

pub fn ether_type(packet: &[u8]) -> [u8; 2] {
    if packet[0] >> 4 == 4 { [0x08, 0x00] } else { [0x86, 0xdd] }
}

/// Padded, as on the wire.
pub fn ethernet(tags: &[u16], packet: &[u8]) -> Vec<u8> {
    let tags: Vec<u8> = tags.iter().flat_map(|&tag| [tag, 7]).flat_map(u16::to_be_bytes).collect();
    let mut frame = [&[2; 12][..], &tags, &ether_type(packet), packet].concat();
    frame.resize(frame.len().max(60), 0xee);
    frame
}

pub fn gzip(file: &[u8]) -> Vec<u8> {
    let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
    zipped.write_all(file).unwrap();
    zipped.finish().unwrap()
}

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

impl Order {
    pub fn pcap_header(self, nanos: bool, link_type: u16) -> Vec<u8> {
        let magic = if nanos { 0xa1b2_3c4d } else { 0xa1b2_c3d4 };
        let rest = self.words(&[0, 0, 262_144, link_type.into()]);
        [self.words(&[magic]), self.halves(&[2, 4]), rest].concat()
    }

    pub fn pcap_record(self, nanos: bool, time: Duration, frame: &[u8]) -> Vec<u8> {
        let ticks = if nanos { time.subsec_nanos() } else { time.subsec_micros() };
        let length = frame.len() as u32;
        [&self.words(&[time.as_secs() as u32, ticks, length, length]), frame].concat()
    }

    pub fn section(self) -> Vec<u8> {
        let fields = [self.words(&[0x1a2b_3c4d]), self.halves(&[1, 0]), vec![0xff; 8]].concat();
        self.block(0x0a0d_0d0a, &[fields, self.options(&[(4, b"not UTF-8: \xff")])].concat())
    }

    pub fn interface(self, link_type: u16, snapshot: u32, options: &[(u16, &[u8])]) -> Vec<u8> {
        let fields = [self.halves(&[link_type, 0]), self.words(&[snapshot]), self.options(options)];
        self.block(1, &fields.concat())
    }

    pub fn enhanced(self, interface: u32, ticks: u64, frame: &[u8]) -> Vec<u8> {
        self.commented(interface, ticks, frame, "a comment")
    }

    pub fn commented(self, interface: u32, ticks: u64, frame: &[u8], comment: &str) -> Vec<u8> {
        let length = frame.len() as u32;
        let fields = self.words(&[interface, (ticks >> 32) as u32, ticks as u32, length, length]);
        self.block(6, &[fields, padded(frame), self.options(&[(1, comment.as_bytes())])].concat())
    }

    pub fn simple(self, length: usize, saved: &[u8]) -> Vec<u8> {
        self.block(3, &[&self.words(&[length as u32]), saved].concat())
    }

    pub fn block(self, kind: u32, body: &[u8]) -> Vec<u8> {
        let length = 12 + padded(body).len() as u32;
        [self.words(&[kind, length]), padded(body), self.words(&[length])].concat()
    }

    fn options(self, options: &[(u16, &[u8])]) -> Vec<u8> {
        let option = |&(code, value): &(u16, &[u8])| {
            [self.halves(&[code, value.len() as u16]), padded(value)]
        };
        options.iter().flat_map(option).flatten().chain([0; 4]).collect()
    }

    pub fn words(self, words: &[u32]) -> Vec<u8> {
        let bytes = if matches!(self, Self::Big) { u32::to_be_bytes } else { u32::to_le_bytes };
        words.iter().copied().flat_map(bytes).collect()
    }

    fn halves(self, halves: &[u16]) -> Vec<u8> {
        let bytes = if matches!(self, Self::Big) { u16::to_be_bytes } else { u16::to_le_bytes };
        halves.iter().copied().flat_map(bytes).collect()
    }
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    let mut padded = bytes.to_vec();
    padded.resize(bytes.len().next_multiple_of(4), 0);
    padded
}
