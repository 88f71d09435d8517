use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use tempfile::{TempDir, tempdir};

use super::*;
use crate::store::format::{HEADER, Record};
use crate::store::journal::{LOG, NEXT_LOG, SLACK};
use crate::store::table::MAX_CHANGES;

const VERSION_1: &[u8] = include_bytes!("version-1.bin");
/// A minute before the entries in that file end.
const DATE: u64 = 1_800_000_000;

fn open(folder: &Path, date: u64) -> Result<Store, OpenError> {
    let calendar = WallClock::default();
    calendar.set(at(0), secs(date));
    Store::open(folder, calendar, at(0))
}

fn folder_with(log: &[u8]) -> TempDir {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join(LOG), log).unwrap();
    folder
}

/// A store that is saved only when the test says so.
fn by_hand(folder: &Path) -> (Store, Journal) {
    let store = Store::default();
    let mut journal = Journal::lock(folder, store.tables.clone()).unwrap().load(secs(0)).unwrap();
    journal.save().unwrap();
    (store, journal)
}

/// What a proxy would find if this one were killed now.
fn after_a_kill(folder: &Path) -> Store {
    by_hand(folder_with(&fs::read(folder.join(LOG)).unwrap()).path()).0
}

#[test]
fn version_1_is_read_and_survives_being_rewritten() {
    let folder = folder_with(VERSION_1);
    for _ in 0..2 {
        let store = open(folder.path(), DATE).unwrap();
        let keys = [&b"gone"[..], b"flag", b"count", b"ratio", b"\0\xff"];
        let values = [Value::Boolean(true), Value::Integer(-7), Value::Number(0.5)].map(Some);
        let expected = [&[None][..], &values, &[bytes(b"\r\n\xfe")]].concat();
        assert_eq!(keys.map(|key| store.get(key, at(59)))[..], expected);
        assert!(store.is_banned(ip("2001:db8::9"), at(59)));
        assert!(!store.is_banned(ip("192.0.2.1"), at(60)));
        let ban = store.tables.bans.read().get(&[192, 0, 2, 1], secs(DATE)).cloned();
        assert_eq!(ban.map(|ban| ban.value), bytes(b"flood"));
        assert_eq!(store.spend_ticket("spent", secs(DATE + 60), at(0)), Err(Reason::TicketUsed));
    }
}

#[test]
fn a_restart_keeps_what_has_not_ended() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("new/state");
    let store = open(&folder, DATE).unwrap();
    store.ban(ip("192.0.2.1"), secs(60), &(&Reason::from_script(b"flood")).into(), at(0));
    store.set(b"short", bytes(b"a"), Some(secs(30)), at(0)).unwrap();
    store.spend_ticket("spent", secs(DATE + 60), at(0)).unwrap();
    store.spend_ticket("refunded", secs(DATE + 60), at(0)).unwrap();
    store.refund_ticket("refunded");
    assert!(matches!(open(&folder, DATE), Err(OpenError::Locked(_))));
    drop(store);

    let store = open(&folder, DATE + 30).unwrap();
    assert_eq!([29, 30].map(|now| store.is_banned(ip("192.0.2.1"), at(now))), [true, false]);
    assert_eq!(store.get(b"short", at(0)), None);
    let spend = |id| store.spend_ticket(id, secs(DATE + 60), at(0));
    assert_eq!((spend("spent"), spend("refunded")), (Err(Reason::TicketUsed), Ok(())));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&folder), mode(&folder.join(LOG))), (0o700, 0o600));
}

