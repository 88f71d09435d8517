//! `capture`

use std::time::Duration;

use super::*;

const UDP: &str = "listen: udp://:1 | upstream: udp://game:2";

#[test]
fn the_keys_of_a_capture_and_their_defaults_are_read() {
    let (seconds, gib) = (|count| Some(Duration::from_secs(count)), |count: u64| Some(count << 30));
    for (keys, before, keep, max_size) in [
        ("", None, seconds(86_400), gib(2)),
        ("mode: Triggered", seconds(30), seconds(86_400), gib(2)),
        (
            "mode: triggered, before: 5s, keep: 1h, max_size: 1GiB",
            seconds(5),
            seconds(3600),
            gib(1),
        ),
        ("mode: always, keep: off, max_size: off", None, None, None),
    ] {
        let capture = route(&format!("{UDP} | capture: {{dir: /nowhere, {keys}}}")).capture;
        assert_eq!(capture, Some(Capture { dir: "/nowhere".into(), before, keep, max_size }));
    }
    assert_eq!(route(UDP).capture, None);
}

#[test]
fn wrong_keys_of_a_capture_are_located() {
    for (keys, place, says) in [
        ("keep: 1h", "5:", "`dir`"),
        ("dir: Cargo.toml", "5:20", "this is not a folder"),
        ("dir: c, mode: trigered", "5:29", "did you mean `triggered`?"),
        ("dir: c, before: 5s", "5:23", "add `mode: triggered`"),
        ("dir: c, max_size: 1KiB", "5:33", "at least `1MiB`"),
    ] {
        assert_problem(parse(&with_route(&format!("{UDP} | capture: {{{keys}}}"))), place, says);
    }
}
