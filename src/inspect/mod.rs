//! What `tollbridge inspect` makes of datagrams: [`Flows`] has a route judge them, on the capture's
//! `clock`, and [`Output`] prints each as `text` or `json`.

mod clock;
mod flows;
mod json;
mod output;
mod stage;
mod text;

use std::rc::Rc;

pub use flows::Flows;
pub use json::Ascii;
pub use output::{Format, Output};

use crate::model::{Decoded, Direction, Malformed, Verdict};

/// What there is to say of a datagram.
pub struct Finding {
    pub from: Direction,
    /// The client's address and the server's, written out once for their whole flow.
    addresses: Rc<[String; 2]>,
    pub decoded: Option<Box<Decoded>>,
    pub error: Option<Malformed>,
    pub verdict: Verdict,
}

impl Finding {
    fn source_and_destination(&self) -> [&str; 2] {
        [&self.addresses[self.from as usize], &self.addresses[self.from.reverse() as usize]]
    }
}
