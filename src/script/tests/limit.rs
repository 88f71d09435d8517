//! The `limit` module.

use super::*;

fn limited(terms: &str, take: &str) -> Vec<config::Script> {
    numbered(&[&format!(
        "local limiter = limit.new {{ name = 'a', {terms} }}
        function on_packet(packet) if not limiter:take({take}) then packet:drop() end end"
    )])
}

fn admitted(rig: &mut Rig, data: &str) -> usize {
    (0..200).filter(|_| rig.send(data) == Verdict::Pass).count()
}

#[test]
fn each_key_has_its_burst_and_then_its_rate() {
    let mut rig = Rig::of(&limited("rate = 2, burst = 5", "packet.data"), Fallback::Drop);
    let long = "x".repeat(1_000);
    for key in ["a", "b", &format!("{long}a"), &format!("{long}b")] {
        assert_eq!(admitted(&mut rig, key), 5);
    }
    rig.now = rig.now + Duration::from_secs(1);
    assert_eq!(admitted(&mut rig, "a"), 2);

    let mut rig = Rig::of(&limited("rate = 10", "nil, packet.len"), Fallback::Drop);
    assert_eq!([admitted(&mut rig, &long), admitted(&mut rig, "abc")], [0, 3]);
    let mut rig = Rig::of(&limited("rate = 0.5", "tonumber(packet.data)"), Fallback::Drop);
    assert_eq!(["7", "7.0", "7.5"].map(|key| admitted(&mut rig, key)), [1, 0, 1]);
}

#[test]
fn what_was_spent_survives_a_reload_to_any_rate() {
    let slow = limited("rate = 0.01, burst = 10", "");
    let mut rig = Rig::of(&slow, Fallback::Drop);
    (0..4).for_each(|_| rig.passes(""));
    rig.reload(&slow);
    assert_eq!(admitted(&mut rig, ""), 6);
    rig.reload(&limited("rate = 100", ""));
    assert_eq!(admitted(&mut rig, ""), 90);
    rig.reload(&slow);
    assert_eq!(admitted(&mut rig, ""), 0);
}

#[test]
fn four_workers_admit_what_one_would_and_routes_are_apart() {
    let scripts = limited("rate = 1, burst = 300", "packet:byte(1)");
    let (metrics, shared) = (Metrics::default(), Arc::default());
    let work = |route, start: &std::sync::Barrier| {
        let scripts = Scripts::load(&scripts, Fallback::Drop, &metrics.route(route), &shared);
        let (mut session, effects) = (scripts.unwrap().attach(info(1)).unwrap(), &mut None);
        start.wait();
        let packets = (0..4_000).map(|n| Packet::new(vec![(n % 4) as u8]));
        let judge = |mut it| {
            session.on_packet(
                Direction::FromClient,
                &mut it,
                &mut Reading::default(),
                Moment::START,
                effects,
            )
        };
        packets.map(judge).filter(|verdict| *verdict == Verdict::Pass).count()
    };
    for (route, workers) in [("one", 1), ("four", 4)] {
        let start = std::sync::Barrier::new(workers);
        let total: usize = std::thread::scope(|scope| {
            let all: Vec<_> = (0..workers).map(|_| scope.spawn(|| work(route, &start))).collect();
            all.into_iter().map(|worker| worker.join().unwrap()).sum()
        });
        assert_eq!(total, 4 * 300, "{route}");
    }
}

#[test]
fn has_says_what_take_would_and_takes_nothing() {
    let script = "local limiter = limit.new { name = 'a', rate = 1, burst = 3 }
        function on_packet(packet)
          local has = limiter:has('key', packet.len)
          assert(has == limiter:has('key', packet.len) and has == limiter:take('key', packet.len))
          if not has then packet:drop('empty') end
        end";
    let mut rig = Rig::new(&[script]);
    let verdicts = ["four", "ab", "ab", "a", "a"].map(|data| rig.send(data));
    let empty = || Verdict::Drop(word("empty"));
    assert_eq!(verdicts, [empty(), Verdict::Pass, empty(), Verdict::Pass, empty()]);
}

#[test]
fn wrong_limiters_are_refused() {
    for (source, message) in [
        ("limit.new 'a'", "a limiter's settings must be a table, not string"),
        ("limit.new { rate = 1 }", "a limiter's `name` must be a string, not nil"),
        ("limit.new { name = 'a' }", "`rate` must be a number, not nil"),
        ("limit.new { name = 'a', rate = 0 }", "`rate` must be above 0"),
        ("limit.new { name = 'a', rate = 1, burst = 0.5 }", "`burst` must be from 1"),
        ("limit.new { name = 'a', rate = 1, brust = 2 }", "did you mean `burst`?"),
        ("limit.new { name = 'a', rate = 1, scope = 'host' }", "or \"fleet\", not host"),
        ("for n = 1, 2 do limit.new { name = 'a', rate = n } end", "already has a limiter `a`"),
        ("for n = 1, 65 do limit.new { name = 'a' .. n, rate = 1 } end", "may have 64 limiters"),
        ("limit.new { name = 'a', rate = 1 }:take()", "can only be called inside a hook"),
        ("limit.new { name = 'a', rate = 1 }.take('k')", "write limiter:take(...), with a colon"),
    ] {
        does_not_load(source, message);
    }
    fails("limit.new { name = 'a', rate = 1 }", "can only be called as the script loads");
    for (take, message) in [("{}", "a key must be"), ("1, -1", "at least 0"), ("1, 0.5", "whole")] {
        let mut rig = Rig::of(&limited("rate = 1", take), Fallback::Drop);
        assert_eq!(rig.send(""), FAILED);
        rig.logged(message);
    }
}
