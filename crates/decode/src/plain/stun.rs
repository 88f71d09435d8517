//! STUN, as in RFC 5389 and in the classic form of RFC 3489.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use tollbridge_model::Direction::{FromClient, FromServer};
use tollbridge_model::{Decoded, Direction, Fields, Message, Name, Value};

use super::{MAX_PARTS, text};
use crate::reader::{Reader, Result};
use crate::{Decoder, Protocol};

const HEADER: usize = 20;
pub const COOKIE: &[u8] = b"\x21\x12\xa4\x42";
const FINGERPRINT_MASK: u32 = 0x5354_554e;

const CLASS: u16 = 0x0110;
const REQUEST: u16 = 0x0000;
const INDICATION: u16 = 0x0010;
const SUCCESS: u16 = 0x0100;
const BINDING: u16 = 1;

pub struct Stun;

impl Protocol for Stun {
    fn name(&self) -> Name {
        Name::new_static("stun")
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(Stun)
    }

    /// The first byte tells STUN from DTLS, RTP and TURN's channels (RFC 7983). Classic STUN has
    /// no cookie, and only its length tells it from a game's packet.
    fn is_foreign(&self, data: &[u8]) -> bool {
        let [0..=3, _, high, low, rest @ ..] = data else { return true };
        let length = usize::from(u16::from_be_bytes([*high, *low]));
        !rest.starts_with(COOKIE) && data.len() != HEADER + length
    }

    fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        let [high, low, _, _, id @ ..] = &data[..] else { return false };
        let kind = u16::from_be_bytes([*high, *low]);
        let sender = match kind & CLASS {
            REQUEST => FromClient,
            INDICATION => return false,
            _ => FromServer,
        };
        from == sender
            && (id.starts_with(COOKIE) || kind & !CLASS == BINDING)
            && Stun.decode(from, data, &mut Decoded::default()).is_ok()
    }
}

impl Decoder for Stun {
    fn decode(&mut self, _: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        let mut reader = Reader::new(data);
        let kind = reader.u16_be("type")?;
        if kind >> 14 != 0 {
            return Err(Reader::new(data).error("type", "its top two bits are not zero"));
        }
        let at = reader.clone();
        let length = reader.u16_be("length")?;
        let id = reader.bytes("transaction_id", HEADER - 4)?;
        if usize::from(length) != reader.bytes_left() {
            let problem = format!("it is {length}, but {} bytes follow", reader.bytes_left());
            return Err(at.error("length", problem));
        }
        let is_classic = !id.starts_with(COOKIE);
        out.extra = Fields::default().with("classic", is_classic);

        let method = kind & 0x000f | (kind & 0x00e0) >> 1 | (kind & 0x3e00) >> 2;
        let mut fields = Fields::with_capacity(8)
            .with("type", kind)
            .with("method", method)
            .with("length", length)
            .with("transaction_id", id.slice(if is_classic { 0 } else { COOKIE.len() }..));
        let mut types = Vec::new();
        while !reader.is_empty() {
            reader.check_limit("attributes", types.len(), MAX_PARTS)?;
            types.push(attribute(&mut reader, data, &mut fields)?.into());
        }

        let echo = id.last_chunk().copied().map(u64::from_be_bytes);
        let (binding, other) = match kind & CLASS {
            REQUEST => ("binding_request", "request"),
            INDICATION => ("binding_indication", "indication"),
            SUCCESS => ("binding_success", "success"),
            _ => ("binding_error", "error"),
        };
        match (method, kind & CLASS) {
            (BINDING, REQUEST) => out.signals.ping = echo,
            (BINDING, SUCCESS) => out.signals.pong = echo,
            _ => {}
        }
        let name = if method == BINDING { binding } else { other };
        out.messages.push(Message::new(name, fields.with("attributes", Value::List(types))));
        Ok(())
    }
}

/// Reads an attribute and returns its type. If an attribute repeats, the first is kept.
fn attribute(reader: &mut Reader, packet: &[u8], fields: &mut Fields) -> Result<u16> {
    let before = &packet[..reader.bit_position() / 8];
    let (kind, length) = (reader.u16_be("attribute")?, usize::from(reader.u16_be("attribute")?));
    let mut value = reader.take("attribute", length)?;
    reader.take("padding", length.next_multiple_of(4) - length)?;
    let (name, value) = match kind {
        0x0001 => ("mapped_address", address(&mut value, &[0; 16])?),
        0x0020 => ("xor_mapped_address", address(&mut value, &packet[4..HEADER])?),
        0x0006 => ("username", text(&value.rest())),
        0x8022 => ("software", text(&value.rest())),
        0x0008 => ("integrity", value.rest().into()),
        0x0009 => {
            let [_, _, hundreds, rest] = value.u32_be("error_code")?.to_be_bytes();
            ("error_code", (u16::from(hundreds & 7) * 100 + u16::from(rest)).into())
        }
        0x8028 => {
            let fingerprint = value.clone().u32_be("fingerprint")?;
            // This also keeps a packet from having its checksum computed many times.
            if !reader.is_empty() {
                return Err(value.error("fingerprint", "it is not the last attribute"));
            }
            if fingerprint != crc32fast::hash(before) ^ FINGERPRINT_MASK {
                return Err(value.error("fingerprint", "it does not match the packet"));
            }
            ("fingerprint", fingerprint.into())
        }
        _ => return Ok(kind),
    };
    if fields.get(name).is_none() {
        fields.put(name, value);
    }
    Ok(kind)
}

