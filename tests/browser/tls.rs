//! Traffic over `wss` and `tls`, on either side.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ring::digest::{Context, SHA256, digest};

use super::secure::*;
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const UNLIMITED: &str = "limits: {packets_per_second: off, bytes_per_second: off}";

fn each_secure_pairing(story: impl Fn(&Proxy, bool) + Sync) {
    let schemes = ["ws", "wss", "udp", "tcp", "tls"];
    let pairings = schemes.map(|listen| schemes.map(|upstream| [listen, upstream])).concat();
    let has = |pairing: [&str; 2], scheme| pairing.contains(&scheme);
    each(pairings.into_iter().filter(|&it| has(it, "wss") || has(it, "tls")), |pairing| {
        let (url, _server) = echo_server(pairing[1]);
        let proxy = route(&format!("{}://:0", pairing[0]), &url, UNLIMITED);
        assert!(proxy.url().starts_with(&format!("{}://", pairing[0])));
        story(&proxy, has(pairing, "udp"));
        assert_eq!(proxy.metric("dropped_packets_total"), 0);
    });
}

#[test]
fn a_thousand_numbered_packets_cross_every_pairing_in_order() {
    each_secure_pairing(|proxy, _| {
        let mut client = Client::connect(&proxy.url());
        let packet = |n: usize| [n.to_string().into_bytes(), noise(n, n)].concat();
        Vec::from_iter((0..1000).map(packet)).chunks(10).for_each(|some| client.echo_all(some));
        proxy.await_metric("packets_total", 2000);
    });
}

/// What rustls has decrypted and not handed over does not make the socket readable.
#[test]
fn many_packets_in_one_record_and_one_packet_in_many_all_arrive() {
    each_secure_pairing(|proxy, has_udp| {
        let mut client = Client::connect(&proxy.url());
        client.echo("hello");
        let count = if has_udp { 100 } else { 1000 };
        client.echo_all(&Vec::from_iter((0..count).map(|n| noise(n, 10))));
        if !has_udp {
            client.echo_all(&[noise(1, 60_000)]);
        }
    });
    let server = Server::echo(Udp);
    let proxy = route("tls://:0", &server.url, "");
    let (mut client, packet) = (Client::connect(&proxy.url()), noise(2, 300));
    for byte in [&300_u32.to_be_bytes()[..], &packet].concat() {
        client.stream().write_all(&[byte]).unwrap();
    }
    assert_eq!(client.receive(), packet);
}

#[test]
fn twenty_megabytes_reach_a_slow_reader_whole() {
    let data = noise(1, 20 << 20);
    let sent = digest(&SHA256, &data);
    let server = serve(&LOCAL, move |mut stream| {
        stream.write_all(&data).unwrap();
        stream.conn.send_close_notify();
        stream.flush().unwrap();
    });
    each(["tls", "wss"], |scheme| {
        let more = format!("framing: raw\n{UNLIMITED}");
        let proxy = route(&format!("{scheme}://:0"), &format!("tls://{server}"), &more);
        let (before, mut client) = (proxy.peak_memory(), Client::connect(&proxy.url()));
        let (mut hash, mut length) = (Context::new(&SHA256), 0);
        while length < 20 << 20 {
            let mut chunk = Vec::new();
            match &mut client {
                Client::Tls(stream) => drop(stream.take(1 << 16).read_to_end(&mut chunk).unwrap()),
                _ => chunk = client.receive(),
            }
            assert!(!chunk.is_empty(), "the stream ended after {length} bytes");
            hash.update(&chunk);
            length += chunk.len();
            thread::sleep(Duration::from_nanos(100 * chunk.len() as u64));
        }
        assert_eq!(hash.finish().as_ref(), sent.as_ref());
        assert!(proxy.peak_memory() - before < 12 << 20);
    });
}

#[test]
fn stale_datagrams_give_way_when_a_secure_client_does_not_read() {
    each(["tls", "wss"], |scheme| {
        let server = Server::manual(Udp);
        let proxy = route(&format!("{scheme}://:0"), &server.url, UNLIMITED);
        let mut client = Client::connect(&proxy.url());
        client.send_all(&[b"hello".into()]);
        let mut far = server.accept();
        eventually("the queue overflows", || {
            (0..100).for_each(|n| far.send(noise(n, 1000)));
            proxy.metric("dropped_packets_total reason=queue_full") > 0
        });
        far.send("fresh");
        while client.receive() != b"fresh" {}
    });
}

