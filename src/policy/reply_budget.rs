//! Bounds what is sent to UDP addresses that may be forged.

use std::sync::Arc;

use super::limiter_table::Allowance;
use super::replies::ReplyKind;
use crate::model::{Bucket, Moment, Rate};

pub const DEFAULT_BYTES_PER_SECOND: u64 = 256 << 10;
/// The factor by which a network's budget is raised when its clients are probably real players.
const LIKELY_PLAYERS: u32 = 8;

/// The rates that are derived from `limits.provisional_bytes_per_second`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReplyLimit {
    provisional: Rate,
    /// For the amplified replies of one session that is past being provisional.
    established: Rate,
    /// Whether the limit was configured explicitly. It then applies to every reply to a provisional
    /// session.
    is_strict: bool,
}

impl ReplyLimit {
    pub fn new(bytes_per_second: u64, is_strict: bool) -> Self {
        let established = Rate::per_second(bytes_per_second.max(DEFAULT_BYTES_PER_SECOND));
        Self { provisional: Rate::per_second(bytes_per_second), established, is_strict }
    }
}

/// What a /24 or /56 has been sent. Its provisional sessions are counted apart, so that a burst of
/// forged datagrams takes nothing from the players there.
#[derive(Default)]
pub struct NetworkBudget {
    provisional: Bucket,
    established: Bucket,
}

impl Allowance for NetworkBudget {
    fn is_idle(&self, now: Moment) -> bool {
        self.provisional.is_full(now) && self.established.is_full(now)
    }
}

/// What one session's replies are charged to, until its address is verified.
pub struct ReplyBudget {
    limit: ReplyLimit,
    network: Arc<NetworkBudget>,
    own: Bucket,
}

impl ReplyBudget {
    pub fn new(limit: ReplyLimit, network: Arc<NetworkBudget>) -> Box<Self> {
        Box::new(Self { limit, network, own: Bucket::default() })
    }

    /// Charges for a reply, and returns whether it may be sent.
    pub fn charge(&self, size: usize, kind: ReplyKind, is_provisional: bool, now: Moment) -> bool {
        let Self { limit, network, own } = self;
        let take = |bucket: &Bucket, rate| bucket.take_or_borrow(size as u64, rate, now);
        match (is_provisional, kind) {
            (true, _) if limit.is_strict => take(&network.provisional, limit.provisional),
            (true, ReplyKind::Amplified) => take(&network.provisional, limit.provisional),
            (true, ReplyKind::Ordinary) => {
                take(&network.provisional, limit.provisional.times(LIKELY_PLAYERS))
            }
            (false, ReplyKind::Amplified) => {
                take(own, limit.established)
                    && take(&network.established, limit.established.times(LIKELY_PLAYERS))
            }
            (_, ReplyKind::Download) | (false, ReplyKind::Ordinary) => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ReplyKind::{Amplified, Download, Ordinary};
    use super::*;

    /// How many KiB some sessions of one network are sent at one moment, of 16 MiB each.
    fn sent(limit: ReplyLimit, sessions: usize, kind: ReplyKind, is_provisional: bool) -> usize {
        let network = Arc::<NetworkBudget>::default();
        let session = |_| {
            let budget = ReplyBudget::new(limit, network.clone());
            (0..16_384)
                .filter(|_| budget.charge(1_024, kind, is_provisional, Moment::START))
                .count()
        };
        (0..sessions).map(session).sum()
    }

    #[test]
    fn the_default_depends_on_the_kind_of_reply() {
        let limit = ReplyLimit::new(DEFAULT_BYTES_PER_SECOND, false);
        let kinds = [Amplified, Ordinary, Download];
        assert_eq!(kinds.map(|kind| sent(limit, 2, kind, true)), [256, 2_048, 32_768]);
        assert_eq!(kinds.map(|kind| sent(limit, 1, kind, false)), [256, 16_384, 16_384]);
        assert_eq!(sent(limit, 20, Amplified, false), 2_048);
    }

    #[test]
    fn a_written_limit_holds_for_every_reply_to_a_provisional_session() {
        let limit = ReplyLimit::new(4 << 10, true);
        assert_eq!([Amplified, Ordinary, Download].map(|kind| sent(limit, 2, kind, true)), [4; 3]);
        assert_eq!(sent(limit, 1, Amplified, false), 256);
    }
}
