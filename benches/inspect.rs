//! `tollbridge inspect` against tshark on 100 MB of game traffic, and its memory on 10 and 100 MB.
//!
//! The traffic is a real OpenArena game, from its handshake on, played again and again by 256 clients.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use tollbridge::capture::{CaptureReader, Packets};

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/inspect/craft.rs"]
mod craft;

const GAME: &[u8] = include_bytes!("../tests/inspect/openarena.pcap");
const SERVER: &str = "198.51.100.1:27960";
/// How many games are on at once.
const PLAYERS: usize = 32;
const CLIENTS: usize = 256;
const ROUNDS: usize = 5;
const LEAST_RATIO: f64 = 10.0;
const MB: usize = 1_000_000;

fn main() -> io::Result<ExitCode> {
    let folder = tempfile::tempdir()?;
    let [small, large] = ["small.pcap", "large.pcap"].map(|name| folder.path().join(name));
    write_capture(&small, 10 * MB)?;
    let packets = write_capture(&large, 100 * MB)?;
    println!("100 MB, {packets} packets; the first two:");
    show_start(&large)?;

    // In turns, so that whatever else the machine does slows all alike.
    let mut times = [[0.0; ROUNDS]; 3];
    for round in 0..ROUNDS {
        let mut commands = [inspect(), inspect(), Command::new("tshark")];
        commands[1].arg("--json");
        commands[2].args(["-n", "-r"]);
        for (command, times) in commands.iter_mut().zip(&mut times) {
            times[round] = time(command.arg(&large))?;
        }
    }
    let [ours, json, theirs] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    let ratio = theirs / ours;
    println!("tshark -n -r    {theirs:6.2} s");
    println!("inspect         {ours:6.2} s  {ratio:.1} times as fast; the least is {LEAST_RATIO}");
    println!("inspect --json  {json:6.2} s  {:.1} times as fast", theirs / json);
    println!("peak memory     {} on 10 MB, {} on 100 MB", peak(&small)?, peak(&large)?);
    Ok(if ratio >= LEAST_RATIO { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Each packet with its time, and whether the client sent it.
fn game() -> Vec<(Duration, bool, Vec<u8>)> {
    let (mut reader, mut datagrams) = (CaptureReader::open(GAME).unwrap(), Packets::default());
    let mut packets = Vec::new();
    while let Some(frame) = reader.next_frame().unwrap() {
        datagrams.feed(&frame, |it| {
            packets.push((it.time, it.destination.port() == 27960, it.data.into()))
        });
    }
    packets
}

/// Gives the number of packets.
fn write_capture(path: &Path, size: usize) -> io::Result<usize> {
    let (game, order) = (game(), craft::Order::Little);
    let length = game[game.len() - 1].0 - game[0].0;
    let mut file = BufWriter::new(File::create(path)?);
    file.write_all(&order.pcap_header(false, craft::ETHERNET))?;
    let (mut packets, mut written) = (0, 0);
    while written < size {
        let (round, step) = (packets / PLAYERS / game.len(), packets / PLAYERS % game.len());
        let player = (round * PLAYERS + packets % PLAYERS) % CLIENTS;
        let client = format!("192.0.2.{}:{}", 1 + player % 250, 40_000 + player / 250);
        let (time, is_up, payload) = &game[step];
        let (from, to) = if *is_up { (&*client, SERVER) } else { (SERVER, &*client) };
        let frame = craft::ethernet(&[], &craft::datagram(from, to, payload));
        let record = order.pcap_record(false, *time + length * round as u32, &frame);
        file.write_all(&record)?;
        (packets, written) = (packets + 1, written + record.len());
    }
    file.flush().map(|()| packets)
}

fn inspect() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tollbridge"));
    command.arg("inspect");
    command
}

/// Shows that the traffic is being decoded.
fn show_start(capture: &Path) -> io::Result<()> {
    let mut child = inspect().arg(capture).stdout(Stdio::piped()).spawn()?;
    for line in BufReader::new(child.stdout.take().unwrap()).lines().take(2) {
        println!("{}", line?);
    }
    child.wait().map(drop)
}

/// In seconds.
fn time(command: &mut Command) -> io::Result<f64> {
    let start = Instant::now();
    let output =
        command.stdout(Stdio::null()).output().inspect_err(|_| eprintln!("{command:?}"))?;
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(start.elapsed().as_secs_f64())
}

/// Feeds it through a pipe, which keeps the process there to be asked after all but the last 64 KiB.
fn peak(capture: &Path) -> io::Result<String> {
    let mut child = inspect().arg("-").stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    io::copy(&mut File::open(capture)?, child.stdin.as_mut().unwrap())?;
    let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
    assert!(child.wait()?.success());
    Ok(status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim().into())
}
