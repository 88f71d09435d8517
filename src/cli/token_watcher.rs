//! Reloads token files independently of the config, so that an error in one does not block the
//! other.

use std::path::PathBuf;
use std::sync::Arc;

use tracing::{error, info, warn};

use crate::config::{Config, FileStamp, Tokens};
use crate::metrics::Metrics;
use crate::model::Throttle;
use crate::relay::clock;

/// Files that keep changing are read anyway after this many polls.
const MAX_POLLS_UNSETTLED: u32 = 3;
/// Unreadable files that have not changed are retried after this many polls.
const POLLS_PER_RETRY: u32 = 10;

pub struct TokenWatcher {
    routes: Vec<WatchedRoute>,
    metrics: Arc<Metrics>,
}

struct WatchedRoute {
    name: Arc<str>,
    tokens: Tokens,
    /// The changed files that the last poll found.
    changes: Vec<(PathBuf, FileStamp)>,
    /// The `changes` that could not be read, until a reload succeeds.
    failed: Option<Vec<(PathBuf, FileStamp)>>,
    /// Polls that have found changes since the last attempt to read them.
    polls: u32,
    warnings: Throttle,
}

impl TokenWatcher {
    /// Watches the token files of a newly applied config, and logs the lines that were skipped.
    pub fn new(config: &Config, metrics: Arc<Metrics>) -> Self {
        let watch = |(name, tokens): (&Arc<str>, &Tokens)| WatchedRoute {
            name: name.clone(),
            tokens: tokens.clone(),
            changes: Vec::new(),
            failed: None,
            polls: 0,
            warnings: Throttle::for_warnings(),
        };
        let watcher = Self { routes: config.tokens().map(watch).collect(), metrics };
        watcher.routes.iter().for_each(WatchedRoute::warn_of_skipped);
        watcher.count_errors();
        watcher
    }

    pub fn poll(&mut self) {
        let outcomes: Vec<_> = self.routes.iter_mut().filter_map(WatchedRoute::poll).collect();
        if !outcomes.is_empty() {
            self.count_errors();
            self.metrics.count_reload(!outcomes.contains(&false));
        }
    }

    fn count_errors(&self) {
        let errors =
            |it: &WatchedRoute| it.tokens.skipped().count + usize::from(it.failed.is_some());
        self.metrics.set_token_errors(self.routes.iter().map(|it| (&*it.name, errors(it))));
    }
}

impl WatchedRoute {
    /// Reloads if that is due, and returns whether it succeeded.
    fn poll(&mut self) -> Option<bool> {
        let before = std::mem::replace(&mut self.changes, self.tokens.changes());
        let (path, _) = self.changes.first()?;
        self.polls += 1;
        let is_due = match self.failed.as_ref() == Some(&self.changes) {
            true => self.polls >= POLLS_PER_RETRY,
            // Waits for the files to stay the same for one poll, to avoid reading a partial write.
            false => self.changes == before || self.polls >= MAX_POLLS_UNSETTLED,
        };
        if !is_due {
            return None;
        }
        let (route, outcome) = (&*self.name, self.tokens.reload());
        (self.polls, self.failed) = (0, outcome.is_err().then(|| self.changes.clone()));
        match &outcome {
            Ok(()) => {
                info!(route, cause = %path.display(), "reloaded");
                self.warn_of_skipped();
            }
            Err(why) => {
                if let Some(suppressed) = self.warnings.admit(clock::now()) {
                    error!(route, suppressed, "not reloaded, so the earlier tokens stay: {why}");
                }
            }
        }
        Some(outcome.is_ok())
    }

    fn warn_of_skipped(&self) {
        let skipped = self.tokens.skipped();
        if skipped.count > 0
            && let Some(suppressed) = self.warnings.admit(clock::now())
        {
            for message in &skipped.messages {
                warn!(route = &*self.name, total = skipped.count, suppressed, "skipped {message}");
            }
        }
    }
}
