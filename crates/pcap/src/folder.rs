//! Reads the captures in a folder as one, merged by time.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::mem::take;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::source::{OpenFile, ReadMonitor};
use super::{Frame, ReadError, SourceError};

/// If more files than this overlap in time, the later ones are opened as others finish.
const OPEN_FILES: usize = 64;
const EXTENSIONS: [&str; 3] = [".pcapng", ".pcap", ".cap"];
/// The suffix after the route's name in a file that the proxy wrote. A 0 stands for any digit.
const STAMP: &[u8] = b"-00000000T000000.000Z.pcapng";

pub struct FolderReader<'a> {
    monitor: Rc<ReadMonitor<'a>>,
    /// The series that are not open yet, sorted by the time of their first frame.
    waiting: VecDeque<(Duration, Series)>,
    /// The open files, each with the rest of its series.
    open: Vec<(OpenFile<'a>, Series)>,
    /// The index in `open` of the file that the last frame came from.
    current: Option<usize>,
    failures: VecDeque<SourceError>,
    frames: u64,
}

/// Files that are read one after another: all those of one route, or any other file by itself. The
/// proxy writes sessions in batches, so the times in a route's files overlap, and only the file
/// names give their order.
type Series = VecDeque<PathBuf>;

impl<'a> FolderReader<'a> {
    /// Returns the reader and the total size of the captures in bytes.
    pub fn open(path: &Path, monitor: &Rc<ReadMonitor<'a>>) -> Result<(Self, u64), SourceError> {
        let files = list(path).map_err(|cause| SourceError::unreadable(path.display(), cause))?;
        let (mut failures, mut total) = (VecDeque::new(), 0);
        let mut has_captures = files.iter().any(|file| is_named_as_capture(file));
        let mut all = BTreeMap::new();
        for file in files {
            match start(&file, monitor) {
                Ok(Some(opened)) => {
                    has_captures = true;
                    total += file.metadata().map_or(0, |it| it.len());
                    let first = (opened.reader.place.time, Series::new());
                    all.entry(series_of(&file)).or_insert(first).1.push_back(file);
                }
                Ok(None) => {}
                Err(failure) => failures.push_back(failure),
            }
        }
        if !has_captures && failures.is_empty() {
            let name = path.display();
            return Err(SourceError(format!("{name} has no pcap or pcapng files in it")));
        }
        let mut waiting = VecDeque::from_iter(all.into_values());
        waiting.make_contiguous().sort();
        monitor.read.set(0);
        let monitor = monitor.clone();
        Ok((Self { monitor, waiting, open: Vec::new(), current: None, failures, frames: 0 }, total))
    }

    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, SourceError> {
        if let Some(failure) = self.failures.pop_front() {
            return Err(failure);
        }
        if let Some(index) = self.current.take() {
            let found = self.open[index].0.advance();
            if !matches!(found, Ok(true)) {
                self.waiting.push_front((Duration::ZERO, self.open.remove(index).1));
            }
            found?;
        }
        while self.open.len() < OPEN_FILES {
            let now = self.earliest().map_or(Duration::MAX, |(time, _)| time);
            let Some((_, series)) = self.waiting.front_mut().filter(|it| it.0 <= now) else {
                break;
            };
            if let Some(file) = series.pop_front() {
                let Some(opened) = start(&file, &self.monitor)? else { continue };
                self.open.push((opened, take(series)));
            }
            self.waiting.pop_front();
        }
        self.current = self.earliest().map(|(_, index)| index);
        self.frames += 1;
        let number = self.frames;
        Ok(self.current.map(|index| Frame { number, ..self.open[index].0.reader.frame() }))
    }

    fn earliest(&self) -> Option<(Duration, usize)> {
        self.open.iter().map(|(opened, _)| opened.reader.place.time).zip(0..).min()
    }
}

fn series_of(file: &Path) -> Vec<u8> {
    let path = file.as_os_str().as_encoded_bytes();
    let plain = path.strip_suffix(b".gz").unwrap_or(path);
    let (route, stamp) = plain.split_at(plain.len().saturating_sub(STAMP.len()));
    let shape = stamp.iter().map(|byte| if byte.is_ascii_digit() { &b'0' } else { byte });
    if shape.eq(STAMP) { [route, STAMP].concat() } else { path.into() }
}

/// Lists regular files only, because opening a named pipe would block until it has a writer.
fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| entry.map(|it| it.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.is_file());
    paths.sort();
    Ok(paths)
}

/// Opens a file at its first frame. Returns `None` if the file has no frame yet, has been deleted
/// or is not a capture.
fn start<'a>(
    path: &Path,
    monitor: &Rc<ReadMonitor<'a>>,
) -> Result<Option<OpenFile<'a>>, SourceError> {
    let name = path.display().to_string();
    let file = match File::open(path) {
        Ok(file) => file,
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        Err(_) if !is_named_as_capture(path) => return Ok(None),
        Err(cause) => return Err(SourceError::unreadable(name, cause)),
    };
    match OpenFile::new(&name, file, monitor) {
        Ok(mut opened) => Ok(opened.advance()?.then_some(opened)),
        Err(ReadError::Empty) => Ok(None),
        Err(_) if !is_named_as_capture(path) => Ok(None),
        Err(error) => Err(SourceError::of(name, error)),
    }
}

fn is_named_as_capture(path: &Path) -> bool {
    let name = path.to_string_lossy().to_ascii_lowercase();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    EXTENSIONS.iter().any(|extension| name.ends_with(extension))
}
