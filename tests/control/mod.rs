//! The real binary, under an operator's control: who gets in, what scripts do, and reloads.

mod actions;
mod bans;
mod files;
mod filters;
mod fleet;
mod goodbyes;
mod handshakes;
mod http;
mod impair;
mod keys;
mod kicks;
mod links;
mod lists;
mod messages;
mod other_sessions;
mod reload;
mod reload_results;
mod rendezvous;
mod rendezvous_key;
mod routing;
mod splits;
mod store;
