//! Moves a session to the process that takes over in an upgrade.
//!
//! The driver sends its state and its sockets, and then touches neither until it hears the outcome.
//! So if the new process fails, the session goes on here as if nothing had happened.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::mpsc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

use super::Driver;
use super::input::Pause;
use super::reporter::{Reporter, SavedReporter};
use super::upstream::{SavedUpstream, Upstream};
use crate::model::Reason;
use crate::net::Listener;
use crate::pipeline::{Pipeline, SavedPipeline};
use crate::registry::Message;
use crate::relay::directory::Key;
use crate::relay::handover::{SessionOutcome, Transfer, WorkerHandover};
use crate::relay::resume::ResumeState;
use crate::relay::route::Route;
use crate::relay::{clock, room};
use crate::session::{SavedSession, Session};
use crate::transport::saved::{SavedLink, SavedSockets};
use crate::transport::udp::UdpLink;
use crate::transport::udp_listener::UdpListener;
use crate::transport::{Link, bridge};

#[derive(Serialize, Deserialize)]
pub struct SavedDriver {
    pub listener: Listener,
    pub pipeline: SavedPipeline,
    session: SavedSession,
    reporter: SavedReporter,
    upstream: SavedUpstream,
    /// By side.
    links: [Option<SavedLink>; 2],
    /// The key, and the number of the client's latest connection.
    resume: Option<(Key, u32)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pause: Option<Box<Pause>>,
}

pub enum HandoverState {
    /// The session moves at the end of this turn. Whoever has asked waits for the receipt's drop.
    Due { _receipt: Option<mpsc::Sender<()>> },
    Sent {
        handover: WorkerHandover,
        outcome: LocalBoxFuture<'static, SessionOutcome>,
        /// By side, this process's end of the bridge for a link that has to stay.
        bridges: [Option<UnixStream>; 2],
    },
}

#[derive(Debug, derive_more::From)]
pub enum RestoreError {
    /// The new config does not admit the session.
    Refused(Reason),
    Failed(io::Error),
}

impl Driver {
    /// A session that has yet to start moves once it does.
    pub(super) fn request_handover(&mut self, receipt: Option<mpsc::Sender<()>>) {
        if self.session.has_started() {
            self.handover = Some(Box::new(HandoverState::Due { _receipt: receipt }));
        }
    }

    /// A session that is closing stays, and finishes doing so.
    #[cold]
    pub(super) fn begin_handover(&mut self, cx: &mut Context) {
        let _due = self.handover.take();
        let Some(handover) = WorkerHandover::current().filter(|_| self.session.can_be_saved())
        else {
            return;
        };
        match self.send_to(&handover) {
            Ok(bridges) => {
                let outcome = handover.outcome_of(self.pipeline().info().id).boxed_local();
                self.mailbox.set_handing_over(true);
                self.handover = Some(Box::new(HandoverState::Sent { handover, outcome, bridges }));
                cx.waker().wake_by_ref();
            }
            Err(error) => handover.fail(error),
        }
    }

    fn send_to(&mut self, handover: &WorkerHandover) -> io::Result<[Option<UnixStream>; 2]> {
        let (reporter, pipeline) = self.session.observer_mut();
        let (reporter, pipeline) = (
            reporter.save(pipeline),
            pipeline.save().map_err(|it| io::Error::other(it.to_string()))?,
        );
        let (mut links, mut sockets, mut bridges) =
            ([None, None], [Vec::new(), Vec::new()], [None, None]);
        for (side, link) in [&self.client, &self.upstream.link].into_iter().enumerate() {
            let Some(link) = link else { continue };
            links[side] = link.save(&mut sockets[side]);
            if links[side].is_none() {
                (links[side], bridges[side]) =
                    (Some(SavedLink::Bridge(Default::default())), Some(UnixStream::pair()?));
            }
        }
        for (sockets, bridge) in sockets.iter_mut().zip(&bridges) {
            sockets.extend(bridge.iter().map(|(_, theirs)| theirs.as_fd()));
        }
        let saved = SavedDriver {
            listener: self.listener.clone(),
            pipeline,
            session: self.session.save(),
            reporter,
            upstream: self.upstream.save(),
            links,
            resume: self.resume.as_ref().map(|it| (it.entry.key(), it.serial)),
            pause: self.pause.clone(),
        };
        handover.send(Transfer::Session(Box::new(saved)), &sockets.concat())?;
        Ok(bridges.map(|bridge| bridge.map(|(ours, _)| ours)))
    }

