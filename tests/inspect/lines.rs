//! Sides, decoders, and what a line says.

use crate::*;

#[test]
fn a_line_has_the_frame_the_ends_and_the_start_of_what_is_unknown() {
    let file = timed(RAW, [(0, up("ab")), (1_250, datagram(SERVER_6, CLIENT_6, &[0x1b; 100]))]);
    assert_eq!(
        inspect(&file, &[], &["--port", "7777"]).stdout,
        format!(
            "    1 21:14:00.000000 {CLIENT} > {SERVER} client    2  unknown 6162  pass\n    \
                 2 21:14:01.250000 {SERVER_6} > {CLIENT_6} server  100  unknown {}...  pass\n",
            "1b".repeat(24)
        )
    );
}

#[test]
fn ports_pick_flows_and_name_their_servers() {
    let to = |port: u16| datagram(CLIENT, &format!("198.51.100.1:{port}"), b"");
    let file = capture([down(""), to(53), up(""), to(7778)]);
    let sides = |flags: &[&str]| columns(&inspect(&file, &[], flags), &["index", "from"]);
    assert_eq!(sides(&["--json"]), ["1 client", "2 client", "3 server", "4 client"]);
    assert_eq!(
        sides(&["--json", "--port", "7777", "--port", "7778"]),
        ["1 server", "3 client", "4 client"]
    );
}
