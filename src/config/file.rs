//! Reads text files of limited size, in the encodings that editors use.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use super::Files;
use super::problems::{ConfigError, TextError, ValueError};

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
    let bytes = read(files, path, MAX_SIZE);
    match decode(&bytes.map_err(|error| ConfigError::unreadable(path, "", (error, None)))?) {
        (text, None) => Ok(text),
        (text, Some(error)) => Err(ConfigError::unreadable(path, &text, error)),
    }
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. Invalid bytes become U+FFFD, and give an error.
pub fn decode(bytes: &[u8]) -> (String, Option<TextError>) {
    let not = |encoding| {
        ValueError::new(format!("this is not {encoding} text"), "save the file as UTF-8")
    };
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            let error =
                str::from_utf8(bytes).err().map(|it| (not("UTF-8"), Some(it.valid_up_to())));
            return (String::from_utf8_lossy(bytes).into(), error);
        }
    };
    let (pairs, odd) = bytes.as_chunks();
    let units: Vec<_> = pairs.iter().copied().map(unit).collect();
    let is_valid = odd.is_empty() && String::from_utf16(&units).is_ok();
    let mut text = String::from_utf16_lossy(&units);
    text.extend(odd.first().map(|_| char::REPLACEMENT_CHARACTER));
    (text, (!is_valid).then(|| (not("UTF-16"), None)))
}

/// Decodes and normalises a file in which a damaged line is no reason to refuse the others.
pub fn decode_text(bytes: &[u8]) -> String {
    normalise(&decode(bytes).0)
}

/// Reads a PEM file. Concatenated files may each start with a byte order mark.
pub fn pem_text(bytes: &[u8]) -> String {
    decode_text(bytes).replace('\u{feff}', "")
}

/// Reads and parses a file that is named on the command line.
pub fn parse<T>(path: &Path, parser: fn(&[u8]) -> Result<T, ValueError>) -> Result<T, String> {
    let parsed = read(&Files::default(), path, MAX_SIZE).and_then(|bytes| parser(&bytes));
    parsed.map_err(|error| error.of(path.display()).to_string())
}

/// Removes a byte order mark, and makes every line end in `\n`.
pub fn normalise(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}
