//! A configuration as it was written, before it is interpreted.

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
