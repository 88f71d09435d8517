//! The single values of a schema: names, numbers and the names of integer types.

use std::ops::RangeInclusive;

use crate::config::field::{Field, keyword};
use crate::config::problems::{ValueError, invalid};
use crate::config::tree::Value;
use crate::decode::schema::{Endian, Integer};
use crate::model::{Name, is_name};

const MAX_NAME: usize = 64;

pub fn protocol(text: &str) -> Result<Name, ValueError> {
    if !is_name(text) {
        let help = format!("use 1 to {MAX_NAME} ASCII letters, digits, `_`, `.` and `-`");
        return invalid("this cannot be a protocol's name", help);
    }
    Ok(text.into())
}

/// Parses a name, which must not look like a number.
pub fn name(text: &str) -> Result<Name, ValueError> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_plain || text.len() > MAX_NAME || !text.starts_with(|it: char| !it.is_ascii_digit()) {
        let help =
            format!("use 1 to {MAX_NAME} ASCII letters, digits and `_`, with no digit first");
        return invalid("this cannot be a name", help);
    }
    Ok(text.into())
}

/// The name that `field` is under.
pub fn key(text: &str, field: Field<'_>, reserved: &[&str]) -> Option<Name> {
    let name = match reserved.contains(&text) {
        true => invalid(format!("`{text}` already has a meaning here"), "choose another name"),
        false => name(text),
    };
    name.map_err(|error| field.report_key(error)).ok()
}

pub fn endian(text: &str) -> Result<Endian, ValueError> {
    keyword("byte order", text, &[("little", Endian::Little), ("big", Endian::Big)])
}

/// Parses the width in a word like `u12`. Returns `None` if the word has another form.
pub fn width(word: &str, prefix: &str) -> Option<Result<u32, ValueError>> {
    let digits = word.strip_prefix(prefix).filter(|it| !it.is_empty())?;
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| {
        digits.parse().ok().filter(|width| (1..=64).contains(width)).ok_or_else(|| {
            let help = format!("write `{prefix}1` to `{prefix}64`; for more, use `bytes`");
            ValueError::new("this width is not possible", help)
        })
    })
}

/// Returns `None` if `word` does not look like an integer type.
pub fn integer_type(word: &str, endian: Endian) -> Option<Result<Integer, ValueError>> {
    match &*word.to_ascii_lowercase() {
        "varint" => Some(Ok(Integer::Varint)),
        "zigzag" => Some(Ok(Integer::Zigzag)),
        word => match width(word, "u") {
            Some(width) => Some(width.map(|width| Integer::Unsigned(width, endian))),
            None => Some(width(word, "i")?.map(|width| Integer::Signed(width, endian))),
        },
    }
}

pub fn unsigned(word: &str, endian: Endian) -> Result<Integer, ValueError> {
    let found = integer_type(word, endian).transpose()?.filter(|integer| !integer.is_signed());
    found.ok_or_else(|| {
        ValueError::new("this is not an unsigned type", "write `u1` to `u64`, or `varint`")
    })
}

pub fn integer(field: Field<'_>, range: &RangeInclusive<i128>) -> Option<i128> {
    field.parse(|text| match field.value() {
        // YAML has already rounded it.
        Value::Number(number) if number.abs() >= 2_f64.powi(53) => {
            invalid("this number is too long for YAML to keep", "put quotes around it")
        }
        _ => number(text, range),
    })
}

/// In decimal, or in hexadecimal after `0x`.
pub fn number(text: &str, range: &RangeInclusive<i128>) -> Result<i128, ValueError> {
    let number = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => i128::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let found = if number.is_ok() { "this is out of range" } else { "this is not a whole number" };
    let help = || format!("write a whole number from {} to {}", range.start(), range.end());
    number.ok().filter(|it| range.contains(it)).ok_or_else(|| ValueError::new(found, help()))
}

/// Rounded as the field's own values are, so that `max: 0.1` admits an `f32` of 0.1.
pub fn float(text: &str, is_double: bool) -> Result<f64, ValueError> {
    let round = |number: f64| if is_double { number } else { (number as f32).into() };
    let number = text.parse().ok().map(round).filter(|number| number.is_finite());
    number.ok_or_else(|| {
        ValueError::new("this is not a number of that type", "write one like `-1.5`")
    })
}
