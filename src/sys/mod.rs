//! All of the project's `unsafe`: the calls into C that no crate wraps as we need them.
#![allow(unsafe_code)]

pub mod lua;
mod socket;

pub use socket::*;
