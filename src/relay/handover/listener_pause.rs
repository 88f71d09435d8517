//! Keeps a worker's listeners from running while another process has their sockets.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};

/// It starts paused.
#[derive(Default)]
pub struct ListenerPause {
    is_running: Cell<bool>,
    waiting: RefCell<Vec<Waker>>,
}

impl ListenerPause {
    pub fn set_paused(&self, is_paused: bool) {
        self.is_running.set(!is_paused);
        self.waiting.take().into_iter().for_each(Waker::wake);
    }

    /// Polls `task` only while the listeners are not paused.
    pub async fn run_unless_paused(self: Rc<Self>, task: impl Future<Output = ()>) {
        let (mut task, mut place) = (pin!(task), None);
        poll_fn(|cx| {
            if self.is_running.get() {
                return task.as_mut().poll(cx);
            }
            // Its socket may wake the task for every datagram, and it is to be listed only once.
            let mut waiting = self.waiting.borrow_mut();
            if !place
                .and_then(|index| waiting.get(index))
                .is_some_and(|it: &Waker| it.will_wake(cx.waker()))
            {
                place = Some(waiting.len());
                waiting.push(cx.waker().clone());
            }
            Poll::Pending
        })
        .await;
    }
}
