//! What a live session takes with it to new scripts.

use super::*;

#[test]
fn plain_data_is_carried_with_its_shape() {
    let mut rig = Rig::on_packet(
        "local s, shared = session.state, { 1, 2.0, '\\0\\255', false }
        s.a, s.b, s.root, s[shared], s[true], s[0.5] = shared, shared, s, 'keyed', 1, 2
        s.code, s[print] = print, 1
        s.trap = setmetatable({ x = 1 }, { __index = error, __pairs = error, __newindex = error })
        global = 1",
    );
    rig.passes("");
    rig.reload(&numbered(&["on_connect = error function on_packet(_, session)
        local s, count = session.state, 0
        assert(s.a == s.b and s.root == s and s[s.a] == 'keyed' and s[true] == 1 and s[0.5] == 2)
        assert(math.type(s.a[1]) == 'integer' and math.type(s.a[2]) == 'float')
        assert(s.a[3] == '\\0\\255' and s.a[4] == false and s.trap.x == 1 and s.trap.y == nil)
        for _ in pairs(s) do count = count + 1 end
        assert(count == 7 and global == nil and session.id == 7)
    end"]));
    rig.passes("");
}

#[test]
fn a_discarded_state_is_freed_in_small_steps() {
    let source = "local entries = {}
        for number = 1, 50000 do entries[number] = { number } end
        kept = entries
        function on_packet() return entries[0] end";
    defer_garbage();
    let rig = Rig::new(&[source]);
    let lua = rig.scripts.sandbox.lua.weak();
    drop(rig);
    let used = || lua.try_upgrade().map_or(0, |lua| lua.used_memory());
    let mut sizes = vec![used()];
    while free_garbage_step() {
        sizes.push(used());
    }
    assert!(sizes[0] > 4 << 20 && sizes.ends_with(&[0]), "{sizes:?}");
    // The largest single object is the list, at 1 MiB.
    assert!(sizes.windows(2).all(|it| it[0].saturating_sub(it[1]) < 1200 << 10), "{sizes:?}");
}

#[test]
fn state_follows_the_scripts_name() {
    let marking = |(name, mark): (&str, &str)| {
        let source = format!(
            "function on_packet(packet, session)
              session.state.mark = session.state.mark or '{mark}'
              packet:replace(packet.data .. session.state.mark)
            end"
        );
        script(name, source.as_bytes())
    };
    let old = [("a", "1"), ("gone", "2"), ("b", "3"), ("a", "4")];
    let mut rig = Rig::of(&old.map(marking), Fallback::Drop);
    rig.passes("");
    rig.reload(&["b", "a", "new", "a", "a"].map(|name| marking((name, "-"))));
    let mut packet = Packet::default();
    assert_eq!(rig.pass(Direction::FromClient, &mut packet), Verdict::Pass);
    assert_eq!(packet.data, "31-4-");
}

#[test]
fn deep_wide_and_repetitive_states_are_carried_out_of_a_full_one() {
    let mut rig = Rig::new(&["local deep, wide, long = {}, {}, ('x'):rep(1e6)
        for i = 1, 100000 do deep, wide[i] = { deep }, { long } end
        function on_packet(_, session) session.state.deep, session.state.wide = deep, wide end"]);
    rig.passes("");
    let lua = &rig.scripts.sandbox.lua;
    lua.gc_collect().unwrap();
    lua.set_memory_limit(lua.used_memory()).unwrap();
    rig.reload(&numbered(&["function on_packet(_, session)
        assert(#session.state.wide == 100000 and #session.state.wide[100000][1] == 1e6)
    end"]));
    rig.passes("");
    let state = rig.scripts.chain[0].state(rig.session.key).unwrap();
    let deep = state.get::<Option<mlua::Table>>("deep").unwrap();
    assert_eq!(std::iter::successors(deep, |table| table.get(1).unwrap()).count(), 100_001);
}

#[test]
fn a_state_that_does_not_fit_fails_its_session() {
    let mut rig = Rig::on_packet("session.state.long = ('x'):rep(1e6)");
    rig.passes("");
    let new = Rig::on_packet("").scripts;
    new.sandbox.lua.set_memory_limit(new.sandbox.lua.used_memory() + 100_000).unwrap();
    assert_eq!(new.adopt(rig.session).err(), Some(Reason::ScriptError));
}

#[test]
fn the_top_level_logs_with_its_route_however_late_it_loads() {
    let mut rig = Rig::on_packet("print('busy')");
    rig.now = rig.now + Duration::from_secs(3_600);
    rig.passes("");
    rig.reload(&numbered(&["print('loaded') on_close = print"]));
    rig.logged("loaded route=\"game\" script=\"1.lua\"\n");
}
