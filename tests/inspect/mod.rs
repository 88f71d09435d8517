//! `tollbridge inspect`, on captures that the tests write.

mod craft;
mod damage;
mod files;
mod filters;
mod folders;
mod lines;
mod networks;
mod recorded;
mod saving;
mod selection;
mod streams;
mod summaries;
mod survey;
mod traces;
mod wireshark;

use std::time::Duration;

use crate::support::{Exit, Folder, finish, tollbridge};
use craft::{Order, RAW, datagram};
use serde_json::Value;

const CLIENT: &str = "192.0.2.1:50000";
const SERVER: &str = "198.51.100.1:7777";
const CLIENT_6: &str = "[2001:db8::1]:50000";
const SERVER_6: &str = "[2001:db8:1::1]:7777";
/// 2024-02-29T21:14:00Z.
const START: Duration = Duration::from_secs(1_709_241_240);
/// Makes a packet's length and checksum the reason, so that tests see the bytes that scripts get.
const DIGEST: &str = "function on_packet(packet)
  local sum = 0
  for i = 1, packet.len do sum = (sum * 31 + packet:byte(i)) % 1000003 end
  packet:drop(packet.len .. ':' .. sum)
end";
const ARENA: (&str, &str) = (
    "arena.yaml",
    "protocol: arena
endian: little
header: [{seq: {type: u16, role: seq}}, {ack: {type: u16, role: ack}}]
message: {id: u8, repeat: true}
messages:
  Move: {id: 1, fields: [{speed: u8}]}
  Login: {id: 2, fields: [{password: {type: u8, max: 200}}]}",
);

/// Runs the command on `capture`, in a folder with `files`.
fn inspect(capture: &[u8], files: &[(&str, &str)], flags: &[&str]) -> Exit {
    let folder = Folder::with(files);
    std::fs::write(folder.path().join("game.cap"), capture).unwrap();
    inspect_in(&folder, "game.cap", flags)
}

fn inspect_in(folder: &Folder, capture: &str, flags: &[&str]) -> Exit {
    finish(tollbridge(folder, &["inspect", capture]).args(flags).env("TZ", "UTC0"))
}

/// A packet of [`ARENA`].
fn arena(seq: u64, ack: u64, messages: &[u8]) -> Vec<u8> {
    [&(seq as u16).to_le_bytes(), &(ack as u16).to_le_bytes(), messages].concat()
}

fn packets(exit: &Exit) -> Vec<Value> {
    exit.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// For each packet of a run that succeeded, those of these values that are not null.
#[track_caller]
fn columns(exit: &Exit, keys: &[&str]) -> Vec<String> {
    assert_eq!(exit.code, 0, "{}", exit.stderr);
    let row = |packet: &Value| {
        let values = keys.iter().filter_map(|key| packet.pointer(&format!("/{key}")));
        let words = values.filter(|value| !value.is_null());
        let words = words.map(|it| it.as_str().map_or_else(|| it.to_string(), String::from));
        words.collect::<Vec<_>>().join(" ")
    };
    packets(exit).iter().map(row).collect()
}

/// A run in which each packet's `reason` is its [`digest`].
fn digested(capture: &[u8]) -> Exit {
    inspect(capture, &[("digest.lua", DIGEST)], &["--json", "--script", "digest.lua"])
}

fn digest(payload: &[u8]) -> String {
    let sum = payload.iter().fold(0, |sum, &byte| (sum * 31 + u32::from(byte)) % 1_000_003);
    format!("{}:{sum}", payload.len())
}

/// Each frame with its time, in milliseconds after [`START`].
fn timed(link_type: u16, frames: impl IntoIterator<Item = (u64, Vec<u8>)>) -> Vec<u8> {
    let record = |(millis, frame): (u64, Vec<u8>)| {
        Order::Little.pcap_record(false, START + Duration::from_millis(millis), &frame)
    };
    let header = Order::Little.pcap_header(false, link_type);
    header.into_iter().chain(frames.into_iter().flat_map(record)).collect()
}

/// Of IP packets, all at [`START`].
fn capture(packets: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    timed(RAW, packets.into_iter().map(|packet| (0, packet)))
}

fn up(payload: impl AsRef<[u8]>) -> Vec<u8> {
    datagram(CLIENT, SERVER, payload.as_ref())
}

fn down(payload: impl AsRef<[u8]>) -> Vec<u8> {
    datagram(SERVER, CLIENT, payload.as_ref())
}
