//! Picks the UDP datagrams out of frames, and counts the rest.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use pnet::packet::ip::{IpNextHeaderProtocol as Protocol, IpNextHeaderProtocols as Protocols};
use pnet::packet::udp::UdpPacket;

use super::fragments::Fragments;
use super::ip::Payload;
use super::{Frame, link};

#[derive(Default)]
pub struct Datagrams {
    fragments: Fragments,
    skipped: BTreeMap<Skipped, u64>,
}

/// Checksums are not looked at: a capture made on the sender has them unfinished.
pub struct Datagram<'a> {
    /// The number and time of its frame, or of the fragment that completed it.
    pub frame: u64,
    pub time: Duration,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// Of the payload that was sent.
    pub length: usize,
    /// What was saved of it.
    pub data: &'a [u8],
}

/// What a frame held, if not a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skipped {
    Tcp,
    Icmp,
    Arp,
    Other,
    Broken,
    Fragment,
    LinkType(u16),
}

impl Datagrams {
    pub fn find<'a>(&'a mut self, frame: &Frame<'a>) -> Option<Datagram<'a>> {
        unwrap(frame, &mut self.fragments).unwrap_or_else(|kind| {
            *self.skipped.entry(kind).or_default() += 1;
            None
        })
    }

    /// How many frames of each kind have come to nothing.
    pub fn skipped(mut self) -> BTreeMap<Skipped, u64> {
        if self.fragments.unjoined > 0 {
            self.skipped.insert(Skipped::Fragment, self.fragments.unjoined);
        }
        self.skipped
    }
}

impl Datagram<'_> {
    pub fn is_cut(&self) -> bool {
        self.data.len() < self.length
    }
}

/// Nothing for a fragment that completes no datagram.
fn unwrap<'a>(
    frame: &Frame<'a>,
    fragments: &'a mut Fragments,
) -> Result<Option<Datagram<'a>>, Skipped> {
    let packet = link::ip_packet(frame.link_type, frame.data)?;
    let mut ip = Payload::of(packet).ok_or(Skipped::Broken)?;
    if let Some(place) = ip.fragment {
        // In IPv6, options may still stand between the fragment's header and UDP's.
        if ip.protocol != Protocols::Ipv6Opts {
            require_udp(ip.protocol)?;
        }
        let Some(whole) = fragments.add(ip, place, frame.time) else { return Ok(None) };
        ip = whole.after_extensions().filter(|it| it.fragment.is_none()).ok_or(Skipped::Broken)?;
    }
    require_udp(ip.protocol)?;

    let (udp, header) = (UdpPacket::new(ip.data), UdpPacket::minimum_packet_size());
    let fits = |udp: &UdpPacket| (header..=ip.length).contains(&udp.get_length().into());
    let udp = udp.filter(fits).ok_or(Skipped::Broken)?;
    let end = usize::from(udp.get_length());
    Ok(Some(Datagram {
        frame: frame.number,
        time: frame.time,
        source: SocketAddr::new(ip.source, udp.get_source()),
        destination: SocketAddr::new(ip.destination, udp.get_destination()),
        length: end - header,
        data: &ip.data[header..end.min(ip.data.len())],
    }))
}

fn require_udp(protocol: Protocol) -> Result<(), Skipped> {
    match protocol {
        Protocols::Udp => Ok(()),
        Protocols::Tcp => Err(Skipped::Tcp),
        Protocols::Icmp | Protocols::Icmpv6 => Err(Skipped::Icmp),
        _ => Err(Skipped::Other),
    }
}

/// As it reads after a count.
impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp => f.write_str("TCP"),
            Self::Icmp => f.write_str("ICMP"),
            Self::Arp => f.write_str("ARP"),
            Self::Other => f.write_str("of other protocols"),
            Self::Broken => f.write_str("with broken or cut headers"),
            Self::Fragment => f.write_str("with fragments that were never completed"),
            Self::LinkType(number) => write!(f, "of the unknown link type {number}"),
        }
    }
}
