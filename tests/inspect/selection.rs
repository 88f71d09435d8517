//! `--session`, `--ip`, `--tag`, `--since`, `--until` and `--filter`, and what is masked.

use super::*;

fn indexes(exit: &Exit) -> String {
    columns(exit, &["index"]).join(" ")
}

#[test]
fn flows_are_numbered_and_selecting_changes_no_verdict() {
    let other = datagram("192.0.2.2:1", SERVER, b"");
    let file = timed(RAW, [(0, up("")), (1, other), (2_000, up("")), (2_001, down(""))]);
    let script = "local n = 0 function on_packet(packet) n = n + 1 packet:drop('n' .. n) end";
    let run = |flags: &[&str]| {
        let flags = [&["--json", "--script", "a.lua"], flags].concat();
        columns(&inspect(&file, &[("a.lua", script)], &flags), &["session", "reason"])
    };
    assert_eq!(run(&["--session", "2"]), ["2 n2"]);
    assert_eq!(run(&["--session", "2", "--session", "1"]).len(), 4);
    assert_eq!(run(&["--since", "21:14:02"]), ["1 n3", "1 n4"]);
    assert_eq!(run(&["--filter", "verdict == 'drop' and reason == 'n4'"]), ["1 n4"]);
}

#[test]
fn clients_are_selected_by_address_and_by_tag() {
    let (other, far) =
        (|it| datagram("192.0.2.2:1", SERVER, it), datagram(CLIENT_6, SERVER_6, b""));
    let file = capture([
        up(""),
        up("name=Bob"),
        other(b"name=Ann"),
        down(""),
        other(b"team=red"),
        up("team=red"),
        far,
    ]);
    let script = "function on_packet(packet, session)
      local key, value = packet.data:match('(.+)=(.+)')
      if key then session:tag(key, value) end
    end";
    let run = |flags: &str| {
        let flags: Vec<_> = flags.split(' ').chain(["--json"]).collect();
        inspect(&file, &[("a.lua", script)], &flags)
    };
    for (flags, wanted) in [
        ("--ip 192.0.2.1", "1 2 4 6"),
        ("--ip 192.0.2.2/31 --ip 2001:db8::/64", "3 5 7"),
        ("--script a.lua --tag name=bOB", "2 4 6"),
        ("--script a.lua --tag team=red", "5 6"),
        ("--script a.lua --filter session.tags.team=='red'", "5 6"),
        ("--script a.lua --tag team=red --tag name=Ann", "5"),
        ("--script a.lua --tag team=red --ip 192.0.2.1", "6"),
    ] {
        let exit = run(flags);
        assert_eq!((&*indexes(&exit), &*exit.stderr), (wanted, ""), "{flags}");
    }
    for (flags, warning) in [
        ("--tag name=Bob", "a capture holds no tags"),
        ("--ip 198.51.100.1", "no client matches --ip"),
        ("--session 123 --ip 192.0.2.1", "no session matches --session"),
        ("--until 1999-01-01T00:00:00Z", "no packet is in the time"),
    ] {
        let exit = run(flags);
        assert_eq!(
            (exit.code, &*indexes(&exit), exit.stderr.lines().count()),
            (0, "", 1),
            "{exit:?}"
        );
        assert!(exit.stderr.contains(warning), "{exit:?}");
    }
    for (flags, help) in [("--tag Bob", "KEY=VALUE"), ("--ip bob", "a range such as")] {
        let exit = run(flags);
        assert!(exit.code == 2 && exit.stderr.contains(help), "{exit:?}");
    }
}

#[test]
fn times_are_local_and_a_time_of_day_holds_on_every_day() {
    let folder = Folder::with(&[]);
    let file = timed(RAW, [0, 59_999, 60_000, 86_400_000].map(|millis| (millis, up(""))));
    std::fs::write(folder.path().join("a.pcap"), file).unwrap();
    let run = |flags: &[&str]| {
        finish(tollbridge(&folder, &["inspect", "a.pcap"]).args(flags).env("TZ", "EST5"))
    };
    assert_eq!(indexes(&run(&["--json", "--since", "16:14", "--until", "16:14"])), "1 2 4");
    assert_eq!(indexes(&run(&["--json", "--until", "2024-02-29 16:15"])), "1 2 3");
    assert_eq!(indexes(&run(&["--json", "--since", "2024-02-29T21:15:00Z"])), "3 4");
    assert_eq!(indexes(&run(&["--json", "--since", "10m"])), "");
    let text = run(&[]).stdout;
    assert!(text.contains("\n-- 2024-03-01 --\n    4 16:14:00.000000 #2 "), "{text}");
    assert!(run(&["--since", "noon"]).stderr.contains("write `21:14`"));
}

