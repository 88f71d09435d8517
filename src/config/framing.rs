//! Reads `framing`: a name, or a length field with its offset and adjustment.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use strum::VariantArray;

use super::field::{Field, keyword, read_yaml};
use super::problems::ValueError;
use super::tree::Value;
use crate::framing::{Framing, LengthField, LengthFormat};

pub fn read(field: Field<'_>) -> Option<Framing> {
    if !matches!(field.value(), Value::Map(_)) {
        return field.parse(named);
    }
    field.table("{length: u16le, offset: 0, adjust: -2}", |table| {
        let format = table.require("length", "u16le").and_then(|it| it.parse(length_format));
        let offset = table.parse("offset", |text| bytes(text, 0..=u8::MAX)).unwrap_or(0);
        let adjust = table.parse("adjust", |text| bytes(text, i16::MIN..=i16::MAX)).unwrap_or(0);
        Some(Framing::Length(LengthField { format: format?, offset, adjust }))
    })
}

/// A framing on the command line: a name, or YAML in braces.
pub fn framing(text: &str) -> Result<Framing, String> {
    if !text.trim_start().starts_with('{') {
        return named(text).map_err(|error| error.to_string());
    }
    read_yaml(text, Path::new("framing"), str::to_owned, &|_| None, &Arc::default(), read)
        .map_err(|error| error.one_line())
}

fn named(text: &str) -> Result<Framing, ValueError> {
    let others =
        [("raw", Framing::Raw), ("line", Framing::Line), ("minecraft", Framing::Minecraft)];
    let prefixes = formats().map(|(name, format)| (name, Framing::prefix(format)));
    keyword("framing", text, &Vec::from_iter(others.into_iter().chain(prefixes)))
}

fn length_format(text: &str) -> Result<LengthFormat, ValueError> {
    keyword("kind of length", text, &Vec::from_iter(formats()))
}

fn formats() -> impl Iterator<Item = (&'static str, LengthFormat)> {
    LengthFormat::VARIANTS.iter().map(|&format| (format.into(), format))
}

/// `range` is all that `T` holds.
fn bytes<T: FromStr + Display>(text: &str, range: RangeInclusive<T>) -> Result<T, ValueError> {
    text.trim().parse().map_err(|_| {
        let help = format!("write a whole number from {} to {}", range.start(), range.end());
        ValueError::new("this is not a number of bytes that fits here", help)
    })
}