#[test]
fn changes_reach_the_disk_by_themselves() {
    let (folder, started) = (tempdir().unwrap(), Instant::now());
    let store = open(folder.path(), DATE).unwrap();
    store.set(b"a", bytes(b"b"), None, at(0)).unwrap();
    while after_a_kill(folder.path()).get(b"a", at(0)) != bytes(b"b") {
        assert!(started.elapsed() < secs(60));
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_cut_at_any_byte_loses_only_the_record_that_it_falls_in() {
    let folder = tempdir().unwrap();
    let (store, mut journal) = by_hand(folder.path());
    let ends = [1, 2, 3].map(|_| {
        store.incr(b"n", 1, None, at(0)).unwrap();
        journal.save().unwrap();
        fs::read(folder.path().join(LOG)).unwrap().len()
    });
    let log = fs::read(folder.path().join(LOG)).unwrap();
    for cut in 0..=log.len() {
        let whole = ends.iter().filter(|&&end| end <= cut).count() as i64;
        for zeros in [0, if cut < HEADER.len() { 0 } else { 100 }] {
            let folder = folder_with(&[&log[..cut], &vec![0; zeros]].concat());
            fs::write(folder.path().join(NEXT_LOG), &log[..cut]).unwrap();
            let (store, mut journal) = by_hand(folder.path());
            assert_eq!(store.incr(b"n", 10, None, at(0)), Ok(whole + 10), "{cut}");
            journal.save().unwrap();
            let found = after_a_kill(folder.path()).get(b"n", at(0));
            assert_eq!(found, Some(Value::Integer(whole + 10)), "{cut}");
        }
    }
}

#[test]
fn damage_at_any_byte_is_reported_and_left_alone() {
    let mut rest = &VERSION_1[HEADER.len()..];
    while let Ok((_, after)) = Record::decode(rest) {
        let start = VERSION_1.len() - rest.len();
        for offset in start..VERSION_1.len() - after.len() {
            let mut log = VERSION_1.to_vec();
            log[offset] ^= 0x40;
            let folder = folder_with(&log);
            let error = open(folder.path(), DATE).err();
            assert!(matches!(error, Some(OpenError::Damaged(_, at)) if at == start), "{offset}");
            assert_eq!(fs::read(folder.path().join(LOG)).unwrap(), log);
        }
        rest = after;
    }
    assert!(rest.is_empty());
}

#[test]
fn a_newer_or_foreign_file_is_refused_and_left_alone() {
    for (log, says) in [
        (&b"tollbridge store 12\n\xff"[..], "is in format 12"),
        (b"tollbridge store 1\r\n", "is not a Tollbridge store"),
        (b"x", "is not a Tollbridge store"),
    ] {
        let folder = folder_with(log);
        let message = open(folder.path(), DATE).err().unwrap().to_string();
        assert!(message.contains(says), "{message}");
        assert_eq!(fs::read(folder.path().join(LOG)).unwrap(), log);
    }
}

#[test]
fn the_log_is_compacted() {
    let folder = tempdir().unwrap();
    let (store, mut journal) = by_hand(folder.path());
    store.set(b"kept", bytes(b"a"), None, at(0)).unwrap();
    for round in 0..50 {
        (0..100).for_each(|key| store.set(&[key], bytes(&[round; 1_000]), None, at(0)).unwrap());
        journal.save().unwrap();
        assert!(fs::metadata(folder.path().join(LOG)).unwrap().len() < SLACK + 210_000);
    }
    let found = after_a_kill(folder.path());
    assert_eq!(found.get(b"kept", at(0)), bytes(b"a"));
    assert!((0..100).all(|key| found.get(&[key], at(0)) == bytes(&[49; 1_000])));
}

#[test]
fn a_save_that_fails_is_made_up_for() {
    let folder = tempdir().unwrap();
    let (store, mut journal) = by_hand(folder.path());
    store.set(b"old", bytes(b"a"), None, at(0)).unwrap();
    journal.save().unwrap();
    // More changes than are listed call for a new log, and a folder is in its way.
    fs::create_dir(folder.path().join(NEXT_LOG)).unwrap();
    let keys = || (0..=MAX_CHANGES).map(usize::to_be_bytes);
    keys().for_each(|key| store.set(&key, bytes(b"b"), None, at(0)).unwrap());
    assert!(journal.save().is_err() && journal.save().is_err());
    assert_eq!(after_a_kill(folder.path()).get(b"old", at(0)), bytes(b"a"));

    fs::remove_dir(folder.path().join(NEXT_LOG)).unwrap();
    journal.save().unwrap();
    let found = after_a_kill(folder.path());
    assert!(keys().all(|key| found.get(&key, at(0)) == bytes(b"b")));
}

#[test]
fn a_folder_that_another_proxy_has_taken_is_left_to_it() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("state");
    let (store, mut journal) = by_hand(&folder);
    store.set(b"mine", bytes(b"a"), None, at(0)).unwrap();
    fs::remove_dir_all(&folder).unwrap();
    let other = by_hand(&folder);
    assert!(journal.save().is_err() && journal.save().is_err());
    assert_eq!(after_a_kill(&folder).get(b"mine", at(0)), None);

    drop(other);
    journal.save().unwrap();
    assert_eq!(after_a_kill(&folder).get(b"mine", at(0)), bytes(b"a"));
    assert!(matches!(open(&folder, DATE), Err(OpenError::Locked(_))));
}