/// rustls fails a read that ends without close_notify, so each `read_to_end` proves that one came.
#[test]
fn a_half_close_passes_through_with_or_without_close_notify() {
    let server = serve(&LOCAL, |mut stream| {
        let mut question = Vec::new();
        stream.read_to_end(&mut question).unwrap();
        assert_eq!(stream.sock.read(&mut [0]).unwrap(), 0);
        stream.write_all(&question).unwrap();
        stream.flush().unwrap();
    });
    let proxy = route("tls://:0", &format!("tls://{server}"), "framing: raw");
    for version in rustls::ALL_VERSIONS {
        for notifies in [true, false] {
            let mut client = handshake_in(version, proxy.address(), "127.0.0.1").unwrap();
            let (question, mut answer) = (noise(1, 200_000), Vec::new());
            client.write_all(&question).unwrap();
            if notifies {
                client.conn.send_close_notify();
            }
            client.flush().unwrap();
            if !notifies {
                client.sock.shutdown(Shutdown::Write).unwrap();
            }
            client.read_to_end(&mut answer).unwrap();
            assert!(answer == question);
        }
    }
    proxy.await_metric("sessions_closed_total reason=client_closed", 4);
}

#[test]
fn a_record_that_was_tampered_with_ends_the_session() {
    let server = Server::echo(Tcp);
    let proxy = route("tls://:0", &server.url, "");
    let mut client = Client::connect(&proxy.url());
    client.echo("hello");
    client.stream().sock.write_all(&[&[23, 3, 3, 0, 32][..], &[0; 32]].concat()).unwrap();
    proxy.await_metric("sessions_closed_total reason=client_error", 1);
}

#[test]
fn an_https_page_plays_under_a_path_prefix() {
    let server = Server::echo(Udp);
    let proxy = route("wss://:0/mysocket", "path", &format!("allow: [{}]", server.url));
    let mut client =
        Client::connect(&format!("{}/udp/127.0.0.1/{}", proxy.url(), server.address.port()));
    client.echo("hello");
    assert_eq!(client.stream().conn.alpn_protocol(), Some(&b"http/1.1"[..]));
    assert_eq!(proxy.await_log("session opened")["transport"], "ws");

    let (mut lost, mut answer) = (handshake(proxy.address(), "127.0.0.1").unwrap(), String::new());
    lost.write_all(b"GET /elsewhere HTTP/1.1\r\nHost: game\r\n\r\n").unwrap();
    lost.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 404"), "{answer}");
}

#[test]
fn a_file_reaches_a_slow_reader_to_its_last_byte() {
    let (server, file) = (Server::echo(Udp), "0123456789".repeat(100_000));
    let both = LOCAL.cert_pem() + &LOCAL.key_pem();
    let config = Proxy::config("wss://:0", &server.url, "tls: {cert: both.pem}\nweb: public");
    let proxy = Proxy::run(&config, &[("both.pem", &both), ("public/game.data", &file)]);
    let (mut client, mut answer) = (handshake(proxy.address(), "127.0.0.1").unwrap(), Vec::new());
    socket2::SockRef::from(&client.sock).set_recv_buffer_size(64 << 10).unwrap();
    client.write_all(b"GET /game.data HTTP/1.1\r\nHost: game\r\n\r\n").unwrap();
    while (&mut client).take(16 << 10).read_to_end(&mut answer).unwrap() > 0 {
        thread::sleep(Duration::from_millis(5));
    }
    assert!(answer.ends_with(format!("\r\n\r\n{file}").as_bytes()));
}

#[test]
fn a_secure_client_resumes_on_four_workers() {
    let server = Server::echo(Udp);
    let proxy = run(&format!("workers: 4\n{}", config("wss://:0", &server.url, "")));
    let mut unnoticed = Vec::new();
    for cut in 0..40 {
        let mut client = Client::connect(&format!("{}/?resume=8d1f0c6b2a9e4d37", proxy.url()));
        client.echo(&cut.to_string());
        client.echo("again");
        unnoticed.extend((cut % 2 == 0).then_some(client));
    }
    assert_eq!(server.heard().iter().map(|it| it.0).collect::<HashSet<_>>().len(), 1);
    assert_eq!((proxy.metric("sessions_total"), proxy.metric("sessions_resumed_total")), (1, 39));
}

#[test]
fn a_handshake_that_stalls_or_fails_is_counted_and_ended() {
    each(["tls", "wss"], |scheme| {
        let server = Server::manual(Tcp);
        let proxy = route(&format!("{scheme}://:0"), &server.url, "limits: {handshake: 1s}");
        let say = |bytes: &[u8]| {
            let mut socket = TcpStream::connect(proxy.address()).unwrap();
            socket.write_all(bytes).unwrap();
            socket
        };
        drop(say(b""));
        for mut stalled in [say(b""), say(&[22, 3, 1, 2, 0, 1])] {
            stalled.set_read_timeout(Some(PATIENCE)).unwrap();
            assert_eq!(stalled.read(&mut [0]).unwrap(), 0);
        }
        proxy.await_metric("sessions_refused_total reason=handshake_timeout", 2);

        (0..20).for_each(|_| drop(say(b"GET / HTTP/1.1\r\n\r\n")));
        proxy.await_metric("sessions_refused_total reason=tls_expected", 20);
        proxy.await_log("plain HTTP");
        assert!(proxy.logged("refused a client: the client speaks plain HTTP").len() < 10);

        assert!(handshake(proxy.address(), "other.test").is_err());
        let line = proxy.await_log("tls_handshake");
        assert!(line["cause"].as_str().unwrap().contains("BadCertificate"), "{line}");
        assert_eq!(proxy.metric("sessions_refused_total"), 23);
        assert!(!server.was_contacted());
    });
}

