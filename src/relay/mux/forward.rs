//! Moves a mux's frames between its connections and its sockets.

use std::mem::take;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::admission::MuxAdmission;
use super::path::{DatagramPath, PathOffer};
use super::signalling::Signalling;
use super::sockets::MuxSockets;
use crate::model::{Bucket, Moment, Rate, Reason};
use crate::relay::clock;
use crate::relay::driver::SAMPLE_INTERVAL;
use crate::transport::mux::{ChannelEnd, MuxFrame, MuxOutbox};
use crate::transport::{Arrival, Link, LinkError, ReadResult, ReadStatus};

/// The client is not read while this many bytes wait to be sent to it, since each of its frames may
/// cause a reply.
pub const MAX_BACKLOG: usize = 256 << 10;

/// Limits switches to the path. Each one is work for every session, and may start a new flow in its
/// capture.
const SELECT_RATE: Rate = Rate::new(1.0, 8.0);

/// The main connection of a mux.
pub struct MuxConnection {
    pub link: Box<dyn Link + Send>,
    batch: Vec<Arrival>,
    /// The link's status after `batch`, if the batch has been received but not yet handled.
    unread: Option<ReadResult>,
}

pub struct MuxForwarder {
    connection: MuxConnection,
    offer: Option<PathOffer>,
    signalling: Signalling,
    path: Option<Box<DatagramPath>>,
    /// Whether the client wants its datagrams on the path.
    is_path_wanted: bool,
    /// Follows `is_path_wanted` as soon as `selects` allows.
    is_path_selected: bool,
    selects: Bucket,
    sockets: MuxSockets,
    admission: Rc<MuxAdmission>,
    outbox: MuxOutbox,
    sample_at: Moment,
}

/// Why a mux ends.
pub enum MuxEnd {
    /// The client closed the connection, or sent `BYE`.
    Left,
    Broken,
    /// Its sessions have gone to a new process, where the client is to resume them.
    HandedOver,
    Refused(Reason),
}

impl MuxEnd {
    /// The reason to send to the client, unless the client is to resume.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Left => Some(Reason::ClientClosed),
            Self::Broken | Self::HandedOver => None,
            Self::Refused(reason) => Some(reason.clone()),
        }
    }
}

impl MuxConnection {
    pub fn new(link: Box<dyn Link + Send>) -> Self {
        Self { link, batch: Vec::new(), unread: None }
    }

    /// Reads the first frame. The rest of its batch is kept for the forwarder.
    pub fn poll_first_frame(&mut self, cx: &mut Context) -> Poll<Result<MuxFrame, MuxEnd>> {
        let status = self.link.receive(cx, &mut self.batch);
        while !self.batch.is_empty() {
            if let Some(frame) = read(self.batch.remove(0))? {
                // The task may be woken for the link before the forwarder is there to read it.
                let is_waiting = status == Ok(ReadStatus::Waiting);
                self.unread = Some(if is_waiting { Ok(ReadStatus::More) } else { status });
                return Poll::Ready(Ok(frame));
            }
        }
        handle_status(status, cx)?;
        Poll::Pending
    }
}

impl MuxForwarder {
    pub fn new(
        connection: MuxConnection,
        offer: Option<PathOffer>,
        sockets: MuxSockets,
        admission: &Rc<MuxAdmission>,
    ) -> Self {
        Self {
            connection,
            offer,
            signalling: Signalling::default(),
            path: None,
            is_path_wanted: false,
            is_path_selected: false,
            selects: Bucket::default(),
            sockets,
            admission: admission.clone(),
            outbox: admission.outbox.clone(),
            sample_at: Moment::START,
        }
    }

    /// Moves one batch each way on each connection.
    pub fn poll_turn(&mut self, cx: &mut Context) -> Result<(), MuxEnd> {
        let now = clock::now();
        if self.outbox.take_endings() {
            self.sockets.reap().map_err(MuxEnd::Refused)?;
            if self.outbox.has_moved_sessions() {
                self.check_sessions()?;
            }
        }
        while let Some(path) = self.offer.as_mut().and_then(|offer| offer.poll_path(cx)) {
            self.close_path(Reason::Superseded);
            self.path = Some(path);
            self.outbox.answer_on_path();
        }
        if now >= self.sample_at {
            self.sample_at = now + SAMPLE_INTERVAL;
            if self.path.as_ref().is_some_and(|it| !self.admission.has_listener(&it.listener)) {
                self.close_path(Reason::RouteChanged);
            }
            self.sample();
        }
        self.select(self.is_path_wanted);
        // The path is read first, so that a `CLOSE` does not overtake datagrams that are here too.
        self.read_path(cx);
        let held_back = self.outbox.size() >= MAX_BACKLOG;
        if !held_back {
            self.read_connection(cx, now)?;
        }
        self.sockets.poll_look_ups(cx);
        let held_in_room = self.sockets.poll_room(cx);
        self.admission.poll_hello_ack(cx, &mut *self.connection.link);
        let path = self.path.as_mut().map(|path| &mut *path.link as &mut dyn Link);
        match self.outbox.poll_send(cx, &mut *self.connection.link, path) {
            // The next read reports the error too, after any frames that are still unread.
            Poll::Ready(Err(_)) if held_back => return Err(MuxEnd::Broken),
            Poll::Ready(Err(_)) => cx.waker().wake_by_ref(),
            _ if held_back && self.outbox.size() < MAX_BACKLOG => cx.waker().wake_by_ref(),
            _ if held_in_room.is_some_and(|it| it.has_space(&self.outbox)) => {
                cx.waker().wake_by_ref()
            }
            _ => {}
        }
        Ok(())
    }

