//! Finds the IP packet in a frame.

use pnet::packet::ethernet::{EtherType, EtherTypes, EthernetPacket};
use pnet::packet::sll::SLLPacket;
use pnet::packet::sll2::SLL2Packet;
use pnet::packet::vlan::VlanPacket;

use super::Skipped;

const BSD_LOOPBACK: u16 = 0;
const ETHERNET: u16 = 1;
pub const RAW_IP: u16 = 101;
/// Some systems write their own number for raw IP, 12 or 14, in place of the portable 101.
const RAW: [u16; 5] = [12, 14, RAW_IP, 228, 229];
const OPENBSD_LOOPBACK: u16 = 108;
const LINUX_COOKED: u16 = 113;
const LINUX_COOKED_2: u16 = 276;

/// `AF_INET`, and `AF_INET6` on Linux, Windows, NetBSD, FreeBSD and macOS.
const IP_FAMILIES: [u8; 6] = [2, 10, 23, 24, 28, 30];

pub fn ip_packet(link_type: u16, frame: &[u8]) -> Result<&[u8], Skipped> {
    let (ether_type, header) = match link_type {
        ETHERNET => (EthernetPacket::new(frame).map(|it| it.get_ethertype()), 14),
        LINUX_COOKED => (SLLPacket::new(frame).map(|it| it.get_protocol()), 16),
        LINUX_COOKED_2 => (SLL2Packet::new(frame).map(|it| it.get_protocol_type()), 20),
        BSD_LOOPBACK | OPENBSD_LOOPBACK => return behind_family(frame),
        raw if RAW.contains(&raw) => return Ok(frame),
        unknown => return Err(Skipped::LinkType(unknown)),
    };
    let (ether_type, rest) = ether_type.zip(frame.get(header..)).ok_or(Skipped::Broken)?;
    behind_tags(ether_type, rest)
}

fn behind_tags(mut ether_type: EtherType, mut rest: &[u8]) -> Result<&[u8], Skipped> {
    loop {
        match ether_type {
            EtherTypes::Ipv4 | EtherTypes::Ipv6 => return Ok(rest),
            EtherTypes::Vlan | EtherTypes::PBridge | EtherTypes::QinQ => {
                ether_type = VlanPacket::new(rest).ok_or(Skipped::Broken)?.get_ethertype();
                rest = &rest[VlanPacket::minimum_packet_size()..];
            }
            EtherTypes::Arp => return Err(Skipped::Arp),
            _ => return Err(Skipped::Other),
        }
    }
}

/// The family is in the byte order of the machine that captured, which need not be the file's.
fn behind_family(frame: &[u8]) -> Result<&[u8], Skipped> {
    match frame.split_first_chunk().ok_or(Skipped::Broken)? {
        ([family, 0, 0, 0] | [0, 0, 0, family], rest) if IP_FAMILIES.contains(family) => Ok(rest),
        _ => Err(Skipped::Other),
    }
}
