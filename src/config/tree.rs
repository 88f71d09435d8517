//! A configuration as it was written, before it is interpreted.

use super::{Param, variables};

#[derive(Clone, Debug)]
pub struct Node {
    pub at: Position,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// `spelled` if it is the word `null`, and not a blank or `~`.
    Null {
        spelled: bool,
    },
    Boolean(bool),
    Integer(i64),
    Number(f64),
    /// Variables are not yet expanded.
    Text(String),
    List(Vec<Node>),
    /// In the order written, with merges applied and no key twice.
    Map(Vec<(MapKey, Node)>),
}

#[derive(Clone, Debug)]
pub struct MapKey {
    pub at: Position,
    pub name: String,
}

/// Where a key or value came from. Only the tree's source can turn it into a line or a flag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// Counts keys and values in the order that they were read.
    pub index: usize,
    /// How many bytes to underline.
    pub len: usize,
}

impl Node {
    /// Makes a tree of a value that came from no file, so its text has no variables to expand.
    pub fn of(param: &Param, at: Position) -> Self {
        let entry = |(name, it): &(String, _)| (MapKey { at, name: name.into() }, Self::of(it, at));
        let value = match param {
            Param::Boolean(value) => Value::Boolean(*value),
            Param::Integer(value) => Value::Integer(*value),
            Param::Number(value) => Value::Number(*value),
            Param::Text(text) => Value::Text(variables::escape(text)),
            Param::List(items) => Value::List(items.iter().map(|it| Self::of(it, at)).collect()),
            Param::Map(entries) => Value::Map(entries.iter().map(entry).collect()),
        };
        Self { at, value }
    }
}

impl Value {
    /// A single value as text.
    pub fn scalar(&self) -> Option<String> {
        match self {
            Self::Boolean(value) => Some(value.to_string()),
            Self::Integer(value) => Some(value.to_string()),
            Self::Number(value) => Some(value.to_string()),
            Self::Text(value) => Some(value.clone()),
            Self::Null { .. } | Self::List(_) | Self::Map(_) => None,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null { .. } => "no value",
            Self::List(_) => "a list",
            Self::Map(_) => "keys and values",
            _ => "a single value",
        }
    }
}
