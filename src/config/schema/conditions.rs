//! Conditions on earlier fields.

use std::cmp::Ordering;

use super::scope::{List, Scope};
use super::values;
use crate::config::field::Field;
use crate::config::problems::{ValueError, invalid};
use crate::config::units;
use crate::decode::schema::{Comparison, Condition, Kind};

type Test = fn(Ordering) -> bool;

/// An operator comes before any that is a prefix of it.
const COMPARISONS: [(&str, Test); 6] = [
    ("==", Ordering::is_eq),
    ("!=", Ordering::is_ne),
    ("<=", Ordering::is_le),
    (">=", Ordering::is_ge),
    ("<", Ordering::is_lt),
    (">", Ordering::is_gt),
];

impl<'a> Scope<'a> {
    /// `and` binds more tightly than `or`.
    pub fn condition(&mut self, list: &mut List<'a>, field: Field<'a>) -> Option<Condition> {
        let text = field.parse(|text| Ok(text.to_owned()))?;
        let mut all = |text: &str| {
            text.split(" and ").map(|it| self.comparison(list, it.trim(), field)).collect()
        };
        text.split(" or ").map(&mut all).collect::<Option<_>>().map(Condition)
    }

    fn comparison(
        &mut self,
        list: &mut List<'a>,
        text: &str,
        field: Field<'a>,
    ) -> Option<Comparison> {
        let comparison = COMPARISONS.iter().find_map(|&(sign, test)| {
            text.split_once(sign).map(|(name, value)| (name, test, Some(value.trim())))
        });
        let (name, test, value) = comparison.unwrap_or_else(|| match text.strip_prefix("not ") {
            Some(name) => (name, Ordering::is_eq, None),
            None => (text, Ordering::is_ne, None),
        });
        let name = name.trim();
        if values::name(name).is_err() {
            let help = "write `FIELD`, `not FIELD`, or `FIELD == VALUE` with `==`, `!=`, `<`, `<=`, `>` or `>=`";
            field.refuse("this is not a condition", help);
            return None;
        }
        let (slot, source) = self.earlier(list, name, field)?;
        let value = field.parse(|_| number(source, value, field))?;
        Some(Comparison { slot, test, value })
    }
}

/// The number that `text` stands for in a field of this `kind`. No text stands for zero.
pub fn number(kind: &Kind, text: Option<&str>, field: Field<'_>) -> Result<i128, ValueError> {
    let is_number = |text: &str| text.starts_with(|it: char| it.is_ascii_digit() || it == '-');
    match (kind, text) {
        (Kind::Bool | Kind::Integer(..) | Kind::Enum(..), None) => Ok(0),
        (Kind::Bool, Some(text)) if is_number(text) => values::number(text, &(0..=1)),
        (Kind::Bool, Some(text)) => units::boolean(text).map(i128::from),
        (Kind::Enum(integer, _), Some(text)) if is_number(text) => {
            values::number(text, &integer.range())
        }
        (Kind::Integer(_, range), Some(text)) => values::number(text, range),
        (Kind::Enum(_, names), Some(text)) => {
            let known = names.iter().map(|(_, name)| &**name);
            let found = names.iter().find(|(_, name)| name == text).map(|&(number, _)| number);
            found.ok_or_else(|| field.reader.unknown("unknown value", text, known))
        }
        _ => invalid("this field cannot be tested", "name a bool, an integer or an enum"),
    }
}
