//! A file of lines, which other programs may move or empty while the proxy appends to it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub struct AppendFile {
    pub path: PathBuf,
    mode: u32,
    file: File,
    /// A crash or a full disk has left the last line unfinished.
    is_mid_line: bool,
}

impl AppendFile {
    /// Creates the file with this `mode`, and its folder, if they are missing.
    pub fn open(path: &Path, mode: u32) -> io::Result<Self> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut options = File::options();
        // Being open for reading too, a named pipe keeps its lines while it has no other reader.
        // With `O_NONBLOCK`, a full one is an error, and holds nothing up.
        let file = options
            .read(true)
            .append(true)
            .create(true)
            .mode(mode)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        let (size, mut last) = (file.metadata()?.len(), [b'\n']);
        if size > 0 {
            file.read_at(&mut last, size - 1)?;
        }
        Ok(Self { path: path.into(), mode, file, is_mid_line: last != [b'\n'] })
    }

    /// Writes `line` in one call, since two processes append during an upgrade. Returns the size
    /// that the file had before.
    pub fn append(&mut self, line: &[u8]) -> io::Result<u64> {
        let mut open = self.file.metadata()?;
        if !fs::metadata(&self.path)
            .is_ok_and(|it| (it.dev(), it.ino()) == (open.dev(), open.ino()))
        {
            *self = Self::open(&self.path, self.mode)?;
            open = self.file.metadata()?;
        }
        let start = if self.is_mid_line { &b"\n"[..] } else { &[] };
        let written = self.file.write_all(&[start, line].concat());
        self.is_mid_line = written.is_err();
        written.map(|()| open.len())
    }
}
