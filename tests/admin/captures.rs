//! Triggering, listing and downloading captures.

use std::fs;
use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use bstr::ByteSlice;
use serde_json::json;

use super::{items, join};
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

#[test]
fn a_sessions_download_has_its_packets_alone_whether_it_is_live_or_closed() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "capture: {dir: captures}");
    let (mut ann, mut bob, api) = (join(&proxy, 1, ""), join(&proxy, 1, ""), proxy.api());
    ann.echo("from Ann");
    bob.echo("from Bob");
    let live = api.download("sessions/2/capture");
    assert_eq!(["from Ann", "from Bob"].map(|text| live.find_iter(text).count()), [0, 2]);
    api.ask("DELETE sessions/2");
    assert!(api.download("sessions/2/capture").starts_with(&live));
    let name = format!(r#"filename="game-session-{}.pcapng""#, proxy.id(2));
    assert!(api.open("sessions/2/capture").0.contains(&name));

    fs::write(proxy.folder.path().join("bob.pcapng"), live).unwrap();
    let inspected = finish(&mut tollbridge(&proxy.folder, &["inspect", "bob.pcapng", "--json"]));
    assert_eq!((inspected.code, inspected.stdout.lines().count()), (0, 4), "{inspected:?}");
}

#[test]
fn a_trigger_writes_what_came_before_it() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "capture: {dir: captures, mode: triggered}");
    let (mut client, api) = (join(&proxy, 1, ""), proxy.api());
    client.echo("before");
    assert_eq!(api.get("sessions/1")["capture"], "triggered");
    api.ask("GET sessions/1/capture").expect_error(404, "triggered first");
    assert_eq!(api.ask("POST sessions/1/capture").status, 204);
    assert!(api.download("sessions/1/capture").contains_str("before"));
    api.ask("DELETE sessions/1");
    api.ask("POST sessions/1/capture").expect_error(409, "has closed");
}

#[test]
fn a_route_without_capture_says_so() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let (_client, api) = (join(&proxy, 1, ""), proxy.api());
    for method in ["GET", "POST"] {
        api.ask(&format!("{method} sessions/1/capture")).expect_error(409, "has no `capture`");
    }
    assert_eq!(api.get("captures"), json!({"captures": []}));
}

#[test]
fn only_listed_files_are_served() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "capture: {dir: captures}");
    let (_client, api, folder) = (join(&proxy, 1, ""), proxy.api(), proxy.folder.path());
    let (config, link) = (folder.join("config.yaml"), "game-20200101T000000.000Z.pcapng");
    proxy.folder.write("captures/notes.txt", "private");
    std::os::unix::fs::symlink(&config, folder.join("captures").join(link)).unwrap();

    let listed = api.until("captures", |it| !items(&it["captures"]).is_empty());
    let [file] = items(&listed["captures"]) else { panic!("{listed}") };
    let id = file["id"].as_str().unwrap();
    let body = api.download(&format!("captures/{id}"));
    assert_eq!(body, fs::read(folder.join("captures").join(id)).unwrap());
    assert!(file["route"] == "game" && body.contains_str("hello"));

    let absolute = config.display().to_string();
    for trick in ["notes.txt", link, "../config.yaml", &absolute, &format!("./{id}"), "..", "%00"] {
        for id in [trick.into(), trick.replace('/', "%2F"), format!("{id}%0D%0AX:{trick}")] {
            assert_eq!(api.ask(&format!("GET captures/{id}")).status, 404, "{id}");
        }
    }
}

#[test]
fn a_slow_download_is_not_cut_short_nor_held_in_memory_and_few_run_at_once() {
    const SIZE: u64 = 256 << 20;
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "capture: {dir: captures, keep: off}");
    let (api, id) = (proxy.api(), "game-20200101T000000.000Z.pcapng");
    fs::File::create(proxy.folder.path().join("captures").join(id)).unwrap().set_len(SIZE).unwrap();
    let (path, memory) = (format!("captures/{id}"), proxy.peak_memory());
    let [slow, _, _, _] = &mut [(); 4].map(|()| api.open(&path).1);
    api.ask(&format!("GET {path}")).expect_error(409, "4 downloads");
    for _ in 0..11 {
        slow.read_exact(&mut [0; 1024]).unwrap();
        sleep(Duration::from_secs(1));
    }
    assert_eq!(std::io::copy(slow, &mut std::io::sink()).unwrap(), SIZE - 11 * 1024);
    assert!(proxy.peak_memory() - memory < 64 << 20);
}
