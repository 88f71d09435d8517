//! Lua on live traffic.

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::tungstenite::Message;
use crate::support::*;

#[test]
fn packets_sent_back_to_back_are_one_hook_call_each_in_order() {
    let script = "function on_packet(packet, session)
        local calls = (session.state[packet.from] or 0) + 1
        session.state[packet.from] = calls
        packet:replace(packet.data .. ' ' .. packet.from .. calls)
    end";
    each_pairing(|listen, upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::scripted(listen, &server, script, "");
        // The second client starts from nothing, since the state is the session's.
        for mut client in [proxy.client(), proxy.client()] {
            (1..=100).for_each(|n| client.send(n.to_string()));
            (1..=100).for_each(|n| client.expect(format!("{n} client{n} server{n}")));
        }
    });
}

#[test]
fn a_drop_costs_that_packet_and_is_counted_under_the_scripts_reason() {
    let script = "function on_packet(p) if p:byte(1) == 0xff then return p:drop('cheat') end end";
    each_pairing(|listen, upstream| {
        let server = Server::manual(upstream);
        let proxy = Proxy::scripted(listen, &server, script, "");
        let (mut client, mut far) = proxy.session(&server);
        for peer in [&mut client, &mut far] {
            peer.send(b"\xffbad");
            peer.send("good");
        }
        client.expect("good");
        far.expect("good");
        assert_eq!(proxy.metric("dropped_packets_total from=client reason=cheat"), 1);
        assert_eq!(proxy.metric("dropped_packets_total from=server reason=cheat"), 1);
    });
}

#[test]
fn a_drop_on_a_raw_stream_closes_it() {
    let script = "function on_packet(p) if p.data:find('bad') then p:drop('cheat') end end";
    each([(Ws, Tcp), (Tcp, Ws), (Tcp, Tcp)], |(listen, upstream)| {
        let server = Server::manual(upstream);
        let proxy = Proxy::scripted(listen, &server, script, "framing: raw");
        let (mut client, mut far) = (proxy.client(), server.accept());
        client.send("bad");
        client.expect_end(1008);
        far.expect_end(1008);
        proxy.await_metric("sessions_closed_total reason=cheat", 1);
    });
}

#[test]
fn close_delivers_what_came_before_and_tells_both_sides() {
    let script = "
        function on_packet(p, session) if p.data == 'rcon' then session:close('kicked') end end
        function on_close(session, reason) log.warn('gone', session.id, reason) end";
    each_pairing(|listen, upstream| {
        let server = Server::manual(upstream);
        let proxy = Proxy::scripted(listen, &server, script, "");
        let (mut client, mut far) = proxy.session(&server);
        client.send("before");
        client.send("rcon");
        far.expect("before");
        far.expect_end(1008);
        if listen == Ws {
            assert_eq!(client.close_frame(), (1008, "kicked".into()));
        } else {
            client.expect_end(0);
        }
        proxy.await_metric("sessions_closed_total reason=kicked", 1);
        let line = proxy.await_log("gone");
        assert_eq!(
            line["message"].as_str().unwrap().split_whitespace().collect::<Vec<_>>(),
            ["gone", &proxy.id(1).to_string(), "kicked"]
        );
        assert_eq!(
            [&line["level"], &line["route"], &line["script"]],
            ["WARN", "game", "script.lua"]
        );
        assert_eq!(proxy.metric("packets_total from=client"), 2);
    });
}

#[test]
fn on_connect_refuses_before_the_server_is_contacted() {
    let script = "function on_connect(s) if not s.query.name then s:close('no_name') end end";
    let server = Server::manual(Tcp);
    let proxy = Proxy::scripted(Ws, &server, script, "");
    assert_eq!(refusal(Dial::to(&proxy.url())), "403 no_name");
    Peer::connect(&format!("ws://{}/?name=ada", proxy.address())).send("named");
    server.accept().expect("named");
    assert_eq!(proxy.metric("sessions_refused_total reason=no_name"), 1);
}

#[test]
fn a_script_knows_who_the_client_is() {
    let script = "function on_packet(packet, s)
        if packet.from == 'server' then return end
        local facts = { s.route, s.transport, s.ip, s.port, s.listen_port,
                        s.path or '-', s.origin or '-', s.query.name or '-', s.headers['x-team'] or '-' }
        packet:replace(table.concat(facts, '|'))
    end";
    each(Transport::ALL, |listen| {
        let server = Server::echo(Udp);
        let proxy = Proxy::scripted(listen, &server, script, "");
        let dial = Dial::to(&format!("{listen}://{}/room?name=Ada%20L", proxy.address()));
        let mut client = dial
            .from([127, 0, 0, 7])
            .header("Origin", "http://localhost")
            .header("X-Team", "red")
            .connect();
        let request = if listen == Ws { "/room|http://localhost|Ada L|red" } else { "-|-|-|-" };
        client.send("?");
        client.expect(format!(
            "game|{listen}|127.0.0.7|{}|{}|{request}",
            client.local().port(),
            client.remote.port()
        ));
    });
}

