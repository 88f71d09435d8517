//! The thread that drains a route's capture buffers. It ends when its last command sender is
//! dropped.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::buffer::{Batch, CaptureBuffer};
use super::sink::FileSink;
use crate::config::Capture;
use crate::metrics::CaptureMetrics;

/// How long a packet may wait, so that it is written together with later ones.
const LINGER: Duration = Duration::from_millis(250);

/// A worker keeps the same buffer across reloads, so its sessions' packets stay in order.
type Buffers = Mutex<HashMap<ThreadId, Arc<Mutex<Batch>>>>;

#[derive(Clone)]
pub struct CaptureWriter {
    commands: Sender<WriterCommand>,
    buffers: Arc<Buffers>,
    pub metrics: Arc<CaptureMetrics>,
}

/// A buffer sends at most two commands each time that it fills, so the channel stays short.
pub enum WriterCommand {
    CollectSoon,
    /// Drains the buffers now, and then notifies the sender, if there is one.
    Collect(Option<Sender<()>>),
    Configure(Capture),
}

impl CaptureWriter {
    pub fn start(metrics: Arc<CaptureMetrics>) -> io::Result<Self> {
        let (writer, inbox) = Self::unstarted(metrics);
        let (buffers, metrics) = (writer.buffers.clone(), writer.metrics.clone());
        thread::Builder::new()
            .name("capture".into())
            .spawn(move || run(&inbox, &buffers, metrics))?;
        Ok(writer)
    }

    fn unstarted(metrics: Arc<CaptureMetrics>) -> (Self, Receiver<WriterCommand>) {
        let (commands, inbox) = mpsc::channel();
        (Self { commands, buffers: Arc::default(), metrics }, inbox)
    }

    pub fn buffer(&self, worker: ThreadId, before: Option<Duration>) -> CaptureBuffer {
        let batch = self.buffers.lock().entry(worker).or_default().clone();
        CaptureBuffer { batch, writer: self.clone(), before }
    }

    pub fn send(&self, command: WriterCommand) {
        let _ = self.commands.send(command);
    }

    pub fn flush(&self, timeout: Duration) -> bool {
        let (report, done) = mpsc::channel();
        self.send(WriterCommand::Collect(Some(report)));
        done.recv_timeout(timeout).is_ok()
    }
}

fn run(commands: &Receiver<WriterCommand>, buffers: &Buffers, metrics: Arc<CaptureMetrics>) {
    // No worker uses its buffer before the first settings are applied.
    let Ok(WriterCommand::Configure(settings)) = commands.recv() else { return };
    let (mut sink, mut spare) = (FileSink::new(settings, metrics), Batch::default());
    let mut collect = |sink: &mut FileSink| {
        let buffers: Vec<_> = buffers.lock().values().cloned().collect();
        for buffer in buffers {
            spare.drain(&buffer, sink);
        }
        sink.write();
    };
    let mut collect_at: Option<Instant> = None;
    loop {
        let expire_at = sink.expire();
        let wake_at = collect_at.map_or(expire_at, |at| at.min(expire_at));
        match commands.recv_timeout(wake_at.saturating_duration_since(Instant::now())) {
            Ok(WriterCommand::CollectSoon) => {
                collect_at.get_or_insert_with(|| Instant::now() + LINGER);
                continue;
            }
            Ok(WriterCommand::Collect(report)) => {
                collect(&mut sink);
                let _ = report.map(|report| report.send(()));
            }
            Ok(WriterCommand::Configure(settings)) => {
                collect(&mut sink);
                sink.configure(settings);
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
    use crate::model::{Direction, Moment, PacketEvent, SessionInfo, Transport, Verdict};

    #[test]
    fn a_writer_that_is_stuck_costs_packets_and_no_wait() {
        let (metrics, dir) = (Metrics::default(), tempfile::tempdir().unwrap());
        let (writer, inbox) =
            CaptureWriter::unstarted(Arc::new(CaptureMetrics::new(&metrics.route("game"))));
        let settings = Capture { dir: dir.path().into(), before: None, keep: None, max_size: None };
        writer.send(WriterCommand::Configure(settings));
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
            tags: Default::default(),
            room: Default::default(),
        };
        let (buffer, mut tap) =
            (writer.buffer(thread::current().id(), None), Tap::new(&session, Default::default()));
        let event = PacketEvent {
            room_port: 0,
            from: Direction::FromClient,
            data: &Bytes::from(vec![0; 1 << 20]),
            server: None,
            stage: Default::default(),
            verdict: &Verdict::Pass,
            replaced: false,
            decoded: None,
            now: Moment::START,
        };
        let mut record = || tap.record(&buffer, &event, Layout::Datagram, Duration::ZERO);
        (0..20).for_each(|_| record());
        assert!(!writer.flush(Duration::from_millis(1)));

        let (buffers, counters) = (writer.buffers.clone(), writer.metrics.clone());
        thread::spawn(move || run(&inbox, &buffers, counters));
        assert!(writer.flush(Duration::from_secs(60)));
        record();
        assert!(writer.flush(Duration::from_secs(60)));
        let text = metrics.render();
        assert!(text.contains("capture_packets_total{route=\"game\"} 17\n"), "{text}");
        assert!(text.contains("{reason=\"slow_disk\",route=\"game\"} 4\n"), "{text}");
    }
}
