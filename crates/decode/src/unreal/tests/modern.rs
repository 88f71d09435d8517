//! Unreal Engine 4 and 5.

use super::*;

/// Makes 100 the server's first packet id, and 200 the client's.
const COOKIE: &[u8; 20] = b"\x64\x00\xc8\x40sixteen more ...";
const INITIAL: u64 = 0b01;
const FINAL: u64 = 0b10;

fn secret(step: u64) -> Bits {
    let (timestamp, cookie) = match step {
        0 => (0.0, &[0; 20]),
        3 => (-1.0, COOKIE),
        _ => (12.5_f64, COOKIE),
    };
    bits().bit(step == 3).int(64, timestamp.to_bits()).bytes(cookie)
}

fn handshake(magic_bits: u32, version: u8, step: u64, padding: usize) -> Bytes {
    let prefix = bits().int(magic_bits, 0x5555_5555).int(if version >= 3 { 5 } else { 0 }, 4);
    let header = prefix.int(2, 0b01).bytes(&[1, version, step as u8, 1]);
    let header = header.int(if version >= 2 { 32 } else { 0 }, 77);
    let header = header.int(if version >= 4 { 16 } else { 0 }, 0);
    header.then(&secret(step)).bytes(&vec![0xa7; padding]).end()
}

fn sender(step: u64) -> Direction {
    Direction::BOTH[step as usize % 2]
}

/// With the prefix of the fifth generation, and an ack of packet 7.
fn packet(id: u64, bunches: &Bits) -> Bytes {
    let header = bits().int(6, 4).int(4, 0).int(14, 7).int(14, id).int(32, 1);
    header.bit(true).int(10, 500).bit(false).then(bunches).bit(true).end()
}

fn bunch(channel: u64, sequence: Option<u64>, exports: bool, marks: Option<u64>) -> Bits {
    let flags = bits().int(2, 0).bit(sequence.is_some()).packed(channel);
    let mut header = flags.bit(exports).bit(false).bit(marks.is_some());
    header = header.int(sequence.map_or(0, |_| 10), sequence.unwrap_or(0));
    header = header.int(marks.map_or(0, |_| 2), marks.unwrap_or(0));
    if sequence.is_some() { header.bit(true).packed(255) } else { header }
}

fn control(id: u64, messages: &Bits) -> Bytes {
    packet(id, &bunch(0, Some(id), false, None).data(1_024, messages))
}

fn hello() -> Bits {
    bits().bytes(&[0, 1]).int(32, 77).int(32, 0)
}

fn login() -> Bits {
    let id = bits().int(8, 3 << 3 | 0b101).bytes(&[2, 0x0a, 0xbc]);
    bits().int(8, 5).string("0").string("?Name=Ada").then(&id).string("Steam")
}

/// The login in three reliable pieces, whose numbers wrap.
fn pieces() -> Vec<Bytes> {
    let piece = |((data, sequence), marks): ((&[bool], u64), u64)| {
        packet(
            sequence,
            &bunch(0, Some(sequence), false, Some(marks)).data(1_024, &Bits(data.into())),
        )
    };
    login().0.chunks(104).zip([1_023, 0, 1]).zip([INITIAL, 0, FINAL]).map(piece).collect()
}

fn exports() -> Bytes {
    let package = bits().packed(3).int(8, 1).packed(0).string("/Game/Hero");
    let class = bits().packed(300).int(8, 5).then(&package).string("Hero_C").int(32, 9);
    let list = bits().bit(false).int(32, 1).then(&class);
    packet(5, &bunch(2, Some(5), true, Some(INITIAL)).data(1_024, &list))
}

/// One that has been seen not to be encrypted.
fn plain() -> Talk {
    let mut talk = talk("unreal5", &[]);
    talk.good(FromClient, &control(200, &hello()));
    talk
}

