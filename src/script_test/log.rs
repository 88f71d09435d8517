//! What is logged during one test. It is shown only beside a failure.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

const LINES_KEPT: usize = 20;
/// Where a failing hook is reported. A script's own `log.error` comes from another module.
const HOOK_FAILURES: &str = "tollbridge::script::program";

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Heard>>);

#[derive(Default)]
struct Heard {
    lines: VecDeque<String>,
    first_hook_failure: Option<String>,
}

impl Log {
    pub fn capture<T>(&self, work: impl FnOnce() -> T) -> T {
        tracing::subscriber::with_default(tracing_subscriber::registry().with(self.clone()), work)
    }

    /// Fails from the moment that any hook has.
    pub fn check_scripts(&self) -> Result<(), String> {
        let failure = self.lock().first_hook_failure.clone();
        failure.map_or(Ok(()), |failure| Err(format!("a script failed: {failure}")))
    }

    pub fn lines(&self) -> Vec<String> {
        self.lock().lines.iter().cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, Heard> {
        self.0.lock()
    }
}

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                message = format!("{value:?}");
            }
        });
        let (about, mut heard) = (event.metadata(), self.lock());
        if about.target() == HOOK_FAILURES && *about.level() == Level::ERROR {
            heard.first_hook_failure.get_or_insert(message);
            return;
        }
        if heard.lines.len() == LINES_KEPT {
            heard.lines.pop_front();
        }
        heard.lines.push_back(format!("{} {message}", about.level()));
    }
}
