//! Helpers that read a tree and collect its errors, so that one run reports all of them.
//!
//! A function here that returns `None` has already recorded the reason.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::problems::{
    Cause, ConfigError, ConfigSource, MAX_SHOWN, Problem, ValueError, invalid, nearest,
};
use super::tree::{MapKey, Node, Position, Value};
use super::units::{self, Parser};
use super::variables::{self, Env};
use super::{Files, file, yaml};
use crate::model::Setting;

/// systemd and the container image set this. It may list several folders, with colons between them.
const STATE_VARIABLE: &str = "STATE_DIRECTORY";

pub struct ConfigReader<'a> {
    pub source: ConfigSource<'a>,
    pub env: Env<'a>,
    pub files: &'a Arc<Files>,
    pub problems: RefCell<Vec<Problem>>,
}

/// A value, and the key that it is under.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub reader: &'a ConfigReader<'a>,
    node: &'a Node,
    key: Position,
}

/// A map with a fixed set of keys. Any key that is never asked for is reported as unknown.
pub struct Section<'a> {
    entries: Vec<(&'a str, Field<'a>)>,
    known: Vec<&'static str>,
    missing: Vec<(&'static str, &'static str)>,
}

impl<'a> ConfigReader<'a> {
    /// Runs `read` on a tree. It fails on any problem, including one that was noted earlier.
    pub fn read<T>(&self, tree: &Node, read: fn(Field<'_>) -> Option<T>) -> Result<T, ConfigError> {
        match (read(self.root(tree)), self.problems.take()) {
            (Some(value), problems) if problems.is_empty() => Ok(value),
            (_, problems) => Err(ConfigError::new(self.source, problems)),
        }
    }

    fn root(&'a self, node: &'a Node) -> Field<'a> {
        Field { reader: self, node, key: node.at }
    }

    pub fn note(&self, problem: Problem) {
        self.problems.borrow_mut().push(problem);
    }

    /// As [`ValueError::unknown`], for when the file decides how many known words there are. The
    /// search for a similar word is skipped once there are more errors than will be shown.
    pub fn unknown<'k>(
        &self,
        found: impl Into<String>,
        word: &str,
        known: impl IntoIterator<Item = &'k str>,
    ) -> ValueError {
        if self.problems.borrow().len() >= MAX_SHOWN {
            return ValueError::new(found, "check its spelling");
        }
        ValueError::unknown(found, word, &Vec::from_iter(known))
    }

    /// Resolves a path that is written in the config.
    pub fn path(&self, name: &str) -> Result<PathBuf, ValueError> {
        if name.is_empty() {
            return invalid("the path is empty", "name a file or a folder");
        }
        Ok(match self.source {
            ConfigSource::File { path, .. } => path.parent().unwrap_or(path).join(name),
            ConfigSource::Flags(_) => name.into(),
        })
    }

    /// Where the proxy keeps a file of its own by default.
    pub fn state_path(&self, name: &str) -> PathBuf {
        let folders = (self.env)(STATE_VARIABLE).unwrap_or_default();
        match folders.split(':').find(|folder| !folder.is_empty()) {
            Some(folder) => Path::new(folder).join(name),
            None => self.path(name).unwrap_or_default(),
        }
    }

    /// Reads a file that is named in the config.
    pub fn file(&self, name: &str, max_size: usize) -> Result<Arc<[u8]>, ValueError> {
        let path = self.path(name)?;
        file::read(self.files, &path, max_size).map_err(|error| self.explain_missing(error, &path))
    }

    /// Resolves the path of a folder that the proxy writes to.
    pub fn folder(&self, name: &str) -> Result<PathBuf, ValueError> {
        let folder = self.path(name)?;
        if folder.exists() && !folder.is_dir() {
            return invalid("this is not a folder", "name one; it is made if it is missing");
        }
        Ok(folder)
    }

    /// If the file does not exist, adds to the error where it was looked for.
    pub fn explain_missing(&self, error: ValueError, path: &Path) -> ValueError {
        if path.exists() {
            return error;
        }
        let path = path.display().to_string();
        let anchor = self.wording("the config file", "the current directory");
        error.with_quoted_help(format!("there is no `{path:.200}`; paths are relative to {anchor}"))
    }

    /// Picks the wording that suits where the config came from.
    pub fn wording<T>(&self, for_file: T, for_flags: T) -> T {
        if matches!(self.source, ConfigSource::File { .. }) { for_file } else { for_flags }
    }
}

