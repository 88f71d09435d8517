//! Finds the client's address in `X-Forwarded-For` and similar headers.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use crate::net::Addresses;

pub struct Forwarded<'a> {
    pub client: SocketAddr,
    /// How many entries were trusted.
    pub hops: usize,
    /// What a trusted hop wrote in place of an address. That hop is then the client.
    pub unreadable: Option<&'a [u8]>,
}

/// Walks the `lines` of `client_ip_header` from the right. Each front end appends its own peer, so
/// an entry is trusted only if the hop to its right is. The first untrusted address is the client.
pub fn forwarded_client<'a>(
    addresses: &Addresses,
    peer: SocketAddr,
    lines: impl DoubleEndedIterator<Item = &'a [u8]>,
) -> Forwarded<'a> {
    let has_parameters = addresses.client_ip_header() == "forwarded";
    let mut entries = lines.rev().flat_map(|line| split_from_right(line, b','));
    let mut found = Forwarded { client: peer, hops: 0, unreadable: None };
    while addresses.trusts(found.client.ip())
        && let Some(entry) = entries.next()
    {
        let node = if has_parameters { for_parameter(entry) } else { Some(entry) };
        let Some((ip, port)) = node.and_then(parse) else {
            return Forwarded { unreadable: Some(entry), ..found };
        };
        found.client = SocketAddr::new(ip.to_canonical(), port.unwrap_or(peer.port()));
        found.hops += 1;
    }
    found
}

/// Splits outside quotes. It starts from the right, so that a quote which the client has left open
/// cannot swallow what a front end has appended.
fn split_from_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let (text, mut is_quoted) = (rest?, false);
        let at = (0..text.len()).rev().find(|&at| {
            if text[at] == b'"' && !(is_quoted && text[..at].ends_with(b"\\")) {
                is_quoted = !is_quoted;
            }
            text[at] == separator && !is_quoted
        });
        rest = at.map(|at| &text[..at]);
        Some(text[at.map_or(0, |at| at + 1)..].trim_ascii())
    })
}

/// The `for` parameter of a `Forwarded` element (RFC 7239), which may have only one.
fn for_parameter(element: &[u8]) -> Option<&[u8]> {
    let mut values = split_from_right(element, b';').filter_map(|pair| {
        let (name, value) = pair.split_first_chunk::<4>()?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    });
    values.next().filter(|_| values.next().is_none())
}

fn parse(node: &[u8]) -> Option<(IpAddr, Option<u16>)> {
    let text = str::from_utf8(node).ok()?;
    let text = text.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(text);
    if let Some(ip) = parse_ip(text) {
        return Some((ip, None));
    }
    let (host, port) = text.rsplit_once(':')?;
    // RFC 7239 lets a front end hide the port behind a name.
    let port = if port.starts_with('_') { None } else { Some(port.parse().ok()?) };
    Some((parse_ip(host)?, port))
}

/// IPv6 may be in brackets, and may have a zone, which means nothing on this host.
fn parse_ip(text: &str) -> Option<IpAddr> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    match bare.split_once('%') {
        Some((ip, zone)) if !zone.contains(':') => ip.parse::<Ipv6Addr>().ok().map(Into::into),
        _ => bare.parse().ok(),
    }
}
