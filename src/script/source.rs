//! A script's file as it was saved, made ready for Lua's compiler.

use super::failure::Failure;

/// Skips a byte order mark and a `#!` line, and keeps the line numbers.
pub fn text(saved: &[u8]) -> Result<&[u8], Failure> {
    let refuse = |why| Err(Failure::new(Some(1), why));
    let text = saved.strip_prefix(b"\xef\xbb\xbf").unwrap_or(saved);
    let text = match text {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..] => {
            return refuse("the file is in UTF-16 or is not text; save it as UTF-8");
        }
        [0x1b, ..] => return refuse("the file is compiled Lua; give the source instead"),
        [b'#', b'!', ..] => &text[text.iter().take_while(|c| !b"\r\n".contains(c)).count()..],
        _ => text,
    };
    Ok(text)
}
