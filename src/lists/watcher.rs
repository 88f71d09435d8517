//! The thread that reads lists as their files change, so that no worker and no reload waits for one.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

use tracing::{error, info, warn};

use super::updater::{Update, Updater};
use super::writers::{WRITER_WARNING_DELAY, WatchedFile, WriteEvents, WriteState};
use super::{List, read_text};
use crate::config::FileStamp;
use crate::metrics::{Metrics, contain_panic};
use crate::model::{Moment, Throttle};
use crate::sys::lower_thread_priority;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A file that cannot be read is tried again this often, even if it has not changed.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Its thread ends when it is dropped.
pub struct ListWatcher(Sender<WatchRequest>);

struct WatchRequest {
    lists: Vec<Arc<List>>,
    on_change: Box<dyn Fn(&List) + Send>,
}

struct WatchedList {
    updater: Updater,
    file: WatchedFile,
    /// The file's stamp when it was last read.
    stamp: Option<FileStamp>,
    /// Set while the file cannot be read.
    retry_at: Option<Moment>,
    has_warned_of_writer: bool,
    warnings: Throttle,
}

impl ListWatcher {
    pub fn start(metrics: Arc<Metrics>, clock: fn() -> Moment) -> io::Result<Self> {
        let (requests, receiver) = mpsc::channel();
        thread::Builder::new()
            .name("lists".into())
            .spawn(move || run(&receiver, &metrics, clock))?;
        Ok(Self(requests))
    }

    /// Watches these lists from now on. `on_change` is called for each now, and after its changes.
    pub fn reconfigure(&self, lists: Vec<Arc<List>>, on_change: impl Fn(&List) + Send + 'static) {
        let _ = self.0.send(WatchRequest { lists, on_change: Box::new(on_change) });
    }
}

fn run(requests: &Receiver<WatchRequest>, metrics: &Metrics, clock: fn() -> Moment) {
    let _ = lower_thread_priority();
    let (mut watched, mut events) = (Vec::new(), None);
    let mut on_change: Box<dyn Fn(&List) + Send> = Box::new(|_| {});
    loop {
        let timeout = if watched.is_empty() { Duration::MAX } else { POLL_INTERVAL };
        match requests.recv_timeout(timeout) {
            Ok(request) => {
                on_change = request.on_change;
                request.lists.iter().for_each(|list| on_change(list));
                watched = replace_watched(watched, request.lists, metrics, clock());
                events = events.or_else(|| watched.first().and_then(|_| open_events()));
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        contain_panic(|| {
            let texts: Vec<_> = watched.iter_mut().map(|it| it.read_if_due(clock())).collect();
            // Events are taken after the reads, so that they include every write that those saw.
            if let Some(events) = &events {
                events.poll(&mut Vec::from_iter(watched.iter_mut().map(|it| &mut it.file)));
            }
            for (list, text) in watched.iter_mut().zip(texts) {
                if text.is_some_and(|text| list.apply(text, metrics, clock())) {
                    on_change(&list.updater.list);
                }
            }
        });
    }
}

fn open_events() -> Option<WriteEvents> {
    let advice = "raise `fs.inotify.max_user_instances`, or replace lists by renaming";
    let warn = |cause| warn!("cannot tell when a list's writer has finished: {cause}; {advice}");
    WriteEvents::new().map_err(warn).ok()
}

/// Lists that were watched before go on as they were.
fn replace_watched(
    mut earlier: Vec<WatchedList>,
    lists: Vec<Arc<List>>,
    metrics: &Metrics,
    now: Moment,
) -> Vec<WatchedList> {
    let is_kept = |it: &WatchedList| lists.iter().any(|list| Arc::ptr_eq(list, &it.updater.list));
    for gone in earlier.extract_if(.., |it| !is_kept(it)) {
        metrics.set_list(&gone.updater.list.file.name, None);
    }
    for list in lists {
        if !earlier.iter().any(|it| Arc::ptr_eq(&list, &it.updater.list)) {
            let watched = WatchedList::new(list);
            watched.export(metrics);
            watched.warn_of_skipped(now);
            earlier.push(watched);
        }
    }
    earlier
}

impl WatchedList {
    fn new(list: Arc<List>) -> Self {
        Self {
            file: WatchedFile::new(&list.file.path),
            updater: Updater::new(list),
            stamp: None,
            retry_at: None,
            has_warned_of_writer: false,
            warnings: Throttle::for_warnings(),
        }
    }

    fn read_if_due(&mut self, now: Moment) -> Option<io::Result<String>> {
        let file = &self.updater.list.file;
        let stamp = FileStamp::of(&file.path);
        let is_due = self.stamp != Some(stamp)
            || self.updater.is_due(self.file.state, now)
            || self.retry_at.is_some_and(|at| now >= at);
        if !is_due {
            self.warn_of_writer(now);
            return None;
        }
        let text = read_text(&file.path);
        // A write during the read may have joined two halves of different lines.
        (FileStamp::of(&file.path) == stamp).then(|| {
            self.stamp = Some(stamp);
            text
        })
    }

    /// Returns whether the list has changed.
    fn apply(&mut self, text: io::Result<String>, metrics: &Metrics, now: Moment) -> bool {
        let file = self.updater.list.file.clone();
        let (list, path) = (&*file.name, file.path.display());
        let was_unreadable = self.retry_at.take().is_some();
        let update = match text {
            Ok(text) => self.updater.update(&text, self.file.state, now),
            Err(cause) => {
                self.updater.forget_text();
                self.retry_at = Some(now + RETRY_INTERVAL);
                if !was_unreadable && let Some(suppressed) = self.warnings.admit(now) {
                    error!(list, %path, suppressed, "cannot read a list, so its entries stay: {cause}");
                }
                None
            }
        };
        if update == Some(Update::Settled) {
            self.has_warned_of_writer = false;
            info!(list, %path, entries = self.updater.list.entries().count, "a list has changed");
            self.warn_of_skipped(now);
        }
        // Only the text that was renamed into place is known to be whole.
        if self.file.state == WriteState::Renamed {
            self.file.state = WriteState::Closed;
        }
        self.export(metrics);
        update.is_some()
    }

    fn export(&self, metrics: &Metrics) {
        let (list, is_unreadable) = (&self.updater.list, self.retry_at.is_some());
        let entries = list.entries();
        let errors = entries.skipped.count + usize::from(is_unreadable);
        metrics.set_list(&list.file.name, Some((entries.count, errors)));
    }

    fn warn_of_skipped(&self, now: Moment) {
        let (file, skipped) = (&self.updater.list.file, self.updater.list.skipped());
        if skipped.count > 0
            && let Some(suppressed) = self.warnings.admit(now)
        {
            for message in skipped.messages(&file.path) {
                warn!(list = &*file.name, total = skipped.count, suppressed, "skipped {message}");
            }
        }
    }

    fn warn_of_writer(&mut self, now: Moment) {
        if self.updater.unsettled_for(now).is_some_and(|span| span > WRITER_WARNING_DELAY)
            && !std::mem::replace(&mut self.has_warned_of_writer, true)
        {
            let list = &*self.updater.list.file.name;
            warn!(
                list,
                "a program still has a list open, so nothing is removed until it closes it"
            );
        }
    }
}
