//! The configuration: what a file or the command line asks for, checked and typed.
//!
//! A file (`file`, `yaml`) or the flags (`flags`) become a `tree`. `load`, `route` and `scripts`
//! walk it with the helpers in `field`, and a key is known by being asked for there. Small pure
//! parsers read the values (`url`, `ranges`, `origin`, `units`), and `wiring` compares the routes.
//! Whatever is wrong ends up in `problems`. Nothing here resolves a name or binds a port.

mod field;
mod file;
mod files;
mod flags;
mod host;
mod impls;
mod load;
mod origin;
mod problems;
mod ranges;
mod route;
mod scripts;
#[cfg(test)]
mod tests;
mod tree;
mod types;
mod units;
mod url;
mod variables;
mod wiring;
mod yaml;

pub use files::{Files, Stamp};
pub use flags::Flags;
pub use host::{BadHost, unwrap_ipv4};
pub use load::{DEFAULT_ADMIN, admin_address};
pub use problems::Problems;
pub use types::*;
