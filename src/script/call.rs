//! The hook call in progress: what scripts can ask about it, and what they have asked for.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;

use bytes::Bytes;
use mlua::{Error, Result, Value};

use super::Effects;
use crate::model::{Moment, Reason, SessionInfo, Verdict};

#[derive(Default)]
pub struct Call {
    pub now: Cell<Moment>,
    /// None while scripts load.
    pub session: RefCell<Option<Rc<SessionInfo>>>,
    pub server: Cell<Option<SocketAddr>>,
    pub actions: RefCell<Actions>,
}

/// Held back until the hook returns, since those of a failing hook are discarded.
#[derive(Default)]
pub struct Actions {
    pub verdict: Option<Verdict>,
    pub replacement: Option<Bytes>,
    pub verified: bool,
}

impl Call {
    /// `drop` or `close`, of which the first wins.
    pub fn decide(&self, verdict: fn(Reason) -> Verdict, reason: &Value) -> Result<()> {
        let reason = match reason {
            Value::Nil => Reason::from_script(b""),
            Value::String(word) => Reason::from_script(&word.as_bytes()),
            other => return Err(wrong_type("a reason", "a string", other)),
        };
        self.actions.borrow_mut().verdict.get_or_insert(verdict(reason));
        Ok(())
    }
}

impl Actions {
    pub fn settle(self, effects: &mut Effects) -> Verdict {
        effects.verified |= self.verified;
        self.verdict.unwrap_or(Verdict::Pass)
    }
}

/// Checks that a method was called with a colon, on the `object` of this call. `dispatch.lua` names
/// each object in its metatable, whose `__index` is a table only while the object is valid.
pub fn check_receiver(receiver: &Value, object: &str, method: &str) -> Result<()> {
    if let Some(meta) = receiver.as_table().and_then(|table| table.metatable())
        && meta.raw_get::<Value>("__metatable")?.as_string().is_some_and(|name| name == object)
    {
        return match meta.raw_get("__index")? {
            Value::Table(_) => Ok(()),
            _ => Err(Error::runtime(format!("this {object} was kept from another call"))),
        };
    }
    Err(Error::runtime(format!("write {object}:{method}(...), with a colon")))
}

pub fn wrong_type(what: &str, wanted: &str, found: &Value) -> Error {
    Error::runtime(format!("{what} must be {wanted}, not {}", type_name(found)))
}

/// As Lua's `type` says it.
pub fn type_name(value: &Value) -> &'static str {
    if value.is_integer() { "number" } else { value.type_name() }
}

/// "did you mean ...?" if one of `known` is close to `name`, and otherwise all of them.
pub fn suggest(name: &str, known: &[&str]) -> String {
    let distance = |known: &str| strsim::damerau_levenshtein(name, known);
    match known.iter().min_by_key(|known| distance(known)) {
        Some(nearest) if distance(nearest) <= 3 => format!("did you mean `{nearest}`?"),
        _ => format!("there are `{}`", known.join("`, `")),
    }
}

/// A mistyped field would otherwise read as nil, and a filter would quietly pass everything.
pub fn unknown_field(object: &str, key: &str, known: &[&str]) -> Error {
    Error::runtime(format!("a {object} has no `{key}`; {}", suggest(key, known)))
}
