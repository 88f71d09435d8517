use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn load(bytes: impl AsRef<[u8]>) -> Result<Config, ConfigError> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("t.yaml"), bytes).unwrap();
    Config::load(&folder.path().join("t.yaml"))
}

#[test]
fn files_as_editors_save_them() {
    let saved = |text: &str| {
        let text = format!("\u{feff}# é\n{text}").replace('\n', "\r\n");
        let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
        [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), text.clone().into_bytes()]
    };
    for bytes in saved(MINIMAL) {
        assert_eq!(load(bytes).unwrap().routes[0].listeners[0].address.port(), 8080);
    }
    for bytes in saved(&format!("{MINIMAL}drain: 5")) {
        assert_problem(load(bytes), "6:8", "write `5s`");
    }
    assert_problem(load(b"\n# caf\xe9\n"), "2:6", "save the file as UTF-8");
    assert_problem(load(b"r\0o\0"), "1:2", "U+0000");
    assert_problem(load(b"\xff\xfer"), " this is not UTF-16", "save the file as UTF-8");
    assert_problem(load(vec![b'#'; (1 << 20) + 1]), " the file is too large", "1MiB");
    assert_problem(Config::load(Path::new("absent/t.yaml")), " cannot read", "No such file");
}

#[test]
fn json() {
    let text = r#"{"workers":1,"routes":{"a":{"listen":"ws:\/\/:1","upstream":"prefix","allow":["*:7"]}}}"#;
    for text in [text, &text.replace('{', "{\n\t")] {
        assert_eq!(parse(text).unwrap().routes[0].upstream, Upstream::Prefix);
    }
    assert_problem(parse(&text.replace("allow", "allow\":\"*:7\",\"alow")), "1:84", "`allow`?");
}

#[test]
fn json_may_escape_an_emoji() {
    let text = r#"{"routes": {"a": {"listen": "ws://:1", "upstream": "udp://game:1",
        "redact": ["\ud83d\ude00\u00e9\"\uD83D\uDE01", "\\ud83d\\ude00"], "resume": "1s"}}}"#;
    let redact = parse(text).unwrap().routes.remove(0).redact;
    assert!(redact.covers("😀é\"😁") && redact.covers(r"\ud83d\ude00"));
    assert_problem(parse(&text.replace("1s", "1")), "2:85", "needs a unit");
}

#[test]
fn a_schema_is_not_taken_for_a_config() {
    assert_problem(parse("protocol: tanks\nmessages: {A: }"), "1:1", "as a route's `decoder`");
}

#[test]
fn scripts_are_read_beside_the_config() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.lua"), b"\xff-- as saved\r\n").unwrap();
    fs::write(folder.path().join("big.lua"), vec![b' '; (1 << 20) + 1]).unwrap();
    let parse = |scripts: &str| {
        let text = format!("{MINIMAL}    scripts: {scripts}");
        Config::parse_in(&text, &folder.path().join("t.yaml"), &env, &Default::default())
    };
    let with = "{n: '${PORT}', s: '7', id: '${EMPTY:-007}', all: [true, 0.5, {k: '$${A} $5'}]}";
    let scripts =
        parse(&format!("[a.lua, {{file: a.lua, with: {with}}}]")).unwrap().routes.remove(0).scripts;
    assert_eq!((&*scripts[0].name, &*scripts[0].source), ("a.lua", &b"\xff-- as saved\r\n"[..]));
    let inner = Param::Map(vec![("k".into(), Param::Text("${A} $5".into()))]);
    let expected = [
        ("n".into(), Param::Integer(7777)),
        ("s".into(), Param::Text("7".into())),
        ("id".into(), Param::Text("007".into())),
        ("all".into(), Param::List(vec![Param::Boolean(true), Param::Number(0.5), inner])),
    ];
    assert_eq!(scripts[1].params, expected);
    assert_problem(parse("big.lua"), "5:14", "1MiB");
    assert_problem(parse("{file: a.lua, with: {max: }}"), "5:35", "found no value");
}

#[test]
fn slips_of_yaml_are_named() {
    for (line, place, says) in [
        ("    listen: ws://:1", "5:5", "duplicate key `listen`"),
        ("\tframing: raw", "5:1", "indent with spaces"),
        ("    origins: *", "5:", "quotes around a value that starts with `*`"),
        ("    allow: [udp://[::1]:7]", "5:", "with an IPv6 address"),
        ("    framing: !raw", "5:14", "YAML tag"),
        ("    framing: 'raw", "5:", "quotes and brackets are closed"),
        ("\u{a0}\u{a0}framing: raw", "5:1", "no-break space"),
        ("    framing:\u{a0}raw", "5:13", "no-break space"),
        ("    // a comment\n    framing: raw", "", "with `#`, not `//`"),
        ("    <<: 1", "5:9", "`<<: *anchor`"),
        ("---\ndrain: 1s", " the file holds several", "remove the `---`"),
    ] {
        assert_problem(parse(&format!("{MINIMAL}{line}\n")), place, says);
    }
}

#[test]
fn a_fault_under_an_anchor_is_shown_once() {
    let text = "routes:\n  a: &a {listen: 'ws://:0', upstream: 'udp://game'}\n  b: *a\n";
    assert_problem(parse(text), "2:39", "needs a port");
}

#[test]
fn a_listeners_path_is_bounded() {
    let with = |length| parse(&MINIMAL.replace("8080", &format!("8080/{}", "p".repeat(length))));
    assert!(with(1023).is_ok());
    assert_problem(with(1024), "3:13", "1024 bytes");
}

#[test]
fn many_problems_and_many_choices_are_cut_short() {
    let keys: String = (0..100).map(|n| format!("drainn{n}: 1s\n")).collect();
    let message = parse(&format!("{MINIMAL}{keys}")).unwrap_err().to_string();
    assert!(message.ends_with("and 80 more") && !message.contains("spelling"), "{message}");

    let known: Vec<_> = (0..40).map(|n| format!("word{n}")).collect();
    let error =
        problems::ValueError::unknown("", "x", &Vec::from_iter(known.iter().map(|it| &**it)));
    assert!(error.to_string().ends_with("`word31`, and 8 more"), "{error}");
}

#[test]
fn nesting_and_aliases_are_bounded() {
    assert_problem(parse(&"[".repeat(1 << 20)), "1:257", "at most 32 levels");
    assert_problem(parse(&"- ".repeat(100_000)), "1:", "at most 32 levels");
    assert_problem(parse("a: &a [*a]"), "1:", "at most 32 levels");
    let bomb = |seed: &str| {
        let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
        format!("a0: &a0 [{seed}]\n{}", (1..12).map(level).collect::<String>())
    };
    for seed in ["x".into(), "x, ".repeat(5_000), "x".repeat(100_000)] {
        assert_problem(parse(&bomb(&seed)), "", "every use of an alias");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_read_or_explained(
        edits in prop::collection::vec((0..150_usize, "[-:/*&$#!?@%,.'\"\\[\\]{}\n\t 09aé😀]{0,3}"), 1..4),
    ) {
        let mut text = with_route(
            "listen: ['ws://[::]:1-2/a'] | upstream: path | allow: udp://10.0.0.0/8:${PORT} \
             | origins: https://*.a.b:1 | limits: {idle: 1s}",
        );
        for (offset, insert) in edits {
            let start = text.floor_char_boundary(offset);
            text.replace_range(start..text.ceil_char_boundary(start + 1), &insert);
        }
        if let Err(problems) = parse(&text) {
            let message = problems.to_string();
            prop_assert!(message.contains("t.yaml:") && message.contains("help: "), "{}", message);
        }
    }
}