#[test]
fn the_handshake_shows_its_prefix_and_its_sender_and_only_the_ack_verifies() {
    let names = ["HandshakeInitial", "HandshakeChallenge", "HandshakeResponse", "HandshakeAck"];
    for (magic_bits, version) in [(0, 4), (4, 4), (32, 4), (7, 3), (0, 2), (9, 1)] {
        for padding in 8..=16 {
            let mut talk = talk("unreal5", &[]);
            for (step, name) in (0..).zip(names) {
                let (from, data) = (sender(step), handshake(magic_bits, version, step, padding));
                assert_eq!(claims(&data), [format!("unreal5 {}", from.sender())]);
                let decoded = talk.good(from, &data);
                assert_eq!((&*decoded.kind, &*decoded.messages[0].name), ("handshake", name));
                assert_eq!(decoded.signals.verified, step == 3);
                assert_eq!(json!(decoded)["messages"][0]["fields"]["version"], version);
            }
        }
    }
}

#[test]
fn settings_stand_in_for_a_handshake_that_was_not_seen() {
    let header =
        bits().int(4, 0).int(14, 7).int(14, 200).int(32, 1).bit(true).int(10, 500).bit(false);
    let packet = |prefix: Bits, max_packet| {
        let hello = bunch(0, Some(200), false, None).data(max_packet, &hello());
        prefix.bit(false).then(&header).then(&hello).bit(true).end()
    };
    for (setting, data) in [
        (("magic_bits", "7"), packet(bits().int(7, 0x55).int(5, 4), 1_024)),
        (("handshake_version", "2"), packet(bits(), 1_024)),
        (("max_packet", "8192"), packet(bits().int(5, 4), 8_192)),
    ] {
        let name = |settings| {
            let decoded = talk("unreal5", settings).any(FromClient, &data);
            decoded.messages.first().map(|message| message.name.to_string())
        };
        let settings = [setting];
        assert_eq!([name(&settings), name(&[])], [Some("Hello".into()), None], "{setting:?}");
    }
}

#[test]
fn a_client_cannot_ack_its_own_handshake() {
    let decoded = talk("unreal5", &[]).any(FromClient, &handshake(0, 4, 3, 8));
    assert!(decoded.error.unwrap().wrong_direction && !decoded.signals.verified);
}

#[test]
fn the_first_handshake_has_no_version() {
    let (mut talk, step) =
        (talk("unreal4", &[]), |step| bits().int(2, 1).then(&secret(step)).end());
    assert_eq!((step(0).len(), claims(&step(0))), (29, vec!["unreal4 client".to_owned()]));
    let verified = [0, 1, 2, 3].map(|it| talk.good(sender(it), &step(it)).signals.verified);
    assert_eq!(verified, [false, false, false, true]);
    let restart = bits().int(2, 3).then(&secret(2)).bytes(COOKIE).end();
    assert_eq!(talk.good(FromClient, &restart).messages[0].name, "HandshakeRestartResponse");
    let single = bits().int(3, 0b101).int(32, (-1.0_f32).to_bits().into()).bytes(COOKIE).end();
    assert!(talk.good(FromServer, &single).signals.verified);
}

#[test]
fn after_the_ack_a_client_cannot_move_the_prefix_to_hide_its_messages() {
    let mut talk = talk("unreal5", &[]);
    // Of a version too new for its prefix to be found, so the default stands.
    assert!(talk.good(FromServer, &handshake(0, 5, 3, 8)).signals.verified);
    talk.any(FromClient, &handshake(9, 4, 0, 8));
    assert_eq!(talk.good(FromClient, &control(200, &hello())).messages[0].name, "Hello");
}

#[test]
fn control_messages_have_their_fields() {
    let mut talk = talk("unreal5", &[]);
    assert_eq!(
        talk.json(FromClient, &control(200, &hello().int(16, 3)))["messages"][0]["fields"],
        json!({"little_endian": 1, "network_version": 77, "encryption_token": "", "features": 3})
    );
    let data = control(201, &login().bytes(&[9, 99, 1]));
    let decoded = talk.good(FromClient, &data);
    assert_eq!(
        json!(decoded.messages),
        json!([
            {"name": "Login", "fields": {"response": "0", "url": "?Name=Ada",
                "player_id": {"platform": 3, "id": "abc"}, "platform": "Steam"}},
            {"name": "Join", "fields": {}},
            {"name": "Control", "fields": {"type": 99, "data": "01"}},
        ])
    );
    assert_eq!((decoded.seq, decoded.signals.ack), (Some(201), Some(7)));
    assert_eq!(decoded.signals.player.unwrap(), "Ada");
    assert_eq!(talk.good(FromClient, &data).messages, []);
}

