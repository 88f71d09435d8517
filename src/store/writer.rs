//! The thread that saves the store, so that no worker waits for a disk.

use std::io::{self, ErrorKind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::journal::Journal;
use crate::model::{Moment, Throttle};

const SAVE_EVERY: Duration = Duration::from_millis(200);
const RETRY_EVERY: Duration = Duration::from_secs(2);

/// Saves once more when it is dropped, and waits for that.
pub struct Writer {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    /// A folder that cannot be written is a mistake to report now. A full disk may pass, and is
    /// no reason to keep players out.
    pub fn start(mut journal: Journal) -> io::Result<Self> {
        journal.save().or_else(|error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Ok(()),
            _ => Err(error),
        })?;
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name("store".into());
        Ok(Self { stop, thread: Some(thread.spawn(move || run(journal, &stopped))?) })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run(mut journal: Journal, stopped: &Receiver<()>) {
    let (started, throttle, mut failing) = (Instant::now(), Throttle::for_trouble(), false);
    let folder = journal.folder.display().to_string();
    // Whether the last that the log heard of the disk was a failure.
    let mut reported = false;
    while stopped.recv_timeout(if failing { RETRY_EVERY } else { SAVE_EVERY }).is_err() {
        let saved = journal.save();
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
    if let Err(error) = journal.save() {
        tracing::error!(folder, %error, "cannot save the store; its latest changes are lost");
    }
}
