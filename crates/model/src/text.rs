//! Makes text that may have come out of a packet safe for labels, logs and responses.

/// The longest identifier, in bytes.
const LONGEST_PLAIN: usize = 64;
/// The longest tag or script reason, in bytes. A WebSocket close frame has room for 123.
pub const SHORT_TEXT: usize = 120;
/// The longest reason for a ban, in bytes.
pub const LONG_TEXT: usize = 512;

/// Sanitises an identifier, such as a message's name. Quotes, backslashes and anything but
/// printable ASCII become `_`.
pub fn plain_text(text: &[u8]) -> String {
    let plain = |&byte: &u8| match byte {
        b'"' | b'\\' => '_',
        b' '..=b'~' => char::from(byte),
        _ => '_',
    };
    text.iter().take(LONGEST_PLAIN).map(plain).collect()
}

/// Text as a person wrote it, such as a name or a reason, in at most `max_bytes`. Invalid UTF-8 and
/// [unsafe characters](is_safe_character) become `_`, and text that is cut ends in `…`.
pub fn safe_text(text: &[u8], max_bytes: usize) -> String {
    // A character of four bytes may become one, so this much input always fills the result.
    let text = &text[..text.len().min(4 * (max_bytes + 1))];
    let mut safe = String::new();
    for chunk in text.utf8_chunks() {
        safe.extend(chunk.valid().chars().map(|it| if is_safe_character(it) { it } else { '_' }));
        safe.extend((!chunk.invalid().is_empty()).then_some('_'));
        if safe.len() > max_bytes {
            safe.truncate(safe.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8())));
            safe.push('…');
            safe.shrink_to_fit();
            break;
        }
    }
    safe
}

/// False for what can control a terminal, break a line, reorder text or hide in it. The two joiners
/// are safe, because Persian, Indic scripts and emoji are spelled with them.
pub fn is_safe_character(character: char) -> bool {
    !character.is_control()
        && !matches!(
            character,
            '\u{ad}'
                | '\u{61c}'
                | '\u{180e}'
                | '\u{200b}'
                | '\u{200e}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}'
                | '\u{feff}'
                | '\u{fff9}'..='\u{fffb}'
                | '\u{e0000}'..='\u{e007f}'
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_as_it_was_typed() {
        for text in ["Читер — “speed hack”", "O’Neil", r#""a\b""#, "玩家 हिन्दी", "👩\u{200d}🚀"]
        {
            assert_eq!(safe_text(text.as_bytes(), SHORT_TEXT), text);
        }
    }

    #[test]
    fn nothing_that_acts_is_kept() {
        assert_eq!(safe_text("a\u{202e}\u{9b}\u{2028}\x1b\u{2066}b".as_bytes(), 9), "a_____b");
        assert_eq!(safe_text(b"\xe9t\xe9", 9), "_t_");
    }

    #[test]
    fn a_cut_shows() {
        assert_eq!(safe_text("玩".repeat(3).as_bytes(), 9), "玩玩玩");
        assert_eq!(safe_text("玩".repeat(99).as_bytes(), 10), "玩玩…");
        assert_eq!(safe_text("\u{e0001}".repeat(99).as_bytes(), 5), "__…");
    }
}
