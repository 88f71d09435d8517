//! `--summary`

use serde_json::json;

use super::*;

/// Ten seconds in which the server answers after 10 ms, and ten of the client's packets are lost.
fn game() -> Vec<u8> {
    let turn = |n: u64| {
        let messages: &[u8] = if n == 7 { &[2, 1] } else { &[1, 1, 1, 2] };
        [(n * 100, up(arena(n, 999, messages))), (n * 100 + 10, down(arena(n, n, &[])))]
    };
    let turns = (0..100).filter(|n| !(30..40).contains(n)).flat_map(turn);
    timed(RAW, turns.chain([(10_000, up("?"))]))
}

#[test]
fn a_summary_has_rates_verdicts_messages_and_link_quality() {
    let run = |flags: &[&str]| {
        let flags = [&["--summary", "--json", "--decoder", ARENA.0], flags].concat();
        packets(&inspect(&game(), &[ARENA], &flags)).remove(0)
    };
    let summary = run(&[]);
    assert_eq!((&summary["protocol"], &summary["seconds"]), (&json!("arena"), &json!(10.0)));
    assert_eq!(
        summary["client"],
        json!({
            "address": CLIENT, "packets": 91, "bytes": 719,
            "packets_per_second": 9.1, "bytes_per_second": 71.9,
            "messages": {"Login": 1, "Move": 178},
            "errors": {"`seq`: the data ends too soon": 1},
            "verdicts": [
                {"verdict": "drop", "reason": "malformed", "stage": "pipeline", "count": 1},
                {"verdict": "pass", "reason": null, "stage": "pipeline", "count": 90},
            ],
            "link": {
                "rtt": null, "jitter": null, "loss": 0.1, "reordered": 0, "duplicates": 0,
                "longest_gap": 1.1, "longest_gap_at": "2024-02-29T21:14:02.900000000Z",
            },
        })
    );
    assert_eq!(summary["server"]["link"]["rtt"], 0.01);
    let late = &run(&["--since", "21:14:05"])["client"];
    assert_eq!((&late["packets"], &late["link"]["loss"]), (&json!(51), &json!(0.0)));
    let even = &run(&["--filter", "(packet.decoded.seq or 0) % 2 == 0"])["client"];
    assert_eq!((&even["packets"], &even["link"]), (&json!(46), &summary["client"]["link"]));
}

#[test]
fn packets_that_passed_in_a_proxys_capture_and_do_not_decode_are_counted_by_error() {
    let packets = ["\x01", "\x02", "\x03", "long enough"].map(up);
    let folder = Folder::with(&[ARENA]);
    std::fs::write(folder.path().join("in.pcap"), timed(RAW, (0..).zip(packets))).unwrap();
    let run = |flags: &[&str]| finish(&mut tollbridge(&folder, &[&["inspect"], flags].concat()));
    assert_eq!(run(&["in.pcap", "--write", "own.pcapng"]).code, 0);
    let text = run(&["own.pcapng", "--summary", "--decoder", ARENA.0]).stdout;
    assert!(text.contains("verdicts  4 pass\n"), "{text}");
    assert!(text.contains("error     3 `seq`: the data ends too soon\n    error     1 "), "{text}");
}

#[test]
fn packets_that_do_not_decode_are_not_lost() {
    let packets = (0..21).map(|n| (n, up(arena(n, 0, if n % 2 == 1 { &[99] } else { &[1, 1] }))));
    let flags = ["--summary", "--json", "--decoder", ARENA.0];
    let summary = super::packets(&inspect(&timed(RAW, packets), &[ARENA], &flags)).remove(0);
    assert_eq!(summary["client"]["messages"]["Move"], 11);
    assert_eq!(summary["client"]["link"]["loss"], 0.0);
}

#[test]
fn the_manual_shows_the_summary_of_a_real_game() {
    let text =
        inspect(include_bytes!("openarena.pcap"), &[], &["--summary", "--session", "1"]).stdout;
    assert!(text.contains("quake3"), "{text}");
    assert!(include_str!("../../docs/reference/inspect.md").contains(text.trim_end()), "{text}");
}

#[test]
fn names_from_packets_stay_text_and_their_number_is_bounded() {
    let script = "function on_packet(packet, session)
      session:tag('name', '<script>\\27[2J')
      packet:drop(packet.data)
    end";
    let file = timed(RAW, (0..100).map(|n| (n * 100, up(format!("\x1b{n}")))));
    let text = inspect(&file, &[("a.lua", script)], &["--summary", "--script", "a.lua"]).stdout;
    assert!(text.contains(r#"name="<script>_[2J""#) && !text.contains('\x1b'), "{text}");
    assert!(text.contains("36 drop other, 1 drop _0"), "{text}");
}
