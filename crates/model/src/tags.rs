//! The labels that scripts and decoders put on a session.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Keys and values, both short plain text, in the order in which the keys were first set. A change
/// makes a new list, so a copy is cheap and other threads can hold one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tags(Arc<[(Box<str>, Box<str>)]>);

impl Tags {
    /// How many tags a session keeps.
    pub const MAX: usize = 16;
    /// The key of the player's name.
    pub const NAME: &str = "name";

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(known, value)| (known == key).then_some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// Returns false, and changes nothing, if the key is new and there is no room for it.
    pub fn set(&mut self, key: &str, value: &str) -> bool {
        let mut tags = self.0.to_vec();
        match tags.iter().position(|(known, _)| **known == *key) {
            Some(index) => tags[index].1 = value.into(),
            None if tags.len() < Self::MAX => tags.push((key.into(), value.into())),
            None => return false,
        }
        self.0 = tags.into();
        true
    }
}
