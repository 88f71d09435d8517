//! What a session gives to its route's capture.

use std::cell::RefCell;

use super::Session;
use crate::capture::{CaptureBuffer, Layout, Tap};
use crate::framing;
use crate::model::{Direction, Framing, Moment, PacketEvent, Reason, Transport};

thread_local! {
    static FRAMED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

impl Session {
    pub(super) fn record(&mut self, sighting: &PacketEvent) {
        if self.route.tray.is_none() {
            return;
        }
        let [client, server] = Direction::BOTH.map(|sender| self.transport(sender));
        let has_stream = client == Transport::Tcp || server == Transport::Tcp;
        let framing = if has_stream { self.shape().framing } else { Framing::Raw };
        let time = self.route.plan.rules.shared.store.calendar.unix(sighting.now);
        let Some((tap, tray)) = self.tap() else { return };
        if server == Transport::Udp {
            return tap.record(tray, sighting, Layout::Datagram, time);
        }
        FRAMED.with_borrow_mut(|framed| {
            tap.record(tray, sighting, in_stream(framing, sighting.data, framed), time);
        });
    }

    /// Has a triggered capture write what it has kept of this session, and what follows.
    pub(super) fn trigger_capture(&mut self, reason: Reason, now: Moment) {
        if let Some((tap, tray)) = self.tap() {
            tap.trigger(tray, reason, now);
        }
    }

    /// A session that has gone quiet gives up its packets as they age.
    pub(super) fn age_capture(&mut self, now: Moment) {
        if let (Some(tap), Some(tray)) = (&mut self.tap, &self.route.tray) {
            tap.forget_old(tray, now);
        }
    }

    pub(super) fn carry_capture_over(&mut self) {
        match (&mut self.tap, &self.route.tray) {
            (Some(tap), Some(tray)) => {
                tap.carry_over(tray, self.pipeline.info(), &self.route.plan.rules.redact)
            }
            _ => self.tap = None,
        }
    }

    fn tap(&mut self) -> Option<(&mut Tap, &CaptureBuffer)> {
        let (tray, redact) = (self.route.tray.as_ref()?, &self.route.plan.rules.redact);
        let to_websocket = self.transport(Direction::FromServer).is_web();
        let new =
            || Box::new(Tap::new(self.pipeline.info(), to_websocket, self.entry.opened(), redact));
        Some((self.tap.get_or_insert_with(new), tray))
    }
}

/// A packet that its framing cannot carry goes without.
fn in_stream<'a>(framing: Framing, payload: &'a [u8], framed: &'a mut Vec<u8>) -> Layout<'a> {
    framed.clear();
    match (framing != Framing::Raw).then(|| framing::enclose(framing, payload, framed)) {
        Some(Ok(margins)) => Layout::Stream(framed, margins),
        _ => Layout::Stream(payload, [0; 2]),
    }
}