#[test]
fn scripts_run_in_order_both_ways_each_with_its_own_params() {
    let script = "function on_packet(packet)
        if packet.data == params.stop then return packet:drop('stopped') end
        packet:replace(packet.data .. params.mark)
    end";
    let scripts = "scripts: [{file: lua/mark.lua, with: {mark: a, stop: x}}, {file: lua/mark.lua, with: {mark: 2}}]";
    let server = Server::echo(Udp);
    let proxy =
        Proxy::run(&Proxy::config("ws://:0", &server.url, scripts), &[("lua/mark.lua", script)]);
    let mut client = proxy.client();
    client.send("x");
    client.send(">");
    client.expect(">a2a2");
}

#[test]
fn what_a_script_writes_is_held_to_the_transports_rules() {
    let script = r"function on_packet(p)
        if p.data == 'grow' then p:replace(('x'):rep(101)) elseif p.data == 'garble' then p:replace('\xff') end
    end";
    let server = Server::manual(Ws);
    let proxy = Proxy::scripted(Ws, &server, script, "limits: {packet_size: 100}");
    let (mut client, mut far) = proxy.session(&server);
    client.websocket().send(Message::text("garble")).unwrap();
    assert_eq!(far.websocket().read().unwrap(), Message::binary(vec![0xff]));
    client.send("grow");
    assert_eq!(far.close_frame(), (1009, "oversized".into()));
    assert_eq!(proxy.metric("dropped_packets_total reason=oversized"), 1);
}

#[test]
fn a_script_that_fails_loops_or_hoards_costs_that_packet_alone() {
    let script = "function on_packet(packet, session)
        if packet.data == 'fail' then session:close('discarded'); error('boom') end
        if packet.data == 'loop' then while true do pcall(function() while true do end end) end end
        if packet.data == 'hoard' then local s = 'x'; while true do s = s .. s end end
        if packet.data == 'recurse' then local function f() return 1 + f() end; f() end
        if packet.data == 'return' then return false end
    end";
    each(Transport::ALL, |listen| {
        let server = Server::echo(Udp);
        let config = Proxy::config(&format!("{listen}://:0"), &server.url, "scripts: bad.lua")
            + "workers: 1";
        let proxy = Proxy::run(&config, &[("bad.lua", script)]);
        let (mut culprit, mut bystander) = (proxy.client(), proxy.client());
        for fault in ["fail", "loop", "hoard", "recurse", "return"] {
            culprit.send(fault);
            bystander.echo("fine");
            culprit.echo("fine");
        }
        assert_eq!(server.transcript(), ["fine"; 10]);
        assert_eq!(proxy.metric("script_errors_total route=game script=bad.lua"), 5);
        assert_eq!(proxy.metric("dropped_packets_total reason=script_error"), 5);
        assert!(proxy.await_log("boom").to_string().contains("bad.lua:2"));
    });
}

#[test]
fn the_first_error_after_a_reload_is_logged_however_many_came_before() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, "function on_packet() error('first bug') end", "");
    let mut client = proxy.client();
    (0..10).for_each(|_| client.send("hello"));
    proxy.await_metric("dropped_packets_total reason=script_error", 10);
    proxy.folder.write("script.lua", "function on_packet() error('second bug') end");
    assert_eq!(proxy.api().ask("POST reload").status, 204);
    client.send("hello");
    proxy.await_log("second bug");
}

#[test]
fn a_warning_and_a_ban_in_on_connect_are_logged_however_many_sessions_come_and_go() {
    let script = "function on_connect(session)
        if session.query.cheat then session:warn('cheat') session:close('cheat') end
    end
    function on_warn(session, reason) session:ban(60, 'warned_of_' .. reason) end";
    let server = Server::echo(Udp);
    let more = "clients: {shared: []}\nlimits: {connects_per_second: off, sessions_per_ip: off}";
    let proxy = Proxy::scripted(Ws, &server, script, more);
    (0..80).for_each(|_| drop(proxy.client()));
    assert_eq!(refusal(Dial::to(&format!("{}/?cheat=1", proxy.url()))), "403 cheat");
    assert_eq!(proxy.await_log("warned a player")["reason"], "cheat");
    assert_eq!(proxy.await_log("warned_of_cheat")["message"], "banned");
}

#[test]
fn a_failing_on_connect_refuses_that_client_alone() {
    let script =
        "function on_connect(session)\n  session.state.name = session.query.name:lower()\nend";
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, script, "");
    assert_eq!(refusal(Dial::to(&proxy.url())), "503 script_error");
    proxy.await_log("script.lua:2");
    Peer::connect(&format!("ws://{}/?name=Ada", proxy.address())).echo("hello");
}

#[test]
fn a_packets_bytes_stay_text_in_the_log_the_metrics_and_the_close_frame() {
    let script =
        "function on_packet(p, session) log.info('said', p.data); session:close(p.data) end";
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, script, "");
    let mut client = proxy.client();
    client.send([&b"a\"}\n\x1b\xff"[..], &[b'z'; 200]].concat());
    let label = format!("a\"}}___{}…", "z".repeat(111));
    assert_eq!(client.close_frame(), (1008, label.clone()));
    let escaped = label.replace('"', "\\\"");
    proxy.await_metric(&format!("sessions_closed_total reason={escaped}"), 1);
    assert!(!proxy.await_log("said")["message"].as_str().unwrap().contains(char::is_control));
}
