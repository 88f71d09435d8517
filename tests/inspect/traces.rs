//! `--link-trace`

use super::*;

/// The rows of the trace of these frames, which may be in any order.
fn rows(frames: impl IntoIterator<Item = (u64, Vec<u8>)>, flags: &[&str]) -> Vec<String> {
    let (folder, mut frames) = (Folder::with(&[ARENA]), Vec::from_iter(frames));
    frames.sort_by_key(|(millis, _)| *millis);
    std::fs::write(folder.path().join("a.pcap"), timed(RAW, frames)).unwrap();
    let exit = inspect_in(&folder, "a.pcap", &[&["--link-trace", "a.csv"], flags].concat());
    assert_eq!((exit.code, &*exit.stdout), (0, ""), "{}", exit.stderr);
    let trace = std::fs::read_to_string(folder.path().join("a.csv")).unwrap();
    trace.lines().skip(2).map(Into::into).collect()
}

#[test]
fn a_gap_is_a_loss_or_a_stall_by_what_follows_it() {
    let in_gap = |n: &u64| (51..90).contains(n);
    let packet = |n: u64| up(arena(n, 0, &[]));
    let lost = || (0..200).filter(|n| !in_gap(n)).map(|n| (n * 50, packet(n)));
    let late = || (0..200).map(|n| (if in_gap(&n) { 4_500 } else { n * 50 }, packet(n)));
    let paused = || (0..200).map(|n| (n * 50 + if n > 50 { 1_950 } else { 0 }, packet(n)));
    let wanted = |gap: &str| {
        [("0.000", "0.0,0"), ("2.500", gap), ("4.500", "0.0,0")]
            .map(|(at, state)| format!("{at},client,0.0,0.0,{state}"))
    };
    for flags in [&["--decoder", ARENA.0][..], &[]] {
        assert_eq!(rows(lost(), flags), wanted("100.0,0"));
        assert_eq!(rows(late(), flags), wanted("0.0,1"));
    }
    assert_eq!(rows(paused(), &["--decoder", ARENA.0]), wanted("0.0,1"));
    assert_eq!(rows(lost(), &["--since", "21:14:01"])[1], "1.500,client,0.0,0.0,100.0,0");
}

#[test]
fn a_server_that_only_answers_does_not_double_the_gap() {
    let sent = (0..200).filter(|n| !(51..90).contains(n));
    let turns = sent.flat_map(|n| [(n * 50, up("?")), (n * 50 + 5, down("!"))]);
    let of_server: Vec<_> =
        rows(turns, &[]).into_iter().filter(|it| it.contains("server")).collect();
    assert_eq!(of_server, ["0.000,server,0.0,0.0,0.0,0"]);
}

#[test]
fn a_row_has_the_round_trip_and_the_loss_of_its_second() {
    let turn = |n: u64| {
        let answer = (n * 50 + 40, up(arena(n, n, &[])));
        [Some((n * 50, down(arena(n, 999, &[])))), (n != 45 && n != 50).then_some(answer)]
    };
    let rows = rows((0..100).flat_map(turn).flatten(), &["--decoder", ARENA.0, "--port", "7777"]);
    assert_eq!(
        rows,
        [
            "0.000,client,40.0,0.0,0.0,0",
            "0.000,server,0.0,0.0,0.0,0",
            "2.000,client,40.0,0.0,10.0,0",
            "3.000,client,40.0,0.0,0.0,0",
        ]
    );
}

#[test]
fn a_trace_is_of_exactly_one_session() {
    let file = capture([up(""), datagram(CLIENT_6, SERVER_6, b"")]);
    let run = |flags: &[&str]| inspect(&file, &[], &[&["--link-trace", "a.csv"], flags].concat());
    let several = run(&[]);
    assert!(several.code == 1 && several.stderr.contains("1, 2; pick one with --session"));
    assert!(run(&["--session", "3"]).stderr.contains("no packet is selected"));
    assert_eq!(run(&["--session", "2"]).code, 0);
}
