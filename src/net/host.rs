//! Parses host names and addresses, and finds IPv4 addresses that are embedded in IPv6 ones.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Host {
    Address(IpAddr),
    /// In lower case and with no final dot. It is never a form of an address, such as `127.1`.
    Name(Arc<str>),
}

/// Why some text is not a [`Host`]. It never repeats the text, which may be a client's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    #[error("the host is missing")]
    Empty,
    #[error("an IPv4 address is four numbers from 0 to 255, with no leading zeros")]
    LooseAddress,
    #[error("the host is not an IPv6 address")]
    Ipv6,
    #[error("an address may not have a zone id")]
    Zone,
    #[error("a name has at most {MAX_NAME} bytes, and {MAX_LABEL} between dots")]
    TooLong,
    #[error("a name is ASCII letters, digits, `_` and inner `-`, with single dots between")]
    Name,
}

impl FromStr for Host {
    type Err = HostError;

    /// An IPv6 address may have brackets. An IPv4-mapped one becomes IPv4.
    fn from_str(text: &str) -> Result<Self, HostError> {
        if text.contains([':', '[']) {
            return ipv6(text).map(|ip| Self::Address(ip.to_canonical()));
        }
        if let Ok(ip) = text.parse::<Ipv4Addr>() {
            return Ok(Self::Address(ip.into()));
        }
        let name = text.strip_suffix('.').unwrap_or(text);
        if name.is_empty() {
            return Err(HostError::Empty);
        }
        if name.len() > MAX_NAME || name.split('.').any(|label| label.len() > MAX_LABEL) {
            return Err(HostError::TooLong);
        }
        let name = name.to_ascii_lowercase();
        if !name.split('.').all(is_label) {
            return Err(HostError::Name);
        }
        // The C library would resolve these as addresses, after `allow` had checked them as names.
        if name.rsplit('.').next().is_some_and(is_number) {
            return Err(HostError::LooseAddress);
        }
        Ok(Self::Name(name.into()))
    }
}

impl Host {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Name(name) => Some(name),
            Self::Address(_) => None,
        }
    }
}

impl fmt::Display for Host {
    /// As in a URL, so an IPv6 address has its brackets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(IpAddr::V4(ip)) => write!(f, "{ip}"),
            Self::Address(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
            Self::Name(name) => f.write_str(name),
        }
    }
}

fn ipv6(text: &str) -> Result<Ipv6Addr, HostError> {
    if text.contains('%') {
        return Err(HostError::Zone);
    }
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    bare.parse().map_err(|_| HostError::Ipv6)
}

fn is_label(label: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    !label.is_empty() && label.bytes().all(plain) && label.trim_matches('-') == label
}

fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

/// Returns the IPv4 address that is embedded in an IPv6 one, or else the address unchanged.
pub fn unwrap_ipv4(ip: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = ip else { return ip };
    let (high, low) = match v6.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => return ip,
        // Compatible and mapped
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] => (high, low),
        // NAT64
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] => (high, low),
        // 6to4
        [0x2002, high, low, ..] => (high, low),
        // ISATAP, whatever its universal and group bits
        [.., 0 | 0x100 | 0x200 | 0x300, 0x5efe, high, low] => (high, low),
        _ => return ip,
    };
    Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_spellings_are_normalised() {
        let longest = format!("{0}.{0}.{0}.{1}", "a".repeat(63), "b".repeat(61));
        for (text, shown) in [
            ("192.0.2.1", "192.0.2.1"),
            ("::1", "[::1]"),
            ("[2001:DB8::1]", "[2001:db8::1]"),
            ("[::ffff:127.0.0.1]", "127.0.0.1"),
            ("Game_1.Example.ORG.", "game_1.example.org"),
            ("1.2.3.4.example", "1.2.3.4.example"),
            ("0xgame", "0xgame"),
            (&longest, &longest),
        ] {
            assert_eq!(text.parse::<Host>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn everything_else_is_refused() {
        let refused = |why, texts: &[&str]| {
            for text in texts {
                assert_eq!(text.parse::<Host>(), Err(why), "{text}");
            }
        };
        refused(HostError::LooseAddress, &["2130706433", "0x7f.1", "0177.0.0.1", "127.1", "0"]);
        refused(HostError::LooseAddress, &["0X7F000001", "127.0.0.1.", "1.2.3.256", "1.0x"]);
        refused(HostError::Zone, &["fe80::1%eth0", "[fe80::1%251]"]);
        refused(HostError::Ipv6, &["[127.0.0.1]", "[::1", "a:1", "[]"]);
        refused(HostError::Empty, &["", "."]);
        refused(
            HostError::Name,
            &["a..b", ".a", "a..", "-a", "a b", "a\0", "a/b", "é", "*", "a\n"],
        );
        refused(HostError::TooLong, &[&"a".repeat(64), &format!("{}aa", "a.".repeat(126))]);
    }
}
