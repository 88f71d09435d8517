//! Captures that the real proxy makes.

use std::thread::sleep;
use std::time::Instant;

use crate::support::{Peer, Proxy, Server, Signal, Transport, each, each_pairing, eventually};

use super::*;

const CAPTURE: &str = "capture: {dir: captures}";
const KEYS: [&str; 8] =
    ["index", "session", "from", "len", "verdict", "reason", "stage", "replaced"];
const SCRIPT: &str = "local chat = limit.new { name = 'chat', rate = 0.01, burst = 2 }

function on_connect(session) session.state.seen, session.state.ticks = 0, 0 end

function on_resume(session) session.state.seen = session.state.seen + 100 end

function on_tick(session)
  session.state.ticks = session.state.ticks + 1
  if session.state.ticks == 1 and session.state.waits then session:send_to_client('tick') end
end

function on_packet(packet, session)
  local state, data = session.state, packet.data
  if packet.from == 'server' then return end
  state.seen = state.seen + 1
  if data == 'who' then
    packet:drop(table.concat({ state.seen, session.id, session.route, session.transport,
      session.port, session.listen_port, packet.server_port, session.query.name or '-' }, ' '))
  elseif data == 'chat' and not chat:take(session.id) then packet:drop('flood')
  elseif data == 'swap' then packet:replace('swapped')
  elseif data == 'wait' then state.waits = true
  elseif data == 'ticked' then packet:drop(state.ticks > 0 and 'after' or 'before')
  elseif data == 'bye' then
    session:send_to_client('bye')
    session:close('asked')
  end
end";

/// Stops the proxy, and gives the verdicts that it recorded, once its script has given them again.
fn judged_alike(proxy: &mut Proxy) -> Vec<String> {
    proxy.signal(Signal::TERM);
    assert_eq!(proxy.wait(), 0);
    proxy.folder.write("lax.lua", "function on_packet() end");
    let run =
        |flags: &[&str]| inspect_in(&proxy.folder, "captures", &[&["--json"], flags].concat());
    let recorded = run(&[]);
    for flags in [["--script", "script.lua"], ["--config", "config.yaml"]] {
        assert_eq!(columns(&run(&flags), &KEYS), columns(&recorded, &KEYS), "{flags:?}");
    }
    // So those verdicts were not just copied.
    assert_ne!(columns(&run(&["--script", "lax.lua"]), &KEYS), columns(&recorded, &KEYS));
    columns(&recorded, &["verdict", "reason", "stage", "replaced"])
}

#[test]
fn a_script_gives_the_verdicts_that_it_gave_live() {
    each_pairing(|listen, upstream| {
        let server = Server::echo(upstream);
        let mut proxy = Proxy::scripted(listen, &server, SCRIPT, &format!("{CAPTURE}\n"));
        let query = if listen == Transport::Ws { "/?name=Bob" } else { "" };
        let mut client = Peer::connect(&format!("{}{query}", proxy.url()));
        if listen == Transport::Ws {
            (0..2).for_each(|_| client.send(b"\xff\xff\xff\xffport\x01\x02"));
            if upstream != Transport::Udp {
                client.receive();
            }
        }
        client.echo("wait");
        client.expect("tick");
        client.send("ticked");
        client.send("who");
        (0..2).for_each(|_| client.echo("chat"));
        client.send("chat");
        client.send("swap");
        client.expect("swapped");
        client.send("bye");
        client.expect("bye");
        drop(client);

        let verdicts = judged_alike(&mut proxy);
        for wanted in ["drop after", "drop flood", "pass true", "pass script", "close asked"] {
            assert!(verdicts.iter().any(|it| it == wanted), "no {wanted} in {verdicts:?}");
        }
        if listen == Transport::Ws {
            assert_eq!(verdicts[..2], ["drop port_message", "pass"]);
            assert!(verdicts.iter().any(|it| it.ends_with(" Bob")), "{verdicts:?}");
        }
    });
}

