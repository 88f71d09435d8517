//! `tollbridge test`, and the library of scripts, through the real binary.

use std::fs;
use std::path::Path;

use crate::support::Transport::{Udp, Ws};
use crate::support::*;

const RULES: &str = r#"function on_packet(packet, session)
  log.error("saw", packet.data)
  if packet.data == "boom" then error("no " .. packet.data) end
  if packet.data == "later" then session.state.fail = true end
end
function on_close(session)
  assert(not session.state.fail, "too late")
end"#;

/// Runs `a_test.lua`, beside `rules.lua`.
fn run(tests: &str) -> Exit {
    let folder = Folder::with(&[("a_test.lua", tests), ("rules.lua", RULES)]);
    finish(&mut tollbridge(&folder, &["test", "a_test.lua"]))
}

/// One test, whose `body` is on line 3 and has a `client`.
fn one_test(body: &str) -> String {
    format!(
        "test('it', function(t)\nlocal client = t:route {{ scripts = 'rules.lua' }}:connect()\n{body}\nend)"
    )
}

#[track_caller]
fn assert_fails(tests: &str, texts: &[&str]) {
    let exit = run(tests);
    assert!(texts.iter().all(|text| exit.stdout.contains(text)), "{tests}\n{}", exit.stdout);
    assert!(exit.stdout.ends_with("\n0 passed, 1 failed\n"), "{}", exit.stdout);
    assert_eq!((exit.code, &*exit.stderr), (1, ""));
}

#[track_caller]
fn assert_passes(files: &[(&str, &str)], count: usize) {
    let exit = finish(&mut tollbridge(&Folder::with(files), &["test", "."]));
    assert!(
        exit.stdout.ends_with(&format!("\n{count} passed, 0 failed\n")),
        "{}{}",
        exit.stdout,
        exit.stderr
    );
    assert_eq!(exit.code, 0);
}

#[test]
fn every_test_that_is_written_in_lua_passes() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    // Each script gets a run of its own, because all of them can outlast a wait on a busy machine.
    let scripts = fs::read_dir(root.join("scripts")).unwrap().map(|entry| entry.unwrap().path());
    let tests = scripts.filter(|path| path.to_str().unwrap().ends_with("_test.lua"));
    for path in tests.chain(["config", "examples/minetest", "tests/lua"].map(|it| root.join(it))) {
        let exit = finish(tollbridge(&Folder::with(&[]), &["test"]).arg(path));
        assert_eq!(exit.code, 0, "{}{}", exit.stdout, exit.stderr);
    }
}

#[test]
fn a_pass_is_quiet_whatever_scripts_log() {
    let exit = run(&one_test("print('hi') t:equal(client:send('x').verdict, 'pass')"));
    assert_eq!(exit.stdout, "a_test.lua\n  ok    it\n\n1 passed, 0 failed\n");
    assert_eq!((exit.code, &*exit.stderr), (0, ""));
}

#[test]
fn a_difference_shows_its_place_both_values_and_the_log() {
    let texts = [
        "a_test.lua:3: not equal at .data byte 2",
        r#"expected: {data = "a\"\n", verdict = "pass"}"#,
        r#"found:    {data = "a\xff\x1b", verdict = "pass"}"#,
        "log: ERROR saw a",
    ];
    let body = r#"t:equal(client:send('a\255\27'), { verdict = 'pass', data = 'a"\n' })"#;
    assert_fails(&one_test(body), &texts);
}

#[test]
fn equality_is_deep_and_goes_both_ways() {
    for pair in ["{1}, {1, 2}", "{1, 2}, {1}", "{{a = false}}, {{}}", "1, '1'", "nil, false"] {
        assert_fails(&one_test(&format!("t:equal({pair})")), &["a_test.lua:3: not equal"]);
    }
    let cycles = "local a, b = {1}, {1.0}; a.me, b.me = a, b; t:equal(a, b)";
    assert_eq!(run(&one_test(cycles)).code, 0);
}

#[test]
fn a_script_error_fails_the_test_whatever_the_test_does() {
    let failure = "a script failed: rules.lua:3: no boom";
    assert_fails(&one_test("client:send('boom')"), &["a_test.lua:3:", failure]);
    assert_fails(&one_test("pcall(client.send, client, 'boom')"), &[failure]);
    assert_fails(&one_test("t:fails(function() client:send('boom') end, 'boom')"), &[failure]);
    assert_fails(&one_test("client:send('later')"), &["rules.lua:7: too late"]);
}

