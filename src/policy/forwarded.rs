//! Who a request is from, when it has come through front ends.

use std::net::{IpAddr, SocketAddr};

use crate::config::Addresses;

/// Each front end appends its own peer to `X-Forwarded-For`, whose `lines` these are. So an entry
/// is as good as the hop to its right, and all left of the first stranger is that stranger's word.
pub fn forwarded_client<'a>(
    addresses: &Addresses,
    peer: SocketAddr,
    lines: impl DoubleEndedIterator<Item = &'a [u8]>,
) -> SocketAddr {
    let mut entries = lines.flat_map(|line| line.split(|&byte| byte == b',')).rev();
    let mut client = peer;
    while addresses.trusts(client.ip())
        && let Some((ip, port)) = entries.next().and_then(parse)
    {
        client = SocketAddr::new(ip.to_canonical(), port.unwrap_or(peer.port()));
    }
    client
}

fn parse(entry: &[u8]) -> Option<(IpAddr, Option<u16>)> {
    let text = str::from_utf8(entry.trim_ascii()).ok()?;
    if let Ok(address) = text.parse::<SocketAddr>() {
        return Some((address.ip(), Some(address.port())));
    }
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    Some((bare.parse().ok()?, None))
}
