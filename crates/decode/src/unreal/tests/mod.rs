//! Packets built bit by bit, and what holds for all of these decoders.

mod classic;
mod modern;
mod queries;

use bytes::Bytes;
use serde_json::{Value as Json, json};
use tollbridge_model::Direction::{FromClient, FromServer};
use tollbridge_model::{Decoded, Direction};

use crate::{Decoder, SharedProtocol, automatic, built_in, decode};

#[derive(Clone, Default)]
struct Bits(Vec<bool>);

fn bits() -> Bits {
    Bits::default()
}

impl Bits {
    fn int(mut self, width: u32, value: u64) -> Self {
        self.0.extend((0..width).map(|bit| value >> bit & 1 == 1));
        self
    }

    fn bit(self, set: bool) -> Self {
        self.int(1, set.into())
    }

    fn bytes(self, bytes: &[u8]) -> Self {
        bytes.iter().fold(self, |bits, &byte| bits.int(8, byte.into()))
    }

    fn then(mut self, more: &Self) -> Self {
        self.0.extend(&more.0);
        self
    }

    fn bounded(mut self, limit: u64, value: u64) -> Self {
        let mut weight = 1;
        while value % weight + weight < limit {
            self = self.bit(value & weight != 0);
            weight *= 2;
        }
        self
    }

    fn packed(self, value: u64) -> Self {
        let written = self.bit(value > 127).int(7, value);
        if value > 127 { written.packed(value >> 7) } else { written }
    }

    /// With a compact count, of up to two bytes.
    fn line(self, text: &str) -> Self {
        let count = text.len() as u64 + 1;
        let counted = match count {
            ..64 => self.int(8, count),
            _ => self.int(6, count).int(2, 1).int(8, count >> 6),
        };
        counted.bytes(text.as_bytes()).int(8, 0)
    }

    fn string(self, text: &str) -> Self {
        self.int(32, text.len() as u64 + 1).bytes(text.as_bytes()).int(8, 0)
    }

    /// The length and the data of a bunch.
    fn data(self, max_packet: u64, data: &Self) -> Self {
        self.bounded(max_packet * 8, data.0.len() as u64).then(data)
    }

    fn plain(&self) -> Bytes {
        let byte =
            |bits: &[bool]| bits.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit));
        self.0.chunks(8).map(byte).collect()
    }

    fn end(self) -> Bytes {
        self.bit(true).plain()
    }
}

struct Talk(SharedProtocol, Box<dyn Decoder>);

fn talk(name: &str, mut settings: &[(&str, &str)]) -> Talk {
    let protocol = built_in(name, &mut settings).unwrap();
    let decoder = protocol.open();
    Talk(protocol, decoder)
}

impl Talk {
    fn any(&mut self, from: Direction, data: &Bytes) -> Decoded {
        *decode(&*self.0, &mut *self.1, from, data)
    }

    #[track_caller]
    fn good(&mut self, from: Direction, data: &Bytes) -> Decoded {
        let decoded = self.any(from, data);
        assert_eq!(decoded.error, None);
        decoded
    }

    #[track_caller]
    fn json(&mut self, from: Direction, data: &Bytes) -> Json {
        json!(self.good(from, data))
    }

    #[track_caller]
    fn error(&mut self, from: Direction, data: &Bytes) -> String {
        self.any(from, data).error.expect("the packet is malformed").to_string()
    }
}

/// Each protocol that is sure of the packet, with the side that it must be from.
fn claims(data: &Bytes) -> Vec<String> {
    let mut claims = Vec::new();
    for protocol in automatic() {
        let sides = Direction::BOTH.into_iter().filter(|&from| protocol.recognises(from, data));
        claims.extend(sides.map(|from| format!("{} {}", protocol.name(), from.sender())));
    }
    claims
}

/// Plays the conversation again and again, with packets cut, spoilt and sent by the wrong side.
fn survives_damage(name: &str, settings: &[(&str, &str)], packets: &[(Direction, Bytes)]) {
    let (mut random, mut faults) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..1_000 {
        let mut talk = talk(name, settings);
        for (from, packet) in packets {
            let (mut from, mut data) = (*from, packet.to_vec());
            let place = random.usize(..data.len());
            match random.u8(..8) {
                0 => data.truncate(place),
                1 | 2 => data[place] ^= 1 << random.u8(..8),
                3 => data[place..].iter_mut().take(4).for_each(|byte| *byte = 0xff),
                4 => from = from.reverse(),
                _ => {}
            }
            let data = Bytes::from(data);
            talk.0.recognises(from, &data);
            if let Some(error) = talk.any(from, &data).error {
                assert!(error.offset <= data.len(), "{error} in {data:x}");
                faults += 1;
            }
        }
    }
    assert!(faults > 100, "only {faults} of the damaged packets were malformed");
}

#[test]
fn numbers_and_strings_read_as_the_engine_writes_them() {
    use super::wire::Count;
    use crate::reader::Reader;

    let widths = [(1023, 511, 9), (1023, 1022, 10), (15, 7, 3), (281, 135, 8), (12_000, 40, 14)];
    for (limit, value, width) in widths {
        let data = bits().bounded(limit, value).int(8, 0xff).plain();
        let mut reader = Reader::new(&data);
        assert_eq!((reader.bounded("n", limit), reader.bit_position()), (Ok(value), width));
    }
    let data =
        Bytes::from_static(b"\x4e\x02\x90\xff\x02\x82\x36\x04\0\0\x02\xe9!\x7f\xff\xff\xff\x7f");
    let mut reader = Reader::new(&data);
    assert_eq!((reader.compact("n"), reader.compact("n")), (Ok(142), Ok(-16)));
    assert_eq!(reader.packed("n"), Ok(255));
    assert_eq!(reader.string("s", Count::Compact).unwrap(), "ж");
    assert_eq!(reader.string("s", Count::Compact).unwrap(), "é!");
    assert_eq!(reader.string("s", Count::Compact).unwrap_err().offset, 13);
}
