//! What the new process has after an upgrade.

use super::super::fleet::{Change, Name};
use super::*;

fn copy_all(old: &Store, new: &Store) {
    old.track_changes(true);
    new.import(&old.export_all(at(0)).collect::<Vec<_>>().concat(), true, at(0)).unwrap();
}

#[test]
fn what_the_old_process_removes_is_removed_from_the_new_redis_too() {
    let (old, new, client) =
        (Store::default(), Store::shared(WallClock::default()), ip("192.0.2.1"));
    old.set(b"key", bytes(b"value"), None, at(0)).unwrap();
    old.ban(client, secs(60), &(&Reason::Kicked).into(), at(0));
    copy_all(&old, &new);
    old.set(b"key", None, None, at(1)).unwrap();
    old.unban(client, at(1));
    new.import(&old.export_changes(), true, at(1)).unwrap();

    let outbox = &new.fleet.as_ref().unwrap().outbox;
    for name in
        [Name(TableKind::Key, b"key"[..].into()), Name(TableKind::Ban, ban_key(client)[..].into())]
    {
        let change = outbox.waiting(&name);
        assert!(
            matches!(&change, Some(Change::Put(record)) if record.entry.is_none()),
            "{change:?}"
        );
    }
}

#[test]
fn a_key_that_expires_in_the_old_process_is_left_to_the_new_one() {
    let (old, new) = (Store::default(), Store::default());
    old.set(b"key", bytes(b"old"), Some(secs(1)), at(0)).unwrap();
    copy_all(&old, &new);
    new.set(b"key", bytes(b"new"), None, at(2)).unwrap();
    old.set(b"other", bytes(b"sweeps the first"), None, at(3)).unwrap();
    new.import(&old.export_changes(), true, at(3)).unwrap();
    assert_eq!(
        [&b"key"[..], b"other"].map(|key| new.get(key, at(3))),
        [bytes(b"new"), bytes(b"sweeps the first")]
    );
}

#[test]
fn a_key_that_is_overwritten_and_expires_between_two_exports_is_removed() {
    let (old, new) = (Store::default(), Store::default());
    old.set(b"key", bytes(b"for ever"), None, at(0)).unwrap();
    copy_all(&old, &new);
    old.set(b"key", bytes(b"briefly"), Some(secs(1)), at(0)).unwrap();
    old.set(b"other", bytes(b"sweeps the first"), None, at(2)).unwrap();
    new.import(&old.export_changes(), true, at(2)).unwrap();
    assert_eq!(new.get(b"key", at(2)), None);
}
