//! A client's data channel as a link.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::time::{Sleep, sleep};

use super::channel::DataChannel;
use super::ice::IceCredentials;
use super::listener::{Inbound, Peer, Registration};
use super::sctp::UNSPLIT_MESSAGE;
use super::sdp::SdpOffer;
use crate::model::PathStats;
use crate::transport::{Arrival, BATCH_PACKETS, Link, LinkError, Queue, ReadResult, ReadStatus};

/// The link breaks if the client has answered no check for this long (RFC 7675).
const CONSENT_TIMEOUT: Duration = Duration::from_secs(30);
/// The checks also measure the round trip, which SCTP's delayed acknowledgements would overstate.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub struct RtcLink {
    registration: Registration,
    channel: DataChannel,
    /// Where the client's data last came from, or else its first confirmed address.
    peer: Option<Arc<Peer>>,
    confirmed_at: Instant,
    next_check: Instant,
    /// When the check that awaits its answer was sent.
    checked_at: Option<Instant>,
    rtt: Option<Duration>,
    timer: Pin<Box<Sleep>>,
    /// Once a read or a write has failed, every read does, as on a socket.
    is_broken: bool,
}

impl RtcLink {
    /// The client can send its checks from now on.
    pub fn new(offer: &SdpOffer, ice: IceCredentials) -> Self {
        Self {
            registration: Registration::new(ice),
            channel: DataChannel::new(offer),
            peer: None,
            confirmed_at: Instant::now(),
            next_check: Instant::now(),
            checked_at: None,
            rtt: None,
            timer: Box::pin(sleep(CONSENT_TIMEOUT)),
            is_broken: false,
        }
    }

    fn read_inbox(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        let (now, mut count) = (Instant::now(), 0);
        while count < BATCH_PACKETS
            && let Poll::Ready(Some(inbound)) = self.registration.inbox.poll_recv(cx)
        {
            self.handle(inbound, now, batch)?;
            count += 1;
        }
        let is_due = self.timer.poll_unpin(cx).is_ready();
        if is_due && now >= self.confirmed_at + CONSENT_TIMEOUT {
            return Err(LinkError::Broken);
        }
        if is_due {
            self.channel.handle_timeout(now)?;
        }
        if is_due || count > 0 {
            self.transmit(cx, now);
        }
        Ok(if count < BATCH_PACKETS { ReadStatus::Waiting } else { ReadStatus::More })
    }

    fn handle(
        &mut self,
        (from, inbound): (Arc<Peer>, Inbound),
        now: Instant,
        batch: &mut Vec<Arrival>,
    ) -> Result<(), LinkError> {
        match (inbound, &self.peer) {
            (Inbound::Dtls(datagram), Some(_)) => {
                if self.channel.handle_datagram(datagram, now, batch)? {
                    self.peer = Some(from);
                }
            }
            (Inbound::Confirmation, Some(peer)) if Arc::ptr_eq(peer, &from) => {
                self.confirmed_at = now;
                self.rtt = self.checked_at.take().map(|then| now - then).or(self.rtt);
            }
            (_, Some(_)) => {}
            (_, None) => {
                self.peer = Some(from);
                self.channel.connect(now)?;
            }
        }
        Ok(())
    }

    fn write_queue(&mut self, queue: &mut Queue, now: Instant) -> Result<(), LinkError> {
        while self.channel.sctp.has_room()?
            && let Some(packet) = queue.pop_sent()
        {
            self.channel.sctp.send(&packet.data, now)?;
        }
        Ok(())
    }

    /// Sends what is due, and sets the timer.
    fn transmit(&mut self, cx: &mut Context, now: Instant) {
        let mut due = self.confirmed_at + CONSENT_TIMEOUT;
        if let Some(peer) = &self.peer {
            self.channel.transmit(now, |datagram| peer.send(datagram));
            if now >= self.next_check {
                peer.send(&self.registration.ice().check(peer.address, now));
                (self.checked_at, self.next_check) = (Some(now), now + CHECK_INTERVAL);
            }
            due = due.min(self.next_check).min(self.channel.poll_timeout().unwrap_or(due));
        }
        // SCTP moves its deadlines with every packet. A timer that fires early costs less.
        if self.timer.is_elapsed() || due < self.timer.deadline().into_std() {
            self.timer.as_mut().reset(due.into());
        }
        if self.timer.poll_unpin(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}

impl Link for RtcLink {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        if self.is_broken {
            return Err(LinkError::Broken);
        }
        self.read_inbox(cx, batch).inspect_err(|_| self.is_broken = true)
    }

    /// An acknowledgement makes room, and wakes the task as any datagram does.
    fn poll_send(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>> {
        if queue.is_empty() {
            return Poll::Ready(Ok(()));
        }
        let now = Instant::now();
        self.write_queue(queue, now).inspect_err(|_| self.is_broken = true)?;
        self.transmit(cx, now);
        if queue.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn datagram_size(&self) -> Option<usize> {
        Some(UNSPLIT_MESSAGE)
    }

    fn path_stats(&self) -> Option<PathStats> {
        let records = self.channel.records();
        Some(PathStats {
            rtt: self.rtt?,
            rtt_deviation: None,
            least_rtt: None,
            segments_sent: records.sent,
            segments_resent: records.lost,
        })
    }
}

impl Drop for RtcLink {
    fn drop(&mut self) {
        if let Some(peer) = &self.peer {
            self.channel.close(Instant::now(), |datagram| peer.send(datagram));
        }
    }
}
