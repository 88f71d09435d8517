//! The outgoing frames of a mux, queued for its connection and for its datagram path.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::{Mutex, MutexGuard};

use super::{MuxFrame, MuxVersion, SocketId, fragments};
use crate::model::{Packet, PathStats};
use crate::transport::tcp::KERNEL_BACKLOG;
use crate::transport::{Link, LinkError, Queue};

#[derive(Clone)]
pub struct MuxOutbox(Arc<Mutex<OutboxState>>);

#[derive(Default)]
pub(super) struct OutboxState {
    /// Whether the client's version has `ERROR`, `BAN`, a `PING` that is no answer, and a lane in `OPENED`.
    takes_notices: bool,
    queue: Queue,
    path_queue: Queue,
    /// The most bytes in one of the path's datagrams, while the client has selected the path.
    datagram_size: Option<usize>,
    /// The number of the last frame that was split.
    last_split: u16,
    mux: Option<Waker>,
    /// Sessions that are waiting for room. Their packets stay in their own queues, where stale ones
    /// can be dropped.
    blocked: Vec<Waker>,
    /// How many of those, from the first, have yet to get any room.
    starved: usize,
    pub ping_due: bool,
    /// A session has closed its channel, or has moved.
    pub has_endings: bool,
    /// A session has moved to the process that has taken over in an upgrade.
    pub has_moved_sessions: bool,
    stats: Option<PathStats>,
    datagram_path_stats: Option<PathStats>,
}

impl MuxOutbox {
    pub fn new(version: MuxVersion) -> Self {
        let frames =
            OutboxState { takes_notices: version == MuxVersion::Two, ..OutboxState::default() };
        Self(Arc::new(Mutex::new(frames)))
    }

    /// Queues a frame, however full the queue is.
    pub fn push(&self, frame: Packet) {
        self.lock().push(frame);
    }

    /// Queues an `ERROR`, a `BAN` or a `PING` that is no answer, if the client's version has them.
    pub fn push_notice(&self, frame: Packet) {
        let frames = &mut *self.lock();
        if frames.takes_notices {
            frames.push(frame);
        }
    }

    /// Queues the `OPENED` of a socket in a lane. `new_lane` is set if the page asked for another.
    pub fn push_opened(&self, socket: SocketId, new_lane: Option<u8>) {
        let frames = &mut *self.lock();
        frames.push(MuxFrame::opened(socket, false, new_lane.filter(|_| frames.takes_notices)));
    }

    /// Queues datagrams for as long as there is room. It is for the mux itself, which sends next
    /// and so is not woken. Returns false if `next` may have more.
    pub fn fill(&self, mut next: impl FnMut() -> Option<Packet>) -> bool {
        let frames = &mut *self.lock();
        frames.mux = None;
        while frames.has_room(false) {
            let Some(frame) = next() else { return true };
            frames.push(frame);
        }
        false
    }

    pub fn has_room(&self, reliable: bool) -> bool {
        self.lock().has_room(reliable)
    }

    /// Answers a ping on the path, however congested that is, unless an answer is waiting already.
    pub fn answer_on_path(&self) {
        let (queue, answer) = (&mut self.lock().path_queue, Packet::new(MuxFrame::ping().data));
        if !queue.iter().any(|waiting| *waiting == answer) {
            queue.push(answer);
        }
    }

    /// The size of the queue for the main connection.
    pub fn size(&self) -> usize {
        self.lock().queue.size()
    }

    pub fn has_moved_sessions(&self) -> bool {
        self.lock().has_moved_sessions
    }

    /// Whether a session has closed its channel, or has moved, since the last call.
    pub fn take_endings(&self) -> bool {
        std::mem::take(&mut self.lock().has_endings)
    }

    /// Takes the measurements of the mux's connection, and of the path if that is selected.
    pub fn sample(&self, link: &dyn Link, path: Option<&dyn Link>) {
        let frames = &mut *self.lock();
        (frames.stats, frames.datagram_path_stats) =
            (link.path_stats(), path.and_then(Link::path_stats));
        frames.datagram_size = path.and_then(Link::datagram_size);
    }

    /// Moves the frames that are queued for the path to the main connection.
    pub fn leave_path(&self) {
        let frames = &mut *self.lock();
        frames.datagram_size = None;
        while let Some(frame) = frames.path_queue.pop_sent() {
            frames.queue.push(frame);
        }
    }

