//! Bounds the connections that have yet to say what they want.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::clock;
use crate::model::Moment;

/// When it is full the oldest goes, so connections that say nothing cannot keep a player out. Those
/// that are idle between requests go before any other.
pub struct PendingConnections {
    capacity: usize,
    arrivals: Cell<u64>,
    waiting: RefCell<BTreeMap<(State, u64), oneshot::Sender<()>>>,
}

/// In the order of eviction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Idle,
    Active,
}

/// A place in the lobby, given up when it is dropped.
pub struct Place {
    pending: Rc<PendingConnections>,
    key: Cell<(State, u64)>,
    /// When its time began.
    since: Rc<Cell<Moment>>,
}

impl PendingConnections {
    pub fn new(capacity: usize) -> Rc<Self> {
        Rc::new(Self { capacity, arrivals: Cell::new(0), waiting: RefCell::default() })
    }

    /// The future ends when the place's time is up or it is pushed out, unless it has left by then.
    pub fn enter(
        self: &Rc<Self>,
        patience: Option<Duration>,
    ) -> (Place, impl Future<Output = ()> + use<>) {
        self.enter_as(State::Active, patience)
    }

    /// For a connection that is kept alive. It pushes out none but its like, until it is renewed.
    pub fn enter_idle(
        self: &Rc<Self>,
        patience: Option<Duration>,
    ) -> (Place, impl Future<Output = ()> + use<>) {
        self.enter_as(State::Idle, patience)
    }

    fn enter_as(
        self: &Rc<Self>,
        state: State,
        patience: Option<Duration>,
    ) -> (Place, impl Future<Output = ()> + use<>) {
        let (push_out, mut pushed_out) = oneshot::channel();
        let key = (state, self.next_number());
        let mut waiting = self.waiting.borrow_mut();
        waiting.insert(key, push_out);
        if waiting.len() > self.capacity
            && let Some((_, oldest)) = waiting.pop_first()
        {
            let _ = oldest.send(());
        }
        let since = Rc::new(Cell::new(clock::now()));
        let place = Place { pending: self.clone(), key: key.into(), since: since.clone() };
        let left = move || patience.map(|patience| (since.get() + patience) - clock::now());
        let overdue = async move {
            loop {
                match clock::within(left(), &mut pushed_out).await {
                    Some(Err(_has_left)) => pending().await,
                    None if left() != Some(Duration::ZERO) => {}
                    _ => return,
                }
            }
        };
        (place, overdue)
    }

    fn next_number(&self) -> u64 {
        self.arrivals.replace(self.arrivals.get() + 1)
    }
}

impl Place {
    /// Makes it the newest again, with all of its time.
    pub fn renew(&self) {
        let key = (State::Active, self.pending.next_number());
        let mut waiting = self.pending.waiting.borrow_mut();
        if let Some(push_out) = waiting.remove(&self.key.replace(key)) {
            waiting.insert(key, push_out);
        }
        self.since.set(clock::now());
    }

    pub fn leave(&self) {
        self.pending.waiting.borrow_mut().remove(&self.key.get());
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_oldest_of_those_still_waiting_is_pushed_out() {
        let pending = PendingConnections::new(2);
        let (served, oldest) = (pending.enter(None), pending.enter(None));
        served.0.leave();
        let (newer, newest) = (pending.enter(None), pending.enter(None));
        let overdue = [served.1, oldest.1, newer.1, newest.1].map(|it| it.now_or_never().is_some());
        assert_eq!(overdue, [false, true, false, false]);
    }

    #[tokio::test]
    async fn an_idle_connection_gives_way_to_any_other() {
        let pending = PendingConnections::new(2);
        let (oldest, idle) = (pending.enter(None), pending.enter_idle(None));
        let (newest, late) = (pending.enter(None), pending.enter_idle(None));
        assert_eq!([oldest.1, newest.1].map(|it| it.now_or_never().is_some()), [false; 2]);
        assert_eq!([idle.1, late.1].map(|it| it.now_or_never().is_some()), [true; 2]);
    }
}
