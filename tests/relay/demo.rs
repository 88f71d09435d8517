//! `tollbridge demo`: its page, and its filter between a player and the game's server.

use std::time::Instant;

use crate::support::*;

const SNAPSHOT: u8 = 129;
const CHAT: u8 = 130;
const NOTICE: u8 = 135;

fn start() -> Proxy {
    let folder = Folder::with(&[]);
    Proxy::start(&mut tollbridge(&folder, &["demo", "--listen", "127.0.0.1:0"]), folder)
}

fn join(demo: &Proxy) -> Peer {
    let mut player = demo.client();
    player.send(b"\0\0\x01\x03Ada");
    player
}

/// Reads messages with this id until `find` makes something of one's fields.
fn watch<T>(player: &mut Peer, id: u8, find: impl Fn(&[u8]) -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        assert!(started.elapsed() < PATIENCE, "no such message came");
        let packet = player.receive();
        if let Some(found) = (packet[2] == id).then(|| find(&packet[3..])).flatten() {
            return found;
        }
    }
}

/// The speed that the server has for the receiver's ship.
fn own_speed(snapshot: &[u8]) -> u8 {
    let (you, mut ships) = (snapshot[0], &snapshot[2..]);
    while ships[0] != you {
        ships = &ships[10 + usize::from(ships[9])..];
    }
    ships[6]
}

#[test]
fn the_demo_prints_its_address_serves_its_page_and_stops_on_ctrl_c() {
    let mut demo = start();
    let address = demo.address();
    eventually("the address is printed", || demo.stdout().contains(&format!("http://{address}/")));
    for (path, kind) in
        [("/", "text/html"), ("/main.js", "text/javascript"), ("/filter.lua", "text/plain")]
    {
        let page = get(address, path);
        assert!(
            page.status == 200 && page.header("Content-Type").unwrap().starts_with(kind),
            "{path}"
        );
    }
    eventually("phones are mentioned", || demo.stdout().contains("--listen 0.0.0.0:8080"));
    assert!(get(address, "/").body.contains("<canvas"));
    assert_eq!(get(address, "/../Cargo.toml").status, 404);

    let _player = Dial::to(&demo.url()).header("Origin", &format!("http://{address}")).connect();
    demo.signal(Signal::INT);
    assert_eq!(demo.wait(), 0);
}

#[test]
fn the_filter_clamps_a_speed_cheat() {
    let demo = start();
    let mut player = join(&demo);
    player.send([1, 0, 2, 200, 0, 0, 1, 0]);
    assert_eq!(
        watch(&mut player, SNAPSHOT, |it| Some(own_speed(it)).filter(|&speed| speed > 0)),
        9
    );
    drop(player);
    demo.await_log("127.0.0.1 left; clamped: 1");
}

#[test]
fn the_filter_catches_the_cheating_bot() {
    let demo = start();
    let mallory = |snapshot: &[u8]| {
        let name = snapshot.windows(8).position(|it| it == b"\x07Mallory")?;
        Some(snapshot[name - 3]).filter(|&speed| speed > 0)
    };
    assert_eq!(watch(&mut join(&demo), SNAPSHOT, mallory), 9);
    eventually("a flood is dropped", || demo.metric("dropped_packets_total reason=chat_flood") > 0);
}

#[test]
fn the_filter_masks_chat() {
    let demo = start();
    let mut player = join(&demo);
    player.send(b"\x01\0\x03\x08you NooB");
    let said = watch(&mut player, CHAT, |it| it[1..].strip_prefix(b"\x03Ada").map(Vec::from));
    assert_eq!(said, b"\x08you ****");
}

#[test]
fn the_filter_tells_a_player_what_it_changed_and_nothing_else() {
    let demo = start();
    let mut player = join(&demo);
    let notice = |player: &mut Peer| {
        watch(player, NOTICE, |it| {
            let (rule, text) = it[1..].split_at(it[0].into());
            Some(format!("{}: {}", rule.escape_ascii(), text[1..].escape_ascii()))
        })
    };
    player.send([1, 0, 2, 9, 0, 0, 1, 0]);
    player.send(b"\x02\0\x03\x04****");
    player.send([3, 0, 2, 200, 0, 0, 1, 0]);
    assert_eq!(notice(&mut player), "speed: Speed hack blocked: 200 cut to 9.");
    player.send(b"\x04\0\x03\x04noob");
    assert_eq!(notice(&mut player), "insult: An insult was masked.");
    (5..15).for_each(|seq| player.send([seq, 0, 3, 1, b'a']));
    assert_eq!(notice(&mut player), "chat_flood: Too fast: one line a second.");
}