    /// Sends both queues. The calling task is woken when there is more to send, or a channel
    /// closes.
    pub fn poll_send(
        &self,
        cx: &mut Context,
        link: &mut dyn Link,
        path: Option<&mut dyn Link>,
    ) -> Poll<Result<(), LinkError>> {
        let frames = &mut *self.lock();
        if let Some(path) = path {
            // The next read from the path reports the error too.
            if let Poll::Ready(Err(_)) = path.poll_send(cx, &mut frames.path_queue) {
                cx.waker().wake_by_ref();
            }
            frames.path_queue.settle();
        }
        if std::mem::take(&mut frames.ping_due) {
            link.ping();
        }
        let sent = link.poll_send(cx, &mut frames.queue);
        frames.queue.settle();
        frames.mux = Some(cx.waker().clone());
        if frames.has_endings {
            frames.wake_mux();
        }
        if frames.has_room(true) || frames.has_room(false) {
            frames.starved = 0;
            frames.blocked.drain(..).for_each(Waker::wake);
        }
        sent
    }

    /// Sends the main queue of a mux that is closing, and so no longer looks at its sessions.
    pub fn poll_flush(&self, cx: &mut Context, link: &mut dyn Link) -> Poll<Result<(), LinkError>> {
        self.take_endings();
        self.poll_send(cx, link, None)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, OutboxState> {
        self.0.lock()
    }
}

impl OutboxState {
    /// Reliable and unreliable frames have separate limits, so a stalled stream does not block
    /// datagrams.
    pub fn has_room(&self, reliable: bool) -> bool {
        let queue = if self.takes_path(reliable) { &self.path_queue } else { &self.queue };
        queue.size_of(reliable) < KERNEL_BACKLOG
    }

    /// The measurements of the connection that carries frames of this kind.
    pub fn path_stats(&self, reliable: bool) -> Option<PathStats> {
        if self.takes_path(reliable) { self.datagram_path_stats } else { self.stats }
    }

    pub fn push(&mut self, frame: Packet) {
        match self.datagram_size.filter(|_| !frame.reliable) {
            None => self.queue.push(frame),
            Some(size) if frame.data.len() <= size => self.path_queue.push(frame),
            Some(size) => {
                self.last_split = self.last_split.wrapping_add(1);
                let parts = fragments::split(&frame.data, self.last_split, size);
                parts.for_each(|part| self.path_queue.push(part));
            }
        }
        self.wake_mux();
    }

    pub fn wake_mux(&mut self) {
        self.mux.take().into_iter().for_each(Waker::wake);
    }

    /// A session that has just had its turn is woken after those that have not.
    pub fn wait_for_room(&mut self, cx: &Context, had_turn: bool) {
        if !self.blocked.iter().any(|known| known.will_wake(cx.waker())) {
            let place = if had_turn { self.blocked.len() } else { self.starved };
            self.blocked.insert(place, cx.waker().clone());
            self.starved += usize::from(!had_turn);
        }
    }

    fn takes_path(&self, reliable: bool) -> bool {
        !reliable && self.datagram_size.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::task::Wake;

    use super::*;
    use crate::transport::{Arrival, ReadResult, ReadStatus};

    struct Session;

    impl Wake for Session {
        fn wake(self: Arc<Self>) {}
    }

    struct StalledLink;

    impl Link for StalledLink {
        fn receive(&mut self, _: &mut Context, _: &mut Vec<Arrival>) -> ReadResult {
            Ok(ReadStatus::Waiting)
        }

        fn poll_send(&mut self, _: &mut Context, _: &mut Queue) -> Poll<Result<(), LinkError>> {
            Poll::Pending
        }
    }

    #[test]
    fn a_closing_mux_sleeps_while_its_client_does_not_read() {
        let outbox = MuxOutbox::new(MuxVersion::Two);
        outbox.lock().has_endings = true;
        assert!(
            outbox
                .poll_flush(&mut Context::from_waker(Waker::noop()), &mut StalledLink)
                .is_pending()
        );
        assert!(outbox.lock().mux.is_some(), "it has woken itself");
    }

    #[test]
    fn sessions_that_got_no_room_are_next_in_their_order() {
        let mut outbox = OutboxState::default();
        let wakers = [(); 3].map(|()| Waker::from(Arc::new(Session)));
        for (waker, had_turn) in wakers.iter().zip([true, false, false]) {
            outbox.wait_for_room(&Context::from_waker(waker), had_turn);
        }
        let place = |waker: &Waker| outbox.blocked.iter().position(|it| it.will_wake(waker));
        assert_eq!(wakers.each_ref().map(place), [Some(2), Some(0), Some(1)]);
    }
}
