//! `string.find`, `match`, `gmatch` and `gsub`, with every step of the search paid for. Lua's own
//! can spend seconds on one packet, where the budget's hook cannot see them.

mod matcher;

use std::ops::Range;
use std::rc::Rc;

use mlua::{
    Error, Function, IntoLua, IntoLuaMulti, Lua, LuaString, MultiValue, Result, Table, Value,
};

use super::arguments::type_name;
use super::budget::{BYTES_PER_STEP, STEPS_PER_CROSSING, StepBudget};
use matcher::{Capture, Matcher, PatternError};

const FUEL_PER_STEP: usize = 4;

type Arguments = (Value, Value, Value, Value);

pub fn functions(lua: &Lua, budget: &Rc<StepBudget>) -> Result<Table> {
    let table = lua.create_table()?;
    let add = |name, function: fn(&Lua, &StepBudget, Arguments) -> Result<MultiValue>| {
        let budget = budget.clone();
        let charged = move |lua: &Lua, values| {
            budget.charge(STEPS_PER_CROSSING)?;
            function(lua, &budget, values)
        };
        table.set(name, lua.create_function(charged)?)
    };
    add("find", find)?;
    add("match", first_match)?;
    add("next_match", next_match)?;
    add("gsub", gsub)?;
    Ok(table)
}

fn find(lua: &Lua, budget: &StepBudget, values: Arguments) -> Result<MultiValue> {
    let (text, pattern, start) = subject(lua, "find", &values)?;
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    budget.charge(pattern.len() / BYTES_PER_STEP)?;
    let plain = !matches!(values.3, Value::Nil | Value::Boolean(false));
    if plain || !pattern.iter().any(|byte| b"^$*+?.([%-".contains(byte)) {
        let Some(rest) = text.get(start..) else { return Value::Nil.into_lua_multi(lua) };
        let offset = bstr::ByteSlice::find(rest, &*pattern);
        budget.charge(offset.unwrap_or(rest.len()) / BYTES_PER_STEP)?;
        let Some(offset) = offset else { return Value::Nil.into_lua_multi(lua) };
        return (start + offset + 1, start + offset + pattern.len()).into_lua_multi(lua);
    }
    let mut search = Search::new(&text, &pattern, start, budget);
    let Some(found) = search.next()? else { return Value::Nil.into_lua_multi(lua) };
    (found.start + 1, found.end, search.values(lua, search.matcher.captures())?).into_lua_multi(lua)
}

fn first_match(lua: &Lua, budget: &StepBudget, values: Arguments) -> Result<MultiValue> {
    let (text, pattern, start) = subject(lua, "match", &values)?;
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let mut search = Search::new(&text, &pattern, start, budget);
    match search.next()? {
        Some(found) => search.captures_or_whole(lua, found),
        None => Value::Nil.into_lua_multi(lua),
    }
}

/// One turn of `gmatch`, whose iterator is in `charged.lua`. It is given where the last match ended,
/// and gives where this one does, and then its captures.
fn next_match(lua: &Lua, budget: &StepBudget, values: Arguments) -> Result<MultiValue> {
    let (text, pattern, start) = subject(lua, "gmatch", &values)?;
    let (text, pattern, last_end) = (&*text.as_bytes(), pattern.as_bytes(), values.3.as_usize());
    // Here a leading `^` is an ordinary character.
    let (matcher, at) = (Matcher::new(text, &pattern), last_end.unwrap_or(start));
    let mut search = Search { text, matcher, budget, at, last_start: text.len(), last_end };
    let Some(found) = search.next()? else { return Ok(MultiValue::new()) };
    (found.end, search.captures_or_whole(lua, found)?).into_lua_multi(lua)
}

/// `charged.lua` makes a function of a table, and throws what follows a result of `false`.
fn gsub(lua: &Lua, budget: &StepBudget, values: Arguments) -> Result<MultiValue> {
    let text = string(lua, "gsub", 1, "string", &values.0)?.as_bytes();
    let pattern = string(lua, "gsub", 2, "string", &values.1)?.as_bytes();
    let most = integer(lua, "gsub", 4, &values.3)?.unwrap_or(i64::MAX);
    let template = match &values.2 {
        Value::Function(_) => None,
        other => Some(string(lua, "gsub", 3, "string/function/table", other)?),
    };
    let pcall: Function = lua.globals().get("pcall")?;

    let mut search = Search::new(&text, &pattern, 0, budget);
    let mut output = Output { bytes: Vec::new(), budget };
    let (mut copied, mut count) = (0, 0);
    while count < most
        && let Some(found) = search.next()?
    {
        output.push(&text[copied..found.start])?;
        (copied, count) = (found.end, count + 1);
        if let Some(template) = &template {
            search.expand(&template.as_bytes(), found, &mut output)?;
            continue;
        }
        match pcall.call((&values.2, search.captures_or_whole(lua, found.clone())?))? {
            (false, thrown) => return (false, thrown).into_lua_multi(lua),
            (true, Value::Nil | Value::Boolean(false)) => output.push(&text[found])?,
            (true, value) => {
                let kind = type_name(&value);
                let invalid = || Error::runtime(format!("invalid replacement value (a {kind})"));
                output.push(&lua.coerce_string(value)?.ok_or_else(invalid)?.as_bytes())?;
            }
        }
    }
    output.push(&text[copied..])?;
    (lua.create_string(output.bytes)?, count).into_lua_multi(lua)
}

