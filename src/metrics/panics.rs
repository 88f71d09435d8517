//! Counts and logs panics. A panic is always a bug in the proxy, and ends only its own task.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use prometheus::IntCounter;

pub(super) static PANICS: LazyLock<IntCounter> = LazyLock::new(|| {
    IntCounter::new("tollbridge_panics_total", "Faults in the proxy's own code.")
        .expect("the name is valid")
});

/// Counts every panic from now on, on any thread, and passes its location and message to `log`.
pub fn count_panics(log: impl Fn(&str) + Send + Sync + 'static) {
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.inc();
        log(&panic.to_string());
    }));
}

/// Runs work for one client inside a task that must survive it. Returns `None` if it panics.
pub fn contain_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}
