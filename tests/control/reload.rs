//! What a reload changes, what it keeps, and what sets one off.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::unix::fs::symlink;

use crate::support::Transport::{Udp, Ws};
use crate::support::*;

fn answering(word: &str) -> String {
    format!("function on_packet(p) if p.from == 'server' then p:replace('{word}') end end")
}

fn ask(client: &mut Peer) -> String {
    client.send("?");
    String::from_utf8(client.receive()).unwrap()
}

/// Replaces the config whole, as an editor would.
fn rewrite(proxy: &Proxy, config: &str) {
    proxy.folder.write("next", &format!("{config}\nworkers: 2\nadmin: {{listen: 127.0.0.1:0}}\n"));
    fs::rename(proxy.folder.path().join("next"), proxy.folder.path().join("config.yaml")).unwrap();
}

#[track_caller]
fn reload(proxy: &Proxy, config: &str) {
    let before = proxy.metric("reloads_total result=success");
    rewrite(proxy, config);
    proxy.await_metric("reloads_total result=success", before + 1);
}

#[test]
fn reloads_under_traffic_lose_no_packet_and_keep_the_source_port_and_the_state() {
    let script = r#"
        calls = 0
        function on_connect(session) session.state.seen = { count = 0 } end
        function on_packet(packet, session)
          if packet.from == "server" then return end
          local seen = session.state.seen
          calls, seen.count = calls + 1, seen.count + 1
          packet:replace(packet.data .. " " .. seen.count .. " " .. calls)
        end"#;
    each_pairing(|listen, upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::scripted(listen, &server, script, "limits: {packets_per_second: off}");
        let (mut client, mut sent, mut global_resets) = (proxy.client(), 0, 0);
        for round in 1..=5 {
            proxy.signal(Signal::HUP);
            while sent < round * 200 || proxy.logged("reloaded").len() < round {
                (1..=10).for_each(|n| client.send((sent + n).to_string()));
                for _ in 0..10 {
                    sent += 1;
                    let reply = String::from_utf8(client.receive()).unwrap();
                    let calls = reply.strip_prefix(&format!("{sent} {sent} ")).expect(&reply);
                    global_resets += usize::from(calls == "1");
                }
            }
        }
        assert!(global_resets > 1);
        assert_eq!(server.heard().iter().map(|(from, _)| from).collect::<HashSet<_>>().len(), 1);
        assert_eq!((proxy.metric("sessions_total"), proxy.metric("dropped_packets_total")), (1, 0));
    });
}

#[test]
fn a_limiter_admits_the_same_on_one_worker_or_four_and_keeps_its_level() {
    let script = r#"
        local quota = limit.new { name = "quota", rate = 0.0001, burst = 50 }
        function on_packet(packet)
          if packet.from == "client" then packet:replace(quota:take("all") and "in" or "out") end
        end"#;
    each([1, 4], |workers| {
        let server = Server::echo(Udp);
        let config = Proxy::config("udp://:0", &server.url, "scripts: quota.lua");
        let proxy = Proxy::run(&format!("{config}workers: {workers}"), &[("quota.lua", script)]);
        let mut clients: Vec<_> = (0..40).map(|_| proxy.client()).collect();
        let mut admitted = || {
            clients.iter_mut().for_each(|client| client.send("?"));
            clients.iter_mut().map(Peer::receive).filter(|reply| reply == b"in").count()
        };
        assert_eq!(admitted(), 40);
        proxy.signal(Signal::HUP);
        proxy.await_metric("reloads_total result=success", 1);
        assert_eq!([admitted(), admitted()], [10, 0]);
    });
}

#[test]
fn a_script_is_replaced_however_it_is_saved_and_a_broken_one_changes_nothing() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, &answering("first"), "");
    let (mut client, folder) = (proxy.client(), proxy.folder.path());
    assert_eq!(ask(&mut client), "first");

    proxy.folder.write("script.lua", &answering("other"));
    eventually("a write in place is seen", || ask(&mut client) == "other");
    proxy.folder.write("script.lua.swp", &answering("renamed"));
    fs::rename(folder.join("script.lua.swp"), folder.join("script.lua")).unwrap();
    eventually("a rename is seen", || ask(&mut client) == "renamed");

    let broken = [
        ("\n\nfunction on_packet(", "script.lua:3:"),
        ("\nfunction on_paket() end", "script.lua:2:"),
    ];
    for (failures, (source, place)) in (1..).zip(broken) {
        proxy.folder.write("script.lua", source);
        proxy.await_metric("reloads_total result=failure", failures);
        assert_eq!(proxy.await_log(place)["level"], "ERROR");
        assert_eq!([ask(&mut client), ask(&mut proxy.client())], ["renamed", "renamed"]);
    }
    proxy.folder.write("script.lua", &answering("mended"));
    eventually("the repair is seen", || ask(&mut client) == "mended");
}

