//! Every fuzz target, in one program for `fuzz/run`. `--target=NAME` picks one, and the other
//! arguments are libFuzzer's. With none picked, it lists the names. A build without libFuzzer runs
//! the target once on each file that follows.
#![cfg_attr(feature = "libfuzzer", no_main)]

mod capture;
mod config;
mod decode;
mod lua;
mod scripts;
mod secrets;
mod store;
mod web;
mod webrtc;
mod wire;

use std::borrow::Cow;
use std::sync::LazyLock;

use tempfile::TempDir;

type Target = (&'static str, fn(&[u8]));

macro_rules! decoder {
    ($name:literal) => {
        ($name, |input| decode::built_in($name, input))
    };
}

const TARGETS: &[Target] = &[
    decoder!("a2s"),
    decoder!("auto"),
    decoder!("enet"),
    decoder!("gamespy"),
    decoder!("kcp"),
    decoder!("minecraft"),
    decoder!("quake3"),
    decoder!("raknet"),
    decoder!("stun"),
    decoder!("unreal1"),
    decoder!("unreal2"),
    decoder!("unreal2-query"),
    decoder!("unreal3"),
    decoder!("unreal4"),
    decoder!("unreal5"),
    ("schema-encodings", decode::schema_encodings),
    ("schema-files", decode::schema_files),
    ("schema-packets", decode::schema_packets),
    ("capture", capture::files),
    ("folders", capture::folders),
    ("notes", capture::notes),
    ("times", capture::times),
    ("config", config::file),
    ("commands", config::commands),
    ("flags", config::flags),
    ("values", config::values),
    ("tokens", config::tokens),
    ("trace", config::trace),
    ("masking", secrets::masking),
    ("redaction", secrets::redaction),
    ("tickets", secrets::tickets),
    ("filter", lua::filter),
    ("patterns", lua::patterns),
    ("arguments", scripts::arguments),
    ("library", scripts::library),
    ("journal", store::journal),
    ("redis", store::redis),
    ("api", web::api),
    ("http3", web::http3),
    ("pages", web::pages),
    ("requests", web::requests),
    ("rtc-offer", webrtc::offer),
    ("rtc-stun", webrtc::stun),
    ("rtc-dtls", webrtc::dtls),
    ("rtc-sctp", webrtc::sctp),
    ("addressing", wire::addressing),
    ("demo", wire::demo),
    ("framing", wire::framing),
    ("mux", wire::mux),
    ("proxy-header", wire::proxy_header),
    ("rendezvous", wire::rendezvous),
];

static PICKED: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let picked = std::env::args().find_map(|it| it.strip_prefix("--target=").map(String::from));
    let Some(picked) = picked else {
        TARGETS.iter().for_each(|(name, _)| println!("{name}"));
        std::process::exit(0);
    };
    let Some((_, run)) = TARGETS.iter().find(|(name, _)| *name == picked) else {
        eprintln!("error: no target is named `{picked}`");
        std::process::exit(2);
    };
    *run
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&PICKED), |input: &[u8]| PICKED(input));

#[cfg(not(feature = "libfuzzer"))]
fn main() {
    let target = *PICKED;
    for file in std::env::args().skip(2) {
        println!("{file}");
        target(&std::fs::read(file).unwrap());
    }
}

fn text(input: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(input)
}

/// Splits the input into `N` lines. The last has all the rest, and missing ones are empty.
fn lines<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut lines = input.splitn(N, |&byte| byte == b'\n');
    std::array::from_fn(|_| lines.next().unwrap_or_default())
}

/// In memory if possible, so that no input waits for the disk.
fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}
