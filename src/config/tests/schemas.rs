//! Schemas that are wrong, and schemas as a route's decoder.

use std::fs;

use super::*;
use crate::config::parse_schema;

/// `case` has `^` before the text at fault, and ends with ` => ` and a part of the message.
#[track_caller]
fn assert_refused(case: &str) {
    let (text, says) = case.split_once(" => ").unwrap();
    let text = format!("protocol: p\n{}", text.replace(" | ", "\n"));
    let before = text.split_once('^').unwrap().0;
    let place = format!(
        "s.yaml:{}:{}: ",
        before.split('\n').count(),
        before.rsplit('\n').next().unwrap().len() + 1
    );
    let problems = parse_schema(&text.replace('^', ""), Path::new("s.yaml")).err().expect(case);
    let one_line = problems.one_line();
    assert!(
        one_line.starts_with(&place) && one_line.contains(says) && !one_line.contains(" | "),
        "{case}\n{one_line}"
    );
}

#[test]
fn a_wrong_field_gives_one_problem_with_its_place_and_its_fix() {
    for case in [
        "header: [a: ^u65, b: {type: u8, if: a}] => `u1` to `u64`",
        "header: [a: ^strnig] => did you mean `string`?",
        "header: [a: ^string] => needs a `length`",
        "header: [a: {type: u8, ^mxa: 1}] => did you mean `max`?",
        "header: [a: {type: u8, max: ^256}] => from 0 to 255",
        "header: [a: {type: u8, min: ^2, max: 1}] => swap them",
        "header: [a: {type: f32, max: ^.nan}] => not a number",
        "header: [a: {type: u64, const: ^0xdeadbeefdeadbeef}] => put quotes around it",
        "header: [a: {type: bool, ^max: 1}] => has no effect",
        "header: [a: {type: u8, ^length: 4}] => write `count`",
        "header: [a: {type: u1, enum: [x, y, ^z]}] => wider type",
        "header: [a: {type: u8, enum: {x: 1, y: ^1}}] => twice",
        "header: [a: {type: u8, if: ^b}, b: bool] => put that field before",
        "header: [a: u8, b: {type: u8, if: ^a = 1}] => not a condition",
        "header: [a: u1, b: {type: u8, if: ^a == 2}] => from 0 to 1",
        "header: [a: {type: u1, enum: [x]}, b: {type: u8, if: ^a < 2}] => from 0 to 1",
        "header: [a: f32, b: {type: u8, if: ^a}] => cannot be tested",
        "header: [size: u8, b: {type: bytes, length: ^szie}] => did you mean `size`?",
        "header: [a: i8, b: {type: u8, count: ^a}] => unsigned",
        "header: [a: {type: i8, role: ^seq}] => unsigned",
        "header: [a: {type: u8, role: seq}, ^b: {type: u8, role: seq}] => has this role",
        "header: [a: u8, ^a: u8] => has this name",
        "header: [^kind: u8] => another name",
        "header: [^seq: f32] => the packet's number",
        "header: [^a b: u8] => cannot be a name",
        "header: [^a: {type: bytes, length: rest}] => the rest is `body`",
        "^header: {a: u8} => write a list",
        "header: | - a: |   ^type: u8 => put its keys under its name",
        "types: {t: [a: ^t]} => cannot contain itself",
        "types: {t: [a: ^u0]} | header: [a: t, b: t] => `u1` to `u64`",
        "types: {^u8: []} => another name",
        "types: {t: [a: {type: u8, role: ^ack}]} => cannot be in a type",
        "types: {t: []} | header: [a: {type: t, ^count: u8}] => could take no room",
        "types: {t: [a: {type: bool, ^count: rest}]} => less than a byte",
        "types: {t: [a: {type: bytes, length: rest}, ^b: u8]} => put it last",
    ] {
        assert_refused(case);
    }
}

#[test]
fn so_does_a_wrong_message() {
    for case in [
        "^message: {id: u8} => without `messages`",
        "message: {id: u8} | ^mesages: {A: {id: 1}} => did you mean `messages`?",
        "message: {id: ^i8} | messages: {A: {id: 1}} => unsigned",
        "message: {id: u8} | messages: {^A: {}} => `id` is missing",
        "message: {id: u2} | messages: {A: {id: ^4}} => from 0 to 3",
        "message: {id: u8} | messages: {A: {id: 1}, ^B: {id: 1, from: client}} => told from `A`",
        "message: {id: u8} | messages: {A: {id: 1, from: ^cleint}} => did you mean `client`?",
        "messages: {A: {^id: 1}} => `message: {id: u8}`",
        "messages: {A: {}, ^B: {}} => `message: {id: u8}`",
        "messages: {^unknown: {}} => another name",
        "header: [a: u8] | message: {id: a, ^repeat: true} | messages: {A: {id: 1}} => only one",
    ] {
        assert_refused(case);
    }
}

#[test]
fn nesting_is_bounded_in_either_order() {
    for reverse in [false, true] {
        let chain = |levels: usize| {
            let mut types: Vec<_> = (1..levels).map(|n| format!("t{n}: [a: t{}]", n + 1)).collect();
            types.push(format!("t{levels}: [a: u8]"));
            if reverse {
                types.reverse();
            }
            let text = format!("{{protocol: p, types: {{{}}}}}", types.join(", "));
            parse_schema(&text, Path::new("s.yaml")).err().map(|it| it.one_line())
        };
        assert_eq!(chain(16), None);
        assert!(chain(17).unwrap().contains("at most 16 levels"));
        assert!(chain(1000).unwrap().contains("at most 16 levels"));
    }
}

#[test]
fn a_route_reads_watches_and_reports_its_schema() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("Game.YML");
    let load = |schema: &str, message: &str| {
        fs::write(&path, schema).unwrap();
        let script = format!("scripts: {{file: 'builtin:max_size', messages: {message}}}");
        let keys =
            format!("listen: udp://:1 | upstream: udp://game:2 | decoder: Game.YML | {script}");
        let (text, files) = (with_route(&keys), Default::default());
        let config = Config::parse_in(&text, &folder.path().join("t.yaml"), &env, &files);
        (config.map(|mut it| it.routes.remove(0).decoders.unwrap()), files)
    };
    let saved = "\u{feff}protocol: game\r\nmessages:\r\n  Move:\r\n    fields: [token: u8]\r\n";
    let (first, files) = load(saved, "Move");
    let (first, second) = (first.unwrap(), load(&saved.replace("u8", "u16"), "Move").0.unwrap());
    assert_eq!(format!("{:?}", first.named), "[game]");
    assert_ne!(first.fingerprint, second.fingerprint);
    assert_eq!(files.changes()[0].0, path);

    let slip = load(saved, "move").0.unwrap_err().one_line();
    assert!(slip.contains("t.yaml:6:") && slip.ends_with("did you mean `Move`?"), "{slip}");
    let all = load(&saved.replace("u8", "u99, b: text"), "[]").0.unwrap_err().to_string();
    for part in ["Game.YML:4:21", "[token: u99, b: text]", "Game.YML:4:29", "t.yaml:6:"] {
        assert!(all.contains(part), "no {part:?} in:\n{all}");
    }
}
