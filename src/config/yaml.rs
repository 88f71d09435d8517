//! Parses YAML, and so JSON, into a tree. This is the only module that uses the parser.
//!
//! The parser reports a node's position only in an error. So nodes are numbered as they are read,
//! and to locate one, the text is parsed again with a visitor that fails at that number.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::problems::{Problem, TextError, ValueError};
use super::tree::{MapKey, Node, Position, Value};

const MAX_DEPTH: usize = 32;
/// These two limits count an alias as a copy of its anchor, so a small file cannot expand without
/// end.
const MAX_NODES: usize = 100_000;
const MAX_TEXT: usize = 4 << 20;
/// Counted without regard to quotes or comments, so it is well above [`MAX_DEPTH`].
const MAX_OPEN_BRACKETS: usize = 256;

/// Returns the tree and the problems with its keys, or a syntax error and its offset.
pub fn read(text: &str) -> Result<(Node, Vec<Problem>), TextError> {
    check_characters(text)?;
    check_spaces(text)?;
    let mut walk = Walk::default();
    let mut tree = walk.run(text);
    if tree.is_ok() && !walk.nulls.is_empty() {
        walk = Walk { nulls: walk.nulls, ..Walk::default() };
        tree = walk.run(text);
    }
    match tree {
        Ok(tree) => Ok((tree, walk.problems)),
        Err(error) => {
            let offset = error.location().map(|location| location.index());
            Err((walk.fatal.unwrap_or_else(|| syntax(&error, text, offset)), offset))
        }
    }
}

pub fn write(tree: &serde_json::Value) -> String {
    serde_yaml::to_string(tree).expect("JSON is YAML")
}

/// The byte at which a key or value starts.
pub fn locate(text: &str, at: Position) -> Option<usize> {
    let error = Walk { stop_at: Some(at.index), ..Walk::default() }.run(text).err()?;
    error.location().map(|location| location.index())
}

