//! Shows on stderr how much of a long capture has been read.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use crate::capture::Progress;

/// The bar appears only after this long.
const INITIAL_DELAY: Duration = Duration::from_millis(300);
const REDRAW: Duration = Duration::from_millis(100);
const WIDTH: usize = 30;

/// Erases itself when it is dropped.
pub struct ProgressBar {
    next: Instant,
    is_drawn: bool,
}

impl Default for ProgressBar {
    fn default() -> Self {
        Self { next: Instant::now() + INITIAL_DELAY, is_drawn: false }
    }
}

impl ProgressBar {
    pub fn show(&mut self, Progress { read, total }: Progress) {
        let now = Instant::now();
        let Some(total) = total.filter(|_| now >= self.next) else { return };
        (self.next, self.is_drawn) = (now + REDRAW, true);
        let share = (read as f64 / total as f64).min(1.0);
        let bar = "=".repeat((share * WIDTH as f64) as usize);
        // The cursor goes back, so that a script's log line covers the bar.
        let line = format!("[{bar:WIDTH$}] {:3.0}% of {:.1} MB\r", share * 1e2, total as f64 / 1e6);
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        if self.is_drawn {
            let _ = io::stderr().write_all(b"\x1b[K");
        }
    }
}
