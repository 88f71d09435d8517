//! A folder of captures, read as one.

use std::fs::{self, File};
use std::process::Command;

use tollbridge::capture::{Progress, Source};

use super::craft::{RAW, gzip};
use super::{columns, packets, timed, up};
use crate::support::{Exit, Folder, finish, tollbridge};

/// A packet at each of these milliseconds, whose length is that number too.
fn at(times: impl IntoIterator<Item = u64>) -> Vec<u8> {
    timed(RAW, times.into_iter().map(|time| (time, up(vec![0; time as usize]))))
}

fn folder(files: &[(&str, &[u8])]) -> Folder {
    let folder = Folder::with(&[]);
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

fn inspect(folder: &Folder) -> Exit {
    finish(&mut tollbridge(folder, &["inspect", ".", "--json"]))
}

fn lengths(exit: &Exit) -> Vec<u64> {
    packets(exit).iter().map(|packet| packet["len"].as_u64().unwrap()).collect()
}

#[test]
fn captures_are_merged_by_time_and_the_rest_is_passed_over() {
    let folder = folder(&[
        ("a.PCAP.GZ", &gzip(&at([2, 5]))),
        ("b.pcap", &at([6])),
        ("dump", &at([1, 3, 4])),
        ("just made.pcapng", b""),
        ("no frames.pcap", &at([])),
        ("notes.txt", b"Bob lagged"),
        ("notes.txt.gz", &gzip(b"Bob lagged")),
    ]);
    folder.write("below/c.pcap", "not looked at");
    let exit = inspect(&folder);
    assert_eq!(columns(&exit, &["index", "len"]), ["1 1", "2 2", "3 3", "4 4", "5 5", "6 6"]);
    assert_eq!(exit.stderr, "");
}

#[test]
fn a_routes_files_follow_one_another_whatever_their_times() {
    let folder = folder(&[
        ("a-20260131T211400.000Z.pcapng.gz", &gzip(&at([2, 8, 4]))),
        ("a-20260131T211500.000Z.pcapng", &at([1, 5])),
        ("b-20260131T211400.000Z.pcapng", &at([3, 9])),
    ]);
    assert_eq!(lengths(&inspect(&folder)), [2, 3, 8, 4, 1, 5, 9]);
}

#[test]
fn a_bad_file_is_named_and_costs_only_itself() {
    let cut = at([1, 3, 5]);
    let folder = folder(&[
        ("cut.pcap", &cut[..cut.len() - 1]),
        ("good", &at([2, 9])),
        ("text.Cap", b"words"),
    ]);
    let exit = inspect(&folder);
    assert_eq!((exit.code, lengths(&exit)), (1, vec![1, 2, 3, 9]));
    for error in ["cut.pcap: the capture is cut off", "text.Cap: this is not a capture"] {
        assert!(exit.stderr.contains(error), "{exit:?}");
    }
}

#[test]
fn a_file_that_is_being_written_may_end_anywhere() {
    let whole = at([1, 2]);
    let folder = folder(&[("open.pcap", &whole[..whole.len() - 1])]);
    let writer = File::open(folder.path().join("open.pcap")).unwrap();
    writer.lock().unwrap();
    assert_eq!(columns(&inspect(&folder), &["len"]), ["1"]);
}

#[test]
fn files_may_be_deleted_meanwhile() {
    let file = at([1]);
    let folder = folder(&[("a", &file), ("b", &at([2])), ("c", &at([3]))]);
    let mut source = Source::open(folder.path(), || true).unwrap();
    assert_eq!(source.progress(), Progress { read: 0, total: Some(3 * file.len() as u64 + 3) });
    let mut next = || source.next_frame().unwrap().map(|frame| frame.time.subsec_millis());
    assert_eq!(next(), Some(1));
    ["a", "b"].iter().for_each(|name| fs::remove_file(folder.path().join(name)).unwrap());
    assert_eq!([next(), next()], [Some(3), None]);
    assert_eq!(source.progress().read, 2 * file.len() as u64 + 2);
}

#[test]
fn few_files_are_open_however_many_overlap() {
    let folder = folder(&[]);
    (0..300).for_each(|n| fs::write(folder.path().join(n.to_string()), at([n, 999])).unwrap());
    let mut shell = Command::new("sh");
    let script = r#"ulimit -n 100 && exec "$0" inspect "$1" --json"#;
    shell.args(["-c", script, env!("CARGO_BIN_EXE_tollbridge")]).arg(folder.path());
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8(output.stdout).unwrap().lines().count(), 600);
}

#[test]
fn a_folder_without_captures_says_so() {
    let exit = inspect(&folder(&[("notes.txt", b"Bob lagged")]));
    assert_eq!((exit.code, &*exit.stderr), (1, "error: . has no pcap or pcapng files in it\n"));
}