#[test]
fn the_swap_of_a_kubernetes_mount_is_seen_in_a_required_module() {
    let server = Server::echo(Udp);
    let script = "local word = require 'word' function on_packet(p) p:replace(word) end";
    let folder = Folder::with(&[
        ("script.lua", script),
        ("..1/word.lua", "return 'one'"),
        ("..2/word.lua", "return 'two'"),
    ]);
    let root = folder.path().to_owned();
    symlink("..1", root.join("..data")).unwrap();
    symlink("..data/word.lua", root.join("word.lua")).unwrap();
    let mut relay =
        tollbridge(&folder, &["relay", "ws://:0", &server.url, "--script", "script.lua"]);
    let proxy = Proxy::start(&mut relay, folder);
    let mut client = proxy.client();
    assert_eq!(ask(&mut client), "one");

    symlink("..2", root.join("..data_tmp")).unwrap();
    fs::rename(root.join("..data_tmp"), root.join("..data")).unwrap();
    eventually("the swap is seen", || ask(&mut client) == "two");
}

#[test]
fn a_config_that_names_a_missing_script_loads_once_the_script_is_there() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let mut client = proxy.client();
    rewrite(&proxy, &Proxy::config("ws://127.0.0.1:0", &server.url, "scripts: late.lua"));
    proxy.await_log("config.yaml:5:");
    assert_eq!(ask(&mut client), "?");
    proxy.folder.write("late.lua", &answering("late"));
    eventually("the live session has the script", || ask(&mut client) == "late");
}

#[test]
fn routes_come_and_go_and_a_busy_port_calls_the_whole_reload_off() {
    let (server, ports) = (Server::echo(Udp), Ports::reserve());
    let route = |name, listen: &str| {
        format!("  {name}: {{listen: '{listen}', upstream: '{}'}}\n", server.url)
    };
    let [kept, gone] = [0, 1].map(|n| format!("ws://{}", ports.address(n)));
    let [new, blocked] = [2, 3].map(|n| format!("udp://{}", ports.address(n)));
    let proxy =
        Proxy::run(&format!("routes:\n{}{}", route("kept", &kept), route("gone", &gone)), &[]);
    let (mut stays, mut leaves) = (Peer::connect(&kept), Peer::connect(&gone));

    let _squatter = UdpSocket::bind(ports.address(3)).unwrap();
    let next = format!("routes:\n{}{}", route("new", &new), route("kept", &kept));
    rewrite(&proxy, &format!("{next}{}", route("blocked", &blocked)));
    proxy.await_log(&format!("cannot listen on {blocked}"));
    leaves.echo("still here");
    drop(UdpSocket::bind(ports.address(2)).expect("the new port was let go"));

    reload(&proxy, &next);
    assert_eq!(leaves.close_frame(), (1001, "route_changed".into()));
    eventually("the old port is closed", || TcpStream::connect(ports.address(1)).is_err());
    stays.echo("unmoved");
    Peer::connect(&new).echo("welcome");
}

#[test]
fn new_sessions_follow_a_new_upstream_and_live_ones_stay() {
    let (old, new) = (Server::echo(Udp), Server::echo(Udp));
    let proxy = Proxy::between(Ws, &old, "");
    let mut live = proxy.client();
    reload(&proxy, &Proxy::config("ws://127.0.0.1:0", &new.url, ""));
    live.echo("live");
    proxy.client().echo("new");
    assert_eq!([old.transcript(), new.transcript()], [["live"], ["new"]]);
}

#[test]
fn idle_sessions_that_the_new_policy_refuses_are_closed_and_no_others() {
    let (kept, dropped) = (Server::echo(Udp), Server::echo(Udp));
    let both = format!("allow: [{}, {}]", kept.url, dropped.url);
    let proxy = Proxy::route("ws://:0", "path", &both);
    let dial = |server: &Server, origin| {
        Dial::to(&format!("{}/127.0.0.1/{}", proxy.url(), server.address.port()))
            .header("Origin", origin)
    };
    let mut stays = dial(&kept, "http://localhost").connect();
    let closed = [
        (dial(&dropped, "http://localhost").connect(), "destination_denied"),
        (dial(&kept, "http://localhost:81").connect(), "origin_denied"),
        (dial(&kept, "http://localhost").from([127, 0, 0, 9]).connect(), "client_denied"),
    ];
    let stricter = format!(
        "allow: [{}]\norigins: [http://localhost]\nclients: {{deny: [127.0.0.9]}}",
        kept.url
    );
    reload(&proxy, &Proxy::config("ws://:0", "path", &stricter));
    for (mut client, reason) in closed {
        assert_eq!(client.close_frame(), (1008, reason.into()));
    }
    stays.echo("welcome");

    let secret = format!("{stricter}\ntickets: {{secret: {}}}", "s".repeat(32));
    reload(&proxy, &Proxy::config("ws://:0", "path", &secret));
    assert_eq!(stays.close_frame(), (1008, "ticket_missing".into()));
}

