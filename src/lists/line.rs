//! One line of a list.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::config;

/// In bytes. A longer line is more likely to be an error page than a name.
pub const MAX_NAME: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Entry<'a> {
    Name(&'a str),
    Address(IpAddr),
    Range(IpNet),
}

/// Returns `None` for a line that is blank or a comment, and the cause for one that is wrong.
///
/// Published block lists start comments with `;` as well as `#`. A name may have either in it, as
/// `Bob#1234` does, so a comment after a name starts with a space and `#`.
pub fn parse(line: &str) -> Result<Option<Entry<'_>>, String> {
    // Concatenated files have byte order marks in the middle.
    let line = line.trim_start_matches('\u{feff}').trim();
    let is_comment = |text: &str| text.is_empty() || text.starts_with(['#', ';']);
    if is_comment(line) {
        return Ok(None);
    }
    let (word, rest) = line.split_at(line.find([' ', '\t', '#', ';']).unwrap_or(line.len()));
    match is_meant_as_address(word) {
        true if is_comment(rest.trim_start()) => address(word).map(Some),
        true => Err("there is text after the address; start a comment with `#`".into()),
        false => name(line).map(Some),
    }
}

/// A mistyped address must not pass for a name, or it would match nobody and no one would know.
fn is_meant_as_address(word: &str) -> bool {
    let mut parts = word.split('.');
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    let is_ipv4 = parts.by_ref().take(2).all(is_number) && parts.next().is_some();
    let is_ipv6 = || {
        word.bytes().all(|it| it.is_ascii_hexdigit() || b":./[]".contains(&it))
            && (word.contains("::") || word.matches(':').count() > 5)
    };
    is_ipv4 || is_ipv6()
}

fn address(word: &str) -> Result<Entry<'_>, String> {
    if let Ok(ip) = word.parse::<IpAddr>() {
        return Ok(Entry::Address(ip.to_canonical()));
    }
    let range = config::range(word).map_err(|error| error.to_string())?;
    let is_single = range.prefix_len() == range.max_prefix_len();
    Ok(if is_single { Entry::Address(range.addr()) } else { Entry::Range(range) })
}

fn name(line: &str) -> Result<Entry<'_>, String> {
    let mut marks = line.match_indices('#').map(|(at, _)| &line[..at]);
    let name = marks.find(|before| before.ends_with([' ', '\t'])).unwrap_or(line).trim_end();
    if name.len() > MAX_NAME {
        Err(format!("the name is longer than {MAX_NAME} bytes"))
    } else if name.contains(char::REPLACEMENT_CHARACTER) {
        Err("this is not UTF-8 text; save the file as UTF-8".into())
    } else if name.contains(char::is_control) {
        Err("the name has a tab or another control character in it".into())
    } else {
        Ok(Entry::Name(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_are_cut_off_and_names_keep_their_marks() {
        let address = |text: &str| Some(Entry::Address(text.parse().unwrap()));
        let range = |text: &str| Some(Entry::Range(text.parse().unwrap()));
        for (line, entry) in [
            (" \t", None),
            ("# staff", None),
            ("; Last-Modified: Tue, 29 Dec 2026", None),
            ("\u{feff}Alice", Some(Entry::Name("Alice"))),
            ("Bob#1234 # a friend", Some(Entry::Name("Bob#1234"))),
            ("  Sir Robin;) ", Some(Entry::Name("Sir Robin;)"))),
            ("STEAM_0:1:4242", Some(Entry::Name("STEAM_0:1:4242"))),
            ("76561197960287930", Some(Entry::Name("76561197960287930"))),
            ("aa:bb:cc:dd:ee:ff", Some(Entry::Name("aa:bb:cc:dd:ee:ff"))),
            ("2.0", Some(Entry::Name("2.0"))),
            ("192.0.2.1#spam", address("192.0.2.1")),
            ("192.0.2.1/32", address("192.0.2.1")),
            ("::FFFF:192.0.2.1", address("192.0.2.1")),
            ("[2001:DB8::1]", address("2001:db8::1")),
            ("198.51.100.0/24 ; SBL1", range("198.51.100.0/24")),
            ("2001:db8::/32\t# all of it", range("2001:db8::/32")),
        ] {
            assert_eq!(parse(line), Ok(entry), "{line}");
        }
    }

    #[test]
    fn a_mistyped_address_is_no_name() {
        for line in ["192.0.2", "192.0.2.256", "192.0.2.*", "192.0.2.1:80", "192.0.2.0/33"] {
            assert!(parse(line).is_err(), "{line}");
        }
        for (line, cause) in [
            ("192.0.2.1/24", "host bits"),
            ("192.0.2.1 - 192.0.2.9", "text after the address"),
            ("2001:db8:::1", "address"),
            ("J\u{fffd}rg", "UTF-8"),
            ("Bob\t12", "control character"),
            (&"x".repeat(257), "longer than 256"),
        ] {
            assert!(parse(line).unwrap_err().contains(cause), "{line}: {:?}", parse(line));
        }
    }
}
