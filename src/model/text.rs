//! Makes text that may have come out of a packet safe for labels, logs and responses.

/// The most bytes that are kept.
const LONGEST_PLAIN: usize = 64;

/// Anything but printable ASCII, and any quote or backslash, becomes `_`.
pub fn plain_text(text: &[u8]) -> String {
    let plain = |&byte: &u8| match byte {
        b'"' | b'\\' => '_',
        b' '..=b'~' => char::from(byte),
        _ => '_',
    };
    text.iter().take(LONGEST_PLAIN).map(plain).collect()
}

/// As [`plain_text`], but the letters and digits of every script stay, so that a player can be found
/// by name. None of them can move a cursor or turn a line around.
pub fn plain_name(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(&text[..text.len().min(LONGEST_PLAIN + 4)]);
    let plain = |character: char| match character {
        '"' | '\\' => '_',
        ' '..='~' => character,
        _ if character.is_alphanumeric() => character,
        _ => '_',
    };
    let mut name: String = text.chars().map(plain).collect();
    name.truncate(name.floor_char_boundary(LONGEST_PLAIN));
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_letters_and_nothing_that_acts() {
        assert_eq!(plain_name("Émile Иван 玩家".as_bytes()), "Émile Иван 玩家");
        assert_eq!(plain_name("a\u{202e}\u{9b}\u{2028}\x1b\"b".as_bytes()), "a_____b");
        assert_eq!(plain_name(b"\xe9t\xe9"), "_t_");
        assert_eq!(plain_name("玩".repeat(99).as_bytes()), "玩".repeat(21));
    }
}
