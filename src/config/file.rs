//! Reads text files of limited size, in the encodings that editors use.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use super::Files;
use super::problems::{ConfigError, ValueError};

/// The size limit for a config, and for each script.
pub const MAX_SIZE: usize = 1 << 20;

pub fn read(files: &Files, path: &Path, max_size: usize) -> Result<Arc<[u8]>, ValueError> {
    files.read(path, max_size).map_err(|error| unreadable(&error, max_size))
}

pub fn unreadable(error: &io::Error, max_size: usize) -> ValueError {
    match error.kind() {
        ErrorKind::FileTooLarge => too_large(max_size),
        ErrorKind::Unsupported => ValueError::new(error.to_string(), "name an ordinary file"),
        _ => ValueError::new(
            format!("cannot read the file: {error}"),
            "check its path and permissions",
        ),
    }
}

pub fn too_large(max_size: usize) -> ValueError {
    ValueError::new("the file is too large", format!("keep it to {}MiB", max_size >> 20))
}

pub fn read_config(files: &Files, path: &Path) -> Result<String, ConfigError> {
    let bytes =
        read(files, path, MAX_SIZE).map_err(|error| ConfigError::unreadable(path, error, None))?;
    decode(&bytes).map_err(|(error, offset)| {
        let text = String::from_utf8_lossy(&bytes);
        ConfigError::unreadable(path, error, offset.map(|offset| (&*text, offset)))
    })
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. An error may include the invalid byte's offset.
pub fn decode(bytes: &[u8]) -> Result<String, (ValueError, Option<usize>)> {
    let not = |encoding| {
        ValueError::new(format!("this is not {encoding} text"), "save the file as UTF-8")
    };
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            let text = str::from_utf8(bytes).map(Into::into);
            return text.map_err(|error| (not("UTF-8"), Some(error.valid_up_to())));
        }
    };
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>();
    text.ok().filter(|_| odd.is_empty()).ok_or_else(|| (not("UTF-16"), None))
}

/// As [`decode`], but replaces invalid bytes with U+FFFD.
pub fn decode_lossy(bytes: &[u8]) -> String {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into(),
    };
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::from_utf16_lossy(&Vec::from_iter(pairs.iter().copied().map(unit)));
    text.extend(odd.first().map(|_| char::REPLACEMENT_CHARACTER));
    text
}

/// Removes a byte order mark, and makes every line end in `\n`.
pub fn normalise(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}
