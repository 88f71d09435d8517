//! The files that one version of the configuration was read from.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

/// The file system type of anonymous pipes.
const PIPEFS: rustix::fs::FsWord = 0x5049_5045;
const NULL_DEVICE: u64 = libc::makedev(1, 3);

/// Each file is read once, so that all workers load the same bytes however it is being edited.
/// Every path asked for is remembered, missing ones too, so that a change to any can be noticed.
/// `Debug` omits the contents, which may hold secrets.
#[derive(Default, derive_more::Debug)]
#[debug("{:?}", _0.lock().keys())]
pub struct Files(Mutex<BTreeMap<PathBuf, Seen>>);

struct Seen {
    stamp: FileStamp,
    bytes: Option<Arc<[u8]>>,
    /// False once another [`Files`] looks for this path's changes.
    is_watched: bool,
}

/// A fingerprint of a file's metadata. It changes when the file is written or replaced, or when a
/// symbolic link in its path is swapped. It is empty for a missing file or a pipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStamp(Option<(u64, u64, u64, i64, i64)>);

impl Files {
    /// Fails with [`io::ErrorKind::FileTooLarge`] beyond `max_size` bytes, and with
    /// [`io::ErrorKind::Unsupported`] for a named pipe, a device or a socket.
    pub fn read(&self, path: &Path, max_size: usize) -> io::Result<Arc<[u8]>> {
        let mut files = self.0.lock();
        let seen = Self::note(&mut files, path);
        let bytes = seen.bytes.clone().map_or_else(|| read_past(path, max_size), Ok)?;
        if bytes.len() > max_size {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(seen.bytes.insert(bytes).clone())
    }

    /// Makes reads of `path` return `bytes`, whatever is on disk.
    pub fn provide(&self, path: &Path, bytes: &[u8]) {
        Self::note(&mut self.0.lock(), path).bytes = Some(bytes.into());
    }

    /// The paths in a folder, in order.
    pub fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        Self::note(&mut self.0.lock(), folder);
        let entries = fs::read_dir(folder)?.map(|entry| entry.map(|entry| entry.path()));
        let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        Ok(paths)
    }

    /// Returns the paths that have changed since they were read, with their new stamps.
    pub fn changes(&self) -> Vec<(PathBuf, FileStamp)> {
        let files = self.0.lock();
        let watched = files.iter().filter(|(_, seen)| seen.is_watched);
        let stamps = watched.map(|(path, seen)| (path, seen.stamp, FileStamp::of(path)));
        stamps.filter(|(_, then, now)| now != then).map(|(it, _, now)| (it.clone(), now)).collect()
    }

    /// Moves the watching of `paths` to a new `Files`, which keeps their original stamps.
    pub fn split_off(&self, paths: &[PathBuf]) -> Self {
        let mut files = self.0.lock();
        let split = |path: &PathBuf| {
            let seen = Self::note(&mut files, path);
            seen.is_watched = false;
            (path.clone(), Seen { stamp: seen.stamp, bytes: None, is_watched: true })
        };
        Self(Mutex::new(paths.iter().map(split).collect()))
    }

    /// The stamp is taken before the read, so a write in between counts as a change.
    fn note<'a>(files: &'a mut BTreeMap<PathBuf, Seen>, path: &Path) -> &'a mut Seen {
        files.entry(path.into()).or_insert_with(|| Seen {
            stamp: FileStamp::of(path),
            bytes: None,
            is_watched: true,
        })
    }
}

/// Reads up to `max_size + 1` bytes, so that the caller can tell if the file is too large.
fn read_past(path: &Path, max_size: usize) -> io::Result<Arc<[u8]>> {
    check_kind(path)?;
    let mut bytes = Vec::new();
    File::open(path)?.take(max_size as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

/// Refuses named pipes and devices: opening a pipe waits for a writer, and a device may never end.
/// Either would hang a reload, and with it the thread that handles signals. The anonymous pipes of
/// a shell's `|` and `<(...)` already have a writer, and are allowed.
fn check_kind(path: &Path) -> io::Result<()> {
    let found = fs::metadata(path)?;
    let what = match found.file_type() {
        kind if kind.is_file() || kind.is_dir() => return Ok(()),
        kind if kind.is_char_device() && found.rdev() == NULL_DEVICE => return Ok(()),
        kind if kind.is_fifo() && rustix::fs::statfs(path)?.f_type == PIPEFS => return Ok(()),
        kind if kind.is_fifo() => "a named pipe",
        kind if kind.is_socket() => "a socket",
        _ => "a device",
    };
    Err(io::Error::new(io::ErrorKind::Unsupported, format!("this is {what}, not a file")))
}

impl FileStamp {
    pub fn of(path: &Path) -> Self {
        let found = fs::metadata(path).ok().filter(|it| it.is_file() || it.is_dir());
        // Unlike the modification time, the change time cannot be set back.
        Self(found.map(|it| (it.dev(), it.ino(), it.size(), it.ctime(), it.ctime_nsec())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_once_and_its_changes_are_noticed() {
        let (folder, files) = (tempfile::tempdir().unwrap(), Files::default());
        let (present, missing) = (folder.path().join("a"), folder.path().join("b"));
        fs::write(&present, "one").unwrap();
        assert_eq!(&*files.read(&present, 3).unwrap(), b"one");
        assert!(files.read(&missing, 3).is_err());
        assert_eq!(files.changes(), []);

        fs::write(&present, "three").unwrap();
        fs::write(&missing, "four").unwrap();
        assert_eq!(&*files.read(&present, 3).unwrap(), b"one");
        assert_eq!(files.read(&missing, 3).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
        let changed: Vec<_> = files.changes().into_iter().map(|(path, _)| path).collect();
        assert_eq!(changed, [present, missing]);
    }
}