#[test]
fn reliable_pieces_join_in_any_order_and_once() {
    for order in [[0, 1, 2, 2], [2, 1, 0, 1], [0, 2, 1, 0]] {
        let (mut talk, pieces) = (plain(), pieces());
        let logins = order.map(|index| talk.good(FromClient, &pieces[index]).messages.len());
        assert_eq!(logins, [0, 0, 1, 0]);
    }
}

#[test]
fn a_piece_that_was_dropped_completes_its_message_again() {
    let (mut talk, pieces) = (plain(), pieces());
    pieces[..2].iter().for_each(|piece| drop(talk.good(FromClient, piece)));
    for _ in 0..3 {
        assert_eq!(talk.good(FromClient, &pieces[2]).messages[0].name, "Login");
        talk.1.retract(FromClient);
    }
}

#[test]
fn unreliable_pieces_join_only_without_a_gap_and_within_the_bound() {
    let joined_bits = |ids: &[u64], size: usize| {
        let (mut talk, mut last) = (plain(), Json::Null);
        for (index, &id) in ids.iter().enumerate() {
            let marks = u64::from(index == 0) * INITIAL + u64::from(index + 1 == ids.len()) * FINAL;
            let piece =
                bunch(4, None, false, Some(marks)).data(1_024, &bits().bytes(&vec![1; size]));
            last = talk.json(FromServer, &packet(id, &piece));
        }
        last["bunches"][0]["joined_bits"].as_u64()
    };
    assert_eq!(joined_bits(&[16_383, 0, 0], 2), Some(48));
    assert_eq!(joined_bits(&[1, 3], 2), None);
    assert_eq!(joined_bits(&Vec::from_iter(0..65), 1_000), Some(520_000));
    assert_eq!(joined_bits(&Vec::from_iter(0..67), 1_000), None);
    assert_eq!(joined_bits(&Vec::from_iter(0..130), 0), None);
}

#[test]
fn exports_name_their_objects_to_a_bounded_depth() {
    assert_eq!(
        plain().json(FromServer, &exports())["exports"],
        json!([
            {"id": 3, "outer": 0, "path": "/Game/Hero"},
            {"id": 300, "outer": 3, "path": "Hero_C", "checksum": 9},
        ])
    );
    let nest = bits().bit(false).int(32, u32::MAX.into()).bytes(&[2, 1].repeat(100));
    let data = packet(1, &bunch(2, None, true, None).data(1_024, &nest));
    assert!(plain().error(FromServer, &data).starts_with("`export.outer`"));
}

#[test]
fn other_net_versions_have_other_headers() {
    let hello_on = |header: Bits| header.data(1_024, &hello()).bit(true).end();
    let ack = bits().bit(true).int(14, 8).bit(false).packed(300);
    let start = bits().bit(false).int(14, 9).then(&ack).bit(false).int(5, 0b10011);
    let data = hello_on(start.bounded(10_240, 0).int(3, 0).int(10, 1).int(3, 1));
    let old = talk("unreal4", &[("net_version", "2")]).good(FromClient, &data);
    assert_eq!((old.seq, &old.acks[..], &*old.messages[0].name), (Some(9), &[8][..], "Hello"));

    let start = bits().bit(false).int(4, 1).int(28, 0).int(64, 0).bit(true).bytes(&[16, 40]);
    let data = hello_on(start.then(&bunch(0, Some(1), false, None)));
    let middle = talk("unreal4", &[("net_version", "10")]).json(FromServer, &data);
    assert_eq!((&middle["frame_time"], &middle["receive_rate"]), (&json!(16), &json!(40)));
    assert_eq!((&middle["history"], &middle["acks"]), (&json!([0, 0]), &json!([])));

    let piece = bunch(0, None, false, Some(INITIAL)).bit(true).data(1_024, &hello());
    let new = talk("unreal5", &[("net_version", "36")]).good(FromClient, &packet(1, &piece));
    assert_eq!(new.messages[0].name, "Hello");
}

