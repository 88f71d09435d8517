//! The decoded packet that scripts are running on, and the edits that the running hook has made.

use std::rc::Rc;

use bytes::Bytes;
use mlua::{Error, Lua, Result, Table};

use super::arguments::{suggest, unknown_field};
use super::budget::StepBudget;
use super::tables;
use crate::decode::{self, Edit, Handle};
use crate::model::{Decoded, Direction, Fields, Message, Name, Value};

pub struct DecodedPacket {
    pub from: Direction,
    /// The side of the game whose packet it was read as. In a room this may differ from `from`.
    pub role: Direction,
    pub protocol: Rc<Handle>,
    /// The packet with the edits of all hooks that have succeeded so far.
    pub decoded: Box<Decoded>,
    pub data: Bytes,
    pub duplicate: bool,
    pub late: bool,
    /// Which message `on_message` is called for.
    pub index: usize,
    pub edits: PendingEdits,
    /// The running script's own `packet.decoded`, once it has read that.
    pub table: Option<Table>,
}

/// A hook's edits. Like its other actions, they take effect only if it succeeds.
#[derive(Default)]
pub struct PendingEdits {
    /// The packet after `message:set` or `message:drop`.
    edited: Option<(Box<Decoded>, Bytes)>,
    /// The message, and the index of the first that has gone with it.
    pub dropped: Option<(Message, usize)>,
    pub replaced: bool,
    /// The replacement refuses a message, and the script has yet to see the packet's later ones.
    pub is_refusal: bool,
    /// The replacement still has a piece, and no longer shows the message that it completes.
    pub hides_messages: bool,
}

impl DecodedPacket {
    pub fn current(&self) -> &Decoded {
        self.edits.edited.as_ref().map_or(&self.decoded, |(decoded, _)| decoded)
    }

    pub fn message(&self) -> &Message {
        self.edits.dropped.as_ref().map_or_else(|| &self.current().messages[self.index], |it| &it.0)
    }

    pub fn table(&mut self, lua: &Lua, budget: &StepBudget) -> Result<Table> {
        if let Some(table) = &self.table {
            return Ok(table.clone());
        }
        budget.charge(tables::outline_cost(self.current()))?;
        let table = tables::outline(lua, self.current())?;
        Ok(self.table.insert(table).clone())
    }

    /// Sets a field, and returns the packet's new bytes. After an error nothing has changed.
    pub fn set(&mut self, path: &str, value: Value, budget: &StepBudget) -> Result<Bytes> {
        if self.edits.dropped.is_some() {
            return Err(Error::runtime("message:set: the message has been dropped"));
        }
        let mut edited = self.copy("set", budget)?;
        let field = find(&mut edited.messages[self.index].fields, path)?;
        *field = match (&*field, value) {
            // Lua has one kind of string, and MessagePack has two.
            (Value::Bytes(_), Value::Text(text)) => Bytes::copy_from_slice(text.as_bytes()).into(),
            (_, value) => value,
        };
        self.encode("set", &edited)
    }

    /// Removes the message. Returns the packet's new bytes, or `None` if no message is left.
    pub fn drop_message(&mut self, budget: &StepBudget) -> Result<Option<Bytes>> {
        let mut edited = self.copy("drop", budget)?;
        let (message, removed) =
            (edited.messages[self.index].clone(), self.protocol.removal(&edited, self.index));
        edited.messages.drain(removed.clone());
        let rest = (!edited.messages.is_empty()).then(|| self.encode("drop", &edited));
        let rest = rest.transpose()?;
        self.edits.dropped = Some((message, removed.start));
        Ok(rest)
    }

    /// Applies the edits of a hook that has succeeded. `data` is the packet's new bytes.
    pub fn commit(&mut self, data: &Bytes) {
        if self.edits.replaced {
            // The session's own decoder has seen this packet, and must not count it twice.
            let mut decoder = self.protocol.open();
            let decoded = decode::decode(&**self.protocol, &mut *decoder, self.role, data);
            self.edits.hides_messages =
                decoder.awaits_pieces() && decoded.messages.len() < self.decoded.messages.len();
            (self.decoded, self.data, self.table) = (decoded, data.clone(), None);
        } else if let Some(edited) = self.edits.edited.take() {
            (self.decoded, self.data) = edited;
        }
    }

    fn copy(&self, method: &str, budget: &StepBudget) -> Result<Decoded> {
        if self.edits.replaced {
            return Err(Error::runtime(format!("message:{method} cannot follow packet:replace")));
        }
        // For copying, encoding and decoding, which make nothing in Lua.
        budget.charge(tables::outline_cost(self.current()) / 2)?;
        Ok(self.current().clone())
    }

    /// What scripts see next is read back from the bytes, so it is what the receiver will see.
    fn encode(&mut self, method: &str, edited: &Decoded) -> Result<Bytes> {
        let refuse = |why: String| Error::runtime(format!("message:{method}: {why}"));
        let data = self.edits.edited.as_ref().map_or(&self.data, |(_, data)| data);
        let edit = Edit { data, before: self.current(), after: edited, index: self.index };
        let (data, read_back) = self.protocol.edit(self.role, edit).map_err(refuse)?;
        if let Some(error) = &read_back.error {
            return Err(refuse(format!("the packet would be malformed: {error}")));
        }
        if read_back.messages.len() != edited.messages.len() {
            return Err(refuse("the packet would be read as other messages".into()));
        }
        (self.edits.edited, self.table) = (Some((read_back, data.clone())), None);
        Ok(data)
    }
}

/// The value at a path such as `aim.x` or `ids.2`.
fn find<'a>(fields: &'a mut Fields, path: &str) -> Result<&'a mut Value> {
    let mut steps = path.split('.');
    let first = steps.next().unwrap_or_default();
    let start = field(fields, first).map_err(|names| {
        unknown_field("message", first, &names.iter().map(Name::as_str).collect::<Vec<_>>())
    })?;
    steps.try_fold(start, |value, step| {
        let missing = |advice| Error::runtime(format!("the message has no `{path}`; {advice}"));
        match value {
            Value::Map(fields) => field(fields, step).map_err(|names| {
                missing(suggest(step, &names.iter().map(Name::as_str).collect::<Vec<_>>()))
            }),
            Value::List(items) => {
                let (count, number) = (items.len(), step.parse::<usize>().ok());
                let item = number.and_then(|number| items.get_mut(number.checked_sub(1)?));
                item.ok_or_else(|| missing(format!("the list has {count} items, from 1")))
            }
            _ => Err(missing(format!("what comes before `{step}` is a single value"))),
        }
    })
}

/// Finds a field by name. The error lists the names that exist.
fn field<'a>(fields: &'a mut Fields, name: &str) -> std::result::Result<&'a mut Value, Vec<Name>> {
    match fields.0.iter().position(|(known, _)| known == name) {
        Some(index) => Ok(&mut fields.0[index].1),
        None => Err(fields.0.iter().map(|(name, _)| name.clone()).collect()),
    }
}
