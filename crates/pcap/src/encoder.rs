//! Writes pcapng blocks into memory, in the format that `docs/reference/capture.md` describes.

use std::fmt::Display;
use std::io::Write;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use pnet::packet::Packet;
use pnet::packet::ip::IpNextHeaderProtocols as Protocols;
use pnet::packet::ipv4::{self, Ipv4Flags, MutableIpv4Packet};
use pnet::packet::ipv6::MutableIpv6Packet;
use pnet::packet::tcp::{MutableTcpPacket, TcpFlags};
use pnet::packet::udp::MutableUdpPacket;
use pnet::util::{ipv4_checksum, ipv6_checksum};
use tollbridge_model::Direction;

use super::pcapng::{
    APPLICATION, BYTE_ORDER_MAGIC, COMMENT, DROPPED, ENHANCED_PACKET, INTERFACE, SECTION,
    STATISTICS, TIME_RESOLUTION,
};
use super::{ContentsComment, Frame, PacketComment, SessionComment, link};

const IPV4_HEADER: usize = 20;
const IPV6_HEADER: usize = 40;
const UDP_HEADER: usize = 8;
const TCP_HEADER: usize = 20;
const HOPS: u8 = 64;
const FITS: &str = "room was made for the header";

/// Appends blocks to a buffer. The caller writes the buffer to a file.
pub struct Encoder<'a>(pub &'a mut Vec<u8>);

/// A packet to be written to a capture.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// Since the Unix epoch.
    pub time: Duration,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub carrier: Carrier,
    pub payload: &'a [u8],
    pub note: Option<&'a PacketComment<'a>>,
    pub introduction: Option<&'a SessionComment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Udp,
    Tcp { sequence: u32, acknowledged: u32 },
}

impl Carrier {
    /// Numbers the next `length` bytes of a TCP stream. `sequences` has each sender's next number.
    pub fn next_tcp(sequences: &mut [u32; 2], from: Direction, length: usize) -> Self {
        let [sequence, acknowledged] = [from, from.reverse()].map(|it| sequences[it as usize]);
        sequences[from as usize] = sequence.wrapping_add(length as u32);
        Self::Tcp { sequence, acknowledged }
    }
}

impl Encoder<'_> {
    /// Writes the start of a file: a section header and one interface.
    pub fn head(&mut self) {
        self.block(SECTION, |this| {
            // Version 1.0 of pcapng, and a section of unknown length.
            this.words([BYTE_ORDER_MAGIC, 1, u32::MAX, u32::MAX]);
            this.text(COMMENT, "format=1");
            this.text(APPLICATION, concat!("tollbridge ", env!("CARGO_PKG_VERSION")));
        });
        self.block(INTERFACE, |this| {
            this.words([link::RAW_IP.into(), 0]);
            this.option(TIME_RESOLUTION, |out| out.push(9));
        });
    }

    /// Writes a packet as one frame, or as several if it is too large for one IP packet.
    pub fn packet(&mut self, entry: &Entry) {
        self.decoded_packet(entry, &ContentsComment::default());
    }

    /// As [`packet`](Self::packet), with `contents` on the packet's last frame.
    pub fn decoded_packet(&mut self, entry: &Entry, contents: &ContentsComment) {
        if contents.redacted {
            // The frame's checksum would otherwise tell of the payload.
            let payload = &vec![0; entry.payload.len()];
            return self.frames(&Entry { payload, ..*entry }, contents);
        }
        self.frames(entry, contents);
    }

    /// Writes how many packets a live capture has missed since it began.
    pub fn statistics(&mut self, time: Duration, missed: u64) {
        self.block(STATISTICS, |this| {
            this.interface_and_time(time);
            this.option(DROPPED, |out| out.extend(missed.to_le_bytes()));
        });
    }

    fn frames(&mut self, entry: &Entry, contents: &ContentsComment) {
        // IPv4 counts its own header in its length, and IPv6 does not.
        let [ip, transport] = entry.headers();
        let most = usize::from(u16::MAX) - transport - if ip == IPV4_HEADER { ip } else { 0 };
        let mut rest = *entry;
        let mut rest_note = entry.note.filter(|_| entry.payload.len() > most).cloned();
        while rest.payload.len() > most {
            let piece_note = rest_note.as_mut().map(|note| {
                let framing = [std::mem::take(&mut note.framing[0]), 0];
                PacketComment { framing, more: true, ..note.clone() }
            });
            let (piece, after) = rest.payload.split_at(most);
            let piece = Entry { payload: piece, note: piece_note.as_ref(), ..rest };
            self.frame(
                &piece,
                &ContentsComment { redacted: contents.redacted, ..Default::default() },
            );
            if let Carrier::Tcp { sequence, .. } = &mut rest.carrier {
                *sequence = sequence.wrapping_add(most as u32);
            }
            (rest.payload, rest.introduction) = (after, None);
        }
        self.frame(&Entry { note: rest_note.as_ref().or(entry.note), ..rest }, contents);
    }

    /// Writes a frame that was read from one of the proxy's own captures.
    pub fn copy(&mut self, frame: &Frame) {
        self.block(ENHANCED_PACKET, |this| {
            this.data(frame.time, [frame.data.len(); 2], |out| out.copy_from_slice(frame.data));
            frame.options.comments().for_each(|comment| this.text(COMMENT, comment));
        });
    }

    fn frame(&mut self, entry: &Entry, contents: &ContentsComment) {
        let headers = entry.headers().iter().sum::<usize>();
        let length = headers + entry.payload.len();
        let saved = if contents.redacted { headers } else { length };
        self.block(ENHANCED_PACKET, |this| {
            this.data(entry.time, [saved, length], |frame| entry.fill(frame));
            if let Some(note) = entry.note {
                this.text(COMMENT, note);
            }
            if let Some(introduction) = entry.introduction {
                this.text(COMMENT, introduction);
            }
            if let Some(contents) = contents.text() {
                this.text(COMMENT, contents);
            }
        });
    }

    /// Writes the part of a packet block that precedes its options. `fill` gets a zeroed frame of
    /// `length` bytes, of which the first `saved` are kept.
    fn data(&mut self, time: Duration, [saved, length]: [usize; 2], fill: impl FnOnce(&mut [u8])) {
        self.interface_and_time(time);
        self.words([saved as u32, length as u32]);
        let start = self.0.len();
        self.0.resize(start + length, 0);
        fill(&mut self.0[start..]);
        self.0.truncate(start + saved);
        self.0.resize(start + saved.next_multiple_of(4), 0);
    }

    fn interface_and_time(&mut self, time: Duration) {
        let nanos = time.as_nanos() as u64;
        self.words([0, (nanos >> 32) as u32, nanos as u32]);
    }

    fn block(&mut self, kind: u32, body: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        self.words([kind, 0]);
        body(self);
        // The zero ends the options.
        let length = (self.0.len() + 8 - start) as u32;
        self.words([0, length]);
        self.0[start + 4..][..4].copy_from_slice(&length.to_le_bytes());
    }

    fn text(&mut self, code: u16, text: impl Display) {
        self.option(code, |out| write!(out, "{text}").expect("a vector takes everything"));
    }

    /// Writes an option. Its length has 16 bits, so a longer value is truncated.
    fn option(&mut self, code: u16, value: impl FnOnce(&mut Vec<u8>)) {
        self.words([code.into()]);
        let start = self.0.len();
        value(self.0);
        let length = u16::try_from(self.0.len() - start).unwrap_or(u16::MAX);
        self.0.truncate(start + usize::from(length));
        self.0[start - 2..start].copy_from_slice(&length.to_le_bytes());
        self.0.resize(start + usize::from(length).next_multiple_of(4), 0);
    }

    fn words<const N: usize>(&mut self, words: [u32; N]) {
        self.0.extend_from_slice(words.map(u32::to_le_bytes).as_flattened());
    }
}