/// Parses the text of a file, and runs `read` on its tree. `mask` hides secrets in quoted lines.
pub fn read_yaml<T>(
    text: &str,
    path: &Path,
    mask: fn(&str) -> String,
    env: Env<'_>,
    files: &Arc<Files>,
    read: fn(Field<'_>) -> Option<T>,
) -> Result<T, ConfigError> {
    let text = &file::normalise(text);
    let (tree, problems) =
        yaml::read(text).map_err(|error| ConfigError::unreadable(path, text, error))?;
    let source = ConfigSource::File { path, text, mask };
    ConfigReader { source, env, files, problems: problems.into() }.read(&tree, read)
}

impl<'a> Field<'a> {
    pub fn value(self) -> &'a Value {
        &self.node.value
    }

    pub fn has_variable(self) -> bool {
        matches!(self.value(), Value::Text(text) if variables::has_variable(text))
    }

    /// Reports what is wrong with the value, and how to fix it.
    pub fn refuse(self, found: impl Into<String>, help: impl Into<String>) {
        self.report(ValueError::new(found, help));
    }

    /// As [`refuse`](Self::refuse), but the error points at the key.
    pub fn refuse_key(self, found: impl Into<String>, help: impl Into<String>) {
        self.report_key(ValueError::new(found, help));
    }

    pub fn report(self, error: ValueError) {
        let error = if self.has_variable() { error.without_value() } else { error };
        // If a value has no text to underline, the error points at its key.
        let is_blank = matches!(self.value(), Value::Null { spelled: false });
        self.reader.note(error.at(if is_blank { self.key } else { self.node.at }));
    }

    /// Reports the errors in the file that this field names.
    pub fn report_file(self, problems: ConfigError) {
        self.reader.note(Problem { at: Some(self.node.at), cause: Cause::Elsewhere(problems) });
    }

    pub fn report_key(self, error: ValueError) {
        self.reader.note(error.at(self.key));
    }

    /// Reads a single value, with its variables expanded.
    pub fn parse<T>(self, parser: impl FnOnce(&str) -> Result<T, ValueError>) -> Option<T> {
        let parsed = match self.value().scalar() {
            Some(text) => variables::expand(&text, self.reader.env).and_then(|text| parser(&text)),
            None => invalid(format!("found {}", self.value().kind()), "write a single value here"),
        };
        parsed.map_err(|error| self.report(error)).ok()
    }

    /// As [`parse`](Self::parse), for free text in which every character counts. YAML reads `0x1f` as
    /// 31 and rounds a long run of digits, so such a value needs quotes.
    pub fn parse_verbatim<T>(
        self,
        parser: impl FnOnce(&str) -> Result<T, ValueError>,
    ) -> Option<T> {
        self.parse(|read| match (self.value(), self.reader.source) {
            (Value::Text(_), _) | (_, ConfigSource::Flags(_)) => parser(read),
            (_, ConfigSource::File { text, .. }) => {
                let rest = yaml::locate(text, self.node.at).and_then(|at| text.get(at..));
                let is_value = |word: &&str| !word.is_empty() && !word.starts_with('&');
                let written =
                    rest.and_then(|it| it.split([' ', '\t', '\n', ',', ']', '}']).find(is_value));
                if written != Some(read) {
                    return invalid(
                        "YAML does not read this as text, and changes it",
                        "put quotes around it",
                    );
                }
                parser(read)
            }
        })
    }

    /// Returns the items of a list. A single value counts as one item, and a blank as none.
    pub fn items(self) -> Vec<Self> {
        match self.value() {
            Value::List(items) => items.iter().map(|node| self.reader.root(node)).collect(),
            Value::Null { .. } => Vec::new(),
            _ => vec![self],
        }
    }

    /// Reads every item, even after one has failed.
    pub fn list<T>(self, read: impl FnMut(Self) -> Option<T>) -> Option<Vec<T>> {
        self.items().into_iter().map(read).collect::<Vec<_>>().into_iter().collect()
    }

    /// As [`list`](Self::list), but an empty list is an error.
    pub fn filled_list<T>(self, help: &str, read: impl FnMut(Self) -> Option<T>) -> Option<Vec<T>> {
        let items = self.list(read)?;
        if items.is_empty() {
            self.refuse_key("this needs at least one entry", help);
            return None;
        }
        Some(items)
    }

    /// Returns the entries of a map whose keys the user chooses. `example` is shown in errors.
    pub fn entries(self, example: &str) -> Option<Vec<(&'a str, Self)>> {
        let entry =
            |(key, node): &'a (MapKey, Node)| (&*key.name, Self { node, key: key.at, ..self });
        match self.value() {
            Value::Map(entries) => Some(entries.iter().map(entry).collect()),
            Value::Null { .. } => Some(Vec::new()),
            other => {
                let help = format!("write keys and values, as in `{example}`");
                self.refuse(format!("found {}", other.kind()), help);
                None
            }
        }
    }

    /// Reads a map with fixed keys. `read` must ask for every key, even after an error.
    pub fn table<T>(
        self,
        example: &str,
        read: impl FnOnce(&mut Section<'a>) -> Option<T>,
    ) -> Option<T> {
        let entries = self.entries(example)?;
        let mut table = Section { entries, known: Vec::new(), missing: Vec::new() };
        let value = read(&mut table);
        let Section { entries, known, mut missing } = table;
        for (name, field) in entries.into_iter().filter(|(name, _)| !known.contains(name)) {
            let error = self.reader.unknown("unknown key", name, known.iter().copied());
            field.report_key(error.with_key(name));
            // A misspelled key is reported as unknown, and not also as missing.
            missing.retain(|&(key, _)| nearest(name, &known) != Some(key));
        }
        for (key, example) in missing {
            let help = format!("add it, as in `{key}: {example}`");
            self.refuse_key(format!("`{key}` is missing"), help);
        }
        value
    }
}

impl<'a> Section<'a> {
    pub fn get(&mut self, key: &'static str) -> Option<Field<'a>> {
        self.known.push(key);
        self.entries.iter().find_map(|&(name, field)| (name == key).then_some(field))
    }

    pub fn require(&mut self, key: &'static str, example: &'static str) -> Option<Field<'a>> {
        let field = self.get(key);
        if field.is_none() {
            self.missing.push((key, example));
        }
        field
    }

    /// Whether some key that has not been asked for looks like a typo of `key`.
    pub fn has_typo_of(&self, key: &str) -> bool {
        let mut unknown = self.entries.iter().filter(|(name, _)| !self.known.contains(name));
        unknown.any(|(name, _)| nearest(name, &[key]).is_some())
    }

    /// Suppresses the errors for keys that have not been asked for.
    pub fn ignore_unknown_keys(&mut self) {
        self.entries.clear();
    }

    /// Reads an optional key that has a single value.
    pub fn parse<T>(
        &mut self,
        key: &'static str,
        parser: impl FnOnce(&str) -> Result<T, ValueError>,
    ) -> Option<T> {
        self.get(key)?.parse(parser)
    }

    /// Reads an optional key that is `off` or above zero.
    pub fn limit<T: Default + PartialEq>(
        &mut self,
        key: &'static str,
        parser: Parser<T>,
    ) -> Setting<T> {
        self.parse(key, |text| units::limit(text, parser)).unwrap_or_default()
    }
}

/// Parses one of `words`, in any letter case.
pub fn keyword<T: Copy>(what: &str, text: &str, words: &[(&str, T)]) -> Result<T, ValueError> {
    let found = words.iter().find(|(word, _)| text.eq_ignore_ascii_case(word));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let known: Vec<_> = words.iter().map(|&(word, _)| word).collect();
        ValueError::unknown(format!("unknown {what}"), text, &known)
    })
}
