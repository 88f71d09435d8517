//! A session whose client has lost its connection, and may come back on another.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::time::Sleep;

use super::{CLIENT, Input, Session, describe, report_refusal};
use crate::model::{Moment, Reason, Transport};
use crate::relay::clock;
use crate::relay::directory::{Key, Mailbox};
use crate::relay::resume::{Return, SESSIONS, Welcome};
use crate::transport::{Arrival, Inflow, Link, LinkError, Queue};

pub struct Resumable {
    returns: Mailbox<Return>,
    /// That of the client's latest connection. An earlier one is an attempt that it has given up.
    serial: u32,
    /// The link of a client that has been welcomed back.
    coming: Option<oneshot::Receiver<Box<dyn Link + Send>>>,
}

/// Stands in for the client's link until its time is up.
struct Absent {
    deadline: Pin<Box<Sleep>>,
    /// The client is back, and its link is on its way from another task.
    is_returning: bool,
}

impl Session {
    pub fn answer_to(&mut self, key: Key, serial: u32) {
        let returns = SESSIONS.register(key);
        self.resumable = Some(Box::new(Resumable { returns, serial, coming: None }));
    }

    /// Lets go of the client's link, unless there would be no point in waiting for another. Only
    /// datagrams can be lost in between without harm.
    pub(super) fn await_client(&mut self, cx: &Context, now: Moment) -> bool {
        let Some(patience) = self.route.plan.rules.resume.filter(|_| self.can_resume()) else {
            return false;
        };
        let deadline = Box::pin(tokio::time::sleep_until(clock::instant(now + patience)));
        let is_returning = self.resumable.as_ref().is_some_and(|it| it.coming.is_some());
        self.replace_client(Box::new(Absent { deadline, is_returning }), cx);
        true
    }

    /// An error is why the session has to close.
    pub(super) fn poll_return(&mut self, cx: &mut Context, now: Moment) -> Result<(), Reason> {
        while let Some(request) = self.resumable.as_mut().and_then(|it| it.returns.poll_next(cx)) {
            self.take_back(*request, cx, now)?;
        }
        let Some(Resumable { coming, .. }) = self.resumable.as_deref_mut() else { return Ok(()) };
        if let Some(Poll::Ready(link)) = coming.as_mut().map(|link| link.poll_unpin(cx)) {
            *coming = None;
            if let Ok(mut link) = link {
                link.move_here();
                self.replace_client(link, cx);
                self.timers.heard(now);
            } else {
                self.await_client(cx, now);
            }
        }
        Ok(())
    }

    /// The old connection may not have been seen to break yet. It gives way all the same.
    #[cold]
    fn take_back(&mut self, request: Return, cx: &Context, now: Moment) -> Result<(), Reason> {
        let Return { client_info, listener, answer } = request;
        if !self.can_resume() || answer.is_closed() {
            return Ok(());
        }
        let serial = client_info.resume.serial;
        if self.resumable.as_ref().is_some_and(|it| serial < it.serial) {
            let _ = answer.send(Err(Reason::Superseded));
            return Ok(());
        }
        let info = describe(self.pipeline.info().id, &self.route, &listener, client_info);
        let resumed = match self.pipeline.readmit(&listener, &info, now) {
            Ok(client) => self.pipeline.resume(client, now),
            Err(reason) => {
                let _ = answer.send(Err(report_refusal(&self.route, &info, reason.into())));
                return Ok(());
            }
        };
        self.listener = listener;
        self.carry_capture_over();
        self.follow_trigger(now);
        self.report_connection();
        if let Err(reason) = resumed {
            let _ = answer.send(Err(reason.clone()));
            return Err(reason);
        }
        self.route.meter.resumed(self.pipeline.info(), self.pipeline.latest_server(), now);

        let (link, coming) = oneshot::channel();
        let largest_packet = self.shape().largest_from_client();
        let _ = answer.send(Ok(Welcome { largest_packet, claims: self.claims(), link }));
        if let Some(resumable) = &mut self.resumable {
            (resumable.serial, resumable.coming) = (serial, Some(coming));
        }
        self.await_client(cx, now);
        Ok(())
    }

    /// The client's datagrams take another of its connections now.
    #[cold]
    pub(super) fn change_transport(
        &mut self,
        transport: Transport,
        now: Moment,
    ) -> Result<(), Reason> {
        if transport == self.pipeline.info().transport {
            return Ok(());
        }
        let figures = self.sides[CLIENT].link.as_ref().and_then(|link| link.figures());
        self.pipeline.change_transport(transport, figures)?;
        self.carry_capture_over();
        self.report_connection();
        self.route.meter.moved(self.pipeline.info(), self.pipeline.latest_server(), now);
        Ok(())
    }

    fn can_resume(&self) -> bool {
        self.resumable.is_some() && self.pipeline.target().transport() == Transport::Udp
    }

    fn replace_client(&mut self, link: Box<dyn Link>, cx: &Context) {
        let client = &mut self.sides[CLIENT];
        (client.link, client.input, client.deaf) = (Some(link), Input::Open, false);
        cx.waker().wake_by_ref();
    }
}

impl Link for Absent {
    fn receive(&mut self, cx: &mut Context, _: &mut Vec<Arrival>) -> Result<Inflow, LinkError> {
        match self.deadline.as_mut().poll(cx) {
            Poll::Ready(()) => Err(LinkError::Violation(Reason::ClientError)),
            Poll::Pending => Ok(Inflow::Waiting),
        }
    }

    /// Unless the client is back, they would be stale by the time that it could take them.
    fn poll_send(&mut self, _: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>> {
        if self.is_returning && !queue.is_empty() {
            return Poll::Pending;
        }
        queue.trim(0, &Reason::ClientAway);
        Poll::Ready(Ok(()))
    }
}
