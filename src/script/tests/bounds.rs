//! Every way out of the budget, each of which costs one packet.

use super::*;

const STEPS: &str = "1.lua:2: over the budget of 250000 steps";
const MEMORY: &str = "over the 128 MiB of memory";
const BOMB: &str = "local s = ('x'):rep(1e6) s = s..s..s..s..s..s..s..s..s..s..s..s \
                    s = s..s..s..s..s..s..s..s..s..s..s..s";

/// On a slow build, CPU time may run out before the steps do.
const BUDGET: &str = "1.lua:2: over the budget of";

#[test]
fn nothing_reaches_outside() {
    Rig::on_packet(
        "for name in ('io os debug package dofile loadfile load coroutine collectgarbage \
                       warn'):gmatch('%a+') do assert(_G[name] == nil, name) end
        assert(string.dump == nil and ('').dump == nil)",
    )
    .passes("");
}

#[test]
fn loops_end_whatever_catches_them() {
    for body in [
        "while true do end",
        "::again:: goto again",
        "local function f() return f() end f()",
        "pcall(function() while true do end end)",
        "while true do pcall(pcall, function() while true do end end) end",
        "xpcall(function() while true do end end, function() while true do end end)",
        "xpcall(error, function() while true do end end)",
        "pcall(string.gsub, 'a', 'a', function() while true do end end)",
        "table.sort({ 1, 2 }, function() while true do end end)",
        "log.info(setmetatable({}, { __tostring = function() while true do end end }))",
        "local m = {} local x <close> = setmetatable({}, m), rawset(m, '__close', function() \
         while true do end end) while true do end",
    ] {
        fails(body, BUDGET);
    }
}

/// Lua allows 200 calls from C inside each other, and the budget's hook needs one of them.
#[test]
fn loops_end_at_any_depth() {
    const NEST: &str = "local function at(n, f) if n == 0 then return f() end \
        return setmetatable({}, { __index = function() return at(n - 1, f) end }).x end \
        local m = {} local o = setmetatable({}, m) \
        function m.__close() local a <close> = o local b <close> = o while true do end end";
    for depth in 185..=200 {
        let body = format!("{NEST} at({depth}, function() while true do pcall(m.__close) end end)");
        fails(&body, "1.lua:2: ");
    }
}

#[test]
fn a_session_that_keeps_running_away_is_put_on_a_leash_for_a_while() {
    let mut rig = Rig::on_packet("for _ = 1, tonumber(packet.data) do end");
    (0..8).for_each(|_| assert_eq!(rig.send("1e9"), FAILED));
    rig.passes("10000");
    assert_eq!(rig.send("1e9"), FAILED);
    assert_eq!(rig.send("10000"), FAILED);
    rig.passes("100");

    let neighbour = rig.scripts.attach(info(8)).unwrap();
    let leashed = std::mem::replace(&mut rig.session, neighbour);
    rig.passes("10000");
    (rig.session, rig.now) = (leashed, rig.now + Duration::from_secs(5));
    rig.passes("10000");
}

