//! Records one session's packets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::buffer::CaptureBuffer;
use super::history::History;
use super::record::{CapturedSession, Layout, PacketMetadata};
use crate::capture::SessionComment;
use crate::model::{Moment, PacketEvent, Reason, SessionInfo};

pub struct Tap {
    captured: Arc<CapturedSession>,
    /// Used as the server's address until that is known.
    local: SocketAddr,
    /// The next sequence number of the synthetic TCP stream, by direction.
    pub sequences: [u32; 2],
    history: History,
    /// After a trigger, packets are written without buffering until this time.
    triggered_until: Option<Moment>,
    /// A trigger whose reason has not been attached to a frame yet.
    trigger: Option<Reason>,
}

impl Tap {
    pub fn new(session: &SessionInfo, comment: SessionComment) -> Self {
        let captured = CapturedSession::new(session, comment);
        Self {
            sequences: captured.first_sequences(),
            captured,
            local: session.local,
            history: History::default(),
            triggered_until: None,
            trigger: None,
        }
    }

    /// Updates the tap after a resume, or after a reload, which may change the mode or `redact`.
    pub fn carry_over(
        &mut self,
        buffer: &CaptureBuffer,
        session: &SessionInfo,
        comment: SessionComment,
    ) {
        if !self.captured.is_same(session, &comment) {
            self.captured = CapturedSession::new(session, comment);
        }
        if buffer.before.is_none() {
            self.history = History::default();
        }
    }

    /// `time` is the event's time since the Unix epoch.
    pub fn record(
        &mut self,
        buffer: &CaptureBuffer,
        event: &PacketEvent,
        layout: Layout,
        time: Duration,
    ) {
        let (metadata, payload) =
            PacketMetadata::of(event, layout, &mut self.sequences, self.local, time);
        let (trigger, now) = (self.trigger.take(), event.now);
        if buffer.before.is_none() || self.triggered_until.is_some_and(|until| now <= until) {
            buffer.put(&self.captured, PacketMetadata { trigger, ..metadata }, payload, now);
        } else {
            self.forget_old(buffer, now);
            self.history.push(now, metadata, payload);
        }
    }

    /// Writes the buffered packets, and keeps writing new ones for the length of `before`.
    pub fn trigger(&mut self, buffer: &CaptureBuffer, reason: Reason, now: Moment) {
        let Some(before) = buffer.before else { return };
        self.forget_old(buffer, now);
        (self.triggered_until, self.trigger) = (Some(now + before), Some(reason));
        // The reason goes on the latest frame, because a closing session has no next one.
        let mut kept = self.history.take();
        while let Some((_, mut metadata, payload)) = kept.pop_front() {
            metadata.trigger = self.trigger.take_if(|_| kept.is_empty());
            buffer.put(&self.captured, metadata, &payload, now);
        }
    }

    pub fn forget_old(&mut self, buffer: &CaptureBuffer, now: Moment) {
        if let Some(before) = buffer.before {
            self.history.forget_older(before, now);
        }
    }
}
