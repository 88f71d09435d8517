//! The delay, loss and other faults that `impair` adds to a link.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Direction;

/// No game survives a longer delay, and delayed packets use memory.
pub const LONGEST_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Impair {
    /// By sender, in order of time. Settings that never change are a trace of one step.
    pub steps: [Arc<[Step]>; 2],
    /// If this is `None`, each session gets its own random seed.
    pub seed: Option<u64>,
}

/// Conditions that hold until the sender's next step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// Since the session's first impaired packet.
    pub at: Duration,
    pub conditions: Conditions,
}

/// The state of one direction of a link. Probabilities are from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    pub delay: Duration,
    /// The delay varies uniformly by up to this much, in both directions.
    pub jitter: Duration,
    pub loss: f64,
    /// The average number of packets lost in a row. At 1 or less, losses are independent.
    pub burst: f64,
    /// Whether datagrams are treated as a stream's packets are, so that lost ones arrive late.
    pub retransmit: bool,
    pub duplicate: f64,
    pub reorder: f64,
    /// In bytes a second.
    pub rate: Option<u64>,
    /// All packets are held until the next step.
    pub stalled: bool,
}

impl Impair {
    pub fn steady(conditions: [Conditions; 2], seed: Option<u64>) -> Self {
        let step = |conditions| Arc::from([Step { at: Duration::ZERO, conditions }]);
        Self { steps: conditions.map(step), seed }
    }

    pub fn is_harmless(&self) -> bool {
        self.conditions().all(|it| *it == Conditions::default())
    }

    /// Whether any packet is to arrive twice, which a stream cannot do.
    pub fn duplicates(&self) -> bool {
        self.conditions().any(|it| it.duplicate > 0.0)
    }

    fn conditions(&self) -> impl Iterator<Item = &Conditions> {
        self.steps.iter().flat_map(|steps| &**steps).map(|step| &step.conditions)
    }

    /// The conditions for a sender, unless they change with time.
    pub fn steady_for(&self, from: Direction) -> Option<Conditions> {
        match *self.steps[from as usize] {
            [Step { at: Duration::ZERO, conditions }] => Some(conditions),
            _ => None,
        }
    }

    /// Returns the conditions at `elapsed`, and the time of the next change.
    #[inline]
    pub fn at(&self, from: Direction, elapsed: Duration) -> (Conditions, Option<Duration>) {
        let steps = &self.steps[from as usize];
        let (past, future) = steps.split_at(steps.partition_point(|step| step.at <= elapsed));
        let conditions = past.last().map(|step| step.conditions).unwrap_or_default();
        (conditions, future.first().map(|step| step.at))
    }
}