#[test]
fn a_prefix_session_is_one_session_whatever_its_servers() {
    let [one, other, barred] = [(); 3].map(|()| Server::echo(Transport::Udp));
    let more = format!("allow: ['{}', '{}']\nscripts: script.lua\n{CAPTURE}", one.url, other.url);
    let config = Proxy::config("ws://127.0.0.1:0", "prefix", &more);
    let mut proxy = Proxy::run(&config, &[("script.lua", SCRIPT)]);
    let to = |server: &Server, data: &str| {
        [&[127, 0, 0, 1][..], &server.address.port().to_be_bytes(), data.as_bytes()].concat()
    };
    let mut client = proxy.client();
    client.send(b"\xff\xff\xff\xffport\x01\x02");
    client.echo(to(&one, "chat"));
    client.echo(to(&other, "chat"));
    for packet in [to(&one, "chat"), to(&barred, "a"), b"ab".into(), to(&other, "who")] {
        client.send(packet);
    }
    client.echo(to(&one, "last"));
    drop(client);

    let drops: Vec<_> = judged_alike(&mut proxy).into_iter().filter(|it| it != "pass").collect();
    assert_eq!(drops.len(), 5, "{drops:?}");
    assert!(drops[4].starts_with(&format!("drop 5 {} game ws ", proxy.id(1))), "{drops:?}");
    let summary = inspect_in(&proxy.folder, "captures", &["--summary", "--json"]);
    assert_eq!(
        columns(&summary, &["session", "server/address"]),
        [format!("{} {}", proxy.id(1), one.address)]
    );
}

#[test]
fn a_session_that_was_resumed_is_one_session_to_every_reader() {
    let server = Server::echo(Transport::Udp);
    let mut proxy = Proxy::scripted(Transport::Ws, &server, SCRIPT, &format!("{CAPTURE}\n"));
    for name in ["Bob", "Rob"] {
        let mut client = Peer::connect(&format!("{}/?resume=8d1f0c6b&name={name}", proxy.url()));
        client.send("who");
        client.echo("chat");
    }
    let download = proxy.api().download("sessions/1/capture");
    std::fs::write(proxy.folder.path().join("download.pcapng"), download).unwrap();

    let verdicts = judged_alike(&mut proxy);
    let id = proxy.id(1).to_string();
    assert!(
        verdicts[3].starts_with(&format!("drop 103 {id} game ws "))
            && verdicts[3].ends_with(" Rob")
    );
    let run = |capture, flags: &[&str]| inspect_in(&proxy.folder, capture, flags);
    assert_eq!(run("captures", &["--write", "copy.pcapng"]).code, 0);
    let recorded = columns(&run("captures", &["--json"]), &["src", "reason"]);
    assert_ne!(recorded[1], recorded[4], "the client has a new port");
    for capture in ["captures", "download.pcapng", "copy.pcapng"] {
        let judged = run(capture, &["--json", "--script", "script.lua"]);
        assert_eq!(columns(&judged, &["src", "reason"]), recorded, "{capture}");
        assert_eq!(columns(&run(capture, &["--summary", "--json"]), &["session"]), [&*id]);
    }

    let again = Server::echo(Transport::Udp);
    let mut replay = tollbridge(&proxy.folder, &["replay", "captures", "--to", &again.url]);
    assert_eq!(crate::support::finish(&mut replay).code, 0);
    crate::support::eventually("all has arrived", || again.heard().len() == 4);
    assert!(again.heard().iter().all(|(source, _)| *source == again.heard()[0].0));
}

#[test]
fn sessions_that_came_one_after_another_are_not_refused_and_routes_are_told_apart() {
    let server = Server::echo(Transport::Udp);
    let route = |name: &str| {
        let rest = format!("limits: {{sessions_per_ip: 1}}, {CAPTURE}");
        format!("{name}: {{listen: 'ws://127.0.0.1:0', upstream: '{}', {rest}}}", server.url)
    };
    let mut proxy = Proxy::run(&format!("routes: {{{}, {}}}", route("a"), route("b")), &[]);
    for name in ["a", "b", "a"] {
        let mut client = Peer::connect(&proxy.urls(name)[0]);
        client.echo(name);
        drop(client);
        proxy.await_metric("sessions_active", 0);
    }
    proxy.signal(Signal::TERM);
    proxy.wait();
    let flags = ["--json", "--config", "config.yaml", "--route", "a"];
    let exit = inspect_in(&proxy.folder, "captures", &flags);
    let mut verdicts = columns(&exit, &["session", "verdict"]);
    verdicts.sort();
    assert_eq!(verdicts, [1, 1, 3, 3].map(|nth| format!("{} pass", proxy.id(nth))));
    assert_eq!(exit.stderr, "frames not shown: 2 of other routes\n");
}

