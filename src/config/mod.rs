//! The configuration: what a file or the command line asks for, checked and typed.

mod types;

pub use types::*;
