//! The real binary, under an operator's control: who gets in, what scripts do, and reloads.

mod actions;
mod bans;
mod keys;
mod messages;
mod reload;
mod routing;
#[path = "../support/mod.rs"]
mod support;
