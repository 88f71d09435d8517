//! Serves a multiplexed connection from `tollbridge.js`. `sockets` maps the page's sockets to
//! sessions, `admission` admits those sessions, and `forward` moves the frames. `room` adds the
//! sockets of a `lan` route. A `path` may carry the datagrams, and `signalling` opens a WebRTC one.

mod admission;
mod dns_refresh;
mod forward;
mod path;
mod room;
mod signalling;
mod sockets;

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use admission::MuxAdmission;
use forward::{MuxConnection, MuxEnd, MuxForwarder};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, OptionFuture};
use path::{DatagramPath, PathOffer};
use sockets::MuxSockets;

use super::accepted::ClientInfo;
use super::route::Route;
use super::{PendingConnections, clock};
use crate::model::{Direction, Reason, Transport};
use crate::session::CLOSE_TIMEOUT;
use crate::transport::Link;
use crate::transport::mux::{ChannelEnd, HEADER, MuxFrame, MuxOutbox, MuxVersion, ROOM_ENDS};
use crate::transport::rtc::MAX_OFFER;

/// How often a client is pinged while it waits for its first lane to be admitted. A page gives up on a
/// connection that is silent for 4 s.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Mux {
    version: MuxVersion,
    admission: Rc<MuxAdmission>,
    /// Completes if no session is admitted in time.
    expired: LocalBoxFuture<'static, ()>,
    pub largest_frame: usize,
}

impl Mux {
    pub fn new(
        version: MuxVersion,
        route: &Rc<Route>,
        client: ClientInfo,
        pending: &Rc<PendingConnections>,
    ) -> Box<Self> {
        let limits = &route.plan.rules.limits;
        let (outbox, (slot, expired)) = (MuxOutbox::new(version), pending.enter(limits.handshake));
        let admission = Rc::new(MuxAdmission::new(route, client, pending, slot, outbox));
        let header = HEADER + route.plan.rules.lan().map_or(0, |_| ROOM_ENDS);
        let offer = route.servers.first_on(Transport::Rtc).map_or(0, |_| MAX_OFFER);
        let largest_frame = header + limits.packet_size(Direction::FromClient, false).max(offer);
        Box::new(Self { version, admission, expired: expired.boxed_local(), largest_frame })
    }

    pub fn start(self: Box<Self>, mut link: Box<dyn Link + Send>) {
        link.allow_loss(true);
        tokio::task::spawn_local(self.run(MuxConnection::new(link)));
    }

    async fn run(mut self: Box<Self>, mut connection: MuxConnection) {
        // The first frame says what the connection is for, unless this version has only one use.
        let is_first_frame_due = self.version == MuxVersion::Two;
        let first = poll_fn(|cx| {
            self.check_deadline(cx)?;
            connection.poll_first_frame(cx)
        });
        let offer = match OptionFuture::from(is_first_frame_due.then_some(first)).await {
            None => Ok(None),
            // A data channel may lose any frame, so it can only be a path.
            Some(Ok(MuxFrame::Hello(resume))) if self.admission.transport() != Transport::Rtc => {
                self.admission.handle_hello(resume).map_err(MuxEnd::Refused)
            }
            Some(Ok(MuxFrame::Attach(credentials))) => {
                let refused = DatagramPath::attach(connection.link, &self.admission, credentials);
                let Err((link, reason)) = refused else { return };
                // A path has no stream to carry a `BYE`, so the reason goes in its close frame.
                return Box::pin(self.close(link, reason)).await;
            }
            Some(Ok(_)) => Err(self.refuse(Reason::ProtocolError)),
            Some(Err(end)) => Err(end),
        };
        let (link, end) = match offer {
            Ok(offer) => self.forward(connection, offer).await,
            Err(end) => (connection.link, end),
        };
        if let Some(reason) = end.reason() {
            if let Some(ban) = self.admission.ban() {
                self.admission.outbox.push_notice(MuxFrame::ban(&ban.note.reason, ban.ends));
            }
            self.admission.outbox.push(MuxFrame::bye(&reason));
            Box::pin(self.close(link, reason)).await;
        } else if let MuxEnd::HandedOver = end {
            // The outbox may have the end of a stream. With no `BYE`, the client then resumes.
            Box::pin(self.close(link, Reason::Shutdown)).await;
        }
    }

    async fn forward(
        &mut self,
        mut connection: MuxConnection,
        offer: Option<PathOffer>,
    ) -> (Box<dyn Link + Send>, MuxEnd) {
        // The first session may wait for the client to acknowledge `HELLO`. A send error fails that
        // wait.
        let send_hello = poll_fn(|cx| {
            self.admission.poll_hello_ack(cx, &mut *connection.link);
            let _ = self.admission.outbox.poll_send(cx, &mut *connection.link, None);
            Poll::Pending
        });
        // No frame is read meanwhile, so the client's own pings get no answer.
        let keep_alive = async {
            loop {
                tokio::time::sleep(KEEP_ALIVE_INTERVAL).await;
                self.admission.outbox.push_notice(MuxFrame::ping());
            }
        };
        let sockets = tokio::select! {
            biased;
            sockets = MuxSockets::new(self.admission.clone()) => sockets,
            never = send_hello => never,
            never = Box::pin(keep_alive) => never,
        };
        let mut forwarder = MuxForwarder::new(connection, offer, sockets, &self.admission);
        let end = poll_fn(|cx| {
            let turn = self.check_deadline(cx).and_then(|()| forwarder.poll_turn(cx));
            turn.err().map_or(Poll::Pending, Poll::Ready)
        });
        let end = end.await;
        self.admission.close();
        // The client's other sessions will follow one that has moved to a newer connection.
        let may_return = matches!(
            end,
            MuxEnd::Broken | MuxEnd::HandedOver | MuxEnd::Refused(Reason::Superseded)
        );
        let ending = if may_return { ChannelEnd::Broken } else { ChannelEnd::Closed };
        (forwarder.end(ending, end.reason().unwrap_or(Reason::ClientError)), end)
    }

    fn check_deadline(&mut self, cx: &mut Context) -> Result<(), MuxEnd> {
        if self.expired.poll_unpin(cx).is_ready() {
            return Err(self.refuse(Reason::HandshakeTimeout));
        }
        Ok(())
    }

    fn refuse(&self, reason: Reason) -> MuxEnd {
        MuxEnd::Refused(self.admission.refuse(reason.into()))
    }

    /// Sends what is left in the outbox, and closes the connection.
    async fn close(self: Box<Self>, mut link: Box<dyn Link + Send>, reason: Reason) {
        let closing = async {
            let _ = poll_fn(|cx| self.admission.outbox.poll_flush(cx, &mut *link)).await;
            poll_fn(|cx| link.poll_close(cx, &reason, None)).await;
        };
        tokio::select! {
            _ = clock::within(Some(CLOSE_TIMEOUT), closing) => {}
            // A connection that was never admitted may stay only while it has its pending slot.
            () = self.expired, if reason != Reason::HandshakeTimeout => {}
        }
    }
}
