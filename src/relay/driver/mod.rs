//! Runs one [`Session`] on real links and the real clock, as one task on one worker.
//!
//! Each turn hands the session what has come from its mailbox, its two links and its timer, and then
//! does what the session asks. The driver adds only what needs real links or a real worker:
//! failover, the pause after long scripts, the choice of receive buffer, and the hand-over.

mod admission;
mod handover;
mod input;
mod mail;
mod reporter;
mod server_watch;
mod upstream;

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

pub use admission::{admit, report_refusal};
use handover::HandoverState;
pub use handover::{RestoreError, SavedDriver};
use input::{BATCH, Pause};
use reporter::Reporter;
pub use reporter::SAMPLE_INTERVAL;
use upstream::Upstream;

use super::directory::Key;
use super::handover::WorkerHandover;
use super::resume::ResumeState;
use super::route::Route;
use super::timer::Timer;
use super::{clock, coalesce};
use crate::metrics::contain_panic;
use crate::model::{Direction, Moment, Reason};
use crate::net::Listener;
use crate::pipeline::{Pipeline, Target};
use crate::registry::{Command, Mailbox, Message};
use crate::session::{CLIENT, Event, LinkEvent, SERVER, Session, Written};
use crate::transport::upstream_request::UpstreamResponse;
use crate::transport::{CloseFrame, Link, LinkError, prefix};

type LiveSession = Session<Reporter>;

pub struct Driver {
    session: LiveSession,
    mailbox: Arc<Mailbox>,
    client: Option<Box<dyn Link>>,
    upstream: Upstream,
    /// It is only ever moved earlier, so most turns leave it alone.
    timer: Timer,
    listener: Listener,
    /// Only if the client came with a resume key.
    resume: Option<Box<ResumeState>>,
    /// What a WebSocket peer said as it left, for a WebSocket on the other side.
    peer_close_frame: Option<Box<CloseFrame>>,
    /// Only after its scripts have run long.
    pause: Option<Box<Pause>>,
    /// Only during an upgrade.
    handover: Option<Box<HandoverState>>,
}

impl Driver {
    /// It then has to be [started](Self::start) or [refused](Self::refuse), or its scripts never
    /// hear of its end.
    fn new(route: &Rc<Route>, listener: Listener, pipeline: Pipeline, now: Moment) -> Box<Self> {
        let upstream = Upstream::new(route, &pipeline);
        if route.is_replaced() {
            pipeline.mailbox().send(Message::Reload);
        }
        let reporter = Reporter::new(route, &pipeline, now);
        Self::of(Session::new(pipeline, reporter, now), upstream, listener)
    }

    fn of(session: LiveSession, upstream: Upstream, listener: Listener) -> Box<Self> {
        Box::new(Self {
            mailbox: session.pipeline().mailbox().clone(),
            session,
            client: None,
            upstream,
            timer: Timer::default(),
            listener,
            resume: None,
            peer_close_frame: None,
            pause: None,
            handover: None,
        })
    }

    pub fn pipeline(&self) -> &Pipeline {
        self.session.pipeline()
    }

    /// The most bytes in a packet that the client's link has to take in.
    pub fn largest_packet(&self) -> usize {
        let prefix = if self.pipeline().is_prefixed() { prefix::LENGTH } else { 0 };
        self.pipeline().transports().packet_size[CLIENT as usize] + prefix
    }

    /// Whether the session is a stream, or a script may yet make it one.
    pub fn may_be_stream(&self) -> bool {
        let pipeline = self.pipeline();
        let is_undecided = matches!(pipeline.target(), Target::Undecided(_));
        !pipeline.transports().lossy || (is_undecided && pipeline.rules().allows_tcp)
    }

    pub fn allow_resume(&mut self, key: Key, serial: u32) {
        self.session.allow_resume();
        self.resume = Some(ResumeState::register(key, serial, &self.mailbox));
    }

