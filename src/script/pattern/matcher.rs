//! Lua's patterns (reference manual, section 6.4.1), matched by backtracking on limited fuel.
//!
//! Items are read from the pattern as the match reaches them, so a malformed one is an error
//! exactly when it is one to Lua.

use std::ops::Range;

const MAX_CAPTURES: usize = 32;
const MAX_DEPTH: usize = 200;

pub struct Matcher<'a> {
    text: &'a [u8],
    pattern: &'a [u8],
    captures: Vec<Capture>,
    /// One unit is about one byte of the text tested against one byte of the pattern.
    pub fuel: usize,
}

#[derive(Clone, Debug)]
pub enum Capture {
    Open(usize),
    Text(Range<usize>),
    Position(usize),
}

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("out of fuel")]
    OutOfFuel,
    #[error("malformed pattern ({0})")]
    Malformed(&'static str),
    #[error("invalid capture index %{0}")]
    CaptureIndex(u8),
    #[error("{0}")]
    Other(&'static str),
}

/// The bytes that one item of a pattern accepts.
#[derive(Clone, Copy)]
enum Class<'a> {
    Any,
    Byte(u8),
    /// What follows a `%`.
    Escaped(u8),
    /// What is between `[` and `]`.
    Set(&'a [u8]),
}

/// Where in the text the match ends, if there is one.
type Outcome = Result<Option<usize>, PatternError>;

impl<'a> Matcher<'a> {
    pub fn new(text: &'a [u8], pattern: &'a [u8]) -> Self {
        Self { text, pattern, captures: Vec::new(), fuel: 0 }
    }

    /// Matches the pattern at exactly `start`.
    pub fn match_at(&mut self, start: usize) -> Outcome {
        self.captures.clear();
        self.rest(start, self.pattern, 0)
    }

    /// Those of the last match.
    pub fn captures(&self) -> &[Capture] {
        &self.captures
    }

    fn burn(&mut self, fuel: usize) -> Result<(), PatternError> {
        self.fuel = self.fuel.checked_sub(fuel).ok_or(PatternError::OutOfFuel)?;
        Ok(())
    }

    /// Matches what is left of the pattern. It recurses only where it may have to come back.
    fn rest(&mut self, mut at: usize, mut pattern: &'a [u8], depth: usize) -> Outcome {
        if depth == MAX_DEPTH {
            return Err(PatternError::Other("pattern too complex"));
        }
        let depth = depth + 1;
        loop {
            self.burn(1)?;
            let (end, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.text.len()).then_some(at)),
                [b'(', b')', rest @ ..] => {
                    return self.open(Capture::Position(at), at, rest, depth);
                }
                [b'(', rest @ ..] => return self.open(Capture::Open(at), at, rest, depth),
                [b')', rest @ ..] => return self.close(at, rest, depth),
                [b'%', b'b', open, close, rest @ ..] => (self.balanced(at, *open, *close)?, rest),
                [b'%', b'b', ..] => {
                    return Err(PatternError::Malformed("missing arguments to '%b'"));
                }
                [b'%', b'f', rest @ ..] => self.frontier(at, rest)?,
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.again(at, digit - b'0')?, rest),
                _ => {
                    let (class, rest) = Class::split(pattern)?;
                    match (self.accepts(class, at)?, rest) {
                        (false, [b'*' | b'?' | b'-', rest @ ..]) => (Some(at), rest),
                        (false, _) => return Ok(None),
                        (true, [b'*', rest @ ..]) => return self.longest(class, at, rest, depth),
                        (true, [b'+', rest @ ..]) => {
                            return self.longest(class, at + 1, rest, depth);
                        }
                        (true, [b'-', rest @ ..]) => return self.shortest(class, at, rest, depth),
                        (true, [b'?', rest @ ..]) => match self.rest(at + 1, rest, depth)? {
                            None => (Some(at), rest),
                            found => return Ok(found),
                        },
                        (true, _) => (Some(at + 1), rest),
                    }
                }
            };
            let Some(end) = end else { return Ok(None) };
            (at, pattern) = (end, rest);
        }
    }

    fn accepts(&mut self, class: Class, at: usize) -> Result<bool, PatternError> {
        self.burn(class.cost())?;
        Ok(self.text.get(at).is_some_and(|&byte| class.contains(byte)))
    }

    fn longest(&mut self, class: Class, from: usize, rest: &'a [u8], depth: usize) -> Outcome {
        let mut furthest = from;
        while self.accepts(class, furthest)? {
            furthest += 1;
        }
        for at in (from..=furthest).rev() {
            if let Some(end) = self.rest(at, rest, depth)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    fn shortest(&mut self, class: Class, mut at: usize, rest: &'a [u8], depth: usize) -> Outcome {
        loop {
            let end = self.rest(at, rest, depth)?;
            if end.is_some() || !self.accepts(class, at)? {
                return Ok(end);
            }
            at += 1;
        }
    }

    fn open(&mut self, capture: Capture, at: usize, rest: &'a [u8], depth: usize) -> Outcome {
        if self.captures.len() == MAX_CAPTURES {
            return Err(PatternError::Other("too many captures"));
        }
        self.captures.push(capture);
        let end = self.rest(at, rest, depth)?;
        if end.is_none() {
            self.captures.pop();
        }
        Ok(end)
    }

    fn close(&mut self, at: usize, rest: &'a [u8], depth: usize) -> Outcome {
        let innermost = self.captures.iter().enumerate().rev().find_map(|capture| match capture {
            (index, &Capture::Open(start)) => Some((index, start)),
            _ => None,
        });
        let (index, start) = innermost.ok_or(PatternError::Other("invalid pattern capture"))?;
        self.captures[index] = Capture::Text(start..at);
        let end = self.rest(at, rest, depth)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    /// `%bxy`
    fn balanced(&mut self, start: usize, open: u8, close: u8) -> Outcome {
        if self.text.get(start) != Some(&open) {
            return Ok(None);
        }
        let mut unclosed = 1_usize;
        for at in start + 1..self.text.len() {
            self.burn(1)?;
            match self.text[at] {
                byte if byte == close && unclosed == 1 => return Ok(Some(at + 1)),
                byte if byte == close => unclosed -= 1,
                byte if byte == open => unclosed += 1,
                _ => {}
            }
        }
        Ok(None)
    }

    /// `%f[set]`. Beyond each end of the text there is a zero byte.
    fn frontier(
        &mut self,
        at: usize,
        set: &'a [u8],
    ) -> Result<(Option<usize>, &'a [u8]), PatternError> {
        if !set.starts_with(b"[") {
            return Err(PatternError::Other("missing '[' after '%f' in pattern"));
        }
        let (class, rest) = Class::split(set)?;
        self.burn(2 * class.cost())?;
        let inside = |byte: Option<&u8>| class.contains(byte.copied().unwrap_or(0));
        let enters = !inside(self.text[..at].last()) && inside(self.text.get(at));
        Ok((enters.then_some(at), rest))
    }

    /// `%1` to `%9`
    fn again(&mut self, at: usize, number: u8) -> Outcome {
        let earlier = match self.captures.get(usize::from(number).wrapping_sub(1)) {
            Some(Capture::Text(range)) => &self.text[range.clone()],
            Some(Capture::Position(_)) => return Ok(None),
            Some(Capture::Open(_)) | None => return Err(PatternError::CaptureIndex(number)),
        };
        self.burn(earlier.len() / 8)?;
        Ok(self.text[at..].starts_with(earlier).then_some(at + earlier.len()))
    }
}

impl<'a> Class<'a> {
    /// Reads the class that `pattern` starts with.
    fn split(pattern: &'a [u8]) -> Result<(Self, &'a [u8]), PatternError> {
        match pattern {
            [] | [b'%'] => Err(PatternError::Malformed("ends with '%'")),
            [b'.', rest @ ..] => Ok((Self::Any, rest)),
            [b'%', letter, rest @ ..] => Ok((Self::Escaped(*letter), rest)),
            [b'[', rest @ ..] => {
                // The first member may be a `]`.
                let mut end = usize::from(rest.starts_with(b"^"));
                loop {
                    let member = rest.get(end).ok_or(PatternError::Malformed("missing ']'"))?;
                    end += if *member == b'%' { 2 } else { 1 };
                    if rest.get(end) == Some(&b']') {
                        return Ok((Self::Set(&rest[..end]), &rest[end + 1..]));
                    }
                }
            }
            [byte, rest @ ..] => Ok((Self::Byte(*byte), rest)),
        }
    }

    fn cost(self) -> usize {
        match self {
            Self::Set(members) => 1 + members.len() / 4,
            _ => 1,
        }
    }

    fn contains(self, byte: u8) -> bool {
        match self {
            Self::Any => true,
            Self::Byte(only) => byte == only,
            Self::Escaped(letter) => in_escaped(letter, byte),
            Self::Set([b'^', members @ ..]) => !in_set(members, byte),
            Self::Set(members) => in_set(members, byte),
        }
    }
}

fn in_set(mut members: &[u8], byte: u8) -> bool {
    loop {
        let (found, rest) = match members {
            [] => return false,
            [b'%', letter, rest @ ..] => (in_escaped(*letter, byte), rest),
            // Left over when a range ends in `%`. Lua then takes it to escape the closing bracket.
            [b'%'] => return byte == b']',
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [only, rest @ ..] => (byte == *only, rest),
        };
        if found {
            return true;
        }
        members = rest;
    }
}

fn in_escaped(letter: u8, byte: u8) -> bool {
    let found = match letter.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'g' => byte.is_ascii_graphic(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return byte == letter,
    };
    found != letter.is_ascii_uppercase()
}
