//! Files of bounded size, in the encodings that editors save.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::problems::{Fault, Problems};

/// For a config, and for each script.
const MAX_SIZE: usize = 1 << 20;

pub fn read(path: &Path) -> Result<Vec<u8>, Fault> {
    let unreadable = |error: io::Error| {
        Fault::new(format!("cannot read the file: {error}"), "check its path and permissions")
    };
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(unreadable)?;
    file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    check_size(bytes.len())?;
    Ok(bytes)
}

pub fn check_size(len: usize) -> Result<(), Fault> {
    if len > MAX_SIZE {
        return Err(Fault::new(
            "the file is too large",
            format!("keep it to {}MiB", MAX_SIZE >> 20),
        ));
    }
    Ok(())
}

/// Reads UTF-8, or UTF-16 that starts with a byte order mark.
pub fn read_text(path: &Path) -> Result<String, Problems> {
    let whole = |fault| Problems::unreadable(path, fault, None);
    let not =
        |encoding| Fault::new(format!("this is not {encoding} text"), "save the file as UTF-8");
    let bytes = read(path).map_err(whole)?;
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let text = String::from_utf8_lossy(error.as_bytes());
                let place = (&*text, error.utf8_error().valid_up_to());
                Problems::unreadable(path, not("UTF-8"), Some(place))
            });
        }
    };
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>();
    text.ok().filter(|_| odd.is_empty()).ok_or_else(|| whole(not("UTF-16")))
}

/// Without a byte order mark, and with every line ending in `\n`.
pub fn normalise(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}
