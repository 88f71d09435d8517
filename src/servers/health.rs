//! What sessions and probes have found out about a server, or about one of its addresses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::model::Moment;

/// How long a server that failed a session is passed over, if there is another.
pub(super) const PENALTY: Duration = Duration::from_secs(10);
/// A server is down once this many probes in a row have failed.
pub const FAILURES_UNTIL_DOWN: u32 = 3;

#[derive(Default)]
pub struct Health {
    pub(super) sessions: AtomicUsize,
    pub(super) failing_until: AtomicU64,
    /// Zero if it has never answered. Only UDP sessions set it.
    answered_at: AtomicU64,
    /// Whether DNS has omitted this address from one answer, and returned it in a later one.
    pub is_round_robin: AtomicBool,
    pub probes: Mutex<ProbeHistory>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ProbeHistory {
    /// Those since the last success.
    pub failures: u32,
    /// When the last probe ended, and how long it took or why it failed.
    pub last: Option<(Moment, Result<Duration, String>)>,
    /// That of the last probe that succeeded.
    pub report: Option<Arc<ServerReport>>,
}

/// What a server has said of itself. All text is bounded, and safe to show.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerReport {
    pub name: Option<String>,
    pub map: Option<String>,
    /// Without bots, where the protocol tells them apart.
    pub players: Option<u32>,
    pub max_players: Option<u32>,
    /// The reply's own fields, by the protocol's names for them.
    pub details: BTreeMap<String, String>,
}

impl Health {
    pub fn fail(&self, now: Moment) {
        self.failing_until.store((now + PENALTY).nanos(), Relaxed);
    }

    pub fn is_failing(&self, now: Moment) -> bool {
        self.failing_until.load(Relaxed) > now.nanos()
    }

    pub fn note_answer(&self, at: Moment) {
        self.answered_at.fetch_max(at.nanos(), Relaxed);
    }

    pub fn has_answered(&self) -> bool {
        self.answered_at.load(Relaxed) > 0
    }

    pub fn has_answered_within(&self, span: Duration, now: Moment) -> bool {
        let answered_at = Moment::START + Duration::from_nanos(self.answered_at.load(Relaxed));
        self.has_answered() && now - answered_at < span
    }

    pub fn sessions(&self) -> usize {
        self.sessions.load(Relaxed)
    }

    /// Records a probe's round trip and report, or its failure. Returns whether the server is up,
    /// if that has changed.
    pub fn note_probe(
        &self,
        outcome: Result<(Duration, ServerReport), String>,
        now: Moment,
    ) -> Option<bool> {
        let mut probes = self.probes.lock();
        let was_up = probes.is_up();
        probes.failures = if outcome.is_ok() { 0 } else { probes.failures.saturating_add(1) };
        let outcome = outcome.map(|(round_trip, report)| {
            probes.report = Some(report.into());
            round_trip
        });
        probes.last = Some((now, outcome));
        probes.is_up().filter(|&is_up| Some(is_up) != was_up)
    }
}

impl ProbeHistory {
    /// `None` until a probe has succeeded, or enough have failed.
    pub fn is_up(&self) -> Option<bool> {
        match self.failures {
            FAILURES_UNTIL_DOWN.. => Some(false),
            _ => self.report.as_ref().map(|_| true),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_failures_in_a_row_take_a_server_down_and_one_success_brings_it_back() {
        let health = Health::default();
        let changes = "xx+xx+xxxx++".chars().map(|probe| {
            let outcome = if probe == '+' { Ok(Default::default()) } else { Err(String::new()) };
            match health.note_probe(outcome, Moment::START) {
                None => '.',
                Some(true) => 'U',
                Some(false) => 'D',
            }
        });
        assert_eq!(changes.collect::<String>(), "..U.....D.U.");
    }
}
