//! The story of `docs/guides/lag.md`, from a player's complaint to their link on a developer's desk.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::*;
use serde_json::Value;

const SCHEMA: &str = include_str!("../config/schemas/arena.yaml");
const NAMES: &str = r#"function on_message(message, packet, session)
    if message.name == "Join" then session:tag("name", message.fields.name) end
end"#;
const TICK: Duration = Duration::from_millis(25);
/// Two seconds' worth, after two seconds of play.
const LOST: std::ops::Range<u16> = 80..160;

/// Joins, and sends an input for each tick up to 200 that `gets_through`.
fn play(mut client: Peer, name: &str, gets_through: impl Fn(u16) -> bool) {
    client.send([&[0, 0, 1, name.len() as u8], name.as_bytes()].concat());
    let started = Instant::now();
    for tick in 1..200 {
        sleep((TICK * tick.into()).saturating_sub(started.elapsed()));
        if gets_through(tick) {
            client.send([tick as u8, 0, 2, 9, 0, 0, 1, 0]);
        }
    }
    client.websocket().close(None).unwrap();
}

fn run(proxy: &Proxy, line: &str) -> String {
    let mut command = tollbridge(&proxy.folder, &line.split(' ').collect::<Vec<_>>());
    let exit = finish(command.env("TZ", "UTC").env("TOLLBRIDGE_ADMIN", proxy.admin().to_string()));
    assert_eq!(exit.code, 0, "{line}: {}", exit.stderr);
    exit.stdout
}

fn json(proxy: &Proxy, line: &str) -> Value {
    serde_json::from_str(&run(proxy, &format!("{line} --json"))).unwrap()
}

#[test]
fn a_complaint_leads_to_the_session_its_packets_its_loss_and_its_link() {
    let server = Server::manual(Transport::Udp);
    let route = "decoder: arena.yaml\nscripts: names.lua\ncapture: {dir: captures}";
    let config = Proxy::config("ws://:0", &server.url, route);
    let proxy = Proxy::run(&config, &[("arena.yaml", SCHEMA), ("names.lua", NAMES)]);
    let minute = (jiff::Timestamp::now() + TICK * 160).strftime("%H:%M");
    let since = jiff::Timestamp::now().strftime("%H:%M");
    each([("Ada", 0..0), ("Bob", LOST)], |(name, lost)| {
        play(proxy.client(), name, |tick| !lost.contains(&tick));
    });
    proxy.await_metric("sessions_closed_total", 2);

    let found = json(&proxy, &format!("sessions --at {minute} --tag name=Bob"));
    let [bob] = &found["sessions"].as_array().unwrap()[..] else { panic!("{found}") };
    let (id, link) = (&bob["id"], &bob["link"]["client"]);
    assert!((link["loss"].as_f64().unwrap() - 0.4).abs() < 0.01 && link["rtt"].is_f64(), "{link}");
    let samples = json(&proxy, &format!("sessions {id} --at {minute}"))["samples"].take();
    let gaps =
        samples.as_array().unwrap().iter().filter_map(|it| it["client"]["longest_gap"].as_f64());
    assert!(gaps.fold(0.0, f64::max) > 1.5, "{samples}");

    proxy.await_metric("capture_packets_total", 200 + 120);
    let bobs = format!("inspect captures --decoder arena.yaml --session {id}");
    let packets = run(&proxy, &format!("{bobs} --since {since} --until {minute}"));
    assert!(packets.contains(r#"Join{name="Bob"}"#) && !packets.contains("Ada"), "{packets}");
    assert!(run(&proxy, &format!("{bobs} --summary")).contains("loss 40.0%"));
    run(&proxy, &format!("{bobs} --link-trace bob.csv"));

    let trace = proxy.folder.path().join("bob.csv");
    let relay = ["relay", "ws://:0", &server.url, "--impair", trace.to_str().unwrap()];
    let folder = Folder::with(&[]);
    let desk = Proxy::start(&mut tollbridge(&folder, &relay), folder);
    play(desk.client(), "Dev", |_| true);
    desk.await_metric("sessions_closed_total", 1);
    let lost = desk.metric("dropped_packets_total reason=impaired");
    let gap = desk.api().get("sessions/1")["link"]["client"]["longest_gap"].as_f64().unwrap();
    assert!((40..140).contains(&lost) && gap > 1.5, "{lost} were lost, in {gap} s");
}
