//! Writes a route's captures, without ever making a worker wait for the disk. It also re-exports
//! the `tollbridge-pcap` crate, which reads and encodes the files.
//!
//! A session's [`Tap`] copies its packets into its worker's [`CaptureBuffer`]. The route's writer
//! thread drains the buffers, encodes the packets, and keeps the folder within its limits.

mod buffer;
mod extract;
mod folder;
mod history;
mod live;
mod record;
mod sink;
mod tap;
mod writer;

use std::fs::File;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use buffer::CaptureBuffer;
pub(crate) use folder::CaptureFile;
pub use folder::Folder;
pub(crate) use live::LiveTap;
pub use live::{LiveCapture, LiveCaptures, LivePacket, Scope};
pub(crate) use record::Layout;
pub(crate) use tap::Tap;
pub use tollbridge_pcap::*;
use writer::{CaptureWriter, WriterCommand};

use crate::config::Capture;
use crate::metrics::{CaptureMetrics, RouteMetrics};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// A route's `capture` in one plan. It does no I/O until [`prepare`](Self::prepare) is called.
pub struct Recorder {
    settings: Capture,
    folder: Folder,
    metrics: Arc<RouteMetrics>,
    writer: OnceLock<CaptureWriter>,
}

#[derive(Debug, thiserror::Error)]
#[error("route `{route}` cannot write captures in {folder}: {cause}")]
pub struct CaptureDirError {
    route: Arc<str>,
    folder: String,
    cause: io::Error,
}

impl Recorder {
    pub fn new(settings: Capture, metrics: Arc<RouteMetrics>) -> Self {
        let folder = Folder::new(settings.dir.clone(), metrics.name().clone());
        Self { settings, folder, metrics, writer: OnceLock::new() }
    }

    /// Does the part of a reload that can fail. It reuses the writer of the route's `earlier`
    /// recorder, which keeps the file open and each session's packets in order.
    pub fn prepare(&self, earlier: Option<&Self>) -> Result<(), CaptureDirError> {
        let inherited = earlier.and_then(|it| it.writer.get()).cloned();
        let start = || CaptureWriter::start(Arc::new(CaptureMetrics::new(&self.metrics)));
        let writer = self.folder.probe().and_then(|()| inherited.map_or_else(start, Ok));
        let _ = self.writer.set(writer.map_err(|cause| CaptureDirError {
            route: self.metrics.name().clone(),
            folder: self.settings.dir.display().to_string(),
            cause,
        })?);
        Ok(())
    }

    /// Applies this recorder's settings to the writer. Returns whether they differ from the `earlier`
    /// recorder's. Until a flush, the writer may then still put packets in the earlier folder.
    pub fn commit(&self, earlier: Option<&Self>) -> bool {
        if let Some(writer) = self.writer.get() {
            writer.send(WriterCommand::Configure(self.settings.clone()));
        }
        earlier.is_some_and(|it| it.settings != self.settings)
    }

    pub fn is_triggered(&self) -> bool {
        self.settings.before.is_some()
    }

    /// Returns the buffer of the thread `worker`, or `None` if the recorder is not prepared.
    pub fn buffer(&self, worker: std::thread::ThreadId) -> Option<CaptureBuffer> {
        self.writer.get().map(|writer| writer.buffer(worker, self.settings.before))
    }

    /// Waits until what the workers have captured so far is in the files, or has been counted as
    /// lost. False if that takes more than five seconds.
    pub fn flush(&self) -> bool {
        self.flush_within(FLUSH_TIMEOUT)
    }

    pub fn flush_within(&self, timeout: Duration) -> bool {
        self.writer.get().is_none_or(|writer| writer.flush(timeout))
    }

    /// Lists the route's files, oldest first, including those of earlier runs.
    pub fn files(&self) -> io::Result<Vec<CaptureFile>> {
        self.folder.list()
    }

    /// `id` may be untrusted, because it is only compared with the ids from [`files`](Self::files).
    pub fn open(&self, id: &str) -> io::Result<Option<(CaptureFile, File)>> {
        let Some(stored) = self.files()?.into_iter().find(|it| it.id == id) else {
            return Ok(None);
        };
        Ok(self.folder.open(&stored)?.map(|file| (stored, file)))
    }
}
