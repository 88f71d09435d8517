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

/// The whole payload of a UDP datagram or a TCP segment, and the segment's header.
pub type Segment<'a> = (CapturedPacket<'a>, Option<TcpPacket<'a>>);

/// Returns `None` for a fragment that does not complete a datagram.
pub fn parse<'a>(
    frame: &Frame<'a>,
    fragments: &'a mut Fragments,
) -> Result<Option<Segment<'a>>, Skipped> {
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
    let (ports, payload, tcp) = match ip.protocol {
        Protocols::Udp => {
            let udp = UdpPacket::new(ip.data).ok_or(Skipped::Broken)?;
            let payload = UdpPacket::minimum_packet_size()..udp.get_length().into();
            ([udp.get_source(), udp.get_destination()], payload, None)
        }
        Protocols::Tcp => {
            let tcp = TcpPacket::new(ip.data).ok_or(Skipped::Broken)?;
            let header = usize::from(tcp.get_data_offset()) * 4;
            if header < TcpPacket::minimum_packet_size() {
                return Err(Skipped::Broken);
            }
            ([tcp.get_source(), tcp.get_destination()], header..ip.length, Some(tcp))
        }
        other => return Err(foreign(other)),
    };
    if !(payload.start..=ip.length).contains(&payload.end) {
        return Err(Skipped::Broken);
    }
    let ends = [SocketAddr::new(ip.source, ports[0]), SocketAddr::new(ip.destination, ports[1])];
    let transport = if tcp.is_some() { Transport::Tcp } else { Transport::Udp };
    let data = ip.data.get(payload.start..payload.end.min(ip.data.len())).unwrap_or_default();
    let packet =
        CapturedPacket::new((frame.number, frame.time), ends, transport, data, payload.len());
    Ok(Some((packet, tcp)))
}

fn foreign(protocol: Protocol) -> Skipped {
    match protocol {
        Protocols::Icmp | Protocols::Icmpv6 => Skipped::Icmp,
        _ => Skipped::Other,
    }
}
