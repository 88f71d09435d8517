//! One client on one route, with no sockets and no clock.
//!
//! Inputs are `handle_*`, and outputs are `poll_*` and [`Session::send`]. They may be called in any
//! order. `relay::driver` connects a session to real links, and `offline` to a test or a capture.
//!
//! A [`Direction`] names a packet's sender, so it also names a side: [`CLIENT`] or [`SERVER`].

mod closing;
mod delays;
mod events;
mod forwarder;
mod impairment;
mod observer;
mod saved;
#[cfg(test)]
mod tests;
mod timers;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

pub use closing::CLOSE_TIMEOUT;
use closing::Closing;
pub use events::{Event, LinkEvent, Written};
use forwarder::Forwarder;
pub use observer::Observer;
pub use saved::SavedSession;
use serde::{Deserialize, Serialize};
pub use timers::TICK;
use timers::{Due, Timers};

use crate::model::{
    Arrival, Direction, Moment, Packet, PathStats, Reason, SessionInfo, Stage, Transport,
};
use crate::net::Listener;
use crate::pipeline::{Pipeline, Programs, Rules, Target};
use crate::registry::Command;
use crate::transport::Queue;

pub const CLIENT: Direction = Direction::FromClient;
pub const SERVER: Direction = Direction::FromServer;

/// How much is read and thrown away while the last packets are sent. A peer that is blocked in a
/// write might otherwise never read them.
const MAX_DISCARDED: usize = 16 << 20;
/// How many packets of other sessions' scripts may wait for this one to start.
const MAX_EARLY_PACKETS: usize = 64;
/// By side.
const CLOSED_BY: [Reason; 2] = [Reason::ClientClosed, Reason::ServerClosed];

pub struct Session<O> {
    forwarder: Forwarder<O>,
    state: State,
    peers: [Peer; 2],
    timers: Timers,
    events: VecDeque<Event>,
    /// The client has a key with which it can return after its connection breaks.
    has_resume_key: bool,
}

