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