    /// Gives whether the session has left this process.
    #[cold]
    pub(super) fn poll_handover(&mut self, cx: &mut Context) -> Poll<bool> {
        let Some(HandoverState::Sent { outcome, .. }) = self.handover.as_deref_mut() else {
            return Poll::Ready(false);
        };
        let outcome = ready!(outcome.poll_unpin(cx));
        self.mailbox.set_handing_over(false);
        let Some(HandoverState::Sent { handover, bridges, .. }) =
            self.handover.take().map(|it| *it)
        else {
            return Poll::Ready(false);
        };
        match &outcome {
            SessionOutcome::Stays => {}
            SessionOutcome::Refused(reason) => self.refuse(reason.clone()),
            SessionOutcome::Moved => self.leave(&handover, bridges, cx),
        }
        Poll::Ready(outcome == SessionOutcome::Moved)
    }

    /// Keeps the session out of this process's closed sessions.
    pub fn note_handed_over(&mut self) {
        self.session.observer_mut().0.registration.note_handed_over();
    }

    /// No hook runs, and no peer is told anything.
    fn leave(&mut self, handover: &WorkerHandover, bridges: [Option<UnixStream>; 2], cx: &Context) {
        let (id, can_resume) = (self.pipeline().info().id, self.session.can_resume());
        for (message, receipt) in self.mailbox.receive(cx.waker()) {
            if let Message::Command(command) = message
                && handover.send(Transfer::Command(id, command), &[]).is_ok()
            {
                receipt.map(|receipt| receipt.send(()));
            }
        }
        self.note_handed_over();
        for (link, bridge) in
            [self.client.take(), self.upstream.link.take()].into_iter().zip(bridges)
        {
            if let Some((mut link, bridge)) = link.zip(bridge) {
                link.note_handed_over(can_resume);
                handover.spawn_bridge(bridge::pump(link, bridge));
            }
        }
    }

    /// The driver then has to be [spawned](Self::spawn). `port` is that of a UDP client's listener.
    pub fn restore(
        saved: SavedDriver,
        mut sockets: SavedSockets,
        route: &Rc<Route>,
        port: Option<&Rc<UdpListener>>,
    ) -> Result<Box<Self>, RestoreError> {
        let SavedDriver {
            listener,
            pipeline,
            session,
            reporter,
            upstream,
            links: [client, server],
            resume,
            pause,
        } = saved;
        let (now, rules) = (clock::now(), route.plan.rules.clone());
        let listener = route.servers.listener_like(&listener).ok_or(Reason::RouteChanged)?.clone();
        let pipeline = Pipeline::restore(rules, &route.programs, &listener, pipeline, now)?;
        let client = match client {
            Some(SavedLink::UdpClient(saved)) => Some(Box::new(
                port.and_then(|it| it.restore_client(saved)).ok_or(Reason::Superseded)?,
            ) as Box<dyn Link>),
            other => other.map(|link| link.restore(&mut sockets)).transpose()?,
        };
        let upstream =
            Upstream::restore(route, &listener, &pipeline, upstream, |identity| match server {
                Some(SavedLink::Room { sockets: saved, addresses }) => {
                    let restore =
                        |(port, saved)| Ok((port, UdpLink::restore(saved, sockets.take()?)?));
                    let links = saved.into_iter().map(restore).collect::<io::Result<_>>()?;
                    let from = pipeline.info().room.get().ok_or(Reason::RoomMissing)?;
                    Ok::<_, RestoreError>(Some(room::rejoin(
                        route, from, identity, links, addresses,
                    )?))
                }
                other => Ok(other.map(|link| link.restore(&mut sockets)).transpose()?),
            })?;
        let reporter = Reporter::restore(route, &pipeline, reporter, now);
        let mut driver =
            Self::of(Session::restore(pipeline, reporter, session, now), upstream, listener);
        driver.resume =
            resume.map(|(key, serial)| ResumeState::register(key, serial, &driver.mailbox));
        (driver.client, driver.pause) = (client, pause);
        Ok(driver)
    }
}
