//! An open session as plain data, for the process that takes over in an upgrade.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::delays::{Delays, SavedDelays};
use super::timers::SavedTimers;
use super::{CLIENT, Input, Observer, Output, Peer, SERVER, Session, State};
use crate::model::{Moment, Packet, Stage};
use crate::pipeline::Pipeline;
use crate::transport::{Queue, SavedQueue};

/// It has neither the pipeline nor the links.
#[derive(Serialize, Deserialize)]
pub struct SavedSession {
    peers: [Peer; 2],
    timers: SavedTimers,
    queues: [SavedQueue; 2],
    delays: SavedDelays,
    unaddressed: VecDeque<(Packet, Stage)>,
    has_resume_key: bool,
}

impl<O: Observer> Session<O> {
    /// Whether the session is open, and has nothing left for its driver to do.
    pub fn can_be_saved(&self) -> bool {
        matches!(self.state, State::Open) && self.events.is_empty()
    }

    pub fn save(&self) -> SavedSession {
        SavedSession {
            peers: self.peers.clone(),
            timers: self.timers.save(),
            queues: self.forwarder.queues.each_ref().map(Queue::save),
            delays: self.forwarder.delays.save(),
            unaddressed: self.forwarder.unaddressed.clone(),
            has_resume_key: self.has_resume_key,
        }
    }

    /// A session that was dialling its server starts to do so again.
    pub fn restore(pipeline: Pipeline, observer: O, saved: SavedSession, now: Moment) -> Self {
        let SavedSession { mut peers, timers, queues, delays, unaddressed, has_resume_key } = saved;
        let mut session = Self::new(pipeline, observer, now);
        session.timers.restore(timers);
        let forwarder = &mut session.forwarder;
        forwarder.needs_dial &= peers[SERVER as usize].output == Output::Connecting;
        forwarder.queues = queues.map(Queue::restore);
        forwarder.delays = Delays::restore(delays, forwarder.pipeline.impairment());
        forwarder.unaddressed_size = unaddressed.iter().map(|(packet, _)| packet.weight()).sum();
        forwarder.unaddressed = unaddressed;
        // The link of a client that was resuming goes to the old process, so it has to try again.
        if peers[CLIENT as usize].output == Output::Connecting {
            peers[CLIENT as usize].set(Input::Unconnected, Output::Away);
        }
        Self { state: State::Open, peers, has_resume_key, ..session }
    }
}
