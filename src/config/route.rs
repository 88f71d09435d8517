//! One route: its keys, and whether they make sense together.

use std::sync::Arc;

use super::field::{Field, Table, keyword};
use super::problems::{Fault, Source, nearest};
use super::tree::Value;
use super::url::{self, Listen};
use super::wiring::Wiring;
use super::{
    AllowEntry, Clients, Fallback, Framing, Limits, Origin, Route, Server, Setting, Upstream,
};
use super::{origin, ranges, scripts, units};
use crate::model::Transport;

const MAX_NAME: usize = 64;
const MAX_PACKET_SIZE: u64 = 16 << 20;
const LISTEN: &str = "ws://127.0.0.1:8080";
const SERVER: &str = "udp://127.0.0.1:7777";

const FRAMINGS: [(&str, Framing); 7] = [
    ("raw", Framing::Raw),
    ("u16be", Framing::U16Be),
    ("u16le", Framing::U16Le),
    ("u32be", Framing::U32Be),
    ("u32le", Framing::U32Le),
    ("varint", Framing::Varint),
    ("line", Framing::Line),
];

/// A route's two ends. Each is missing if it could not be read, and checks that need it are
/// skipped, so that one mistake gives one message.
struct Ends<'a> {
    listens: Option<Vec<(Field<'a>, Listen)>>,
    upstream: Option<(Field<'a>, Upstream)>,
}

/// A key that is wrong gets its default here. The config is refused all the same.
pub fn read<'a>(name: &'a str, field: Field<'a>, wiring: &mut Wiring<'a>) -> Option<Route> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    if !plain || !(1..=MAX_NAME).contains(&name.len()) {
        let help = format!("use 1 to {MAX_NAME} ASCII letters, digits, `_`, `.` and `-`");
        field.refuse_key(Fault::new("this cannot be a route's name", help));
    }
    field.table(&format!("NAME: {{listen: {LISTEN}, upstream: {SERVER}}}"), |table| {
        let listens =
            table.require("listen", LISTEN).and_then(|field| listens(name, field, wiring));
        let upstream = table.require("upstream", SERVER).and_then(|field| {
            Some((field, upstream(name, field, listens.as_deref().unwrap_or_default(), wiring)?))
        });
        let ends = Ends { listens, upstream };
        ends.check_listeners_suit_upstream();
        let allow = ends.allow(table.get("allow"));
        let framing = table.get("framing").and_then(|field| ends.framing(field, allow.as_deref()));
        let origins = table.get("origins").and_then(|field| ends.origins(field));
        let clients = table.get("clients").and_then(clients);
        let scripts = table.get("scripts").and_then(|field| field.list(scripts::read));
        let limits = table.get("limits").and_then(|field| field.table("{sessions: 100}", limits));
        Some(Route {
            name: Arc::from(name),
            listeners: ends.listens?.iter().flat_map(|(_, listen)| listen.listeners()).collect(),
            upstream: ends.upstream?.1,
            allow: allow?,
            framing,
            origins,
            clients: clients.unwrap_or_default(),
            scripts: scripts.unwrap_or_default(),
            on_script_error: Fallback::default(),
            limits: limits.unwrap_or_default(),
            pages: &[],
        })
    })
}

fn listens<'a>(
    route: &'a str,
    field: Field<'a>,
    wiring: &mut Wiring<'a>,
) -> Option<Vec<(Field<'a>, Listen)>> {
    field.filled_list(&format!("write a URL like `{LISTEN}`"), |item| {
        let listen = item.parse(Listen::parse)?;
        wiring.add_listen(route, item, &listen)?;
        Some((item, listen))
    })
}

