//! Files as they are saved, and what is said of wrong ones.

use super::*;
use crate::config::Param;

#[test]
fn a_wrong_script_is_named_with_its_line() {
    let cases: [(&[u8], &str); 13] = [
        (b"\nfunction on_packet(", "a.lua:2: <name> or '...' expected near <eof>"),
        (b"\xef\xbb\xbf#!/bin/lua\r\n\r\nerror('x')\r\n", "a.lua:3: x"),
        (
            b"\nfunction on_pakcet()\nend",
            "a.lua:2: `on_pakcet` is not a hook; did you mean `on_packet`?",
        ),
        (b"function on_everything() end", "there are `on_connect`, `on_packet`, `on_message`"),
        (b"on_packet = 1", "a.lua:1: `on_packet` must be a function, not number"),
        (b"local function on_packet() end", "a.lua:1: no hook is defined"),
        (b"", "a.lua:1: no hook is defined"),
        (b"\nwhile true do end", "a.lua:2: over the budget"),
        (b"\xff\xfe-\0-\0", "a.lua:1: the file is in UTF-16"),
        (b"\nlocal\xc2\xa0x", "a.lua:2: <name> expected near '<\\\\194>'; outside strings"),
        (b"\0-\0-", "a.lua:1: the file is in UTF-16"),
        (b"\x1bLuaT\0", "a.lua:1: the file is compiled Lua"),
        (b"#!/bin/lua\n\x1bLuaT\0", "a.lua:2: unexpected symbol"),
    ];
    for (source, expected) in cases {
        let message = load(script("a.lua", source)).unwrap_err();
        assert!(message.contains(expected), "no {expected:?} in {message:?}");
    }
}

#[test]
fn a_long_name_is_shown_whole() {
    let name = format!("{}a.lua", "é/".repeat(40));
    assert_eq!(load(script(&name, b"\nerror('x')")), Err(format!("{name}:2: x")));
}

#[test]
fn params_keep_their_types() {
    let list = Param::List(vec![Param::Integer(1), Param::Number(0.5), Param::Boolean(false)]);
    let map = Param::Map(vec![("name".into(), Param::Text("é".into()))]);
    let source = "assert(math.type(params.list[1]) == 'integer' and params.list[2] == 0.5)
        assert(params.list[3] == false and params.map.name == 'é')
        function on_close() end";
    let params = vec![("list".into(), list), ("map".into(), map)];
    assert_eq!(load(config::Script { params, ..script("a.lua", source.as_bytes()) }), Ok(()));
}

#[test]
fn the_manuals_example_works() {
    let manual = include_str!("../../../docs/guides/scripting.md");
    let example = manual.split("```lua\n").nth(1).and_then(|rest| rest.split("```").next());
    let mut rig = Rig::new(&[example.unwrap()]);
    rig.passes("\x01\x00\x00");
    assert_eq!(rig.send([0; 1401]), Verdict::Drop(word("oversize")));
    assert_eq!(rig.send("\x07\x00\x00rcon quit"), Verdict::Close(word("rcon")));
}
