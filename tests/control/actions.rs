//! What scripts can do to a live session, and what becomes of one when they fail.

use std::thread;

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

#[test]
fn what_scripts_send_arrives_in_order_even_before_a_close() {
    let script = r#"
        function on_connect(session)
          session:send_to_client("welcome")
          session:send_to_server("joined")
          session:tag("name", "Ada")
        end
        function on_packet(packet, session)
          if packet.data == "hello" then session:send_to_server("before") end
          if packet.data == "quit" then
            session:send_to_client("bye")
            session:send_to_server("left")
            session:close("quit")
          end
        end"#;
    each_pairing(|listen, upstream| {
        let server = Server::manual(upstream);
        let proxy = Proxy::scripted(listen, &server, script, "");
        let mut client = proxy.client();
        client.send("hello");
        client.expect("welcome");
        let mut far = server.accept();
        ["joined", "before", "hello"].into_iter().for_each(|packet| far.expect(packet));
        client.send("quit");
        client.expect("bye");
        client.expect_end(1008);
        far.expect("left");
        assert_eq!(proxy.await_log("session closed")["tags"], "name=Ada");
    });
}

#[test]
fn what_is_sent_before_a_close_arrives_though_the_server_had_not_been_reached() {
    let script =
        "function on_packet(_, session) session:send_to_server('left') session:close() end";
    each(Transport::ALL, |upstream| {
        let server = Server::manual(upstream);
        let proxy = Proxy::scripted(Udp, &server, script, "");
        proxy.client().send("first");
        server.accept().expect("left");
    });
}

#[test]
fn under_prefix_a_script_sends_as_the_packets_server_and_is_held_to_allow() {
    let (server, other) = (Server::echo(Udp), Server::echo(Udp));
    let script = r#"function on_packet(p, s)
        if p.from == "client" then s:send_to_client("hm") s:send_to_server("extra") p:drop() end
    end"#;
    let config =
        Proxy::config("ws://:0", "prefix", &format!("allow: [{}]\nscripts: a.lua", server.url));
    let proxy = Proxy::run(&config, &[("a.lua", script)]);
    let at = |server: &Server, text: &str| {
        [&[127, 0, 0, 1][..], &server.address.port().to_be_bytes(), text.as_bytes()].concat()
    };
    let mut client = proxy.client();
    client.send(at(&server, "x"));
    client.expect(at(&server, "hm"));
    client.expect(at(&server, "extra"));
    client.send(at(&other, "x"));
    proxy.await_metric("dropped_packets_total reason=destination_denied", 1);
    assert_eq!(other.heard(), []);
}

#[test]
fn what_a_script_sends_to_a_provisional_client_is_within_its_budget() {
    let server = Server::echo(Udp);
    let script = "function on_packet(p, s) for _ = 1, 10 do s:send_to_client(('x'):rep(400)) end p:drop() end";
    let proxy =
        Proxy::scripted(Udp, &server, script, "limits: {provisional_bytes_per_second: 1000}");
    proxy.client().send("x");
    proxy.await_metric("dropped_packets_total reason=provisional_budget", 8);
    proxy.await_metric("packets_total from=server", 2);
}

#[test]
fn a_script_cannot_fill_memory_for_a_stream_client_that_never_reads() {
    let server = Server::echo(Tcp);
    let script =
        "local big = ('x'):rep(60000) function on_packet(p, s) s:send_to_client(big) p:drop() end";
    let proxy = Proxy::scripted(Tcp, &server, script, "");
    let mut client = proxy.client();
    (0..1_000).for_each(|_| drop(client.try_send(b"x")));
    proxy.await_metric("sessions_closed_total reason=queue_full", 1);
}

#[test]
fn ticks_come_without_traffic_and_may_send_and_close() {
    let script = r#"function on_tick(session)
        session.state.ticks = (session.state.ticks or 0) + 1
        session:send_to_client("tick " .. session.state.ticks)
        if session.state.ticks == 2 then session:close("time_up") end
    end"#;
    each(Transport::ALL, |listen| {
        let server = Server::manual(Udp);
        let proxy = Proxy::scripted(listen, &server, script, "");
        let (mut client, _far) = proxy.session(&server);
        client.expect("tick 1");
        client.expect("tick 2");
        proxy.await_metric("sessions_closed_total reason=time_up", 1);
    });
}

