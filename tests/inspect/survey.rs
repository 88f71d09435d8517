//! `inspect --survey`, on real games, on made-up protocols whose truth is known, and on noise.

use std::io::Read;

use fastrand::Rng;
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use tollbridge::capture::{CaptureReader, Packets};
use tollbridge::model::Framing;

use super::craft::{RAW, datagram, ip};
use super::{CLIENT, SERVER, capture, down, inspect, inspect_in, packets, timed, up};
use crate::support::{Folder, finish, tollbridge};

const OPENARENA: &[u8] = include_bytes!("openarena.pcap");
/// Recorded by `enet_game.c`.
const ENET: &[u8] = include_bytes!("enet-game.pcap.gz");
const SIDES: [&str; 2] = ["client", "server"];

/// A datagram of one session.
#[derive(Clone)]
struct Sent {
    client_port: u16,
    /// An index into [`SIDES`].
    side: usize,
    data: Vec<u8>,
}

fn survey(capture: &[u8]) -> Value {
    let exit = inspect(capture, &[], &["--survey", "--json"]);
    assert_eq!(exit.code, 0, "{}", exit.stderr);
    packets(&exit).remove(0)
}

/// A side's fields, each as `KINDS OFFSET MEANING TYPE ROLE` without the parts that it lacks.
fn fields(survey: &Value, side: &str) -> Vec<String> {
    fn walk(layout: &Value, path: &str, found: &mut Vec<String>) {
        for field in layout["fields"].as_array().unwrap() {
            let words = ["meaning", "type", "role"].iter().filter_map(|key| field[key].as_str());
            found.push(format!("{path}{} {}", field["offset"], Vec::from_iter(words).join(" ")));
        }
        for kind in layout["kinds"].as_array().unwrap() {
            walk(
                &kind["layout"],
                &format!("{path}{:02x}/", kind["value"].as_u64().unwrap()),
                found,
            );
        }
    }
    let mut found = Vec::new();
    walk(&survey[side]["layout"], "", &mut found);
    found
}

#[track_caller]
fn assert_finds(survey: &Value, side: &str, wanted: &[&str]) {
    let found = fields(survey, side);
    assert!(wanted.iter().all(|it| found.iter().any(|field| field == it)), "{side}: {found:#?}");
}

/// The survey's schema, once `check` has accepted it.
fn schema(capture: &[u8]) -> String {
    let config = "routes: {game: {listen: 'udp://127.0.0.1:7000', \
        upstream: 'udp://127.0.0.1:7001', decoder: game.yaml}}";
    let folder = Folder::with(&[("config.yaml", config)]);
    std::fs::write(folder.path().join("game.cap"), capture).unwrap();
    let exit = inspect_in(&folder, "game.cap", &["--survey", "--write-schema", "game.yaml"]);
    assert_eq!(exit.code, 0, "{}", exit.stderr);
    let checked = finish(&mut tollbridge(&folder, &["check", "config.yaml"]));
    assert_eq!(checked.code, 0, "{}", checked.stderr);
    std::fs::read_to_string(folder.path().join("game.yaml")).unwrap()
}

fn record(traffic: &[Sent]) -> Vec<u8> {
    let frames = traffic.iter().map(|Sent { client_port, side, data }| {
        let mut ends = [&*format!("192.0.2.1:{client_port}"), SERVER].map(String::from);
        ends.rotate_left(*side);
        datagram(&ends[0], &ends[1], data)
    });
    timed(RAW, (0..).step_by(5).zip(frames))
}

/// The datagrams to and from the first one's destination.
fn read(capture: &[u8]) -> Vec<Sent> {
    let (mut reader, mut packets) =
        (CaptureReader::open(capture).unwrap(), Packets::new(Framing::Raw));
    let (mut traffic, mut server) = (Vec::new(), None);
    while let Some(frame) = reader.next_frame().unwrap() {
        packets.feed(&frame, |packet| {
            let ends = [packet.destination, packet.source];
            let server = *server.get_or_insert(packet.destination);
            let side = ends.iter().position(|&end| end == server).unwrap();
            traffic.push(Sent {
                client_port: ends[1 - side].port(),
                side,
                data: packet.data.into(),
            });
        });
    }
    traffic
}