#[test]
fn the_leash_holds_for_ticks_too() {
    let mut rig = Rig::new(&["function on_tick() for _ = 1, 10000 do end end
        function on_packet() while true do end end"]);
    let failures = |rig: &mut Rig| {
        rig.tick().unwrap();
        rig.metrics.route("game").script("1.lua").errors.get()
    };
    assert_eq!(failures(&mut rig), 0);
    (0..9).for_each(|_| assert_eq!(rig.send(""), FAILED));
    assert_eq!(failures(&mut rig), 10);
    rig.now = rig.now + Duration::from_secs(5);
    assert_eq!(failures(&mut rig), 10);
}

#[test]
fn a_closure_keeps_its_locals_when_the_budget_ends_their_function() {
    let mut rig = Rig::on_packet(
        "if kept then return packet:drop(kept()) end
        (function(a, b, c) kept = function() return a .. b .. c end while true do end end)('a', 'b', 'c')",
    );
    assert_eq!(rig.send(""), FAILED);
    assert_eq!(rig.send(""), Verdict::Drop(word("abc")));
}

#[test]
fn finalizers_are_refused() {
    fails("setmetatable({}, { __gc = print })", "1.lua:2: scripts cannot have __gc or __close");
    fails("setmetatable({}, { __close = print })", "1.lua:2: scripts cannot have __gc or __close");
}

#[test]
fn handlers_run_for_errors_but_not_for_exhaustion() {
    for (body, handled) in [("error('x')", true), ("while true do end", false), (BOMB, false)] {
        let mut rig = Rig::on_packet(&format!(
            "if packet.data == 'ask' then return packet:drop(tostring(handled)) end
            handled = false xpcall(function() {body} end, function() handled = true end)"
        ));
        assert_eq!(rig.send(""), if handled { Verdict::Pass } else { FAILED });
        assert_eq!(rig.send("ask"), Verdict::Drop(word(&handled.to_string())));
    }
}

#[test]
fn deep_recursion_is_an_ordinary_failure() {
    fails("local function f() return 1 + f() end f()", BUDGET);
    fails("local function f() ('a'):gsub('a', f) end f()", "stack overflow");
    fails(
        "local t = setmetatable({}, { __index = function(t, k) return t[k] end }) t = t.x",
        "overflow",
    );
    fails("print(setmetatable({}, { __tostring = print }))", "1.lua:2: ");
    fails("('a'):rep(300):find(('a?'):rep(300))", "1.lua:2: pattern too complex");
}

#[test]
fn slow_patterns_end() {
    for call in ["find(s, p)", "match(s, p)", "gmatch(s, p)()", "gsub(s, p, '')"] {
        fails(&format!("local s, p = ('a'):rep(1400), '(%w+)=(%w+)' string.{call}"), STEPS);
    }
    fails("pcall(function() ('a'):rep(40):find(('a*'):rep(40) .. 'b') end)", STEPS);
    fails("('('):rep(65000):find('%b()')", STEPS);
    fails("('a'):rep(9999):find('[' .. ('b'):rep(9999) .. ']')", STEPS);
    fails("local s = ('a'):rep(65000) s:gsub('.', s)", STEPS);
    fails("('a'):rep(999):gsub('()', ('%0'):rep(999))", STEPS);
}

#[test]
fn one_huge_call_is_refused() {
    for body in [
        "('x'):rep(1e8)",
        "(''):rep(math.maxinteger)",
        "(''):rep('1e5', ('x'):rep(1e3))",
        "string.pack('c100000000', '')",
        "table.move({}, 1, math.maxinteger - 1, 2)",
        "table.insert(setmetatable({}, { __len = function() return 1 << 60 end }), 1, 0)",
        "table.remove(setmetatable({}, { __len = function() return 1 << 60 end }), 1)",
        "local s = ('x'):rep(1e6) table.concat({ 1, 2, 3, 4, 5, 6 }, s)",
        "table.unpack({}, 1, 300000)",
    ] {
        fails(body, STEPS);
    }
    let endless = "setmetatable({}, { __len = function() return 1 << 30 end, __index = rawlen })";
    fails(&format!("table.sort({endless}, rawequal)"), "1.lua:2: ");
    fails(&format!("table.concat({endless})"), BUDGET);
}

#[test]
fn work_in_c_is_charged_by_size() {
    for call in [
        "s:upper()",
        "s:lower()",
        "s:reverse()",
        "s:sub(2)",
        "s:byte(1, 50000)",
        "s:find('x', 1, true)",
        "s:format()",
        "('%.1s'):format(s)",
        "('z'):pack(s)",
        "('c900000'):unpack(s)",
        "s:packsize()",
        "tonumber(s)",
        "utf8.len(s)",
        "utf8.offset(s, 900000)",
        "utf8.codepoint(s, 1, 50000)",
        "table.concat { s }",
        "packet:replace(s)",
        "session:send_to_client(s)",
        "store.get(s)",
        "crypto.sha256(s)",
        "crypto.hmac_sha256(s, '')",
        "crypto.equal('', s)",
        "crypto.crc32(s)",
        "crypto.to_hex(s)",
        "crypto.from_base64(s)",
        "crypto.random(#s)",
    ] {
        fails(&format!("local s = (' '):rep(1e3):rep(1e3) for _ = 1, 5 do {call} end"), STEPS);
    }
}

#[test]
fn operators_on_huge_strings_run_out_of_time() {
    fails("local s = ('x'):rep(1e6) while true do local _ = s .. s end", "50ms of CPU time");
    fails("local s = ('x'):rep(1e6) local t = s .. '!' while s < t do end", "50ms of CPU time");
}

#[test]
fn a_memory_bomb_costs_one_packet() {
    fails(BOMB, MEMORY);
    fails(&format!("pcall(function() {BOMB} end)"), MEMORY);
    fails(&format!("pcall(string.gsub, 'a', 'a', function() {BOMB} end)"), MEMORY);
}

#[test]
fn a_full_state_recovers_when_the_hoarder_leaves() {
    let mut rig = Rig::on_packet(
        "local hoard = session.state
        hoard[1] = hoard[1] or ('x'):rep(1e3):rep(1e3)
        hoard[#hoard + 1] = hoard[1]:sub(1, packet.len * packet.len * packet.len)",
    );
    // Smaller and smaller pieces, until not even a session fits.
    for size in [100, 30, 10, 4] {
        assert!((0..9_999).any(|_| rig.send(vec![0; size]) == FAILED));
    }
    rig.logged(MEMORY);
    assert_eq!(rig.send([0; 60_000]), FAILED);
    let others: Vec<_> = (0..9_999).map_while(|id| rig.scripts.attach(info(id)).ok()).collect();
    assert!(others.len() < 9_999);

    let Rig { scripts, session, .. } = rig;
    drop(session);
    let (mut packet, effects) = (Packet::copy_of(&[0; 100]), &mut None);
    let mut session = scripts.attach(info(1)).unwrap();
    let verdict = session.on_packet(
        Direction::FromClient,
        &mut packet,
        &mut Reading::default(),
        Moment::START,
        effects,
    );
    assert_eq!(verdict, Verdict::Pass);
}

#[test]
fn running_out_of_memory_at_any_point_never_passes_the_packet() {
    for room in (0..6_000).step_by(24) {
        let mut rig = Rig::on_packet(
            "pcall(function()
              local kept = { session.headers, session.ip, packet:unpack('s1'), pcall(packet.drop) }
              for word in packet.data:gmatch('%a+') do kept[word] = word:gsub('.', string.upper) end
              log.info(kept, 1.5) packet:replace(('x'):rep(2000)) session:close('done')
            end)",
        );
        let scripts = rig.scripts.clone();
        let lua = &scripts.sandbox.lua;
        lua.gc_collect().unwrap();
        lua.set_memory_limit(lua.used_memory() + room).unwrap();
        let verdict = rig.send("\x03some words");
        assert!([FAILED, Verdict::Close(word("done"))].contains(&verdict), "{room}: {verdict:?}");
        lua.set_memory_limit(budget::MEMORY).unwrap();
        assert_eq!(rig.send("\x03some words"), Verdict::Close(word("done")), "{room}");
    }
}

#[test]
fn sessions_are_small_and_leave_nothing_behind() {
    let rig = Rig::new(&["function on_connect(session) session.state.ip = session.ip end"]);
    let lua = &rig.scripts.sandbox.lua;
    let used = || lua.gc_collect().map(|()| lua.used_memory()).unwrap();
    let before = used();
    let mut sessions: Vec<_> =
        (0..10_000).map(|id| rig.scripts.attach(info(id)).unwrap()).collect();
    for session in &mut sessions {
        session
            .on_connect(&|| Moment::START, &mut Effects::default())
            .now_or_never()
            .unwrap()
            .unwrap();
    }
    let each = (used() - before) / 10_000;
    assert!(each <= 640, "{each} bytes");
    drop(sessions);
    assert!((used() - before) / 10_000 < 32, "more than the table's empty slots");
}
