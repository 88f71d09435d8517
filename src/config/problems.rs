//! Configuration errors, and how they are rendered.

use std::cell::OnceCell;
use std::fmt;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::tree::Position;
use super::{secrets, yaml};

pub const MAX_SHOWN: usize = 20;
const MAX_CHOICES: usize = 32;

/// All the errors in a configuration, ready to print. Each starts with `error:` on a new line.
#[derive(Clone, derive_more::Debug, thiserror::Error)]
#[debug("{full}")]
#[error("{full}")]
pub struct ConfigError {
    full: String,
    one_line: String,
}

/// What is wrong with one value, and how to fix it. `found` and `help` never repeat the value,
/// which may be a secret from a variable.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}; {}", self.found(), self.help())]
pub struct ValueError {
    found: String,
    help: String,
    /// Added to `found` if the value may be shown.
    detail: String,
    /// Replaces `help` if the value may be shown.
    quoted_help: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Problem {
    pub at: Option<Position>,
    pub cause: Cause,
}

#[derive(Clone, Debug)]
pub enum Cause {
    Value(ValueError),
    /// The errors in another file that this one names, rendered with that file's lines.
    Elsewhere(ConfigError),
}

/// An error in a whole text, and the offset of the byte that caused it, if that is known.
pub type TextError = (ValueError, Option<usize>);

/// What a tree was made from.
#[derive(Clone, Copy)]
pub enum ConfigSource<'a> {
    /// `mask` hides the secrets in `text`.
    File { path: &'a Path, text: &'a str, mask: fn(&str) -> String },
    /// The name of each argument, by [`Position::index`].
    Flags(&'a [String]),
}

impl ValueError {
    pub fn new(found: impl Into<String>, help: impl Into<String>) -> Self {
        Self { found: found.into(), help: help.into(), detail: String::new(), quoted_help: None }
    }

    /// The error for a word that is not in `known`. It suggests a similar word, or lists them all.
    pub fn unknown(found: impl Into<String>, word: &str, known: &[&str]) -> Self {
        if let Some(near) = nearest(word, known) {
            return Self::new(found, format!("did you mean `{near}`?"));
        }
        let listed = known.iter().take(MAX_CHOICES).map(|word| format!("`{word:.64}`"));
        let more = known.len().checked_sub(MAX_CHOICES).filter(|&more| more > 0);
        let choices: Vec<_> = listed.chain(more.map(|more| format!("and {more} more"))).collect();
        Self::new(found, format!("the choices are {}", choices.join(", ")))
    }

    pub fn with_detail(self, detail: String) -> Self {
        Self { detail, ..self }
    }

    pub fn with_key(self, key: &str) -> Self {
        self.with_detail(format!(" `{key:.64}`"))
    }

    pub fn with_quoted_help(self, help: String) -> Self {
        Self { quoted_help: Some(help), ..self }
    }

    /// Suggests the corrected value.
    pub fn write(self, value: impl fmt::Display) -> Self {
        self.with_quoted_help(format!("write `{value}`"))
    }

    pub fn without_value(self) -> Self {
        Self { detail: String::new(), quoted_help: None, ..self }
    }

    pub fn at(self, at: Position) -> Problem {
        Problem { at: Some(at), cause: Cause::Value(self) }
    }

    /// Names the subject of an error that has no position in the tree, such as a whole file.
    pub fn of(self, subject: impl fmt::Display) -> Self {
        Self { found: format!("{subject}: {}", self.found), ..self }
    }

    fn found(&self) -> String {
        printable(&format!("{}{}", self.found, self.detail))
    }

    fn help(&self) -> String {
        printable(self.quoted_help.as_ref().unwrap_or(&self.help))
    }

    fn render(&self, place: Option<(&Path, &str, Range<usize>)>) -> ConfigError {
        let one_line = match &place {
            Some((path, text, span)) => {
                let before = &text[..span.start];
                let column = before.chars().rev().take_while(|&it| it != '\n').count() + 1;
                let path = printable(&path.display().to_string());
                format!("{path}:{}:{column}: {self}", before.split('\n').count())
            }
            None => self.to_string(),
        };
        let snippet = place.map(|(path, text, span)| {
            let annotation = AnnotationKind::Primary.span(span);
            Snippet::source(text).path(path.display().to_string()).annotation(annotation)
        });
        let group = Group::with_title(Level::ERROR.primary_title(self.found()))
            .elements(snippet)
            .element(Level::HELP.message(self.help()));
        ConfigError { full: Renderer::plain().render(&[group]), one_line }
    }