#[test]
fn a_mistake_in_a_test_is_named_with_its_line() {
    for (body, text) in [
        ("error('mine')", "mine"),
        ("local _ = client.clsoed", "did you mean `closed`?"),
        ("client.send('x')", "write client:send(...), with a colon"),
        ("client:send(7)", "must be a string"),
        ("client:send('x', '192.0.2.1:1')", "only on a `prefix` or `lan` route"),
        ("t:route { scirpts = {} }", "did you mean `scripts`?"),
        ("t:route { scripts = 'gone.lua' }", "there is no `gone.lua`"),
        ("t:route { scripts = 'builtin:rate_limt' }", "did you mean `rate_limit`?"),
        ("local a = {} a.limits = a t:route(a)", "does it hold itself?"),
        ("t:route {}:connect { adress = 1 }", "a client has no `adress`"),
        ("t:route {}:connect { ip = 'home' }", "must be an IP address"),
        ("t:route {}:connect { transport = 'udp', path = '/' }", "only a WebSocket client"),
        ("t:route { clients = { deny = '192.0.2.1' } }:connect():send('')", "client_denied"),
        ("t:advance('1')", "a duration needs a unit"),
        ("t:fails(function() end, 'x')", "found:    no error"),
        ("t:fails(function() error('y') end, 'a_test.lua:3: x')", "a_test.lua:3: y"),
        ("test('inner', print)", "inside another"),
    ] {
        assert_fails(&one_test(body), &["a_test.lua:3: ", text]);
    }
}

#[test]
fn a_file_that_cannot_run_or_has_no_tests_fails() {
    assert_fails("\ntest(", &["a_test.lua:2: "]);
    assert_fails("test('a', print)\nerror('mine')", &["a_test.lua:2: mine"]);
    assert_fails("test('a', print)\ntest('a', print)", &["a_test.lua:2: there is already a test"]);
    assert_fails("-- To come.", &["a_test.lua: there are no tests"]);
}

#[test]
fn an_endless_test_is_stopped() {
    let stubborn = one_test("while true do pcall(function() while true do end end) end");
    assert_fails(&stubborn, &["a_test.lua:3: over the budget"]);
    assert_fails("while true do local _ = ('x'):rep(1e5) end", &["a_test.lua:1: over the budget"]);
}

#[test]
fn what_scripts_send_cannot_fill_the_memory() {
    let script = "function on_tick(s) for _ = 1, 9 do s:send_to_client(('x'):rep(60000)) end end";
    let tests =
        "test('it', function(t) t:route { scripts = 's.lua' }:connect() t:advance('9d') end)";
    let folder = Folder::with(&[("s.lua", script), ("a_test.lua", tests)]);
    let exit = finish(&mut tollbridge(&folder, &["test", "."]));
    assert!(exit.stdout.contains("a_test.lua:1: over the budget of 50000000 steps"), "{exit:?}");
}

#[test]
fn each_test_starts_fresh_on_the_same_date() {
    let script = "local once = limit.new { name = 'once', rate = 1 }
        function on_packet(packet, session)
          calls = (calls or 0) + 1
          session:send_to_client(('%d %d %s %d'):format(calls, store.incr('k'), once:take(), clock.unix()))
          session:ban(60)
        end";
    let tests = "\u{feff}local runs = require 'lib.start'\r
        for name in pairs { a = 1, b = 1, c = 1, d = 1 } do test(name, function(t)
          runs = runs + 1
          local client = t:route { scripts = 'script.lua' }:connect()
          client:send('')
          t:equal({ runs, client.sent_to_client }, { 1, { '1 1 true 1893456000' } })
        end) end";
    let module = ("deep/lib/start.lua", "return 0");
    assert_passes(&[("deep/script.lua", script), ("deep/A_Test.LUA", tests), module], 4);
}

#[test]
fn scripts_see_the_client_and_the_time_that_a_test_describes() {
    let script = "function on_connect(s)
          s:send_to_server(table.concat({ s.ip, s.port, s.listen_port, s.path, s.query.q, s.headers.h,
            s.origin, s.claims.roles[1] }, ' '))
        end";
    let ticker = "function on_tick(session) session:send_to_client(tostring(clock.now())) end";
    let tests = "test('client', function(t)
          local route = t:route { listen = 'ws://0.0.0.0:80-81/a', upstream = 'udp://game:90-91',
            scripts = { { file = 'script.lua', with = {} } }, clients = { shared = {} } }
          local client = route:connect { ip = '::ffff:192.0.2.9', port = 5, listen_port = 81, path = '/a/b',
            query = { q = 'x&y' }, headers = { H = 'v' }, origin = 'https://o', claims = { roles = { 'r' } } }
          t:equal(client.sent_to_server, { '192.0.2.9 5 81 /a/b x&y v https://o r' })
          t:equal(client.server, 'udp://game:91')
          t:equal(route:connect { path = '/b' }.refused, 'no_route')
          t:equal(t:route { listen = 'ws://:80/a' }:connect { query = { q = 'x' } }.refused, nil)
          client:close()
          t:equal({ client.closed, client:send('x').reason }, { 'client_closed', 'session_closed' })
        end)
        test('time', function(t)
          local route = t:route { scripts = 'ticker.lua', limits = { idle = '2.5s' } }
          local ws = route:connect()
          t:advance('500ms')
          local udp = route:connect { transport = 'udp' }
          t:advance('3.5s')
          t:equal({ ws.sent_to_client, ws.closed }, { { '1.0', '2.0', '3.0', '4.0' } })
          t:equal({ udp.sent_to_client, udp.closed }, { { '1.5', '2.5' }, 'idle' })
        end)";
    assert_passes(&[("script.lua", script), ("ticker.lua", ticker), ("a_test.lua", tests)], 2);
}

