//! What a flood, or a client who keeps the scripts busy, costs the other players.

use std::fs;
use std::net::{Ipv4Addr, UdpSocket};

use rustix::process::{Pid, kill_process};
use socket2::SockRef;

use super::DOORMAN;
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

const NEIGHBOUR: [u8; 4] = [127, 0, 9, 1];
const IN_KERNEL: &str = "the kernel is dropping a flood from refused clients";

/// Spends nearly a whole budget on each packet that starts with `slow`, and notes every packet's place.
const SLOW: &str = r#"
local handled = 0
function on_packet(packet)
  if packet.from ~= "client" then return end
  handled = handled + 1
  if packet.data:sub(1, 4) == "slow" then
    for _ = 1, 200000 do end
  else
    packet:replace(tostring(handled))
  end
end"#;

/// Runs `send` while no thread of the process runs, so that all that it sends waits in the kernel.
fn while_stopped(process: Pid, send: impl FnOnce()) {
    kill_process(process, Signal::STOP).unwrap();
    eventually("the proxy has stopped", || {
        let mut threads = fs::read_dir(format!("/proc/{}/task", process.as_raw_nonzero())).unwrap();
        threads.all(|it| {
            fs::read_to_string(it.unwrap().path().join("stat")).is_ok_and(|it| it.contains(") T "))
        })
    });
    send();
    kill_process(process, Signal::CONT).unwrap();
}

/// Whether `player`'s datagram arrives, if it is sent just after a stranger has filled a buffer.
fn outlasts_flood(
    proxy: &Proxy,
    process: Pid,
    player: &mut Peer,
    server: &Server,
    text: &str,
) -> bool {
    let (mut stranger, overflow) = (proxy.client(), "dropped_packets_total reason=receive_buffer");
    let before = proxy.metric(overflow);
    while_stopped(process, || {
        // Large ones fill it fast, and small ones fill what they leave.
        [60_000, 1]
            .into_iter()
            .for_each(|size| (0..200).for_each(|_| stranger.send(vec![0; size])));
        player.send(text);
    });
    eventually("the overflow is counted", || proxy.metric(overflow) > before);
    let has_heard = |text: &str| server.heard().iter().any(|(_, data)| data == text.as_bytes());
    let later = format!("after {text}");
    eventually("a later datagram arrives", || {
        player.send(&later);
        has_heard(&later)
    });
    has_heard(text)
}

fn on_one_worker(listen: &str, server: &Server, script: &str) -> Proxy {
    let config =
        Proxy::config(listen, &server.url, "scripts: filter.lua\nlimits: {packet_size: 100}");
    Proxy::run(&format!("{config}workers: 1"), &[("filter.lua", script)])
}

#[test]
fn a_flood_of_strangers_costs_a_player_nothing_before_or_after_an_upgrade() {
    let server = Server::echo(Udp);
    let proxy = on_one_worker("udp://:0", &server, DOORMAN);
    let mut player = proxy.client();
    player.echo("join");
    let mut texts = (0..).map(|attempt| format!("attempt {attempt}"));
    let mut outlasts =
        |process| outlasts_flood(&proxy, process, &mut player, &server, &texts.next().unwrap());
    eventually("the player has a buffer apart", || outlasts(proxy.pid()));
    let successor = Pid::from_raw(proxy.upgrade()["pid"].as_i64().unwrap() as i32).unwrap();
    assert!(outlasts(successor));
    assert_eq!(proxy.metric("sessions_closed_total"), 0);
}

#[test]
fn a_broadcast_arrives_once() {
    let server = Server::echo(Udp);
    let proxy = on_one_worker("udp://0.0.0.0:0", &server, DOORMAN);
    let (socket, port) = (UdpSocket::bind("127.0.0.1:0").unwrap(), proxy.address().port());
    SockRef::from(&socket).set_broadcast(true).unwrap();
    socket.send_to(b"join", (Ipv4Addr::LOCALHOST, port)).unwrap();
    socket.send_to(b"anyone?", ("127.255.255.255", port)).unwrap();
    eventually("the broadcast arrives", || server.transcript().len() > 1);
    socket.send_to(b"last", (Ipv4Addr::LOCALHOST, port)).unwrap();
    eventually("the last arrives", || server.transcript().contains(&"last".into()));
    assert_eq!(server.transcript(), ["join", "anyone?", "last"]);
    assert_eq!(proxy.metric("sessions_refused_total"), 0);
}

#[test]
fn the_kernel_drops_and_counts_a_flood_until_its_source_is_let_in_again() {
    each(["client_denied", "banned"], |reason| {
        let (server, is_ban) = (Server::echo(Udp), reason == "banned");
        let deny = if is_ban { "" } else { "clients: {deny: [127.0.9.0/24]}" };
        let proxy = Proxy::between(Udp, &server, deny);
        let admin = format!("--admin={}", proxy.admin());
        let order = |words: &[&str]| {
            assert_eq!(finish(tollbridge(&proxy.folder, words).arg(&admin)).code, 0);
        };
        if is_ban {
            order(&["ban", "127.0.9.1", "--for", "1h"]);
        }
        let refused = || proxy.metric(&format!("sessions_refused_total reason={reason}"));
        // Each has a port of its own, since a worker refuses a run of one client's datagrams as one.
        let mut flooders =
            Vec::from_iter((0..100).map(|_| Dial::to(&proxy.url()).from(NEIGHBOUR).connect()));
        let mut sent = 0;
        eventually("the kernel takes over", || {
            flooders.iter_mut().for_each(|it| it.send("flood"));
            sent += flooders.len() as u64;
            eventually("every datagram is counted", || refused() == sent);
            !proxy.logged(IN_KERNEL).is_empty()
        });
        proxy.client().echo("a player");

        if is_ban {
            order(&["unban", "127.0.9.1"]);
        } else {
            let config = fs::read_to_string(proxy.folder.path().join("config.yaml")).unwrap();
            proxy.folder.write("config.yaml", &config.replace(deny, ""));
            order(&["reload"]);
        }
        eventually("the flood passes", || {
            flooders[0].send("let in");
            server.transcript().contains(&"let in".into())
        });
    });
}

#[test]
fn a_client_who_keeps_the_scripts_busy_waits_for_the_others_and_loses_nothing() {
    const BURST: usize = 60;
    let server = Server::echo(Ws);
    let proxy = on_one_worker("ws://:0", &server, SLOW);
    let (mut slow, mut player) = (proxy.client(), proxy.client());
    let burst: Vec<_> = (0..BURST).map(|number| format!("slow {number}")).collect();
    while_stopped(proxy.pid(), || {
        burst.iter().for_each(|packet| slow.send(packet));
        slow.websocket().close(None).unwrap();
        player.send("which?");
    });

    let place: usize = String::from_utf8(player.receive()).unwrap().parse().unwrap();
    assert!(place <= 3, "the player's packet was number {place}");
    proxy.upgrade();
    let heard =
        || Vec::from_iter(server.transcript().into_iter().filter(|it| it.starts_with("slow")));
    eventually("the whole burst arrives", || heard().len() == BURST);
    assert_eq!(heard(), burst);
}
