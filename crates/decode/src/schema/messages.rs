//! A schema's messages, and how they lie in one another.
//!
//! A decoded packet has them in one list, in which those that a message contains follow it. Names are
//! unique in a schema, and a group that repeats is never inside itself, so the list is unambiguous.

use std::ops::Range;

use tollbridge_model::{Direction, Message, Name};

use super::{Coding, Condition, Field, Integer, Schema, Slot, holds};

/// Messages that are told apart by one id.
#[derive(Default)]
pub struct Group {
    pub id: Id,
    /// The prefix that gives the length of a message's fields, in bytes.
    pub length: Option<Integer>,
    pub repeat: bool,
    /// Unless it holds, the body is opaque.
    pub condition: Option<Condition>,
    /// That of all of its messages together.
    pub coding: Coding,
    /// In order of id, so those for any id come first. Two share an id only if they come from
    /// different sides.
    pub layouts: Vec<Layout>,
}

#[derive(Clone, Copy, Default)]
pub enum Id {
    Prefix(Integer),
    Header(Slot),
    /// Each side has one message, whose id is zero.
    #[default]
    Implied,
}

pub struct Layout {
    pub name: Name,
    /// With `None`, it is for every id that is not listed.
    pub id: Option<u64>,
    pub from: Option<Direction>,
    pub fields: Vec<Field>,
    pub contents: Option<Contents>,
}

/// The messages that follow another's fields.
#[derive(Clone, Copy)]
pub struct Contents {
    pub group: usize,
    /// The other message has only a piece of them, in its last field.
    pub split: Option<Split>,
}

#[derive(Clone, Copy)]
pub struct Split {
    pub id: Slot,
    /// After how many messages the ids are used again.
    pub ids: u64,
    pub index: Slot,
    pub count: Slot,
}

impl Group {
    /// The message that `id` means from this side, or failing that from the other. A side that has a
    /// catch-all of its own shares no id with the other.
    pub(super) fn find(&self, id: u64, from: Direction) -> Option<&Layout> {
        let with = |id| {
            let first = self.layouts.partition_point(|layout| layout.id < id);
            self.layouts[first..].iter().take_while(move |layout| layout.id == id)
        };
        let is_own = |layout: &&Layout| layout.from != Some(from.reverse());
        (with(Some(id)).find(is_own))
            .or_else(|| with(None).find(|layout| layout.from == Some(from)))
            .or_else(|| with(Some(id)).next())
            .or_else(|| with(None).find(is_own))
    }

    pub(super) fn named(&self, name: &str) -> Option<&Layout> {
        self.layouts.iter().find(|layout| layout.name == name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        // A catch-all is the least likely to be meant.
        let (others, listed) =
            self.layouts.split_at(self.layouts.partition_point(|it| it.id.is_none()));
        listed.iter().chain(others).map(|layout| &*layout.name)
    }
}

impl Schema {
    /// Every name that a decoded message may have, but for those of a carrier.
    pub fn message_names(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().flat_map(Group::names)
    }

    /// Returns the messages that follow a header with these `slots`, or `None` if the body is
    /// opaque.
    pub fn messages_after(&self, slots: &[i128]) -> Option<&Group> {
        self.groups.first().filter(|group| holds(&group.condition, slots))
    }

    /// The messages that go with the one at `index`: those inside it, and those around it that
    /// cannot be sent without it. `None` means that the whole packet has to go.
    pub(super) fn removal(&self, messages: &[Message], index: usize) -> Option<Range<usize>> {
        let (mut removed, mut at) = (index..index + 1, 0);
        while let Some(group) = self.groups.first().filter(|_| at <= index) {
            at = self.widen(group, messages, at, &mut removed);
        }
        // The decoder has taken a piece, and gives it back only if its packet is dropped.
        (!self.has_piece(&messages[removed.clone()])).then_some(removed)
    }

    pub(super) fn has_piece(&self, messages: &[Message]) -> bool {
        let layouts = self.groups.iter().flat_map(|group| &group.layouts);
        let mut pieces = layouts.filter(|it| it.contents.is_some_and(|it| it.split.is_some()));
        pieces.any(|layout| messages.iter().any(|message| message.name == layout.name))
    }

    /// Returns where the message at `start` ends, with all that is inside it.
    fn widen(
        &self,
        group: &Group,
        all: &[Message],
        start: usize,
        removed: &mut Range<usize>,
    ) -> usize {
        let (mut end, index) = (start + 1, removed.start);
        let layout = group.named(&all[start].name);
        let Some(Contents { group, split }) = layout.and_then(|it| it.contents) else { return end };
        let inner = &self.groups[group];
        while all.get(end).is_some_and(|it| inner.named(&it.name).is_some())
            && (inner.repeat || end == start + 1)
        {
            end = self.widen(inner, all, end, removed);
        }
        let is_emptied = !inner.repeat && *removed == (start + 1..end);
        if index == start || is_emptied || (split.is_some() && (start..end).contains(&index)) {
            *removed = start..end;
        }
        end
    }
}
