//! The old process's side of an upgrade. Everything here blocks.

use std::env;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::channel::Channel;
use super::message::{Message, Offer, Started};
use super::state::StateSender;
use super::{VARIABLE, VERSION};
use crate::model::Transport;
use crate::pipeline::SharedState;
use crate::plan::RoutePlan;
use crate::registry;
use crate::relay::handover::{DatagramHolder, Handover, Refusals, Workers};
use crate::relay::{PortSockets, SteeringThread};
use crate::transport::wt::QuicPort;

/// How long the new process may make no progress while the sessions are paused, or one moves later.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a process that has closed its socket is given to exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
const FORWARD_INTERVAL: Duration = Duration::from_millis(200);

/// What the old process hands over.
pub struct HandoverResources {
    pub offer: Offer,
    /// Those of the connection to the supervisor, and then the admin port's.
    pub sockets: Vec<OwnedFd>,
    pub ports: Vec<(PortSockets, Option<Arc<QuicPort>>)>,
    pub routes: Vec<RoutePlan>,
    pub shared: Arc<SharedState>,
    pub workers: Workers,
    /// It runs until the pause.
    pub steering: Option<SteeringThread>,
}

/// The new process, once it has the sessions.
pub struct Successor {
    state: Arc<StateSender>,
    pub handover: Arc<Handover>,
    /// See [`Workers::retire`].
    connections: mpsc::Receiver<()>,
    sessions: usize,
    closed: usize,
    pause: Duration,
}

/// The answer to `POST /api/v1/upgrade`.
#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub started: Started,
    /// Those that have moved, and those that the new config has refused.
    pub sessions: usize,
    pub closed: usize,
    pub pause_seconds: f64,
}

/// Starts the binary that is now where this one was started from, and gives it everything. It has
/// `timeout` to load its config. After an error, it has been ended and nothing has changed here.
pub fn hand_over(resources: HandoverResources, timeout: Duration) -> Result<Successor, String> {
    let mut arguments = env::args_os();
    let program = arguments.next().unwrap_or_default();
    let cannot_start = |error| format!("cannot start {}: {error}", program.display());
    let (ours, theirs) = UnixStream::pair().map_err(cannot_start)?;
    // In a group of its own, it gets a terminal's Ctrl-C only through the supervisor.
    let mut command = Command::new(&program);
    command.args(arguments).env(VARIABLE, VERSION).stdin(OwnedFd::from(theirs)).process_group(0);
    let mut child = command.spawn().map_err(cannot_start)?;
    drop(command);

    let state =
        Arc::new(StateSender::new(Channel::new(ours), resources.shared.clone(), &resources.routes));
    transfer(resources, &state, timeout).map_err(|error| {
        state.shared.store.track_changes(false);
        let cause = explain(&error, &state.channel, &mut child);
        let group = rustix::process::Pid::from_child(&child);
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        let _ = child.wait();
        format!("{} did not take over: {cause}", program.display())
    })
}

fn transfer(
    resources: HandoverResources,
    state: &Arc<StateSender>,
    timeout: Duration,
) -> io::Result<Successor> {
    let HandoverResources { offer, sockets, ports, routes, workers, steering, .. } = resources;
    let (channel, mut quic_ports, mut udp_ports) = (&state.channel, Vec::new(), Vec::new());
    channel.set_timeout(Some(timeout))?;
    channel.send(&Message::Offer(offer), &Vec::from_iter(sockets.iter().map(AsFd::as_fd)))?;
    for (PortSockets { identity, address, sockets, .. }, quic) in ports {
        let is_udp = identity.kind == Transport::Udp;
        state.send(Message::Port(identity, address))?;
        sockets.iter().try_for_each(|it| channel.send(&Message::Socket(None), &[it.as_fd()]))?;
        if is_udp {
            udp_ports.push((address, sockets.into_iter().map(Into::into).collect()));
        }
        if let Some(quic) = quic {
            let (forwarders, forwarded) = quic.offer()?;
            forwarders.iter().try_for_each(|(to, socket)| {
                channel.send(&Message::Socket(Some(*to)), &[socket.as_fd()])
            })?;
            quic_ports.push((quic, forwarded));
        }
    }
    state.send(Message::Offered)?;
    let Message::Ready = receive(channel)? else { return Err(unexpected()) };
    state.send_ahead(&routes)?;
    // Its answer shows that it has caught up, so that the pause does not include that.
    state.send(Message::Ready)?;
    let Message::Ready = receive(channel)? else { return Err(unexpected()) };

    drop(steering);
    channel.set_timeout(Some(STALL_TIMEOUT))?;
    let (handover, paused_at) = (start_handover(state), Instant::now());
    state.shared.store.seal();
    workers.pause(&handover);
    let holder = DatagramHolder::start(udp_ports, workers.count());
    let moved = move_sessions(state, &handover);
    let held: Vec<_> = holder.map(DatagramHolder::finish).unwrap_or_default();
    let held: Vec<_> = held.into_iter().map(|(worker, it)| Message::Transfer(worker, it)).collect();
    let committed = moved.and_then(|moved| {
        held.iter().try_for_each(|datagrams| channel.send(datagrams, &[]))?;
        state.send(Message::Commit).map(|()| moved)
    });
    let (sessions, refusals) = committed.inspect_err(|_| {
        // The sessions have to run again before their datagrams come, or their inboxes overflow.
        channel.close();
        handover.cancel();
        for message in held {
            let Message::Transfer(worker, datagrams) = message else { continue };
            workers.deliver(worker, datagrams, Vec::new());
        }
        workers.resume();
    })?;
    quic_ports.into_iter().for_each(|(quic, forwarded)| quic.retire(forwarded));
    // The new process answers once it runs the sessions. Until then, this one leaves it the cores.
    let _ = receive(channel);
    let (pause, closed) = (paused_at.elapsed(), refusals.len());
    handover.commit(refusals);
    let (state, connections) = (state.clone(), workers.retire());
    Ok(Successor {
        state,
        handover,
        connections,
        sessions: sessions.saturating_sub(closed),
        closed,
        pause,
    })
}