    /// Quotes `masked`, which is `text` with its secrets hidden, and underlines `span`.
    fn render_in(self, path: &Path, text: &str, masked: &str, span: Range<usize>) -> ConfigError {
        // The renderer escapes only ASCII control characters, but terminals obey the others too.
        let masked = &masked.replace(|it: char| it.is_control() && !it.is_ascii(), "\u{fffd}");
        let in_masked = |offset: usize| {
            let characters = masked.chars().take(text[..offset].chars().count());
            characters.map(char::len_utf8).sum::<usize>()
        };
        let shown = in_masked(span.start)..in_masked(span.end);
        let error = if text[span] == masked[shown.clone()] { self } else { self.without_value() };
        error.render(Some((path, masked, shown)))
    }
}

/// Fails with what is wrong with a value, and how to fix it.
pub fn invalid<T>(found: impl Into<String>, help: impl Into<String>) -> Result<T, ValueError> {
    Err(ValueError::new(found, help))
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// Returns the known word that `word` is most likely a typo of.
pub fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let distance = |known: &str| strsim::damerau_levenshtein(&word, &known.to_lowercase());
    let scored = known.iter().map(|&known| (distance(known), known));
    let close = |&(distance, known): &(usize, &str)| {
        distance <= (known.len() / 3).max(1)
            || word.len() >= 3 && known.to_lowercase().starts_with(&word)
    };
    scored.filter(close).min_by_key(|&(distance, _)| distance).map(|(_, known)| known)
}

impl ConfigError {
    /// Returns the errors on one line, without quoting the file, for a log.
    pub fn one_line(&self) -> String {
        self.one_line.clone()
    }

    pub(super) fn new(source: ConfigSource<'_>, mut problems: Vec<Problem>) -> Self {
        problems.sort_by_key(|problem| problem.at);
        let more = problems.len().saturating_sub(MAX_SHOWN);
        let masked = OnceCell::new();
        let (mut full, mut one_line) = (Vec::new(), Vec::new());
        for Problem { at, cause } in problems.into_iter().take(MAX_SHOWN) {
            let one = match (cause, source, at) {
                (Cause::Elsewhere(problems), ..) => problems,
                (Cause::Value(error), ConfigSource::File { path, text, mask }, Some(at)) => {
                    let span = span(text, yaml::locate(text, at).unwrap_or(0), at.len);
                    error.render_in(path, text, masked.get_or_init(|| mask(text)), span)
                }
                (Cause::Value(error), ConfigSource::Flags(names), Some(at)) => {
                    let name = &names[at.index];
                    let is_masked = name.contains("?*") || name.contains("*@");
                    if is_masked { error.without_value() } else { error }.of(name).render(None)
                }
                (Cause::Value(error), _, None) => error.render(None),
            };
            // An error under a YAML anchor is found again at every alias.
            if !full.contains(&one.full) {
                full.push(one.full);
                one_line.push(one.one_line);
            }
        }
        if more > 0 {
            full.push(format!("and {more} more"));
            one_line.push(format!("and {more} more"));
        }
        Self { full: full.join("\n\n"), one_line: one_line.join(" | ") }
    }

    /// The error for a file that cannot be parsed. It quotes `text` if the offset is known.
    pub(super) fn unreadable(path: &Path, text: &str, (error, at): TextError) -> Self {
        match at {
            Some(at) => error.render_in(path, text, &secrets::mask(text), span(text, at, 1)),
            None => error.of(path.display()).render(None),
        }
    }
}

/// What to underline for a value of `len` bytes: its quotes too, and never a second line.
fn span(text: &str, offset: usize, len: usize) -> Range<usize> {
    let start = text.floor_char_boundary(offset.min(text.trim_end().len()));
    let line = text[start..].lines().next().unwrap_or_default();
    let quotes = if len > 1 && line.starts_with(['"', '\'']) { 2 } else { 0 };
    start..start + line.ceil_char_boundary(len.max(1) + quotes)
}