enum State {
    /// The client has been admitted, and has not been answered yet.
    Starting,
    Open,
    Closing(Box<Closing>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Peer {
    input: Input,
    output: Output,
    /// The session is closing, and has nothing more for it.
    is_done: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Input {
    #[default]
    Unconnected,
    Open,
    Ended,
    /// It has ended, and the other side has been sent all of it.
    Delivered,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Output {
    /// Packets are kept until there is a link.
    #[default]
    Connecting,
    Open,
    /// The client may resume. Packets are dropped, since they would be stale by then.
    Away,
    Closed,
}

impl<O: Observer> Session<O> {
    pub fn new(pipeline: Pipeline, observer: O, now: Moment) -> Self {
        Self {
            timers: Timers::new(&pipeline, now),
            forwarder: Forwarder::new(pipeline, observer),
            state: State::Starting,
            peers: Default::default(),
            events: VecDeque::new(),
            has_resume_key: false,
        }
    }

    pub fn pipeline(&self) -> &Pipeline {
        &self.forwarder.pipeline
    }

    pub fn observer(&self) -> &O {
        &self.forwarder.observer
    }

    pub fn observer_mut(&mut self) -> (&mut O, &Pipeline) {
        (&mut self.forwarder.observer, &self.forwarder.pipeline)
    }

    pub fn allow_resume(&mut self) {
        self.has_resume_key = true;
    }

    /// For packets whose timing is given, as that of a capture or a test is. None is impaired or
    /// delayed, and peers are taken to answer the pings that they would get.
    pub fn assume_ideal_links(&mut self) {
        self.forwarder.holds_packets = false;
        self.timers.assume_pongs();
    }

    pub fn handle_packet(&mut self, from: Direction, packet: Packet, now: Moment) {
        if let State::Closing(closing) = &mut self.state {
            closing.discarded += packet.weight();
            return self.forwarder.discard(from, packet, Stage::Link, Reason::SessionClosed, now);
        }
        self.note_activity(from, now);
        let outcome = self.forwarder.receive(from, packet, now);
        self.run_actions_or_close(outcome, now);
    }

    /// For whatever a link's `receive` has given.
    pub fn handle_arrival(&mut self, from: Direction, arrival: Arrival, now: Moment) {
        match arrival {
            Arrival::Packet(packet) => self.handle_packet(from, packet, now),
            Arrival::Skipped(why) => self.handle_link(from, LinkEvent::Skipped(why, None), now),
            Arrival::SignOfLife => self.handle_link(from, LinkEvent::SignOfLife, now),
        }
    }

    pub fn handle_link(&mut self, side: Direction, event: LinkEvent, now: Moment) {
        match event {
            LinkEvent::Resolved(server) => {
                let outcome = self.forwarder.set_server(server, now);
                self.run_actions_or_close(outcome, now);
            }
            LinkEvent::Postponed => self.forwarder.pipeline.set_waiting(true),
            LinkEvent::Connected => self.connect(side, now),
            LinkEvent::SignOfLife if side == CLIENT => self.timers.heard(now),
            LinkEvent::SignOfLife => {}
            LinkEvent::Skipped(reason, sender) => self.skip(side, reason, sender, now),
            LinkEvent::TransportChanged(transport, _)
                if transport == self.pipeline().info().transport => {}
            LinkEvent::TransportChanged(transport, stats) => {
                let outcome = self.forwarder.pipeline.change_transport(transport, stats);
                self.forwarder.observer.moved(&self.forwarder.pipeline, now);
                self.run_actions_or_close(outcome, now);
            }
            LinkEvent::HalfClosed if self.peers[side as usize].output != Output::Closed => {
                self.peers[side as usize].input = Input::Ended
            }
            LinkEvent::Violation(reason) => {
                self.peers[side as usize].input = Input::Ended;
                self.close(reason, now);
            }
            LinkEvent::Broken if side == CLIENT && self.try_suspend(Output::Away, now) => {}
            LinkEvent::HalfClosed | LinkEvent::Broken => {
                self.disconnect(side, [Reason::ClientError, Reason::ServerError], now)
            }
            LinkEvent::Closed => self.disconnect(side, CLOSED_BY, now),
            LinkEvent::Unreachable(reason) => self.disconnect(side, [reason.clone(), reason], now),
        }
    }

    pub fn handle_command(&mut self, command: Command, now: Moment) {
        let Forwarder { pipeline, observer, .. } = &mut self.forwarder;
        match command {
            Command::Close(reason) => {
                // The command does not wait for a server that has not been reached.
                self.abandon_connect(SERVER);
                self.close(reason, now);
            }
            Command::Capture => observer.triggered(pipeline, Reason::from_script(b"operator"), now),
            Command::Impair(settings) => {
                pipeline.set_impairment(settings);
                observer.changed(pipeline);
            }
            Command::Verify => pipeline.verify(),
            Command::Send(from, data) => {
                let refusal = match self.state {
                    State::Closing(_) => Reason::SessionClosed,
                    _ if pipeline.pending_actions() >= MAX_EARLY_PACKETS => Reason::QueueFull,
                    _ => {
                        pipeline.send(from, data, None);
                        return self.run_actions_or_close(Ok(()), now);
                    }
                };
                self.forwarder.discard(from, Packet::new(data), Stage::Script, refusal, now);
            }
        }
        self.run_actions_or_close(Ok(()), now);
    }

    /// Moves the session under the rules and scripts of a reload, or closes it if they refuse it.
    pub fn handle_reload(
        &mut self,
        rules: Arc<Rules>,
        programs: &Programs,
        listener: &Listener,
        now: Moment,
    ) {
        if self.close_reason().is_none() {
            let outcome = self.forwarder.pipeline.reload(rules, programs, listener, now);
            self.timers.configure(&self.forwarder.pipeline, now);
            self.run_actions_or_close(outcome, now);
        }
    }

    /// The client is back on another connection, whose link is [`Connected`](LinkEvent::Connected)
    /// next. The old one gives way even if it has not been seen to break.
    ///
    /// If the client is refused, the session goes on as it was, unless a script has closed it.
    pub fn handle_resume(
        &mut self,
        listener: &Listener,
        client: SessionInfo,
        now: Moment,
    ) -> Result<(), Reason> {
        self.forwarder.pipeline.readmit(listener, &client, now)?;
        let outcome = self.forwarder.pipeline.resume(client, now);
        if self.peers[CLIENT as usize].output == Output::Connecting {
            // These were kept for an earlier attempt, which has failed.
            self.forwarder.queue(CLIENT).trim(0, &Reason::ClientAway);
        }
        if outcome.is_ok() {
            self.try_suspend(Output::Connecting, now);
        }
        self.run_actions_or_close(outcome.clone(), now);
        outcome
    }

    pub fn handle_timeout(&mut self, now: Moment) {
        if self.close_reason().is_some() {
            return self.expire_closing(now);
        }
        let mut outcome = Ok(());
        if self.is_resolving() {
            // The client is not being read, so its silence means nothing.
            self.timers.heard(now);
        }
        while outcome.is_ok()
            && let Some(due) = self.timers.poll(self.forwarder.is_backed_up(SERVER), now)
        {
            outcome = match due {
                Due::Tick => self.forwarder.tick(now),
                Due::Ping => {
                    self.events.push_back(Event::Ping);
                    Ok(())
                }
                Due::Deadline => Err(Reason::ClientError),
                Due::Idle if self.has_ended(CLIENT) => Err(Reason::ClientClosed),
                Due::Idle => Err(Reason::Idle),
            };
        }
        let outcome = outcome.and_then(|()| self.forwarder.release_delayed(now, now));
        self.run_actions_or_close(outcome, now);
    }

    /// Takes stock of the path to one side. `figures` are those of its TCP or QUIC connection.
    pub fn handle_path_stats(&mut self, side: Direction, stats: Option<PathStats>, now: Moment) {
        self.forwarder.sample_link(side, stats, now);
    }

    /// Has `write` send what it can of the queue for one side, and counts all that leaves it.
    /// `write` is not called while that side has no link.
    pub fn send(&mut self, to: Direction, now: Moment, write: impl FnOnce(&mut Queue) -> Written) {
        let written = match self.peers[to as usize].output {
            Output::Open => write(self.forwarder.queue(to)),
            Output::Connecting if to == SERVER && !self.wants_server() => Written::All,
            Output::Connecting => Written::Blocked,
            Output::Away => self.forwarder.clear(to, &Reason::ClientAway, now),
            Output::Closed => self.forwarder.clear(to, &Reason::SessionClosed, now),
        };
        let has_progressed = self.forwarder.settle(to, now);
        match (&self.state, written) {
            (State::Closing(_), Written::All) => self.finish_side(to, now),
            (State::Closing(closing), Written::Blocked) if has_progressed => {
                self.timers.set_deadline(now + closing.stall)
            }
            (_, Written::Blocked) => {}
            (_, Written::All) => self.forward_end(to.reverse(), now),
            // What the peer sent before it went may still be unread.
            (State::Open, Written::Broken) if !self.has_ended(to) => {
                self.peers[to as usize].output = Output::Closed
            }
            (_, Written::Broken) => self.disconnect(to, CLOSED_BY, now),
        }
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        let dial = std::mem::take(&mut self.forwarder.needs_dial).then_some(Event::Dial);
        dial.or_else(|| self.events.pop_front())
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). It may then find nothing due yet.
    pub fn poll_timeout(&self) -> Moment {
        self.timers.next().min(self.forwarder.next_release())
    }

    /// A stream's sender is not read while the receiver's queue is full. A client is not read
    /// until its server's address is known, since scripts see that address.
    pub fn wants_read(&self, from: Direction) -> bool {
        self.peers[from as usize].input == Input::Open
            && match &self.state {
                State::Closing(closing) => closing.discarded < MAX_DISCARDED,
                _ => !self.forwarder.is_backed_up(from) && !self.is_resolving(),
            }
    }

    /// Whether the server is worth connecting to. A datagram may be forged, so it costs a socket
    /// only once it has passed.
    pub fn wants_server(&self) -> bool {
        let is_undecided = matches!(self.pipeline().target(), Target::Undecided(_));
        match self.state {
            _ if is_undecided => false,
            _ if self.forwarder.has_packets_for_server() => true,
            State::Open => !self.pipeline().transports().lossy,
            State::Starting | State::Closing(_) => false,
        }
    }

    /// Whether a script has asked the session to go on trying a server that cannot be reached.
    pub fn may_wait(&self, now: Moment) -> bool {
        self.close_reason().is_none() && now < self.pipeline().waits_until()
    }

    pub fn has_started(&self) -> bool {
        !matches!(self.state, State::Starting)
    }

    /// Only datagrams can be lost between two connections without harm.
    pub fn can_resume(&self) -> bool {
        matches!(self.state, State::Open)
            && self.has_resume_key
            && self.pipeline().rules().resume.is_some()
            && self.pipeline().target().transport() == Transport::Udp
    }

    /// What waits to be sent to one side.
    pub fn queue(&self, to: Direction) -> &Queue {
        &self.forwarder.queues[to as usize]
    }

    pub fn close_reason(&self) -> Option<&Reason> {
        if let State::Closing(closing) = &self.state { Some(&closing.reason) } else { None }
    }

    /// Whether the session is closing, and this side has had all that it will get.
    pub fn is_done_with(&self, side: Direction) -> bool {
        self.peers[side as usize].is_done
    }

    /// Whether the peers' time to close their connections is over.
    pub fn is_finished(&self) -> bool {
        matches!(&self.state, State::Closing(closing) if closing.is_finished)
    }

    /// A server that goes on sending says nothing of a WebSocket or UDP client that has vanished.
    /// TCP would notice that by itself.
    fn note_activity(&mut self, from: Direction, now: Moment) {
        if from == CLIENT || self.pipeline().info().transport == Transport::Tcp {
            self.timers.heard(now);
        }
    }

    fn is_resolving(&self) -> bool {
        self.pipeline().needs_address() && !self.pipeline().is_waiting()
    }

    fn has_ended(&self, side: Direction) -> bool {
        matches!(self.peers[side as usize].input, Input::Ended | Input::Delivered)
    }

    /// Carries out what scripts have asked for, and closes the session if `outcome` says so.
    fn run_actions_or_close(&mut self, outcome: Result<(), Reason>, now: Moment) {
        let ran = match self.state {
            State::Open => self.forwarder.run_actions(now),
            State::Starting | State::Closing(_) => Ok(()),
        };
        if let Err(reason) = outcome.and(ran) {
            self.close(reason, now);
        }
    }

    fn connect(&mut self, side: Direction, now: Moment) {
        if self.peers[side as usize].output == Output::Closed {
            return;
        }
        self.peers[side as usize].set(Input::Open, Output::Open);
        if side == SERVER {
            self.forwarder.pipeline.set_waiting(false);
        }
        if let State::Closing(closing) = &self.state {
            self.timers.set_deadline(now + closing.stall);
        } else if side == CLIENT {
            if matches!(self.state, State::Starting) {
                self.state = State::Open;
            }
            self.timers.heard(now);
            self.timers.set_deadline(Moment::NEVER);
            self.run_actions_or_close(Ok(()), now);
        }
    }

    fn skip(&mut self, side: Direction, reason: Reason, sender: Option<SocketAddr>, now: Moment) {
        let Forwarder { pipeline, observer, .. } = &mut self.forwarder;
        observer.dropped(pipeline, side, sender, &reason, now);
        if sender.is_none() {
            self.note_activity(side, now);
        }
        match &mut self.state {
            State::Closing(closing) => closing.discarded += Packet::OVERHEAD,
            // Two reliable peers count on every message.
            _ if reason == Reason::Oversized && !self.forwarder.pipeline.transports().lossy => {
                self.close(reason, now)
            }
            _ => {}
        }
    }

    /// Starts the wait for the client to resume. Returns false if it cannot.
    fn try_suspend(&mut self, output: Output, now: Moment) -> bool {
        let Some(timeout) = self.pipeline().rules().resume.filter(|_| self.can_resume()) else {
            return false;
        };
        self.peers[CLIENT as usize].set(Input::Unconnected, output);
        self.timers.set_deadline(now + timeout);
        self.events.push_back(Event::AwaitResume);
        true
    }

    /// If a TCP peer has finished sending, and all of that has been sent on, tells the other side.
    fn forward_end(&mut self, from: Direction, now: Moment) {
        if self.peers[from as usize].input != Input::Ended || self.forwarder.delayed(from) > 0 {
            return;
        }
        self.peers[from as usize].input = Input::Delivered;
        let (to, receiver) = (from.reverse(), &self.peers[from.reverse() as usize]);
        if receiver.input == Input::Delivered {
            self.close(CLOSED_BY[to as usize].clone(), now);
        } else if receiver.input != Input::Unconnected && self.pipeline().is_tcp(to) {
            self.events.push_back(Event::HalfClose(to));
        } else if from == CLIENT {
            self.timers.await_last_answers(now);
        } else {
            self.close(Reason::ServerClosed, now);
        }
    }

    /// `reasons` are by side.
    fn disconnect(&mut self, side: Direction, reasons: [Reason; 2], now: Moment) {
        self.peers[side as usize].set(Input::Ended, Output::Closed);
        self.close(reasons[side as usize].clone(), now);
    }
}

impl Peer {
    fn set(&mut self, input: Input, output: Output) {
        (self.input, self.output) = (input, output);
    }
}