    /// Reaches the server before a stream client is answered: the server may speak first, and if
    /// it is down the client can still be refused. Whether a WebSocket or WebTransport server
    /// accepts or denies the request, its `response` is for the client.
    pub async fn connect(&mut self, response: &mut Option<UpstreamResponse>) -> Result<(), Reason> {
        poll_fn(|cx| {
            let now = clock::now();
            self.read_mail(cx, now);
            self.handle_events(cx, now);
            self.upstream.poll_dial(&mut self.session, Some(response), cx, now);
            match self.session.close_reason() {
                Some(reason) => Poll::Ready(Err(reason.clone())),
                None if self.upstream.is_dialling() && !self.pipeline().is_waiting() => {
                    Poll::Pending
                }
                None => Poll::Ready(Ok(())),
            }
        })
        .await
    }

    /// Turns away a client that was admitted but never started.
    pub fn refuse(&mut self, reason: Reason) {
        self.session.handle_command(Command::Close(reason), clock::now());
    }

    /// Relays in a task of its own, which holds none of the handshake's memory.
    pub fn start(mut self: Box<Self>, client: Box<dyn Link>) {
        let (now, (reporter, pipeline)) = (clock::now(), self.session.observer_mut());
        reporter.opened(pipeline, now);
        self.client = Some(client);
        if let Some(request) = self.resume.as_mut().and_then(|it| it.early.take()) {
            self.mailbox.send(Message::Resume(request));
        }
        self.spawn(true, now);
    }

    /// Runs a session that has its links. Unless it `is_new`, it is from an earlier process.
    pub fn spawn(mut self: Box<Self>, mut is_new: bool, now: Moment) {
        self.mailbox.change_task();
        self.update_player_status(now);
        if WorkerHandover::current().is_some() {
            self.mailbox.send(Message::HandOver(None));
        }
        tokio::task::spawn_local(poll_fn(move |cx| self.poll(std::mem::take(&mut is_new), cx)));
    }

    /// A panic closes the session, and a second one abandons it.
    fn poll(&mut self, is_new: bool, cx: &mut Context) -> Poll<()> {
        coalesce::note_turn();
        let now = clock::now();
        let turn = contain_panic(|| {
            if self.handover.is_some() && ready!(self.poll_handover(cx)) {
                return Poll::Ready(());
            }
            if is_new {
                self.session.handle_link(CLIENT, LinkEvent::Connected, now);
            }
            self.take_turn(cx, now);
            self.set_timer(cx, now);
            if self.handover.is_some() {
                self.begin_handover(cx);
            }
            self.poll_close(cx)
        });
        turn.unwrap_or_else(|| {
            BATCH.with_borrow_mut(Vec::clear);
            if self.session.close_reason().is_some() {
                return Poll::Ready(());
            }
            self.refuse(Reason::InternalError);
            cx.waker().wake_by_ref();
            Poll::Pending
        })
    }

    /// Moves one batch each way. If there is more, it waits behind the worker's other sessions.
    fn take_turn(&mut self, cx: &mut Context, now: Moment) {
        self.read_mail(cx, now);
        if self.session.observer().is_sample_due(now) {
            self.sample(now);
        }
        // Both sides are read before either is written, since a script may answer a packet's
        // sender. They are read before the timers too, or a stall would look like silence.
        let was_read = self.receive(cx, now);
        if now >= self.session.poll_timeout() {
            self.session.handle_timeout(now);
        }
        self.upstream.poll(&mut self.session, cx, now);
        for side in [SERVER, CLIENT] {
            self.send(side, cx, now);
        }
        self.handle_events(cx, now);
        let is_unread = |side: Direction| !was_read[side as usize] && self.session.wants_read(side);
        if is_unread(CLIENT) || is_unread(SERVER) {
            cx.waker().wake_by_ref();
        }
    }

