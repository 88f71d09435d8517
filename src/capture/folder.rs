//! Lists, creates and deletes one route's capture files, in a folder that may hold other files too.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use rustix::fs::{Access, access};

/// The suffix after the route's name in a file name.
const STAMP: &str = "%Y%m%dT%H%M%S%.3fZ.pcapng";

pub struct Folder {
    pub(super) path: PathBuf,
    route: Arc<str>,
}

#[derive(Clone, Debug)]
pub struct CaptureFile {
    /// The file's name: `ROUTE-20260131T211400.000Z.pcapng`.
    pub id: String,
    pub started: SystemTime,
    pub modified: SystemTime,
    pub size: u64,
}

impl Folder {
    pub fn new(path: PathBuf, route: Arc<str>) -> Self {
        Self { path, route }
    }

    /// Creates the folder and checks its permissions. It does not fail on a full disk.
    pub fn probe(&self) -> io::Result<()> {
        self.make()?;
        Ok(access(&self.path, Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK)?)
    }

    fn make(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)
    }

    /// Creates a file and returns its id, which sorts last even if the clock has gone back.
    pub fn create(&self) -> io::Result<(String, File)> {
        self.make()?;
        let next = self.list()?.last().map(|last| last.started + Duration::from_millis(1));
        let id = self.name(next.into_iter().fold(SystemTime::now(), SystemTime::max));
        let path = self.path.join(&id);
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
        // The lock tells readers that the file is still being written. Not every file system has
        // locks.
        let _ = file.try_lock();
        Ok((id, file))
    }

    /// Lists the route's files, oldest first. Symbolic links are ignored.
    pub fn list(&self) -> io::Result<Vec<CaptureFile>> {
        let mut files = Vec::new();
        for entry in if_there(fs::read_dir(&self.path))?.into_iter().flatten() {
            let entry = entry?;
            if let Ok(id) = entry.file_name().into_string()
                && let Some(started) = self.started(&id)
                && let Some(metadata) = if_there(entry.metadata())?.filter(|it| it.is_file())
            {
                let (modified, size) = (metadata.modified()?, metadata.len());
                files.push(CaptureFile { id, started, modified, size });
            }
        }
        files.sort_by_key(|stored| stored.started);
        Ok(files)
    }

    /// Returns `None` if the file has been deleted since it was listed.
    pub fn open(&self, stored: &CaptureFile) -> io::Result<Option<File>> {
        let path = self.path.join(&stored.id);
        if_there(OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW).open(path))
    }

    pub fn remove(&self, id: &str) -> io::Result<()> {
        if_there(fs::remove_file(self.path.join(id))).map(drop)
    }

    fn name(&self, started: SystemTime) -> String {
        let started = Timestamp::try_from(started).unwrap_or(Timestamp::MAX);
        format!("{}-{}", self.route, started.strftime(STAMP))
    }

    /// Parses a file name. Returns `None` unless [`name`](Self::name) gives exactly this name.
    fn started(&self, name: &str) -> Option<SystemTime> {
        let stamp = name.strip_prefix(&*self.route)?.strip_prefix('-')?;
        // Dates end with the year 9999, and `create` must be able to make a later name.
        let date = DateTime::strptime(STAMP, stamp).ok().filter(|it| it.year() < 9999)?;
        let unix = Duration::try_from(Offset::UTC.to_timestamp(date).ok()?.as_duration()).ok()?;
        Some(SystemTime::UNIX_EPOCH + unix).filter(|&started| self.name(started) == name)
    }
}

fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn only_a_name_that_we_would_give_is_ours() {
        let folder = Folder::new(PathBuf::new(), "a".into());
        let started = UNIX_EPOCH + Duration::from_millis(1_000_000_000_007);
        assert_eq!(folder.started("a-20010909T014640.007Z.pcapng"), Some(started));
        for other in [
            "a-b-20010909T014640.007Z.pcapng",
            "a-20010909T014640.007Z-20010909T014640.007Z.pcapng",
            "a-20010909T014640.007Z.pcapng.gz",
            "a-20011309T014640.007Z.pcapng",
            "a-2001090éT014640.007Z.pcapng",
            "A-20010909T014640.007Z.pcapng",
        ] {
            assert_eq!(folder.started(other), None, "{other}");
        }
    }
}
