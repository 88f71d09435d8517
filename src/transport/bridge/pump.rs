//! The end of a bridge that has the real link.

use std::future::poll_fn;
use std::os::unix::net::UnixStream;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Interval, MissedTickBehavior, interval, timeout};

use super::wire::{self, Frame, Wire};
use crate::model::{Arrival, Reason};
use crate::transport::{
    BATCH_BYTES, BATCH_PACKETS, CloseFrame, Link, LinkError, Queue, ReadStatus,
};

const STATS_INTERVAL: Duration = Duration::from_secs(1);
/// Once the session has gone, the peer may go this many intervals without taking a packet.
const MAX_STALLED_INTERVALS: u8 = 5;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

struct Pump {
    link: Box<dyn Link>,
    wire: Wire,
    queue: Queue,
    ticks: Interval,
    is_reading: bool,
    /// The link has not sent all that it was given. It may hold the rest itself, and not in `queue`.
    is_blocked: bool,
    /// What the session has asked for behind the packets in the queue.
    next: Option<Ending>,
    /// How many intervals in a row the link has taken nothing, since the session went.
    stalled: u8,
}

enum Ending {
    Half,
    Close(Reason, Option<CloseFrame>),
    /// The session has let go of the link without closing it.
    Drop,
}

/// Moves packets between `link` and the session at the other end of `socket`, until that is done
/// with the link.
pub async fn pump(link: Box<dyn Link>, socket: UnixStream) {
    let Ok(wire) = Wire::new(socket) else { return };
    Pump::new(link, wire, STATS_INTERVAL).run().await;
}

impl Pump {
    fn new(link: Box<dyn Link>, wire: Wire, period: Duration) -> Self {
        let (mut ticks, queue) = (interval(period), Queue::default());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            link,
            wire,
            queue,
            ticks,
            is_reading: true,
            is_blocked: false,
            next: None,
            stalled: 0,
        }
    }

    async fn run(mut self) {
        match poll_fn(|cx| self.poll_turn(cx)).await {
            Ending::Close(reason, frame) => {
                let closing = poll_fn(|cx| self.link.poll_close(cx, &reason, frame.as_ref()));
                let _ = timeout(CLOSE_TIMEOUT, closing).await;
            }
            _ => self.link.abort(),
        }
    }

    fn poll_turn(&mut self, cx: &mut Context) -> Poll<Ending> {
        let mut is_tick = false;
        while self.ticks.poll_tick(cx).is_ready() {
            is_tick = true;
        }
        // This frame is also a heartbeat: a failed write shows that the session has gone.
        if is_tick && self.wire.has_room() && (self.is_reading || self.is_blocked) {
            self.wire.push(&Frame::Figures(self.link.path_stats()));
        }
        let was_read = self.read_link(cx);
        if let Poll::Ready(Err(_)) = self.wire.poll_flush(cx) {
            self.wire.unsent.clear();
            self.stalled += u8::from(is_tick);
        }
        if !was_read && self.is_reading && self.wire.has_room() {
            cx.waker().wake_by_ref();
        }
        let is_wire_empty = self.read_wire(cx);
        self.is_blocked = !self.write_link(cx);
        if self.is_blocked {
            return if self.stalled > MAX_STALLED_INTERVALS {
                Poll::Ready(Ending::Drop)
            } else {
                Poll::Pending
            };
        }
        match self.next.take() {
            Some(Ending::Half) => self.link.half_close(),
            Some(ending) => return Poll::Ready(ending),
            None if is_wire_empty => return Poll::Pending,
            None => {}
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Returns false if the link is not going to wake the task.
    fn read_link(&mut self, cx: &mut Context) -> bool {
        if !self.is_reading || !self.wire.has_room() {
            return false;
        }
        let mut batch = Vec::new();
        let status = self.link.receive(cx, &mut batch);
        batch.into_iter().for_each(|arrival| self.wire.push(&Frame::Arrival(arrival)));
        let frame = match status {
            Ok(ReadStatus::Waiting) => return true,
            Ok(ReadStatus::More) => return false,
            Ok(ReadStatus::TransportChanged(transport)) => Frame::Moved(transport),
            Ok(ReadStatus::HalfClosed) => Frame::HalfClosed,
            Ok(ReadStatus::Closed(frame)) => Frame::closed(None, frame.as_ref()),
            Err(error) => Frame::Failed(error),
        };
        self.is_reading = matches!(frame, Frame::Moved(_) | Frame::Failed(LinkError::Bounced(..)));
        self.wire.push(&frame);
        false
    }

    /// Returns whether the socket has no more.
    fn read_wire(&mut self, cx: &mut Context) -> bool {
        while self.next.is_none()
            && self.queue.size() < BATCH_BYTES
            && self.queue.len() < BATCH_PACKETS
        {
            let Poll::Ready(frame) = self.wire.poll_frame(cx) else { return true };
            match frame {
                Some(Frame::Arrival(Arrival::Packet(packet))) => self.queue.push(packet),
                Some(Frame::AllowLoss(allowed)) => self.link.allow_loss(allowed),
                Some(Frame::Ping) => self.link.ping(),
                Some(Frame::Bounce(server, reason)) => self.link.report_bounce(server, &reason),
                Some(Frame::HalfClosed) => self.next = Some(Ending::Half),
                Some(Frame::Closed(Some(reason), frame)) => {
                    self.next = Some(Ending::Close(reason, frame.map(wire::close_frame)))
                }
                _ => self.next = Some(Ending::Drop),
            }
        }
        false
    }

    /// Returns whether nothing is left to send.
    fn write_link(&mut self, cx: &mut Context) -> bool {
        let sent = self.link.poll_send(cx, &mut self.queue);
        if let Poll::Ready(Err(_)) = sent {
            self.queue.trim(0, &Reason::SessionClosed);
            // Once all that the peer sent has been passed on, the session's own writes should fail.
            if !self.is_reading && self.wire.unsent.is_empty() {
                self.next.get_or_insert(Ending::Drop);
            }
        }
        if self.queue.settle().sent_packets > 0 {
            self.stalled = 0;
        }
        sent.is_ready()
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;
    use crate::model::{Framing, Packet};
    use crate::transport::Stream;
    use crate::transport::tcp::{TcpLink, tune};

    #[tokio::test]
    async fn it_ends_after_its_session_even_if_a_half_closed_peer_never_takes_the_last_packet() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = TcpSocket::new_v4().unwrap();
        peer.set_recv_buffer_size(4096).unwrap();
        let mut peer = peer.connect(listener.local_addr().unwrap()).await.unwrap();
        peer.shutdown().await.unwrap();
        let (socket, _) = listener.accept().await.unwrap();
        tune(&(&socket).into()).unwrap();
        let link = TcpLink::new(Stream::Plain(socket), Framing::Raw, BATCH_BYTES);

        let (ours, theirs) = UnixStream::pair().unwrap();
        let pump = Pump::new(Box::new(link), Wire::new(ours).unwrap(), Duration::from_millis(5));
        let session = async {
            let mut wire = Wire::new(theirs).unwrap();
            while !matches!(poll_fn(|cx| wire.poll_frame(cx)).await.unwrap(), Frame::HalfClosed) {}
            wire.push(&Frame::Arrival(Arrival::Packet(Packet::new(vec![0; 1 << 20]))));
            wire.push(&Frame::closed(Some(Reason::Idle), None));
            poll_fn(|cx| wire.poll_flush(cx)).await.unwrap();
        };
        let both = async { tokio::join!(pump.run(), session) };
        assert!(timeout(Duration::from_secs(60), both).await.is_ok());
    }
}
