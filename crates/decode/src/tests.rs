//! What holds for every decoder, and for choosing among them.

use tollbridge_model::Direction::FromClient;

use super::*;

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
    fn decode(&mut self, _: Direction, data: &Bytes, _: &mut Decoded) -> Result<(), DecodeError> {
        data.contains(&self.0).then_some(()).ok_or(DecodeError::new("letter", 0, "missing"))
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

#[test]
fn auto_does_not_call_another_protocol_on_the_port_malformed() {
    let read = |packets: &[&'static [u8]]| {
        let mut conversation = Conversation::new(Selection::new(Vec::new(), true));
        let read = |&packet: &&'static [u8]| match conversation.decode(FromClient, &packet.into()) {
            Some((_, it)) => format!("{}{}", it.protocol, it.error.map_or("", |_| "?")),
            None => "-".into(),
        };
        packets.iter().map(read).collect::<Vec<_>>().join(" ")
    };
    let stun = b"\0\x01\0\0\x21\x12\xa4\x42twelve bytes";
    let dtls = b"\x16\xfe\xfd\0\0\0\0\0\0\0\0\0\x02hi";
    let rtp = b"\x80\x6f\0\x01\0\0\0\x01ssrcsound";
    assert_eq!(read(&[stun, dtls, rtp, stun, &stun[..19]]), "stun - - stun stun?");

    let a2s = b"\xff\xff\xff\xffUabcd";
    assert_eq!(read(&[a2s, b"\xff\xff\xff\xffqconnect", rtp, &a2s[..6]]), "a2s - - a2s?");
    assert_eq!(read(&[b"\\status\\", rtp, b"y\0\0\0\0", rtp]), "gamespy - unreal2-query -");

    let raknet = b"\x05\0\xff\xff\0\xfe\xfe\xfe\xfe\xfd\xfd\xfd\xfd\x12\x34\x56\x78\x06\0\0";
    let frame = b"\x84\0\0\0\0\0\x08\x86";
    assert_eq!(read(&[raknet, stun, frame, dtls, &frame[..6]]), "raknet stun raknet - raknet?");
}
