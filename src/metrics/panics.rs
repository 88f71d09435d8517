//! A panic is a fault of ours. It ends the task that it happens in, and is counted and logged.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use prometheus::IntCounter;

pub(super) static PANICS: LazyLock<IntCounter> = LazyLock::new(|| {
    IntCounter::new("tollbridge_panics_total", "Faults in the proxy's own code.")
        .expect("the name is valid")
});

/// Counts every panic from now on, on any thread, and hands its place and message to `log`.
pub fn count_panics(log: impl Fn(&str) + Send + Sync + 'static) {
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.inc();
        log(&panic.to_string());
    }));
}

/// For work on behalf of one client, in a task that has to outlive it. Nothing if it panics.
pub fn contain_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}
