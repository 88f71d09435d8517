//! `on_tick`, the session's actions, `from` and `on_script_error`.

use super::*;

#[test]
fn effects_add_up_in_order() {
    let mut rig = Rig::new(&[
        "function on_packet(_, s) s:send_to_client('a') s:tag('n', 1) s:tag('up', true) end",
        "function on_packet(p, s) s:send_to_server('b') s:tag('a\\nb', ('x'):rep(199)) p:drop() end",
    ]);
    assert_eq!(rig.send(""), Verdict::Drop(word("script")));
    let sends = [(Direction::FromServer, "a".into()), (Direction::FromClient, "b".into())];
    assert_eq!(rig.effects.sends, sends);
    let tags = [("n", "1"), ("up", "true"), ("a_b", &*("x".repeat(117) + "…"))];
    assert_eq!(rig.session.info.tags.borrow().iter().collect::<Vec<_>>(), tags);
}

#[test]
fn a_ban_closes_even_after_a_drop_and_refuses_on_connect() {
    let mut rig = Rig::on_packet("packet:drop('a') session:ban(1.5, 'cheat')");
    assert_eq!(rig.send(""), Verdict::Close(word("cheat")));
    assert_eq!(rig.effects.ban, Some((Duration::from_millis(1500), word("cheat"))));
    let mut rig = Rig::new(&["function on_connect(session) session:ban(60) end"]);
    assert_eq!(rig.connect(), Err(word("script")));
    assert!(rig.effects.ban.is_some());
}

#[test]
fn a_server_is_chosen_once_and_only_where_allowed() {
    let mut rig = Rig::on_packet("session:connect_to('udp://Game:1') assert(packet.len > 0)");
    assert_eq!(rig.send("x"), FAILED);
    rig.logged("1.lua:2: session:connect_to: the route needs `upstream: script`");
    rig.session.let_choose_server(true);
    assert_eq!((rig.send(""), &rig.effects.connect_to), (FAILED, &None));
    rig.passes("x");
    assert_eq!(rig.effects.connect_to, Some("udp://game:1".parse().unwrap()));
    assert_eq!(rig.send("x"), FAILED);
    rig.logged("already chosen");

    let mut rig = Rig::on_packet("session:connect_to('udp://secret')");
    rig.session.let_choose_server(true);
    assert_eq!(rig.send(""), FAILED);
    rig.logged("1.lua:2: session:connect_to: the server needs a port");
}

#[test]
fn wrong_actions_are_errors_and_leave_no_effect() {
    for (body, message) in [
        ("session:ban('x')", "a ban's length must be a number, not string"),
        ("session:ban(0)", "above 0 seconds"),
        ("session:ban(1e30)", "at most ten years"),
        ("session:ban(0 / 0)", "must be finite"),
        ("session:send_to_client(1)", "the data to send must be a string, not number"),
        ("session.send_to_server('x')", "with a colon"),
        ("session:tag('a')", "a tag's value must be a string, a number or a boolean, not nil"),
        ("for _ = 1, 65 do session:send_to_client('') end", "may send 64 packets"),
        ("for i = 1, 65 do session:tag(i, i) end", "may set 64 tags"),
    ] {
        fails(body, message);
    }
    let mut rig = Rig::on_packet("session:tag(1, 1) session:send_to_client('') session:ban(1) x()");
    assert_eq!((rig.send(""), &rig.effects), (FAILED, &Effects::default()));
}

#[test]
fn on_tick_acts_and_closes() {
    let mut rig = Rig::new(&["function on_tick(session)
        session:send_to_client('ping')
        if clock.now() >= 2 then session:close('slow') end
    end"]);
    assert!(rig.scripts.ticks() && rig.scripts.runs_after_connect());
    assert_eq!((rig.tick(), rig.tick()), (Ok(()), Err(word("slow"))));
    assert_eq!(rig.effects.sends.len(), 2);
    assert!(!Rig::on_packet("").scripts.ticks());
    assert!(Rig::on_packet("").scripts.runs_after_connect());
    assert!(!Rig::new(&["on_connect, on_close = print, print"]).scripts.runs_after_connect());
}

#[test]
fn on_script_error_decides_but_never_passes_exhaustion_or_a_client() {
    let sources = [
        "on_connect, on_tick = error, error
        function on_packet(p) p:replace('x') while p.from == 'server' do end error() end",
        "function on_packet(packet) packet:replace(packet.data .. '!') end",
    ];
    let closed = Verdict::Close(Reason::ScriptError);
    for (fallback, failing, exhausted, tick) in [
        (Fallback::Pass, Verdict::Pass, FAILED, Ok(())),
        (Fallback::Drop, FAILED, FAILED, Ok(())),
        (Fallback::Close, closed.clone(), closed, Err(Reason::ScriptError)),
    ] {
        let (mut rig, mut packet) = (Rig::of(&numbered(&sources), fallback), Packet::new("a"));
        assert_eq!(rig.pass(Direction::FromClient, &mut packet), failing);
        assert_eq!(packet.data, if failing == Verdict::Pass { "a!" } else { "a" });
        assert_eq!(rig.pass(Direction::FromServer, &mut packet), exhausted);
        assert_eq!((rig.tick(), rig.connect()), (tick, Err(Reason::ScriptError)));
    }
}

#[test]
fn from_keeps_the_other_side_out() {
    let script = script("a.lua", b"function on_packet(packet) packet:drop(packet.from) end");
    let script = config::Script { from: Some(Direction::FromServer), ..script };
    let mut rig = Rig::of(&[script], Fallback::Drop);
    rig.passes("");
    let verdict = rig.pass(Direction::FromServer, &mut Packet::default());
    assert_eq!(verdict, Verdict::Drop(word("server")));
}

#[test]
fn claims_keep_their_types() {
    Rig::on_packet("assert(next(session.claims) == nil)").passes("");
    let mut rig = Rig::on_packet(
        "local c = session.claims
        assert(c.sub == 'é' and math.type(c.exp) == 'integer' and c.none == nil)
        assert(c.list[1] == 0.5 and c.list[3].ok == false and c.huge == 2^64)",
    );
    let json = r#"{"sub":"\u00e9","exp":9,"none":null,"list":[0.5,null,{"ok":false}],
        "huge":18446744073709551615}"#;
    let info = info(8);
    info.claims.set(json.into()).unwrap();
    rig.session = rig.scripts.attach(info).unwrap();
    rig.passes("");
}

#[test]
fn the_longest_delay_counts_and_a_wrong_one_is_an_error() {
    let mut rig = Rig::on_packet("packet:delay(20) packet:delay(tonumber(packet.data))");
    for (asked, given) in [("5", 20), ("250", 250)] {
        rig.passes(asked);
        assert_eq!(rig.effects.packet.delay, Some(Duration::from_millis(given)));
    }
    assert_eq!(rig.send("-1"), FAILED);
    rig.logged("from 0 to 60000 milliseconds");
}

#[test]
fn wrong_settings_of_impair_are_errors_that_name_the_cause() {
    for (settings, says) in [
        ("{ client = { delay = 50 } }", "write `50ms`"),
        ("{ clinet = {} }", "did you mean `client`?"),
        ("{ client = { loss = {} } }", "a string, a number or a boolean"),
        ("{ trace = 'Cargo.toml' }", "unknown key `trace`"),
        ("'bad'", "write keys and values"),
    ] {
        let mut rig = Rig::on_packet(&format!("session:impair({settings})"));
        assert_eq!(rig.send(""), FAILED);
        rig.logged(says);
    }
}
