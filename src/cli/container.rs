//! Hints for common mistakes when running in a container.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{env, fs, io};

use tracing::warn;

use crate::config::Config;
use crate::net::Listener;

/// Docker and Podman create these files.
const FILES: [&str; 2] = ["/.dockerenv", "/run/.containerenv"];
/// Kubernetes sets the first of these, and the second is systemd's convention.
const VARIABLES: [&str; 2] = ["KUBERNETES_SERVICE_HOST", "container"];

fn is_inside() -> bool {
    FILES.iter().any(|file| Path::new(file).exists())
        || VARIABLES.iter().any(|name| env::var_os(name).is_some_and(|value| !value.is_empty()))
}

/// Warns about loopback listeners, which a published port cannot reach, unless `before` had them.
pub fn warn_of_loopback(config: &Config, before: Option<&Config>) {
    let known: Vec<_> = before.into_iter().flat_map(on_loopback).collect();
    for (route, listener) in on_loopback(config).filter(|it| !known.contains(it) && is_inside()) {
        let mut open = listener.clone();
        open.address.set_ip(match listener.address.ip() {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        });
        warn!(
            route,
            "{listener} is on the container's own loopback, which a published port does not \
             reach; to let players in, write its host as in {open}"
        );
    }
}

/// Yields the first port of each range. Skips port 0, which cannot be published.
fn on_loopback(config: &Config) -> impl Iterator<Item = (&str, &Listener)> {
    (config.routes.iter())
        .flat_map(|route| route.listeners.iter().map(|listener| (&*route.name, listener)))
        .filter(|(_, it)| it.address.ip().is_loopback() && it.address.port() != 0 && it.offset == 0)
}

/// Adds a note on what an OS error usually means in a container. Errors are matched by their text,
/// because config errors arrive already formatted.
pub fn explain(error: Box<dyn Error>) -> Box<dyn Error> {
    if !is_inside() {
        return error;
    }
    let user = match fs::metadata("/proc/self") {
        Ok(process) => format!("user {} and group {}", process.uid(), process.gid()),
        Err(_) => "a user of its own".into(),
    };
    let notes = [
        (libc::ENOENT, "a container has only those of the host's files that are mounted into it"),
        (libc::EISDIR, "Docker mounts a new folder if the host has no such file; check its path"),
        (libc::EACCES, &format!("this container runs as {user}, whoever started it")),
        (libc::EROFS, "in a read-only container, mount a writable volume at that folder"),
    ];
    let mut text = error.to_string().trim_end().to_owned();
    for (code, note) in notes {
        if text.contains(&io::Error::from_raw_os_error(code).to_string()) {
            text += &format!("\nnote: {note}");
        }
    }
    text.into()
}
