//! Has a busy worker wake for several packets at once, as a network card moderates its interrupts.
//!
//! Waking costs more than relaying a packet does: the scheduler, the idle state, and caches that
//! have gone cold. So while packets come thick and fast, the worker naps out the rest of a short
//! period before it asks for more. A worker with little to do, or with no time to spare, never naps.

use std::cell::{Cell, RefCell};
use std::mem::{replace, take};
use std::time::Duration;

use super::clock;
use crate::model::Moment;

/// Turns that are further apart than this would gather too few to a nap to pay for it.
const DENSE: Duration = Duration::from_micros(100);
/// The pace is judged after so many sleeps.
const WINDOW: u32 = 32;
/// One peer that waits for each answer looks dense until we nap, so a failure is remembered for
/// this many periods.
const BACK_OFF: u32 = 20 * WINDOW;

thread_local! {
    static TURNS: Cell<u32> = const { Cell::new(0) };
    static COALESCER: RefCell<Coalescer> = RefCell::default();
}

#[derive(Default)]
struct Coalescer {
    /// The most that a packet waits, but for the kernel's timer slack of 50 µs.
    period: Option<Duration>,
    /// When the window began, and what it has had.
    since: Moment,
    turns: u32,
    sleeps: u32,
    /// While it naps: when the period ends.
    period_ends: Option<Moment>,
    not_before: Moment,
}

/// For the calling worker, which never naps without one.
pub fn set_period(period: Option<Duration>) {
    COALESCER.set(Coalescer { period, ..Coalescer::default() });
}

/// A session has had a turn.
pub fn note_turn() {
    TURNS.set(TURNS.get().saturating_add(1));
}

/// For the runtime to call whenever it has run out of work.
pub fn before_sleep() {
    let delay = COALESCER.with_borrow_mut(|coalescer| coalescer.delay(TURNS.take(), clock::now));
    if !delay.is_zero() {
        std::thread::sleep(delay);
    }
}

impl Coalescer {
    /// Most calls have no need of the time.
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

    /// One second of packets that come every so many microseconds: how often the worker woke, and
    /// the longest that one waited for a nap.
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
