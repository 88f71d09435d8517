//! How a built-in decoder asks for its per-game settings.

use std::ops::RangeInclusive;

/// A decoder must ask for all of its settings every time, because any others are reported as
/// unknown. A missing or invalid setting gives `None`, and the implementation reports the invalid
/// ones.
pub trait Settings {
    /// An error from `parse` says which values are valid.
    fn get(
        &mut self,
        key: &'static str,
        parse: &dyn Fn(&str) -> Result<u64, String>,
    ) -> Option<u64>;

    fn number(&mut self, key: &'static str, range: RangeInclusive<u64>) -> Option<u64> {
        self.get(key, &|text| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number
                .ok_or_else(|| format!("write a number from {} to {}", range.start(), range.end()))
        })
    }

    fn word(&mut self, key: &'static str, words: &[&'static str]) -> Option<&'static str> {
        let position = self.get(key, &|text| {
            let position = words.iter().position(|word| word.eq_ignore_ascii_case(text));
            position.map(|it| it as u64).ok_or_else(|| format!("write `{}`", words.join("` or `")))
        });
        position.map(|position| words[position as usize])
    }

    fn flag(&mut self, key: &'static str) -> Option<bool> {
        self.word(key, &["true", "false"]).map(|word| word == "true")
    }
}

pub struct Defaults;

impl Settings for Defaults {
    fn get(&mut self, _: &'static str, _: &dyn Fn(&str) -> Result<u64, String>) -> Option<u64> {
        None
    }
}

/// Settings written out in code, where a wrong one is a bug.
impl<T: AsRef<str>> Settings for &[(&str, T)] {
    fn get(
        &mut self,
        key: &'static str,
        parse: &dyn Fn(&str) -> Result<u64, String>,
    ) -> Option<u64> {
        let (_, text) = self.iter().find(|(name, _)| *name == key)?;
        Some(parse(text.as_ref()).unwrap_or_else(|help| panic!("{key}: {help}")))
    }
}