/// Catches what the parser handles badly: it gives no line for a control character, and its time
/// grows with the square of the brackets that are open.
fn check_characters(text: &str) -> Result<(), TextError> {
    let mut open = 0_usize;
    for (offset, character) in text.char_indices() {
        match character {
            '[' | '{' if open == MAX_OPEN_BRACKETS => return Err((too_deep(), Some(offset))),
            '[' | '{' => open += 1,
            ']' | '}' => open = open.saturating_sub(1),
            '\n' | '\t' => {}
            _ if character.is_control() => {
                let found = format!("found the control character U+{:04X}", u32::from(character));
                let error = ValueError::new(found, "save the file as plain text, in UTF-8");
                return Err((error, Some(offset)));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Text that was copied from a web page may have no-break spaces for its indentation, or after a
/// key. YAML takes them for letters, and then fails somewhere else.
fn check_spaces(text: &str) -> Result<(), TextError> {
    let mut end = 0;
    for line in text.split_inclusive('\n') {
        end += line.len();
        let content = line.trim_start_matches([' ', '-']);
        let past_word =
            content.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || it == '_');
        let rest = past_word.strip_prefix(':').unwrap_or(content);
        if rest.starts_with('\u{a0}') {
            let error = ValueError::new("found a no-break space, U+00A0", "write a plain space");
            return Err((error, Some(end - rest.len())));
        }
    }
    Ok(())
}

/// JSON writes an emoji as `\ud83d\ude00`, which the parser knows only as `\U0001F600`. Spaces after
/// the string make up the difference, so that every node stays at its byte.
fn join_surrogates(text: &str) -> Cow<'_, str> {
    let may_have_any = text.contains("\\ud") || text.contains("\\uD");
    if !may_have_any || serde_json::from_str::<IgnoredAny>(text).is_err() {
        return text.into();
    }
    let pair = |rest: &str| {
        let unit = |at| u16::from_str_radix(rest.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
        char::decode_utf16([unit(0)?, unit(6)?]).next()?.ok().filter(|it| it.len_utf16() == 2)
    };
    let (mut joined, mut rest) = (String::new(), text);
    while let Some(at) = rest.find(['\\', '"']) {
        joined += &rest[..at];
        rest = &rest[at..];
        if let Some(character) = pair(rest) {
            joined += &format!("\\U{:08X}", u32::from(character));
            rest = &rest[12..];
        } else if let Some(after) = rest.strip_prefix('"') {
            joined.push('"');
            joined += &" ".repeat(text.len() - after.len() - joined.len());
            rest = after;
        } else {
            joined += &rest[..2];
            rest = &rest[2..];
        }
    }
    (joined + rest).into()
}

fn too_deep() -> ValueError {
    ValueError::new("values are nested too deeply", format!("nest at most {MAX_DEPTH} levels"))
}

fn too_much() -> ValueError {
    let most = format!("{MAX_NODES} keys and values and {}MiB of text", MAX_TEXT >> 20);
    let help = format!("keep to {most}, counting every use of an alias");
    ValueError::new("the file expands to too much", help)
}

fn syntax(error: &serde_yaml::Error, text: &str, offset: Option<usize>) -> ValueError {
    let message = error.to_string();
    if message == "repetition limit exceeded" {
        return too_much();
    }
    if message.contains("more than one document") {
        return ValueError::new(
            "the file holds several YAML documents",
            "remove the `---` between them",
        );
    }
    let before = &text[..text.floor_char_boundary(offset.unwrap_or(0))];
    let start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let is_json = text.trim_start().starts_with('{');
    if !is_json && line.trim_start_matches([' ', '-']).starts_with('\t') {
        return ValueError::new("this line is indented with a tab", "indent with spaces");
    }
    let help = if text.lines().any(|line| line.trim_start().starts_with("//")) {
        "start a comment with `#`, not `//`"
    } else if line.contains('*') {
        "put quotes around a value that starts with `*`, unless it names an earlier `&anchor`"
    } else if line.matches(['[', '{']).count() > 1 && !is_json {
        "inside `[...]` or `{...}`, put quotes around a value with an IPv6 address or a variable"
    } else {
        "check the indentation, the space after each `:`, and that quotes and brackets are closed"
    };
    ValueError::new("this is not valid YAML", help).with_detail(format!(": {message}"))
}

/// The state of one pass over the text.
#[derive(Default)]
struct Walk {
    nodes: usize,
    depth: usize,
    bytes: usize,
    stop_at: Option<usize>,
    /// The parser reports a blank and the word `null` alike, but `null` is a valid origin and a
    /// blank is a mistake. A second pass reads these nodes as text to tell them apart.
    nulls: HashSet<usize>,
    problems: Vec<Problem>,
    fatal: Option<ValueError>,
}

impl Walk {
    fn run(&mut self, text: &str) -> Result<Node, serde_yaml::Error> {
        self.deserialize(serde_yaml::Deserializer::from_str(&join_surrogates(text)))
    }

    /// Numbers the next node. Returns `None` if this pass is to fail at it.
    fn enter(&mut self) -> Option<usize> {
        let index = self.nodes;
        self.nodes += 1;
        if self.depth > MAX_DEPTH {
            self.fatal = Some(too_deep());
        } else if self.nodes > MAX_NODES || self.bytes > MAX_TEXT {
            self.fatal = Some(too_much());
        }
        (self.fatal.is_none() && self.stop_at != Some(index)).then_some(index)
    }

    /// Applies `<<`. Keys that are written out win, and then the earlier of the merged ones.
    fn merge(&mut self, entries: &mut Vec<(MapKey, Node)>, from: Node) {
        let sources = match from.value {
            Value::List(sources) => sources,
            _ => vec![from],
        };
        let mut names: HashSet<_> = entries.iter().map(|(key, _)| key.name.clone()).collect();
        for source in sources {
            let Value::Map(merged) = source.value else {
                let found = format!("`<<` cannot merge {}", source.value.kind());
                self.problems.push(ValueError::new(found, "write `<<: *anchor`").at(source.at));
                continue;
            };
            entries.extend(merged.into_iter().filter(|(key, _)| names.insert(key.name.clone())));
        }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Walk {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Node, D::Error> {
        let Some(index) = self.enter() else { match input.deserialize_any(Stop)? {} };
        if self.nulls.contains(&index) {
            let text = String::deserialize(input)?;
            let value = Value::Null { spelled: text.eq_ignore_ascii_case("null") };
            return Ok(Node { at: Position { index, len: text.len() }, value });
        }
        self.depth += 1;
        let value = input.deserialize_any(&mut *self)?;
        self.depth -= 1;
        let len = value.scalar().map_or(0, |text| text.len());
        self.bytes += len;
        Ok(Node { at: Position { index, len }, value })
    }
}

impl<'de> Visitor<'de> for &mut Walk {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number of at most 64 bits, a list or a map")
    }

    /// An empty file.
    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null { spelled: false })
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        self.nulls.insert(self.nodes - 1);
        Ok(Value::Null { spelled: false })
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Boolean(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Integer(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.try_into().map_or(Value::Number(value as f64), Value::Integer))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Number(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(Value::Text(value.into()))
    }

    fn visit_enum<A: de::EnumAccess<'de>>(self, _: A) -> Result<Value, A::Error> {
        let help = "put quotes around text that starts with `!`";
        self.fatal = Some(ValueError::new("found a YAML tag", help));
        Err(de::Error::custom("see `fatal`"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = input.next_element_seed(&mut *self)? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let (mut entries, mut names, mut merged) = (Vec::new(), HashSet::new(), None);
        while let Some(key) = input.next_key_seed(NextKey(self))? {
            let node = input.next_value_seed(&mut *self)?;
            if !names.insert(key.name.clone()) {
                let error = ValueError::new("duplicate key", "give each key once");
                self.problems.push(error.with_key(&key.name).at(key.at));
            } else if key.name == "<<" {
                merged = Some(node);
            } else {
                entries.push((key, node));
            }
        }
        if let Some(from) = merged {
            self.merge(&mut entries, from);
        }
        Ok(Value::Map(entries))
    }
}

/// Reads a key as it is spelled, even if it looks like a number.
struct NextKey<'a>(&'a mut Walk);

impl<'de> DeserializeSeed<'de> for NextKey<'_> {
    type Value = MapKey;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<MapKey, D::Error> {
        let Some(index) = self.0.enter() else { match input.deserialize_any(Stop)? {} };
        let name = String::deserialize(input)?;
        self.0.bytes += name.len();
        Ok(MapKey { at: Position { index, len: name.len() }, name })
    }
}

/// A visitor that always fails, so that the parser reports the position of the next node.
struct Stop;

impl Visitor<'_> for Stop {
    type Value = std::convert::Infallible;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("nothing")
    }
}
