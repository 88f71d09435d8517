//! Collects what one test logs. The lines are shown only if the test fails.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::script::HOOK_FAILURES;

const LINES_KEPT: usize = 20;

#[derive(Clone, Default)]
pub struct TestLog(Arc<Mutex<LogState>>);

#[derive(Default)]
struct LogState {
    lines: VecDeque<String>,
    first_hook_failure: Option<String>,
}

impl TestLog {
    pub fn capture<T>(&self, work: impl FnOnce() -> T) -> T {
        tracing::subscriber::with_default(tracing_subscriber::registry().with(self.clone()), work)
    }

    /// Returns an error if any hook has failed so far.
    pub fn check_scripts(&self) -> Result<(), String> {
        let failure = self.0.lock().first_hook_failure.clone();
        failure.map_or(Ok(()), |failure| Err(format!("a script failed: {failure}")))
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.lock().lines.iter().cloned().collect()
    }
}

impl<S: Subscriber> Layer<S> for TestLog {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                message = format!("{value:?}");
            }
        });
        let (metadata, mut state) = (event.metadata(), self.0.lock());
        if metadata.target() == HOOK_FAILURES && *metadata.level() == Level::ERROR {
            state.first_hook_failure.get_or_insert(message);
            return;
        }
        if state.lines.len() == LINES_KEPT {
            state.lines.pop_front();
        }
        state.lines.push_back(format!("{} {message}", metadata.level()));
    }
}
