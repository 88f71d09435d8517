//! What the driver does with the messages that other tasks and threads send its session.

use std::rc::Rc;
use std::task::Context;

use super::{Driver, report_refusal};
use crate::model::{Moment, Reason};
use crate::registry::{Command, Message, ResumeRequest, Resumed};
use crate::session::{CLIENT, LinkEvent};
use crate::transport::Link;

impl Driver {
    pub(super) fn read_mail(&mut self, cx: &mut Context, now: Moment) {
        for (message, receipt) in self.mailbox.receive(cx.waker()) {
            match message {
                Message::Command(command) => self.session.handle_command(command, now),
                Message::Watch(inbox) => self.session.observer_mut().0.registration.watch(inbox),
                Message::HandOver(receipt) => self.request_handover(receipt),
                Message::Reload => self.reload(now),
                Message::Resume(request) => self.resume(request, cx, now),
                Message::Attach(attempt, link) => self.attach(attempt, link, now),
            }
            receipt.map(|receipt| receipt.send(()));
        }
    }

    #[cold]
    fn reload(&mut self, now: Moment) {
        let (route, listener) = match self.upstream.route.latest(&self.listener) {
            Ok((route, _)) if Rc::ptr_eq(&route, &self.upstream.route) => return,
            Ok(latest) => latest,
            Err(reason) => return self.session.handle_command(Command::Close(reason), now),
        };
        self.session.handle_reload(route.plan.rules.clone(), &route.programs, &listener, now);
        if self.session.close_reason().is_none() {
            let (reporter, pipeline) = self.session.observer_mut();
            reporter.reload(&route, pipeline);
            self.upstream.reload(route, &listener);
            self.listener = listener;
        }
    }

    /// A request that gets no reply leads to a new session.
    #[cold]
    fn resume(&mut self, request: Box<ResumeRequest>, cx: &mut Context, now: Moment) {
        if let Some(state) = self.resume.as_mut().filter(|_| !self.session.has_started()) {
            return state.early = Some(request);
        }
        let ResumeRequest { mut client, listener, serial, reply } = *request;
        let largest_packet = self.largest_packet();
        let is_wanted = self.session.can_resume() && !reply.is_closed();
        let Some(state) = self.resume.as_mut().filter(|_| is_wanted) else { return };
        if serial < state.serial {
            return drop(reply.send(Err(Reason::Superseded)));
        }
        client.id = self.session.pipeline().info().id;
        let outcome = self.session.handle_resume(&listener, client.clone(), now).map(|()| {
            (state.serial, state.attempt) = (serial, state.attempt.wrapping_add(1));
            let info = self.session.pipeline().info();
            let (claims, room) = (info.claims.get().cloned(), info.room.get());
            Resumed { attempt: state.attempt, largest_packet, claims, room }
        });
        match &outcome {
            Ok(_) => {
                self.listener = listener;
                let (reporter, pipeline) = self.session.observer_mut();
                reporter.resumed(pipeline, now);
            }
            Err(_) if self.session.close_reason().is_some() => {}
            Err(reason) => {
                drop(report_refusal(&self.upstream.route, &client, reason.clone().into()))
            }
        }
        // The old link has to be gone before the new one can come.
        self.handle_events(cx, now);
        let _ = reply.send(outcome);
    }

    #[cold]
    fn attach(&mut self, attempt: u32, link: Option<Box<dyn Link + Send>>, now: Moment) {
        if self.resume.as_ref().is_none_or(|it| it.attempt != attempt) {
            return;
        }
        let Some(mut link) = link else {
            return self.session.handle_link(CLIENT, LinkEvent::Broken, now);
        };
        link.move_to_current_thread();
        self.client = Some(link);
        self.session.handle_link(CLIENT, LinkEvent::Connected, now);
    }
}
