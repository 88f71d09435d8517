//! Limits the number of connections that have not finished their handshake.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::clock;
use crate::model::Moment;

/// When the table is full the oldest connection is evicted, so silent connections cannot keep a
/// player out. Connections that are idle between requests are evicted first.
pub struct PendingConnections {
    capacity: usize,
    next_id: Cell<u64>,
    waiting: RefCell<BTreeMap<(Activity, u64), oneshot::Sender<()>>>,
}

/// In the order of eviction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// A keep-alive connection. Until it is renewed, it can evict only other idle ones.
    Idle,
    Active,
}

/// One connection's entry in the table, which is removed when this is dropped.
pub struct PendingSlot {
    owner: Rc<PendingConnections>,
    key: Cell<(Activity, u64)>,
    /// When the timeout started.
    since: Rc<Cell<Moment>>,
}

impl PendingConnections {
    pub fn new(capacity: usize) -> Rc<Self> {
        Rc::new(Self { capacity, next_id: Cell::new(0), waiting: RefCell::default() })
    }

    /// Adds a connection. The future completes if it times out or is evicted, and never after
    /// [`PendingSlot::leave`].
    pub fn enter(
        self: &Rc<Self>,
        timeout: Option<Duration>,
    ) -> (PendingSlot, impl Future<Output = ()> + use<>) {
        self.enter_as(Activity::Active, timeout)
    }

    pub fn enter_as(
        self: &Rc<Self>,
        activity: Activity,
        timeout: Option<Duration>,
    ) -> (PendingSlot, impl Future<Output = ()> + use<>) {
        let (evict, mut evicted) = oneshot::channel();
        let key = (activity, self.next_number());
        let mut waiting = self.waiting.borrow_mut();
        waiting.insert(key, evict);
        if waiting.len() > self.capacity
            && let Some((_, oldest)) = waiting.pop_first()
        {
            let _ = oldest.send(());
        }
        let since = Rc::new(Cell::new(clock::now()));
        let slot = PendingSlot { owner: self.clone(), key: key.into(), since: since.clone() };
        let left = move || timeout.map(|timeout| (since.get() + timeout) - clock::now());
        let expired = async move {
            loop {
                match clock::within(left(), &mut evicted).await {
                    Some(Err(_has_left)) => pending().await,
                    None if left() != Some(Duration::ZERO) => {}
                    _ => return,
                }
            }
        };
        (slot, expired)
    }

    fn next_number(&self) -> u64 {
        self.next_id.replace(self.next_id.get() + 1)
    }
}

impl PendingSlot {
    /// Makes this the newest active connection, and restarts its timeout.
    pub fn renew(&self) {
        let key = (Activity::Active, self.owner.next_number());
        let mut waiting = self.owner.waiting.borrow_mut();
        if let Some(evict) = waiting.remove(&self.key.replace(key)) {
            waiting.insert(key, evict);
        }
        self.since.set(clock::now());
    }

    pub fn leave(&self) {
        self.owner.waiting.borrow_mut().remove(&self.key.get());
    }
}

impl Drop for PendingSlot {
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
        let expired = [served.1, oldest.1, newer.1, newest.1].map(|it| it.now_or_never().is_some());
        assert_eq!(expired, [false, true, false, false]);
    }

    #[tokio::test]
    async fn an_idle_connection_gives_way_to_any_other() {
        let pending = PendingConnections::new(2);
        let (oldest, idle) = (pending.enter(None), pending.enter_as(Activity::Idle, None));
        let (newest, late) = (pending.enter(None), pending.enter_as(Activity::Idle, None));
        assert_eq!([oldest.1, newest.1].map(|it| it.now_or_never().is_some()), [false; 2]);
        assert_eq!([idle.1, late.1].map(|it| it.now_or_never().is_some()), [true; 2]);
    }
}
