//! What is allowed, as pure functions of addresses and time.

mod destination;
mod special;

pub use crate::config::unwrap_ipv4;
pub use destination::{Admitted, Allow};