#[test]
fn a_server_is_asked_for_by_its_name() {
    let (names, asked) = mpsc::channel();
    let server = serve(&AUTHORITY.issue("localhost"), move |stream| {
        names.send(stream.conn.server_name().map(String::from)).unwrap();
        echo_bytes(stream);
    });
    route("ws://:0", &format!("tls://localhost:{}", server.port()), "").client().echo("hello");
    assert_eq!(asked.recv().unwrap().as_deref(), Some("localhost"));
}

#[test]
fn a_server_that_cannot_be_verified_is_refused_and_the_log_says_why() {
    let plain = Server::manual(Tcp);
    let cases = [
        ("unknown issuer", serve(&Authority::named("theirs").issue("127.0.0.1"), echo_bytes)),
        ("not valid for name", serve(&AUTHORITY.issue("other.test"), echo_bytes)),
        ("expired", serve(&AUTHORITY.issue_until("127.0.0.1", 2001), echo_bytes)),
        ("does not speak TLS", plain.address),
    ];
    for scheme in ["tls", "wss"] {
        for (cause, address) in cases {
            let proxy = route("ws://:0", &format!("{scheme}://{address}"), "");
            thread::scope(|scope| {
                let answer = scope.spawn(|| refusal(Dial::to(&proxy.url())));
                let mut far = (address == plain.address).then(|| plain.accept());
                far.iter_mut().for_each(|far| far.send("what?"));
                assert_eq!(answer.join().unwrap(), "503 upstream_tls");
            });
            let line = proxy.await_log("upstream failed");
            assert!(line["cause"].as_str().unwrap().contains(cause), "{line}");
            assert!(line["server"].as_str().unwrap().starts_with(scheme), "{line}");
        }
    }
    let proxy = route("ws://:0", &format!("tls://{}", plain.address), "limits: {handshake: 300ms}");
    assert_eq!(refusal(Dial::to(&proxy.url())), "503 upstream_timeout");
}

#[test]
fn relay_and_replay_trust_the_roots_of_the_system() {
    let (url, _) = echo_server("wss");
    let both = LOCAL.cert_pem() + &LOCAL.key_pem();
    let folder = Folder::with(&[("ca.pem", &AUTHORITY.pem()), ("both.pem", &both), ("no.pem", "")]);
    let command = |folder: &Folder, roots: &str, arguments: &[&str]| {
        let mut command = tollbridge(folder, arguments);
        command.env("SSL_CERT_FILE", roots).env_remove("SSL_CERT_DIR");
        command
    };
    let relay = ["relay", "wss://:0", &url, "--cert", "both.pem", "--capture", "captures"];
    let replay = ["replay", "captures", "--to", &url];
    for arguments in [&relay[..], &replay] {
        let exit = finish(&mut command(&folder, "no.pem", arguments));
        assert!(exit.code != 0 && exit.stderr.contains("no root certificates"), "{exit:?}");
    }

    let mut proxy = Proxy::start(&mut command(&folder, "ca.pem", &relay), folder);
    Client::connect(&proxy.url()).echo("hello");
    proxy.signal(Signal::INT);
    proxy.wait();
    let exit = finish(command(&proxy.folder, "ca.pem", &replay).arg("--json"));
    let report: serde_json::Value = serde_json::from_str(&exit.stdout).expect(&exit.stderr);
    assert_eq!(report["received"]["bytes"], 5, "{report}");
}

#[test]
fn relay_takes_its_key_and_its_roots_from_flags() {
    let (url, _) = echo_server("wss");
    let (ca, cert, key) = (AUTHORITY.pem(), LOCAL.cert_pem(), LOCAL.key_pem());
    let folder = Folder::with(&[("ca", &ca), ("cert", &cert), ("key", &key)]);
    let relay = ["relay", "wss://:0", &url, "--cert", "cert", "--key", "key", "--ca", "ca"];
    let proxy = Proxy::start(&mut tollbridge(&folder, &relay), folder);
    Client::connect(&proxy.url()).echo("hello");
}

#[test]
fn a_reload_can_make_a_port_secure_and_its_sessions_stay() {
    let server = Server::echo(Ws);
    let proxy = route("ws://:0", &server.url, "");
    let mut plain = proxy.client();
    plain.echo("before");
    let next = config("wss://:0", &server.url, "");
    proxy
        .folder
        .write("config.yaml", &format!("{next}\nworkers: 2\nadmin: {{listen: 127.0.0.1:0}}"));
    proxy.await_log(&format!("wss://{}", proxy.address()));
    Client::connect(&format!("wss://{}/", proxy.address())).echo("secure");
    plain.echo("after");
}