#[test]
fn a_link_trace_reproduces_a_recorded_gap() {
    const PACE: Duration = Duration::from_millis(20);
    const GAP: Duration = Duration::from_secs(2);
    each([Transport::Udp, Transport::Ws], |transport| {
        let server = Server::echo(Transport::Udp);
        let mut proxy = Proxy::between(transport, &server, CAPTURE);
        let mut client = proxy.client();
        for turn in 0..50 {
            client.echo("a");
            sleep(if turn == 25 { GAP } else { PACE });
        }
        drop(client);
        proxy.signal(Signal::TERM);
        proxy.wait();
        let exit = inspect_in(&proxy.folder, "captures", &["--link-trace", "bob.csv"]);
        assert_eq!(exit.code, 0, "{}", exit.stderr);
        let trace = std::fs::read_to_string(proxy.folder.path().join("bob.csv")).unwrap();

        let server = Server::manual(Transport::Udp);
        let listen = format!("{transport}://127.0.0.1:0");
        let folder = Folder::with(&[("bob.csv", &trace)]);
        let mut relay =
            tollbridge(&folder, &["relay", &listen, &server.url, "--impair", "bob.csv"]);
        let impaired = Proxy::start(&mut relay, folder);
        let (mut client, mut far_end) = impaired.session(&server);
        let listener = std::thread::spawn(move || {
            let mut last = Instant::now();
            // A busy machine makes short gaps of its own.
            loop {
                far_end.receive();
                let wait = std::mem::replace(&mut last, Instant::now()).elapsed();
                if wait > GAP / 2 {
                    return wait;
                }
            }
        });
        let started = Instant::now();
        while !listener.is_finished() && started.elapsed() < crate::support::PATIENCE {
            client.send("a");
            sleep(PACE);
        }
        let gap = listener.join().expect("a gap comes");
        assert!(gap > GAP - PACE * 5 && gap < GAP * 3, "{gap:?} of {trace}");
    });
}

#[test]
fn verdicts_are_the_same_with_impairment_delays_and_a_reload() {
    let script = "local since_load = 0
        function on_packet(packet, session)
          if packet.from == 'server' then return end
          since_load, session.state.seen = since_load + 1, (session.state.seen or 0) + 1
          if packet.data == 'slow' then return packet:delay(30) end
          if packet.data == 'count' then packet:answer('counted', since_load .. ' of ' .. session.state.seen) end
        end";
    let faults = "{delay: 5ms, jitter: 5ms, loss: 20%, reorder: 10%}";
    let more = format!("{CAPTURE}\nimpair: {{client: {faults}, server: {faults}, seed: 3}}\n");
    each(
        [(Transport::Udp, Transport::Udp), (Transport::Ws, Transport::Tcp)],
        |(listen, upstream)| {
            let server = Server::echo(upstream);
            let more =
                if upstream == Transport::Tcp { more.replace("20%", "2%") } else { more.clone() };
            let mut proxy = Proxy::scripted(listen, &server, script, &more);
            let mut client = proxy.client();
            for _ in 0..2 {
                let answers = proxy.metric("answered_packets_total");
                (0..10).flat_map(|_| ["plain", "slow", "count"]).for_each(|data| client.send(data));
                eventually("some are answered", || {
                    proxy.metric("answered_packets_total") >= answers + 5
                });
                assert_eq!(proxy.api().ask("POST reload").status, 204);
            }
            drop(client);

            let verdicts = judged_alike(&mut proxy);
            let counts =
                verdicts.iter().filter_map(|it| it.strip_prefix("answer ")?.split_once(" of "));
            assert!(counts.clone().any(|(since_load, seen)| since_load != seen), "{verdicts:?}");
            let has_losses = verdicts.iter().any(|it| it.starts_with("drop impaired"));
            assert_eq!(has_losses, listen == Transport::Udp);
        },
    );
}

#[test]
fn a_framing_that_the_proxy_did_not_have_is_said_to_have_no_effect() {
    each([("raw", true), ("u32be", false)], |(framing, warns)| {
        let server = Server::echo(Transport::Tcp);
        let mut proxy =
            Proxy::between(Transport::Tcp, &server, &format!("{CAPTURE}\nframing: {framing}"));
        proxy.client().echo("hello");
        proxy.signal(Signal::TERM);
        assert_eq!(proxy.wait(), 0);
        let said = inspect_in(&proxy.folder, "captures", &["--framing", "u32be"]).stderr;
        assert_eq!(said.contains("the framing was not applied"), warns, "{said}");
    });
}
