//! Moves a trunk's frames between its connections and its sockets.

use std::mem::take;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::admission::MuxAdmission;
use super::path::{Offer, Path};
use super::sockets::Sockets;
use crate::model::{Bucket, Moment, Rate, Reason};
use crate::relay::clock;
use crate::relay::driver::SAMPLE_INTERVAL;
use crate::transport::mux::{Ending, Frame, Outbox};
use crate::transport::{Arrival, Inflow, Link, LinkError};

/// While so much waits for the client, it is not read: each of its frames may call for an answer.
const BACKLOG: usize = 256 << 10;

/// Every move to the path is work for each session, and may start a new flow in its capture.
const SELECTS: Rate = Rate::new(1.0, 8.0);

/// The trunk's own connection.
pub struct Connection {
    pub link: Box<dyn Link + Send>,
    batch: Vec<Arrival>,
    /// What the link said after the batch, if that has been received but not yet read.
    unread: Option<Result<Inflow, LinkError>>,
}

pub struct Forwarder {
    connection: Connection,
    offer: Option<Offer>,
    path: Option<Box<Path>>,
    /// Whether the client wants its datagrams on the path.
    is_path_wanted: bool,
    /// Follows that as soon as `selects` allows.
    is_path_selected: bool,
    selects: Bucket,
    sockets: Sockets,
    admission: Rc<MuxAdmission>,
    outbox: Outbox,
    sample_at: Moment,
}

/// Why a trunk ends.
pub enum End {
    /// The client has said so.
    Left,
    Broken,
    Refused(Reason),
}

impl End {
    /// What the client is told, if it can still hear.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Left => Some(Reason::ClientClosed),
            Self::Broken => None,
            Self::Refused(reason) => Some(reason.clone()),
        }
    }
}

impl Connection {
    pub fn new(link: Box<dyn Link + Send>) -> Self {
        Self { link, batch: Vec::new(), unread: None }
    }

    /// What came with it stays for the forwarder.
    pub fn poll_first_frame(&mut self, cx: &mut Context) -> Poll<Result<Frame, End>> {
        let flow = self.link.receive(cx, &mut self.batch);
        while !self.batch.is_empty() {
            if let Some(frame) = read(self.batch.remove(0))? {
                // The task may be woken for the link before the forwarder is there to read it.
                self.unread =
                    Some(if flow == Ok(Inflow::Waiting) { Ok(Inflow::More) } else { flow });
                return Poll::Ready(Ok(frame));
            }
        }
        follow(flow, cx)?;
        Poll::Pending
    }
}

impl Forwarder {
    pub fn new(
        connection: Connection,
        offer: Option<Offer>,
        sockets: Sockets,
        admission: &Rc<MuxAdmission>,
        outbox: &Outbox,
    ) -> Self {
        Self {
            connection,
            offer,
            path: None,
            is_path_wanted: false,
            is_path_selected: false,
            selects: Bucket::default(),
            sockets,
            admission: admission.clone(),
            outbox: outbox.clone(),
            sample_at: Moment::START,
        }
    }

    /// Moves one batch each way on each connection.
    pub fn take_turn(&mut self, cx: &mut Context) -> Result<(), End> {
        let now = clock::now();
        if self.outbox.take_endings() {
            self.sockets.reap().map_err(End::Refused)?;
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
        let held_back = self.outbox.size() >= BACKLOG;
        if !held_back {
            self.read_connection(cx, now)?;
        }
        self.sockets.poll_look_ups(cx);
        self.admission.poll_hello_receipt(cx, &mut *self.connection.link);
        let path = self.path.as_mut().map(|path| &mut *path.link as &mut dyn Link);
        match self.outbox.poll_send(cx, &mut *self.connection.link, path) {
            // A link that cannot send says so on the next read too, after any last word.
            Poll::Ready(Err(_)) if held_back => return Err(End::Broken),
            Poll::Ready(Err(_)) => cx.waker().wake_by_ref(),
            _ if held_back && self.outbox.size() < BACKLOG => cx.waker().wake_by_ref(),
            _ => {}
        }
        Ok(())
    }

    /// Tells the sessions and the path, and gives back the trunk's own link.
    pub fn end(mut self, ending: Ending, reason: Reason) -> Box<dyn Link + Send> {
        self.sockets.end(ending);
        self.outbox.leave_path();
        self.path.take().into_iter().for_each(|path| path.close(reason.clone()));
        self.connection.link
    }

    fn read_connection(&mut self, cx: &mut Context, now: Moment) -> Result<(), End> {
        let Connection { link, batch, unread } = &mut self.connection;
        let flow = unread.take().unwrap_or_else(|| link.receive(cx, batch));
        let mut batch = take(batch);
        if !batch.is_empty() {
            self.sockets.show_life();
        }
        for arrival in batch.drain(..) {
            match read(arrival)? {
                Some(Frame::Data(socket, data)) => self.sockets.deliver(socket, data),
                Some(Frame::Open(socket, request)) => self.sockets.open(socket, request, now),
                Some(Frame::Close(socket)) => self.sockets.close(socket),
                Some(Frame::Select(serial)) => {
                    self.select(self.path.as_ref().is_some_and(|path| path.serial == serial));
                }
                Some(Frame::Ping) => self.outbox.push(Frame::ping()),
                Some(Frame::Bye) => return Err(End::Left),
                _ => {}
            }
        }
        self.connection.batch = batch;
        follow(flow, cx)
    }

    /// Whatever goes wrong on the path costs only the path.
    fn read_path(&mut self, cx: &mut Context) {
        let Some(path) = &mut self.path else { return };
        let flow = path.link.receive(cx, &mut path.batch);
        if !path.batch.is_empty() {
            self.sockets.show_life();
        }
        for arrival in path.batch.drain(..) {
            let frame = match read(arrival).ok().flatten() {
                Some(Frame::Fragment(part)) => path.reassembly.add(part).and_then(Frame::parse),
                whole => whole,
            };
            match frame {
                Some(Frame::Data(socket, data)) => self.sockets.deliver(socket, data),
                Some(Frame::Ping | Frame::Attach(_)) => self.outbox.answer_on_path(),
                _ => {}
            }
        }
        if let Err(end) = follow(flow, cx) {
            self.close_path(end.reason().unwrap_or(Reason::ClientError));
        }
    }

    fn select(&mut self, is_path_selected: bool) {
        self.is_path_wanted = is_path_selected;
        if self.is_path_selected == is_path_selected
            || (is_path_selected && !self.selects.take(1, SELECTS, clock::now()))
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

fn read(arrival: Arrival) -> Result<Option<Frame>, End> {
    match arrival {
        Arrival::Packet(packet) => {
            Frame::parse(packet.data).map(Some).ok_or(End::Refused(Reason::ProtocolError))
        }
        // It may have been part of a stream.
        Arrival::Skipped(Reason::Oversized) => Err(End::Refused(Reason::Oversized)),
        Arrival::Skipped(_) | Arrival::SignOfLife => Ok(None),
    }
}

/// Acts on what a link said after its batch.
fn follow(flow: Result<Inflow, LinkError>, cx: &Context) -> Result<(), End> {
    match flow {
        Ok(Inflow::Waiting) => {}
        Ok(Inflow::More | Inflow::Moved(_)) => cx.waker().wake_by_ref(),
        Ok(Inflow::Closed(_) | Inflow::HalfClosed) => return Err(End::Left),
        Err(LinkError::Violation(reason)) => return Err(End::Refused(reason)),
        Err(LinkError::Broken | LinkError::Bounced(..)) => return Err(End::Broken),
    }
    Ok(())
}
