//! Reads the captures in a folder as one, merged by time.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::source::{Gauge, Opened};
use super::{Error, Failure, Frame};

/// If more than so many overlap in time, the later ones wait for their turn.
const OPEN_FILES: usize = 64;
const EXTENSIONS: [&str; 3] = [".pcapng", ".pcap", ".cap"];

#[derive(Default)]
pub struct Folder<'a> {
    /// By the time of their first frames.
    waiting: VecDeque<(Duration, PathBuf)>,
    open: Vec<Opened<'a>>,
    /// Which of those gave the last frame.
    current: Option<usize>,
    failures: VecDeque<Failure>,
    frames: u64,
}

impl<'a> Folder<'a> {
    /// Also gives the size of its captures.
    pub fn open(path: &Path, gauge: &Rc<Gauge<'a>>) -> Result<(Self, u64), Failure> {
        let paths = list(path).map_err(|cause| Failure::unreadable(path.display(), cause))?;
        let (mut folder, mut total, mut captures) = (Self::default(), 0, 0);
        for path in paths {
            match start(&path, gauge) {
                Ok(Some(opened)) => {
                    total += path.metadata().map_or(0, |it| it.len());
                    folder.waiting.push_back((opened.reader.place.time, path));
                }
                Ok(None) if !is_named_as_capture(&path) => continue,
                Ok(None) => {}
                Err(failure) => folder.failures.push_back(failure),
            }
            captures += 1;
        }
        if captures == 0 {
            return Err(Failure(format!("{} has no pcap or pcapng files in it", path.display())));
        }
        folder.waiting.make_contiguous().sort();
        gauge.read.set(0);
        Ok((folder, total))
    }

    pub fn next_frame(&mut self, gauge: &Rc<Gauge<'a>>) -> Result<Option<Frame<'_>>, Failure> {
        if let Some(failure) = self.failures.pop_front() {
            return Err(failure);
        }
        if let Some(index) = self.current.take() {
            let found = self.open[index].advance();
            if !matches!(found, Ok(true)) {
                self.open.remove(index);
            }
            found?;
        }
        while self.open.len() < OPEN_FILES {
            let now = self.earliest().map_or(Duration::MAX, |(time, _)| time);
            let Some((_, path)) = self.waiting.pop_front_if(|it| it.0 <= now) else { break };
            self.open.extend(start(&path, gauge)?);
        }
        self.current = self.earliest().map(|(_, index)| index);
        self.frames += 1;
        let number = self.frames;
        Ok(self.current.map(|index| Frame { number, ..self.open[index].reader.frame() }))
    }

    fn earliest(&self) -> Option<(Duration, usize)> {
        self.open.iter().map(|it| it.reader.place.time).zip(0..).min()
    }
}

/// Only plain files: to open a named pipe would be to wait for its writer.
fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| entry.map(|it| it.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.is_file());
    paths.sort();
    Ok(paths)
}

/// Opens a file at its first frame. Nothing if it has none yet, is gone, or is of some other kind.
fn start<'a>(path: &Path, gauge: &Rc<Gauge<'a>>) -> Result<Option<Opened<'a>>, Failure> {
    let name = path.display().to_string();
    let file = match File::open(path) {
        Ok(file) => file,
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        Err(_) if !is_named_as_capture(path) => return Ok(None),
        Err(cause) => return Err(Failure::unreadable(name, cause)),
    };
    match Opened::new(&name, file, gauge) {
        Ok(mut opened) => Ok(opened.advance()?.then_some(opened)),
        Err(Error::Empty) => Ok(None),
        Err(_) if !is_named_as_capture(path) => Ok(None),
        Err(error) => Err(Failure::of(name, error)),
    }
}

fn is_named_as_capture(path: &Path) -> bool {
    let name = path.to_string_lossy().to_ascii_lowercase();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    EXTENSIONS.iter().any(|extension| name.ends_with(extension))
}
