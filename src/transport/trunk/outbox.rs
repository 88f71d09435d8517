//! The frames that wait for a trunk's connection.

use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use crate::model::{Packet, PathFigures};
use crate::transport::tcp::KERNEL_BACKLOG;
use crate::transport::{Fault, Link, Queue};

#[derive(Clone, Default)]
pub struct Outbox(Arc<Mutex<Frames>>);

#[derive(Default)]
pub(super) struct Frames {
    queue: Queue,
    trunk: Option<Waker>,
    /// Sessions that have more to send. It waits in their own queues, where it can go stale.
    blocked: Vec<Waker>,
    pub ping_due: bool,
    /// A session has let go of its branch.
    pub has_endings: bool,
    pub figures: Option<PathFigures>,
}

impl Outbox {
    /// For a frame that goes however much is waiting.
    pub fn push(&self, frame: Packet) {
        self.lock().push(frame);
    }

    pub fn size(&self) -> usize {
        self.lock().queue.size()
    }

    /// Whether a session has let go of its branch since the last call.
    pub fn take_endings(&self) -> bool {
        std::mem::take(&mut self.lock().has_endings)
    }

    pub fn set_figures(&self, figures: Option<PathFigures>) {
        self.lock().figures = figures;
    }

    /// For the trunk's task, which is woken when there is more to send, or an ending.
    pub fn poll_send(&self, cx: &mut Context, link: &mut dyn Link) -> Poll<Result<(), Fault>> {
        let frames = &mut *self.lock();
        if std::mem::take(&mut frames.ping_due) {
            link.ping();
        }
        let sent = link.poll_send(cx, &mut frames.queue);
        frames.queue.settle();
        frames.trunk = Some(cx.waker().clone());
        if frames.has_endings {
            frames.wake_trunk();
        }
        if frames.has_room(true) || frames.has_room(false) {
            frames.blocked.drain(..).for_each(Waker::wake);
        }
        sent
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Frames> {
        self.0.lock().expect("no panic under this lock")
    }
}

impl Frames {
    /// Each kind has its own, so that a stream that is stuck keeps no datagram out.
    pub fn has_room(&self, reliable: bool) -> bool {
        self.queue.size_of(reliable) < KERNEL_BACKLOG
    }

    pub fn push(&mut self, frame: Packet) {
        self.queue.push(frame);
        self.wake_trunk();
    }

    pub fn wake_trunk(&mut self) {
        self.trunk.take().into_iter().for_each(Waker::wake);
    }

    pub fn wait_for_room(&mut self, cx: &Context) {
        if !self.blocked.iter().any(|known| known.will_wake(cx.waker())) {
            self.blocked.push(cx.waker().clone());
        }
    }
}
