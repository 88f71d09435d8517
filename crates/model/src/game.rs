//! A game that a host offers through a rendezvous.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Name, Transport};

const MAX_NAME: usize = 64;
const MAX_TAGS: usize = 16;
const MAX_TAG_VALUE: usize = 64;

/// An entry of the list of games.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Game {
    pub name: GameName,
    /// UDP or TCP.
    pub transport: Transport,
    pub players: u32,
    pub tags: BTreeMap<String, String>,
}

/// A name in lower-case ASCII, so that no name can be mistaken for another.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[serde(try_from = "String")]
pub struct GameName(Name);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum GameError {
    #[error("a name is 1 to {MAX_NAME} ASCII letters, digits, `_`, `.` and `-`")]
    Name,
    #[error("a game is `udp://` or `tcp://`")]
    Transport,
    #[error("a host may have {MAX_TAGS} tags")]
    Tags,
    #[error("a tag's key is 1 to {MAX_NAME} ASCII letters, digits, `_`, `.` and `-`")]
    TagKey,
    #[error("a tag's value has at most {MAX_TAG_VALUE} bytes")]
    TagValue,
}

impl Game {
    pub fn check(&self) -> Result<(), GameError> {
        Err(match &self.tags {
            _ if self.transport.is_web() => GameError::Transport,
            tags if tags.len() > MAX_TAGS => GameError::Tags,
            tags if !tags.keys().all(|key| is_name(key)) => GameError::TagKey,
            tags if tags.values().any(|value| value.len() > MAX_TAG_VALUE) => GameError::TagValue,
            _ => return Ok(()),
        })
    }
}

/// Whether `text` is a valid name for a route, a game or a tag.
pub fn is_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    (1..=MAX_NAME).contains(&text.len()) && text.bytes().all(is_plain)
}

impl FromStr for GameName {
    type Err = GameError;

    fn from_str(text: &str) -> Result<Self, GameError> {
        is_name(text).then(|| Self(text.to_ascii_lowercase().into())).ok_or(GameError::Name)
    }
}

impl TryFrom<String> for GameName {
    type Error = GameError;

    fn try_from(text: String) -> Result<Self, GameError> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_one_spelling() {
        assert_eq!("LAN-Party".parse::<GameName>().unwrap().to_string(), "lan-party");
        for text in ["", "a b", "a/b", "lan\u{2010}party", "a\n", &"a".repeat(65)] {
            assert_eq!(text.parse::<GameName>(), Err(GameError::Name), "{text}");
            assert!(serde_json::from_value::<GameName>(text.into()).is_err());
        }
    }

    #[test]
    fn tags_are_bounded() {
        let check = |count, key: &str, size| {
            let tags = (0..count).map(|n| (format!("{key}{n}"), "v".repeat(size))).collect();
            Game { name: "a".parse().unwrap(), transport: Transport::Udp, players: 0, tags }.check()
        };
        assert_eq!(check(16, "map", 64), Ok(()));
        assert_eq!(check(17, "map", 1), Err(GameError::Tags));
        assert_eq!(check(1, "a b", 1), Err(GameError::TagKey));
        assert_eq!(check(1, "map", 65), Err(GameError::TagValue));
    }
}
