//! Modules in files beside a script.

use std::fs;

use tempfile::TempDir;

use super::*;

/// The script `rules/main.lua`, and the files in its folder.
fn beside(source: &str, files: &[(&str, &[u8])]) -> (config::Script, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("lib")).unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let script = script("rules/main.lua", source.as_bytes());
    (config::Script { folder: Some(folder.path().into()), ..script }, folder)
}

#[test]
fn a_module_runs_once_for_each_script_with_its_globals() {
    let (script, folder) = beside(
        "local a = require 'lib.a'
        assert(a == require 'lib.a' and runs == 1 and require 'b' == true)
        function on_packet(packet) a.check(packet) end",
        &[
            (
                "lib/a.lua",
                b"\xef\xbb\xbfrequire 'b'\r\nreturn { check = function(p)\r\np.x() end }",
            ),
            ("b.lua", b"runs = (runs or 0) + 1"),
        ],
    );
    let mut rig = Rig::of(&[script.clone(), script.clone()], Fallback::Drop);
    assert_eq!(rig.send(""), FAILED);
    rig.logged("rules/lib/a.lua:3: a packet has no `x`");
    fs::write(folder.path().join("b.lua"), "-- edited").unwrap();
    assert_eq!(script.files.changes().len(), 1);
}

#[test]
fn failures_name_the_modules_file_and_line() {
    let large = vec![b' '; (1 << 20) + 1];
    let cases: [(&[u8], &str); 8] = [
        (b"\nx = = 1", "rules/a.lua:2: unexpected symbol"),
        (b"\n\nerror('no')", "rules/a.lua:3: no"),
        (b"\nwhile true do end", "rules/a.lua:2: over the budget"),
        (b"\x1bLuaT\0", "rules/a.lua:1: the file is compiled Lua"),
        (b"require 'b'", "rules/b.lua:1: cannot require `a`: it has not finished loading"),
        (
            b"require 'lib.c'",
            "rules/a.lua:1: cannot require `lib.c`: there is no `rules/lib/c.lua`",
        ),
        (b"require()", "rules/a.lua:1: a module's name must be a string, not nil"),
        (&large, "rules/main.lua:1: cannot require `a`: `rules/a.lua` is over 1 MiB"),
    ];
    for (module, expected) in cases {
        let (script, _folder) =
            beside("require 'a'", &[("a.lua", module), ("b.lua", b"require 'a'")]);
        let message = load(script).unwrap_err();
        assert!(message.starts_with(expected), "no {expected:?} in {message:?}");
    }
}

#[test]
fn no_name_leaves_the_folder() {
    for name in ["..a", "../a", "/a", ".a", "a.", "lib/a", r"lib\\a", r"a\0"] {
        does_not_load(&format!("require '{name}'"), "must be words with dots between");
    }
    does_not_load("require 'a'", "the script is not a file");
    fails("require 'a'", "1.lua:2: require can only be called as the script loads");
}
