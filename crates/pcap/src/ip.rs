//! Reads IPv4 and IPv6 headers, up to the transport's header or to a fragment.

use std::net::IpAddr;

use pnet::packet::ip::{IpNextHeaderProtocol as Protocol, IpNextHeaderProtocols as Protocols};
use pnet::packet::ipv4::{Ipv4Flags, Ipv4Packet};
use pnet::packet::ipv6::{ExtensionPacket, FragmentPacket, Ipv6Packet};

use super::LARGEST_PACKET;

/// The part of an IP packet after the headers that have been parsed.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: Protocol,
    /// The length according to the headers.
    pub length: usize,
    /// The captured bytes, without link-layer padding.
    pub data: &'a [u8],
    pub fragment: Option<FragmentHeader>,
}

#[derive(Clone, Copy)]
pub struct FragmentHeader {
    pub id: u32,
    /// In bytes, and a multiple of 8.
    pub offset: usize,
    pub is_last: bool,
}

impl<'a> Payload<'a> {
    /// Returns `None` if a header is invalid or truncated. The capture lacks the last `cut` bytes.
    pub fn of(packet: &'a [u8], cut: usize) -> Option<Self> {
        // With segmentation offload, a length is 0: the network card fills it in after the capture.
        let offloaded = packet.len() + cut.min(LARGEST_PACKET);
        match packet.first()? >> 4 {
            4 => {
                let ip = Ipv4Packet::new(packet)?;
                let header = usize::from(ip.get_header_length()) * 4;
                let length = usize::from(ip.get_total_length());
                let whole = Self {
                    source: ip.get_source().into(),
                    destination: ip.get_destination().into(),
                    protocol: ip.get_next_level_protocol(),
                    length: if length == 0 { offloaded } else { length },
                    data: packet,
                    fragment: FragmentHeader::of(
                        ip.get_identification().into(),
                        usize::from(ip.get_fragment_offset()) * 8,
                        ip.get_flags() & Ipv4Flags::MoreFragments == 0,
                    ),
                };
                whole.after(header).filter(|_| header >= Ipv4Packet::minimum_packet_size())
            }
            6 => {
                let (ip, header) = (Ipv6Packet::new(packet)?, Ipv6Packet::minimum_packet_size());
                let length = usize::from(ip.get_payload_length());
                let whole = Self {
                    source: ip.get_source().into(),
                    destination: ip.get_destination().into(),
                    protocol: ip.get_next_header(),
                    length: if length == 0 { offloaded } else { header + length },
                    data: packet,
                    fragment: None,
                };
                whole.after(header)?.after_extensions()
            }
            _ => None,
        }
    }

    /// Skips IPv6 extension headers. It stops at a fragment header, because the headers after that
    /// are part of the fragmented data.
    pub fn after_extensions(mut self) -> Option<Self> {
        while self.fragment.is_none() {
            let unit = match self.protocol {
                Protocols::Hopopt | Protocols::Ipv6Route | Protocols::Ipv6Opts => 8,
                Protocols::Ah => 4,
                Protocols::Ipv6Frag => {
                    let header = FragmentPacket::new(self.data)?;
                    let place = header.get_fragment_offset_with_flags();
                    self.fragment =
                        FragmentHeader::of(header.get_id(), (place & !7).into(), place & 1 == 0);
                    0
                }
                _ => break,
            };
            let header = ExtensionPacket::new(self.data)?;
            self.protocol = header.get_next_header();
            self = self.after(8 + usize::from(header.get_hdr_ext_len()) * unit)?;
        }
        Some(self)
    }

    fn after(self, header: usize) -> Option<Self> {
        let data = self.data.get(header..self.length.min(self.data.len()))?;
        Some(Self { length: self.length - header, data, ..self })
    }
}

impl FragmentHeader {
    fn of(id: u32, offset: usize, is_last: bool) -> Option<Self> {
        (offset > 0 || !is_last).then_some(Self { id, offset, is_last })
    }
}
