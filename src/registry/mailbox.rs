//! The one way in which any thread tells a session something.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::Waker;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::WatchBuffer;
use crate::model::{Direction, Impair, Packet, Reason, RoomAddress, SessionInfo};
use crate::net::Listener;
use crate::transport::Link;

/// How many resumes may wait before another is turned away.
const MAX_WAITING: usize = 8;
/// Once the packets that wait hold this much memory, scripts cannot send the session more.
const MAX_PACKET_BYTES: usize = 256 << 10;

/// What a session can be told to do, live or offline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Close(Reason),
    /// With `None`, the route's settings apply again.
    Impair(Option<Arc<Impair>>),
    /// Triggers its capture.
    Capture,
    /// Marks a UDP client's address as not forged.
    Verify,
    /// A packet from a script that runs for another session, or for a command, as if from this side.
    Send(Direction, #[serde(with = "crate::model::base64")] Bytes),
}

/// A command, or something that only a live session's driver can act on.
pub enum Message {
    Command(Command),
    /// Put packets there, for as long as it lasts.
    Watch(Weak<WatchBuffer>),
    /// The session's route has been replaced.
    Reload,
    Resume(Box<ResumeRequest>),
    /// The link of the client whose resume was accepted with this [`Resumed::attempt`], or `None`
    /// if its handshake has failed since.
    Attach(u32, Option<Box<dyn Link + Send>>),
    /// Move to the process that is taking over. The sender is dropped once the session is on its way.
    HandOver(Option<std::sync::mpsc::Sender<()>>),
}

/// A client that has connected again, and wants its session back.
pub struct ResumeRequest {
    pub client: SessionInfo,
    pub listener: Listener,
    /// The client numbers its connections, so that one that it has given up cannot take the session.
    pub serial: u32,
    pub reply: oneshot::Sender<Result<Resumed, Reason>>,
}

pub struct Resumed {
    pub attempt: u32,
    pub largest_packet: usize,
    pub claims: Option<Box<str>>,
    pub room: Option<RoomAddress>,
}

#[derive(Default)]
pub struct Mailbox {
    /// So that a session with no mail takes no lock.
    is_quiet: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    messages: Vec<(Message, Receipt)>,
    packet_bytes: usize,
    /// A script has told the session to close. The first reason stands, so no other need wait.
    is_kicked: bool,
    waker: Option<Waker>,
    is_closed: bool,
    has_task: bool,
    is_handing_over: bool,
}

/// Where to say that a message has been acted on, if its sender waits for that.
pub type Receipt = Option<oneshot::Sender<()>>;

impl Mailbox {
    /// A session that has closed ignores it.
    pub fn send(&self, message: Message) {
        self.push(message, None);
    }

    /// Waits until the session has acted on the message. False if it has closed first.
    pub async fn request(&self, message: Message) -> bool {
        let (receipt, done) = oneshot::channel();
        self.push(message, Some(receipt));
        done.await.is_ok()
    }

    /// Passes on a script's packet. False if the session has closed, or too many packets wait.
    pub fn send_packet(&self, from: Direction, data: Bytes) -> bool {
        let mut state = self.state.lock();
        if state.is_closed || state.packet_bytes >= MAX_PACKET_BYTES {
            return false;
        }
        state.packet_bytes += Packet::OVERHEAD + data.len();
        drop(state);
        self.send(Command::Send(from, data).into());
        true
    }

    /// Passes on a script's order to close.
    pub fn kick(&self, reason: Reason) {
        let was_kicked = std::mem::replace(&mut self.state.lock().is_kicked, true);
        if !was_kicked {
            self.send(Command::Close(reason).into());
        }
    }

    pub fn is_full(&self) -> bool {
        let is_resume = |(message, _): &&(Message, _)| matches!(message, Message::Resume(_));
        self.state.lock().messages.iter().filter(is_resume).count() >= MAX_WAITING
    }

    /// Takes what has come. The waker of the first call is woken for all later messages.
    pub fn receive(&self, waker: &Waker) -> Vec<(Message, Receipt)> {
        if self.is_quiet.load(Relaxed) {
            return Vec::new();
        }
        let mut state = self.state.lock();
        self.is_quiet.store(true, Relaxed);
        (state.waker, state.packet_bytes) = (Some(waker.clone()), 0);
        std::mem::take(&mut state.messages)
    }

    /// Whether the session has started, and so reads its mail at once.
    pub fn has_task(&self) -> bool {
        self.state.lock().has_task
    }

    /// Has the next [`receive`](Self::receive) count as the first, since another task will call it.
    pub fn change_task(&self) {
        self.state.lock().has_task = true;
        self.is_quiet.store(false, Relaxed);
    }

    /// A session that is on its way to another process reads no mail until the upgrade has ended. The
    /// upgrade waits until every `HandOver` message has been dropped, so those are discarded meanwhile.
    pub fn set_handing_over(&self, is_handing_over: bool) {
        let mut state = self.state.lock();
        state.is_handing_over = is_handing_over;
        state
            .messages
            .retain(|(message, _)| !(is_handing_over && matches!(message, Message::HandOver(_))));
    }

    /// Lets go of the waker too, which holds the memory of the session's whole task.
    pub fn close(&self) {
        let closed = State { is_closed: true, ..State::default() };
        let _unread = std::mem::replace(&mut *self.state.lock(), closed);
    }

    fn push(&self, message: Message, receipt: Receipt) {
        let mut state = self.state.lock();
        let is_repeat = state.is_handing_over && matches!(message, Message::HandOver(_));
        if !state.is_closed && !is_repeat {
            state.messages.push((message, receipt));
            self.is_quiet.store(false, Relaxed);
            state.waker.iter().for_each(Waker::wake_by_ref);
        }
    }
}

impl From<Command> for Message {
    fn from(command: Command) -> Self {
        Self::Command(command)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{TryRecvError, channel};

    use super::*;

    #[test]
    fn an_upgrade_does_not_wait_for_a_session_that_has_moved_by_itself() {
        let mailbox = Mailbox::default();
        let ask_to_move = || {
            let (receipt, done) = channel();
            mailbox.send(Message::HandOver(Some(receipt)));
            move || done.try_recv() == Err(TryRecvError::Empty)
        };
        let waits_for_earlier = ask_to_move();
        mailbox.send(Message::Reload);
        assert!(waits_for_earlier());
        mailbox.set_handing_over(true);
        assert!(!waits_for_earlier() && !ask_to_move()());

        mailbox.set_handing_over(false);
        assert!(ask_to_move()());
        let mail = mailbox.receive(Waker::noop());
        assert!(matches!(mail[..], [(Message::Reload, _), (Message::HandOver(_), _)]));
    }
}
