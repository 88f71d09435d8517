//! Learns from inotify whether a program is still writing a file.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// How long a file that was written in place has to stay the same. A script that appends one line
/// at a time closes the file after each.
pub const SETTLING_TIME: Duration = Duration::from_secs(1);
/// How long a writer may hold back a change before the log says so.
pub const WRITER_WARNING_DELAY: Duration = Duration::from_secs(30);

const EVENTS: WatchFlags = (WatchFlags::CREATE.union(WatchFlags::MODIFY))
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::MOVED_TO);

/// The last thing that is known to have happened to a file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WriteState {
    /// Also where nothing is known, as on a network file system.
    #[default]
    Closed,
    /// Its writer has it open, unless it is a link to a file that was finished earlier.
    Created,
    /// A program has written to it, and has not closed it.
    Open,
    /// It was finished under another name.
    Renamed,
}

pub struct WriteEvents(OwnedFd);

/// A file is watched both itself and through its folder. Only the first sees a write through a link
/// or a mount, and only the second sees the first writes to a new file.
pub struct WatchedFile {
    pub state: WriteState,
    path: PathBuf,
    file: Option<i32>,
    folder: Option<i32>,
}

impl WatchedFile {
    pub fn new(path: &Path) -> Self {
        Self { state: WriteState::default(), path: path.into(), file: None, folder: None }
    }

    fn is_subject(&self, watch: i32, name: Option<&CStr>) -> bool {
        let own_name = self.path.file_name().map(OsStrExt::as_bytes);
        self.file == Some(watch)
            || (self.folder, own_name) == (Some(watch), name.map(CStr::to_bytes))
    }
}

impl WriteEvents {
    pub fn new() -> io::Result<Self> {
        Ok(Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?))
    }

    /// Brings each file's state up to date.
    pub fn poll(&self, files: &mut [&mut WatchedFile]) {
        // A path may lead to a new file. For one that is watched already, this changes nothing.
        for watched in &mut *files {
            let watch = |path: &Path| inotify::add_watch(&self.0, path, EVENTS).ok();
            watched.folder = watch(&Path::new(".").join(&watched.path).with_file_name("."));
            watched.file = watch(&watched.path);
        }
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        while let Ok(event) = events.next() {
            let state = match event.events() {
                flags if flags.contains(ReadFlags::CREATE) => WriteState::Created,
                flags if flags.contains(ReadFlags::MODIFY) => WriteState::Open,
                flags if flags.contains(ReadFlags::MOVED_TO) => WriteState::Renamed,
                flags if flags.contains(ReadFlags::IGNORED) => continue,
                _ => WriteState::Closed,
            };
            // After an overflow, a file's last event may be among those that were lost.
            let is_overflow = event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            for watched in &mut *files {
                if is_overflow || watched.is_subject(event.wd(), event.file_name()) {
                    watched.state = state;
                }
            }
        }
    }
}
