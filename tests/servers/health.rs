//! Probes, `fallback` and draining.

use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::json;

use super::await_servers;
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const INFO: &[u8] = b"\xff\xff\xff\xffinfoResponse\n\\hostname\\<b>\"Home\"\\mapname\\dm17\\clients\\3\\sv_maxclients\\8";

/// A Quake 3 server that answers anything else with its own name, and can hang with its port open.
struct Game {
    url: String,
    hangs: Arc<AtomicBool>,
}

impl Game {
    fn start(name: &'static str) -> Self {
        let (socket, hangs) =
            (UdpSocket::bind("127.0.0.1:0").unwrap(), Arc::<AtomicBool>::default());
        let game =
            Self { url: format!("udp://{}", socket.local_addr().unwrap()), hangs: hangs.clone() };
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        thread::spawn(move || {
            let mut buffer = [0; 64];
            while let Ok((size, client)) = socket.recv_from(&mut buffer) {
                let is_query = buffer[..size].starts_with(b"\xff\xff\xff\xffgetinfo");
                if !hangs.load(Relaxed) {
                    socket.send_to(if is_query { INFO } else { name.as_bytes() }, client).unwrap();
                }
            }
        });
        game
    }
}

/// The name of the server that a new player gets.
fn join(proxy: &Proxy, players: &mut Vec<Peer>) -> String {
    let player = players.push_mut(proxy.client());
    player.send("hello");
    String::from_utf8(player.receive()).unwrap()
}

fn cli(proxy: &Proxy, arguments: &[&str]) -> Exit {
    finish(tollbridge(&proxy.folder, arguments).args(["--admin", &proxy.admin().to_string()]))
}

#[test]
fn a_server_that_hangs_gets_no_player_after_three_probes_and_gets_them_again_when_it_recovers() {
    let [a, b, lobby] = ["a", "b", "lobby"].map(Game::start);
    let more =
        format!("fallback: {}\nhealth: {{probe: quake3, every: 100ms, timeout: 1s}}", lobby.url);
    let (proxy, mut players) =
        (Proxy::route("udp://:0", &format!("[{}, {}]", a.url, b.url), &more), Vec::new());
    await_servers(&proxy, "up", json!([true, true, true]));

    a.hangs.store(true, Relaxed);
    let servers = await_servers(&proxy, "up", json!([false, true, true]));
    assert!(servers[0]["probe"]["failures"].as_u64() >= Some(3));
    assert_eq!(servers[0]["probe"]["error"], "no answer within 1s");
    assert_eq!([(); 3].map(|()| join(&proxy, &mut players)), ["b"; 3]);

    b.hangs.store(true, Relaxed);
    await_servers(&proxy, "up", json!([false, false, true]));
    assert_eq!(join(&proxy, &mut players), "lobby");

    a.hangs.store(false, Relaxed);
    await_servers(&proxy, "up", json!([true, false, true]));
    assert_eq!([(); 2].map(|()| join(&proxy, &mut players)), ["a"; 2]);
    await_servers(&proxy, "sessions", json!([2, 3, 1]));
    assert_eq!(proxy.await_log("the server is down")["server"], a.url);
}

