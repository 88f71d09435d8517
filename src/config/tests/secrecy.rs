//! No message shows a secret, however the file is broken.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::secrets::mask;

/// Every `zq` is part of a secret.
const CASES: [&str; 32] = [
    "x: [https://chat.example/_zq/zq]",
    "tickets: {secret: zq}",
    "tickets: {secret:zq}",
    "tickets: {secret: zq,zq}",
    "tickets: {secrt: zq}",
    "tickets: zq",
    "tickets: | - zq",
    "tickets: |   secret: zq: zq",
    "tickets: |   secret: |     zq |     zq: zq",
    "tickets: |   secret: > |     zq |     zq",
    "tickets: |   secret: \"zq | zq: \\zq\"",
    "tickets: |   secret: 'zq |   listen: upstream: zq",
    "tickets: {secret: 'zq''}zq', x: é}",
    "tickets: { | secret: | zq | }",
    "tickets: |   secret: zq | zq",
    "x: {secret: zq | zq, x: y}",
    "x: {secret: zq | zq # x: y | }",
    "x: {secret: # x: y | zq, x: y}",
    "x: {secret: &a !!str 'zq | zq: zq'}",
    "tickets: |   secret: ${SECRET:-zq}",
    "x: &s zq | tickets: {secret: *s}",
    "scripts: [{file: absent, with: {a: zq, b: [zq, {c: \"}zq\"}]}}]",
    "scripts: |   - with: |       a: [zq |       b: zq",
    "scripts: |   - with: {zq: 1, zq: 2}",
    "Admin_Password: zq",
    "x: {\"secret\" | : zq}",
    "? password | : zq",
    "\"s\\x65cret\": zq",
    "tokens: {zq: 'game:1'}",
    "allow: ws://game/?a=zq zq",
    "allow: ['ws://me:zq@game/?a=zq&b=zq']",
    "origins: example.org://a/?zq",
];

#[test]
fn secrets_are_hidden() {
    for keys in CASES {
        let text = with_route(&format!("listen: ws://:1 | upstream: path | {keys}"));
        assert!(!mask(&text).contains("zq"), "{}", mask(&text));
        let problems = parse(&text).unwrap_err();
        assert!(!format!("{problems}{}", problems.one_line()).contains("zq"), "{problems}");
    }
    let digits = "1234567890".repeat(3);
    let problems = parse(&with_route(&format!("tickets: {{secret: {digits}}}"))).unwrap_err();
    assert!(!problems.to_string().contains("12345"), "{problems}");

    let flags = Flags { upstream: "ws://game:0/?a=zq".into(), ..Flags::default() };
    let message = Config::from_flags(&flags).unwrap_err().to_string();
    assert!(message.contains("UPSTREAM \"ws://game:0/?****\""), "{message}");

    let secret = "zq".repeat(16);
    let route =
        route(&format!("listen: ws://:1 | upstream: ticket | tickets: {{secret: {secret}}}"));
    assert_eq!(format!("{:?}", route.tickets), "Some(Secret(Key { algorithm: SHA256 }))");
}

#[test]
fn thousands_of_secrets_are_all_hidden() {
    for one in ["{secret: 'zq'}, ", "'redis://:zq@game', ", "# secret: zq\n", "key: [zq,\n"] {
        let text = format!("shown: 1\n{}{}\nsecret: zq", one.repeat(3_000), "]".repeat(3_000));
        let masked = mask(&text);
        assert!(masked.starts_with("shown: 1\n") && !masked.contains("zq"), "{one}");
    }
}

#[test]
fn the_rest_stays_readable() {
    let shown = "routes:\n  tokens:\n    listen: ws://token:1\n    upstream: token\n    \
                 tokens: a/b.txt\n    tickets:\n      secret: _\n    scripts:\n      \
                 - {with: \"_\", from: x}\n      - with: _\n        file: a.lua\n";
    let expected = shown.replace("\"_\"", "***").replace('_', "*");
    assert_eq!(mask(&shown.replace('_', "é")), expected);
}

#[test]
fn a_brief_is_one_line_with_no_source() {
    let text = format!("drain: 30\n{MINIMAL}    tickets: {{secret: é, é: 1}}");
    let expected = "t.yaml:1:8: a duration needs a unit; write `30s` \
        | t.yaml:6:23: the secret is shorter than 32 bytes; make one with `openssl rand -hex 32` \
        | t.yaml:6:26: unknown key; the choices are `secret`, `public_key`";
    assert_eq!(parse(&text).unwrap_err().one_line(), expected);
}

#[test]
fn a_quoted_line_cannot_drive_a_terminal() {
    for control in ('\0'..='\u{9f}').filter(|it| it.is_control() && !"\t\n\r".contains(*it)) {
        let message = parse(&format!("drain: é{control}31m")).unwrap_err().to_string();
        assert!(message.contains("t.yaml:1:9") && message.contains("31m"), "{message:?}");
        assert!(!message.contains(control), "{message:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn masking_keeps_lines_and_columns(text in "(with:|secret|ws://|[-:?@*&#\\\\'\"\\[\\]{},\n aé]){0,24}") {
        let widths = |text: &str| text.split('\n').map(|it| it.chars().count()).collect::<Vec<_>>();
        prop_assert_eq!(widths(&mask(&text)), widths(&text));
    }
}
