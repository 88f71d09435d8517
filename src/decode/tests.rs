//! What holds for every decoder, and for choosing among them.

use super::*;
use crate::model::Direction::FromClient;

/// Reads packets that have its letter, and is sure of those that start with it twice.
#[derive(Clone)]
struct Letter(u8);

impl Protocol for Letter {
    fn name(&self) -> Name {
        char::from(self.0).to_string().into()
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(self.clone())
    }

    fn recognises(&self, _: Direction, data: &Bytes) -> bool {
        data.starts_with(&[self.0; 2])
    }
}

impl Decoder for Letter {
    fn decode(&mut self, _: Direction, data: &Bytes, _: &mut Decoded) -> Result<(), Malformed> {
        data.contains(&self.0).then_some(()).ok_or(Malformed::new("letter", 0, "missing"))
    }
}

fn protocols_of(packets: &[&'static str]) -> Vec<String> {
    let named = [b'a', b'b'].map(|letter| Handle::Local(Box::new(Letter(letter))));
    let mut conversation = Conversation::new(Selection::new(named.into(), false));
    let read = |packet: &&'static str| {
        let (_, decoded) = conversation.decode(FromClient, &Bytes::from(*packet)).unwrap();
        format!("{}{}", decoded.protocol, if decoded.error.is_some() { "?" } else { "" })
    };
    packets.iter().map(read).collect()
}

#[test]
fn a_list_is_tried_in_order_after_the_last_success_and_those_that_are_sure() {
    assert_eq!(protocols_of(&["x", "ba", "b", "ab", "x", "a"]), ["a?", "a", "b", "b", "b?", "a"]);
    assert_eq!(protocols_of(&["bba"]), ["b"]);
}

#[test]
fn auto_knows_nothing_of_noise() {
    let (selection, mut random) = (Selection::new(Vec::new(), true), fastrand::Rng::with_seed(1));
    for _ in 0..20_000 {
        let noise: Bytes = (0..random.usize(..200)).map(|_| random.u8(..)).collect();
        for from in Direction::BOTH {
            assert!(!selection.recognises(from, &noise), "{noise:x}");
        }
    }
}
