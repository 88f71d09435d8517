//! The `Range` header (RFC 9110, section 14.2).

use std::ops::Range;

#[derive(Debug, PartialEq)]
pub enum Wanted {
    All,
    /// Never empty.
    Part(Range<u64>),
    Beyond,
}

/// A server may ignore the header, and this one does if it is malformed or has several ranges.
pub fn read(header: &str, size: u64) -> Wanted {
    match part(header, size) {
        None => Wanted::All,
        Some(part) if part.is_empty() => Wanted::Beyond,
        Some(part) => Wanted::Part(part),
    }
}

fn part(header: &str, size: u64) -> Option<Range<u64>> {
    let (_, span) =
        header.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    let number = |text: &str| text.parse::<u64>().ok();
    match span.trim().split_once('-')? {
        ("", length) => Some(size.saturating_sub(number(length)?)..size),
        (first, "") => Some(number(first)?..size),
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then(|| first..size.min(last.saturating_add(1)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Wanted::*;
    use super::*;

    #[test]
    fn a_range_is_cut_to_the_file() {
        for (header, wanted) in [
            ("bytes=0-0", Part(0..1)),
            ("Bytes=4-", Part(4..10)),
            ("bytes=4-18446744073709551615", Part(4..10)),
            ("bytes=-3", Part(7..10)),
            ("bytes=-30", Part(0..10)),
            ("bytes=10-", Beyond),
            ("bytes=11-12", Beyond),
            ("bytes=-0", Beyond),
            ("bytes=5-4", All),
            ("bytes=0-1,4-5", All),
            ("lines=0-1", All),
        ] {
            assert_eq!(read(header, 10), wanted, "{header}");
        }
    }
}
