//! The configuration: what a file or the command line asks for, checked and typed.

mod host;
mod impls;
mod types;

pub use host::{BadHost, unwrap_ipv4};
pub use types::*;
