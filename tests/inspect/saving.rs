//! `--write`

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

#[test]
fn the_selected_packets_are_saved_privately_with_their_verdicts() {
    let folder = Folder::with(&[("digest.lua", DIGEST), ("out.pcapng", "old")]);
    let out = folder.path().join("out.pcapng");
    fs::set_permissions(&out, Permissions::from_mode(0o644)).unwrap();
    let file = capture([datagram(CLIENT_6, SERVER_6, b"x"), up("ab"), down("cde")]);
    fs::write(folder.path().join("in.pcap"), file).unwrap();
    let flags = ["--script", "digest.lua", "--session", "2", "--write", "out.pcapng"];
    let exit = inspect_in(&folder, "in.pcap", &flags);
    assert_eq!((exit.code, &*exit.stdout, &*exit.stderr), (0, "", ""));
    assert_eq!(out.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let time = "2024-02-29T21:14:00.000000000Z";
    let wanted =
        [("client", CLIENT, "ab"), ("server", SERVER, "cde")].map(|(from, source, data)| {
            format!("{time} 2 {from} {source} {}", digest(data.as_bytes()))
        });
    for flags in [&["--json"][..], &["--json", "--script", "digest.lua"]] {
        let saved = inspect_in(&folder, "out.pcapng", flags);
        assert_eq!(columns(&saved, &["time", "session", "from", "src", "reason"]), wanted);
    }
}

#[test]
fn the_input_is_never_written_over() {
    let (folder, file) = (Folder::with(&[("kept.pcapng", "kept")]), capture([up("a")]));
    let path = |name: &str| folder.path().join(name);
    fs::create_dir(path("all")).unwrap();
    fs::write(path("all/a.pcap"), &file).unwrap();
    symlink(path("all/a.pcap"), path("soft")).unwrap();
    fs::hard_link(path("all/a.pcap"), path("hard")).unwrap();
    for flag in ["--write", "--link-trace"] {
        for (input, output) in
            [("all/a.pcap", "soft"), ("soft", "hard"), ("all", "hard"), ("all", "all/new.pcapng")]
        {
            let exit = inspect_in(&folder, input, &[flag, output]);
            assert!(exit.code == 1 && exit.stderr.contains("write elsewhere"), "{exit:?}");
        }
    }
    let mut piped = tollbridge(&folder, &["inspect", "-", "--write", "hard"]);
    assert!(!piped.stdin(fs::File::open(path("soft")).unwrap()).output().unwrap().status.success());
    assert_eq!(fs::read(path("all/a.pcap")).unwrap(), file);

    assert_eq!(inspect_in(&folder, "missing.pcap", &["--write", "kept.pcapng"]).code, 1);
    assert_eq!(fs::read_to_string(path("kept.pcapng")).unwrap(), "kept");
    let nowhere = inspect_in(&folder, "all", &["--write", "no/such.pcapng"]);
    assert!(nowhere.stderr.contains("cannot write no/such.pcapng"), "{nowhere:?}");
}

#[test]
fn a_saved_stream_keeps_its_framing_so_that_a_drop_does_not_close_it() {
    let header = [0xc3, 0x50, 0x1e, 0x61, 0, 0, 0, 1, 0, 0, 0, 1, 0x50, 0x18, 1, 0, 0, 0, 0, 0];
    let segment = craft::ip(CLIENT, SERVER, 6, &[&header[..], b"\0\x02ab\0\x01c"].concat());
    let folder = Folder::with(&[("digest.lua", DIGEST)]);
    fs::write(folder.path().join("in.pcap"), capture([segment])).unwrap();
    inspect_in(&folder, "in.pcap", &["--framing", "u16be", "--write", "out.pcapng"]);
    let saved = inspect_in(&folder, "out.pcapng", &["--json", "--script", "digest.lua"]);
    let wanted = [&b"ab"[..], b"c"].map(|data| format!("drop {}", digest(data)));
    assert_eq!(columns(&saved, &["verdict", "reason"]), wanted);
}