fn start_handover(state: &Arc<StateSender>) -> Arc<Handover> {
    let state = state.clone();
    Handover::new(Box::new(move |worker, transfer, sockets| {
        // The session's scripts may have set keys, and it may have spent a ticket.
        state.send_store_changes()?;
        state.channel.send(&Message::Transfer(worker, transfer), sockets)
    }))
}

/// Returns how many sessions there were, and those that the new process has refused.
fn move_sessions(state: &StateSender, handover: &Handover) -> io::Result<(usize, Refusals)> {
    let (receipt, done) = mpsc::channel();
    let mailboxes = state.shared.limiters().into_iter().flat_map(|limiter| limiter.mailboxes());
    let running = mailboxes.filter(|mailbox| mailbox.has_task());
    running.for_each(|mailbox| mailbox.send(registry::Message::HandOver(Some(receipt.clone()))));
    drop(receipt);
    // A send that stalls has a time limit of its own, and names its own cause.
    let progress = || (!state.channel.is_sending()).then(|| handover.sessions());
    if !await_receipts(&done, 2 * STALL_TIMEOUT, progress) {
        return handover.take_failure().and(Err(io::Error::other("a session did not pause")));
    }
    handover.take_failure()?;
    state.send_changes()?;
    state.send(Message::Paused)?;
    let sessions = handover.sessions();
    let Message::Restored(refusals) = receive(&state.channel)? else { return Err(unexpected()) };
    Ok((sessions, refusals))
}

/// Waits until every sender has been dropped. False once `progress` has had the same value for `limit`.
fn await_receipts(
    done: &mpsc::Receiver<()>,
    limit: Duration,
    mut progress: impl FnMut() -> Option<usize>,
) -> bool {
    let (mut last, mut since) = (None, Instant::now());
    while done.recv_timeout(limit / 20) != Err(mpsc::RecvTimeoutError::Disconnected) {
        match progress() {
            now if now.is_none() || now != last => (last, since) = (now, Instant::now()),
            _ if since.elapsed() >= limit => return false,
            _ => {}
        }
    }
    true
}

impl Successor {
    /// Says that this process has closed the store's folder and its other ports, and waits until
    /// the new one has opened them.
    pub fn release(&self, timeout: Duration) -> Result<Summary, String> {
        let (channel, Self { sessions, closed, pause, .. }) = (&self.state.channel, self);
        let started = || {
            self.state.send(Message::Released)?;
            channel.set_timeout(Some(timeout))?;
            let Message::Started(started) = receive(channel)? else { return Err(unexpected()) };
            channel.set_timeout(Some(STALL_TIMEOUT)).map(|()| started)
        };
        let started = started()
            .map_err(|error| format!("the new process took over, and then failed: {error}"))?;
        Ok(Summary {
            started,
            sessions: *sessions,
            closed: *closed,
            pause_seconds: pause.as_micros() as f64 / 1e6,
        })
    }

    /// Passes on what still happens in this process, until no session can begin here any more.
    /// `is_receiving` says whether the process before this one may yet send one.
    pub fn keep_forwarding(self, is_receiving: impl Fn() -> bool) {
        let Self { state, connections, .. } = self;
        let has_sessions = || state.shared.limiters().iter().any(|limiter| limiter.sessions() > 0);
        let mut was_idle = false;
        loop {
            let is_idle = connections.try_recv() == Err(TryRecvError::Disconnected)
                && !is_receiving()
                && !has_sessions();
            let sent = state.send_changes().and_then(|()| state.send_closed_sessions());
            // A session that has been received may still be on its way to a worker.
            if sent.is_err() || (is_idle && was_idle) {
                return state.channel.close();
            }
            was_idle = is_idle;
            thread::sleep(FORWARD_INTERVAL);
        }
    }
}

fn receive(channel: &Channel) -> io::Result<Message> {
    match channel.receive()?.0 {
        Message::Failed(why) => Err(io::Error::other(why)),
        message => Ok(message),
    }
}

fn unexpected() -> io::Error {
    io::Error::other("it has sent a message out of order")
}

/// The cause of a failure, as far as the new process shows it.
fn explain(error: &io::Error, channel: &Channel, child: &mut Child) -> String {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => {
            "it did not answer in time, and has been ended".into()
        }
        ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
            let last_message =
                channel.set_timeout(Some(EXIT_TIMEOUT)).and_then(|()| channel.receive());
            match (last_message, exit_status(child)) {
                (Ok((Message::Failed(why), _)), _) => why,
                (_, Some(status)) => {
                    format!("it ended ({status}); what it printed is in the proxy's log")
                }
                (_, None) => "it did not answer in time, and has been ended".into(),
            }
        }
        _ => error.to_string(),
    }
}

fn exit_status(child: &mut Child) -> Option<ExitStatus> {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    while child.try_wait().ok()?.is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(10));
    }
    child.try_wait().ok()?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_for_sessions_ends_early_only_if_nothing_is_being_sent() {
        let limit = Duration::from_millis(20);
        let (_receipt, done) = mpsc::channel();
        assert!(!await_receipts(&done, limit, || Some(3)));

        for progress in [Some, |_| None] {
            let (receipt, done) = mpsc::channel();
            let (mut receipt, mut checks) = (Some(receipt), 0);
            assert!(await_receipts(&done, limit, || {
                checks += 1;
                receipt.take_if(|_| checks == 60);
                progress(checks)
            }));
        }
    }
}
