//! Address ranges, and the entries of `allow`.

use std::net::IpAddr;

use ipnet::IpNet;

use super::field::keyword;
use super::problems::{ValueError, invalid};
use super::url;
use crate::model::Transport;
use crate::net::{AllowEntry, Host, HostPattern, unwrap_ipv4};

/// The bits before the IPv4 address in `::ffff:192.0.2.1`.
const MAPPED_BITS: u16 = 96;

/// `10.1.0.0/16`, `2001:db8::/32` with or without brackets, or one address.
pub fn range(text: &str) -> Result<IpNet, ValueError> {
    let help = "write one like `192.0.2.1`, `10.1.0.0/16` or `[2001:db8::/32]`";
    let wrong = || ValueError::new("this is not an address or a range", help);
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let (address, length) = bare.split_once('/').map_or((bare, None), |(a, b)| (a, Some(b)));
    let Host::Address(ip) = url::host(address)? else { return Err(wrong()) };
    let Some(length) = length else { return Ok(ip.into()) };

    let skipped = if ip.is_ipv4() && address.contains(':') { MAPPED_BITS } else { 0 };
    let length = url::number(length).and_then(|bits| bits.checked_sub(skipped)?.try_into().ok());
    let range = length.and_then(|length| IpNet::new(ip, length).ok()).ok_or_else(wrong)?;
    if range != range.trunc() {
        let error = ValueError::new("the range has host bits set", "start it at its first address");
        let whole = range.trunc();
        return Err(error
            .with_quoted_help(format!("write `{whole}` for the range, or `{ip}` for one host")));
    }
    Ok(range)
}

/// Parses an entry for a route that can reach both UDP and TCP destinations.
pub fn allow_entry(text: &str) -> Result<AllowEntry, ValueError> {
    let Some((scheme, rest)) = text.split_once("://") else {
        let help = format!("write `udp://{text:.80}` or `tcp://{text:.80}`");
        let error =
            ValueError::new("the entry has no scheme", "start it with `udp://` or `tcp://`");
        return Err(error.with_quoted_help(help));
    };
    let transport = keyword("scheme", scheme, &[("udp", Transport::Udp), ("tcp", Transport::Tcp)])?;
    let (hosts_text, ports) = url::split_port(rest)?;
    let help = "end it with a port or a range: `:7777`, or `:1-65535` for all";
    let ports = ports.filter(|&ports| ports != "*");
    let ports =
        url::port_range(ports.ok_or_else(|| ValueError::new("the entry has no port", help))?)?;
    Ok(AllowEntry { transport, hosts: hosts(hosts_text)?, ports })
}

/// Parses an entry whose scheme defaults to `udp://`.
pub fn short_entry(text: &str) -> Result<AllowEntry, ValueError> {
    let scheme = if text.contains("://") { "" } else { "udp://" };
    allow_entry(&format!("{scheme}{text}"))
}

/// An entry for a `prefix` route, whose six bytes hold an IPv4 address and a UDP port.
pub fn prefix_entry(text: &str) -> Result<AllowEntry, ValueError> {
    let entry = short_entry(text)?;
    match (entry.transport, &entry.hosts) {
        (Transport::Udp, HostPattern::Any | HostPattern::Range(IpNet::V4(_))) => Ok(entry),
        _ => invalid(
            "a `prefix` can only name an IPv4 address and a UDP port",
            "write one like `udp://192.0.2.1:7777`, or use `upstream: path`",
        ),
    }
}

fn hosts(text: &str) -> Result<HostPattern, ValueError> {
    if text == "*" {
        return Ok(HostPattern::Any);
    }
    if let Some(suffix) = suffix(text)? {
        return Ok(HostPattern::Suffix(suffix.into()));
    }
    if !text.contains('/')
        && let Host::Name(name) = url::host(text)?
    {
        return Ok(HostPattern::Name(name));
    }
    let range = range(text)?;
    check_useful(range)?;
    Ok(HostPattern::Range(range))
}

/// Returns `.example.org` for `*.example.org`, or `None` for a host without a wildcard.
pub fn suffix(text: &str) -> Result<Option<String>, ValueError> {
    if !text.contains('*') {
        return Ok(None);
    }
    match text.strip_prefix("*.").map(str::parse) {
        Some(Ok(Host::Name(name))) => Ok(Some(format!(".{name}"))),
        _ => invalid(
            "a `*` can only stand for the start of a name",
            "write one like `*.example.org`; addresses take a range, like `10.1.0.0/16`",
        ),
    }
}

/// Refuses ranges that would never admit what their author had in mind.
fn check_useful(range: IpNet) -> Result<(), ValueError> {
    let (first, last) = (range.network(), range.broadcast());
    if last.is_unspecified() {
        let help = "write `*` for any public host, or `127.0.0.1` for this machine";
        return invalid("this address names no host", help);
    }
    if first.is_ipv4() && first.is_multicast() && !last.is_multicast() {
        let help = "write `224.0.0.0/4` and `240.0.0.0/4` as two entries";
        return invalid("this spans two special ranges, so it admits neither", help);
    }
    if let (IpAddr::V6(_), IpAddr::V4(low), IpAddr::V4(high)) =
        (first, unwrap_ipv4(first), unwrap_ipv4(last))
    {
        let length = (low.to_bits() ^ high.to_bits()).leading_zeros();
        let found = "IPv4 inside IPv6 is judged as IPv4, so this admits nothing";
        return Err(ValueError::new(found, "write the IPv4 range").write(format!("{low}/{length}")));
    }
    Ok(())
}
