//! The containers, and the ways in which a capture comes in and lines go out.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::thread;

use super::craft::{ETHERNET, ethernet, gzip};
use super::*;
use crate::support::{PATIENCE, eventually};

#[test]
fn pcap_is_read_in_either_byte_order_and_resolution() {
    let time = START + Duration::from_nanos(1_123_456_789);
    for order in [Order::Little, Order::Big] {
        for (nanos, fraction) in [(false, "123456000"), (true, "123456789")] {
            let file = [order.pcap_header(nanos, RAW), order.pcap_record(nanos, time, &up("hi"))];
            let exit = inspect(&file.concat(), &[], &["--json"]);
            let line = format!(
                r#"{{"index":1,"time":"2024-02-29T21:14:01.{fraction}Z","session":1,"src":"{CLIENT}","dst":"{SERVER}","from":"client","len":2,"decoded":null,"error":null,"verdict":"pass","reason":null}}"#
            );
            assert_eq!((exit.code, exit.stdout, exit.stderr), (0, line + "\n", String::new()));
        }
    }
}

#[test]
fn each_pcapng_section_and_interface_has_its_own_settings() {
    let (little, big, start) = (Order::Little, Order::Big, START.as_secs());
    let file = [
        little.section(),
        little.interface(ETHERNET, 0, &[]),
        little.interface(RAW, 0, &[(2, b"tun0x"), (9, &[9])]),
        little.enhanced(1, start * 1_000_000_000 + 7, &up("a")),
        little.block(4, &vec![0; 2 << 20]),
        little.enhanced(0, start * 1_000_000 + 8, &ethernet(&[], &up("bb"))),
        little.block(0xbad, &[0; 4]),
        big.section(),
        big.interface(RAW, 33, &[(9, &[0x80 | 10]), (14, &start.to_be_bytes())]),
        big.enhanced(0, 1024 + 512, &up("ccc")),
        big.simple(33, &up("ddddd")),
        big.simple(34, &up("eeeeee")[..33]),
        big.block(2, &[big.words(&[9, 0, 2048, 29, 29]), up("f")].concat()),
    ];
    assert_eq!(
        columns(
            &inspect(&file.concat(), &[], &["--json"]),
            &["index", "time", "len", "error/offset"]
        ),
        [
            "1 2024-02-29T21:14:00.000000007Z 1",
            "2 2024-02-29T21:14:00.000008000Z 2",
            "4 2024-02-29T21:14:01.500000000Z 3",
            "5 2024-02-29T21:14:01.500000000Z 5",
            "6 2024-02-29T21:14:01.500000000Z 6 5",
            "7 2024-02-29T21:14:02.000000000Z 1",
        ]
    );
}

#[test]
fn gzip_is_told_by_its_bytes_and_may_have_several_members() {
    let file = capture([up("a"), down("bb")]);
    for zipped in [gzip(&file), [gzip(&file[..50]), gzip(&file[50..])].concat()] {
        assert_eq!(columns(&digested(&zipped), &["reason"]), [digest(b"a"), digest(b"bb")]);
    }
}

#[test]
fn a_capture_of_nothing_is_no_error() {
    for file in [capture([]), Order::Big.section()] {
        let exit = inspect(&file, &[], &[]);
        assert_eq!((exit.code, &*exit.stdout, &*exit.stderr), (0, "", ""));
    }
}

fn piped(folder: &Folder) -> Child {
    let mut command = tollbridge(folder, &["inspect", "-"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[test]
fn a_packet_on_stdin_is_shown_before_the_next_one_comes() {
    let folder = Folder::with(&[]);
    let mut child = piped(&folder);
    let (mut stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        BufReader::new(stdout).lines().try_for_each(|it| sender.send(it.unwrap()))
    });
    let file = capture([up("a"), down("b")]);
    let (most, rest) = file.split_at(file.len() - 1);
    for (bytes, side) in [(most, " client "), (rest, " server ")] {
        stdin.write_all(bytes).unwrap();
        assert!(lines.recv_timeout(PATIENCE).unwrap().contains(side));
    }
    drop(stdin);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_closed_pipe_ends_it_quietly_though_the_capture_goes_on() {
    let folder = Folder::with(&[]);
    let mut child = piped(&folder);
    let mut stdin = child.stdin.take().unwrap();
    drop(child.stdout.take());
    stdin.write_all(&capture([])).unwrap();
    let record = Order::Little.pcap_record(false, START, &up("a"));
    eventually("it stops reading", || stdin.write_all(&record).is_err());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[test]
fn a_full_disk_is_an_error() {
    let folder = Folder::with(&[]);
    std::fs::write(folder.path().join("a.pcap"), capture([up("a")])).unwrap();
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let output = tollbridge(&folder, &["inspect", "a.pcap"]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stderr.starts_with(b"error: cannot write the results: No space"));
}
