//! Masks possible secrets in the config lines that an error message quotes.
//!
//! The text may not be valid YAML, so no parser can be used. These heuristics mask too much when in
//! doubt.

use std::collections::HashSet;
use std::ops::Range;

/// A key that has one of these in its name holds a secret.
const SECRET_WORDS: [&str; 7] = ["secret", "pass", "token", "ticket", "credential", "auth", "key"];
/// These key names stay readable, even inside a masked value.
const READABLE_KEYS: [&str; 2] = ["secret", "public_key"];
/// The scanning of values is limited to this multiple of the text's size, or to `LEAST_READ` if
/// that is more. Values can overlap, as thousands of commented-out secrets do. At the limit, the
/// rest of the text is masked.
const MAX_READINGS: usize = 16;
const LEAST_READ: usize = 1 << 20;

/// Replaces the characters of secrets with `*`. Line and column numbers do not change.
pub fn mask(text: &str) -> String {
    let mut hidden = vec![false; text.len()];
    let lines = &Lines::of(text);
    let values = secret_values(text, lines).into_iter();
    for range in values.chain(url_secrets(text, lines)).chain(pem_keys(text)) {
        hidden[range].fill(true);
    }
    // If an alias is masked, so is the value at its anchor.
    let named = |sign| words(text).filter(move |word| text[..word.start].ends_with(sign));
    let aliases: HashSet<_> =
        named('*').filter(|word| hidden[word.start]).map(|word| &text[word]).collect();
    for anchor in named('&').filter(|word| aliases.contains(&text[word.clone()])) {
        if !hidden[anchor.start] {
            hidden[value(text, anchor.end, lines.at(anchor.start).indent)].fill(true);
        }
    }
    for (key, value) in keys(text).filter(|(key, _)| READABLE_KEYS.contains(&&text[key.clone()])) {
        hidden[key.start..value].fill(false);
    }
    let shown = |(at, character): (usize, char)| {
        if hidden[at] && !character.is_whitespace() { '*' } else { character }
    };
    text.char_indices().map(shown).collect()
}

fn secret_values(text: &str, lines: &Lines) -> Vec<Range<usize>> {
    let mut values: Vec<Range<usize>> = Vec::new();
    let mut read = 0;
    for (key, start) in keys(text) {
        let name = text[key.clone()].to_ascii_lowercase();
        // An escape could spell any name.
        let is_escaped = text[..key.start].ends_with('\\');
        let is_secret =
            is_escaped || name == "with" || SECRET_WORDS.iter().any(|word| name.contains(word));
        // A quote under a hidden key may run on past that key's block, so later lines are read too.
        let is_covered = |last: &Range<usize>| {
            last.end == text.len()
                || last.contains(&key.start) && key.start < lines.at(last.start).end
        };
        if !is_secret || values.last().is_some_and(is_covered) {
            continue;
        }
        if read > LEAST_READ.max(MAX_READINGS * text.len()) {
            values.push(start..text.len());
            break;
        }
        let range = value(text, start, lines.at(key.start).indent);
        read += range.len();
        let held = &text[range.clone()];
        let is_path = name == "tokens" && !held.trim().contains([':', ' ', '\n']);
        // A route's name may contain one of the words too.
        let is_map = held.trim_start_matches(' ').starts_with(['{', '\n']);
        let is_route =
            is_map && name != "with" && held.contains("listen") && held.contains("upstream");
        if !is_path && !is_route {
            values.push(range);
        }
    }
    values
}

/// Finds the user names, passwords and queries in URLs, and the paths of HTTP ones.
fn url_secrets(text: &str, lines: &Lines) -> Vec<Range<usize>> {
    let mut secrets: Vec<Range<usize>> = Vec::new();
    let (mut url_end, mut searched) = (0, 0);
    for (at, mark) in text.match_indices("://") {
        if at < url_end {
            continue;
        }
        let start = at + mark.len();
        let url = text[start..].split(char::is_whitespace).next().unwrap_or_default();
        url_end = start + url.len();
        secrets.extend(url.rfind('@').map(|end| start..start + end));
        // Redis' password may have a space in it, or lack the host that should follow.
        let scheme = text[..at].rsplit(|it: char| !it.is_ascii_alphabetic()).next();
        if scheme.is_some_and(|it| it.to_ascii_lowercase().starts_with("redis")) {
            let line = &text[start..lines.at(start).end];
            let user_end = (start >= searched).then(|| line.rfind('@')).flatten();
            searched = start + line.len();
            let end = user_end.or(url.starts_with(':').then_some(line.len()));
            secrets.extend(end.map(|end| start..start + end));
            url_end = url_end.max(start + end.unwrap_or(0));
        }
        // A webhook's key is in its path.
        let is_http = scheme.is_some_and(|it| it.to_ascii_lowercase().starts_with("http"));
        let has_path =
            |&slash: &usize| is_http && url[slash + 1..].starts_with(|it| !"?\"',]}".contains(it));
        if let Some(slash) = url.find('/').filter(has_path) {
            let path = url[slash + 1..].trim_end_matches(['"', '\'', ',', ']', '}']);
            secrets.push(start + slash + 1..start + slash + 1 + path.len());
        }
        let Some(query) = url.find('?') else { continue };
        let opening = text[..at].trim_end_matches(|it: char| it.is_ascii_alphabetic());
        let end = match opening.ends_with(['"', '\'']) {
            true => closing(text, opening.len() - 1) - 1,
            false => block_end(text, start, lines.at(at).indent),
        };
        url_end = url_end.max(end);
        secrets.push(start + query + 1..text.ceil_char_boundary(url_end));
    }
    secrets
}