#[test]
fn on_script_error_decides_the_packet_except_when_the_budget_ran_out() {
    let script = r#"function on_packet(packet)
        if packet.data == "fail" then error("no") end
        while packet.data == "loop" do end
    end"#;
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, script, "on_script_error: pass");
    let mut client = proxy.client();
    client.send("loop");
    client.echo("fail");
    assert_eq!(server.transcript(), ["fail"]);

    let proxy = Proxy::scripted(Ws, &server, script, "on_script_error: close");
    let mut client = proxy.client();
    client.send("fail");
    assert_eq!(client.close_frame(), (1011, "script_error".into()));
}

#[test]
fn from_and_with_reach_the_script() {
    let server = Server::echo(Udp);
    let script = [("a.lua", "function on_packet(p) p:replace(p.data .. params.n + 1) end")];
    let config =
        Proxy::config("ws://:0", &server.url, "scripts: {file: a.lua, from: server, with: {n: 1}}");
    let proxy = Proxy::run(&config, &script);
    let mut client = proxy.client();
    client.send("x");
    client.expect("x2");
    assert_eq!(server.transcript(), ["x"]);

    let folder = Folder::with(&script);
    let arguments = ["relay", "ws://:0", &server.url, "--script", "a.lua", "--with", "n=4"];
    let proxy = Proxy::start(&mut tollbridge(&folder, &arguments), folder);
    let mut client = proxy.client();
    client.send("x");
    client.expect("x55");
}

#[test]
fn each_way_out_of_the_budget_costs_one_packet_while_the_workers_other_session_relays() {
    let ways = [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "xpcall(function() while true do end end, function() while true do end end)",
        "local s = ('x'):rep(1 << 20) while true do s = s .. s end",
        "local function deep() return 1 + deep() end deep()",
        "('a'):rep(65000):find('(%w+)=(%w+)')",
        "string.match(('a'):rep(65000), '(%w+)=(%w+)')",
        "for _ in ('a'):rep(65000):gmatch('(%w+)=(%w+)') do end",
        "('a'):rep(65000):gsub('(%w+)=(%w+)', '')",
        "string.rep('', 1 << 40)",
        "table.move({}, 1, 1 << 40, 2)",
        "table.insert(setmetatable({}, { __len = function() return 1 << 40 end }), 1, 0)",
        "table.remove(setmetatable({}, { __len = function() return 1 << 40 end }), 1)",
        "table.sort(setmetatable({}, { __len = function() return 1 << 30 end, __index = rawlen }))",
        "table.concat(setmetatable({}, { __index = type }), '', 1, 1 << 40)",
        "setmetatable({}, { __gc = function() while true do end end })",
        "coroutine.wrap(function() while true do end end)()",
        "collectgarbage()",
        "load('while true do end')()",
        "debug.sethook()",
        "io.read()",
        "os.execute('true')",
    ];
    let functions = ways.map(|way| format!("function() {way} end")).join(",\n");
    let script = format!(
        "local ways = {{\n{functions}}}
        function on_packet(packet)
          if packet.len == 1 then ways[packet:byte(1) + 1]() end
        end"
    );
    let server = Server::echo(Udp);
    let config =
        Proxy::config("ws://:0", &server.url, "scripts: a.lua\nlimits: {packets_per_second: off}");
    let proxy = Proxy::run(&format!("{config}workers: 1"), &[("a.lua", &script)]);
    let (mut culprit, mut player) = (proxy.client(), proxy.client());
    thread::scope(|scope| {
        let misbehaving = scope.spawn(|| {
            for (index, way) in ways.iter().enumerate() {
                culprit.send([index as u8]);
                culprit.echo(way);
            }
        });
        for n in (10..).take_while(|_| !misbehaving.is_finished()) {
            player.echo(n.to_string());
        }
    });
    assert_eq!(proxy.metric("dropped_packets_total reason=script_error"), ways.len() as u64);
    assert_eq!(proxy.metric("dropped_packets_total"), ways.len() as u64);
    assert_eq!(proxy.metric("sessions_active"), 2);
}

#[test]
fn what_a_script_answers_to_the_server_leaves_without_waiting_for_other_traffic() {
    let script = r#"
        function on_packet(packet, session)
          if packet.from == "server" and packet.len < 5 then
            session:send_to_server(packet.data .. "+")
          end
        end"#;
    each_pairing(|listen, upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::scripted(listen, &server, script, "");
        let mut client = proxy.client();
        client.send("+");
        eventually("the server has every answer", || server.transcript().len() == 5);
    });
}

#[test]
fn a_tag_that_does_not_fit_is_logged() {
    let script = "function on_packet(packet, session) session:tag(packet.data, 'set') end";
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Udp, &server, script, "");
    let mut client = proxy.client();
    (1..=17).for_each(|number| client.echo(format!("key {number}")));
    assert_eq!(proxy.await_log("left out a tag")["key"], "key 17");
}
