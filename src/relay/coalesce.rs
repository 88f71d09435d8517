//! Makes a busy worker wake once for several packets, like interrupt coalescing in a network card.
//!
//! Waking costs more than relaying a packet does: the scheduler, the idle state, and cold caches.
//! So while packets arrive densely, the worker sleeps for the rest of a short period before it
//! polls again. A worker that is nearly idle or fully loaded adds no delay.

use std::cell::{Cell, RefCell};
use std::mem::{replace, take};
use std::time::Duration;

use super::clock;
use crate::model::Moment;

/// If session turns are further apart than this, a delay would gather too few packets to be worth
/// it.
const DENSE: Duration = Duration::from_micros(100);
/// The packet rate is evaluated after this many sleeps.
const WINDOW: u32 = 32;
/// After coalescing has failed to pay, it stays off for this many periods. One peer that waits for
/// each reply looks dense until it is delayed.
const BACK_OFF: u32 = 20 * WINDOW;

thread_local! {
    static TURNS: Cell<u32> = const { Cell::new(0) };
    static COALESCER: RefCell<Coalescer> = RefCell::default();
}

#[derive(Default)]
struct Coalescer {
    /// The most that a packet waits, but for the kernel's timer slack of 50 µs.
    period: Option<Duration>,
    /// When the current window began, and its counts of turns and sleeps.
    since: Moment,
    turns: u32,
    sleeps: u32,
    /// When the current period ends, while coalescing is active.
    period_ends: Option<Moment>,
    not_before: Moment,
}

/// Sets the calling worker's period. `None` turns coalescing off.
pub fn set_period(period: Option<Duration>) {
    COALESCER.set(Coalescer { period, ..Coalescer::default() });
}

/// Counts one turn of a session.
pub fn note_turn() {
    TURNS.set(TURNS.get().saturating_add(1));
}

/// The runtime calls this whenever it has run out of work.
pub fn before_sleep() {
    let delay = COALESCER.with_borrow_mut(|coalescer| coalescer.delay(TURNS.take(), clock::now));
    if !delay.is_zero() {
        std::thread::sleep(delay);
    }
}

impl Coalescer {
    /// How long to sleep. `now` is a function because most calls do not need the time.
    fn delay(&mut self, turns: u32, now: impl Fn() -> Moment) -> Duration {
        let Some(period) = self.period else { return Duration::ZERO };
        (self.turns, self.sleeps) = (self.turns.saturating_add(turns), self.sleeps + 1);
        if self.sleeps == WINDOW {
            self.evaluate_window(period, now());
        }
        let Some(end) = self.period_ends else { return Duration::ZERO };
        let now = now();
        self.period_ends = Some(end.max(now) + period);
        end - now
    }

    fn evaluate_window(&mut self, period: Duration, now: Moment) {
        let is_dense = now - replace(&mut self.since, now) < DENSE * take(&mut self.turns);
        self.sleeps = 0;
        match self.period_ends {
            None if is_dense && now >= self.not_before => self.period_ends = Some(now),
            Some(_) if !is_dense => {
                (self.period_ends, self.not_before) = (None, now + period * BACK_OFF)
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const WORK: Duration = Duration::from_micros(5);
    const PERIOD: Option<Duration> = Some(Duration::from_micros(300));

    fn coalescer(period: Option<Duration>) -> Coalescer {
        Coalescer { period, ..Coalescer::default() }
    }

    /// Simulates one second with a packet every `micros`. Returns how often the worker woke, and
    /// the longest delay.
    fn steady(period: Option<Duration>, micros: u64) -> (u32, Duration) {
        let (mut coalescer, gap) = (coalescer(period), Duration::from_micros(micros));
        let (mut now, mut next, mut wakes, mut longest) =
            (Moment::START, Moment::START, 0, Duration::ZERO);
        while now < Moment::START + SECOND {
            let mut turns = 0;
            now = now.max(next);
            while next <= now {
                (next, now, turns) = (next + gap, now + WORK, turns + 1);
            }
            let delay = coalescer.delay(turns, || now);
            (now, wakes, longest) = (now + delay, wakes + 1, longest.max(delay));
        }
        (wakes, longest)
    }

    #[test]
    fn a_light_load_is_never_delayed() {
        assert_eq!(steady(PERIOD, 125), (8_001, Duration::ZERO));
    }

    #[test]
    fn without_a_period_no_load_is_delayed() {
        assert_eq!(steady(None, 25), (40_001, Duration::ZERO));
    }

    #[test]
    fn a_dense_load_wakes_once_a_period() {
        let (wakes, longest) = steady(PERIOD, 30);
        assert!((3_300..3_450).contains(&wakes) && Some(longest) <= PERIOD, "{wakes} {longest:?}");
    }

    #[test]
    fn a_peer_that_waits_for_each_answer_is_hardly_slowed() {
        let (mut coalescer, mut now, mut answers) = (coalescer(PERIOD), Moment::START, 0);
        let round_trip = 5 * WORK;
        while now < Moment::START + SECOND {
            now = now + coalescer.delay(1, || now).max(round_trip - WORK) + WORK;
            answers += 1;
        }
        assert!(round_trip * answers > SECOND * 9 / 10, "{answers}");
    }
}
