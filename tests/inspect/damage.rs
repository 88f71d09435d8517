//! Files that are cut off, damaged, or no captures at all.

use tollbridge::capture::{CaptureReader, Packets};

use super::craft::{ETHERNET, UDP, ethernet, fragments, gzip, udp};
use super::*;
use crate::support::{each, noise};

/// A pcap and a pcapng file as their records, each with whether it holds a packet.
fn samples() -> [Vec<(Vec<u8>, bool)>; 2] {
    let (order, frames) = (Order::Big, [up("one"), down("two")]);
    let records = frames.iter().map(|frame| (order.pcap_record(true, START, frame), true));
    let blocks = frames.iter().map(|frame| (order.enhanced(0, 0, frame), true));
    let preamble = [order.section(), order.interface(RAW, 0, &[]), order.block(5, &[0; 12])];
    [
        [(order.pcap_header(true, RAW), false)].into_iter().chain(records).collect(),
        preamble.into_iter().map(|block| (block, false)).chain(blocks).collect(),
    ]
}

#[test]
fn cut_at_any_byte_it_prints_what_is_whole_and_says_where_it_ends() {
    each([0, 1], |sample| {
        let (mut file, mut whole) = (Vec::new(), 0);
        for (record, is_packet) in &samples()[sample] {
            let start = file.len();
            file.extend(record);
            for end in (start + 1).max(4)..file.len() {
                let exit = inspect(&file[..end], &[], &[]);
                let error = format!(
                    "error: game.cap: the capture is cut off at byte {end}; it is whole up to byte {start}\n"
                );
                assert_eq!(
                    (exit.code, exit.stdout.lines().count(), exit.stderr),
                    (1, whole, error)
                );
            }
            whole += usize::from(*is_packet);
            assert_eq!(columns(&inspect(&file, &[], &["--json"]), &["len"]), vec!["3"; whole]);
        }
    });
}

#[test]
fn a_gzip_file_that_is_cut_gives_what_it_has() {
    let zipped = gzip(&capture((0..100).map(|seed| up(noise(seed, 1_000)))));
    for (end, least) in [(5, 0), (zipped.len() / 2, 45), (zipped.len() - 1, 100)] {
        let exit = inspect(&zipped[..end], &[], &[]);
        assert!((least..least + 6).contains(&exit.stdout.lines().count()), "{end}: {exit:?}");
        assert!(exit.code == 1 && exit.stderr.contains("is cut off at byte"), "{}", exit.stderr);
    }
}

#[test]
fn times_at_the_end_of_their_range_upset_no_result() {
    let (order, end) = (Order::Little, u64::MAX);
    let mut file = [order.section(), order.interface(RAW, 0, &[(9, &[0])])].concat();
    for (from, frame, seconds) in [
        ("client", up("?"), [0, 10_u64.pow(18), end - 2]),
        ("server", down("!"), [end - 11, end - 10, end]),
    ] {
        let note = format!("session=1 from={from} verdict=pass");
        file.extend(seconds.into_iter().flat_map(|at| order.commented(0, at, &frame, &note)));
    }
    let exit = inspect(&file, &[], &["--json", "--link-trace", "a.csv", "--write", "a.pcapng"]);
    let times = columns(&exit, &["time"]);
    let years: Vec<_> = times.iter().map(|time| &time[..4]).collect();
    assert_eq!(years, ["1970", "2554", "2554", "2554", "2554", "2554"]);
}

#[test]
fn what_is_no_capture_is_called_so() {
    for file in [&b""[..], b"ab", b"routes: {}", &noise(1, 500), &gzip(b"some text"), &gzip(b"")] {
        let exit = inspect(file, &[], &[]);
        assert_eq!((exit.code, &*exit.stdout), (1, ""));
        assert!(exit.stderr.starts_with("error: game.cap: this is not a capture"), "{exit:?}");
    }
    for (file, error) in [("gone.pcap", "cannot read gone.pcap: No such"), (".", ". has no pcap")] {
        let exit = finish(&mut tollbridge(&Folder::with(&[]), &["inspect", file]));
        assert!(exit.code == 1 && exit.stderr.contains(error), "{exit:?}");
    }
}

