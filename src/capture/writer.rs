//! The thread that empties a route's trays. It ends once nobody can give it an order.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::folder::Folder;
use super::sink::Sink;
use super::tray::{Batch, CaptureBuffer};
use crate::config::Capture;
use crate::metrics::CaptureMetrics;

/// How long a packet waits for others to be written with it.
const LINGER: Duration = Duration::from_millis(250);

/// A worker has the same tray through reloads, which keeps its sessions' packets in order.
type Trays = Mutex<HashMap<ThreadId, Arc<Mutex<Batch>>>>;

#[derive(Clone)]
pub struct Writer {
    orders: Sender<Order>,
    trays: Arc<Trays>,
    metrics: Arc<CaptureMetrics>,
}

/// A tray sends at most two between one emptying and the next.
pub enum Order {
    CollectSoon,
    /// At once, and say when it is done.
    Collect(Option<Sender<()>>),
    Follow(Folder, Capture),
}

impl Writer {
    pub fn start(metrics: Arc<CaptureMetrics>) -> io::Result<Self> {
        let (writer, inbox) = Self::unstarted(metrics);
        let (trays, metrics) = (writer.trays.clone(), writer.metrics.clone());
        thread::Builder::new()
            .name("capture".into())
            .spawn(move || obey(&inbox, &trays, metrics))?;
        Ok(writer)
    }

    fn unstarted(metrics: Arc<CaptureMetrics>) -> (Self, Receiver<Order>) {
        let (orders, inbox) = mpsc::channel();
        (Self { orders, trays: Arc::default(), metrics }, inbox)
    }

    pub fn tray(&self, worker: ThreadId, before: Option<Duration>) -> CaptureBuffer {
        let mut trays = self.trays.lock();
        let batch = trays.entry(worker).or_default().clone();
        CaptureBuffer { batch, orders: self.orders.clone(), metrics: self.metrics.clone(), before }
    }

    pub fn follow(&self, folder: Folder, settings: Capture) {
        let _ = self.orders.send(Order::Follow(folder, settings));
    }

    pub fn flush(&self, patience: Duration) -> bool {
        let (report, done) = mpsc::channel();
        let _ = self.orders.send(Order::Collect(Some(report)));
        done.recv_timeout(patience).is_ok()
    }
}

fn obey(orders: &Receiver<Order>, trays: &Trays, metrics: Arc<CaptureMetrics>) {
    // No worker uses its tray before the first settings are in force.
    let Ok(Order::Follow(folder, settings)) = orders.recv() else { return };
    let (mut sink, mut spare) = (Sink::new(folder, settings, metrics), Batch::default());
    let mut collect = |sink: &mut Sink| {
        let trays: Vec<_> = trays.lock().values().cloned().collect();
        for tray in trays {
            spare.empty(&tray, |subject, mark, payload| sink.add(subject, mark, payload));
        }
        sink.write();
    };
    let mut collect_at: Option<Instant> = None;
    loop {
        let tidy_at = sink.tidy();
        let wake_at = collect_at.map_or(tidy_at, |at| at.min(tidy_at));
        match orders.recv_timeout(wake_at.saturating_duration_since(Instant::now())) {
            Ok(Order::CollectSoon) => {
                collect_at.get_or_insert_with(|| Instant::now() + LINGER);
                continue;
            }
            Ok(Order::Collect(report)) => {
                collect(&mut sink);
                let _ = report.map(|report| report.send(()));
            }
            Ok(Order::Follow(folder, settings)) => {
                collect(&mut sink);
                sink.follow(folder, settings);
            }
            Err(RecvTimeoutError::Timeout) => collect(&mut sink),
            Err(RecvTimeoutError::Disconnected) => return collect(&mut sink),
        }
        collect_at = None;
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::capture::{Layout, Tap};
    use crate::metrics::Metrics;
    use crate::model::{Direction, Moment, PacketEvent, Redact, SessionInfo, Transport, Verdict};

    #[test]
    fn a_writer_that_is_stuck_costs_packets_and_no_wait() {
        let (metrics, dir) = (Metrics::default(), tempfile::tempdir().unwrap());
        let (writer, inbox) = Writer::unstarted(Arc::new(metrics.route("game").capture()));
        let settings = Capture { dir: dir.path().into(), before: None, keep: None, max_size: None };
        writer.follow(Folder::new(settings.dir.clone(), "game".into()), settings);
        let address = ([127, 0, 0, 1], 1).into();
        let session = SessionInfo {
            id: 1,
            route: "game".into(),
            transport: Transport::Udp,
            client: address,
            local: address,
            request: None,
            claims: Default::default(),
            links: Default::default(),
        };
        let (tray, mut tap) = (
            writer.tray(thread::current().id(), None),
            Tap::new(&session, false, Duration::ZERO, &Redact::default()),
        );
        let sighting = PacketEvent {
            from: Direction::FromClient,
            data: &Bytes::from(vec![0; 1 << 20]),
            server: None,
            stage: Default::default(),
            verdict: &Verdict::Pass,
            replaced: false,
            decoded: None,
            now: Moment::START,
        };
        let mut record = || tap.record(&tray, &sighting, Layout::Datagram, Duration::ZERO);
        (0..20).for_each(|_| record());
        assert!(!writer.flush(Duration::from_millis(1)));

        let (trays, counters) = (writer.trays.clone(), writer.metrics.clone());
        thread::spawn(move || obey(&inbox, &trays, counters));
        assert!(writer.flush(Duration::from_secs(60)));
        record();
        assert!(writer.flush(Duration::from_secs(60)));
        let text = metrics.render();
        assert!(text.contains("capture_packets_total{route=\"game\"} 17\n"), "{text}");
        assert!(text.contains("{reason=\"slow_disk\",route=\"game\"} 4\n"), "{text}");
    }
}