/// Drops `percent` of the packets that `is_numbered` accepts, evenly at random, and checks that the
/// schema measures that. A loss before a side's first number or after its last cannot show.
#[track_caller]
fn assert_measures_loss(traffic: &[Sent], schema: &str, is_numbered: impl Fn(&Sent) -> bool) {
    for percent in [0, 3, 10, 25] {
        let (mut random, mut is_lost) =
            (Rng::with_seed(percent as u64), vec![false; traffic.len()]);
        let mut injected = std::collections::BTreeMap::new();
        for key in traffic.iter().map(|it| (it.client_port, it.side)) {
            injected.entry(key).or_insert_with(|| {
                let own = (0..traffic.len())
                    .filter(|&at| (traffic[at].client_port, traffic[at].side) == key);
                let (numbered, others): (Vec<_>, Vec<_>) =
                    own.partition(|&at| is_numbered(&traffic[at]));
                let inner = numbered.get(3..numbered.len().saturating_sub(1)).unwrap_or_default();
                let lost = random.choose_multiple(inner, numbered.len() * percent / 100);
                lost.iter().for_each(|&&at| is_lost[at] = true);
                others.iter().skip(2).for_each(|&at| is_lost[at] = random.usize(..100) < percent);
                (numbered.len() > 50).then(|| lost.len() as f64 / numbered.len() as f64)
            });
        }
        let arrived = traffic.iter().zip(is_lost).filter(|it| !it.1).map(|it| it.0.clone());
        let flags = ["--decoder", "game.yaml", "--summary", "--json", "--port", "7777"];
        let exit = inspect(&record(&Vec::from_iter(arrived)), &[("game.yaml", schema)], &flags);
        let sessions = packets(&exit);
        for ((port, side), injected) in
            injected.into_iter().filter_map(|(key, it)| Some((key, it?)))
        {
            let address = format!("192.0.2.1:{port}");
            let session = sessions.iter().find(|it| it["client"]["address"] == *address);
            let sender = &session.expect(&exit.stderr)[SIDES[side]];
            assert_eq!(sender["errors"], json!({}), "{schema}");
            let measured = sender["link"]["loss"].as_f64().expect(schema);
            assert!((measured - injected).abs() < 0.01, "{measured} for {injected}:\n{schema}");
        }
    }
}

fn noise(random: &mut Rng, length: usize) -> Vec<u8> {
    (0..length).map(|_| random.u8(..)).collect()
}

#[test]
fn openarena_has_a_sequence_number_that_measures_loss() {
    let found = survey(OPENARENA);
    SIDES.iter().for_each(|side| assert_finds(&found, side, &["0 counter u16le seq"]));
    assert_measures_loss(&read(OPENARENA), &schema(OPENARENA), |it| it.data[..4] != [0xff; 4]);
}

#[test]
fn enet_has_a_sequence_number_that_measures_loss() {
    let found = survey(ENET);
    // A packet with a ping in it has a longer header.
    let places = ["00/07/6 counter u16be seq", "80/07/8 counter u16be seq"];
    SIDES.iter().for_each(|side| assert_finds(&found, side, &places));
    let mut plain = Vec::new();
    GzDecoder::new(ENET).read_to_end(&mut plain).unwrap();
    let is_unreliable = |it: &Sent| it.data[if it.data[0] & 0x80 == 0 { 2 } else { 4 }] == 7;
    assert_measures_loss(&read(&plain), &schema(ENET), is_unreliable);
}

#[test]
fn random_bytes_have_no_fields() {
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let count = [1, 2, 3, 4, 6, 10, 20, 50, 150, 500][seed as usize % 10];
        let (clients, longest) = (random.u16(1..=4), [2, 8, 24, 80, 400][random.usize(..5)]);
        let shortest = if random.bool() { longest } else { 0 };
        let traffic = (0..count).map(|_| {
            let length = random.usize(shortest..=longest);
            Sent {
                client_port: 1 + random.u16(..clients),
                side: random.usize(..2),
                data: noise(random, length),
            }
        });
        let flags = ["--survey", "--json", "--port", "7777"];
        let found = packets(&inspect(&record(&Vec::from_iter(traffic)), &[], &flags)).remove(0);
        for side in SIDES {
            assert_eq!(fields(&found, side), [""; 0], "seed {seed}");
            let body = &found[side]["layout"]["body"];
            assert!(body["text"].is_null(), "seed {seed}");
            assert!(found[side]["bytes"].as_u64() < Some(2_000) || body["looks_encrypted"] == true);
        }
    }
}