    fn send(&mut self, side: Direction, cx: &mut Context, now: Moment) {
        let is_lossy = self.pipeline().transports().lossy;
        let is_prefixed = side == CLIENT && self.pipeline().is_prefixed();
        let link = if side == CLIENT { &mut self.client } else { &mut self.upstream.link };
        let mut failure = None;
        self.session.send(side, now, |queue| {
            let Some(link) = link else { return Written::Blocked };
            if is_prefixed {
                queue.add_prefixes();
            }
            link.allow_loss(is_lossy);
            match link.poll_send(cx, queue) {
                Poll::Ready(Ok(())) => Written::All,
                Poll::Pending => Written::Blocked,
                Poll::Ready(Err(error)) => match failure.insert(error) {
                    LinkError::Bounced(..) => Written::Blocked,
                    LinkError::Broken | LinkError::Violation(_) => Written::Broken,
                },
            }
        });
        if let Some(failure) = failure {
            if let LinkError::Bounced(reason, server) = failure {
                self.upstream.bounced(&self.session, &reason, server, &mut self.client, now);
            }
            cx.waker().wake_by_ref();
        }
    }

    /// Each event leaves something to do in another turn.
    fn handle_events(&mut self, cx: &mut Context, now: Moment) {
        while let Some(event) = self.session.poll_event() {
            match event {
                Event::Dial => self.upstream.dial(&mut self.session, &self.listener, now),
                Event::Ping => {
                    self.client.iter_mut().chain(&mut self.upstream.link).for_each(|it| it.ping())
                }
                Event::HalfClose(side) => {
                    self.link(side).into_iter().for_each(|it| it.half_close())
                }
                Event::AwaitResume => self.drop_client_link(),
                Event::Closing => {
                    self.resume = None;
                    self.end_pause(now);
                    self.upstream.note_closing(&self.session, now);
                }
            }
            cx.waker().wake_by_ref();
        }
    }

    fn set_timer(&mut self, cx: &Context, now: Moment) {
        let due = self.session.poll_timeout().min(self.session.observer().report_by());
        let pause_ends = self.pause.as_ref().map(|it| it.until).filter(|&until| until > now);
        let due = due.min(pause_ends.unwrap_or(Moment::NEVER));
        if due < self.timer.due || self.timer.due <= now {
            self.timer = Timer::set(due, cx.waker());
        }
    }

    /// Closes each link that the session is done with. Ready once both have gone.
    fn poll_close(&mut self, cx: &mut Context) -> Poll<()> {
        let Some(reason) = self.session.close_reason() else { return Poll::Pending };
        let mut is_closed = true;
        for (side, link) in [(CLIENT, &mut self.client), (SERVER, &mut self.upstream.link)] {
            let (is_done, frame) =
                (self.session.is_done_with(side), self.peer_close_frame.as_deref());
            link.take_if(|link| is_done && link.poll_close(cx, reason, frame).is_ready());
            is_closed &= is_done && link.is_none();
        }
        if is_closed || self.session.is_finished() { Poll::Ready(()) } else { Poll::Pending }
    }

    fn sample(&mut self, now: Moment) {
        for side in Direction::BOTH {
            let stats = self.link(side).and_then(|link| link.path_stats());
            self.session.handle_path_stats(side, stats, now);
        }
        self.upstream.watch.publish();
        let (reporter, pipeline) = self.session.observer_mut();
        reporter.sample(pipeline, now);
        self.update_player_status(now);
    }

    /// A player who floods loses the use of the players' receive buffer, and so cannot fill it.
    fn update_player_status(&mut self, now: Moment) {
        let is_player = self.pipeline().is_player() && !self.session.observer().is_flooding(now);
        self.client.iter_mut().for_each(|link| link.set_player(is_player));
    }

    fn link(&mut self, side: Direction) -> Option<&mut Box<dyn Link>> {
        if side == CLIENT { self.client.as_mut() } else { self.upstream.link.as_mut() }
    }
}