#[test]
fn a_prefix_session_loses_only_the_destinations_that_are_no_longer_allowed() {
    let (kept, dropped) = (Server::echo(Udp), Server::manual(Udp));
    let proxy =
        Proxy::route("ws://:0", "prefix", &format!("allow: [{}, {}]", kept.url, dropped.url));
    let to = |server: &Server| {
        [&[127, 0, 0, 1][..], &server.address.port().to_be_bytes(), b"hi"].concat()
    };
    let mut client = proxy.client();
    client.send(to(&dropped));
    let mut far = dropped.accept();

    reload(&proxy, &Proxy::config("ws://:0", "prefix", &format!("allow: [{}]", kept.url)));
    client.send(to(&dropped));
    far.send("too late");
    proxy.await_metric("dropped_packets_total reason=destination_denied", 1);
    proxy.await_metric("dropped_packets_total reason=unsolicited", 1);
    client.echo(to(&kept));
}

#[test]
fn new_limits_hold_live_sessions() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Udp, &server, "");
    let mut client = proxy.client();
    client.echo([0; 200]);
    let limits = "limits: {packet_size: 100, packets_per_second_per_ip: 1}";
    reload(&proxy, &Proxy::config("udp://127.0.0.1:0", &server.url, limits));
    client.send([0; 200]);
    proxy.await_metric("dropped_packets_total reason=oversized", 1);
    eventually("the rate holds", || {
        client.send("x");
        proxy.metric("dropped_packets_total reason=ip_packet_rate") > 0
    });
    assert_eq!(proxy.metric("sessions_total"), 1);
}

#[test]
fn a_setting_that_needs_a_restart_is_named_and_the_rest_applies() {
    let server = Server::echo(Udp);
    let config = Proxy::config("ws://:0", &server.url, "");
    let proxy = Proxy::run(&format!("{config}workers: 1"), &[("a.lua", &answering("a"))]);
    reload(&proxy, &Proxy::config("ws://:0", &server.url, "scripts: a.lua"));
    proxy.await_log("the new `workers` takes effect only after a restart");
    assert_eq!(ask(&mut proxy.client()), "a");
}

#[test]
fn a_handshake_that_outlasts_its_listener_is_refused() {
    each([("ws", 1), ("tcp", 0)], |(new_scheme, new_offset)| {
        let (ports, server) = (Ports::reserve(), Server::manual(Transport::Tcp));
        let on = |scheme, offset| {
            Proxy::config(&format!("{scheme}://{}", ports.address(offset)), &server.url, "")
        };
        let proxy = Proxy::run(&on("ws", 0), &[]);
        let mut early = Peer::connect(&format!("tcp://{}", proxy.address()));
        reload(&proxy, &on(new_scheme, new_offset));
        let request = "GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
            Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
        early.stream().write_all(request.as_bytes()).unwrap();
        let mut status = [0; 12];
        early.stream().read_exact(&mut status).unwrap();
        assert_eq!(String::from_utf8_lossy(&status), "HTTP/1.1 404");
        assert!(!server.was_contacted());
    });
}

#[test]
fn clients_that_stay_through_reloads_keep_no_old_route_and_reach_the_current_server() {
    let script = "local ballast = ('x'):rep(2 << 20)
        function on_packet(packet) if packet.data == 'dropped' then packet:drop(#ballast .. '') end end";
    let (old, new, ports) = (Server::echo(Udp), Server::echo(Udp), Ports::reserve());
    let listen = format!("[udp://:{0}, ws://:{0}]", ports.first);
    let config = |server: &Server| Proxy::config(&listen, &server.url, "scripts: s.lua");
    let proxy = Proxy::run(&config(&old), &[("s.lua", script)]);
    let mut udp = proxy.client();
    udp.send("dropped");
    let mut page = Peer::connect(&format!("ws://{}/?tollbridge=1", ports.address(0)));
    page.send(b"\x01\0\x01\0\0\0\x01game");
    proxy.await_metric("sessions_active", 2);

    let reload_often = |times| {
        for _ in 0..times {
            let before = proxy.metric("reloads_total result=success");
            proxy.signal(Signal::HUP);
            eventually("the reload", || proxy.metric("reloads_total result=success") > before);
        }
        proxy.peak_memory()
    };
    let (settled, later) = (reload_often(10), reload_often(40));
    assert!(later < settled + (32 << 20), "from {settled} to {later} bytes");
    reload(&proxy, &config(&new));
    udp.echo("passes");
    assert_eq!((old.transcript().len(), new.transcript()), (0, vec!["passes".to_owned()]));
}