impl Entry<'_> {
    /// The lengths of the IP header and of the transport's.
    fn headers(&self) -> [usize; 2] {
        let is_ipv4 = self.source.is_ipv4() && self.destination.is_ipv4();
        let transport = if self.carrier == Carrier::Udp { UDP_HEADER } else { TCP_HEADER };
        [if is_ipv4 { IPV4_HEADER } else { IPV6_HEADER }, transport]
    }

    fn fill(&self, frame: &mut [u8]) {
        let (protocol, checksum_word) = match self.carrier {
            Carrier::Udp => (Protocols::Udp, 3),
            Carrier::Tcp { .. } => (Protocols::Tcp, 8),
        };
        let length = frame.len();
        frame[length - self.payload.len()..].copy_from_slice(self.payload);
        if let (IpAddr::V4(from), IpAddr::V4(to)) = (self.source.ip(), self.destination.ip()) {
            let (header, segment) = frame.split_at_mut(IPV4_HEADER);
            let mut ip = MutableIpv4Packet::new(header).expect(FITS);
            ip.set_version(4);
            ip.set_header_length(IPV4_HEADER as u8 / 4);
            ip.set_total_length(length as u16);
            ip.set_flags(Ipv4Flags::DontFragment);
            ip.set_ttl(HOPS);
            ip.set_next_level_protocol(protocol);
            ip.set_source(from);
            ip.set_destination(to);
            ip.set_checksum(ipv4::checksum(&ip.to_immutable()));
            self.fill_transport(segment, |segment| match self.carrier {
                // The UDP checksum is optional over IPv4, and leaving it out saves reading the
                // payload.
                Carrier::Udp => 0,
                _ => ipv4_checksum(segment, checksum_word, &[], &from, &to, protocol),
            });
        } else {
            let (header, segment) = frame.split_at_mut(IPV6_HEADER);
            let [from, to] = [self.source, self.destination].map(as_ipv6);
            let mut ip = MutableIpv6Packet::new(header).expect(FITS);
            ip.set_version(6);
            ip.set_payload_length(segment.len() as u16);
            ip.set_next_header(protocol);
            ip.set_hop_limit(HOPS);
            ip.set_source(from);
            ip.set_destination(to);
            self.fill_transport(segment, |segment| {
                match ipv6_checksum(segment, checksum_word, &[], &from, &to, protocol) {
                    0 if self.carrier == Carrier::Udp => u16::MAX,
                    sum => sum,
                }
            });
        }
    }

    fn fill_transport(&self, segment: &mut [u8], checksum: impl FnOnce(&[u8]) -> u16) {
        let (from, to, length) = (self.source.port(), self.destination.port(), segment.len());
        if let Carrier::Tcp { sequence, acknowledged } = self.carrier {
            let mut tcp = MutableTcpPacket::new(segment).expect(FITS);
            tcp.set_source(from);
            tcp.set_destination(to);
            tcp.set_sequence(sequence);
            tcp.set_acknowledgement(acknowledged);
            tcp.set_data_offset(TCP_HEADER as u8 / 4);
            tcp.set_flags(TcpFlags::ACK | TcpFlags::PSH);
            tcp.set_window(u16::MAX);
            tcp.set_checksum(checksum(tcp.packet()));
        } else {
            let mut udp = MutableUdpPacket::new(segment).expect(FITS);
            udp.set_source(from);
            udp.set_destination(to);
            udp.set_length(length as u16);
            udp.set_checksum(checksum(udp.packet()));
        }
    }
}

fn as_ipv6(address: SocketAddr) -> Ipv6Addr {
    match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}
