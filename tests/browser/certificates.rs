//! The files of `tls`: how they are read, chosen among and replaced.

use std::thread;
use std::time::Duration;

use super::secure::*;
use crate::support::Transport::Udp;
use crate::support::*;

#[test]
fn certificates_are_replaced_under_traffic_and_a_broken_file_changes_nothing() {
    each(["wss", "tls"], |scheme| {
        let server = Server::echo(Udp);
        let proxy =
            route(&format!("{scheme}://:0"), &server.url, "limits: {packets_per_second: off}");
        let in_force = || shown(&handshake(proxy.address(), "127.0.0.1").unwrap());
        let failures = || proxy.metric("reloads_total result=failure");
        let (mut old, next) = (Client::connect(&proxy.url()), AUTHORITY.issue("127.0.0.1"));
        thread::scope(|scope| {
            let story = scope.spawn(|| {
                proxy.folder.write("cert.pem", &next.cert_pem());
                proxy.await_log("does not match");
                assert_eq!((in_force(), failures()), (LOCAL.cert.clone(), 1));

                proxy.folder.write("key.pem", &next.key_pem());
                eventually("the new pair is in force", || in_force() == next.cert);

                proxy.folder.write("cert.pem", &next.cert_pem()[..200]);
                proxy.await_log("cut short");
                assert_eq!((in_force(), failures()), (next.cert.clone(), 2));
                Client::connect(&proxy.url()).echo("new");
            });
            while !story.is_finished() {
                old.echo("old");
                thread::sleep(Duration::from_millis(1));
            }
        });
        old.echo("still");
        assert_eq!(shown(old.stream()), LOCAL.cert);
    });
}

#[test]
fn the_expiry_of_the_chain_in_force_is_a_metric() {
    const EXPIRY: &str = "certificate_expiry_timestamp_seconds route=game";
    // Dates from 2050 on are written in another form.
    let [(soon, in_2040), (late, in_2060)] = [(2040, 2_208_988_800), (2060, 2_840_140_800)]
        .map(|(year, time)| (AUTHORITY.issue_until("127.0.0.1", year), time));
    let server = Server::echo(Udp);
    let config = Proxy::config("wss://:0", &server.url, "tls: {cert: both.pem}");
    let proxy = Proxy::run(&config, &[("both.pem", &(soon.cert_pem() + &soon.key_pem()))]);
    assert_eq!(proxy.metric(EXPIRY), in_2040);
    proxy.folder.write("both.pem", &(late.cert_pem() + &late.key_pem()));
    proxy.await_metric(EXPIRY, in_2060);
    proxy.folder.write("both.pem", &(late.cert_pem() + &soon.cert_pem() + &late.key_pem()));
    proxy.await_metric(EXPIRY, in_2040);
    proxy.folder.write("config.yaml", &Proxy::config("ws://:0", &server.url, ""));
    eventually("the series is gone", || !proxy.metrics().contains("certificate_expiry"));
}

#[test]
fn routes_that_share_a_port_show_the_certificate_that_is_asked_for() {
    let (server, ports) = (Server::echo(Udp), Ports::reserve());
    let issued = [LOCAL.clone(), AUTHORITY.issue("b.test"), AUTHORITY.issue("*.c.test")];
    let route = |n| {
        let listen = format!("wss://:{}/{n}", ports.first);
        format!(
            "  r{n}: {{listen: '{listen}', upstream: '{}', tls: {{cert: {n}.pem}}}}\n",
            server.url
        )
    };
    let [a, b, c] = issued.each_ref().map(|it| it.cert_pem() + &it.key_pem());
    let config = format!("routes:\n{}", [0, 1, 2].map(route).concat());
    let proxy = Proxy::run(&config, &[("0.pem", &a), ("1.pem", &b), ("2.pem", &c)]);
    for (name, wanted) in ["127.0.0.1", "B.test", "x.c.test"].into_iter().zip(issued) {
        assert_eq!(shown(&handshake(proxy.address(), name).unwrap()), wanted.cert);
    }
    let error = handshake(proxy.address(), "unknown.test").unwrap_err().to_string();
    assert!(error.contains("127.0.0.1"), "{error}");
}

