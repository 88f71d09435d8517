//! Writes a line for each session that closes, and keeps the history from which a later run of the
//! proxy finds them again. A thread of its own does the writing.

mod file;
mod history;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use file::AppendFile;
use history::History;
use prometheus::IntCounter;
use tracing::{error, warn};

use crate::admin::closed_session;
use crate::config;
use crate::inspect::write_json;
use crate::model::{Bucket, Rate, Throttle};
use crate::pipeline::SharedState;
use crate::registry::{Registry, SessionRecord};
use crate::relay::clock;

/// How many sessions may wait for the disk. A shutdown closes all of them at once.
const MAX_BACKLOG: usize = 1 << 18;
/// Anyone can make a session with one forged datagram, so lines for transient ones are limited.
const TRANSIENT_RATE: Rate = Rate::new(100.0, 10_000.0);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// It starts its thread when a config first has an `access_log`.
pub struct AccessLog {
    shared: Arc<SharedState>,
    jobs: Option<mpsc::Sender<Job>>,
    settings: Option<config::AccessLog>,
}

/// The files of one config, which have been opened.
pub struct Output {
    /// `None` means standard output.
    log: Option<AppendFile>,
    history: Option<History>,
}

#[derive(Debug, thiserror::Error)]
#[error("`access_log` cannot write {0}: {1}")]
pub struct OpenError(PathBuf, io::Error);

enum Job {
    Write {
        record: Arc<SessionRecord>,
        is_transient: bool,
    },
    Switch {
        output: Option<Output>,
        loads_history: bool,
    },
    /// The sender is dropped once all earlier jobs are done.
    Flush {
        _receipt: mpsc::Sender<()>,
    },
}

impl Output {
    /// Does the part of a reload that can fail.
    pub fn open(settings: Option<&config::AccessLog>) -> Result<Option<Self>, OpenError> {
        let Some(config::AccessLog { file, history }) = settings else { return Ok(None) };
        let log = file
            .as_ref()
            .map(|path| AppendFile::open(path, 0o640).map_err(|it| OpenError(path.clone(), it)));
        let log = log.transpose()?;
        let history = match History::open(history).map_err(|it| OpenError(history.clone(), it)) {
            // A container that logs to standard output may have nowhere to write at all.
            Err(error) if log.is_none() => {
                warn!("{error}; closed sessions will not be found after a restart");
                None
            }
            opened => Some(opened?),
        };
        Ok(Some(Self { log, history }))
    }

    fn write(&mut self, record: &SessionRecord, is_transient: bool) -> io::Result<()> {
        let mut line = Vec::new();
        write_json(&mut line, &closed_session(record));
        line.push(b'\n');
        let logged = match &mut self.log {
            Some(file) => file.append(&line).map(drop),
            None => io::stdout().write_all(&line),
        };
        logged.and(self.history.as_mut().map_or(Ok(()), |it| it.append(record, is_transient)))
    }
}

impl AccessLog {
    pub fn new(shared: Arc<SharedState>) -> Self {
        Self { shared, jobs: None, settings: None }
    }

    /// Switches to a config's `output`. Its history is loaded if it is new, unless an earlier
    /// process has `handed_over` the sessions in it.
    pub fn reconfigure(
        &mut self,
        settings: Option<&config::AccessLog>,
        output: Option<Output>,
        handed_over: bool,
    ) {
        let is_new = std::mem::replace(&mut self.settings, settings.cloned()).as_ref() != settings;
        if self.jobs.is_none() && output.is_some() {
            self.jobs = self
                .start()
                .inspect_err(|error| error!(%error, "cannot start the access log"))
                .ok();
        }
        let loads_history = is_new && !handed_over;
        self.jobs.as_ref().map(|jobs| jobs.send(Job::Switch { output, loads_history }));
    }

    /// Waits briefly until the sessions that have closed are written.
    pub fn flush(&self) {
        let (receipt, done) = mpsc::channel();
        self.jobs.as_ref().map(move |jobs| jobs.send(Job::Flush { _receipt: receipt }));
        let _ = done.recv_timeout(FLUSH_TIMEOUT);
    }

    fn start(&self) -> io::Result<mpsc::Sender<Job>> {
        let ((sender, jobs), backlog) = (mpsc::channel(), Arc::<AtomicUsize>::default());
        let (registry, lost) =
            (self.shared.registry.clone(), self.shared.metrics.access_log_lost());
        let writer = Writer { registry, backlog: backlog.clone(), lost: lost.clone() };
        std::thread::Builder::new().name("access-log".into()).spawn(move || writer.run(&jobs))?;
        let (queue, transients) = (sender.clone(), Bucket::default());
        let on_close = move |record: &Arc<SessionRecord>, is_transient: bool| {
            let is_flood = is_transient && !transients.take(1, TRANSIENT_RATE, clock::now());
            if is_flood || backlog.load(Relaxed) >= MAX_BACKLOG {
                return lost.inc();
            }
            backlog.fetch_add(1, Relaxed);
            let _ = queue.send(Job::Write { record: record.clone(), is_transient });
        };
        self.shared.registry.on_close.get_or_init(|| Box::new(on_close));
        Ok(sender)
    }
}

struct Writer {
    registry: Arc<Registry>,
    backlog: Arc<AtomicUsize>,
    lost: IntCounter,
}

impl Writer {
    fn run(&self, jobs: &mpsc::Receiver<Job>) {
        let (mut output, errors) = (None::<Output>, Throttle::for_warnings());
        for job in jobs {
            match job {
                Job::Write { record, is_transient } => {
                    self.backlog.fetch_sub(1, Relaxed);
                    let Some(Err(error)) =
                        output.as_mut().map(|it| it.write(&record, is_transient))
                    else {
                        continue;
                    };
                    self.lost.inc();
                    if let Some(suppressed) = errors.admit(clock::now()) {
                        error!(%error, suppressed, "cannot write the access log");
                    }
                }
                Job::Switch { output: next, loads_history } => {
                    output = next;
                    let history = output.iter().flat_map(|it| &it.history);
                    history.filter(|_| loads_history).for_each(|it| it.load(&self.registry));
                }
                Job::Flush { .. } => {}
            }
        }
    }
}
