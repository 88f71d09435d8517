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
        match packet.first()? >> 4 {
            4 => Self::of_ipv4(packet, cut),
            6 => Self::of_ipv6(packet, cut),
            _ => None,
        }
    }

    fn of_ipv4(packet: &'a [u8], cut: usize) -> Option<Self> {
        let header = Ipv4Packet::new(packet)?;
        let header_length = usize::from(header.get_header_length()) * 4;
        if header_length < Ipv4Packet::minimum_packet_size() {
            return None;
        }
        let length = match header.get_total_length() {
            // With segmentation offload, the network card fills in the length after the capture.
            0 => packet.len() + cut.min(LARGEST_PACKET),
            length => length.into(),
        };
        let whole = Self {
            source: header.get_source().into(),
            destination: header.get_destination().into(),
            protocol: header.get_next_level_protocol(),
            length,
            data: packet,
            fragment: FragmentHeader::of(
                header.get_identification().into(),
                usize::from(header.get_fragment_offset()) * 8,
                header.get_flags() & Ipv4Flags::MoreFragments == 0,
            ),
        };
        whole.after(header_length)
    }

    fn of_ipv6(packet: &'a [u8], cut: usize) -> Option<Self> {
        let (header, header_length) = (Ipv6Packet::new(packet)?, Ipv6Packet::minimum_packet_size());
        let whole = Self {
            source: header.get_source().into(),
            destination: header.get_destination().into(),
            protocol: header.get_next_header(),
            length: match header.get_payload_length() {
                // As with IPv4.
                0 => packet.len() + cut.min(LARGEST_PACKET),
                length => header_length + usize::from(length),
            },
            data: packet,
            fragment: None,
        };
        whole.after(header_length)?.after_extensions()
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
