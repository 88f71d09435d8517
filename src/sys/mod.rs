//! All of the project's `unsafe`: the calls that no crate wraps as we need them.
#![allow(unsafe_code)]

mod cache;
pub mod lua;
mod socket;

pub use cache::prefetch;
pub use socket::*;