fn address(reader: &mut Reader, mask: &[u8]) -> Result<Value> {
    let at = reader.clone();
    let [_, family] = reader.u16_be("family")?.to_be_bytes();
    let port = reader.u16_be("port")? ^ u16::from_be_bytes([mask[0], mask[1]]);
    let ip = match family {
        1 => IpAddr::from(unmask::<4>(reader, mask)?),
        2 => IpAddr::from(unmask::<16>(reader, mask)?),
        _ => return Err(at.error("family", format!("{family} is neither IPv4 nor IPv6"))),
    };
    Ok(SocketAddr::new(ip, port).to_string().into())
}

fn unmask<const N: usize>(reader: &mut Reader, mask: &[u8]) -> Result<[u8; N]> {
    let bytes = reader.bytes("address", N)?;
    Ok(std::array::from_fn(|at| bytes[at] ^ mask[at]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::*;

    const ID: &str = "000000000000000000000007";

    fn packet(kind: &str, cookie: &str, attributes: &str) -> Vec<u8> {
        hex(&format!("{kind} {:04x} {cookie} {ID} {attributes}", hex(attributes).len()))
    }

    fn success() -> Vec<u8> {
        let attributes = "8022 0001 78202020 0020 0008 0001 2113 5e12a443 8028 0004 00000000";
        let mut packet = packet("0101", "2112a442", attributes);
        let fingerprint = crc32fast::hash(&packet[..40]) ^ 0x5354_554e;
        packet[44..].copy_from_slice(&fingerprint.to_be_bytes());
        packet
    }

    #[test]
    fn a_binding_is_a_ping_and_its_address_is_unmasked() {
        let mut talk = Talk::new("stun", &[]);
        assert_eq!(talk.read(FromClient, &packet("0001", "2112a442", "")).signals.ping, Some(7));
        assert_eq!(talk.read(FromServer, &success()).signals.pong, Some(7));
        let answer = talk.last(FromServer, &success());
        assert_eq!(
            json!(["is", "software", "xor_mapped_address", "attributes"].map(|key| &answer[key])),
            json!(["binding_success", "x", "127.0.0.1:1", [0x8022, 0x20, 0x8028]])
        );
        let ipv6 =
            packet("0101", "2112a442", "0020 0014 0002 2113 2112a442 000000000000000000000006");
        assert_eq!(talk.last(FromServer, &ipv6)["xor_mapped_address"], "[::1]:1");
        let refusal = talk.last(FromServer, &packet("0113", "2112a442", "0009 0004 00000401"));
        assert_eq!(
            json!(["is", "method", "error_code"].map(|key| &refusal[key])),
            json!(["error", 3, 401])
        );
    }

    #[test]
    fn the_classic_form_has_a_longer_id() {
        let answer = packet("0101", "01020304", "0001 0008 0001 0050 7f000001");
        assert_eq!(taken_for(&answer), "stun server");
        let answer = Talk::new("stun", &[]).last(FromServer, &answer);
        assert_eq!(answer["transaction_id"], format!("01020304{ID}"));
        assert_eq!(answer["mapped_address"], "127.0.0.1:80");
    }

    #[test]
    fn a_wrong_length_or_fingerprint_is_named() {
        let (mut talk, mut answer) = (Talk::new("stun", &[]), success());
        let error = talk.error(FromServer, &answer[..40]);
        assert_eq!(error, "`length` at byte 2: it is 28, but 20 bytes follow");
        answer[24] = b'y';
        let error = talk.error(FromServer, &answer);
        assert_eq!(error, "`fingerprint` at byte 44: it does not match the packet");
    }

    #[test]
    fn auto_knows_the_sender() {
        assert_eq!(taken_for(&packet("0001", "2112a442", "")), "stun client");
        assert_eq!(taken_for(&success()), "stun server");
        assert_eq!(taken_for(&[0; 20]), "");
    }

    #[test]
    fn damage_is_survived() {
        survives_damage("stun", &[success(), packet("0111", "01020304", "0009 0004 00000401")]);
    }
}
