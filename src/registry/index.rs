//! One route's live sessions, by id and by tag, as its scripts see them from any worker.
//!
//! A session is listed from before `on_connect`, and a tag from the moment that it is set. So if two
//! workers each tag a session and then count that tag, at least one of them counts both.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::RwLock;

use super::Mailbox;
use crate::model::{Moment, SessionInfo, Tags};

#[derive(Default)]
pub struct SessionIndex(RwLock<Tables>);

#[derive(Default)]
struct Tables {
    by_id: BTreeMap<u64, IndexedSession>,
    by_tag: HashMap<TagKey, BTreeSet<u64>>,
}

#[derive(Clone)]
pub struct IndexedSession {
    pub id: u64,
    pub client: SocketAddr,
    pub opened: Moment,
    pub tags: Tags,
    pub mailbox: Arc<Mailbox>,
}

/// A tag's key and its value, which matches in any letter case.
#[derive(PartialEq, Eq, Hash)]
pub struct TagKey(Box<str>, Box<str>);

/// Keeps a session in the index until it is dropped.
pub struct Listing {
    index: Arc<SessionIndex>,
    id: u64,
}

impl SessionIndex {
    pub fn add(
        self: &Arc<Self>,
        info: &SessionInfo,
        mailbox: Arc<Mailbox>,
        now: Moment,
    ) -> Listing {
        let (id, client, tags) = (info.id, info.client, Tags::default());
        self.0.write().by_id.insert(id, IndexedSession { id, client, opened: now, tags, mailbox });
        Listing { index: self.clone(), id }
    }

    /// Tags a session, here and in its own `info`. False if it has no room for another key.
    pub fn set_tag(&self, info: &SessionInfo, key: &str, value: &str) -> bool {
        if info.tags.borrow().get(key) == Some(value) {
            return true;
        }
        let has_room = info.tags.borrow_mut().set(key, value);
        self.update(info);
        has_room
    }

    /// Takes over the session's address and tags, if it is listed.
    pub fn update(&self, info: &SessionInfo) {
        let mut tables = self.0.write();
        let Some(session) = tables.remove(info.id) else { return };
        let tags = info.tags.borrow().clone();
        for (key, value) in tags.iter() {
            tables.by_tag.entry(TagKey::new(key, value)).or_default().insert(info.id);
        }
        tables.by_id.insert(info.id, IndexedSession { client: info.client, tags, ..session });
    }

    pub fn mailbox(&self, id: u64) -> Option<Arc<Mailbox>> {
        self.0.read().by_id.get(&id).map(|session| session.mailbox.clone())
    }

    /// How many sessions have the tag, or how many there are in all.
    pub fn count(&self, tag: Option<&TagKey>) -> usize {
        let tables = self.0.read();
        tag.map_or(tables.by_id.len(), |tag| tables.by_tag.get(tag).map_or(0, BTreeSet::len))
    }

    /// The sessions that have the tag, or all of them, oldest first. No lock is held between two
    /// items, so a long search holds up no other worker.
    pub fn iter(&self, tag: Option<&TagKey>) -> impl Iterator<Item = IndexedSession> {
        std::iter::successors(self.next_after(0, tag), move |last| self.next_after(last.id, tag))
    }

    fn next_after(&self, id: u64, tag: Option<&TagKey>) -> Option<IndexedSession> {
        let tables = self.0.read();
        match tag {
            Some(tag) => tables.by_id.get(tables.by_tag.get(tag)?.range(id + 1..).next()?).cloned(),
            None => tables.by_id.range(id + 1..).next().map(|(_, session)| session.clone()),
        }
    }
}

impl Tables {
    fn remove(&mut self, id: u64) -> Option<IndexedSession> {
        let session = self.by_id.remove(&id)?;
        for tag in session.tags.iter().map(|(key, value)| TagKey::new(key, value)) {
            if self.by_tag.get_mut(&tag).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.by_tag.remove(&tag);
            }
        }
        Some(session)
    }
}

impl TagKey {
    pub fn new(key: &str, value: &str) -> Self {
        Self(key.into(), value.to_lowercase().into())
    }

    pub fn is_in(&self, tags: &Tags) -> bool {
        tags.get(&self.0).is_some_and(|value| value.to_lowercase() == *self.1)
    }
}

impl Listing {
    pub fn opened(&self) -> Option<Moment> {
        self.index.0.read().by_id.get(&self.id).map(|session| session.opened)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.index.0.write().remove(self.id);
    }
}