    /// After an upgrade, the new process has the ports. The client is made to reconnect there, as
    /// soon as that costs it no session.
    #[cold]
    fn check_sessions(&mut self) -> Result<(), MuxEnd> {
        self.offer = None;
        self.close_path(Reason::Shutdown);
        if self.sockets.can_resume_elsewhere() { Err(MuxEnd::HandedOver) } else { Ok(()) }
    }

    /// Ends the channels and the path, and returns the main connection's link.
    pub fn end(mut self, ending: ChannelEnd, reason: Reason) -> Box<dyn Link + Send> {
        self.sockets.end(ending);
        self.outbox.leave_path();
        self.path.take().into_iter().for_each(|path| path.close(reason.clone()));
        self.connection.link
    }

    fn read_connection(&mut self, cx: &mut Context, now: Moment) -> Result<(), MuxEnd> {
        let MuxConnection { link, batch, unread } = &mut self.connection;
        let status = unread.take().unwrap_or_else(|| link.receive(cx, batch));
        let mut batch = take(batch);
        if !batch.is_empty() {
            self.sockets.note_sign_of_life();
        }
        for arrival in batch.drain(..) {
            match read(arrival)? {
                Some(MuxFrame::Data(socket, data)) => self.sockets.deliver(socket, data),
                Some(MuxFrame::Open(socket, request)) => self.sockets.open(socket, request, now),
                Some(MuxFrame::Join(socket, request)) => self.sockets.join(socket, request, now),
                Some(MuxFrame::Ports(ports)) => self.sockets.bind(ports),
                Some(MuxFrame::Connect(socket, port, to)) => {
                    self.sockets.connect(socket, port, to, now)
                }
                Some(MuxFrame::Close(socket)) => self.sockets.close(socket),
                Some(MuxFrame::Select(serial)) => {
                    self.select(self.path.as_ref().is_some_and(|path| path.serial == serial));
                }
                Some(MuxFrame::Sdp(number, body)) => {
                    self.signalling.handle_offer(&self.admission, number, &body);
                }
                Some(MuxFrame::Ping) => self.outbox.push(MuxFrame::ping()),
                Some(MuxFrame::Bye) => return Err(MuxEnd::Left),
                _ => {}
            }
        }
        self.connection.batch = batch;
        handle_status(status, cx)
    }

    /// An error on the path closes only the path.
    fn read_path(&mut self, cx: &mut Context) {
        let Some(path) = &mut self.path else { return };
        let status = path.link.receive(cx, &mut path.batch);
        if !path.batch.is_empty() {
            self.sockets.note_sign_of_life();
        }
        for arrival in path.batch.drain(..) {
            let frame = match read(arrival).ok().flatten() {
                Some(MuxFrame::Fragment(part)) => {
                    path.reassembly.add(part).and_then(MuxFrame::parse)
                }
                whole => whole,
            };
            match frame {
                Some(MuxFrame::Data(socket, data)) => self.sockets.deliver(socket, data),
                Some(MuxFrame::Ping | MuxFrame::Attach(_)) => self.outbox.answer_on_path(),
                _ => {}
            }
        }
        if let Err(end) = handle_status(status, cx) {
            self.close_path(end.reason().unwrap_or(Reason::ClientError));
        }
    }

    fn select(&mut self, is_path_selected: bool) {
        self.is_path_wanted = is_path_selected;
        if self.is_path_selected == is_path_selected
            || (is_path_selected && !self.selects.take(1, SELECT_RATE, clock::now()))
        {
            return;
        }
        self.is_path_selected = is_path_selected;
        if !is_path_selected {
            self.outbox.leave_path();
        }
        self.sample();
        let path = self.path.as_ref().filter(|_| is_path_selected);
        self.sockets.move_to(path.map_or(self.admission.transport(), |it| it.listener.transport));
    }

    fn close_path(&mut self, reason: Reason) {
        self.select(false);
        self.path.take().into_iter().for_each(|path| path.abort(&reason));
    }

    fn sample(&self) {
        let path = self.path.as_ref().filter(|_| self.is_path_selected);
        self.outbox.sample(&*self.connection.link, path.map(|path| &*path.link as &dyn Link));
    }
}

fn read(arrival: Arrival) -> Result<Option<MuxFrame>, MuxEnd> {
    match arrival {
        Arrival::Packet(packet) => {
            MuxFrame::parse(packet.data).map(Some).ok_or(MuxEnd::Refused(Reason::ProtocolError))
        }
        // The skipped frame may have been part of a stream, which cannot continue without it.
        Arrival::Skipped(Reason::Oversized) => Err(MuxEnd::Refused(Reason::Oversized)),
        Arrival::Skipped(_) | Arrival::SignOfLife => Ok(None),
    }
}

/// Handles the status that a link returned with its batch.
fn handle_status(status: ReadResult, cx: &Context) -> Result<(), MuxEnd> {
    match status {
        Ok(ReadStatus::Waiting) => {}
        Ok(ReadStatus::More | ReadStatus::TransportChanged(_)) => cx.waker().wake_by_ref(),
        Ok(ReadStatus::Closed(_) | ReadStatus::HalfClosed) => return Err(MuxEnd::Left),
        Err(LinkError::Violation(reason)) => return Err(MuxEnd::Refused(reason)),
        Err(LinkError::Broken | LinkError::Bounced(..)) => return Err(MuxEnd::Broken),
    }
    Ok(())
}
