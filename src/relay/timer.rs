//! The timers that a worker always has, such as each session's, on one timerfd.
//!
//! While tokio has a timer, it gives every wait for packets a time limit. The kernel then starts and
//! cancels a timer of its own for each packet, which is a twentieth of the packet's cost.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::unix::AsyncFd;

use super::clock;
use crate::model::Moment;
use crate::sys;

/// Timers that are this close together share a wake-up.
const RESOLUTION: Duration = Duration::from_millis(1);

thread_local! {
    static QUEUE: RefCell<TimerQueue> = RefCell::default();
}

#[derive(Default)]
struct TimerQueue {
    /// By time and serial number.
    wakers: BTreeMap<(Moment, u64), Waker>,
    serial: u64,
    /// The task that fires the timers, and when it will next run by itself.
    task: Option<(Waker, Moment)>,
}

/// Wakes a task once, unless it is dropped before.
#[derive(Default)]
pub struct Timer {
    pub due: Moment,
    serial: u64,
}

impl Timer {
    pub fn set(due: Moment, waker: &Waker) -> Self {
        QUEUE.with_borrow_mut(|queue| {
            queue.serial += 1;
            queue.wakers.insert((due, queue.serial), waker.clone());
            if let Some((task, _)) = queue.task.take_if(|(_, runs_at)| due + RESOLUTION <= *runs_at)
            {
                task.wake();
            }
            Self { due, serial: queue.serial }
        })
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        QUEUE.with_borrow_mut(|queue| queue.wakers.remove(&(self.due, self.serial)));
    }
}

pub async fn sleep(span: Duration) {
    let (due, mut timer) = (clock::now() + span, None);
    poll_fn(|cx| {
        timer = (clock::now() < due).then(|| Timer::set(due, cx.waker()));
        if timer.is_some() { Poll::Pending } else { Poll::Ready(()) }
    })
    .await
}

/// Spawns the task that fires the calling thread's timers.
pub fn start() -> io::Result<()> {
    let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
    let timerfd = sys::watch(timerfd_create(TimerfdClockId::Monotonic, flags)?)?;
    tokio::task::spawn_local(poll_fn(move |cx| {
        QUEUE.with_borrow_mut(|queue| queue.fire(&timerfd, cx));
        Poll::<()>::Pending
    }));
    Ok(())
}

impl TimerQueue {
    fn fire(&mut self, timerfd: &AsyncFd<OwnedFd>, cx: &mut Context) {
        // Setting a timerfd resets its count of expiries, so it need not be read.
        while let Poll::Ready(Ok(mut ready)) = timerfd.poll_read_ready(cx) {
            ready.clear_ready();
        }
        let now = clock::now();
        while let Some(timer) = self.wakers.first_entry().filter(|it| it.key().0 <= now) {
            timer.remove().wake();
        }
        let next = self.wakers.first_key_value().map_or(Moment::NEVER, |((due, _), _)| *due);
        let next = next.round_up(RESOLUTION);
        let it_value = Timespec::try_from(next - now).unwrap_or_default();
        let once = Itimerspec { it_value, it_interval: Timespec::default() };
        timerfd_settime(timerfd, TimerfdTimerFlags::empty(), &once).expect("the time is valid");
        self.task = Some((cx.waker().clone(), next));
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::yield_now;

    use super::*;

    #[tokio::test(flavor = "local")]
    async fn a_timer_fires_before_a_later_one_that_was_set_first_and_a_dropped_one_is_gone() {
        start().unwrap();
        let later = Timer::set(clock::now() + Duration::from_secs(3600), Waker::noop());
        for millis in [3, 0, 1] {
            yield_now().await;
            let (start, span) = (clock::now(), Duration::from_millis(millis));
            let limit = tokio::time::sleep(Duration::from_secs(60));
            assert_eq!(clock::until(limit, sleep(span)).await, Some(()));
            assert!(clock::now() - start >= span);
        }
        drop(later);
        assert!(QUEUE.with_borrow(|queue| queue.wakers.is_empty()));
    }
}
