//! A connection from `tollbridge.js`, from its first frame to its last. `sockets` sorts what comes
//! to the sessions, and `entrance` has those admitted.

mod entrance;
mod sockets;

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use entrance::Entrance;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use sockets::Sockets;

use super::brief::Route;
use super::guest::Caller;
use super::session::{FAREWELL, SAMPLE_INTERVAL};
use super::{Lobby, clock};
use crate::config::Listener;
use crate::model::{Moment, Reason};
use crate::transport::trunk::{Ending, Frame, HEADER, Outbox};
use crate::transport::{Arrival, Fault, Inflow, Link};

/// While so much waits for the client, it is not read: each of its frames may call for an answer.
const BACKLOG: usize = 256 << 10;

pub struct Trunk {
    entrance: Rc<Entrance>,
    outbox: Outbox,
    /// Ends if no session is admitted in time.
    overdue: LocalBoxFuture<'static, ()>,
    sample_at: Moment,
    largest_frame: usize,
    batch: Vec<Arrival>,
}

/// Why a trunk ends.
enum End {
    /// The client has said so.
    Left,
    Broken,
    Refused(Reason),
}

impl Trunk {
    pub fn new(
        route: &Rc<Route>,
        listener: &Listener,
        caller: Caller,
        lobby: &Rc<Lobby>,
    ) -> Box<Self> {
        let limits = &route.plan.rules.limits;
        let (outbox, (place, overdue)) = (Outbox::default(), lobby.enter(limits.handshake));
        Box::new(Self {
            entrance: Entrance::new(route, listener, caller, place, &outbox),
            outbox,
            overdue: overdue.boxed_local(),
            sample_at: Moment::START,
            largest_frame: HEADER + limits.packet_size(true),
            batch: Vec::new(),
        })
    }

    pub fn largest_frame(&self) -> usize {
        self.largest_frame
    }

    pub fn start(self: Box<Self>, link: Box<dyn Link>) {
        tokio::task::spawn_local(self.run(link));
    }

    async fn run(mut self: Box<Self>, mut link: Box<dyn Link>) {
        link.allow_loss(true);
        let mut sockets = Sockets::new(&self.entrance, &self.outbox).await;
        let end = poll_fn(|cx| match self.take_turn(&mut *link, &mut sockets, cx) {
            Ok(()) => Poll::Pending,
            Err(end) => Poll::Ready(end),
        });
        let reason = match end.await {
            End::Broken => return,
            End::Left => Reason::ClientClosed,
            End::Refused(reason) => reason,
        };
        // The client's other sessions will follow the one that has moved to a newer connection.
        sockets.end(if reason == Reason::Superseded { Ending::Broken } else { Ending::Closed });
        self.outbox.push(Frame::bye(&reason));
        let farewell = async {
            let _ = poll_fn(|cx| self.outbox.poll_send(cx, &mut *link)).await;
            poll_fn(|cx| link.poll_close(cx, &reason, None)).await;
        };
        tokio::select! {
            _ = clock::within(Some(FAREWELL), farewell) => {}
            // One that was never admitted holds no more than its place in the lobby.
            () = self.overdue, if reason != Reason::HandshakeTimeout => {}
        }
    }

    fn take_turn(
        &mut self,
        link: &mut dyn Link,
        sockets: &mut Sockets,
        cx: &mut Context,
    ) -> Result<(), End> {
        let now = clock::now();
        if self.overdue.poll_unpin(cx).is_ready() {
            return Err(End::Refused(self.entrance.refuse(Reason::HandshakeTimeout.into())));
        }
        if self.outbox.take_endings() {
            sockets.reap().map_err(End::Refused)?;
        }
        if now >= self.sample_at {
            self.sample_at = now + SAMPLE_INTERVAL;
            self.outbox.set_figures(link.figures());
        }
        let held_back = self.outbox.size() >= BACKLOG;
        if !held_back {
            self.take_in(link, sockets, cx, now)?;
        }
        sockets.poll_look_ups(cx);
        match self.outbox.poll_send(cx, link) {
            // A link that cannot send says so on the next read too, after any last word.
            Poll::Ready(Err(_)) if held_back => return Err(End::Broken),
            Poll::Ready(Err(_)) => cx.waker().wake_by_ref(),
            _ if held_back && self.outbox.size() < BACKLOG => cx.waker().wake_by_ref(),
            _ => {}
        }
        Ok(())
    }

    fn take_in(
        &mut self,
        link: &mut dyn Link,
        sockets: &mut Sockets,
        cx: &mut Context,
        now: Moment,
    ) -> Result<(), End> {
        let flow = link.receive(cx, &mut self.batch);
        if !self.batch.is_empty() {
            sockets.show_life();
        }
        for arrival in self.batch.drain(..) {
            let bytes = match arrival {
                Arrival::Packet(packet) => packet.data,
                // It may have been part of a stream.
                Arrival::Skipped(Reason::Oversized) => return Err(End::Refused(Reason::Oversized)),
                Arrival::Skipped(_) | Arrival::SignOfLife => continue,
            };
            match Frame::parse(bytes).ok_or(End::Refused(Reason::ProtocolError))? {
                Frame::Data(socket, data) => sockets.deliver(socket, data),
                Frame::Open(socket, request) => sockets.open(socket, request, now),
                Frame::Close(socket) => sockets.close(socket),
                Frame::Ping => self.outbox.push(Frame::ping()),
                Frame::Bye => return Err(End::Left),
                Frame::Unknown => {}
            }
        }
        match flow {
            Ok(Inflow::Waiting) => {}
            Ok(Inflow::More) => cx.waker().wake_by_ref(),
            Ok(Inflow::Closed(_) | Inflow::HalfClosed) => return Err(End::Left),
            Err(Fault::Violation(reason)) => return Err(End::Refused(reason)),
            Err(Fault::Broken | Fault::Bounced(_)) => return Err(End::Broken),
        }
        Ok(())
    }
}
