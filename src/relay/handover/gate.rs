//! Keeps a worker's listeners from running while another process has their sockets.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};

/// It starts closed.
#[derive(Default)]
pub struct Gate {
    is_open: Cell<bool>,
    waiting: RefCell<Vec<Waker>>,
}

impl Gate {
    pub fn set_open(&self, is_open: bool) {
        self.is_open.set(is_open);
        self.waiting.take().into_iter().for_each(Waker::wake);
    }

    /// Polls `task` only while the gate is open.
    pub async fn guard(self: Rc<Self>, task: impl Future<Output = ()>) {
        let (mut task, mut place) = (pin!(task), None);
        poll_fn(|cx| {
            if self.is_open.get() {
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