/// Finds PEM private keys that were pasted in, under any key.
fn pem_keys(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.split("-----BEGIN ").skip(1).filter_map(|block| {
        let (label, rest) = block.split_once("-----")?;
        let body = rest.split("-----END ").next().filter(|_| label.ends_with("PRIVATE KEY"))?;
        let start = body.as_ptr().addr() - text.as_ptr().addr();
        Some(start..start + body.len())
    })
}

fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let words = text.split(|it: char| !it.is_alphanumeric() && !"_-.".contains(it));
    words.filter(|word| !word.is_empty()).map(|word| {
        let start = word.as_ptr().addr() - text.as_ptr().addr();
        start..start + word.len()
    })
}

/// Each word that is followed by `:` or `=` and is not in a URL, and where its value starts.
fn keys(text: &str) -> impl Iterator<Item = (Range<usize>, usize)> {
    words(text).filter(|word| !text[..word.start].ends_with('/')).filter_map(|word| {
        let rest = text[word.end..].trim_start_matches(['"', '\'', ' ', '\t', '\n']);
        Some((word, text.len() - rest.strip_prefix([':', '='])?.len()))
    })
}

/// The value that begins at `start`, under a key that is indented by `indent`.
fn value(text: &str, start: usize, indent: usize) -> Range<usize> {
    let first = text.len() - skip_preamble(&text[start..]).len();
    if !text[first..].starts_with(['{', '[', '"', '\'']) {
        return start..block_end(text, plain_end(text, start, first), indent);
    }
    let end = closing(text, first);
    if text[end..].trim_start_matches(' ').starts_with([',', '}', ']']) {
        return start..end;
    }
    start..block_end(text, end, indent)
}

/// Skips the comments, anchor and tag that may precede a value.
fn skip_preamble(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        text = match text.bytes().next() {
            Some(b'#') => text.trim_start_matches(|it| it != '\n'),
            Some(b'&' | b'!') => text.trim_start_matches(|it: char| !it.is_whitespace()),
            _ => return text,
        };
    }
}

/// Returns where an unquoted value at `first` would end inside brackets, where indentation is
/// ignored.
fn plain_end(text: &str, start: usize, first: usize) -> usize {
    for (at, pair) in (first..).zip(text.as_bytes()[first..].windows(2)) {
        match pair {
            [b',' | b']' | b'}', _] | [b' ' | b'\t' | b'\n', b'#'] => return at,
            [b':', b' ' | b'\t' | b'\n'] => {
                return start + text[start..at].rfind('\n').unwrap_or(0);
            }
            _ => {}
        }
    }
    text.len()
}

/// The end of the line of `start`, and of all those that continue it.
fn block_end(text: &str, start: usize, indent: usize) -> usize {
    let mut lines = text[start..].split_inclusive('\n');
    let first = lines.next().unwrap_or_default();
    let rest = lines.take_while(|line| {
        let content = line.trim_start_matches(' ');
        let depth = line.len() - content.len();
        // Only a key, or an item of a list further out, can end a value.
        let is_key = content.split_whitespace().any(|word| word.ends_with(':'));
        let is_item = content.starts_with('-');
        let ends = if is_item { depth < indent } else { is_key && depth <= indent };
        !ends || content.starts_with(['#', '\t'])
    });
    start + first.len() + rest.map(str::len).sum::<usize>()
}

/// Returns the offset after the match of the bracket or quote at `start`, or the end of the text.
fn closing(text: &str, start: usize) -> usize {
    let (mut depth, mut quote, mut previous) = (0_usize, None, b' ');
    let mut bytes = text.bytes().enumerate().skip(start).peekable();
    while let Some((at, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(b'"'), b'\\') => _ = bytes.next(),
            (Some(b'\''), b'\'') if bytes.next_if(|&(_, next)| next == b'\'').is_some() => {}
            (Some(open), _) => quote = quote.filter(|_| byte != open),
            (None, b'"' | b'\'') if b" \t\n{[,:".contains(&previous) => quote = Some(byte),
            (None, b'#') if previous.is_ascii_whitespace() => {
                while bytes.next_if(|&(_, next)| next != b'\n').is_some() {}
            }
            (None, b'{' | b'[') => depth += 1,
            (None, b'}' | b']') => depth -= 1,
            _ => {}
        }
        if depth == 0 && quote.is_none() {
            return at + 1;
        }
        previous = byte;
    }
    text.len()
}

/// An index of the lines. It is built once, because scanning is slow if one line holds a whole
/// file.
struct Lines(Vec<Line>);

struct Line {
    /// The column of the line's content, after any list dashes.
    indent: usize,
    /// Where its newline is, or would be.
    end: usize,
}

impl Lines {
    fn of(text: &str) -> Self {
        let lines = text.split('\n').scan(0, |start, line| {
            let end = *start + line.len();
            *start = end + 1;
            Some(Line { indent: line.len() - line.trim_start_matches([' ', '-']).len(), end })
        });
        Self(lines.collect())
    }

    fn at(&self, offset: usize) -> &Line {
        &self.0[self.0.partition_point(|line| line.end < offset)]
    }
}
