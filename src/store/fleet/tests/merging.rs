use super::*;

/// Plays `story`, and checks where it ends whichever proxy reaches Redis first after it, and
/// whether or not Redis has been emptied.
fn ends_as<T: PartialEq + std::fmt::Debug>(
    look: impl Fn(&Proxy) -> T,
    wanted: T,
    story: impl Fn(&mut Proxy, &mut Proxy, &mut FakeRedis),
) {
    for (is_swapped, is_emptied) in [(false, false), (true, false), (false, true), (true, true)] {
        let (mut redis, mut a, mut b) = (FakeRedis::empty(), Proxy::new(), Proxy::new());
        both(&mut a, &mut b, &mut redis);
        story(&mut a, &mut b, &mut redis);
        if is_emptied {
            redis = FakeRedis::empty();
        }
        if is_swapped {
            std::mem::swap(&mut a, &mut b);
        }
        both(&mut a, &mut b, &mut redis);
        let mut newcomer = Proxy::new();
        for proxy in [&mut a, &mut b, &mut newcomer] {
            proxy.sync(&mut redis);
            assert_eq!(look(proxy), wanted, "swapped: {is_swapped}, emptied: {is_emptied}");
            assert_eq!(proxy.replica.pending(), 0);
        }
    }
}

fn both(a: &mut Proxy, b: &mut Proxy, redis: &mut FakeRedis) {
    a.sync(redis);
    b.sync(redis);
}

#[test]
fn the_longer_ban_wins() {
    ends_as(Proxy::banned_for, Some(99), |a, b, _| {
        a.ban(100);
        pass(1);
        b.ban(10);
    });
}

#[test]
fn a_ban_from_elsewhere_expels_once() {
    ends_as(Proxy::banned_for, Some(200), |a, b, redis| {
        for seconds in [100, 200] {
            a.ban(seconds);
            both(a, b, redis);
        }
        assert_eq!(*b.host.expelled.lock().unwrap(), [CLIENT]);
    });
}

#[test]
fn a_proxy_that_missed_an_unban_does_not_bring_the_ban_back() {
    ends_as(Proxy::banned_for, None, |a, b, redis| {
        a.ban(100_000);
        both(a, b, redis);
        a.unban();
        a.sync(redis);
        pass(90_000);
        a.sync(redis);
    });
}

#[test]
fn a_short_ban_after_an_unban_replaces_a_long_one_even_from_a_slow_clock() {
    ends_as(
        |proxy| proxy.banned_for().map(|left| left <= 60),
        Some(true),
        |a, b, redis| {
            let calendar = &b.host.store.calendar;
            calendar.set(now(), calendar.unix(now()) - Duration::from_secs(5));
            a.ban(1_000);
            both(a, b, redis);
            b.unban();
            b.ban(30);
        },
    );
}

#[test]
fn the_later_write_wins_and_a_removal_is_one() {
    for later in [Some(3), None] {
        ends_as(Proxy::get, later, |a, b, redis| {
            a.set(Some(1), None);
            both(a, b, redis);
            b.set(Some(2), None);
            pass(1);
            a.set(later, None);
        });
    }
}

#[test]
fn a_value_that_has_expired_does_not_uncover_the_one_before() {
    ends_as(Proxy::get, None, |a, b, redis| {
        a.set(Some(1), None);
        both(a, b, redis);
        a.set(Some(2), Some(1));
        a.sync(redis);
        pass(3_600);
    });
}

#[test]
fn increments_add_up() {
    ends_as(Proxy::get, Some(1_111), |a, b, redis| {
        a.incr(1_000, None);
        both(a, b, redis);
        a.incr(100, None);
        a.incr(10, None);
        b.incr(1, None);
    });
}

#[test]
fn an_increment_whose_reply_was_lost_counts_once() {
    ends_as(Proxy::get, Some(11), |a, _, redis| {
        a.incr(10, None);
        redis.loses_next_reply = true;
        assert!(a.replica.round(redis, &[]).is_err());
        a.incr(1, None);
        a.replica.catch_up(redis).unwrap();
        assert_eq!(a.get(), Some(11));
    });
}

#[test]
fn increments_to_a_window_that_has_passed_are_left_out() {
    ends_as(Proxy::get, Some(1), |a, b, _| {
        a.incr(100, Some(10));
        b.incr(10, Some(10));
        pass(11);
        b.incr(1, Some(10));
    });
}

#[test]
fn more_than_a_batch_arrives() {
    ends_as(
        |proxy| proxy.host.store.bans(now()).count(),
        1_200,
        |a, _, _| {
            for ip in (0..1_200).map(std::net::Ipv4Addr::from_bits) {
                a.host.store.ban(
                    ip.into(),
                    Duration::from_secs(60),
                    &(&Reason::Kicked).into(),
                    now(),
                );
            }
        },
    );
}

#[test]
fn what_waits_is_coalesced_and_bounded() {
    let proxy = Proxy::new();
    (0..100).for_each(|_| proxy.incr(1, None));
    assert_eq!(proxy.replica.pending(), 1);
    for key in 0..outbox::MAX_CHANGES {
        proxy.host.store.set(&key.to_be_bytes(), None, None, now()).unwrap();
    }
    assert_eq!(proxy.replica.pending(), outbox::MAX_CHANGES);
    assert_eq!(proxy.host.store.fleet.as_ref().unwrap().outbox.take_lost(), 1);
}
