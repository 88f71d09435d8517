//! The relay from end to end: the real binary, between real sockets on loopback.

#[path = "../support/mod.rs"]
mod support;

mod packets;
