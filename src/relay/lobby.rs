//! Bounds the connections that have yet to say what they want.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::clock;
use crate::model::Moment;

/// When it is full the oldest goes, so connections that say nothing cannot keep a player out.
pub struct Lobby {
    capacity: usize,
    arrivals: Cell<u64>,
    waiting: RefCell<BTreeMap<u64, oneshot::Sender<()>>>,
}

/// A place in the lobby, given up when it is dropped.
pub struct Place {
    lobby: Rc<Lobby>,
    number: Cell<u64>,
    /// When its time began.
    since: Rc<Cell<Moment>>,
}

impl Lobby {
    pub fn new(capacity: usize) -> Rc<Self> {
        Rc::new(Self { capacity, arrivals: Cell::new(0), waiting: RefCell::default() })
    }

    /// The future ends when the place's time is up or it is pushed out, unless it has left by then.
    pub fn enter(
        self: &Rc<Self>,
        patience: Option<Duration>,
    ) -> (Place, impl Future<Output = ()> + use<>) {
        let (push_out, mut pushed_out) = oneshot::channel();
        let number = self.next_number();
        let mut waiting = self.waiting.borrow_mut();
        if waiting.len() >= self.capacity
            && let Some((_, oldest)) = waiting.pop_first()
        {
            let _ = oldest.send(());
        }
        waiting.insert(number, push_out);
        let since = Rc::new(Cell::new(clock::now()));
        let place = Place { lobby: self.clone(), number: number.into(), since: since.clone() };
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
        let (mut waiting, number) = (self.lobby.waiting.borrow_mut(), self.lobby.next_number());
        if let Some(push_out) = waiting.remove(&self.number.replace(number)) {
            waiting.insert(number, push_out);
        }
        self.since.set(clock::now());
    }

    pub fn leave(&self) {
        self.lobby.waiting.borrow_mut().remove(&self.number.get());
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
        let lobby = Lobby::new(2);
        let (served, oldest) = (lobby.enter(None), lobby.enter(None));
        served.0.leave();
        let (newer, newest) = (lobby.enter(None), lobby.enter(None));
        let overdue = [served.1, oldest.1, newer.1, newest.1].map(|it| it.now_or_never().is_some());
        assert_eq!(overdue, [false, true, false, false]);
    }
}
