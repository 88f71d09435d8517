//! Answers STUN binding requests (RFC 8489), and those of its classic form (RFC 3489).

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;

use crate::decode::{Defaults, STUN_COOKIE, built_in};
use crate::model::{Decoded, Direction, Value};

const BINDING_REQUEST: [u8; 2] = [0x00, 0x01];
const SUCCESS: u16 = 0x0101;
const FAILURE: u16 = 0x0111;

const MAPPED_ADDRESS: u16 = 0x0001;
const ERROR_CODE: u16 = 0x0009;
const UNKNOWN_ATTRIBUTES: u16 = 0x000a;
const XOR_MAPPED_ADDRESS: u16 = 0x0020;
/// Attributes below this are comprehension-required, and get an error. The exception is
/// `CREDENTIALS`, which a server without authentication may ignore.
const OPTIONAL: u16 = 0x8000;
const CREDENTIALS: [u16; 7] = [0x0006, 0x0008, 0x0014, 0x0015, 0x001c, 0x001d, 0x001e];

/// Builds the response, or returns `None` unless `request` is a well-formed binding request.
pub fn answer(request: &[u8], sender: SocketAddr) -> Option<Vec<u8>> {
    let id: &[u8; 16] = request.strip_prefix(&BINDING_REQUEST)?.get(2..)?.first_chunk()?;
    let mut unknown = attributes_of(request)?;
    unknown.retain(|kind| *kind < OPTIONAL && !CREDENTIALS.contains(kind));
    let (kind, body) = if !unknown.is_empty() {
        let kinds: Vec<_> = unknown.iter().flat_map(|kind| kind.to_be_bytes()).collect();
        let body = [attribute(ERROR_CODE, &[0, 0, 4, 20]), attribute(UNKNOWN_ATTRIBUTES, &kinds)];
        (FAILURE, body.concat())
    } else if id.starts_with(STUN_COOKIE) {
        (SUCCESS, attribute(XOR_MAPPED_ADDRESS, &address(sender, id)))
    } else {
        (SUCCESS, attribute(MAPPED_ADDRESS, &address(sender, &[0; 16])))
    };
    Some([&kind.to_be_bytes()[..], &(body.len() as u16).to_be_bytes(), id, &body].concat())
}

fn attributes_of(request: &[u8]) -> Option<Vec<u16>> {
    let (mut decoder, mut read) = (built_in("stun", &mut Defaults)?.open(), Decoded::default());
    decoder.decode(Direction::FromClient, &Bytes::copy_from_slice(request), &mut read).ok()?;
    let Value::List(kinds) = read.messages.first()?.fields.get("attributes")? else { return None };
    let kind =
        |kind: &Value| if let Value::Unsigned(kind) = *kind { Some(kind as u16) } else { None };
    kinds.iter().map(kind).collect()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&kind.to_be_bytes(), &(value.len() as u16).to_be_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn address(address: SocketAddr, mask: &[u8; 16]) -> Vec<u8> {
    let masked = |bytes: &[u8]| -> Vec<u8> { bytes.iter().zip(mask).map(|(a, b)| a ^ b).collect() };
    let (family, ip) = match address.ip() {
        IpAddr::V4(ip) => (1, masked(&ip.octets())),
        IpAddr::V6(ip) => (2, masked(&ip.octets())),
    };
    [vec![0, family], masked(&address.port().to_be_bytes()), ip].concat()
}

#[cfg(test)]
mod tests {
    use data_encoding::HEXLOWER;

    use super::*;

    /// The transaction of the test vectors in RFC 5769, which the addresses below are from too.
    const ID: &str = "2112a442b7e7a701bc34d686fa87dfae";

    fn ask(request: &str, sender: &str) -> Option<String> {
        let request = HEXLOWER.decode(request.replace(' ', "").as_bytes()).unwrap();
        answer(&request, sender.parse().unwrap()).map(|answer| HEXLOWER.encode(&answer))
    }

    #[test]
    fn a_request_is_told_its_address() {
        let request = format!("0001 0000 {ID}");
        assert_eq!(
            ask(&request, "192.0.2.1:32853"),
            Some(format!("0101000c{ID}002000080001a147e112a643"))
        );
        assert_eq!(
            ask(&request, "[2001:db8:1234:5678:11:2233:4455:6677]:32853"),
            Some(format!("01010018{ID}002000140002a1470113a9faa5d3f179bc25f4b5bed2b9d9"))
        );
        let classic = "07".repeat(16);
        assert_eq!(
            ask(&format!("0001 0000 {classic}"), "192.0.2.1:80"),
            Some(format!("0101000c{classic}0001000800010050c0000201"))
        );
    }

    #[test]
    fn an_attribute_that_must_be_understood_gets_error_420() {
        let with = |attribute| ask(&format!("0001 0008 {ID} {attribute}"), "192.0.2.1:1").unwrap();
        let change_request = with("0003 0004 00000006");
        assert_eq!(change_request, format!("01110010{ID}0009000400000414000a000200030000"));
        assert!(with("8022 0004 61626364").starts_with("0101"));
    }

    #[test]
    fn nothing_else_is_answered() {
        for start in ["0101 0000", "0011 0000", "0003 0000", "0001 0004"] {
            assert_eq!(ask(&format!("{start} {ID}"), "192.0.2.1:1"), None);
        }
        assert_eq!(ask("0001 0000", "192.0.2.1:1"), None);
    }
}
