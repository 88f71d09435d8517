//! What is wrong with a configuration, and how that is shown.

use std::cell::OnceCell;
use std::fmt;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::tree::At;
use super::{secrets, yaml};

pub const MAX_SHOWN: usize = 20;
const MAX_CHOICES: usize = 32;

/// Everything that is wrong, ready to print: each problem starts with `error:` on a new line.
#[derive(Clone, thiserror::Error)]
#[error("{full}")]
pub struct Problems {
    full: String,
    brief: String,
}

impl fmt::Debug for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.full)
    }
}

/// What was found and what would work. Neither repeats the value, which may be a variable's.
#[derive(Clone, Debug)]
pub struct Fault {
    found: String,
    help: String,
    /// More of what was found, for when the text at fault may be shown.
    detail: String,
    /// Better help, for when the value may be shown.
    quoting: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Problem {
    at: Option<At>,
    cause: Cause,
}

#[derive(Clone, Debug)]
enum Cause {
    Fault(Fault),
    /// Those of a file that is named here, with that file's own lines.
    Elsewhere(Problems),
}

/// What a tree was made from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    File {
        path: &'a Path,
        text: &'a str,
    },
    /// How to name each argument, by [`At::index`].
    Flags(&'a [String]),
}

impl Fault {
    pub fn new(found: impl Into<String>, help: impl Into<String>) -> Self {
        Self { found: found.into(), help: help.into(), detail: String::new(), quoting: None }
    }

    /// For a word that is none of `known`.
    pub fn unknown(found: impl Into<String>, word: &str, known: &[&str]) -> Self {
        if let Some(near) = nearest(word, known) {
            return Self::new(found, format!("did you mean `{near}`?"));
        }
        let listed = known.iter().take(MAX_CHOICES).map(|word| format!("`{word:.64}`"));
        let more = known.len().checked_sub(MAX_CHOICES).filter(|&more| more > 0);
        let choices: Vec<_> = listed.chain(more.map(|more| format!("and {more} more"))).collect();
        Self::new(found, format!("the choices are {}", choices.join(", ")))
    }

    pub fn detailing(self, detail: String) -> Self {
        Self { detail, ..self }
    }

    pub fn naming(self, key: &str) -> Self {
        self.detailing(format!(" `{key:.64}`"))
    }

    pub fn quoting(self, help: String) -> Self {
        Self { quoting: Some(help), ..self }
    }

    /// Offers the corrected value.
    pub fn write(self, value: impl fmt::Display) -> Self {
        self.quoting(format!("write `{value}`"))
    }

    pub fn discreet(self) -> Self {
        Self { detail: String::new(), quoting: None, ..self }
    }

    pub fn at(self, at: At) -> Problem {
        Problem { at: Some(at), cause: Cause::Fault(self) }
    }

    pub fn nowhere(self) -> Problem {
        Problem { at: None, cause: Cause::Fault(self) }
    }

    /// For a fault of something that is not in the tree, such as a whole file.
    pub fn of(self, subject: impl fmt::Display) -> Self {
        Self { found: format!("{subject}: {}", self.found), ..self }
    }

    fn found(&self) -> String {
        printable(&format!("{}{}", self.found, self.detail))
    }

    fn help(&self) -> String {
        printable(self.quoting.as_ref().unwrap_or(&self.help))
    }

    fn render(&self, place: Option<(&Path, &str, Range<usize>)>) -> Problems {
        let brief = match &place {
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
        Problems { full: Renderer::plain().render(&[group]), brief }
    }

    /// Quotes `masked`, which is `text` with its secrets hidden, at `len` bytes from `offset`.
    fn render_in(
        self,
        path: &Path,
        text: &str,
        masked: &str,
        offset: usize,
        len: usize,
    ) -> Problems {
        // The renderer knows only the controls in ASCII, and a terminal obeys the others too.
        let masked = &masked.replace(|it: char| it.is_control() && !it.is_ascii(), "\u{fffd}");
        let span = span(text, offset, len);
        let in_masked = |offset: usize| {
            let characters = masked.chars().take(text[..offset].chars().count());
            characters.map(char::len_utf8).sum::<usize>()
        };
        let shown = in_masked(span.start)..in_masked(span.end);
        let fault = if text[span] == masked[shown.clone()] { self } else { self.discreet() };
        fault.render(Some((path, masked, shown)))
    }
}

impl Problem {
    pub fn moved_to(self, at: At) -> Self {
        Self { at: Some(at), ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.found(), self.help())
    }
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// The known word that `word` is most likely a slip for.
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

impl Problems {
    /// On one line and with none of the file's lines, for a log.
    pub fn brief(&self) -> String {
        self.brief.clone()
    }

    /// As a problem of the file that names theirs at `at`.
    pub(super) fn named_at(self, at: At) -> Problem {
        Problem { at: Some(at), cause: Cause::Elsewhere(self) }
    }

    pub(super) fn new(source: Source<'_>, problems: Vec<Problem>) -> Self {
        Self::masking(source, problems, secrets::mask)
    }

    /// `mask` hides the secrets in a file's text.
    pub(super) fn masking(
        source: Source<'_>,
        mut problems: Vec<Problem>,
        mask: fn(&str) -> String,
    ) -> Self {
        problems.sort_by_key(|problem| problem.at);
        let more = problems.len().saturating_sub(MAX_SHOWN);
        let masked = OnceCell::new();
        let (mut full, mut brief) = (Vec::new(), Vec::new());
        for Problem { at, cause } in problems.into_iter().take(MAX_SHOWN) {
            let one = match (cause, source, at) {
                (Cause::Elsewhere(problems), ..) => problems,
                (Cause::Fault(fault), Source::File { path, text }, Some(at)) => {
                    let masked = masked.get_or_init(|| mask(text));
                    fault.render_in(path, text, masked, yaml::locate(text, at).unwrap_or(0), at.len)
                }
                (Cause::Fault(fault), Source::Flags(names), Some(at)) => {
                    let name = &names[at.index];
                    let is_masked = name.contains("?*") || name.contains("*@");
                    if is_masked { fault.discreet() } else { fault }.of(name).render(None)
                }
                (Cause::Fault(fault), _, None) => fault.render(None),
            };
            // A fault under an anchor is found again at every alias.
            if !full.contains(&one.full) {
                full.push(one.full);
                brief.push(one.brief);
            }
        }
        if more > 0 {
            full.push(format!("and {more} more"));
            brief.push(format!("and {more} more"));
        }
        Self { full: full.join("\n\n"), brief: brief.join(" | ") }
    }

    /// For a file that yields no tree. `place` is its text and the byte at fault.
    pub(super) fn unreadable(path: &Path, fault: Fault, place: Option<(&str, usize)>) -> Self {
        match place {
            Some((text, offset)) => fault.render_in(path, text, &secrets::mask(text), offset, 1),
            None => fault.of(path.display()).render(None),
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