#[test]
fn the_filter_drops_what_is_malformed() {
    let demo = start();
    let mut player = join(&demo);
    for packet in [&b""[..], b"\0\0\x63", b"\0\0\x02\x01", b"\0\0\x03\x09short"] {
        player.send(packet);
    }
    demo.await_metric("dropped_packets_total route=demo reason=malformed", 4);
    assert_eq!(demo.metric("script_errors_total"), 0);
}

#[test]
fn the_inspector_is_shown_the_cheat_as_it_was_sent() {
    let demo = start();
    let api = demo.api();
    let found = api.until("sessions?tag=cheat=speed", |it| it["total"] == 1);
    assert_eq!(found["sessions"][0]["tags"]["name"], "Mallory");
    api.until(&format!("sessions/{}/packets", found["sessions"][0]["id"]), |it| {
        let mut packets = it["packets"].as_array().unwrap().iter();
        packets.any(|it| {
            it["replaced"] == true && it["decoded"]["messages"][0]["fields"]["speed"] == 60
        })
    });
}

/// The demo with this admin address and `TOLLBRIDGE_ADMIN_TOKEN`, and the token in its link.
fn start_with(admin: &str, chosen: &str) -> (Proxy, Option<String>) {
    let folder = Folder::with(&[]);
    let mut command = tollbridge(&folder, &["demo", "--listen", "127.0.0.1:0", "--admin", admin]);
    let demo = Proxy::start(command.env("TOLLBRIDGE_ADMIN_TOKEN", chosen), folder);
    eventually("all is printed", || demo.stdout().contains("Ctrl-C"));
    let link = format!("http://127.0.0.1:{}/#token=", demo.admin().port());
    let token = demo.stdout().lines().find_map(|line| Some(line.split_once(&link)?.1.into()));
    (demo, token)
}

fn status_with(demo: &Proxy, token: &str) -> u16 {
    let mut api = demo.api().with(&format!("Authorization: Bearer {token}"));
    api.address.set_ip([127, 0, 0, 1].into());
    api.ask("GET routes").status
}

#[test]
fn an_open_admin_port_gets_a_token_that_only_the_inspectors_link_has() {
    let (demo, token) = start_with("0.0.0.0:0", "");
    let token = token.unwrap();
    assert_eq!([&*token, "guess"].map(|it| status_with(&demo, it)), [200, 401]);
    assert_ne!(start_with("0.0.0.0:0", "").1.unwrap(), token);

    demo.signal(Signal::HUP);
    demo.await_log("reloaded");
    assert_eq!(status_with(&demo, &token), 200);

    assert_eq!(demo.stdout().matches(&token).count(), 1);
    assert!(demo.log().iter().all(|line| !line.to_string().contains(&token)));
    for path in ["/", "/main.js", "/tollbridge.js"] {
        assert!(!get(demo.address(), path).body.contains(&token), "{path}");
    }
}

#[test]
fn no_token_is_made_on_loopback_or_when_one_is_chosen() {
    let (demo, token) = start_with("127.0.0.1:0", "");
    assert_eq!((token, demo.api().ask("GET routes").status), (None, 200));

    let (demo, token) = start_with("0.0.0.0:0", "sesame");
    assert_eq!((token, status_with(&demo, "sesame")), (None, 200));
    assert!(!demo.stdout().contains("sesame"));
}

#[test]
fn the_demo_runs_with_nowhere_to_write() {
    let folder = Folder::with(&[]);
    let mut command = tollbridge(&folder, &["demo", "--listen", "127.0.0.1:0"]);
    let demo = Proxy::start(command.env("TMPDIR", folder.path().join("missing")), folder);
    watch(&mut join(&demo), SNAPSHOT, |_| Some(()));
    assert!(demo.api().get("routes")["routes"][0]["capture"].is_null());
}
