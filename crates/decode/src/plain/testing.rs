//! What the tests of these decoders share.

use bytes::Bytes;
use serde_json::Value;
pub use tollbridge_model::Direction::{FromClient, FromServer};
use tollbridge_model::{Decoded, Direction};

use crate::{Decoder, SharedProtocol, automatic, built_in, decode};

/// One conversation.
pub struct Talk(SharedProtocol, Box<dyn Decoder>);

impl Talk {
    pub fn new(name: &str, mut settings: &[(&str, &str)]) -> Self {
        let protocol = built_in(name, &mut settings).unwrap();
        let decoder = protocol.open();
        Self(protocol, decoder)
    }

    fn try_read(&mut self, from: Direction, data: &[u8]) -> Decoded {
        *decode(&*self.0, &mut *self.1, from, &Bytes::copy_from_slice(data))
    }

    #[track_caller]
    pub fn read(&mut self, from: Direction, data: &[u8]) -> Decoded {
        let decoded = self.try_read(from, data);
        assert_eq!(decoded.error, None);
        decoded
    }

    /// The packet's last message, with its name under `is`.
    #[track_caller]
    pub fn last(&mut self, from: Direction, data: &[u8]) -> Value {
        let message = self.read(from, data).messages.pop().unwrap();
        serde_json::to_value(message.fields.with("is", message.name)).unwrap()
    }

    #[track_caller]
    pub fn error(&mut self, from: Direction, data: &[u8]) -> String {
        self.try_read(from, data).error.unwrap().to_string()
    }
}

pub fn hex(text: &str) -> Vec<u8> {
    data_encoding::HEXLOWER.decode(text.replace(' ', "").as_bytes()).unwrap()
}

/// Every protocol and side that `auto` would take the packet for.
pub fn taken_for(data: &[u8]) -> String {
    let (data, mut found) = (Bytes::copy_from_slice(data), Vec::new());
    for protocol in automatic() {
        let sides = Direction::BOTH.into_iter().filter(|&from| protocol.recognises(from, &data));
        found.extend(sides.map(|from| format!("{} {}", protocol.name(), from.sender())));
    }
    found.join(", ")
}

/// Puts every truncation of some valid packets, and many mutations, through one conversation.
pub fn survives_damage(name: &str, packets: &[Vec<u8>]) {
    let (mut talk, mut random) = (Talk::new(name, &[]), fastrand::Rng::with_seed(1));
    for packet in packets {
        Talk::new(name, &[]).read(FromServer, packet);
        let cut = (0..=packet.len()).map(|length| packet[..length].to_vec());
        let mutated = (0..1_000).map(|_| {
            let mut packet = packet.clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..packet.len());
                match random.u8(..5) {
                    0 => packet[at] = 0,
                    1 => packet[at] = 0xff,
                    2 => packet[at] ^= 1 << random.u8(..8),
                    3 => packet[at] = random.u8(..),
                    _ => packet.insert(at, random.u8(..)),
                }
            }
            packet
        });
        for data in cut.chain(mutated) {
            for from in Direction::BOTH {
                if let Some(error) = talk.try_read(from, &data).error {
                    assert!(error.offset <= data.len(), "{error} in {data:02x?}");
                }
            }
            let data = Bytes::from(data);
            let sides = Direction::BOTH.map(|from| talk.0.recognises(from, &data));
            assert_ne!(sides, [true; 2], "{data:x} is taken for both sides");
        }
    }
}
