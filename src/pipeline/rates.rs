//! The limits on how fast a session's packets may come, and when a UDP client becomes a player.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Pipeline;
use crate::model::{Bucket, Moment, Packet, Reason, Transport};
use crate::policy::Replies;

/// Where no decoder knows the handshake, a UDP session stops being provisional once its client has
/// sent for this long, and has been answered.
const ESTABLISH_AFTER: Duration = Duration::from_secs(3);

/// What a session has used of its limits.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rates {
    packets: Bucket,
    bytes: Bucket,
    replies: Replies,
    first_passed: Option<Moment>,
    is_answered: bool,
}

impl Pipeline {
    pub(super) fn charge_request(
        &mut self,
        size: usize,
        to: Option<SocketAddr>,
        now: Moment,
    ) -> Result<(), Reason> {
        let (limits, rates) = (&self.rules.limits, &mut self.rates);
        let mut factor = rates.replies.note_request(size);
        if self.target.transport() != Transport::Udp {
            return Ok(());
        }
        if let Some(room) = &mut self.room {
            if let Some((to, limit)) = to.zip(limits.packets) {
                room.charge_toward(to.ip(), limit.rate(factor), now)?;
            }
            factor = factor.max(room.rate_factor());
        }
        if limits.packets.is_some_and(|limit| !rates.packets.take(1, limit.rate(factor), now)) {
            return Err(Reason::PacketRate);
        }
        if limits.bytes.is_some_and(|rate| !rates.bytes.take_or_borrow(size as u64, rate, now)) {
            return Err(Reason::ByteRate);
        }
        self.permit.charge_packet(factor, now)
    }

    pub(super) fn charge_reply(&mut self, reply: &Packet, now: Moment) -> Result<(), Reason> {
        if !self.transports.lossy {
            return Ok(());
        }
        let (rates, size) = (&mut self.rates, reply.data.len());
        let kind = rates.replies.classify(&reply.data, self.permit.has_reply_budget(), now);
        self.permit.charge_reply(size, kind, now)?;
        rates.replies.note_sent(size);
        rates.is_answered = true;
        Ok(())
    }

    /// Called when a packet of a provisional session's client has passed. Time is no proof of an
    /// address, so this makes the session a player's and does not verify it.
    pub(super) fn establish_if_due(&mut self, now: Moment) {
        let awaits_handshake = || self.decoder.as_ref().is_some_and(|it| it.awaits_handshake());
        if now - *self.rates.first_passed.get_or_insert(now) >= ESTABLISH_AFTER
            && self.rates.is_answered
            && !awaits_handshake()
        {
            self.permit.establish();
        }
    }
}
