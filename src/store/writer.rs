//! The thread that saves the store, so that no worker waits for a disk.

use std::io::{self, ErrorKind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::CloseError;
use super::journal::Journal;
use crate::metrics::StoreMetrics;
use crate::model::{Moment, Throttle};

const SAVE_EVERY: Duration = Duration::from_millis(200);
const RETRY_EVERY: Duration = Duration::from_secs(2);

/// Closing or dropping it waits for one final save.
pub struct JournalWriter {
    stop: Sender<()>,
    thread: Mutex<Option<JoinHandle<Result<(), CloseError>>>>,
}

impl JournalWriter {
    /// Fails if the folder cannot be written, which is a configuration error. A full disk may be
    /// temporary, so it does not stop the proxy from starting.
    pub fn start(mut journal: Journal, metrics: StoreMetrics) -> io::Result<Self> {
        save(&mut journal, &metrics).or_else(|error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Ok(()),
            _ => Err(error),
        })?;
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name("store".into());
        let thread = thread.spawn(move || run(journal, &metrics, &stopped))?;
        Ok(Self { stop, thread: Mutex::new(Some(thread)) })
    }

    pub fn close(&self) -> Result<(), CloseError> {
        let _ = self.stop.send(());
        let thread = self.thread.lock().take();
        thread.map_or(Ok(()), |thread| thread.join().unwrap_or(Err(CloseError::Panicked)))
    }
}

impl Drop for JournalWriter {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("{error}");
        }
    }
}

fn run(
    mut journal: Journal,
    metrics: &StoreMetrics,
    stopped: &Receiver<()>,
) -> Result<(), CloseError> {
    let (started, throttle, mut failing) = (Instant::now(), Throttle::for_warnings(), false);
    let folder = journal.folder.display().to_string();
    // Whether the last message logged was a failure.
    let mut reported = false;
    while stopped.recv_timeout(if failing { RETRY_EVERY } else { SAVE_EVERY }).is_err() {
        let saved = save(&mut journal, metrics);
        failing = saved.is_err();
        if let Err(error) = saved {
            if let Some(suppressed) = throttle.admit(Moment::START + started.elapsed()) {
                tracing::error!(folder, %error, suppressed, "cannot save the store; will try again");
                reported = true;
            }
        } else if std::mem::take(&mut reported) {
            tracing::info!(folder, "the store is saved again");
        }
    }
    journal.save().map_err(|error| CloseError::Disk(journal.folder, error))
}

fn save(journal: &mut Journal, metrics: &StoreMetrics) -> io::Result<()> {
    let (started, has_changes) = (Instant::now(), journal.pending() > 0);
    let saved = journal.save();
    if has_changes {
        metrics.sync.observe(started.elapsed().as_secs_f64());
    }
    metrics.errors.inc_by(saved.is_err().into());
    metrics.pending.set(journal.pending() as i64);
    metrics.up.set(saved.is_ok().into());
    saved
}
