//! Turns whatever a script throws into one short, harmless line with a file and a line number.

use std::cell::RefCell;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use mlua::{Error, Function, Lua, Value};

use super::arguments::type_name;

/// The chunk name of the host's own Lua, whose lines mean nothing to a script's author.
pub const HOST_CHUNK: &str = "=[host]";
/// The most bytes of an error or of a script's log line that are kept.
pub const MAX_TEXT: usize = 1024;

/// Why a script cannot be used. Shows as `file:line: what`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", failure.in_file(file))]
pub struct LoadError {
    pub(super) file: Arc<str>,
    pub(super) failure: LuaError,
}

#[derive(Clone, Debug)]
pub struct LuaError {
    pub place: Option<SourceLine>,
    /// Already escaped.
    pub text: String,
}

/// A file and a line in it.
pub type SourceLine = (Arc<str>, usize);

/// The files of one script: its own, and the modules that it has required.
#[derive(Default)]
pub struct SourceFiles(RefCell<Vec<Arc<str>>>);

impl LoadError {
    /// For a file other than a script that a route needs.
    pub fn of_file(path: &Path, text: String) -> Self {
        Self { file: path.display().to_string().into(), failure: LuaError::new(None, text) }
    }
}

impl LuaError {
    pub fn new(place: Option<SourceLine>, text: impl fmt::Display) -> Self {
        Self { place, text: text.to_string() }
    }

    /// Describes a thrown value. It runs none of the script's code, so `__tostring` is ignored.
    pub fn thrown(value: &Value, sources: &SourceFiles, place: Option<SourceLine>) -> Self {
        match value {
            Value::String(text) => Self::parse(&text.as_bytes(), sources, place),
            Value::Error(error) => Self::parse(message(error).as_bytes(), sources, place),
            Value::Integer(number) => Self::new(place, format_args!("error {number}")),
            Value::Number(number) => Self::new(place, format_args!("error {number:?}")),
            other => Self::new(place, format_args!("error with a {} value", type_name(other))),
        }
    }

    /// Lua starts most messages with `chunk:line: `, which is then the better place to name.
    pub fn parse(text: &[u8], sources: &SourceFiles, place: Option<SourceLine>) -> Self {
        for file in sources.0.borrow().iter() {
            if let Some((line, text)) = split_position(text, &chunk_name(file)) {
                return Self::new(Some((file.clone(), line)), escape(text));
            }
        }
        let text = split_position(text, HOST_CHUNK).map_or(text, |(_, text)| text);
        Self::new(place, escape(text))
    }

    pub fn in_file(&self, script: &str) -> String {
        match &self.place {
            Some((file, line)) => format!("{file}:{line}: {}", self.text),
            None => format!("{script}: {}", self.text),
        }
    }
}

impl SourceFiles {
    pub fn add(&self, file: &str) {
        self.0.borrow_mut().push(file.into());
    }

    /// Where the script is running now, beneath any of the host's functions.
    pub fn running(&self, lua: &Lua) -> Option<SourceLine> {
        let place = |frame: &mlua::debug::Debug| {
            self.place(frame.source().source.as_deref()?, frame.current_line()?)
        };
        (0..16).map_while(|level| lua.inspect_stack(level, place)).flatten().next()
    }

    pub fn definition(&self, function: &Function) -> Option<SourceLine> {
        let info = function.info();
        self.place(&info.source?, info.line_defined?)
    }

    fn place(&self, chunk: &str, line: usize) -> Option<SourceLine> {
        let files = self.0.borrow();
        files.iter().find(|file| chunk_name(file) == chunk).map(|file| (file.clone(), line))
    }
}

/// The chunk name for a file. It is cut to the length that Lua shows in an error message, so that
/// it can be recognised there.
pub fn chunk_name(file: &str) -> String {
    format!("={}", &file[file.ceil_char_boundary(file.len().saturating_sub(59))..])
}

fn split_position<'a>(text: &'a [u8], chunk: &str) -> Option<(usize, &'a [u8])> {
    let text = text.strip_prefix(&chunk.as_bytes()[1..])?.strip_prefix(b":")?;
    let (digits, text) = text.split_at(text.iter().take_while(|c| c.is_ascii_digit()).count());
    Some((str::from_utf8(digits).ok()?.parse().ok()?, text.strip_prefix(b": ")?))
}

/// What an error from Rust says, without the tracebacks that mlua wraps around it.
pub fn message(error: &Error) -> String {
    match root(error) {
        Error::RuntimeError(message) | Error::SyntaxError { message, .. } => message.clone(),
        other => other.to_string(),
    }
}

pub fn is_out_of_memory(thrown: &Value) -> bool {
    match thrown {
        Value::String(text) => text == "not enough memory",
        Value::Error(error) => matches!(root(error), Error::MemoryError(_)),
        _ => false,
    }
}

fn root(error: &Error) -> &Error {
    match error {
        Error::CallbackError { cause, .. } | Error::BadArgument { cause, .. } => root(cause),
        other => other,
    }
}

/// Escapes and shortens text, which may hold a packet's bytes, for one log line.
pub fn escape(text: &[u8]) -> String {
    let mut line = String::new();
    for chunk in text[..text.len().min(MAX_TEXT)].utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\'' => line.push(character),
                _ => line.extend(character.escape_debug()),
            }
        }
        line.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    if text.len() > MAX_TEXT {
        line.push_str("...");
    }
    line
}

/// The key of a table access, for comparing with names and for quoting.
pub fn key_text(key: &Value) -> String {
    match key {
        Value::String(key) => {
            let key = key.as_bytes();
            String::from_utf8_lossy(&key[..key.len().min(64)]).into_owned()
        }
        other => format!("[{}]", type_name(other)),
    }
}
