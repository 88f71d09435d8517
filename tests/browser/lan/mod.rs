//! Rooms, through the wire format.

mod datagrams;
mod member;
mod servers;
mod streams;
mod upgrade;
mod views;
