//! What an operator sees of rooms, in the admin API and its commands.

use std::net::{Ipv4Addr, SocketAddrV4};

use bstr::ByteSlice;
use serde_json::{Value, json};

use super::member::{EVERYONE, Member, PORT, start};
use crate::browser::page::{Page, SECRET};
use crate::support::*;

const ROOM_SECRET: &str = "00112233445566778899aabbccddeeff";

/// Joins with a resume key, and with `query` added to its URL.
fn join(proxy: &Proxy, secret: &str, query: &str) -> Member {
    let mut page =
        Page(Dial::to(&format!("ws://{}/?tollbridge=2&{query}", proxy.address())).connect());
    page.hello(1, &format!("{:032}", proxy.metric("sessions_total")));
    page.frame(14, 1, &[&Ipv4Addr::UNSPECIFIED.octets(), secret.as_bytes()].concat());
    Member::admitted(page)
}

fn run(proxy: &Proxy, line: &str) -> Exit {
    let words: Vec<_> = line.split(' ').collect();
    finish(tollbridge(&proxy.folder, &words).env("TOLLBRIDGE_ADMIN", proxy.admin().to_string()))
}

fn id(member: &Member) -> String {
    member.room["id"].as_str().unwrap().into()
}

#[test]
fn rooms_are_listed_with_their_members() {
    let script = "function on_connect(session) session:tag('name', session.query.name) end";
    let proxy =
        Proxy::run(&Proxy::config("ws://:0", "lan", "scripts: a.lua"), &[("a.lua", script)]);
    let api = proxy.api();
    assert_eq!(run(&proxy, "rooms").stdout, "no room matches\n");
    let [ann, bob, cy] = [("a", "Ann"), ("a", "Bob"), ("b", "Cy")]
        .map(|(secret, name)| join(&proxy, secret, &format!("name={name}")));
    let member = |it: &Member, nth, name, away| {
        let (client, ports) = (it.page.0.local(), json!({"udp": [PORT], "tcp": [PORT]}));
        json!({
            "address": it.ip, "session": proxy.id(nth), "client": client, "name": name,
            "ports": ports, "away": away,
        })
    };
    let members = [member(&ann, 1, "Ann", false), member(&bob, 2, "Bob", true)];
    let subnet = format!("{}/24", ann.neighbour(0, 0).ip());
    let room = json!({"route": "game", "id": id(&ann), "subnet": subnet, "members": members});
    drop(bob);
    let wanted = json!({"total": 1, "rooms": [room]});
    api.until(&format!("rooms?room={}", id(&ann)), |it| *it == wanted);

    let mut ids = [id(&ann), id(&cy)];
    ids.sort();
    for (offset, id) in ids.iter().enumerate() {
        let page = api.get(&format!("rooms?route=game&limit=1&offset={offset}"));
        assert_eq!(page["rooms"].as_array().unwrap().len(), 1);
        assert_eq!((&page["total"], &page["rooms"][0]["id"]), (&json!(2), &json!(id)));
    }
    assert_eq!(api.get("rooms?route=other"), json!({"total": 0, "rooms": []}));
    api.ask("GET rooms?limit=101").expect_error(400, "from 0 to 100");
    api.ask("DELETE rooms").expect_error(405, "GET");

    let table = run(&proxy, &format!("rooms {}", id(&cy))).stdout;
    let (session, client) = (proxy.id(3), cy.page.0.local());
    let row = format!("game {} {} {session} {client} live 7777/udp,7777/tcp Cy", id(&cy), cy.ip);
    assert!(table.split_once('\n').unwrap().1.split_whitespace().eq(row.split(' ')), "{table}");
    assert!(run(&proxy, "rooms --limit 1").stdout.contains("and 1 more; --offset 1"));
    let refused = run(&proxy, &format!("rooms {ROOM_SECRET}"));
    assert!(refused.code == 1 && refused.stderr.contains("not the secret"), "{refused:?}");
}

