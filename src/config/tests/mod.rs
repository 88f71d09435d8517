//! The reader as its users meet it: text in, and a config or messages out.

mod accepted;
mod access;
mod capture;
mod decoders;
mod files;
mod impair;
mod refused;
mod rendezvous;
mod schema_codec;
mod schemas;
mod secrecy;

use std::path::Path;

use super::*;
use crate::model::{Fallback, Framing, Secret, Setting};
use crate::net::{AllowEntry, Destination, HostPattern, Origin};

const MINIMAL: &str = "routes:\n  a:\n    listen: ws://:8080\n    upstream: udp://game:7777\n";

fn env(name: &str) -> Option<String> {
    let known = [("PORT", "7777"), ("EMPTY", ""), ("SECRET", "hunter2"), ("NET", "10.9.8.7/8")];
    known.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
}

fn parse(text: &str) -> Result<Config, ConfigError> {
    Config::parse_in(text, Path::new("t.yaml"), &env, &Default::default())
}

/// A file with one route, whose keys are separated by ` | ` and start on line 3.
fn with_route(keys: &str) -> String {
    format!("routes:\n  a:\n    {}\n", keys.replace(" | ", "\n    "))
}

fn route(keys: &str) -> Route {
    parse(&with_route(keys)).unwrap().routes.remove(0)
}

/// Asserts that there is just one problem, that it is at `place`, and what it says.
#[track_caller]
fn assert_problem(result: Result<Config, ConfigError>, place: &str, says: &str) {
    let Err(problems) = result else { panic!("accepted, where {says:?} was expected") };
    let message = problems.to_string();
    assert_eq!(message.lines().filter(|line| line.starts_with("error: ")).count(), 1, "{message}");
    assert!(message.contains(&format!("t.yaml:{place}")), "not at {place}:\n{message}");
    assert!(message.contains(says), "no {says:?} in:\n{message}");
}
