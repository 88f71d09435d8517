//! The store on disk: a log of records that is read at start-up, appended to, and compacted.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::Tables;
use super::format::{HEADER, MAGIC, Record, RecordError};
use super::table::{Changes, Key};

pub const LOG: &str = "store.log";
pub const NEXT_LOG: &str = "store.log.new";
const LOCK: &str = "store.lock";
/// The log is compacted once it reaches twice its initial size plus this much.
pub const SLACK: u64 = 1 << 20;
/// Even with full tables, a log is compacted before it reaches this size.
const MAX_LOG: u64 = 1 << 30;

pub struct Journal {
    pub folder: PathBuf,
    tables: Arc<Tables>,
    /// `None` while the file may not end in a complete record.
    log: Option<Log>,
    lock: File,
    /// The tables' write count at the last successful save.
    saved: u64,
}

struct Log {
    file: File,
    replace_at: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open the store {0}: {1}")]
    Io(PathBuf, io::Error),
    #[error("another proxy is using the store {0}; give each a folder of its own")]
    Locked(PathBuf),
    #[error("{0} is not a Tollbridge store; move it away, or choose another folder")]
    Foreign(PathBuf),
    #[error("{0} is over 1GiB, which no store is; restore it, or move it away to start empty")]
    TooLarge(PathBuf),
    #[error("{0} is in format {1}, and this Tollbridge reads format 1; use a newer one")]
    Newer(PathBuf, u32),
    #[error(
        "{0} is damaged at byte {1}; restore it, move it away to start empty, or keep what comes \
         before the damage with `truncate -s {1} {0}`"
    )]
    Damaged(PathBuf, usize),
}

impl Journal {
    /// Keeps other proxies out of the folder. The first save replaces its log with `tables`.
    pub fn lock(folder: &Path, tables: Arc<Tables>) -> Result<Self, OpenError> {
        let lock = lock(folder).map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::Locked(folder.into()),
            TryLockError::Error(error) => OpenError::Io(folder.into(), error),
        })?;
        Ok(Self { folder: folder.into(), saved: 0, tables, log: None, lock })
    }

    /// Loads the entries that have not expired by `date` into the tables. Does not modify the log.
    pub fn load(self, date: Duration) -> Result<Self, OpenError> {
        let path = self.folder.join(LOG);
        replay(&read(&path)?, &path, &self.tables, date)?;
        Ok(Self { saved: self.tables.writes(), ..self })
    }

    /// Returns the number of changes since the last successful save.
    pub fn pending(&self) -> u64 {
        self.tables.writes() - self.saved
    }

    /// Writes the pending changes. After a failure the file's contents are unknown, so the next
    /// call writes a new file.
    pub fn save(&mut self) -> io::Result<()> {
        let writes = self.tables.writes();
        self.write()?;
        self.saved = writes;
        Ok(())
    }

    fn write(&mut self) -> io::Result<()> {
        let changes = self.tables.numbered().map(|(_, table)| table.write().take_changes());
        let listed = changes.iter().all(|changes| matches!(changes, Changes::Keys(_)));
        let log = self.log.take().filter(|_| listed);
        self.keep_lock()?;
        if let Some(mut log) = log {
            let path = self.folder.join(LOG);
            let length = log.file.stream_position()?;
            if find(&log.file, &path)?.is_some_and(|found| found.len() == length) {
                self.append(&log.file, &changes)?;
                if log.file.stream_position()? < log.replace_at {
                    self.log = Some(log);
                    return Ok(());
                }
            } else {
                let file = path.display();
                tracing::warn!(%file, "the store's file was removed or changed; writing it afresh");
            }
        }
        let next = self.folder.join(NEXT_LOG);
        // Removes a partial file, since the disk may be full.
        self.log = Some(self.replace(&next).inspect_err(|_| drop(fs::remove_file(&next)))?);
        Ok(())
    }

    /// Takes the lock again if its file was deleted. Fails if another proxy has taken it since.
    fn keep_lock(&mut self) -> io::Result<()> {
        if find(&self.lock, &self.folder.join(LOCK))?.is_none() {
            self.lock = lock(&self.folder).map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::other("another proxy has taken the folder"),
                TryLockError::Error(error) => error,
            })?;
        }
        Ok(())
    }

    fn append(&self, file: &File, changes: &[Changes]) -> io::Result<()> {
        let (mut out, mut any) = (BufWriter::new(file), false);
        for ((number, table), changes) in self.tables.numbered().into_iter().zip(changes) {
            let Changes::Keys(keys) = changes else { continue };
            for key in keys {
                let entry = table.read().get(key, Duration::ZERO).cloned();
                out.write_all(&Record { table: number, key, entry }.encode())?;
                any = true;
            }
        }
        out.flush()?;
        if any { file.sync_data() } else { Ok(()) }
    }

    /// Writes a new log. Workers can change the tables meanwhile, and the next save catches up.
    fn replace(&self, next: &Path) -> io::Result<Log> {
        let mut file = private().create(true).truncate(true).open(next)?;
        let mut out = BufWriter::new(&file);
        out.write_all(HEADER.as_bytes())?;
        for (number, table) in self.tables.numbered() {
            let after = |key: Option<&Key>| table.read().after(key);
            for (key, entry) in std::iter::successors(after(None), |(key, _)| after(Some(key))) {
                out.write_all(&Record { table: number, key: &key, entry: Some(entry) }.encode())?;
            }
        }
        out.into_inner()?.sync_all()?;
        fs::rename(next, self.folder.join(LOG))?;
        File::open(&self.folder)?.sync_all()?;
        Ok(Log { replace_at: 2 * file.stream_position()? + SLACK, file })
    }
}

