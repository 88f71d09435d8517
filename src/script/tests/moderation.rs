//! `json`, `lists`, the arguments of `http` and `sessions`, and tags.

use super::*;
use crate::policy::PortBan;
use crate::store::BanNote;

#[test]
fn json_goes_both_ways() {
    let mut rig = Rig::on_packet(
        r#"local text = '{"a":[1,2.5,"é\\n",true],"big":9007199254740993,"empty":[],"none":{}}'
        assert(json.encode(json.decode(text)) == text)
        assert(json.encode { "\255", json.array() } == '["\u{fffd}",[]]')
        assert(next(json.decode('{"a":null}')) == nil)
        for _, bad in ipairs { "", "{", "[1,]", "\255", ("["):rep(999) } do
          local value, why = json.decode(bad)
          assert(value == nil and #why > 0)
        end"#,
    );
    rig.passes("");
}

#[test]
fn a_list_takes_whatever_a_client_may_have_sent() {
    let mut rig = Rig::on_packet(
        "if not lists.vips:has(packet.len > 0 and packet.data or nil) then packet:drop() end",
    );
    for listed in ["ALICE", "198.51.100.255", "::ffff:198.51.100.1"] {
        rig.passes(listed);
    }
    for other in
        [&b""[..], b"alice ", b"\xffalice", b"198.51.101.0", b"198.51.100.0/24", &[b'a'; 999]]
    {
        assert_eq!(rig.send(other), Verdict::Drop(word("script")), "{other:?}");
    }
}

#[test]
fn mistakes_are_named() {
    for (body, message) in [
        ("json.encode(print)", "not function"),
        ("json.encode(0 / 0)", "finite"),
        ("local t = {} t.t = t json.encode(t)", "does it hold itself"),
        ("json.encode { [true] = 1 }", "a key must be a string"),
        ("lists.vip:has('a')", "did you mean `vips`"),
        ("lists.vips.has('a')", "with a colon"),
        ("sessions.find { name = nil }", "no tag is given"),
        ("sessions.count('bob')", "a table such as"),
        ("http.request { url = 'http://127.0.0.1' }", "only in on_connect"),
        ("http.send { url = 'http://127.0.0.1/secret' }", "`http://127.0.0.1` is not in"),
        ("http.send { url = 'file:///etc/passwd' }", "`url` is not a URL"),
        ("http.send { url = 'http://a/ b' }", "http.escape"),
        ("http.send { url = 'http://a', headers = { a = 'b\\r\\nc: d' } }", "control character"),
        ("http.send { url = 'http://a', headers = { Host = 'b' } }", "set by the proxy"),
        ("http.send { url = 'http://a', body = ('x'):rep(70000) }", "over 64 KiB"),
        ("http.send { uri = 'http://a' }", "did you mean `url`"),
    ] {
        fails(body, message);
    }
}

#[test]
fn a_tag_shows_at_once_and_is_undone_if_the_hook_fails() {
    let mut rig = Rig::on_packet(
        "session:tag('a', packet.data) assert(session.tags.a == packet.data and packet.len == 1)",
    );
    rig.passes("1");
    assert_eq!(rig.send("22"), FAILED);
    assert_eq!(rig.session.info.tags.borrow().get("a"), Some("1"));
}

#[test]
fn a_ban_is_found_by_name_however_many_others_there_are() {
    let mut rig = Rig::on_packet(
        "local found = bans.find('BOB')
        packet:answer(('%d %s %d'):format(#found, found[1].address, #bans.find('carol')))",
    );
    let (bans, hour) = (&rig.shared.bans, Duration::from_secs(3_600));
    let note = |name: &str| BanNote { reason: "spam".into(), name: Some(name.into()) };
    for number in 0..30_000 {
        let (client, ends) = (([192, 0, 2, 9], number).into(), rig.now + hour);
        bans.lockouts.ban(PortBan { client, ends, note: note("bob") });
    }
    // A longer ban replaces the name, and a lifted one leaves none behind.
    for (host, name, hours) in [(1, "carol", 1), (1, "Bob", 2), (2, "carol", 1)] {
        bans.store.ban([192, 0, 2, host].into(), hour * hours, &note(name), rig.now);
    }
    bans.lift_address([192, 0, 2, 2].into(), rig.now);
    let _ = rig.send("");
    assert_eq!(rig.effects.sends[0].1, "100 192.0.2.1 0");
}
