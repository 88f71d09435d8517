//! What `--write` saves for Wireshark, and `tollbridge wireshark`. The interop tests run tshark.

use std::fs;
use std::process::Command;

use tollbridge::capture::CaptureReader;

use super::*;

fn wireshark(home: &Folder, action: &str) -> Exit {
    let mut command = tollbridge(home, &["wireshark", action]);
    command.env("HOME", home.path()).env_remove("XDG_CONFIG_HOME");
    finish(command.env_remove("WIRESHARK_CONFIG_DIR"))
}

#[test]
fn a_saved_packet_carries_its_masked_decoding_once_however_often_it_is_saved() {
    let folder = Folder::with(&[ARENA]);
    fs::write(folder.path().join("0"), capture([up(arena(5, 4, &[1, 50, 2, 42]))])).unwrap();
    for (input, output) in [("0", "1"), ("1", "2")] {
        inspect_in(&folder, input, &["--decoder", "arena.yaml", "--write", output]);
        let file = fs::File::open(folder.path().join(output)).unwrap();
        let mut reader = CaptureReader::open(file).unwrap();
        let comments: Vec<_> = reader.next_frame().unwrap().unwrap().options.comments().collect();
        let [_, _, contents] = comments[..] else { panic!("{comments:?}") };
        assert!(contents.starts_with("protocol=arena kind=data .seq=5 "), "{contents}");
        assert!(contents.ends_with("message=Move .speed=50 message=Login .password=***"));
    }
}

#[test]
fn the_installed_source_runs_and_is_removed_again() {
    let home = Folder::with(&[]);
    fs::create_dir(home.path().join(".wireshark")).unwrap();
    for _ in 0..2 {
        assert_eq!(wireshark(&home, "install").code, 0);
    }
    assert!(!home.path().join(".config").exists(), "it would hide the settings in .wireshark");
    let plugin = home.path().join(".local/lib/wireshark/plugins/tollbridge.lua");
    assert_eq!(fs::read_to_string(&plugin).unwrap(), wireshark(&home, "plugin").stdout);
    for folder in [".wireshark", ".local/lib/wireshark"] {
        let mut source = Command::new(home.path().join(folder).join("extcap/tollbridge"));
        let answer = finish(source.args(["--extcap-interfaces", "--extcap-version=4.0"]));
        assert!(answer.stdout.contains("interface {value=tollbridge}"), "{answer:?}");
    }

    assert_eq!(wireshark(&home, "uninstall").stdout.matches("removed").count(), 3);
    assert!(!plugin.exists() && wireshark(&home, "uninstall").stdout.contains("nothing"));
}

#[test]
fn an_install_that_fails_says_why() {
    let home = Folder::with(&[(".local", "a file")]);
    let exit = wireshark(&home, "install");
    assert!(exit.code == 1 && exit.stderr.contains("plugins/tollbridge.lua: "), "{exit:?}");
    let exit = finish(tollbridge(&home, &["wireshark", "install"]).env_remove("HOME"));
    assert!(exit.code == 1 && exit.stderr.contains("HOME is not set"), "{exit:?}");
}
