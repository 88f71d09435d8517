//! What `tollbridge inspect` makes of datagrams: [`Flows`] has a route judge them, on the capture's
//! `clock`, and [`Output`] prints each as `text` or `json`.

mod clock;
mod flows;
mod json;
mod output;
mod stage;
mod text;

pub use flows::Flows;
pub use output::{Format, Output};

use crate::model::{Decoded, Direction, Malformed, Verdict};

/// What there is to say of a datagram.
pub struct Finding {
    pub from: Direction,
    pub decoded: Option<Decoded>,
    pub error: Option<Malformed>,
    pub verdict: Verdict,
}
