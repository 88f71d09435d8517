//! Where frames come from: a file, stdin, a folder or an interface.

use std::cell::Cell;
use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io::{self, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;

use super::folder::FolderReader;
use super::sniff::Sniffer;
use super::{CaptureReader, Frame, ReadError};

pub struct Source<'a> {
    kind: Kind<'a>,
    monitor: Rc<ReadMonitor<'a>>,
    total: Option<u64>,
}

enum Kind<'a> {
    File(Option<Box<OpenFile<'a>>>),
    Folder(FolderReader<'a>),
    Interface(Sniffer),
}

/// How much has been read, in bytes before decompression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub read: u64,
    /// Unknown for a pipe or an interface. A file that grows may be read beyond it.
    pub total: Option<u64>,
}

/// An error message that names the file or interface.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SourceError(pub(super) String);

/// Shared by all files of a source. It counts the bytes read, and lets the caller stop the reading.
pub(super) struct ReadMonitor<'a> {
    before_read: Box<dyn Fn() -> bool + 'a>,
    is_stopped: Cell<bool>,
    pub read: Cell<u64>,
}

/// An open capture file, positioned at a frame.
pub(super) struct OpenFile<'a> {
    name: String,
    file: Rc<File>,
    pub reader: CaptureReader<'a>,
}

struct MonitoredFile<'a>(Rc<File>, Rc<ReadMonitor<'a>>);

impl<'a> Source<'a> {
    /// A file, a folder, or `-` for stdin. `before_read` is called before every read that may
    /// block, and ends the source by returning false.
    pub fn open(path: &Path, before_read: impl Fn() -> bool + 'a) -> Result<Self, SourceError> {
        let monitor = ReadMonitor::new(before_read);
        let (name, file) = if path == Path::new("-") {
            if io::stdin().is_terminal() {
                let advice = "stdin is a terminal; pipe a capture into it, or name a file";
                return Err(SourceError(advice.into()));
            }
            ("stdin".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
        } else if path.is_dir() {
            let (folder, total) = FolderReader::open(path, &monitor)?;
            return Ok(Self { kind: Kind::Folder(folder), monitor, total: Some(total) });
        } else {
            (path.display().to_string(), File::open(path))
        };
        let file = file.map_err(|cause| SourceError::unreadable(&name, cause))?;
        let total = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
        let opened =
            OpenFile::new(&name, file, &monitor).map_err(|it| SourceError::of(&name, it))?;
        Ok(Self { kind: Kind::File(Some(Box::new(opened))), monitor, total })
    }

    /// Sniffs until the process gets SIGINT or SIGTERM.
    pub fn interface(name: &str, before_read: impl Fn() -> bool + 'a) -> Result<Self, SourceError> {
        let kind = Kind::Interface(Sniffer::open(name)?);
        Ok(Self { kind, monitor: ReadMonitor::new(before_read), total: None })
    }

    /// An error ends only the file that it names. Keep calling until this returns `None`.
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, SourceError> {
        let found = match &mut self.kind {
            Kind::File(opened) => match opened.as_mut().map_or(Ok(false), |it| it.advance()) {
                Ok(true) => Ok(opened.as_ref().map(|it| it.reader.frame())),
                ending => {
                    *opened = None;
                    ending.map(|_| None)
                }
            },
            Kind::Folder(folder) => folder.next_frame(),
            Kind::Interface(sniffer) => sniffer.next_frame(&self.monitor),
        };
        found.or_else(|failure| if self.monitor.is_stopped.get() { Ok(None) } else { Err(failure) })
    }

    pub fn progress(&self) -> Progress {
        Progress { read: self.monitor.read.get(), total: self.total }
    }
}

impl SourceError {
    pub(super) fn of(name: impl Display, error: ReadError) -> Self {
        Self(format!("{name}: {error}"))
    }

    pub(super) fn unreadable(name: impl Display, cause: io::Error) -> Self {
        Self(format!("cannot read {name}: {cause}"))
    }
}

impl<'a> ReadMonitor<'a> {
    fn new(before_read: impl Fn() -> bool + 'a) -> Rc<Self> {
        let (is_stopped, read) = Default::default();
        Rc::new(Self { before_read: Box::new(before_read), is_stopped, read })
    }

    pub fn may_read(&self) -> bool {
        self.is_stopped.set(self.is_stopped.get() || !(self.before_read)());
        !self.is_stopped.get()
    }
}

impl<'a> OpenFile<'a> {
    pub fn new(name: &str, file: File, monitor: &Rc<ReadMonitor<'a>>) -> Result<Self, ReadError> {
        let file = Rc::new(file);
        let reader = CaptureReader::open(MonitoredFile(file.clone(), monitor.clone()))?;
        Ok(Self { name: name.into(), file, reader })
    }

    pub fn advance(&mut self) -> Result<bool, SourceError> {
        match self.reader.advance() {
            Err(ReadError::CutOff { .. }) if self.is_being_written() => Ok(false),
            found => found.map_err(|error| SourceError::of(&self.name, error)),
        }
    }

    /// The proxy locks the file that it is writing. Other writers are detected by the file growing.
    fn is_being_written(&self) -> bool {
        let sizes = (&*self.file).stream_position().ok().zip(self.file.metadata().ok());
        matches!(self.file.try_lock_shared(), Err(TryLockError::WouldBlock))
            || sizes.is_some_and(|(read, now)| read < now.len())
    }
}

impl Read for MonitoredFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, monitor) = self;
        if !monitor.may_read() {
            return Err(io::Error::other("the reading was stopped"));
        }
        (&**file).read(buffer).inspect(|&count| monitor.read.update(|read| read + count as u64))
    }
}