/// Three clients say hello, and then exchange packets of two kinds that share a header of a kind,
/// a token, an acknowledgement and a sequence number. The numbers wrap.
fn game(order: fn(u16) -> [u8; 2]) -> Vec<Sent> {
    let (random, mut traffic) = (&mut Rng::with_seed(1), Vec::new());
    for tick in 0..300_u16 {
        for (client_port, side) in [1_u16, 2, 3].into_iter().flat_map(|port| [(port, 0), (port, 1)])
        {
            let number = |side| {
                (65_300_u16 + 70 * client_port).wrapping_add(tick).wrapping_add(side as u16 * 9_000)
            };
            let ack = number(1 - side).wrapping_sub(2);
            let header = [order(client_port * 0x1357), order(ack), order(number(side))].concat();
            let length = random.u16(20..300);
            let data = match tick {
                0 => b"\x01hello, this is a handshake".to_vec(),
                _ if random.u8(..4) == 0 => {
                    [&[3], &*header, &order(length), &noise(random, length.into())].concat()
                }
                _ => [&[2], &*header, &order(tick * 50 + side as u16 * 30_000), &noise(random, 4)]
                    .concat(),
            };
            traffic.push(Sent { client_port, side, data });
        }
    }
    traffic
}

#[test]
fn fields_are_found_in_both_byte_orders_despite_loss_and_reordering() {
    for (name, order) in [("le", u16::to_le_bytes as fn(_) -> _), ("be", u16::to_be_bytes)] {
        let (mut random, mut damaged) = (Rng::with_seed(2), game(order));
        for at in (12..damaged.len() - 6).filter(|_| random.u8(..20) == 0) {
            damaged.swap(at, at + 6);
        }
        damaged.retain(|it| it.data[0] == 1 || random.u8(..10) > 0);
        let found = survey(&record(&damaged));
        let wanted = format!(
            "0 kind,01/1 text,02/1 session_constant,02/3 echo u16{name} ack,\
             02/5 counter u16{name} seq,02/7 rising u16{name},\
             03/5 counter u16{name} seq,03/7 length u16{name}"
        );
        SIDES
            .iter()
            .for_each(|side| assert_finds(&found, side, &Vec::from_iter(wanted.split(','))));
        assert_measures_loss(&game(order), &schema(&record(&damaged)), |it| it.data[0] != 1);
    }
}

#[test]
fn channels_count_apart_and_flags_may_share_a_byte_with_a_number() {
    let (random, mut counts) = (&mut Rng::with_seed(3), [0_u8, 40, 90]);
    let traffic = Vec::from_iter((0..1_200).map(|at| {
        let (side, channel) = (at % 2, random.usize(..3));
        counts[channel] = counts[channel].wrapping_add(1 - side as u8);
        let header =
            [[channel as u8, counts[channel]], [(at / 2 % 64) as u8 | random.u8(..) << 6, 9]];
        Sent { client_port: 1, side, data: [&header[side][..], &noise(random, 6)].concat() }
    }));
    let found = survey(&record(&traffic));
    assert_finds(&found, "client", &["0 channel channel", "1 counter u8 seq"]);
    assert_finds(&found, "server", &["0 counter u6 seq", "1 constant"]);
    assert_measures_loss(&traffic, &schema(&record(&traffic)), |_| true);
}

#[test]
fn an_acknowledgement_that_is_sent_twice_gets_its_role_once() {
    let traffic = Vec::from_iter((0..200_u8).map(|at| {
        let (side, number) = (usize::from(at % 2), at / 2 + 1);
        let data =
            [vec![number, 0x55, 0x55], vec![0x55, number, number + 100, number]][side].clone();
        Sent { client_port: 1, side, data }
    }));
    assert_eq!(schema(&record(&traffic)).matches("role: ack").count(), 1);
}

#[test]
fn values_that_cycle_or_waver_are_not_counters_or_echoes() {
    let random = &mut Rng::with_seed(4);
    let traffic = Vec::from_iter((0..1_000).map(|at| {
        let data = vec![(at / 2 % 5) as u8, random.u8(..3), random.u8(..8), random.u8(..20)];
        Sent { client_port: 1, side: at % 2, data }
    }));
    let found = survey(&record(&traffic));
    SIDES.iter().for_each(|side| assert_eq!(fields(&found, side), [""; 0]));
}

/// One side of a TCP connection, with up to three messages in a segment.
fn stream(frame: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let (random, mut sent) = (&mut Rng::with_seed(5), 0_u32);
    capture((0..40).map(|_| {
        let message = |_| frame(&[&b"say "[..], &vec![b'a'; random.usize(4..200)]].concat());
        let data = Vec::from_iter((0..=sent % 3).flat_map(message));
        let header = [50_000 << 16 | 7_777, sent, 0, 0x5000_0000, 0].map(u32::to_be_bytes);
        sent += data.len() as u32;
        ip(CLIENT, SERVER, 6, &[header.as_flattened(), &data].concat())
    }))
}