/// A piece of a reliable bunch with the three marks of Unreal 5.5.
fn newer_piece(id: u64, max_packet: u64, random: &mut fastrand::Rng) -> Bytes {
    let (is_initial, is_final) = (id.is_multiple_of(3), id % 3 == 2);
    let header = bits().int(3, 0b100).packed(2).int(3, 0b100).int(10, id);
    let header = header.bit(is_initial).bit(false).bit(is_final).bit(true).packed(102);
    let data: Vec<u8> = (0..random.usize(1..400)).map(|_| random.u8(..)).collect();
    packet(id, &header.data(max_packet, &bits().bytes(&data)))
}

#[test]
fn the_layout_is_worked_out_from_the_traffic() {
    let mut random = fastrand::Rng::with_seed(5);
    for max_packet in [1_024, 512, 2_048].repeat(20) {
        let mut talk = talk("unreal5", &[]);
        talk.good(FromServer, &handshake(0, 4, 3, 8));
        let hello = packet(200, &bunch(0, Some(200), false, None).data(max_packet, &hello()));
        assert_eq!(talk.good(FromClient, &hello).messages[0].name, "Hello");
        for id in 300..330 {
            for from in Direction::BOTH {
                let decoded = talk.json(from, &newer_piece(id, max_packet, &mut random));
                assert_eq!(decoded["bunches"][0]["joined"].is_string(), id % 3 == 2);
            }
        }
    }
}

#[test]
fn an_error_names_the_setting_that_would_read_the_packet() {
    let hello = control(200, &hello());
    let error = talk("unreal5", &[("max_packet", "2048")]).error(FromClient, &hello);
    assert!(error.ends_with("; `max_packet: 1024` would read it"), "{error}");

    let mut talk = talk("unreal5", &[("net_version", "30")]);
    talk.good(FromClient, &hello);
    let error = talk.error(FromServer, &newer_piece(0, 1_024, &mut fastrand::Rng::with_seed(1)));
    assert!(error.ends_with("; `net_version: 36` would read it"), "{error}");
}

#[test]
fn a_client_cannot_use_a_layout_that_the_server_has_ruled_out() {
    let (mut talk, mut random) = (plain(), fastrand::Rng::with_seed(1));
    talk.good(FromServer, &pieces()[0]);
    (0..3).for_each(|id| drop(talk.error(FromClient, &newer_piece(id, 1_024, &mut random))));
    assert_eq!(talk.good(FromClient, &pieces()[0]).kind, "data");
}

#[test]
fn encrypted_data_is_opaque_even_if_it_happens_to_parse() {
    let (mut talk, mut random) = (talk("unreal5", &[]), fastrand::Rng::with_seed(3));
    talk.good(FromServer, &handshake(0, 4, 3, 8));
    assert_eq!(talk.good(FromServer, &packet(9_000, &bits())).kind, "opaque");
    for _ in 0..20_000 {
        let noise: Vec<u8> = (0..random.usize(8..40)).map(|_| random.u8(..)).collect();
        let decoded = talk.good(FromClient, &bits().int(6, 4).bytes(&noise).int(2, 3).plain());
        assert_eq!((&*decoded.kind, decoded.signals.sequence), ("opaque", None));
    }
    // The cookie's packet id shows that data is plain, and from then on nonsense is an error.
    let nonsense = bits().int(6, 4).int(40, 15).bit(true).end();
    assert_eq!(talk.good(FromServer, &packet(100, &bits())).kind, "data");
    assert_eq!(talk.error(FromClient, &nonsense), "`history` at byte 0: more than 8 words");
    // Only the server can switch encryption on.
    talk.good(FromClient, &control(200, &bits().int(8, 21)));
    talk.error(FromClient, &nonsense);
    talk.good(FromServer, &control(101, &bits().int(8, 21)));
    assert_eq!(talk.good(FromClient, &nonsense).kind, "opaque");
}

#[test]
fn damage_gives_errors_and_no_panic() {
    let mut packets: Vec<_> =
        (0..4).map(|step| (sender(step), handshake(0, 4, step, 10))).collect();
    packets.push((FromClient, control(200, &hello())));
    packets.extend(pieces().into_iter().map(|piece| (FromClient, piece)));
    packets.push((FromServer, exports()));
    survives_damage("unreal5", &[], &packets);
    survives_damage("unreal4", &[("net_version", "2"), ("handshake_version", "0")], &packets);
}