#[test]
fn damage_is_told_from_a_cut_and_no_length_is_believed() {
    let order = Order::Little;
    let ng =
        [order.section(), order.interface(RAW, 0, &[]), order.enhanced(0, 0, &up("a"))].concat();
    let cases = [
        (&capture([up("a")]), order.words(&[0, 0, u32::MAX, u32::MAX]), "the most is 1 MiB"),
        (&ng, order.words(&[6, 1 << 31, 0]), "claims 2147483648 bytes"),
        (&ng, order.words(&[6, 0, 0]), "cannot be 0 bytes"),
        (&ng, order.words(&[6, 32, 0, 0, 0, 0, 0, 36]), "before and after a block differ"),
        (&ng, order.words(&[6, 32, 0, 0, 0, 1, 1, 32]), "does not fit in its block"),
        (&ng, order.enhanced(1, 0, &up("a")), "interface 1, which its section does not have"),
        (&ng, order.interface(RAW, 0, &[(9, &[20])]), "counts time too finely"),
        (&ng, order.words(&[0x0a0d_0d0a, 28, 0]), "no byte order"),
    ];
    for (whole, damage, problem) in cases {
        let exit = inspect(&[&whole[..], &damage].concat(), &[], &[]);
        assert_eq!((exit.code, exit.stdout.lines().count()), (1, 1));
        let place = format!("the capture is damaged at byte {}: ", whole.len());
        assert!(exit.stderr.contains(&place) && exit.stderr.contains(problem), "{}", exit.stderr);
    }
}

fn mutant(seed: u64) -> Vec<u8> {
    let (mut random, order) = (fastrand::Rng::with_seed(seed), Order::Little);
    let query = udp(CLIENT, SERVER, b"\xff\xff\xff\xffgetinfo \x1b[2Jchallenge");
    let split =
        [[CLIENT, SERVER], [CLIENT_6, SERVER_6]].map(|ends| fragments(ends, 1, UDP, &query, 16));
    let packets = split.concat().into_iter().chain([up("a"), down("b")]);
    let frames = packets.map(|packet| ethernet(&[0x8100], &packet));
    let mut file = if random.bool() {
        timed(ETHERNET, (0..).zip(frames))
    } else {
        let blocks = frames.flat_map(|it| [order.enhanced(0, 9, &it), order.simple(it.len(), &it)]);
        let interface = order.interface(ETHERNET, 0, &[(9, &[3]), (14, &[0; 8])]);
        [order.section(), interface].into_iter().chain(blocks).flatten().collect()
    };
    for _ in 0..random.usize(1..12) {
        let at = random.usize(..file.len());
        file[at] = [0, 0xff, file[at].wrapping_add(8), random.u8(..)][random.usize(..4)];
    }
    file
}

#[test]
fn the_command_survives_mutated_files() {
    let codes = (0..100).map(|seed| {
        let files = [("tick.lua", "function on_tick() end")];
        let exit = inspect(&mutant(seed), &files, &["--json", "--script", "tick.lua"]);
        assert!(exit.code == 0 || exit.stderr.contains("error: game.cap: "), "{seed}: {exit:?}");
        assert!(packets(&exit).is_sorted_by_key(|packet| packet["index"].as_u64()), "{seed}");
        exit.code
    });
    assert_eq!(Vec::from_iter(codes.collect::<std::collections::BTreeSet<_>>()), [0, 1]);
}

#[test]
fn the_parser_survives_many_more() {
    let mut found = 0;
    for seed in 0..10_000 {
        let (file, mut datagrams) = (mutant(seed), Packets::default());
        let Ok(mut reader) = CaptureReader::open(&file[..]) else { continue };
        while let Ok(Some(frame)) = reader.next_frame() {
            datagrams.feed(&frame, |datagram| {
                assert!(datagram.data.len() <= datagram.length.min(file.len()), "{seed}");
                found += 1;
            });
        }
    }
    assert!(found > 10_000, "only {found} datagrams were left to find");
}