/// Creates the folder if needed, and locks out other proxies until the returned file is closed.
fn lock(folder: &Path) -> Result<File, TryLockError> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(TryLockError::Error)?;
    let file = private().create(true).open(folder.join(LOCK)).map_err(TryLockError::Error)?;
    file.try_lock().map(|()| file)
}

/// Returns the metadata of `path` if it still refers to the open `file`.
fn find(file: &File, path: &Path) -> io::Result<Option<fs::Metadata>> {
    let open = file.metadata()?;
    match fs::metadata(path) {
        Ok(found) => Ok(Some(found).filter(|it| (it.dev(), it.ino()) == (open.dev(), open.ino()))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// With `O_NONBLOCK`, opening a named pipe fails instead of waiting for a reader.
fn private() -> OpenOptions {
    File::options().write(true).mode(0o600).custom_flags(libc::O_NONBLOCK).clone()
}

/// Returns the bytes after the header. A missing log, or one with a partial header, is empty.
fn read(path: &Path) -> Result<Vec<u8>, OpenError> {
    let failed = |error| OpenError::Io(path.into(), error);
    let mut file = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        Ok(found) if !found.is_file() && !found.is_dir() => {
            return Err(OpenError::Foreign(path.into()));
        }
        Ok(found) if found.len() > MAX_LOG => return Err(OpenError::TooLarge(path.into())),
        _ => File::open(path).map_err(failed)?,
    };
    let mut bytes = Vec::new();
    (&file).take(2 * HEADER.len() as u64).read_to_end(&mut bytes).map_err(failed)?;
    if let Some(records) = bytes.strip_prefix(HEADER.as_bytes()) {
        let mut records = records.to_vec();
        file.read_to_end(&mut records).map_err(failed)?;
        return Ok(records);
    }
    if HEADER.as_bytes().starts_with(&bytes) {
        return Ok(Vec::new());
    }
    let start = String::from_utf8_lossy(&bytes);
    match start.strip_prefix(MAGIC).and_then(|rest| rest.lines().next()?.parse().ok()) {
        Some(version @ 2..) => Err(OpenError::Newer(path.into(), version)),
        _ => Err(OpenError::Foreign(path.into())),
    }
}

fn replay(records: &[u8], path: &Path, tables: &Tables, date: Duration) -> Result<(), OpenError> {
    let mut rest = records;
    while !rest.is_empty() {
        let offset = HEADER.len() + records.len() - rest.len();
        let damaged = || OpenError::Damaged(path.into(), offset);
        let Ok((record, after)) = Record::decode(rest) else {
            if !is_unfinished(rest) {
                return Err(damaged());
            }
            let (file, bytes) = (path.display(), rest.len());
            tracing::warn!(%file, bytes, "the store's last write was cut short, and is left out");
            break;
        };
        let table = tables.numbered().into_iter().find(|&(number, _)| number == record.table);
        let mut table = table.ok_or_else(damaged)?.1.write();
        match record.entry.filter(|entry| entry.ends > date) {
            Some(entry) => table.insert(record.key, entry),
            None => table.remove(record.key),
        }
        rest = after;
    }
    Ok(())
}

/// Whether `tail` is an interrupted write: the start of a record, then zeros after a power cut.
fn is_unfinished(tail: &[u8]) -> bool {
    let written = tail.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    Record::decode(&tail[..written]) == Err(RecordError::Truncated)
}