#[test]
fn sessions_are_found_by_their_room_even_once_it_has_gone() {
    let proxy = start("");
    let api = proxy.api();
    let [mut ann, mut bob, cy] = ["a", "a", "b"].map(|secret| Member::join(&proxy, secret));
    ann.connect_to(2, &mut bob);
    ann.send(PORT, bob.at(PORT), "hello");
    let session = api.until("sessions/1", |it| it["packets"]["client"] == 1);
    assert_eq!(session["server"], Value::Null);
    let stream = api.until("sessions/4", |it| it["server"] == json!(bob.at(PORT)));
    assert_eq!((&stream["room"], &stream["room_ip"]), (&json!(id(&ann)), &json!(ann.ip)));
    let table = run(&proxy, &format!("sessions --room {}", id(&cy))).stdout;
    assert_eq!(table.matches("room ").count(), 1);
    assert!(table.contains(&format!("room {} as {}", id(&cy), cy.ip)), "{table}");

    for nth in 1..=3 {
        api.ask(&format!("DELETE sessions/{nth}"));
    }
    api.until("rooms", |it| it["total"] == 0);
    api.until("sessions", |it| it["total"] == 0);
    assert_eq!(api.ids(&format!("state=closed&room={}", id(&ann))), [4, 2, 1]);
    assert_eq!(api.ids(&format!("state=closed&search={}", id(&cy))), [3]);
    assert_eq!(api.ids(&format!("state=closed&search={}", cy.ip)), [3]);
    assert_eq!(api.get("sessions/2")["room_ip"], json!(bob.ip));
    api.ask("GET sessions?room=12").expect_error(400, "16 hex digits");
}

#[test]
fn a_watch_shows_both_ends_and_reads_a_host_as_a_server() {
    each(["", "decoder: quake3"], |more| {
        let proxy = start(more);
        let api = proxy.api();
        let [mut host, guest] = ["a"; 2].map(|secret| Member::join(&proxy, secret));
        api.until("sessions/1/packets", |_| true);
        host.send(PORT, guest.at(5), b"\xff\xff\xff\xffinfoResponse\n\\hostname\\party");
        host.send(6, SocketAddrV4::new(EVERYONE, 27_960), b"\xff\xff\xff\xffgetinfo xxx");
        let watched = api.until("sessions/1/packets", |it| it["next"] == 2);
        let seen = [0, 1].map(|index| {
            let it = &watched["packets"][index];
            json!([
                it["room_port"],
                it["server"],
                it["decoded"]["messages"][0]["name"],
                it["error"]
            ])
        });
        assert_eq!(seen[0], json!([PORT, guest.at(5), "infoResponse", null]));
        assert_eq!(seen[1], json!([6, "255.255.255.255:27960", "getinfo", null]));
        let line = run(&proxy, &format!("packets {} --limit 1", proxy.id(1))).stdout;
        assert!(line.contains(&format!(":{PORT} > {}  quake3", guest.at(5))), "{line}");
    });
}

#[test]
fn a_members_capture_has_its_own_packets_and_no_secret_from_its_ticket() {
    let proxy = start(&format!("capture: {{dir: kept}}\ntickets: {{secret: '{SECRET}'}}"));
    let api = proxy.api();
    let [mut ann, mut bob, mut cy] = [ROOM_SECRET, ROOM_SECRET, "lobby"].map(|room| {
        let mut command =
            tollbridge(&proxy.folder, &["ticket", "--claim", &format!("room={room}")]);
        let ticket = finish(command.env("TOLLBRIDGE_TICKET_SECRET", SECRET)).stdout;
        join(&proxy, "ignored", &format!("ticket={}", ticket.trim()))
    });
    ann.send(5, bob.at(PORT), "from Ann");
    bob.expect(PORT, ann.at(5), "from Ann");
    bob.send(PORT, ann.at(5), "from Bob");
    ann.expect(5, bob.at(PORT), "from Bob");
    cy.send(PORT, cy.at(6), "to myself");
    cy.expect(6, cy.at(PORT), "to myself");

    let capture = api.download("sessions/1/capture");
    let found = ["from Ann", "from Bob", ROOM_SECRET].map(|text| capture.contains_str(text));
    assert_eq!(found, [true, false, false]);
    assert!(api.download("sessions/3/capture").contains_str("lobby"));
    std::fs::write(proxy.folder.path().join("ann.pcapng"), capture).unwrap();
    let shown = finish(&mut tollbridge(&proxy.folder, &["inspect", "ann.pcapng"])).stdout;
    assert!([ann.at(5), bob.at(PORT)].iter().all(|it| shown.contains(&it.to_string())), "{shown}");

    assert_eq!(api.get("sessions/1")["query"]["ticket"], "***");
    let answers = ["rooms", "sessions", "sessions/1"].map(|path| api.get(path));
    let everything = format!("{answers:?} {:?} {}", proxy.log(), proxy.metrics());
    assert!(!everything.contains(ROOM_SECRET), "{everything}");
}
