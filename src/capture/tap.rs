//! Records one session's packets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use super::buffer::{CaptureBuffer, CapturedSession, PacketMetadata};
use super::history::History;
use crate::capture::{Carrier, SessionComment};
use crate::model::{Moment, PacketEvent, Reason, SessionInfo, Stage};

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

/// Whether a packet is written as UDP or as TCP.
#[derive(Clone, Copy)]
pub enum Layout<'a> {
    Datagram,
    /// The bytes of the stream, and how many of them at the start and at the end are framing.
    Stream(&'a [u8], [u8; 2]),
}

impl Tap {
    pub fn new(session: &SessionInfo, comment: SessionComment) -> Self {
        let opened = comment.opened;
        Self {
            captured: captured_session(session, comment),
            local: session.local,
            // The initial numbers come from a clock, as in TCP. Otherwise a later session on the
            // same ports would look like retransmissions.
            sequences: [(opened / 4_000) as u32; 2],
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
        if session.client != self.captured.client || comment != self.captured.introduction {
            self.captured = captured_session(session, comment);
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
        let PacketEvent { from, stage, replaced, now, .. } = *event;
        let (carrier, payload, framing) = match layout {
            Layout::Datagram => (Carrier::Udp, &event.data[..], [0; 2]),
            Layout::Stream(bytes, framing) => {
                // The packet's bytes were recorded when it passed, and must not be in the stream
                // twice.
                let (bytes, framing) =
                    if stage == Stage::Queue { Default::default() } else { (bytes, framing) };
                (Carrier::next_tcp(&mut self.sequences, from, bytes.len()), bytes, framing)
            }
        };
        let (server, verdict) = (event.server.unwrap_or(self.local), event.verdict.clone());
        let trigger = self.trigger.take();
        let metadata = PacketMetadata {
            time,
            from,
            server,
            room_port: event.room_port,
            carrier,
            framing,
            stage,
            verdict,
            replaced,
            trigger,
        };
        if buffer.before.is_none() || self.triggered_until.is_some_and(|until| now <= until) {
            buffer.put(&self.captured, metadata, payload, now);
        } else {
            self.forget_old(buffer, now);
            self.history.push(now, PacketMetadata { trigger: None, ..metadata }, payload);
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

fn captured_session(session: &SessionInfo, introduction: SessionComment) -> Arc<CapturedSession> {
    let (client, room, introduced_in) = (session.client, session.room.get(), AtomicU64::new(0));
    Arc::new(CapturedSession { session: session.id, client, room, introduction, introduced_in })
}