#[test]
fn what_a_probe_learns_is_in_the_api_the_metrics_and_the_command_line() {
    let game = Game::start("a");
    let proxy = Proxy::route("ws://:0", &game.url, "health: {probe: quake3}");
    let server = &await_servers(&proxy, "up", json!([true]))[0];
    let facts = json!([
        server["server"],
        server["name"],
        server["map"],
        server["players"],
        server["max_players"]
    ]);
    assert_eq!(facts, json!([game.url, "<b>\"Home\"", "dm17", 3, 8]));
    assert_eq!(
        ["server_up", "server_players", "server_max_players"].map(|it| proxy.metric(it)),
        [1, 3, 8]
    );
    assert!(proxy.metrics().contains(r#"map="dm17",name="<b>\"Home\"",route="game""#));
    assert!(proxy.metrics().contains("tollbridge_server_probe_seconds{"));
    let listed = cli(&proxy, &["servers"]).stdout;
    let row: Vec<_> = listed.lines().nth(1).unwrap().split_whitespace().take(6).collect();
    assert_eq!(row, ["game", &game.url, "up", "0", "3/8", "dm17"]);
}

#[test]
fn with_every_server_down_a_client_is_refused_for_that() {
    each([Tcp, Ws], |transport| {
        let dead = DeadPort::new(Tcp);
        let url = dead.url.replace("tcp", &transport.to_string());
        let proxy =
            Proxy::route("ws://:0", &url, "health: {probe: tcp, every: 100ms, timeout: 10s}");
        let servers = await_servers(&proxy, "up", json!([false]));
        assert_eq!(servers[0]["probe"]["error"], "nothing listens on the server's port");
        assert_eq!(refusal(Dial::to(&proxy.url())), "503 upstream_down");
    });
}

#[test]
fn a_probe_of_the_operators_own_needs_its_answer() {
    // The framing is written out, because a probe is sent as it is.
    let cases = [(Udp, "hex:70 69 6e 67"), (Ws, "ping"), (Tcp, "hex:00000004 70696e67")];
    each(cases, |(transport, send)| {
        for (expect, is_up) in [("ing", true), ("pong", false)] {
            let server = Server::echo(transport);
            let timeout = if is_up { "30s" } else { "100ms" };
            let health = format!(
                "health: {{probe: {{send: '{send}', expect: {expect}}}, every: 100ms, timeout: {timeout}}}"
            );
            await_servers(&Proxy::route("ws://:0", &server.url, &health), "up", json!([is_up]));
        }
    });
}

#[test]
fn a_drained_server_keeps_its_players_gets_no_more_and_stays_drained_across_a_restart() {
    let [a, b] = ["a", "b"].map(Game::start);
    let config = format!(
        "store: file://state\n{}",
        Proxy::config("ws://:0", &format!("[{}, {}]", a.url, b.url), "")
    );
    let (mut proxy, mut players) = (Proxy::run(&config, &[]), Vec::new());
    assert_eq!(join(&proxy, &mut players), "a");
    let with_body =
        proxy.api().send(&format!("PUT servers/{}/drain", &a.url[6..]), json!({"drained": false}));
    with_body.expect_error(400, "`drained`");
    assert!(cli(&proxy, &["servers", "--drain", &a.url]).stdout.contains("drained"));
    assert_eq!([(); 3].map(|()| join(&proxy, &mut players)), ["b"; 3]);
    players[0].send("still here");
    players[0].expect("a");
    let unknown = cli(&proxy, &["servers", "--drain", "127.0.0.1:1"]);
    assert_eq!(
        (unknown.code, unknown.stderr.contains("no route has the server 127.0.0.1:1")),
        (1, true)
    );

    players.clear();
    let emptied = cli(&proxy, &["servers", "--drain", &a.url, "--wait", "--json"]).stdout;
    assert!(emptied.contains(r#""sessions":0"#), "{emptied}");
    proxy.signal(Signal::TERM);
    assert_eq!(proxy.wait(), 0);
    let proxy = proxy.restart();
    assert_eq!([(); 2].map(|()| join(&proxy, &mut players)), ["b"; 2]);
    assert_eq!(cli(&proxy, &["servers", "--undrain", &a.url[6..]]).code, 0);
    assert_eq!(join(&proxy, &mut players), "a");
}

#[test]
fn without_probes_the_fallback_takes_clients_whose_server_refuses() {
    each([Tcp, Udp], |transport| {
        let (dead, lobby) = (DeadPort::new(transport), Server::echo(transport));
        let proxy = Proxy::route("ws://:0", &dead.url, &format!("fallback: {}", lobby.url));
        let mut client = proxy.client();
        eventually("the fallback hears the client", || {
            client.send("hello");
            !lobby.heard().is_empty()
        });
    });
}

#[test]
fn a_silent_name_server_takes_no_address_from_a_server_however_short_the_probes_time_out() {
    let (game, dns) = (Game::start("a"), NameServer::start());
    dns.answer("127.0.0.1");
    let named = game.url.replace("127.0.0.1", "game.test");
    let proxy = dns.proxy("udp://:0", &named, "health: {probe: quake3, every: 300ms}");
    await_servers(&proxy, "up", json!([true]));
    dns.fall_silent();
    let asked = dns.questions().len();
    eventually("the proxy has asked in vain", || dns.questions().len() > asked);
    // Only a probe that has been given the last address can find this out.
    game.hangs.store(true, Relaxed);
    let servers = await_servers(&proxy, "up", json!([false]));
    assert_eq!(servers[0]["probe"]["error"], "no answer within 300ms");
}

#[test]
fn an_answer_from_another_port_counts_if_reply_from_allows_it() {
    each([("reply_from: server", true), ("", false)], |(more, is_up)| {
        let [front, back] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let [listed, sender] = [&front, &back].map(|it| it.local_addr().unwrap());
        front.set_read_timeout(Some(PATIENCE)).unwrap();
        thread::spawn(move || {
            while let Ok((_, prober)) = front.recv_from(&mut [0; 64]) {
                back.send_to(INFO, prober).unwrap();
            }
        });
        let more = format!("health: {{probe: quake3, every: 300ms}}\n{more}");
        let proxy = Proxy::route("udp://:0", &format!("udp://{listed}"), &more);
        let error = format!("an answer came from {sender}, which is not in `reply_from`");
        let wanted = json!([is_up, (!is_up).then_some(error)]);
        proxy.api().until("servers", |answer| {
            let server = &answer["servers"][0];
            json!([server["up"], server["probe"]["error"]]) == wanted
        });
    });
}
