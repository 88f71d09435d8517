//! Every file that the binary reads is refused if it is too large, too deep or no file at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::*;

const MIB: u64 = 1 << 20;
const ENDS: &str = "listen: 'ws://:0', upstream: 'udp://127.0.0.1:1'";
const CHECK: &[&str] = &["check", "config.yaml"];

/// A file, its limit, and the command and route that read it.
#[derive(Debug)]
struct Input {
    file: &'static str,
    mib: u64,
    command: &'static [&'static str],
    route: String,
}

fn inputs() -> Vec<Input> {
    let named = |file, mib, keys: &str| {
        let route = if keys.contains("listen") { keys.into() } else { format!("{ENDS}, {keys}") };
        Input { file, mib, command: CHECK, route }
    };
    let given = |file, command| Input { file, mib: 1, command, route: ENDS.into() };
    vec![
        given("other.yaml", &["check", "other.yaml"]),
        given("a_test.lua", &["test", "a_test.lua"]),
        given("secret.txt", &["ticket", "--secret-file", "secret.txt"]),
        given("tickets.key", &["ticket", "--private-key", "tickets.key"]),
        named("filter.lua", 1, "scripts: [filter.lua]"),
        named("module.lua", 1, "scripts: [requires.lua]"),
        named("decoder.lua", 1, "decoder: decoder.lua"),
        named("schema.yaml", 1, "decoder: schema.yaml"),
        named("link.csv", 8, "impair: {trace: link.csv}"),
        named("tickets.pub", 1, "tickets: {public_key: tickets.pub}"),
        named("tokens.txt", 16, "listen: 'ws://:0', upstream: token, tokens: tokens.txt"),
        named("cert.pem", 1, "listen: 'wss://:0', upstream: 'udp://game:1', tls: {cert: cert.pem}"),
        named("ca.pem", 1, "listen: 'ws://:0', upstream: 'tls://game:1', tls: {ca: ca.pem}"),
    ]
}

impl Input {
    /// What the command says as it fails, once `make` has put something in the file's place.
    fn refusal(&self, make: impl Fn(&Path)) -> String {
        let config = format!("routes: {{game: {{{}}}}}", self.route);
        let folder =
            Folder::with(&[("config.yaml", &config), ("requires.lua", "require 'module'")]);
        make(&folder.path().join(self.file));
        let exit = finish(&mut tollbridge(&folder, self.command));
        assert_eq!(exit.code, 1, "{}{}", exit.stdout, exit.stderr);
        exit.stdout + &exit.stderr
    }
}

fn named_pipe(path: &Path) {
    mkfifoat(CWD, path, Mode::RWXU).unwrap();
}

fn endless(path: &Path) {
    symlink("/dev/zero", path).unwrap();
}

fn of_size(size: u64) -> impl Fn(&Path) {
    move |path| File::create(path).unwrap().set_len(size).unwrap()
}

#[track_caller]
fn assert_says(message: &str, text: &str) {
    assert!(message.contains(text), "no {text:?} in:\n{message:.2000}");
}

#[test]
fn a_file_over_its_limit_is_refused_with_the_limit() {
    each(inputs(), |input| {
        let message = input.refusal(of_size(input.mib * MIB + 1)).replace(" MiB", "MiB");
        assert_says(&message, &format!(" {}MiB", input.mib));
    });
}

#[test]
fn named_pipes_and_devices_are_refused_unread() {
    each(inputs(), |input| {
        assert_says(&input.refusal(named_pipe), "this is a named pipe, not a file");
        assert_says(&input.refusal(endless), "this is a device, not a file");
    });
}

#[test]
fn deep_nesting_and_alias_bombs_are_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let bomb = format!("a0: &a0 [x]\n{}", (1..12).map(level).collect::<String>());
    let brackets = format!("x = {}", "{".repeat(100_000));
    each(inputs(), |input| {
        let holding = |text: &str| input.refusal(|path| fs::write(path, text).unwrap());
        if input.file.ends_with(".lua") || input.file.ends_with(".yaml") {
            assert_says(&holding(&brackets), "nested too deeply");
        }
        if input.file.ends_with(".yaml") {
            assert_says(&holding(&bomb), "the file expands to too much");
        }
    });
}

#[test]
fn a_config_may_come_through_a_shells_pipe() {
    let (reader, mut writer) = io::pipe().unwrap();
    write!(writer, "routes: {{game: {{{ENDS}}}}}").unwrap();
    drop(writer);
    let folder = Folder::with(&[]);
    let output = tollbridge(&folder, &["check", "/dev/stdin"]).stdin(reader).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn a_named_pipe_fails_a_reload_and_does_not_hang_it() {
    let config = format!("routes: {{game: {{{ENDS}, scripts: [a.lua]}}}}");
    let folder = Folder::with(&[("config.yaml", &config), ("a.lua", "function on_packet() end")]);
    let (script, pipe) = (folder.path().join("a.lua"), folder.path().join("pipe"));
    let mut proxy = Proxy::start(&mut tollbridge(&folder, &["run", "config.yaml"]), folder);
    named_pipe(&pipe);
    fs::rename(pipe, script).unwrap();
    proxy.await_log("this is a named pipe");
    proxy.signal(Signal::TERM);
    assert_eq!(proxy.wait(), 0);
}

#[test]
fn a_store_that_cannot_be_one_stops_the_start() {
    let refusal = |file: &str, make: &dyn Fn(&Path)| {
        let config = format!("store: file://state\nroutes: {{game: {{{ENDS}}}}}");
        let folder = Folder::with(&[("config.yaml", &config), ("state/other", "")]);
        make(&folder.path().join("state").join(file));
        let exit = finish(&mut tollbridge(&folder, &["run", "config.yaml"]));
        assert_eq!(exit.code, 1, "{}", exit.stderr);
        exit.stderr
    };
    assert_says(&refusal("store.log", &named_pipe), "is not a Tollbridge store");
    assert_says(&refusal("store.log", &endless), "is not a Tollbridge store");
    assert_says(&refusal("store.log", &of_size(1024 * MIB + 1)), "is over 1GiB");
    assert_says(&refusal("store.lock", &named_pipe), "cannot open the store");
    assert_says(&refusal("store.log.new", &named_pipe), "cannot open the store");
}

#[test]
fn an_endless_device_is_no_capture() {
    let exit = finish(&mut tollbridge(&Folder::with(&[]), &["inspect", "/dev/zero"]));
    assert_eq!(exit.code, 1);
    assert_says(&exit.stderr, "this is not a capture");
}