#[test]
fn files_work_as_people_save_them() {
    let (server, chain) = (Server::echo(Udp), LOCAL.cert_pem() + &AUTHORITY.pem());
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    // A P-256 key in PKCS#8 is 29 bytes of header, and then the key in SEC1.
    let curve = pem("EC PARAMETERS", b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07");
    let sec1 = curve + &pem("EC PRIVATE KEY", &LOCAL.key[29..]);
    let both = windows(&LOCAL.key_pem()) + &windows(&chain);
    let cases = [
        (windows(&chain), windows(&LOCAL.key_pem())),
        (format!("subject=CN = game\n{chain}"), sec1),
        (both.clone(), both),
    ];
    for (cert, key) in cases {
        let config = config("wss://:0", &server.url, "");
        let proxy = Proxy::run(&config, &[("cert.pem", &cert), ("key.pem", &key)]);
        let mut client = Client::connect(&proxy.url());
        client.echo("hello");
        assert_eq!(client.stream().conn.peer_certificates().unwrap().len(), 2);
    }
}

#[test]
fn each_mistake_is_named_with_its_line_and_shows_no_key() {
    let key = LOCAL.key_pem();
    let header = "KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n";
    let folder = Folder::with(&[
        ("cert.pem", &LOCAL.cert_pem()),
        ("key.pem", &key),
        ("other.pem", &AUTHORITY.issue("other.test").key_pem()),
        ("locked.pem", &pem("ENCRYPTED PRIVATE KEY", &LOCAL.key)),
        ("legacy.pem", &pem("RSA PRIVATE KEY", &LOCAL.key).replacen("KEY-----\n", header, 1)),
        ("noise.pem", &(pem("CERTIFICATE", b"noise") + &pem("PRIVATE KEY", b"noise"))),
        ("folder/file", ""),
    ]);
    let pasted = |name| format!("{name}: {key:?}");
    let bare = format!("cert: cert.pem, key: '{}'", key.lines().nth(2).unwrap());
    let cases = [
        ("wss udp", "", 3, "a secure listener needs a certificate"),
        ("tls udp", "key: key.pem", 5, "a secure listener needs a certificate"),
        ("wss udp", "cert: gone.pem, key: key.pem", 5, "there is no `gone.pem`"),
        ("wss udp", "cert: cert.pem, key: gone.pem", 5, "gone.pem: cannot read the file"),
        ("wss udp", "cert: folder, key: key.pem", 5, "cannot read the file"),
        ("wss udp", "cert: key.pem, key: key.pem", 5, "key.pem: there is no certificate"),
        ("wss udp", "cert: cert.pem", 5, "cert.pem: there is no private key"),
        ("wss udp", "cert: cert.pem, key: other.pem", 5, "other.pem: the certificate does not"),
        ("wss udp", "cert: cert.pem, key: locked.pem", 5, "the key is encrypted"),
        ("wss udp", "cert: cert.pem, key: legacy.pem", 5, "the key is encrypted"),
        ("wss udp", "cert: cert.pem, key: noise.pem", 5, "the key is damaged"),
        ("wss udp", "cert: noise.pem, key: key.pem", 5, "is not X.509"),
        ("wss udp", "cert: cert.pem, kee: key.pem", 5, "did you mean `key`?"),
        ("wss udp", &pasted("cert"), 5, "this is not a file's name"),
        ("wss udp", &pasted("cert: cert.pem, key"), 5, "this is not a file's name"),
        ("wss udp", &bare, 5, "this is not a file's name"),
        ("ws udp", "cert: cert.pem, key: key.pem", 5, "no effect without a secure listener"),
        ("ws udp", "ca: cert.pem", 5, "no effect without a secure upstream"),
        ("ws tls", "ca: key.pem", 5, "no certificate in the file"),
        ("ws wss", "ca: noise.pem", 5, "cannot be read"),
    ];
    for (ends, tls, line, wanted) in cases {
        let (listen, upstream) = ends.split_once(' ').unwrap();
        let route = format!("listen: {listen}://:0\n    upstream: {upstream}://127.0.0.1:7");
        folder
            .write("config.yaml", &format!("routes:\n  game:\n    {route}\n    tls: {{{tls}}}\n"));
        for command in ["check", "run"] {
            let Exit { code, stderr, .. } =
                finish(&mut tollbridge(&folder, &[command, "config.yaml"]));
            assert!(code != 0 && stderr.contains(wanted), "{wanted}\n{stderr}");
            assert!(stderr.contains(&format!("config.yaml:{line}:")), "{stderr}");
            assert_eq!(stderr.matches("error: ").count(), 1, "{stderr}");
            let mut secrets = key.lines().filter(|line| !line.starts_with('-'));
            assert!(!secrets.any(|line| stderr.contains(&line[..16])), "{stderr}");
        }
    }
}

#[test]
fn a_port_is_secure_or_not_and_wss_has_its_usual_port() {
    let both = LOCAL.cert_pem() + &LOCAL.key_pem();
    let folder = Folder::with(&[("both.pem", &both), ("ca.pem", &AUTHORITY.pem())]);
    let check = |listen, upstream| {
        let tls = "tls: {cert: both.pem, ca: ca.pem}";
        folder.write("config.yaml", &Proxy::config(listen, upstream, tls));
        finish(&mut tollbridge(&folder, &["check", "config.yaml"])).stderr
    };
    assert!(check("[wss://:1/a, ws://:1/b]", "wss://game").contains("either `ws` or `wss`"));
    assert!(check("wss://:1", "[wss://a, ws://b]").contains("the same scheme"));
    assert!(check("wss://:443", "wss://127.0.0.1").contains("loops back"));
}
