//! The integration tests. They are one binary, so that the harness is compiled and linked once.
//! A new file or folder here runs only after it is added to this list.

mod admin;
mod browser;
mod capture;
mod control;
mod docs;
mod inspect;
mod lag;
mod layering;
mod library;
mod relay;
mod replay;
mod schema;
mod servers;
mod support;
mod upgrade;
mod wire;