#[test]
fn a_path_that_is_missing_or_has_no_tests_fails_the_run() {
    let folder = Folder::with(&[("good/a_test.lua", "test('a', print)"), ("bare/a.lua", "")]);
    for (path, text) in [
        ("gone", "cannot read gone"),
        ("bare", "no tests in bare"),
        ("bare/a.lua", "NAME_test.lua"),
    ] {
        let exit = finish(&mut tollbridge(&folder, &["test", "good", path]));
        assert!(exit.code == 1 && exit.stderr.contains(text), "{exit:?}");
    }
    let unwritable = finish(&mut tollbridge(&folder, &["test", "good", "--junit", "gone/out.xml"]));
    assert!(unwritable.code == 1 && unwritable.stderr.contains("cannot write"), "{unwritable:?}");
    assert_eq!(finish(&mut tollbridge(&folder, &["test"])).code, 2);
}

#[test]
fn junit_is_well_formed_whatever_the_bytes() {
    let tests = r#"local all = '<&">]]>\u{ffff}'
        for byte = 0, 255 do all = all .. string.char(byte) end
        test(all, function() print(all) error(all) end)
        test('route', function(t) t:route { ['<\1\u{fffe}'] = 1 } end)
        test('fine', function(t) t:equal(1, 1) end)"#;
    let folder = Folder::with(&[("<\x01&\"_test.lua", tests), ("b_test.lua", "")]);
    let exit = finish(&mut tollbridge(&folder, &["test", ".", "--junit", "out.xml"]));
    assert!(exit.code == 1 && exit.stdout.ends_with("\n1 passed, 3 failed\n"), "{exit:?}");

    let xml = fs::read_to_string(folder.path().join("out.xml")).unwrap();
    let document = roxmltree::Document::parse(&xml).unwrap();
    let named = |tag| document.descendants().filter(|it| it.has_tag_name(tag)).collect::<Vec<_>>();
    let totals = ["tests", "failures"].map(|name| document.root_element().attribute(name));
    assert_eq!(totals, [Some("4"), Some("3")]);
    assert_eq!(["testsuite", "testcase", "failure"].map(|tag| named(tag).len()), [2, 4, 3]);
    assert!(named("testcase")[0].attribute("name").unwrap().starts_with("<&\">]]>"));
    assert!(named("failure")[0].text().unwrap().contains("_test.lua:3: <&\">]]>"));
}

#[test]
fn built_in_scripts_guard_live_traffic_and_log_no_password() {
    let server = Server::echo(Udp);
    let scripts = "scripts: [{file: 'builtin:password', with: {password: sesame}}, \
        {file: 'builtin:max_size', with: {max: 4}}]";
    let proxy = Proxy::between(Ws, &server, scripts);
    let url = |password| format!("{}/?password={password}", proxy.url().trim_end_matches('/'));
    let refused = refusal(Dial::to(&url("sesamy")));
    assert!(refused.contains("wrong_password"), "{refused}");

    let mut client = Peer::connect(&url("sesame"));
    client.send("large");
    client.echo("fits");
    assert_eq!(proxy.metric("dropped_packets_total reason=oversize"), 1);
    proxy.await_log("oversize");
    assert!(proxy.log().iter().all(|line| !line.to_string().contains("sesam")));
}

#[test]
fn the_token_router_chooses_a_live_server_by_the_first_packet() {
    let server = Server::echo(Udp);
    let more = format!(
        "allow: {0}\nscripts: {{file: 'builtin:token_router', with: {{servers: {{red: '{0}'}}}}}}",
        server.url
    );
    for listen in ["udp://127.0.0.1:0", "tcp://127.0.0.1:0"] {
        let proxy = Proxy::route(listen, "script", &more);
        let mut client = proxy.client();
        client.send("red\nhello");
        client.expect("hello");
        client.echo("red\nagain");
    }
}
