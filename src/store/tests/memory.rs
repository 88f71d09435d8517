use std::net::Ipv4Addr;
use std::thread;

use super::*;

#[test]
fn keys_expire_and_a_counter_keeps_its_first_ttl() {
    let store = Store::default();
    store.set(b"a", bytes(b"\xff"), Some(secs(5)), at(0)).unwrap();
    assert_eq!((store.get(b"a", at(4)), store.get(b"a", at(5))), (bytes(b"\xff"), None));
    store.set(b"a", bytes(b"b"), None, at(4)).unwrap();
    assert_eq!(store.incr(b"n", 2, Some(secs(10)), at(0)), Ok(2));
    assert_eq!(store.incr(b"n", -3, Some(secs(10)), at(9)), Ok(-1));
    assert_eq!(store.incr(b"n", 1, Some(Duration::MAX), at(10)), Ok(1));
    assert_eq!(store.get(b"a", at(1 << 30)), bytes(b"b"));
    store.set(b"a", None, None, at(10)).unwrap();
    assert_eq!(store.get(b"a", at(10)), None);
}

#[test]
fn a_refused_write_changes_nothing() {
    let store = Store::default();
    store.set(&[0; MAX_KEY], bytes(&[0; MAX_VALUE]), None, at(0)).unwrap();
    assert_eq!(store.incr(&[0; MAX_KEY + 1], 1, None, at(0)), Err(WriteError::KeyTooLong));
    assert_eq!(store.incr(&[0; MAX_KEY], 1, None, at(0)), Err(WriteError::NotAnInteger));
    store.incr(b"n", i64::MAX, None, at(0)).unwrap();
    assert_eq!(store.incr(b"n", 1, None, at(0)), Err(WriteError::Overflow));
    let long = bytes(&[0; MAX_VALUE + 1]);
    assert_eq!(store.set(b"n", long, None, at(0)), Err(WriteError::ValueTooLong));
    assert_eq!(store.get(b"n", at(0)), Some(Value::Integer(i64::MAX)));
}

#[test]
fn full_keys_refuse_new_ones_and_crowd_out_nothing() {
    let store = Store::default();
    for key in 0..MAX_KEYS {
        store.incr(&key.to_be_bytes(), 1, Some(secs(9)), at(0)).unwrap();
    }
    assert_eq!(store.incr(b"new", 1, None, at(8)), Err(WriteError::Full));
    assert_eq!(store.incr(&7_usize.to_be_bytes(), 1, None, at(8)), Ok(2));
    store.ban(ip("192.0.2.1"), secs(1), &(&Reason::Banned).into(), at(8));
    assert!(store.is_banned(ip("192.0.2.1"), at(8)));
    assert_eq!(store.spend_ticket("a", secs(9), at(8)), Ok(()));
    assert_eq!(store.incr(b"new", 1, None, at(9)), Ok(1));
}

#[test]
fn a_ban_covers_an_address_or_a_64_and_is_never_shortened() {
    let store = Store::default();
    for (client, seconds) in [("::ffff:192.0.2.1", 10), ("192.0.2.1", 1), ("2001:db8::1", 5)] {
        store.ban(ip(client), secs(seconds), &(&Reason::Banned).into(), at(0));
    }
    store.ban(ip("2001:db8::2"), secs(9), &(&Reason::Banned).into(), at(1));
    let clients = ["192.0.2.1", "2001:db8::ffff:0:0:9", "192.0.2.2", "2001:db8:0:1::1"];
    let banned = |now| clients.map(|client| store.is_banned(ip(client), now));
    assert_eq!(banned(at(9)), [true, true, false, false]);
    assert_eq!(banned(at(10)), [false; 4]);
}

#[test]
fn the_ban_that_ends_soonest_makes_room() {
    let (store, client) = (Store::default(), |n: usize| Ipv4Addr::from_bits(n as u32).into());
    for n in 0..=MAX_BANS {
        store.ban(client(n), secs(if n == 7 { 5 } else { 9 }), &(&Reason::Banned).into(), at(0));
    }
    let free: Vec<_> = (0..=MAX_BANS).filter(|&n| !store.is_banned(client(n), at(0))).collect();
    assert_eq!(free, [7]);
}

#[test]
fn a_ticket_is_spent_once_unless_it_is_refunded() {
    let store = Store::default();
    store.calendar.set(at(0), secs(1_000));
    assert_eq!(store.spend_ticket("a", secs(1_060), at(0)), Ok(()));
    store.refund_ticket("a");
    assert_eq!(store.spend_ticket("a", secs(1_060), at(1)), Ok(()));
    assert_eq!(store.spend_ticket("a", secs(1_060), at(59)), Err(Reason::TicketUsed));
    assert_eq!(store.spend_ticket("a", secs(1_120), at(60)), Ok(()));
}

#[test]
fn no_spent_ticket_is_forgotten_to_make_room() {
    let store = Store::default();
    for n in 0..MAX_TICKETS {
        let entry = Entry { value: Value::Boolean(true), ends: secs(9) };
        store.tables.tickets.write().insert(&n.to_be_bytes(), entry);
    }
    assert_eq!(store.spend_ticket("a", secs(60), at(8)), Err(Reason::TableFull));
    assert_eq!(store.spend_ticket("a", secs(60), at(9)), Ok(()));
}

#[test]
fn threads_agree() {
    let store = Store::default();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for n in 0..1_000 {
                    store.incr(b"tried", 1, None, at(0)).unwrap();
                    if store.spend_ticket(&n.to_string(), secs(9), at(0)).is_ok() {
                        store.incr(b"spent", 1, None, at(0)).unwrap();
                    }
                }
            });
        }
    });
    assert_eq!(store.get(b"tried", at(0)), Some(Value::Integer(4_000)));
    assert_eq!(store.get(b"spent", at(0)), Some(Value::Integer(1_000)));
}
