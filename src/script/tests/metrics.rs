//! The `metrics` module.

use super::*;

const COUNTING: &str = "
    local seen = metrics.counter { name = 'seen_total', help = 'Seen.', labels = { 'kind', 'at' } }
    local level = metrics.gauge { name = 'level' }
    function on_packet(packet) seen:add(2, packet.data, 1) level:set(5) level:add(-1.5) end";

fn exported(rig: &Rig) -> String {
    let text = rig.metrics.render();
    text.split_inclusive('\n').filter(|line| line.contains("tollbridge_lua_")).collect()
}

#[test]
fn series_appear_at_first_use_and_survive_reloads() {
    let mut rig = Rig::new(&[COUNTING]);
    assert_eq!(exported(&rig), "");
    rig.passes("a\"\n");
    rig.reload(&numbered(&[COUNTING]));
    rig.passes("a\"\n");
    let swapped = COUNTING.replace("'kind', 'at'", "'at', 'kind'");
    rig.reload(&numbered(&[&swapped.replace("packet.data, 1", "1, packet.data")]));
    rig.passes("a\"\n");
    let expected = r#"# HELP tollbridge_lua_level Defined by a script.
# TYPE tollbridge_lua_level gauge
tollbridge_lua_level{route="game"} 3.5
# HELP tollbridge_lua_seen_total Seen.
# TYPE tollbridge_lua_seen_total counter
tollbridge_lua_seen_total{at="1",kind="a\"_",route="game"} 6
"#;
    assert_eq!(exported(&rig), expected);
}

#[test]
fn routes_may_give_one_name_different_labels() {
    let mut rig = Rig::new(&[COUNTING]);
    rig.passes("a");
    let other = "local c = metrics.counter { name = 'seen_total' } function on_tick() c:add(1) end";
    let route = rig.metrics.route("other");
    let scripts = Scripts::load(&numbered(&[other]), Fallback::Close, &route, &rig.shared).unwrap();
    rig.session = scripts.attach(info(8)).unwrap();
    rig.tick().unwrap();
    let text = exported(&rig);
    assert_eq!(text.matches("# TYPE tollbridge_lua_seen_total").count(), 1);
    assert!(text.contains(r#"{route="other"} 1"#) && text.contains(r#"route="game"} 2"#), "{text}");
}

#[test]
fn clients_cannot_make_series_without_end() {
    let mut rig = Rig::new(&[COUNTING]);
    (0..1_000).chain([0]).for_each(|n| rig.passes(n.to_string()));
    let text = exported(&rig);
    assert_eq!(text.matches("seen_total{").count(), 256 + 1);
    assert!(text.contains(r#"{at="1",kind="0",route="game"} 4"#));
    assert!(text.contains(r#"{at="other",kind="other",route="game"} 1488"#));
}

#[test]
fn wrong_metrics_are_refused() {
    for (source, message) in [
        ("metrics.counter { name = 'a' }", "write `a_total`"),
        ("metrics.gauge { name = 'a_total' }", "only a counter's name ends in `_total`"),
        ("metrics.gauge { name = 'a-b' }", "letters, digits and `_`, not `a-b`"),
        ("metrics.gauge { name = 'a', labels = { '__x' } }", "a label must be a letter"),
        ("metrics.gauge { name = 'a', labels = { 'route' } }", "the label `route` is taken"),
        ("metrics.gauge { name = 'a', labels = { 'b', 'b' } }", "the label `b` is taken"),
        ("metrics.gauge { name = 'a', labels = { b = 1 } }", "`labels` must be a list"),
        ("metrics.gauge { name = 'a', labels = { 'a', 'b', 'c', 'd', 'e' } }", "have 4 labels"),
        ("metrics.gauge { name = 'a' } metrics.gauge { name = 'a', labels = { 'b' } }", "already"),
        ("for n = 1, 65 do metrics.gauge { name = 'a' .. n } end", "may have 64 metrics"),
        ("metrics.gauge { name = 'a' }:set(1)", "can only be called inside a hook"),
    ] {
        does_not_load(source, message);
    }
    for (update, message) in [
        ("add(-2, 1, 1)", "an amount must be at least 0"),
        ("add(0 / 0, 1, 1)", "must be finite"),
        ("add(2, 1)", "`seen_total` takes a number and 2 label values, not 1"),
        ("add(2, 1, nil)", "a label's value must be"),
    ] {
        let mut rig = Rig::new(&[&COUNTING.replace("add(2, packet.data, 1)", update)]);
        assert_eq!(rig.send(""), FAILED);
        rig.logged(message);
    }
}
