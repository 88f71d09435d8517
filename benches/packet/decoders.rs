//! A packet of the kind that a game sends many times a second, for each decoder that has one.

use std::hint::black_box;
use std::sync::Arc;

use bytes::Bytes;
use tollbridge::decode::{self, Conversation, Handle, Selection};
use tollbridge::model::Direction;

use super::Case;

const BODY: [u8; 80] = [0x5a; 80];

pub fn cases() -> [(&'static str, Case); 6] {
    // They leave one layout, as the server's first packets do in a real Unreal session.
    let settings = [("net_version", "30"), ("max_packet", "1024")];
    let classic = [("max_packet", "512")];
    let built_in = |name| {
        let mut settings = if name == "unreal1" { &classic[..] } else { &settings[..] };
        Handle::Shared(decode::built_in(name, &mut settings).unwrap())
    };
    let arena = tollbridge::config::parse_schema(
        include_str!("../../config/schemas/arena.yaml"),
        "arena".as_ref(),
    );
    let arena = Handle::Local(Box::new(Arc::new(arena.unwrap())));

    // An acknowledgement, and two unreliable bunches.
    let bunch = [&[(0, 3), (7, 10), (320, 12)][..], &[(0x5a, 8); 40]].concat();
    let unreal1 = bits(&[&[(9, 14), (1, 1), (8, 14)], &bunch, &bunch, &[(1, 1)]]);
    let header = [(0, 6), (9 << 18 | 8 << 4, 32), (0xff, 32), (1, 1), (500, 10), (0, 1)];
    let bunch = [&[(0, 3), (14, 8), (0, 3), (320, 13)][..], &[(0x5a, 8); 40]].concat();
    let unreal5 = bits(&[&header, &bunch, &bunch, &[(0b11, 2)]]);
    // One unreliable message each.
    let raknet = [&[0x84, 9, 0, 0, 0x00, 0x02, 0x88, 0x86][..], &BODY].concat();
    let enet = [&[0x80, 0, 0, 9, 0x07, 0, 0, 0, 0, 9, 0, 80][..], &BODY].concat();
    [
        ("decoding unreal1", case(built_in("unreal1"), unreal1, "data")),
        ("decoding unreal5", case(built_in("unreal5"), unreal5, "data")),
        ("decoding raknet", case(built_in("raknet"), raknet, "data")),
        ("decoding enet", case(built_in("enet"), enet, "data")),
        (
            "decoding quake3",
            case(built_in("quake3"), [&[9, 0, 0, 0][..], &BODY].concat(), "opaque"),
        ),
        (
            "decoding the demo's input, by schema",
            case(arena, vec![9, 0, 2, 9, 64, 128, 1, 0], "data"),
        ),
    ]
}

/// Fields as values and widths, from the lowest bit up.
fn bits(parts: &[&[(u64, u32)]]) -> Vec<u8> {
    let each_bit = |(value, width): (u64, u32)| (0..width).map(move |bit| (value >> bit & 1) as u8);
    let bits: Vec<_> = parts.concat().into_iter().flat_map(each_bit).collect();
    bits.chunks(8).map(|byte| byte.iter().rfold(0, |high, low| high << 1 | low)).collect()
}

/// As the pipeline decodes, freeing the result included.
fn case(protocol: Handle, packet: Vec<u8>, kind: &'static str) -> Case {
    let (mut conversation, packet) =
        (Conversation::new(Selection::new(vec![protocol], false)), Bytes::from(packet));
    Box::new(move || {
        let (_, decoded) = conversation.decode(Direction::FromClient, black_box(&packet)).unwrap();
        assert_eq!((&decoded.error, &*decoded.kind), (&None, kind));
    })
}
