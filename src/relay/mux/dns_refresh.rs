//! Decides when the name that a page's UDP socket was opened with has to be looked up again.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;

use crate::model::Moment;
use crate::relay::failover::{LONGEST_GAP, silence_timeout};
use crate::servers::Health;
use crate::transport::mux::ServerStatus;

/// How often a socket that is sending checks its server's status.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct DnsRefresh {
    checked_at: Option<Moment>,
    silence: Duration,
    pub health: Arc<Health>,
    /// The look-up under way.
    pub task: Option<AbortHandle>,
}

impl DnsRefresh {
    /// Whether a check is due. Call it for each datagram that is sent.
    pub fn is_due(&mut self, now: Moment) -> bool {
        now - *self.checked_at.get_or_insert(now) >= INTERVAL && self.task.is_none()
    }

    /// Whether to look the name up, given the `outcome` since the last check and `limits.handshake`.
    pub fn check(
        &mut self,
        outcome: ServerStatus,
        handshake: Option<Duration>,
        now: Moment,
    ) -> bool {
        let gap = now - self.checked_at.replace(now).unwrap_or(now);
        if outcome == ServerStatus::Answered {
            self.health.note_answer(now);
        }
        self.silence += gap.min(LONGEST_GAP);
        let is_silent = silence_timeout(handshake, self.health.has_answered())
            .is_some_and(|it| self.silence > it);
        if is_silent || outcome != ServerStatus::Nothing {
            self.silence = Duration::ZERO;
        }
        outcome == ServerStatus::Bounced || (outcome == ServerStatus::Nothing && is_silent)
    }
}

impl Drop for DnsRefresh {
    fn drop(&mut self) {
        self.task.iter().for_each(AbortHandle::abort);
    }
}
