//! The inside of the `tollbridge` binary. It is a library so that tests and benchmarks can reach
//! it, and is no public API. `docs/architecture.md` is the map.
#![doc(hidden)]

#[cfg(not(target_os = "linux"))]
compile_error!("Tollbridge runs on Linux. Elsewhere, use the container image or WSL 2.");

mod access_log;
mod acme;
pub mod admin;
pub mod capture;
pub mod cli;
pub mod config;
pub mod demo;
mod http;
pub mod inspect;
pub mod lan;
pub mod lists;
pub mod metrics;
mod monitor;
pub mod net;
pub mod offline;
mod owned_thread;
pub mod pipeline;
pub mod plan;
pub mod policy;
mod registry;
pub mod relay;
pub mod rendezvous;
mod replay;
pub mod script;
mod script_test;
pub mod servers;
mod session;
pub mod store;
mod sys;
pub mod transport;
mod upgrade;

pub use tollbridge_decode as decode;
pub use tollbridge_model as model;
pub use tollbridge_model::framing;
