//! Parses a frame down to its UDP or TCP payload. Checksums are ignored, because checksum offload
//! leaves them wrong in a capture made on the sender.

use std::net::SocketAddr;

use pnet::packet::ip::{IpNextHeaderProtocol as Protocol, IpNextHeaderProtocols as Protocols};
use pnet::packet::tcp::TcpPacket;
use pnet::packet::udp::UdpPacket;
use tollbridge_model::Transport;

use super::fragments::Fragments;
use super::ip::Payload;
use super::{CapturedPacket, Frame, Skipped, link};

/// A UDP datagram, or a TCP segment.
pub struct Segment<'a> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// The length of the payload as it was sent.
    pub length: usize,
    /// The captured part of the payload.
    pub data: &'a [u8],
    pub tcp: Option<Tcp>,
}

#[derive(Clone, Copy)]
pub struct Tcp {
    pub sequence: u32,
    pub acknowledgement: u32,
    pub flags: u8,
}

impl<'a> Segment<'a> {
    /// Returns `None` for a fragment that does not complete a datagram.
    pub fn of(frame: &Frame<'a>, fragments: &'a mut Fragments) -> Result<Option<Self>, Skipped> {
        let packet = link::ip_packet(frame.link_type, frame.data)?;
        let mut ip = Payload::of(packet, frame.cut).ok_or(Skipped::Broken)?;
        if let Some(place) = ip.fragment {
            // In IPv6, options may still stand between the fragment's header and the transport's.
            if ![Protocols::Udp, Protocols::Tcp, Protocols::Ipv6Opts].contains(&ip.protocol) {
                return Err(foreign(ip.protocol));
            }
            let Some(whole) = fragments.add(ip, place, frame.time) else { return Ok(None) };
            let whole = whole.after_extensions().filter(|it| it.fragment.is_none());
            ip = whole.ok_or(Skipped::Broken)?;
        }
        let segment = match ip.protocol {
            Protocols::Udp => Self::of_udp(ip),
            Protocols::Tcp => Self::of_tcp(ip),
            other => return Err(foreign(other)),
        };
        segment.ok_or(Skipped::Broken).map(Some)
    }

    /// Returns the whole payload as one packet.
    pub fn packet(&self, frame: &Frame) -> CapturedPacket<'a> {
        let Self { source, destination, length, data, tcp } = *self;
        CapturedPacket {
            frame: frame.number,
            time: frame.time,
            source,
            destination,
            length,
            data,
            transport: if tcp.is_some() { Transport::Tcp } else { Transport::Udp },
            from: None,
            text: false,
            framing: [&[], &[]],
            note: None,
            introduction: None,
            request: None,
        }
    }

    fn of_udp(ip: Payload<'a>) -> Option<Self> {
        let (udp, header) = (UdpPacket::new(ip.data)?, UdpPacket::minimum_packet_size());
        let end = Some(udp.get_length().into()).filter(|end| (header..=ip.length).contains(end))?;
        Some(Self {
            source: SocketAddr::new(ip.source, udp.get_source()),
            destination: SocketAddr::new(ip.destination, udp.get_destination()),
            length: end - header,
            data: &ip.data[header..end.min(ip.data.len())],
            tcp: None,
        })
    }

    fn of_tcp(ip: Payload<'a>) -> Option<Self> {
        let tcp = TcpPacket::new(ip.data)?;
        let header = usize::from(tcp.get_data_offset()) * 4;
        (TcpPacket::minimum_packet_size()..=ip.length).contains(&header).then(|| Self {
            source: SocketAddr::new(ip.source, tcp.get_source()),
            destination: SocketAddr::new(ip.destination, tcp.get_destination()),
            length: ip.length - header,
            data: ip.data.get(header..).unwrap_or_default(),
            tcp: Some(Tcp {
                sequence: tcp.get_sequence(),
                acknowledgement: tcp.get_acknowledgement(),
                flags: tcp.get_flags(),
            }),
        })
    }
}

impl Tcp {
    pub fn has(self, any_of: u8) -> bool {
        self.flags & any_of != 0
    }
}

fn foreign(protocol: Protocol) -> Skipped {
    match protocol {
        Protocols::Icmp | Protocols::Icmpv6 => Skipped::Icmp,
        _ => Skipped::Other,
    }
}
