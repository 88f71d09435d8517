//! The limits on how fast a session's packets may come, and when a UDP session stops being provisional.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Bucket, Moment, Packet, Reason};
use crate::policy::{Limits, Permit, Replies};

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

impl Rates {
    /// Returns by how much the default packet rates are raised, as they are during a download.
    pub fn note_request(&mut self, size: usize) -> u32 {
        self.replies.note_request(size)
    }

    pub fn charge_request(
        &mut self,
        size: usize,
        limits: &Limits,
        factor: u32,
        now: Moment,
    ) -> Result<(), Reason> {
        if limits.packets.is_some_and(|limit| !self.packets.take(1, limit.rate(factor), now)) {
            return Err(Reason::PacketRate);
        }
        if limits.bytes.is_some_and(|rate| !self.bytes.take_or_borrow(size as u64, rate, now)) {
            return Err(Reason::ByteRate);
        }
        Ok(())
    }

    pub fn charge_reply(
        &mut self,
        reply: &Packet,
        permit: &mut Permit,
        now: Moment,
    ) -> Result<(), Reason> {
        let size = reply.data.len();
        let kind = self.replies.classify(&reply.data, permit.has_reply_budget(), now);
        permit.charge_reply(size, kind, now)?;
        self.replies.note_sent(size);
        self.is_answered = true;
        Ok(())
    }

    /// Notes that a packet of a provisional session's client has passed. Returns whether the client
    /// has now sent for long enough, and has been answered.
    pub fn note_passed(&mut self, now: Moment) -> bool {
        now - *self.first_passed.get_or_insert(now) >= ESTABLISH_AFTER && self.is_answered
    }
}
