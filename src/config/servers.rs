//! The servers of a fixed upstream: those in the config, in a file or in DNS, and its `fallback`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::field::Field;
use super::problems::{ValueError, invalid};
use super::{Files, file, url};
use crate::model::Transport;
use crate::net::{Host, Server};

/// The most servers that a file or an SRV name may give.
pub const MAX_SERVERS: usize = 1024;
const MAX_FILE: usize = 1 << 20;

/// A transport, and whether it runs over TLS.
pub type Scheme = (Transport, bool);

/// Servers that all have one scheme.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerList {
    pub transport: Transport,
    pub secure: bool,
    /// Those that were known as the config was read. It is empty only with `discovery`.
    pub servers: Vec<Server>,
    pub discovery: Option<Discovery>,
}

/// Where a list that changes while the proxy runs comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Discovery {
    File(PathBuf),
    Srv(Arc<str>),
}

impl ServerList {
    /// There must be at least one server.
    pub fn of(servers: Vec<Server>) -> Self {
        let Server { transport, secure, .. } = servers[0];
        Self { transport, secure, servers, discovery: None }
    }

    pub fn scheme(&self) -> Scheme {
        (self.transport, self.secure)
    }
}

/// Returns `None` unless the text is an `srv://` URL.
pub(super) fn srv_url(text: &str) -> Option<Result<ServerList, ValueError>> {
    let (_, name) = text.split_once("://").filter(|(it, _)| it.eq_ignore_ascii_case("srv"))?;
    let help = "write it like `srv://_game._udp.example.org`, with `_udp` or `_tcp` and no port";
    let name = match name.trim_end_matches('/').parse() {
        Ok(Host::Name(name)) => name,
        _ => return Some(invalid("this is not a service's name", help)),
    };
    let transport = match name.split('.').nth(1) {
        Some("_udp") => Transport::Udp,
        Some("_tcp") => Transport::Tcp,
        _ => return Some(invalid("the name does not say which transport its servers have", help)),
    };
    let discovery = Some(Discovery::Srv(name));
    Some(Ok(ServerList { transport, secure: false, servers: Vec::new(), discovery }))
}

/// Reads `{file: PATH}`. An empty file takes the scheme of the route's `fallback`.
pub(super) fn read_file_key(field: Field<'_>, fallback: Option<Scheme>) -> Option<ServerList> {
    let path =
        field.table("upstream: {file: servers.txt}", |table| table.require("file", "servers.txt"));
    path?.parse(|name| {
        let path = field.reader.path(name)?;
        let bytes = field.reader.file(name, MAX_FILE)?;
        // A change to it is no reason for a reload.
        field.reader.files.split_off(std::slice::from_ref(&path));
        let servers = parse_lines(&file::decode_text(&bytes), &path, None)?;
        let help = "list one like `udp://127.0.0.1:7777` in it, or give the route a `fallback`";
        let scheme = servers.first().map(|it| (it.transport, it.secure)).or(fallback);
        let (transport, secure) =
            scheme.ok_or_else(|| ValueError::new("the file has no server", help))?;
        Ok(ServerList { transport, secure, servers, discovery: Some(Discovery::File(path)) })
    })
}

/// The text of a server file.
pub fn read_server_file(path: &Path) -> Result<String, String> {
    let bytes = file::read(&Files::default(), path, MAX_FILE);
    bytes.map(|it| file::decode_text(&it)).map_err(|error| error.of(path.display()).to_string())
}

/// One invalid line fails the whole file, because it may mean that the file is only partly written.
pub fn parse_server_file(text: &str, path: &Path, scheme: Scheme) -> Result<Vec<Server>, String> {
    parse_lines(text, path, Some(scheme)).map_err(|error| error.to_string())
}

fn parse_lines(
    text: &str,
    path: &Path,
    mut scheme: Option<Scheme>,
) -> Result<Vec<Server>, ValueError> {
    let mut servers = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let line = line.split('#').next().unwrap_or_default().trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        let server = url::one_server(line).and_then(|server| {
            let ours = (server.transport, server.secure);
            let (transport, secure) = *scheme.get_or_insert(ours);
            if ours != (transport, secure) {
                let help =
                    format!("write `{}://`, as for the others", transport.url_scheme(secure));
                return invalid("the server has another scheme", help);
            }
            if servers.len() == MAX_SERVERS {
                return invalid(
                    "there are too many servers",
                    format!("list at most {MAX_SERVERS}"),
                );
            }
            Ok(server)
        });
        let server =
            server.map_err(|it| it.without_value().of(format!("{}:{number}", path.display())))?;
        if !servers.contains(&server) {
            servers.push(server);
        }
    }
    Ok(servers)
}
