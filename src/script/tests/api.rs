//! Hooks, `packet`, `session` and `log`.

use super::*;

#[test]
fn a_packet_shows_its_fields() {
    let mut rig = Rig::on_packet(
        "packet:replace(('%s %d %s %s %s'):format(
           packet.from, packet.len, packet.data, packet.server_ip, packet.server_port))",
    );
    let mut packet = Packet { server: "[::1]:7777".parse().ok(), ..Packet::new("abc") };
    assert_eq!(rig.pass(Direction::FromServer, &mut packet), Verdict::Pass);
    assert_eq!(packet.data, "server 3 abc ::1 7777");
    let mut packet = Packet::new("");
    assert_eq!(rig.pass(Direction::FromClient, &mut packet), Verdict::Pass);
    assert_eq!(packet.data, "client 0  nil nil");
}

#[test]
fn reading_past_the_end_gives_nil() {
    let mut rig = Rig::on_packet(
        r#"assert(packet:byte() == 1 and packet:byte(-1) == 9 and packet:byte(5) == nil)
        assert(select('#', packet:byte(5)) == 1 and select(2, packet:byte(2, 3)) == 3)
        local a, b, after = packet:unpack(">BI2")
        assert(a == 1 and b == 0x0203 and after == 4)
        assert(packet:unpack("<I2", 3) == 0x0903 and packet:unpack("B", -1) == 9)
        assert(packet:unpack("s1") == "\2" and packet:unpack("!2 I2", 2) == 0x0903)
        for format, at in pairs { I4 = 2, B = 5, b = 99, x = -5, z = 1, s1 = 4, s8 = 1, c999 = 1,
                                  H = math.maxinteger, ["!4 I4"] = 2 } do
          assert(packet:unpack(format, at) == nil, format)
        end
        for n = 1, 300 do packet:unpack("c" .. n % 200 .. (" "):rep(n // 200)) end"#,
    );
    rig.passes([1, 2, 3, 9]);
}

#[test]
fn unpack_takes_what_string_unpack_does() {
    let mut rig = Rig::on_packet(
        r#"assert(packet:unpack("<I16") == nil and packet:unpack("<i16") == -1)
        assert(packet:unpack("B", 16) == 255 and packet:unpack("B", 17) == nil)
        assert(packet:unpack("B", 2.0) == 255 and packet:unpack("", 17) == 17)
        assert(select('#', packet:unpack(("B"):rep(16))) == 17)
        assert(not pcall(packet.unpack, packet, "B", 1.5) and not pcall(packet.unpack, "B"))"#,
    );
    rig.passes([255; 16]);
}

#[test]
fn reading_a_header_makes_no_garbage_and_never_shows_an_earlier_packet() {
    let mut rig = Rig::on_packet(
        r#"local first, last = packet:unpack(">I2"), packet:byte(-1)
        assert(first == packet.len and last == packet.len % 256)
        if first % 100 == 0 then
          assert(#packet.data == first)
          packet:replace("ab")
          assert(packet:unpack("c2") == "ab" and packet:byte(2) == 98 and packet:byte(3) == nil)
        end"#,
    );
    rig.scripts.sandbox.lua.gc_stop();
    let before = rig.scripts.sandbox.lua.used_memory();
    for size in 3..1000_u16 {
        let mut data = vec![size as u8; size.into()];
        data[0] = (size >> 8) as u8;
        assert_eq!(rig.pass(Direction::FromClient, &mut Packet::new(data)), Verdict::Pass);
    }
    // All of the packets together have 500 kB.
    let garbage = rig.scripts.sandbox.lua.used_memory() - before;
    assert!(garbage < 20_000, "{garbage}");
}

#[test]
fn a_session_shows_its_fields() {
    let mut rig = Rig::on_packet(
        "local s = session
        assert(s.id == 7 and s.route == 'game' and s.transport == 'ws' and s.ip == '192.0.2.1')
        assert(s.port == 5000 and s.listen_port == 8348 and s.origin == 'https://example.org')
        assert(s.path == '/play' and s.query.name == 'Bob B' and s.headers['x-twice'] == '1')",
    );
    rig.passes("");
    let mut rig = Rig::on_packet(
        "assert(not (session.path or session.origin or next(session.query) or next(session.headers)))",
    );
    let native = SessionInfo { request: None, ..(*info(8)).clone() };
    rig.session = rig.scripts.attach(native.into()).unwrap();
    rig.passes("");
}

#[test]
fn state_belongs_to_one_script_and_one_session() {
    let count = "function on_packet(packet, session)
        session.state.n = (session.state.n or 0) + 1
        packet:replace(packet.data .. session.state.n)
        assert(packet.len == #packet.data and packet:byte(-1) == 48 + session.state.n)
    end";
    let mut rig = Rig::new(&[count, count]);
    let seen = |rig: &mut Rig| {
        let mut packet = Packet::new("n");
        assert_eq!(rig.pass(Direction::FromClient, &mut packet), Verdict::Pass);
        packet.data
    };
    assert_eq!([seen(&mut rig), seen(&mut rig)], ["n11", "n22"]);
    rig.session = rig.scripts.attach(info(8)).unwrap();
    assert_eq!(seen(&mut rig), "n11");
}

#[test]
fn the_first_decision_wins_and_skips_later_scripts() {
    let mut rig = Rig::new(&[
        "function on_packet(packet, session)
          if packet.data == 'd' then packet:drop('a\\nb') session:close('late') end
          if packet.data == 'c' then session:close() return packet:drop('late') end
        end",
        "function on_packet(_, session) session:verify() end",
    ]);
    assert_eq!(rig.send("d"), Verdict::Drop(word("a_b")));
    assert_eq!(rig.send("c"), Verdict::Close(word("script")));
    assert!(!rig.effects.verified);
    rig.passes("x");
    assert!(rig.effects.verified);
}

#[test]
fn a_failing_hook_has_done_nothing() {
    let mut rig =
        Rig::on_packet("packet:replace('x') session:verify() session:close() error('no')");
    let mut packet = Packet::new("hello");
    assert_eq!(rig.pass(Direction::FromClient, &mut packet), FAILED);
    assert_eq!((&*packet.data, rig.effects.verified), (&b"hello"[..], false));
    rig.logged(r#"1.lua:2: no route="game" script="1.lua" session=7"#);
    rig.passes("spare");
}

#[test]
fn on_connect_refuses_by_closing_or_failing() {
    let farewell = "function on_close(session, reason) print('bye', session.id, reason) end";
    let refuse = "function on_connect(session) session:close('full') end";
    let mut rig = Rig::new(&[farewell, refuse, farewell]);
    assert_eq!(rig.connect(), Err(word("full")));
    rig.session.on_close(&word("full"), rig.now);
    rig.logged(r#"bye 7 full route="game" script="1.lua""#);
    assert!(!rig.log.text().contains("3.lua"));

    assert_eq!(
        Rig::new(&["function on_connect() error() end"]).connect(),
        Err(Reason::ScriptError)
    );
    let mut rig = Rig::new(&["function on_connect(session) session:verify() end"]);
    assert_eq!((rig.connect(), rig.effects.verified), (Ok(()), true));
}

#[test]
fn mistakes_do_not_pass_silently() {
    for (body, message) in [
        ("return false", "1.lua:1: the hook returned a boolean value"),
        ("return nil, 'why'", "1.lua:1: the hook returned"),
        ("return packet.drop('x')", "1.lua:2: write packet:drop(...), with a colon"),
        ("packet.drop()", "with a colon"),
        ("packet.replace('x')", "with a colon"),
        ("packet.byte(1)", "1.lua:2: write packet:byte(...), with a colon"),
        ("packet.unpack('B')", "with a colon"),
        ("session.close('x')", "write session:close(...), with a colon"),
        ("session.verify(packet)", "with a colon"),
        ("packet.data = 'x'", "1.lua:2: a packet's fields cannot be assigned"),
        ("session.state = {}", "1.lua:2: a session's fields cannot be assigned"),
        ("packet:drop(5)", "a reason must be a string, not number"),
        ("packet:replace()", "a packet's data must be a string, not nil"),
        ("packet:byte({})", "1.lua:2: bad argument"),
        ("packet:unpack(1)", "the format must be a string"),
        ("packet:unpack('B', 1.5)", "the position must be an integer"),
        ("packet:unpack('I8 q')", "1.lua:2: bad format for packet:unpack: invalid format option"),
        ("local _ = packet.lem", "1.lua:2: a packet has no `lem`; did you mean `len`?"),
        ("local _ = session.qeury", "did you mean `query`?"),
        ("on_close = print", "`on_close` can only be set as the script loads"),
    ] {
        fails(body, message);
    }
}

#[test]
fn kept_objects_are_refused() {
    let mut rig = Rig::new(&["function on_packet(packet, session)
          if kept and packet.data == 'other' then kept:close() end
          kept, kept_packet = session, packet
          while packet.data == 'loop' do end
        end
        function on_close() return kept_packet.len end"]);
    assert_eq!(rig.send("loop"), FAILED);
    let _first = std::mem::replace(&mut rig.session, rig.scripts.attach(info(8)).unwrap());
    assert_eq!(rig.send("other"), FAILED);
    rig.logged("1.lua:2: this session was kept from another call");
    rig.passes("");
    rig.session.on_close(&Reason::Idle, rig.now);
    rig.logged("1.lua:6: this packet was kept from another call");
}

#[test]
fn any_error_value_makes_one_short_line() {
    fails("error()", "1.lua:2: error with a nil value");
    fails("error(42)", "1.lua:2: error 42");
    fails("error('bare', 0)", "1.lua:2: bare");
    fails("error(setmetatable({}, { __tostring = error }))", "1.lua:2: error with a table value");
    fails(r"error('a\nb\27[2J\255é')", r"1.lua:2: a\nb\u{1b}[2J\xffé");
    fails("error(('x'):rep(1e6))", &format!("1.lua:2: {}... ", "x".repeat(error::MAX_TEXT)));
}

#[test]
fn lines_are_bounded_and_errors_all_counted() {
    let mut rig = Rig::on_packet("log.debug('off') log.warn(packet.data, 1, nil) error('no')");
    for _ in 0..500 {
        assert_eq!(rig.send("a\r\nb"), FAILED);
    }
    let log = rig.log.text();
    assert_eq!(log.matches(r"a\r\nb 1 nil route=").count(), 100);
    assert_eq!(log.lines().count(), 100 + 3);
    let metrics = rig.metrics.route("game").script("1.lua");
    assert_eq!((metrics.errors.get(), metrics.duration.get_sample_count()), (500, 9));
}

#[test]
fn scripts_cannot_change_each_other_or_the_host() {
    let mut rig = Rig::new(&[
        "shared, string.byte, string.unpack, string.find, table.concat, log.info = 1
        function string.shout(text) return text:upper() end
        assert(not getmetatable(''))
        function on_packet(packet)
          assert(packet.data:shout() == 'A' and packet:byte(1) == 97 and packet:unpack('B') == 97)
          assert(not pcall(setmetatable, packet, {}))
          rawset(packet, 'len', 0)
        end",
        "function on_packet(packet)
          assert(not shared and not ('').shout and ('a'):byte() == 97 and table.concat and log.info)
          assert(packet.len == 1)
        end",
    ]);
    rig.passes("a");
    rig.passes("a");
}

#[test]
fn a_range_of_bytes_is_cut_to_the_packet_as_a_string_is() {
    Rig::on_packet(
        "for first = -4, 4 do for last = -4, 4 do
            local want = table.concat({ packet.data:byte(first, last) }, ' ')
            assert(table.concat({ packet:byte(first, last) }, ' ') == want)
        end end",
    )
    .passes("ab");
}
