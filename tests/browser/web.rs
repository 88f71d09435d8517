//! The files that a WebSocket port serves.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use super::forwarded::WHO;
use super::http_client::HttpClient;
use super::secure;
use crate::support::*;

const GZIP: &str = "Accept-Encoding: gzip, deflate";
const BROTLI: &str = "Accept-Encoding: gzip, deflate, br, zstd";
/// More than the kernel buffers for a client that does not read.
const BIG: u64 = 32 << 20;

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

fn put(proxy: &Proxy, name: &str, bytes: &[u8]) -> PathBuf {
    let path = proxy.folder.path().join("public").join(name);
    fs::write(&path, bytes).unwrap();
    path
}

fn put_big(proxy: &Proxy) {
    File::create(put(proxy, "big.pak", b"")).unwrap().set_len(BIG).unwrap();
}

/// It compresses, and is several chunks long.
fn code() -> Vec<u8> {
    (0..20_000).flat_map(|line| format!("call function_{line}\n").into_bytes()).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn brotli(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = brotli::CompressorWriter::new(Vec::new(), 4096, 1, 22);
    encoder.write_all(bytes).unwrap();
    encoder.into_inner()
}

/// With one worker and 256 descriptors, it has room for 32 handshakes and 8 downloads.
fn cramped(server: &Server) -> Proxy {
    let folder = Folder::with(FILES);
    let route = Proxy::config(
        "ws://:0",
        &server.url,
        "web: public\nlimits: {handshake: 10m}\ntrusted_proxies: 127.0.0.1",
    );
    folder.write("config.yaml", &format!("{route}workers: 1\nadmin: {{listen: 127.0.0.1:0}}"));
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 256 && exec "$0" run config.yaml "$@""#]);
    command.arg(env!("CARGO_BIN_EXE_tollbridge")).current_dir(folder.path());
    let proxy = Proxy::start(&mut command, folder);
    put_big(&proxy);
    proxy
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
fn no_path_climbs_out_of_the_folder_or_names_what_is_hidden() {
    let proxy = serving("", "web: public");
    let public = proxy.folder.path().join("public");
    symlink("maps", public.join("link")).unwrap();
    let absolute = format!("/{}", proxy.folder.path().join("secret.txt").display());
    for path in [
        "/../secret.txt",
        "/%2e%2e/secret.txt",
        "/maps%2f..%2f..%2fsecret.txt",
        "/..%5csecret.txt",
        &absolute,
        "/link/../../secret.txt",
        "/%2eenv",
        "/game.js/",
        &format!("/{}", "long".repeat(100)),
        "/.env",
        "/.git/config",
        "/game.js%00",
        "/%ff",
        "/none",
    ] {
        assert_eq!(get(proxy.address(), path).status, 404, "{path}");
    }
    assert!(!proxy.log().iter().any(|line| line["level"] == "WARN"));
}

#[test]
fn the_operators_links_are_followed() {
    let proxy = serving("", "web: public");
    let public = proxy.folder.path().join("public");
    proxy.folder.write(".q3a/baseq3/pak0.pk3", "pak0");
    proxy.folder.write(".q3a/baseq3/.key", "hidden");
    symlink("../.q3a/baseq3/pak0.pk3", public.join("pak0.pk3")).unwrap();
    symlink(proxy.folder.path().join(".q3a/baseq3"), public.join("base")).unwrap();
    for path in ["/pak0.pk3", "/base/pak0.pk3"] {
        assert_eq!(get(proxy.address(), path).body, "pak0");
    }
    assert_eq!(get(proxy.address(), "/base/.key").status, 404);
}

#[test]
fn a_file_that_cannot_be_served_is_named_in_the_log_at_a_bounded_rate() {
    let proxy = serving("", "web: public");
    let public = proxy.folder.path().join("public");
    symlink("/moved/away", public.join("base")).unwrap();
    assert!(Command::new("mkfifo").arg(public.join("pipe")).status().unwrap().success());
    let ancient = File::create(public.join("ancient")).unwrap();
    ancient.set_modified(SystemTime::UNIX_EPOCH - Duration::from_secs(9)).unwrap();
    for (name, why) in
        [("base/pak0.pk3", "/moved/away"), ("pipe", "not a regular file"), ("ancient", "1970")]
    {
        assert_eq!(get(proxy.address(), &format!("/{name}")).status, 404);
        assert!(proxy.await_log(why).to_string().contains(name));
    }
    (0..50).for_each(|_| assert_eq!(get(proxy.address(), "/pipe").status, 404));
    assert!(proxy.log().iter().filter(|line| line["level"] == "WARN").count() < 25);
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
    for range in ["bytes=-30", "bytes=5-4", "bytes=0-1,4-5", "lines=0-1", "bytes=-0"] {
        assert_eq!(with(&format!("Range: {range}")).body, "0123456789", "{range}");
    }
    assert_eq!(with("Range: bytes=7-18446744073709551615").body, "789");
    assert_eq!(ask(&proxy, "GET /game.js", "Range: bytes=0-\r\n").status, 200);
    assert_eq!(part.header("cache-control"), Some("no-cache"));

    let tag = part.header("etag").unwrap();
    let (cached, rest) =
        (format!("If-None-Match: W/{tag}"), format!("Range: bytes=8-\r\nIf-Range: {tag}"));
    assert_eq!((with(&cached).status, &*with(&rest).body), (304, "89"));
    proxy.folder.write("public/game.WASM", "a newer build");
    assert_eq!([with(&cached).body, with(&rest).body], ["a newer build"; 2]);
}

#[test]
fn what_compresses_is_compressed_for_a_client_that_accepts_it() {
    let proxy = serving("", "web: public");
    let mut client = HttpClient::connect(proxy.address());
    let mut random = fastrand::Rng::with_seed(1);
    let (code, packed) = (code(), Vec::from_iter((0..200_000).map(|_| random.u8(..))));
    for (name, bytes, coding) in [
        ("a.wasm", &code, Some("gzip")),
        ("a.html", &code, Some("gzip")),
        ("a.data", &code, Some("gzip")),
        ("packed.data", &packed, None),
        ("a.pk3", &code, None),
        ("a.png", &code, None),
        ("a.ogg", &code, None),
    ] {
        put(&proxy, name, bytes);
        let reply = client.ask(&format!("GET /{name}"), &[BROTLI]);
        assert_eq!(reply.header("content-encoding"), coding, "{name}");
        assert_eq!(reply.header("content-length").is_none(), coding.is_some(), "{name}");
        assert_eq!(reply.header("vary"), Some("accept-encoding"));
        assert!(reply.decoded() == *bytes, "{name}");
    }
    for refusal in ["identity", "gzip;q=0", "*, GZIP; q=0.0", "br"] {
        let reply = client.ask("GET /a.wasm", &[&format!("Accept-Encoding: {refusal}")]);
        assert!(reply.body == code, "{refusal}");
    }
    let [plain, small] = [&[][..], &[GZIP]].map(|it| client.ask("GET /tollbridge.js", it));
    assert!(small.body.len() < plain.body.len() / 2 && small.decoded() == plain.body);
    assert_eq!(plain.header("vary"), Some("accept-encoding"));
}

#[test]
fn a_compressed_file_has_a_weak_tag_and_its_ranges_are_of_the_file_itself() {
    let proxy = serving("", "web: public");
    let mut client = HttpClient::connect(proxy.address());
    put(&proxy, "a.wasm", &code());
    let (whole, head) = (client.ask("GET /a.wasm", &[GZIP]), client.ask("HEAD /a.wasm", &[GZIP]));
    for name in ["etag", "content-encoding", "content-length", "content-type", "accept-ranges"] {
        assert_eq!(head.header(name), whole.header(name), "{name}");
    }
    let tag = whole.header("etag").unwrap();
    assert!(tag.starts_with("W/"));
    let cached = client.ask("GET /a.wasm", &[GZIP, &format!("If-None-Match: {tag}")]);
    assert_eq!(
        (cached.status, cached.header("etag"), cached.header("vary")),
        (304, Some(tag), Some("accept-encoding"))
    );
    let part = client.ask("GET /a.wasm", &[GZIP, "Range: bytes=0-3"]);
    assert_eq!((part.status, &*part.body), (206, &b"call"[..]));
    let resumed =
        client.ask("GET /a.wasm", &[GZIP, "Range: bytes=9-", &format!("If-Range: {tag}")]);
    assert!(resumed.status == 200 && resumed.decoded() == code());
}

#[test]
fn a_compressed_copy_is_used_unless_it_is_older_than_the_file() {
    let proxy = serving("", "web: public");
    let mut client = HttpClient::connect(proxy.address());
    let original = put(&proxy, "a.wasm", b"build");
    let copies = [("br", BROTLI, brotli(b"build")), ("gzip", GZIP, gzip(b"build"))];
    put(&proxy, "a.wasm.br", &copies[0].2);
    put(&proxy, "a.wasm.gz", &copies[1].2);
    for (coding, accepted, bytes) in &copies {
        let reply = client.ask("GET /a.wasm", &[accepted]);
        assert_eq!(
            ["content-encoding", "content-type", "content-length"].map(|it| reply.header(it)),
            [Some(*coding), Some("application/wasm"), None]
        );
        assert_eq!(reply.body, *bytes);
    }
    assert_eq!(client.ask("GET /a.wasm", &[]).body, b"build");
    let later = SystemTime::now() + Duration::from_secs(5);
    File::open(original).unwrap().set_modified(later).unwrap();
    assert_eq!(client.ask("GET /a.wasm", &[BROTLI]).body, b"build");
}

#[test]
fn an_export_that_is_asked_for_by_its_compressed_name_loads_in_any_client() {
    let proxy = serving("", "web: public");
    let (mut client, code) = (HttpClient::connect(proxy.address()), code());
    let stored = brotli(&code);
    put(&proxy, "a.wasm.br", &stored);
    put(&proxy, "a.js.gz", &gzip(&code));
    for (name, accepted, coding, kind) in [
        ("a.wasm.br", &[BROTLI][..], Some("br"), "application/wasm"),
        ("a.wasm.br", &[GZIP], Some("gzip"), "application/wasm"),
        ("a.wasm.br", &[], None, "application/wasm"),
        ("a.js.gz", &[BROTLI], Some("gzip"), "text/javascript"),
        ("a.js.gz", &[], None, "text/javascript"),
    ] {
        let reply = client.ask(&format!("GET /{name}"), accepted);
        assert_eq!(reply.header("content-encoding"), coding, "{name} {accepted:?}");
        assert_eq!(reply.header("content-type"), Some(kind));
        assert!(reply.decoded() == code, "{name} {accepted:?}");
    }
    let head = client.ask("HEAD /a.wasm.br", &[BROTLI]);
    assert_eq!(head.header("content-length"), Some(&*stored.len().to_string()));
    let head = client.ask("HEAD /a.wasm.br", &[GZIP]);
    assert_eq!((head.status, head.header("content-length")), (200, None));

    put(&proxy, "source.tar.gz", &gzip(&code));
    let archive = client.ask("GET /source.tar.gz", &[BROTLI]);
    assert!(archive.header("content-encoding").is_none() && archive.body == gzip(&code));

    put(&proxy, "cut.wasm.br", &stored[..stored.len() / 2]);
    client.send("GET /cut.wasm.br HTTP/1.1\r\nHost: x\r\n\r\n");
    assert!(client.bytes_until_closed() < code.len() as u64);
    proxy.await_log("cut.wasm.br");
}

#[test]
fn one_connection_of_a_front_end_serves_several_clients_and_then_a_websocket() {
    let server = Server::echo(Transport::Udp);
    let more =
        "web: public\nscripts: who.lua\ntrusted_proxies: 127.0.0.1\nclients: {deny: 192.0.2.9}";
    let files = [FILES, &[("who.lua", WHO)]].concat();
    let proxy = Proxy::run(&Proxy::config("ws://:0", &server.url, more), &files);
    let [mut front, mut other] = [(); 2].map(|()| HttpClient::connect(proxy.address()));
    for client in [&mut front, &mut other] {
        assert_eq!(client.ask("GET /", &["X-Forwarded-For: 192.0.2.1"]).body, b"<p>home");
        assert_eq!(client.ask("GET /none", &["X-Forwarded-For: 192.0.2.2"]).status, 404);
    }
    assert_eq!(other.ask("GET /", &["X-Forwarded-For: 192.0.2.9"]).status, 403);

    let mut upgrade =
        tungstenite::client::IntoClientRequest::into_client_request(proxy.url()).unwrap();
    upgrade.headers_mut().insert("x-forwarded-for", "192.0.2.3".parse().unwrap());
    let (mut socket, _) = tungstenite::client(upgrade, front.0.into_inner()).unwrap();
    socket.send(b"who"[..].into()).unwrap();
    assert!(socket.read().unwrap().into_data().starts_with(b"192.0.2.3 "));
}

#[test]
fn a_tls_connection_serves_downloads_and_then_a_websocket() {
    let server = Server::echo(Transport::Udp);
    let proxy = secure::route("wss://127.0.0.1:0", &server.url, "web: .");
    let data = noise(1, 3 << 20);
    fs::write(proxy.folder.path().join("a.pk3"), &data).unwrap();
    let stream = secure::handshake(proxy.address(), "127.0.0.1").unwrap();
    let mut client = HttpClient(BufReader::new(stream));
    (0..2).for_each(|_| assert!(client.ask("GET /a.pk3", &[]).body == data));
    let (mut socket, _) = tungstenite::client(proxy.url(), client.0.into_inner()).unwrap();
    socket.send(b"ping"[..].into()).unwrap();
    assert_eq!(socket.read().unwrap().into_data(), b"ping"[..]);
}

#[test]
fn requests_may_be_pipelined_but_a_body_is_never_taken_for_one() {
    let proxy = serving("", "web: public");
    let request = "GET /game.data HTTP/1.1\r\nHost: x\r\n\r\n";
    for last in [
        format!("GET / HTTP/1.1\r\nHost: x\r\nContent-Length: {}\r\n\r\n", request.len()),
        "GET / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n".into(),
        "GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n".into(),
        "GET / HTTP/1.0\r\n\r\n".into(),
    ] {
        let mut client = HttpClient::connect(proxy.address());
        client.send(&format!("{request}{request}{last}{request}"));
        for body in ["pak", "pak", "<p>home"] {
            let mut reply = client.head();
            client.finish(&mut reply);
            assert_eq!(reply.body, body.as_bytes(), "{last}");
        }
        assert_eq!(client.bytes_until_closed(), 0, "{last}");
    }
}

#[test]
fn an_idle_connection_and_a_stalled_download_are_closed_but_not_counted() {
    let proxy = serving("", "web: public\nlimits: {handshake: 2s, idle: 2s}");
    put_big(&proxy);
    let is_file_open = || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", proxy.pid().as_raw_pid())).unwrap();
        descriptors.flatten().flat_map(|it| it.path().read_link()).any(|it| it.ends_with("big.pak"))
    };
    let [mut idle, mut stalled] = [(); 2].map(|()| HttpClient::connect(proxy.address()));
    assert_eq!(idle.ask("GET /", &[]).status, 200);
    assert_eq!(stalled.begin("GET /big.pak", &[]).status, 200);
    assert_eq!(idle.bytes_until_closed(), 0);
    eventually("the download is given up", || !is_file_open());
    assert!(stalled.bytes_until_closed() < BIG);
    assert_eq!(proxy.metric("sessions_refused_total"), 0);

    let mut slow = HttpClient::connect(proxy.address());
    slow.ask("GET /", &[]);
    slow.send("GET / HT");
    proxy.await_metric("sessions_refused_total reason=handshake_timeout", 1);
}

#[test]
fn a_download_outlasts_the_timeout_while_it_makes_progress() {
    let proxy = serving("", "web: public\nlimits: {handshake: 2s, idle: 2s}");
    File::create(put(&proxy, "endless.pak", b"")).unwrap().set_len(1 << 40).unwrap();
    let mut client = HttpClient::connect(proxy.address());
    client.begin("GET /endless.pak", &[]);
    let mut read = |bytes| client.0.read_exact(&mut vec![0; bytes]).unwrap();
    // A connection that began later, and says nothing, shows when the timeout has passed.
    let _silent = TcpStream::connect(proxy.address()).unwrap();
    eventually("the timeout has passed", || {
        read(1 << 20);
        proxy.metric("sessions_refused_total") == 1
    });
    read(BIG as usize);
}

#[test]
fn a_download_may_pause_for_longer_than_a_handshake() {
    let proxy = serving("", "web: public\nlimits: {handshake: 2s}");
    put_big(&proxy);
    let mut client = HttpClient::connect(proxy.address());
    let mut reply = client.begin("GET /big.pak", &[]);
    for _ in 0..2 {
        assert_eq!(HttpClient::connect(proxy.address()).bytes_until_closed(), 0);
    }
    client.finish(&mut reply);
    assert_eq!(reply.body.len() as u64, BIG);
}

#[test]
fn a_crowd_of_handshakes_does_not_cut_off_a_download() {
    let proxy = cramped(&Server::echo(Transport::Udp));
    let mut client = HttpClient::connect(proxy.address());
    let mut reply = client.begin("GET /big.pak", &[]);
    let _crowd = Vec::from_iter((0..100).map(|_| TcpStream::connect(proxy.address()).unwrap()));
    proxy.await_metric("sessions_refused_total reason=handshake_timeout", 100 - 32);
    client.finish(&mut reply);
    assert_eq!(reply.body.len() as u64, BIG);
}

#[test]
fn one_address_cannot_cut_off_the_downloads_of_another() {
    let proxy = cramped(&Server::echo(Transport::Udp));
    let begin = |address: &str| {
        let mut client = HttpClient::connect(proxy.address());
        let reply = client.begin("GET /big.pak", &[&format!("X-Forwarded-For: {address}")]);
        (client, reply)
    };
    let (mut paused, mut reply) = begin("192.0.2.1");
    let mut greedy = Vec::from_iter((0..60).map(|_| begin("192.0.2.2").0));
    assert!(greedy[0].bytes_until_closed() < BIG);
    paused.finish(&mut reply);
    assert_eq!(reply.body.len() as u64, BIG);
}

#[test]
fn idle_connections_and_stalled_downloads_are_bounded_and_keep_no_player_out() {
    let server = Server::echo(Transport::Udp);
    let proxy = cramped(&server);
    let slow_player = TcpStream::connect(proxy.address()).unwrap();
    let [mut idle, mut stalled] = ["HEAD /", "GET /big.pak"].map(|request| {
        Vec::from_iter((0..60).map(|_| {
            let mut client = HttpClient::connect(proxy.address());
            assert_eq!(client.begin(request, &[]).status, 200);
            client
        }))
    });
    assert_eq!(idle[0].bytes_until_closed(), 0);
    assert!(stalled[0].bytes_until_closed() < BIG);
    proxy.await_log("too many downloads");
    assert_eq!(get(proxy.address(), "/").body, "<p>home");
    tungstenite::client(proxy.url(), slow_player).unwrap();
    proxy.client().echo("hello");
    assert_eq!(proxy.metric("sessions_refused_total"), 0);
}

#[test]
fn a_download_outlasts_a_reload_and_the_next_request_gets_the_new_config() {
    let proxy = serving("", "web: public\nlimits: {handshake: 10m}");
    put_big(&proxy);
    let mut client = HttpClient::connect(proxy.address());
    let mut reply = client.begin("GET /big.pak", &[]);
    let config = fs::read_to_string(proxy.folder.path().join("config.yaml")).unwrap();
    proxy.folder.write("config.yaml", &config.replace("web: public", "web: public/maps"));
    proxy.await_metric("reloads_total result=success", 1);
    client.finish(&mut reply);
    assert_eq!(client.ask("GET /", &[]).body, b"<p>maps");
}

#[test]
fn shutdown_waits_for_a_download_but_not_for_an_idle_connection() {
    let route =
        Proxy::config("ws://:0", "udp://127.0.0.1:9", "web: public\nlimits: {handshake: 10m}");
    let mut proxy = Proxy::run(&format!("{route}drain: 10m"), FILES);
    put_big(&proxy);
    let [mut idle, mut busy] = [(); 2].map(|()| HttpClient::connect(proxy.address()));
    idle.ask("GET /", &[]);
    let mut reply = busy.begin("GET /big.pak", &[]);
    proxy.signal(Signal::TERM);
    proxy.await_log("shutting down");
    busy.finish(&mut reply);
    assert_eq!((reply.body.len() as u64, proxy.wait()), (BIG, 0));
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
