//! Decides how much of a changing file applies to its list.
//!
//! A file that is being rewritten in place lacks entries that it will have again, and its last line
//! may be cut short. So whole lines are added at once, but entries are removed, and a last line
//! without an end is added, only when the file has settled.

use std::sync::Arc;
use std::time::Duration;

use super::List;
use super::entries::{Entries, hash};
use super::writers::{SETTLING_TIME, WriteState};
use crate::model::Moment;

/// Every rewrite begins with a file of no bytes, so that takes longer to settle.
const SETTLING_TIME_IF_EMPTY: Duration = Duration::from_secs(5);
/// Bounds what a file that never settles can pile up.
const MAX_UNSETTLED_ENTRIES: usize = 16 << 20;

pub struct Updater {
    pub list: Arc<List>,
    unsettled: Option<Unsettled>,
}

/// The file's latest text, of which only the additions apply so far.
struct Unsettled {
    since: Moment,
    hash: u64,
    is_empty: bool,
    whole_lines: Entries,
    last_line: String,
}

#[derive(Debug, PartialEq)]
pub enum Update {
    Added,
    Settled,
}

impl Updater {
    pub fn new(list: Arc<List>) -> Self {
        Self { list, unsettled: None }
    }

    /// How long the file has had a text that does not fully apply.
    pub fn unsettled_for(&self, now: Moment) -> Option<Duration> {
        self.unsettled.as_ref().map(|it| now - it.since)
    }

    /// Whether the file has settled, if reading it again shows the same text.
    pub fn is_due(&self, state: WriteState, now: Moment) -> bool {
        self.unsettled.as_ref().is_some_and(|it| match (state, it.is_empty) {
            (WriteState::Renamed, _) => true,
            (WriteState::Open, _) | (WriteState::Created, true) => false,
            (_, true) => now - it.since >= SETTLING_TIME_IF_EMPTY,
            (_, false) => now - it.since >= SETTLING_TIME,
        })
    }

    /// Takes the text that the file has at `now`.
    pub fn update(&mut self, text: &str, state: WriteState, now: Moment) -> Option<Update> {
        let (hash, current) = (hash(text), self.list.entries());
        if current.source == Some(hash) {
            self.unsettled = None;
            return None;
        }
        let is_new = self.unsettled.as_ref().is_none_or(|it| it.hash != hash);
        if is_new {
            let (lines, last_line) = text.split_at(text.rfind('\n').map_or(0, |at| at + 1));
            let (mut whole_lines, is_empty) = (Entries::default(), text.is_empty());
            whole_lines.add_lines(lines);
            let last_line = last_line.into();
            self.unsettled = Some(Unsettled { since: now, hash, is_empty, whole_lines, last_line });
        }
        if self.is_due(state, now) {
            let Unsettled { whole_lines: mut entries, last_line, .. } = self.unsettled.take()?;
            entries.add_lines(&last_line);
            entries.source = Some(hash);
            self.list.replace(Arc::new(entries));
            return Some(Update::Settled);
        }
        let has_room = current.size() < MAX_UNSETTLED_ENTRIES;
        let unsettled = self.unsettled.as_ref().filter(|_| is_new && has_room)?;
        self.list.replace(Arc::new(unsettled.whole_lines.union(&current)));
        Some(Update::Added)
    }

    /// The file cannot be read. The list stays as it is.
    pub fn forget_text(&mut self) {
        self.unsettled = None;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::WriteState::{Closed, Created, Open, Renamed};
    use super::*;
    use crate::lists::Lists;
    use crate::net::ListFile;

    fn updater(text: &str) -> Updater {
        let file = ListFile { name: "test".into(), path: "test.txt".into() };
        Updater::new(Lists::default().set(&file, text))
    }

    fn at(millis: u64) -> Moment {
        Moment::START + Duration::from_millis(millis)
    }

    #[test]
    fn additions_apply_at_once_and_removals_when_the_file_has_settled() {
        let mut it = updater("alice\n192.0.2.0/24\n");
        let has = |it: &Updater| ["ALICE", "192.0.2.9", "bob", "carol"].map(|e| it.list.has(e));
        assert_eq!(it.update("bob\ncarol", Closed, at(0)), Some(Update::Added));
        assert_eq!(it.update("bob\ncarol", Closed, at(999)), None);
        assert_eq!(it.update("bob\ncarol", Open, at(60_000)), None);
        assert_eq!(has(&it), [true, true, true, false]);
        assert_eq!(it.update("bob\ncarol", Closed, at(60_000)), Some(Update::Settled));
        assert_eq!(has(&it), [false, false, true, true]);
        assert_eq!(it.update("bob\ncarol", Closed, at(70_000)), None);
    }

    #[test]
    fn an_empty_file_is_believed_last_unless_it_was_renamed_into_place() {
        for (state, wait) in [(Closed, Some(5_000)), (Renamed, Some(0)), (Created, None)] {
            let mut it = updater("alice");
            let mut times = [0, 4_999, 5_000, 60_000].into_iter();
            let settled = times.find(|&now| it.update("", state, at(now)) == Some(Update::Settled));
            assert_eq!((settled, it.list.has("alice")), (wait, wait.is_none()), "{state:?}");
        }
    }

    #[test]
    fn an_addition_is_taken_back_if_the_file_returns_to_its_old_text() {
        let mut it = updater("alice\n");
        it.update("alice\nbob\n", Closed, at(0));
        it.update("alice\n", Closed, at(100));
        assert!(it.list.has("bob"));
        it.update("alice\n", Closed, at(1_100));
        assert!(!it.list.has("bob"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Each `192.0.2.N` cut short is another address, and each name another name.
        #[test]
        fn at_no_byte_of_a_rewrite_is_an_entry_lost_or_made_up(
            lists in [prop::collection::vec(0..40_u8, 0..8), prop::collection::vec(0..40_u8, 0..8)],
            is_held_open: bool,
        ) {
            let entry = |n: u8| format!("{}{}", ["192.0.2.", "player"][usize::from(n % 2)], n / 2);
            let [old, new] = lists.map(|list| list.into_iter().map(entry).collect::<Vec<_>>());
            let (mut it, text) = (updater(&old.join("\n")), new.join("\n"));
            let (state, pause) = if is_held_open { (Open, 60_000) } else { (Closed, 999) };
            let mut now = 0;
            for written in 0..text.len() {
                it.update(&text[..written], state, at(now));
                now += pause;
                it.update(&text[..written], state, at(now));
                for entry in (0..40).map(entry).filter(|e| old.contains(e) == new.contains(e)) {
                    prop_assert_eq!(it.list.has(&entry), old.contains(&entry), "{}", entry);
                }
            }
            it.update(&text, Closed, at(now));
            it.update(&text, Closed, at(now + 5_000));
            for entry in (0..40).map(entry) {
                prop_assert_eq!(it.list.has(&entry), new.contains(&entry), "{}", entry);
            }
        }
    }
}