#[test]
fn a_tcp_stream_gets_the_framing_that_fits() {
    type Frame = fn(&[u8]) -> Vec<u8>;
    let cases: [(Option<&str>, Frame); 7] = [
        (Some("u16be"), |it| [&(it.len() as u16).to_be_bytes(), it].concat()),
        (Some("u32le"), |it| [&(it.len() as u32).to_le_bytes(), it].concat()),
        (Some("line"), |it| [it, b"\r\n"].concat()),
        (Some("varint"), |it| match it.len() as u8 {
            short @ ..0x80 => [&[short], it].concat(),
            long => [&[long, 1], it].concat(),
        }),
        (Some("{length: u16le, offset: 0, adjust: -2}"), |it| {
            [&(it.len() as u16 + 2).to_le_bytes(), it].concat()
        }),
        (Some("{length: u32be, offset: 1, adjust: 0}"), |it| {
            [&[0xc7][..], &(it.len() as u32).to_be_bytes(), it].concat()
        }),
        (None, |it| noise(&mut Rng::with_seed(it.len() as u64), it.len())),
    ];
    for (framing, frame) in cases {
        let found = survey(&stream(frame));
        assert_eq!(found["framing"]["value"].as_str(), framing);
        // The survey divides the stream as the same `--framing` does.
        let Some(framing) = framing else { continue };
        let exit = inspect(&stream(frame), &[], &["--survey", "--json", "--framing", framing]);
        assert_eq!(exit.code, 0, "{}", exit.stderr);
        assert_eq!(packets(&exit)[0]["client"]["layout"], found["client"]["layout"]);
    }
}

#[test]
fn text_is_escaped_and_secrets_are_hidden() {
    let talk = [up("hello\t\"there\"\n\x1b[2J"), down("map?Password=hunter2")];
    let talk = capture(talk.iter().cycle().take(20).cloned());
    let exit = inspect(&talk, &[], &["--survey"]);
    assert!(exit.stdout.contains(r#"text, such as "hello\t\"there\"\n""#), "{}", exit.stdout);
    assert!(exit.stdout.contains(r#"text, such as "***""#), "{}", exit.stdout);
    assert!(!schema(&talk).contains("hunter2") && !exit.stdout.contains('\x1b'));
}

#[test]
fn the_busiest_service_is_surveyed_within_bounds() {
    let queries =
        (0..200).map(|port| datagram(CLIENT, &format!("198.51.100.1:{}", 1 + port), b"?"));
    let found = survey(&capture(queries.chain((0..10_000).map(|_| up([])))));
    assert_eq!((&found["port"], &found["client"]["packets"]), (&json!(7777), &json!(10_000)));
    assert_eq!(found["client"]["layout"]["packets"], 8_192);
    assert_eq!(found["not_surveyed"][0], json!({"transport": "udp", "port": 1, "packets": 1}));
}

#[test]
fn mistakes_are_explained_and_no_file_is_replaced() {
    let folder = Folder::with(&[("mine.yaml", "# my work")]);
    std::fs::write(folder.path().join("game.cap"), OPENARENA).unwrap();
    for (flags, problem) in [
        (&["--survey", "--write-schema", "mine.yaml"][..], "mine.yaml exists"),
        (&["--survey", "--write-schema", "no/such.yaml"], "cannot write no/such.yaml"),
        (&["--survey", "--port", "1"], "there is nothing to survey"),
        (&["--survey", "--decoder", "quake3"], "cannot be used with"),
        (&["--write-schema", "new.yaml"], "--survey"),
    ] {
        let exit = inspect_in(&folder, "game.cap", flags);
        assert!(exit.code != 0 && exit.stderr.contains(problem), "{flags:?}: {}", exit.stderr);
    }
    assert_eq!(std::fs::read_to_string(folder.path().join("mine.yaml")).unwrap(), "# my work");
}

#[test]
fn sessions_are_counted_in_whatever_order_a_selection_first_shows_them() {
    let from = |port: u16, data: &[u8]| datagram(&format!("192.0.2.1:{port}"), SERVER, data);
    let file = capture([from(1001, b"a"), from(1002, b"a"), from(1002, b"bb"), from(1001, b"bb")]);
    let exit = inspect(&file, &[], &["--survey", "--json", "--filter", "packet.len == 2"]);
    assert_eq!(packets(&exit)[0]["sessions"], 2);
}
