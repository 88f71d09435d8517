//! The PROXY protocol, versions 1 and 2: a header that names the client before the client's bytes.

use std::net::{IpAddr, SocketAddr};

use ppp::{PartialResult, v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::bind::unmapped;
use crate::model::{Reason, Transport};
use crate::net::ProxyVersion;

/// The longest header of each version. The first is the protocol's own bound.
const MAX_V1: usize = 107;
const MAX_V2: usize = 4 << 10;
/// A version 2 header up to its length, and the byte there that means `LOCAL`.
const FIXED_V2: usize = 16;
const LOCAL: u8 = 0x20;
/// The magic number, two IPv6 addresses and two ports.
const SIMPLE_LENGTH: usize = 38;
const SIMPLE_MAGIC: [u8; 2] = [0x56, 0xec];
/// How many bytes are peeked at a time, which is enough for a usual header.
const PEEK: usize = 256;

pub struct ProxyHeader {
    pub length: usize,
    /// `None` if the connection is the front end's own, as in a health check.
    pub client: Option<SocketAddr>,
}

pub enum HeaderParseError {
    Short,
    Bad,
}

/// Reads a header of either version from the stream, and no byte beyond it. The error is `None` if
/// the peer closed without sending anything, as a port probe does.
pub async fn read(stream: &mut TcpStream) -> Result<ProxyHeader, Option<Reason>> {
    let mut bytes = Vec::new();
    loop {
        let taken = bytes.len();
        bytes.resize(taken + PEEK, 0);
        match stream.peek(&mut bytes[taken..]).await {
            Ok(seen @ 1..) => bytes.truncate(taken + seen),
            _ => return Err((taken > 0).then_some(Reason::ProxyHeader)),
        }
        let header = match parse(&bytes) {
            Ok(header) if header.length <= MAX_V2 => Some(header),
            Err(HeaderParseError::Short) if bytes.len() < MAX_V2 => None,
            _ => return Err(Some(Reason::ProxyHeader)),
        };
        let end = header.as_ref().map_or(bytes.len(), |header| header.length);
        stream.read_exact(&mut bytes[taken..end]).await.map_err(|_| Reason::ProxyHeader)?;
        if let Some(header) = header {
            return Ok(header);
        }
    }
}

/// The header of Cloudflare's Simple Proxy Protocol that a datagram starts with, and its client.
/// Every reply has to start with the same header.
pub fn simple_of_datagram(data: &[u8]) -> Option<(&[u8], SocketAddr)> {
    let header = data.get(..SIMPLE_LENGTH)?;
    let (ip, rest) = header.strip_prefix(&SIMPLE_MAGIC)?.split_first_chunk::<16>()?;
    let port = u16::from_be_bytes(*rest[16..].first_chunk()?);
    Some((header, unmapped((*ip, port).into())))
}

/// Whether a server might take these bytes for the start of a header.
pub fn has_signature(data: &[u8]) -> bool {
    data.starts_with(b"PROXY") || data.starts_with(v2::PROTOCOL_PREFIX)
}

/// Parses the header at the start of a stream or a datagram. Version 1 does not define UDP, but
/// nginx sends it there.
pub fn parse(bytes: &[u8]) -> Result<ProxyHeader, HeaderParseError> {
    if bytes.starts_with(b"P") { parse_v1(bytes) } else { parse_v2(bytes) }
}

fn parse_v1(bytes: &[u8]) -> Result<ProxyHeader, HeaderParseError> {
    let is_plausible = bytes.iter().zip(b"PROXY ").all(|(found, wanted)| found == wanted);
    let line = match bytes.iter().take(MAX_V1).position(|&byte| byte == b'\n') {
        Some(end) => &bytes[..=end],
        None if is_plausible && bytes.len() < MAX_V1 => return Err(HeaderParseError::Short),
        None => return Err(HeaderParseError::Bad),
    };
    let words = line.strip_suffix(b"\r\n").filter(|words| !words.contains(&b'\r'));
    let client = match words.ok_or(HeaderParseError::Bad)? {
        words if words == b"PROXY UNKNOWN" || words.starts_with(b"PROXY UNKNOWN ") => None,
        words => Some(source_v1(words).ok_or(HeaderParseError::Bad)?),
    };
    Ok(ProxyHeader { length: line.len(), client: client.map(unmapped) })
}

/// The family is the source's alone. When nginx has learnt of its client from another front end,
/// it writes its own address as the destination, in whichever family that is.
fn source_v1(words: &[u8]) -> Option<SocketAddr> {
    let words: Vec<_> = str::from_utf8(words).ok()?.split(' ').collect();
    let ["PROXY", family, source, destination, source_port, destination_port] = words[..] else {
        return None;
    };
    let port = |text: &str| text.parse::<u16>().ok().filter(|port| port.to_string() == text);
    let source: IpAddr = source.parse().ok()?;
    let is_valid = family == if source.is_ipv4() { v1::TCP4 } else { v1::TCP6 }
        && destination.parse::<IpAddr>().is_ok()
        && port(destination_port).is_some();
    is_valid.then_some((source, port(source_port)?).into())
}

fn parse_v2(bytes: &[u8]) -> Result<ProxyHeader, HeaderParseError> {
    // The family of a `LOCAL` header must be ignored, but ppp checks the length against it.
    if let Some(&[ref signature @ .., LOCAL, _, high, low]) = bytes.first_chunk::<FIXED_V2>()
        && signature == v2::PROTOCOL_PREFIX
    {
        let length = FIXED_V2 + usize::from(u16::from_be_bytes([high, low]));
        let header = bytes.get(..length).map(|_| ProxyHeader { length, client: None });
        return header.ok_or(HeaderParseError::Short);
    }
    let convert = |error: v2::ParseError| {
        if error.is_incomplete() { HeaderParseError::Short } else { HeaderParseError::Bad }
    };
    let header = v2::Header::try_from(bytes).map_err(convert)?;
    let client = match header.addresses {
        _ if header.protocol == v2::Protocol::Unspecified => None,
        v2::Addresses::IPv4(it) => Some((it.source_address, it.source_port).into()),
        v2::Addresses::IPv6(it) => Some((it.source_address, it.source_port).into()),
        v2::Addresses::Unspecified | v2::Addresses::Unix(_) => None,
    };
    Ok(ProxyHeader { length: header.len(), client: client.map(unmapped) })
}

/// A header has one family for both addresses, so IPv4 beside IPv6 is written as IPv4-mapped.
pub fn write(
    version: ProxyVersion,
    over: Transport,
    client: SocketAddr,
    to: SocketAddr,
) -> Vec<u8> {
    let mapped = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) if client.is_ipv4() != to.is_ipv4() => {
            (ip.to_ipv6_mapped(), address.port()).into()
        }
        _ => address,
    };
    let ends = (mapped(client), mapped(to));
    let protocol = match (version, over) {
        (_, Transport::Udp) => v2::Protocol::Datagram,
        (ProxyVersion::V2 | ProxyVersion::V2Once, _) => v2::Protocol::Stream,
        (ProxyVersion::V1, _) => return write_v1(ends).into(),
    };
    let builder =
        v2::Builder::with_addresses(v2::Version::Two | v2::Command::Proxy, protocol, ends);
    builder.build().expect("two addresses fit in a header")
}

/// ppp ends an IPv4-mapped address in dotted form, and version 1 has only hex for IPv6.
fn write_v1((client, to): (SocketAddr, SocketAddr)) -> String {
    let text = |address: SocketAddr| match address.ip() {
        IpAddr::V6(ip) if let [0, 0, 0, 0, 0, 0xffff, high, low] = ip.segments() => {
            format!("::ffff:{high:x}:{low:x}")
        }
        ip => ip.to_string(),
    };
    let family = if client.is_ipv4() { v1::TCP4 } else { v1::TCP6 };
    format!("PROXY {family} {} {} {} {}\r\n", text(client), text(to), client.port(), to.port())
}