#[test]
fn control_pieces_are_never_pushed_out_unnoticed() {
    let piece = |channel, sequence, marks, byte| {
        let data = bits().bytes(&[byte]);
        packet(300, &bunch(channel, sequence, false, Some(marks)).data(1_024, &data))
    };
    let (mut talk, pieces) = (plain(), pieces());
    let mut unchecked = |data: &Bytes| talk.good(FromClient, data).signals.unchecked;
    assert_eq!(unchecked(&pieces[0]), None);
    (0..500).for_each(|n| assert_eq!(unchecked(&piece(2, Some(n), INITIAL, 1)), None));
    assert_eq!(unchecked(&pieces[1]), None);
    assert_eq!(talk.good(FromClient, &pieces[2]).messages[0].name, "Login");

    let mut unchecked = |data: &Bytes| {
        let why = talk.good(FromClient, data).signals.unchecked;
        why.inspect(|_| talk.1.retract(FromClient)).unwrap_or_default()
    };
    assert!(unchecked(&piece(0, None, INITIAL, 1)).contains("unreliable"));
    (2..130).for_each(|n| assert_eq!(unchecked(&piece(0, Some(n), INITIAL, 1)), ""));
    assert!(unchecked(&piece(0, Some(2), INITIAL, 2)).contains("contradicts"));
    assert!(unchecked(&piece(0, Some(130), INITIAL, 1)).contains("bounds"));
}

#[test]
fn a_packet_that_has_other_control_data_under_another_layout_is_unchecked() {
    // With a `max_packet` of 512 there are three bunches. With 1024 a length has one more bit,
    // which adds 4096 to the first, so that it covers the others.
    let actor = bunch(3, None, false, None);
    let hidden = bunch(0, Some(201), false, None).data(512, &bits().int(8, 9));
    let body = bits().int(8, 1).then(&hidden);
    let filler = Bits(vec![false; 1 + 4_096 + 8 - body.0.len() - actor.0.len() - 12]);
    let both = packet(201, &actor.clone().int(12, 8).then(&body).then(&actor.data(512, &filler)));
    let decoded = talk("unreal5", &[("max_packet", "512")]).good(FromClient, &both);
    assert_eq!((&*decoded.messages[0].name, decoded.signals.unchecked), ("Join", None));
    let decoded = plain().good(FromClient, &both);
    assert!(decoded.messages.is_empty() && decoded.signals.unchecked.is_some(), "{decoded:?}");
}

#[test]
fn a_hidden_hello_does_not_make_the_session_opaque() {
    let mut talk = talk("unreal5", &[]);
    talk.good(FromServer, &handshake(0, 4, 3, 8));
    let control = |id, data| packet(id, &bunch(0, Some(id), false, None).data(2_048, &data));
    let hidden = talk.good(FromClient, &control(900, bits().int(8, 9)));
    assert!(hidden.kind == "opaque" && hidden.signals.unchecked.is_some());
    talk.good(FromServer, &control(100, bits().int(8, 3).string("0")));
    assert_eq!(talk.good(FromClient, &control(201, login())).messages[0].name, "Login");
}

#[test]
fn an_honest_login_is_checked_under_every_size() {
    for max_packet in [1_024, 512, 2_048, 1_500, 4_096] {
        let mut talk = talk("unreal5", &[]);
        talk.good(FromServer, &handshake(0, 4, 3, 8));
        for (id, data) in (200..).zip([hello(), login(), bits().int(8, 9)]) {
            let data = packet(id, &bunch(0, Some(id), false, None).data(max_packet, &data));
            let decoded = talk.good(FromClient, &data);
            assert_eq!((decoded.messages.len(), decoded.signals.unchecked), (1, None));
        }
    }
}

#[test]
fn a_message_is_no_repeat_of_a_piece_with_the_same_number_and_data() {
    let mut talk = plain();
    let send = |marks| packet(1, &bunch(0, Some(1), false, marks).data(1_024, &hello()));
    assert!(talk.good(FromClient, &send(Some(INITIAL))).messages.is_empty());
    assert_eq!(talk.good(FromClient, &send(None)).messages[0].name, "Hello");
    assert!(talk.good(FromClient, &send(None)).messages.is_empty());
}
