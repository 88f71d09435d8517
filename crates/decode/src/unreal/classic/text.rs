//! The commands of a text control channel, such as `HELLO REV=101 MINVER=432 VER=469`.

use smol_str::StrExt;
use tollbridge_model::{Fields, Message, Name, Value};

use crate::reader::{Reader, Result};
use crate::unreal::wire::Count;

const MAX_KEYS: usize = 32;

const COMMANDS: &[&str] = &[
    "HELLO",
    "UPGRADE",
    "CHALLENGE",
    "NETSPEED",
    "LOGIN",
    "FAILURE",
    "FAILCODE",
    "USES",
    "WELCOME",
    "STATICRATE",
    "DYNAMICRATE",
    "HAVE",
    "JOIN",
    "USERFLAG",
    "STEAMENCRYPTIONKEY",
    "STEAMCLIENTBLOB",
    "STEAMTICKET",
];

/// The engine ignores the case of commands and keys, so they are given in capitals. Words without
/// a key are gathered under `text`.
pub fn command(reader: &mut Reader, count: Count) -> Result<Message> {
    let start = reader.clone();
    let line = reader.string("command", count)?;
    let (name, mut rest) = word(&line);
    let name = name.to_ascii_uppercase_smolstr();
    let (mut fields, mut text) = (Fields::with_capacity(4), String::new());
    if name == "FAILURE" {
        text.push_str(std::mem::take(&mut rest));
    }
    while !rest.is_empty() {
        let (next, after) = word(rest);
        let Some((key, _)) = next.split_once('=').filter(|(key, _)| !key.is_empty()) else {
            text.extend([if text.is_empty() { "" } else { " " }, next]);
            rest = after;
            continue;
        };
        let value;
        (value, rest) = match rest[key.len() + 1..].strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
            None => (&next[key.len() + 1..], after),
        };
        rest = rest.trim_ascii_start();
        let key: Name = key.to_ascii_uppercase_smolstr();
        if fields.get(&key).is_none() {
            start.check_limit("command.keys", fields.0.len(), MAX_KEYS)?;
            fields.0.push((key, value.into()));
        }
    }
    if !text.is_empty() {
        fields.put("text", text);
    }
    Ok(match COMMANDS.iter().find(|&&known| name == known) {
        Some(known) => Message::new(known, fields),
        None => Message::unknown(name, fields),
    })
}

pub fn number(message: &Message, key: &str) -> Option<i32> {
    let Value::Text(text) = message.fields.get(key)? else { return None };
    text.parse().ok()
}

/// The first word, and what follows the spaces after it.
fn word(text: &str) -> (&str, &str) {
    let text = text.trim_ascii_start();
    let (word, rest) = text.split_once(|it: char| it.is_ascii_whitespace()).unwrap_or((text, ""));
    (word, rest.trim_ascii_start())
}
