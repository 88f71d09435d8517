//! The config, the command line, and the files that a config names.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fmt::{Debug, Display};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use clap::{Command, CommandFactory, FromArgMatches};
use tollbridge::cli::Cli;
use tollbridge::config::{self, Config, ConfigError, Files, Flags, Upstream};
use tollbridge::model::GameName;
use tollbridge::net::{Destination, Host, Server};
use tollbridge::rendezvous::Fingerprint;

use crate::{lines, text};

/// The value of every variable whose name starts with `S`.
pub const SECRET: &str = "qzqzqz";
/// There is no such folder, so a relative path finds only what is provided.
const FOLDER: &str = "/nonexistent/tollbridge";
const ROUTE: &str = "routes:\n  a:\n    listen: ws://:1\n    ";

const FILES: [(&str, &[u8]); 5] = [
    ("a.lua", b""),
    ("arena.yaml", include_bytes!("../../config/schemas/arena.yaml")),
    ("tokens.txt", b"a: game:1"),
    ("trace.csv", include_bytes!("../../src/config/tests/version-1.csv")),
    ("empty", b""),
];

/// No message repeats a variable's value.
pub fn file(input: &[u8]) {
    let text = confined(&text(input));
    if let Err(problems) = parse(&text, &FILES) {
        assert!(text.contains("qz") || !shown(&problems).contains(SECRET), "{problems}");
    }
}

/// The words of a command line, which is read and not run.
pub fn commands(input: &[u8]) {
    thread_local!(static COMMAND: RefCell<Command> = Cli::command().no_binary_name(true).into());
    let words = input.split(|&byte| byte == b' ').map(OsStr::from_bytes);
    match COMMAND.with_borrow_mut(|command| command.try_get_matches_from_mut(words)) {
        Ok(matches) => drop(Cli::from_arg_matches(&matches).unwrap()),
        Err(error) => drop(error.to_string()),
    }
}

/// A line for each argument.
pub fn flags(input: &[u8]) {
    let [listen, upstream, allow, origins, proxies, admin, with, decoder, impair] =
        lines(input).map(text);
    let given = |line: &str| (!line.is_empty()).then(|| confined(line));
    let words = |line: &str| line.split_terminator(' ').map(String::from).collect();
    let flags = Flags {
        listen: listen.into(),
        upstream: upstream.into(),
        allow: words(&allow),
        origins: words(&origins),
        trusted_proxies: words(&proxies),
        admin: (!admin.is_empty()).then(|| admin.into()),
        scripts: vec![format!("{FOLDER}/a.lua")],
        with: words(&with),
        decoder: given(&decoder),
        impair: given(&impair),
        ..Flags::default()
    };
    if let Err(problems) = Config::from_flags_with(&flags, &provide(&FILES[..1])) {
        shown(&problems);
    }
}

/// One URL, range, name or duration, which reads the same after it has been shown.
pub fn values(input: &[u8]) {
    fn round_trip<T: FromStr + Display + Debug + PartialEq>(text: &str) {
        if let Ok(value) = text.parse::<T>() {
            assert_eq!(value.to_string().parse().ok(), Some(value));
        }
    }
    let text = text(input);
    round_trip::<Destination>(&text);
    round_trip::<Fingerprint>(&text);
    round_trip::<GameName>(&text);
    round_trip::<Host>(&text);
    if let Ok(server) = text.parse::<Server>() {
        let again: Server = server.to_string().parse().unwrap();
        assert_eq!(server.target.split('?').next(), Some(&*again.target));
        assert_eq!((again.host, again.ports), (server.host, server.ports));
    }
    if let Ok(range) = config::range(&text) {
        assert_eq!(config::range(&range.to_string()).ok(), Some(range));
    }
    if let Ok(duration) = config::parse_duration(&text) {
        assert!(duration.as_secs() <= 365 * 86_400);
    }
    let _ = (config::admin_address(&text), config::local_port(&text), config::via(&text));
}

/// No message repeats a token, and no later line is lost to an earlier one.
pub fn tokens(input: &[u8]) {
    let config = format!("{ROUTE}upstream: token\n    tokens: t");
    let parsed = parse(&config, &[("t", input)]).unwrap();
    for message in parsed.tokens().flat_map(|(_, tokens)| tokens.skipped().messages) {
        assert!(!message.contains(SECRET), "{message}");
    }
    if str::from_utf8(input).is_ok() {
        let longer = [input, b"\nlast: udp://game:7"].concat();
        let config = parse(&config, &[("t", &longer)]).unwrap();
        let Upstream::Token(tokens) = &config.routes[0].upstream else { unreachable!() };
        assert_eq!(tokens.find("last").unwrap().to_string(), "udp://game:7");
    }
}

/// A trace is in order of time, and can be written and read again.
pub fn trace(input: &[u8]) {
    let config = format!("{ROUTE}upstream: udp://game:7\n    impair: {{trace: t}}");
    let read = |bytes| parse(&config, &[("t", bytes)]).map(|it| it.routes[0].impair.clone());
    let Ok(Some(first)) = read(input).inspect_err(|problems| drop(shown(problems))) else { return };
    assert!(first.steps.iter().all(|steps| steps.is_sorted_by_key(|step| step.at)));
    let mut written = Vec::new();
    config::write_trace(&mut written, first.steps.each_ref().map(|it| &**it)).unwrap();
    let second = read(&written).unwrap().unwrap();
    assert_eq!(
        second.steps.each_ref().map(|it| it.len()),
        first.steps.each_ref().map(|it| it.len())
    );
}

pub fn parse(text: &str, files: &[(&str, &[u8])]) -> Result<Config, ConfigError> {
    let env = |name: &str| match name.as_bytes() {
        [b'S', ..] => Some(SECRET.into()),
        [b'P', ..] => Some("7777".into()),
        [b'E', ..] => Some(String::new()),
        _ => None,
    };
    Config::parse_in(text, &Path::new(FOLDER).join("config.yaml"), &env, &provide(files))
}

fn provide(provided: &[(&str, &[u8])]) -> Arc<Files> {
    let files = Files::default();
    provided.iter().for_each(|(name, bytes)| files.provide(&Path::new(FOLDER).join(name), bytes));
    files.into()
}

/// Returns both forms of the message. Checks that the log's is one line, and that neither can
/// control a terminal.
pub fn shown(problems: &ConfigError) -> String {
    let (full, one_line) = (problems.to_string(), problems.one_line());
    assert!(full.starts_with("error: "), "{full:?}");
    assert!(!full.contains(|it: char| it.is_control() && it != '\n'), "{full:?}");
    assert!(!one_line.contains(char::is_control), "{one_line:?}");
    full + &one_line
}

/// Breaks up anything that could be an absolute path, so that no config reads this machine's files.
pub fn confined(text: &str) -> String {
    let mut kept = String::new();
    for character in text.chars() {
        let is_harmless = match (character, kept.as_bytes()) {
            ('/', [.., letter, b':'] | [.., letter, b':', b'/']) => letter.is_ascii_alphabetic(),
            ('/', [.., b'\\', _] | []) => false,
            ('/', [.., last]) => last.is_ascii_alphanumeric(),
            ('f' | 'F', [.., b'x' | b'0', b'2']) => false,
            _ => true,
        };
        kept.push(if is_harmless { character } else { '0' });
    }
    kept
}
