//! `decoder`, `malformed` and `messages`.

use super::*;

const UDP: &str = "listen: udp://:1 | upstream: udp://game:2";

fn from_flag(text: &str) -> Result<Decoders, String> {
    let (listen, upstream) = ("udp://:1".into(), "udp://game:2".into());
    let flags = Flags { listen, upstream, decoder: Some(text.into()), ..Flags::default() };
    let config = Config::from_flags_in(&flags, &env, &Default::default());
    config.map(|mut it| it.routes.remove(0).decoders.unwrap()).map_err(|it| it.one_line())
}

#[test]
fn the_keys_of_decoding_are_read() {
    let script = "scripts: [{file: 'builtin:max_size', messages: [A, B]}]";
    let route = route(&format!("{UDP} | decoder: AUTO | malformed: close | {script}"));
    assert!(route.decoders.unwrap().auto);
    assert_eq!(route.malformed, Some(Fallback::Close));
    assert_eq!(route.scripts[0].messages, Some(vec!["A".into(), "B".into()]));
}

#[test]
fn wrong_keys_of_decoding_are_located() {
    for (keys, place, says) in [
        ("decoder: atuo", "5:14", "did you mean `auto`?"),
        ("decoder: []", "5:5", "at least one entry"),
        ("decoder: game.txt", "5:14", "ends in `.yaml`"),
        ("decoder: [auto, gone.lua]", "5:21", "there is no `gone.lua`"),
        ("decoder: {name: atuo, bits: 1}", "5:21", "unknown decoder"),
        ("decoder: {name: auto, bits: 1}", "5:27", "unknown key `bits`"),
        ("decoder: {bits: 1}", "5:5", "`name` is missing"),
        ("malformed: drop", "5:5", "without a decoder"),
        ("scripts: [{file: 'builtin:max_size', messages: A}]", "5:42", "without a decoder"),
    ] {
        assert_problem(parse(&with_route(&format!("{UDP} | {keys}"))), place, says);
    }
}

#[test]
fn a_decoder_needs_whole_packets() {
    let with = |ends: &str| parse(&with_route(&format!("decoder: auto | {ends}")));
    for ends in [
        "listen: tcp://:1 | upstream: tcp://game:2",
        "listen: ws://:1 | upstream: tcp://game:2 | framing: raw",
        "listen: tcp://:1 | upstream: ws://game:2",
        "listen: ws://:1 | upstream: path | allow: tcp://game:2",
    ] {
        assert_problem(with(ends), "3:5", "`framing: u16be`");
    }
    for ends in [
        "listen: tcp://:1 | upstream: tcp://game:2 | framing: line",
        "listen: tcp://:1 | upstream: udp://game:2",
        "listen: ws://:1 | upstream: ws://game:2",
        "listen: ws://:1 | upstream: path | allow: [tcp://game:2, udp://game:2]",
    ] {
        with(ends).unwrap();
    }
}

#[test]
fn the_flag_takes_a_name_a_file_or_yaml() {
    let both = from_flag("[config/quake3.lua, {name: auto}]").unwrap();
    assert_eq!((format!("{:?}", both.named), both.auto), ("[config/quake3.lua]".into(), true));
    assert_ne!(both.fingerprint, from_flag("auto").unwrap().fingerprint);
    for (text, says) in [
        ("{name: auto", "not valid YAML"),
        ("{name: auto, name: auto}", "duplicate key"),
        ("[auto, atuo]", "did you mean `auto`?"),
        ("a2s,quake3", "in brackets"),
    ] {
        let message = from_flag(text).unwrap_err();
        assert!(message.starts_with("--decoder \"") && message.contains(says), "{message}");
    }
}
