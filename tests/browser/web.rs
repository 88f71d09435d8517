//! The files that a WebSocket port serves.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::time::Duration;

use crate::support::*;

const FILES: &[(&str, &str)] = &[
    ("secret.txt", "outside"),
    ("public/index.html", "<p>home"),
    ("public/game.WASM", "0123456789"),
    ("public/game.js", ""),
    ("public/game.data", "pak"),
    ("public/maps/index.html", "<p>maps"),
    ("public/maps/the déck.bsp", "deck"),
    ("public/.env", "hidden"),
    ("public/.git/config", "hidden"),
];

fn serving(path: &str, more: &str) -> Proxy {
    Proxy::run(&Proxy::config(&format!("ws://:0{path}"), "udp://127.0.0.1:9", more), FILES)
}

fn ask(proxy: &Proxy, request: &str, headers: &str) -> Answer {
    http(proxy.address(), &format!("{request} HTTP/1.1\r\nHost: x\r\n{headers}\r\n"))
}

#[test]
fn files_are_served_under_the_listeners_path_with_their_types() {
    let proxy = serving("/play", "web: public");
    for (path, kind, body) in [
        ("/play/?ticket=x", "text/html", "<p>home"),
        ("/play/game.WASM", "application/wasm", "0123456789"),
        ("/play/game.js", "text/javascript", ""),
        ("/play/game.data", "application/octet-stream", "pak"),
        ("/play/maps/", "text/html", "<p>maps"),
        ("/play/maps/the%20d%C3%A9ck.bsp", "application/octet-stream", "deck"),
    ] {
        let answer = get(proxy.address(), path);
        assert_eq!(
            (answer.status, answer.header("content-type"), &*answer.body),
            (200, Some(kind), body)
        );
        assert_eq!(answer.header("cross-origin-opener-policy"), None);
    }
    for (path, to) in [("/play?a=1", "./play/?a=1"), ("/play/maps", "./maps/")] {
        assert_eq!(get(proxy.address(), path).header("location"), Some(to));
    }
    let head = ask(&proxy, "HEAD /play/game.WASM", "");
    assert_eq!((head.header("content-length"), &*head.body), (Some("10"), ""));
    assert_eq!(ask(&proxy, "PUT /play/game.js", "").status, 426);
    assert_eq!(proxy.metric("sessions_total"), 0);
}

#[test]
fn nothing_outside_the_folder_or_hidden_in_it_is_served() {
    let proxy = serving("", "web: public");
    let public = proxy.folder.path().join("public");
    symlink("../secret.txt", public.join("out.txt")).unwrap();
    symlink("..", public.join("up")).unwrap();
    symlink("game.data", public.join("in.data")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(public.join("socket")).unwrap();
    let absolute = format!("/{}", proxy.folder.path().join("secret.txt").display());
    for path in [
        "/../secret.txt",
        "/%2e%2e/secret.txt",
        "/maps%2f..%2f..%2fsecret.txt",
        "/..%5csecret.txt",
        &absolute,
        "/out.txt",
        "/up/secret.txt",
        "/up",
        "/.env",
        "/.git/config",
        "/game.js%00",
        "/%ff",
        "/socket",
        "/none",
    ] {
        assert_eq!(get(proxy.address(), path).status, 404, "{path}");
    }
    assert_eq!(get(proxy.address(), "/in.data").body, "pak");
}

#[test]
fn ranges_and_caches_go_by_the_files_tag() {
    let proxy = serving("", "web: {dir: public, isolated: true}");
    let with = |headers: &str| ask(&proxy, "GET /game.WASM", &format!("{headers}\r\n"));
    let part = with("Range: bytes=2-4");
    assert_eq!(
        (part.status, part.header("content-range"), &*part.body),
        (206, Some("bytes 2-4/10"), "234")
    );
    assert_eq!(part.header("cross-origin-opener-policy"), Some("same-origin"));
    assert_eq!(part.header("cross-origin-embedder-policy"), Some("require-corp"));
    let beyond = with("Range: bytes=10-");
    assert_eq!((beyond.status, beyond.header("content-range")), (416, Some("bytes */10")));

    let tag = part.header("etag").unwrap();
    let (cached, rest) =
        (format!("If-None-Match: W/{tag}"), format!("Range: bytes=8-\r\nIf-Range: {tag}"));
    assert_eq!((with(&cached).status, &*with(&rest).body), (304, "89"));
    proxy.folder.write("public/game.WASM", "a newer build");
    assert_eq!([with(&cached).body, with(&rest).body], ["a newer build"; 2]);
}

#[test]
fn a_download_lasts_while_it_makes_progress_and_no_longer() {
    let proxy = serving("", "web: public\nlimits: {handshake: 2s}");
    let data = noise(1, 48 << 20);
    std::fs::write(proxy.folder.path().join("public/big.pak"), &data).unwrap();
    let [mut stalled, mut steady] = [(); 2].map(|()| {
        let mut stream = TcpStream::connect(proxy.address()).unwrap();
        stream.write_all(b"GET /big.pak HTTP/1.1\r\nHost: x\r\n\r\n").unwrap();
        stream
    });
    let mut got = Vec::new();
    while (&mut steady).take(1 << 20).read_to_end(&mut got).unwrap() > 0 {
        std::thread::sleep(Duration::from_millis(60));
    }
    assert!(got.ends_with(&data));
    proxy.await_metric("sessions_refused_total reason=handshake_timeout", 1);
    assert!(stalled.read_to_end(&mut Vec::new()).unwrap() < data.len());
}

#[test]
fn the_script_is_served_without_web_and_nothing_is_to_a_denied_address() {
    let script = get(serving("/play", "").address(), "/play/tollbridge.js?ticket=x");
    assert_eq!(
        (script.status, script.header("cross-origin-resource-policy")),
        (200, Some("cross-origin"))
    );
    assert!(script.body.contains("WebSocket"));
    let closed = serving("", "web: public\nclients: {deny: 127.0.0.1}");
    assert_eq!(["/", "/tollbridge.js"].map(|path| get(closed.address(), path).status), [403; 2]);
}

#[test]
fn a_missing_folder_is_named() {
    let arguments = ["relay", "ws://:0", "udp://127.0.0.1:9", "--web", "pubic"];
    let exit = finish(&mut tollbridge(&Folder::with(FILES), &arguments));
    assert!(exit.code == 1 && exit.stderr.contains("there is no `pubic`"), "{}", exit.stderr);
}