/// The matches of one pattern in one text, in turn.
struct Search<'a> {
    text: &'a [u8],
    matcher: Matcher<'a>,
    budget: &'a StepBudget,
    at: usize,
    last_start: usize,
    /// No match ends where the one before it did.
    last_end: Option<usize>,
}

impl<'a> Search<'a> {
    fn new(text: &'a [u8], pattern: &'a [u8], at: usize, budget: &'a StepBudget) -> Self {
        let (pattern, last_start) = match pattern {
            [b'^', rest @ ..] => (rest, at.min(text.len())),
            _ => (pattern, text.len()),
        };
        Self { text, matcher: Matcher::new(text, pattern), budget, at, last_start, last_end: None }
    }

    fn next(&mut self) -> Result<Option<Range<usize>>> {
        let fuel = self.budget.left() as usize * FUEL_PER_STEP;
        self.matcher.fuel = fuel;
        let found = self.scan();
        self.budget.charge(match found {
            Err(PatternError::OutOfFuel) => usize::MAX,
            _ => 1 + (fuel - self.matcher.fuel) / FUEL_PER_STEP,
        })?;
        found.map_err(Error::runtime)
    }

    fn scan(&mut self) -> std::result::Result<Option<Range<usize>>, PatternError> {
        for start in self.at..=self.last_start {
            if let Some(end) = self.matcher.match_at(start)?
                && self.last_end != Some(end)
            {
                (self.at, self.last_end) = (end, Some(end));
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    fn captures_or_whole(&self, lua: &Lua, found: Range<usize>) -> Result<MultiValue> {
        match self.matcher.captures() {
            [] => self.values(lua, &[Capture::Text(found)]),
            captures => self.values(lua, captures),
        }
    }

    fn values(&self, lua: &Lua, captures: &[Capture]) -> Result<MultiValue> {
        let value = |capture: &Capture| match capture {
            Capture::Open(_) => Err(unfinished_capture()),
            Capture::Position(at) => (at + 1).into_lua(lua),
            Capture::Text(range) => {
                self.budget.charge_crossing(range.len())?;
                lua.create_string(&self.text[range.clone()]).map(Value::String)
            }
        };
        captures.iter().map(value).collect()
    }

    /// Writes `template` with `%0` to `%9` filled in.
    fn expand(&self, mut template: &[u8], found: Range<usize>, output: &mut Output) -> Result<()> {
        let (whole, captures) = (Capture::Text(found), self.matcher.captures());
        while let Some(percent) = template.iter().position(|&byte| byte == b'%') {
            output.push(&template[..percent])?;
            let capture = match template.get(percent + 1) {
                Some(b'%') => None,
                Some(b'0') => Some(&whole),
                Some(b'1') if captures.is_empty() => Some(&whole),
                Some(digit @ b'1'..=b'9') => {
                    let invalid = || Error::runtime(PatternError::CaptureIndex(digit - b'0'));
                    Some(captures.get(usize::from(digit - b'1')).ok_or_else(invalid)?)
                }
                _ => return Err(Error::runtime("invalid use of '%' in replacement string")),
            };
            match capture {
                None => output.push(b"%")?,
                Some(Capture::Open(_)) => return Err(unfinished_capture()),
                Some(Capture::Position(at)) => output.push((at + 1).to_string().as_bytes())?,
                Some(Capture::Text(range)) => output.push(&self.text[range.clone()])?,
            }
            template = &template[percent + 2..];
        }
        output.push(template)
    }
}

/// The result of `gsub`. It grows outside Lua's memory, so it is paid for as it grows.
struct Output<'a> {
    bytes: Vec<u8>,
    budget: &'a StepBudget,
}

impl Output<'_> {
    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.budget.charge(1 + bytes.len() / BYTES_PER_STEP)?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }
}

fn unfinished_capture() -> Error {
    Error::runtime("unfinished capture")
}

/// The text, the pattern, and the offset to start at, which may be past the end.
fn subject(lua: &Lua, name: &str, values: &Arguments) -> Result<(LuaString, LuaString, usize)> {
    let text = string(lua, name, 1, "string", &values.0)?;
    let pattern = string(lua, name, 2, "string", &values.1)?;
    let start = match integer(lua, name, 3, &values.2)?.unwrap_or(1) {
        from_end @ ..0 => text.as_bytes().len().saturating_sub(from_end.unsigned_abs() as usize),
        position => (position as usize).saturating_sub(1),
    };
    Ok((text, pattern, start))
}

fn integer(lua: &Lua, name: &str, position: u8, value: &Value) -> Result<Option<i64>> {
    match lua.coerce_integer(value.clone())? {
        None if !value.is_nil() => Err(bad_argument(name, position, "integer", value)),
        integer => Ok(integer),
    }
}

fn string(lua: &Lua, name: &str, position: u8, kind: &str, value: &Value) -> Result<LuaString> {
    lua.coerce_string(value.clone())?.ok_or_else(|| bad_argument(name, position, kind, value))
}

fn bad_argument(name: &str, position: u8, kind: &str, value: &Value) -> Error {
    let found = type_name(value);
    Error::runtime(format!("bad argument #{position} to '{name}' ({kind} expected, got {found})"))
}