fn upstream<'a>(
    route: &'a str,
    field: Field<'a>,
    listens: &[(Field<'a>, Listen)],
    wiring: &mut Wiring<'a>,
) -> Option<Upstream> {
    let help = format!("write a URL like `{SERVER}`, or `prefix` or `path`");
    let is_alone = field.items().len() == 1;
    let (mut mode, mut transport) = (None, None);
    let servers = field.filled_list(&help, |item| {
        item.parse(|text| {
            if !text.contains(':') {
                mode = Some(named_by_client(text, is_alone, &help)?);
                return Ok(None);
            }
            let server = url::server(text)?;
            if *transport.get_or_insert(server.transport) != server.transport {
                let help = "give every server in the list the same scheme";
                return Err(Fault::new("the servers are of different transports", help));
            }
            check_ranges_match(&server, listens)?;
            wiring.add_server(route, item, &server);
            Ok(Some(server))
        })
    })?;
    Some(mode.unwrap_or_else(|| Upstream::Fixed(servers.into_iter().flatten().collect())))
}

fn named_by_client(word: &str, is_alone: bool, help: &str) -> Result<Upstream, Fault> {
    let modes = ["prefix", "path"];
    match &*word.to_ascii_lowercase() {
        _ if !is_alone => {
            Err(Fault::new("this is not a URL", "a list can only hold servers' URLs"))
        }
        "prefix" => Ok(Upstream::Prefix),
        "path" => Ok(Upstream::Path),
        _ if nearest(word, &modes).is_some() => {
            Err(Fault::unknown("unknown upstream", word, &modes))
        }
        _ => Err(Fault::new("unknown upstream", help)),
    }
}

fn check_ranges_match(server: &Server, listens: &[(Field<'_>, Listen)]) -> Result<(), Fault> {
    let ours = server.ports.len();
    let mut lengths = listens.iter().map(|(_, listen)| listen.ports.len());
    match lengths.find(|&theirs| ours > 1 && theirs != ours) {
        None => Ok(()),
        Some(theirs) => Err(Fault::new(
            format!("the upstream has {ours} ports, but a listener has {theirs}"),
            "ranges map port by port: make them equally long, or give the upstream one port",
        )),
    }
}

impl Ends<'_> {
    /// Unknown if `listen` is wrong.
    fn listens_on(&self, transport: Transport) -> Option<bool> {
        Some(self.listens.as_ref()?.iter().any(|(_, listen)| listen.transport == transport))
    }

    fn check_listeners_suit_upstream(&self) {
        let Some((_, upstream)) = &self.upstream else { return };
        for (field, listen) in self.listens.iter().flatten() {
            match (upstream, listen.transport) {
                (Upstream::Prefix, Transport::Udp) => field.refuse(Fault::new(
                    "a `prefix` route cannot listen on UDP, where senders can be forged",
                    "listen on `ws://` or `tcp://`, or name a fixed upstream",
                )),
                (Upstream::Path, Transport::Udp | Transport::Tcp) => field.refuse(Fault::new(
                    "a `path` route needs a WebSocket listener, since only those have a path",
                    "listen on `ws://`, or name a fixed upstream",
                )),
                _ => {}
            }
        }
    }

    fn allow(&self, field: Option<Field<'_>>) -> Option<Vec<AllowEntry>> {
        let Some((upstream_field, upstream)) = &self.upstream else {
            return field?.list(|it| it.parse(ranges::short_entry));
        };
        let field = field.filter(|field| !field.items().is_empty());
        match (upstream, field) {
            (Upstream::Fixed(_), None) => return Some(Vec::new()),
            (Upstream::Prefix, Some(field)) => {
                return field.list(|it| it.parse(ranges::prefix_entry));
            }
            (Upstream::Path, Some(field)) => return field.list(|it| it.parse(ranges::allow_entry)),
            (Upstream::Fixed(_), Some(field)) => field.refuse_key(Fault::new(
                "`allow` has no effect with a fixed upstream",
                "remove it: it lists the servers that clients of `prefix` or `path` may name",
            )),
            (_, None) => {
                let example = match upstream_field.reader.source {
                    Source::File { .. } => format!("allow: [{SERVER}]"),
                    Source::Flags(_) => format!("--allow {SERVER}"),
                };
                upstream_field.refuse(Fault::new(
                    "clients name the server here, so without `allow` this would be an open relay",
                    format!("list the servers that they may reach, as in `{example}`"),
                ));
            }
        }
        None
    }

    fn framing(&self, field: Field<'_>, allow: Option<&[AllowEntry]>) -> Option<Framing> {
        let framing = field.parse(|text| keyword("framing", text, &FRAMINGS))?;
        let (_, upstream) = self.upstream.as_ref()?;
        let reaches_tcp = match upstream {
            Upstream::Fixed(servers) => servers[0].transport == Transport::Tcp,
            Upstream::Prefix => false,
            Upstream::Path => allow?.iter().any(|entry| entry.transport == Transport::Tcp),
        };
        if !reaches_tcp && !self.listens_on(Transport::Tcp)? {
            let help = "remove it: UDP and WebSocket mark off packets by themselves";
            field.refuse_key(Fault::new("`framing` has no effect without a TCP side", help));
        } else if (upstream, framing) == (&Upstream::Prefix, Framing::Raw) {
            let found = "a raw stream has no packets to carry a `prefix`";
            field.refuse(Fault::new(found, "choose a framing with lengths, such as `u16be`"));
        }
        Some(framing)
    }

    fn origins(&self, field: Field<'_>) -> Option<Vec<Origin>> {
        if self.listens_on(Transport::Ws) == Some(false) {
            let found = "`origins` has no effect without a WebSocket listener";
            field.refuse_key(Fault::new(found, "remove it: only WebSocket clients have an origin"));
        }
        let help = "list origins like `https://example.org`, or write `\"*\"` for any";
        field.filled_list(help, |item| match item.value() {
            Value::Null { spelled: true } => origin::parse("null").ok(),
            _ => item.parse(origin::parse),
        })
    }
}

fn clients(field: Field<'_>) -> Option<Clients> {
    field.table("{shared: [10.0.0.0/8]}", |table| {
        let shared = table.get("shared").and_then(|field| field.list(|it| it.parse(ranges::range)));
        Some(Clients { shared: shared.unwrap_or_else(|| Clients::default().shared) })
    })
}

fn limits(table: &mut Table<'_>) -> Option<Limits> {
    use units::{count, duration, size};
    Some(Limits {
        sessions: limit(table, "sessions", count),
        sessions_per_ip: limit(table, "sessions_per_ip", count),
        connects_per_second: limit(table, "connects_per_second", count),
        packets_per_second: limit(table, "packets_per_second", count),
        bytes_per_second: limit(table, "bytes_per_second", size),
        packets_per_second_per_ip: limit(table, "packets_per_second_per_ip", count),
        packet_size: limit(table, "packet_size", packet_size),
        queue: limit(table, "queue", size),
        destinations: limit(table, "destinations", count),
        idle: limit(table, "idle", duration),
        handshake: limit(table, "handshake", duration),
        provisional_bytes_per_second: limit(table, "provisional_bytes_per_second", size),
    })
}

fn limit<T: Default + PartialEq>(
    table: &mut Table<'_>,
    key: &'static str,
    parser: fn(&str) -> Result<T, Fault>,
) -> Setting<T> {
    table.parse(key, |text| units::limit(text, parser)).unwrap_or_default()
}

fn packet_size(text: &str) -> Result<u64, Fault> {
    let size = units::size(text)?;
    if size > MAX_PACKET_SIZE {
        let help = format!("write at most `{}MiB`", MAX_PACKET_SIZE >> 20);
        return Err(Fault::new("this is too large for a packet", help));
    }
    Ok(size)
}