fn filtered(expression: &str) -> Exit {
    let file = capture([
        up(arena(1, 0, &[1, 10, 1, 90])),
        down(arena(1, 1, &[])),
        up(arena(3, 1, &[2, 77, 1, 5])),
        up(arena(2, 1, &[9])),
        up(arena(3, 1, &[])),
    ]);
    inspect(&file, &[ARENA], &["--json", "--decoder", ARENA.0, "--filter", expression])
}

#[test]
fn a_filter_sees_what_a_script_does() {
    for (expression, wanted) in [
        ("packet.from == 'server' and packet.server_port == 7777", "2"),
        ("packet:byte(5) == 2 or packet:unpack('<I2', 5) == 0x0a01", "1 3"),
        ("message.name == 'Move' and message.fields.speed > 50", "1"),
        ("message.fields.password == 77", "3"),
        ("message.name == 'Login' or packet.len == 4", "2 3 5"),
        ("packet.error and reason == 'malformed'", "4"),
        ("packet.duplicate", "5"),
        ("packet.from == 'server' and packet.seq_modulus == 65536", "2"),
        ("session.id == 1 and session.ip == '192.0.2.1' and session.link.client.loss > 0", "3 4 5"),
    ] {
        let exit = filtered(expression);
        assert_eq!(indexes(&exit), wanted, "{expression}");
        assert!(!exit.stderr.contains("--filter"), "{}", exit.stderr);
    }
}

#[test]
fn a_filter_that_fails_on_some_packets_leaves_those_out_and_says_so() {
    let exit = filtered("message.fields.speed < 9");
    assert_eq!(indexes(&exit), "3");
    let remark = "on 3 of 5 packets, which are left out; first on frame 2: attempt to compare nil";
    assert!(exit.stderr.contains(remark), "{}", exit.stderr);
}

#[test]
fn a_filter_that_cannot_work_is_an_error() {
    for (expression, cause) in [
        ("packet.len = 1", "--filter: "),
        (" ", "empty"),
        ("packet.lenn == 1", "`len`"),
        ("verdit == 'drop'", "`verdict`"),
        ("io.stdout", "`io`"),
        ("packet:unpack('>Q') == 1", "invalid format option 'Q'"),
        ("(function() while true do end end)()", "failed on 5 of 5"),
    ] {
        let exit = filtered(expression);
        assert_eq!((exit.code, &*exit.stdout), (1, ""), "{expression}");
        assert!(exit.stderr.contains(cause), "{expression}: {}", exit.stderr);
    }
    let unread = inspect_in(&Folder::with(&[]), "missing.pcap", &["--filter", "("]);
    assert!(unread.stderr.starts_with("error: --filter: "), "{}", unread.stderr);
}

#[test]
fn secrets_are_masked_in_fields_errors_and_raw_bytes_but_not_for_scripts() {
    let file = capture([up(arena(1, 0, &[2, 177])), up(arena(2, 0, &[2, 233]))]);
    let script = "function on_message(message, packet)
      if message.fields.password == 170 + 7 then packet:drop('seen') end
    end";
    for format in [&[][..], &["--json"]] {
        let flags = [format, &["--decoder", ARENA.0, "--script", "a.lua"]].concat();
        let Exit { stdout: shown, stderr: log, .. } =
            inspect(&file, &[ARENA, ("a.lua", script)], &flags);
        assert!(log.trim_end().ends_with(": ***\""), "{log}");
        assert!(shown.contains("***") && shown.contains("seen"), "{shown}");
        assert!(!shown.contains("177") && !shown.contains("233"), "{shown}");
    }
    let file = capture([up("password=x"), up("pin=1")]);
    let config = "routes: {a: {listen: 'udp://:1', upstream: 'udp://game.invalid:1', redact: pin}}";
    let masked = |flags: &[&str]| -> Vec<_> {
        let text = inspect(&file, &[("a.yaml", config)], flags).stdout;
        text.lines().map(|line| line.ends_with("unknown ***  pass")).collect()
    };
    assert_eq!(masked(&[]), [true, false]);
    assert_eq!(masked(&["--config", "a.yaml"]), [false, true]);
}

#[test]
fn a_flag_that_would_have_no_effect_is_refused() {
    for flags in [
        "--summary --write-schema s.yaml",
        "--config c.yaml --list a=b",
        "--survey --route a",
        "--survey --with a=b",
        "--write same --link-trace ./same",
    ] {
        let exit = inspect(&capture([up(b"hello")]), &[], &Vec::from_iter(flags.split(' ')));
        let says_why =
            exit.stderr.contains("cannot be used with") || exit.stderr.contains("same file");
        assert!(exit.code != 0 && says_why, "{flags}: {exit:?}");
    }
}
