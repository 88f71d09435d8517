//! Parses booleans, counts, sizes and durations.

use std::time::Duration;

use super::field::keyword;
use super::problems::{ValueError, invalid};
use crate::model::Setting;

pub type Parser<T> = fn(&str) -> Result<T, ValueError>;

/// Ceilings far above any use, which keep later arithmetic from overflowing.
const MAX_AMOUNT: u64 = 1_000_000_000_000;
const MAX_DAYS: f64 = 365.0;

const SECONDS: [(&str, f64); 5] =
    [("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", DAY)];
const DAY: f64 = 86_400.0;
const BYTES: [(&str, f64); 8] = [
    ("", 1.0),
    ("B", 1.0),
    ("kB", 1e3),
    ("MB", 1e6),
    ("GB", 1e9),
    ("KiB", 1024.0),
    ("MiB", 1024.0 * 1024.0),
    ("GiB", 1024.0 * 1024.0 * 1024.0),
];
const BITS: [(&str, f64); 3] = [("kbit", 125.0), ("Mbit", 125e3), ("Gbit", 125e6)];

pub fn boolean(text: &str) -> Result<bool, ValueError> {
    keyword("truth value", text, &[("true", true), ("false", false)])
}

pub fn count(text: &str) -> Result<u64, ValueError> {
    match quantity(text, &[("", 1.0)]) {
        Some(number) if number.fract() == 0.0 => amount(number),
        _ => invalid("this is not a count", "write a whole number, as in `100`"),
    }
}

pub fn size(text: &str) -> Result<u64, ValueError> {
    let help = "write a number of bytes, or of `KiB`, `MiB`, `GiB`, `kB`, `MB` or `GB`: `64KiB`";
    amount(quantity(text, &BYTES).ok_or_else(|| ValueError::new("this is not a size", help))?)
}

pub fn duration(text: &str) -> Result<Duration, ValueError> {
    let help = "write a number and one of `ms`, `s`, `m`, `h` and `d`, as in `90s`";
    if quantity(text, &[("", 1.0)]).is_some() {
        return Err(ValueError::new("a duration needs a unit", help).write(format!("{text:.32}s")));
    }
    match quantity(text, &SECONDS) {
        None => invalid("this is not a duration", help),
        Some(seconds) if seconds > MAX_DAYS * DAY => {
            invalid("this is too long", format!("write at most `{MAX_DAYS}d`"))
        }
        Some(seconds) => Ok(Duration::from_secs_f64(seconds)),
    }
}

/// Parses a percentage into a fraction from 0 to 1.
pub fn share(text: &str) -> Result<f64, ValueError> {
    let percent = quantity(text, &[("%", 1.0)]).or((text == "0").then_some(0.0));
    let help = "write one from `0%` to `100%`, with its sign";
    let percent = percent.filter(|&percent| percent <= 100.0);
    Ok(percent.ok_or_else(|| ValueError::new("this is not a percentage", help))? / 100.0)
}

/// Parses a rate into bytes a second.
pub fn rate(text: &str) -> Result<u64, ValueError> {
    let text = text.trim().trim_end_matches("/s");
    let rate = quantity(text, &BITS).or_else(|| quantity(text, &BYTES)).filter(|&it| it >= 1.0);
    let help = "write what passes in a second, as in `64KiB`, `512kbit` or `2Mbit`";
    amount(rate.ok_or_else(|| ValueError::new("this is not a rate", help))?)
}

/// A duration on the command line.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    duration(text).map_err(|error| error.to_string())
}

/// `off`, or a value above zero.
pub fn limit<T: Default + PartialEq>(
    text: &str,
    parser: Parser<T>,
) -> Result<Setting<T>, ValueError> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(Setting::Off);
    }
    let help = "write a value above zero, or `off` for no limit";
    if !text.contains(|character: char| character.is_ascii_digit()) || text.starts_with('-') {
        return invalid("this is not a limit", help);
    }
    if text == "0" || parser(text)? == T::default() {
        return invalid("a limit cannot be zero", help);
    }
    parser(text).map(Setting::Chosen)
}

fn amount(number: f64) -> Result<u64, ValueError> {
    if number > MAX_AMOUNT as f64 {
        return invalid("this is too large", format!("write at most {MAX_AMOUNT}"));
    }
    Ok(number.round() as u64)
}

/// A number that is not negative, times its unit.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let text = text.trim();
    let unit = text.trim_start_matches(|character| matches!(character, '0'..='9' | '.'));
    let number: f64 = text[..text.len() - unit.len()].parse().ok()?;
    let (_, scale) = units.iter().find(|(name, _)| unit.trim_start().eq_ignore_ascii_case(name))?;
    Some(number * scale)
}
