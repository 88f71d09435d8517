//! Where one worker leaves one route's packets for the writer.

use std::mem::{replace, swap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::Sender;
use std::time::Duration;

use parking_lot::Mutex;

use super::writer::Order;
use crate::capture::{Carrier, Introduction};
use crate::metrics::CaptureMetrics;
use crate::model::{Direction, Moment, Reason, Stage, Verdict};

/// With this much waiting, the writer is called without delay.
const WORTH_WRITING: usize = 512 << 10;
/// With this much, packets are lost.
const BACKLOG: usize = 16 << 20;

pub struct CaptureBuffer {
    /// Only the writer shares this lock, and holds it just long enough to swap the batch.
    pub(super) batch: Arc<Mutex<Batch>>,
    pub(super) orders: Sender<Order>,
    pub(super) metrics: Arc<CaptureMetrics>,
    /// Set in `triggered` mode.
    pub(super) before: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Batch {
    marks: Vec<(Arc<Subject>, Mark, usize)>,
    payloads: Vec<u8>,
}

/// What all of a session's packets have in common.
pub(super) struct Subject {
    pub session: u64,
    pub client: SocketAddr,
    pub introduction: Introduction,
    /// The number of the last file that has the introduction.
    pub introduced_in: AtomicU64,
}

/// What is known of one packet, but for its bytes.
pub(super) struct Mark {
    /// Since the Unix epoch.
    pub time: Duration,
    pub from: Direction,
    pub server: SocketAddr,
    pub carrier: Carrier,
    pub framing: [u8; 2],
    pub stage: Stage,
    pub verdict: Verdict,
    pub replaced: bool,
    pub trigger: Option<Reason>,
}

impl CaptureBuffer {
    pub(super) fn put(&self, subject: &Arc<Subject>, mark: Mark, payload: &[u8], now: Moment) {
        let mut batch = self.batch.lock();
        let before = batch.size();
        if before >= BACKLOG {
            drop(batch);
            return self.metrics.fell_behind(now);
        }
        batch.marks.push((subject.clone(), mark, payload.len()));
        batch.payloads.extend_from_slice(payload);
        let after = batch.size();
        drop(batch);
        if before < WORTH_WRITING && after >= WORTH_WRITING {
            let _ = self.orders.send(Order::Collect(None));
        } else if before == 0 {
            let _ = self.orders.send(Order::CollectSoon);
        }
    }
}

impl Batch {
    fn size(&self) -> usize {
        self.payloads.len() + size_of_val(&self.marks[..])
    }

    /// Takes what `tray` has, in exchange for this empty batch, and shows it packet by packet.
    pub fn empty(&mut self, tray: &Mutex<Self>, mut each: impl FnMut(&Subject, &Mark, &[u8])) {
        swap(self, &mut tray.lock());
        let mut start = 0;
        for (subject, mark, length) in self.marks.drain(..) {
            let end = start + length;
            each(&subject, &mark, &self.payloads[replace(&mut start, end)..end]);
        }
        self.payloads.clear();
        // A backlog's memory is given back.
        self.payloads.shrink_to(2 * WORTH_WRITING);
        self.marks.shrink_to(2 * WORTH_WRITING / size_of::<Mark>());
    }
}
