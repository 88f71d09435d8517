//! The buffer in which one worker queues one route's packets for the writer thread.

use std::mem::{replace, swap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::record::{CapturedSession, PacketMetadata};
use super::sink::FileSink;
use super::writer::{CaptureWriter, WriterCommand};
use crate::model::Moment;

/// When this many bytes are queued, the writer is woken at once.
const WRITE_THRESHOLD: usize = 512 << 10;
/// When this many bytes are queued, further packets are left out of the capture.
const MAX_BACKLOG: usize = 16 << 20;

pub struct CaptureBuffer {
    /// Only the writer shares this lock, and holds it just long enough to swap the batch.
    pub(super) batch: Arc<Mutex<Batch>>,
    pub(super) writer: CaptureWriter,
    /// Set in `triggered` mode.
    pub(super) before: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Batch {
    packets: Vec<(Arc<CapturedSession>, PacketMetadata, usize)>,
    payloads: Vec<u8>,
}

impl CaptureBuffer {
    pub(super) fn put(
        &self,
        captured: &Arc<CapturedSession>,
        metadata: PacketMetadata,
        payload: &[u8],
        now: Moment,
    ) {
        let mut batch = self.batch.lock();
        let before = batch.size();
        if before >= MAX_BACKLOG {
            drop(batch);
            return self.writer.metrics.fell_behind(now);
        }
        batch.packets.push((captured.clone(), metadata, payload.len()));
        batch.payloads.extend_from_slice(payload);
        let after = batch.size();
        drop(batch);
        if before < WRITE_THRESHOLD && after >= WRITE_THRESHOLD {
            self.writer.send(WriterCommand::Collect(None));
        } else if before == 0 {
            self.writer.send(WriterCommand::CollectSoon);
        }
    }
}

impl Batch {
    fn size(&self) -> usize {
        self.payloads.len() + size_of_val(&self.packets[..])
    }

    /// Swaps this empty batch with the one in `buffer`, and passes all of its packets to `sink`.
    pub fn drain(&mut self, buffer: &Mutex<Self>, sink: &mut FileSink) {
        swap(self, &mut buffer.lock());
        let mut start = 0;
        for (captured, metadata, length) in self.packets.drain(..) {
            let end = start + length;
            sink.add(&captured, &metadata, &self.payloads[replace(&mut start, end)..end]);
        }
        self.payloads.clear();
        // Frees the memory that a backlog took.
        self.payloads.shrink_to(2 * WRITE_THRESHOLD);
        self.packets.shrink_to(2 * WRITE_THRESHOLD / size_of::<PacketMetadata>());
    }
}
