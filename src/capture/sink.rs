//! Writes packets to capture files, and rotates and deletes the files.

use std::fs::File;
use std::io::{self, Write};
use std::mem::take;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::folder::Folder;
use super::record::{CapturedSession, PacketMetadata};
use crate::capture::{ContentsComment, Encoder};
use crate::config::Capture;
use crate::metrics::CaptureMetrics;

/// One file covers at most this fraction of `max_size` and `keep`, so deleting it loses little.
const PARTS: u32 = 8;
const MAX_FILE_SIZE: u64 = 64 << 20;
const MAX_FILE_AGE: Duration = Duration::from_secs(3600);
/// The folder is scanned this often even when nothing is due, because the system clock can jump.
const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(60);
const WRITE_SIZE: usize = 256 << 10;

pub struct FileSink {
    folder: Folder,
    settings: Capture,
    metrics: Arc<CaptureMetrics>,
    /// Identifies the current file, even before it is created. It is unique in the process.
    number: u64,
    file: Option<CurrentFile>,
    /// Encoded blocks that are not written yet, and the number of packets in them.
    pending: Vec<u8>,
    packets: u64,
    expire_at: Instant,
}

struct CurrentFile {
    file: File,
    id: String,
    size: u64,
    since: Instant,
}

impl FileSink {
    pub fn new(settings: Capture, metrics: Arc<CaptureMetrics>) -> Self {
        let folder = Folder::new(settings.dir.clone(), metrics.route.clone());
        let (number, pending, expire_at) = (next_number(), Vec::new(), Instant::now());
        Self { folder, settings, metrics, number, file: None, pending, packets: 0, expire_at }
    }

    /// Call [`write`](Self::write) before this or [`expire`](Self::expire), so that nothing is
    /// pending.
    pub fn configure(&mut self, settings: Capture) {
        if settings != self.settings {
            *self = Self::new(settings, self.metrics.clone());
        }
    }

    pub fn add(&mut self, captured: &CapturedSession, metadata: &PacketMetadata, payload: &[u8]) {
        if self.pending.is_empty() && self.file.as_ref().is_some_and(CurrentFile::is_deleted) {
            self.close();
        }
        let (written, start) = (self.file.as_ref().map_or(0, |it| it.size), self.pending.len());
        self.encode(captured, metadata, payload);
        let is_first = written == 0 && start == 0;
        if !is_first && written + self.pending.len() as u64 > self.file_size() {
            self.pending.truncate(start);
            self.write();
            self.close();
            self.encode(captured, metadata, payload);
        }
        self.packets += 1;
        if self.pending.len() >= WRITE_SIZE {
            self.write();
        }
    }

    fn encode(&mut self, captured: &CapturedSession, metadata: &PacketMetadata, payload: &[u8]) {
        let mut encoder = Encoder(&mut self.pending);
        if self.file.is_none() && encoder.0.is_empty() {
            encoder.head();
        }
        // A decoding would cost the workers a copy, and take several times the packet's room.
        captured.encode(&mut encoder, self.number, metadata, payload, &ContentsComment::default());
    }

    /// Writes the pending blocks. On failure they are lost, and the next packet starts a new file.
    pub fn write(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        let packets = take(&mut self.packets);
        match self.append() {
            Ok(()) => self.metrics.written.inc_by(packets),
            Err(error) => {
                self.abandon();
                self.metrics.write_failed(packets, &self.folder.path, &error);
            }
        }
        self.pending.clear();
        self.pending.shrink_to(2 * WRITE_SIZE);
    }

    fn append(&mut self) -> io::Result<()> {
        let open = match &mut self.file {
            Some(open) => open,
            None => {
                self.prune(self.file_size());
                let (id, file) = self.folder.create()?;
                self.file.insert(CurrentFile { file, id, size: 0, since: Instant::now() })
            }
        };
        open.file.write_all(&self.pending)?;
        open.size += self.pending.len() as u64;
        Ok(())
    }

    /// Removes what a failed write left in the file, and closes the file.
    fn abandon(&mut self) {
        let _ = match &self.file {
            Some(CurrentFile { id, size: 0, .. }) => self.folder.remove(id),
            Some(CurrentFile { file, size, .. }) => file.set_len(*size),
            None => Ok(()),
        };
        self.close();
    }

    fn close(&mut self) {
        (self.file, self.number) = (None, next_number());
    }

    /// Rotates and deletes old files, and returns when to call it again.
    pub fn expire(&mut self) -> Instant {
        let span = self.settings.keep.map_or(MAX_FILE_AGE, |keep| MAX_FILE_AGE.min(keep / PARTS));
        if self.file.as_ref().is_some_and(|open| open.since.elapsed() >= span) {
            self.close();
            self.expire_at = Instant::now();
        }
        if self.expire_at <= Instant::now() {
            self.prune(if self.file.is_some() { self.file_size() } else { 0 });
        }
        self.file.as_ref().map_or(self.expire_at, |open| self.expire_at.min(open.since + span))
    }

    /// Deletes closed files until none is past `keep`, and `max_size` has `room` to spare.
    fn prune(&mut self, room: u64) {
        let Capture { keep, max_size, .. } = self.settings;
        let mut files = self.folder.list().unwrap_or_else(|error| {
            self.metrics.delete_failed(&self.folder.path, &error);
            Vec::new()
        });
        files.retain(|stored| self.file.as_ref().is_none_or(|open| open.id != stored.id));
        let mut total = room + files.iter().map(|stored| stored.size).sum::<u64>();
        let mut rest = MAX_SCAN_INTERVAL;
        for stored in files {
            let age = stored.modified.elapsed().unwrap_or_default();
            let left = keep.map_or(Duration::MAX, |keep| keep.saturating_sub(age));
            if !left.is_zero() && max_size.is_none_or(|max_size| total <= max_size) {
                rest = rest.min(left);
            } else if let Err(error) = self.folder.remove(&stored.id) {
                self.metrics.delete_failed(&self.folder.path.join(&stored.id), &error);
            } else {
                total -= stored.size;
            }
        }
        // A file that is closed before the next scan cannot expire before that scan.
        self.expire_at = Instant::now() + keep.filter(|_| room > 0).map_or(rest, |it| it.min(rest));
    }

    fn file_size(&self) -> u64 {
        let part = |max_size| MAX_FILE_SIZE.min(max_size / u64::from(PARTS));
        self.settings.max_size.map_or(MAX_FILE_SIZE, part)
    }
}

impl CurrentFile {
    fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|it| it.nlink() == 0)
    }
}

fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}
