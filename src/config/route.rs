//! One route and its keys.

use std::sync::Arc;
use std::time::Duration;

use super::cross_route::CrossRouteChecks;
use super::decoders::RouteDecoding;
use super::endpoints::Endpoints;
use super::field::{Field, Section, keyword};
use super::problems::{ValueError, invalid, nearest};
use super::url::{self, Listen};
use super::{Limits, Route, Script, Tokens, Upstream};
use super::{addresses, capture, clients, impair, rendezvous, rtc, tls, units};
use crate::model::{Fallback, Framing, Redact, Setting, Transport, is_name};
use crate::net::{ListFile, Server};

const MAX_PACKET_SIZE: u64 = 16 << 20;
const DEFAULT_RESUME: Duration = Duration::from_secs(10);
const LISTEN: &str = "ws://127.0.0.1:8080";
pub const SERVER: &str = "udp://127.0.0.1:7777";

const FALLBACKS: [(&str, Fallback); 3] =
    [("pass", Fallback::Pass), ("drop", Fallback::Drop), ("close", Fallback::Close)];

/// An invalid key gets its default here so that reading can go on. The config is still refused.
pub fn read<'a>(
    name: &'a str,
    field: Field<'a>,
    lists: &[ListFile],
    checks: &mut CrossRouteChecks<'a>,
) -> Option<Route> {
    if !is_name(name) {
        let help = "use 1 to 64 ASCII letters, digits, `_`, `.` and `-`";
        field.refuse_key("this cannot be a route's name", help);
    }
    field.table(&format!("NAME: {{listen: {LISTEN}, upstream: {SERVER}}}"), |table| {
        let listens = table.require("listen", LISTEN).and_then(|field| {
            field.filled_list(&format!("write a URL like `{LISTEN}`"), |it| {
                checks.add_listen(name, it)
            })
        });
        let upstream = table.require("upstream", SERVER).and_then(|field| {
            Some((field, upstream(name, field, listens.as_deref().unwrap_or_default(), checks)?))
        });
        let mut endpoints = Endpoints { listens, upstream, allow: None };
        endpoints.check_listeners_suit_upstream();
        endpoints.read_tokens(table.get("tokens"));
        endpoints.read_lan(table.get("lan"));
        let tls = tls::read(table.get("tls"), &endpoints);
        let rtc_addresses = rtc::read(table.get("rtc"), &endpoints);
        let tickets = endpoints.tickets(table.get("tickets"));
        endpoints.allow = endpoints.read_allow(table.get("allow"));
        let framing = table.get("framing").map(|field| endpoints.framing(field));
        let origins = table.get("origins").and_then(|field| endpoints.origins(field));
        let clients = table.get("clients").and_then(|field| clients::read(field, lists));
        let addresses = addresses::read(name, table, &endpoints, checks);
        let decoder = table.get("decoder");
        if let (Some(decoder), None | Some(Some(Framing::Raw))) = (decoder, framing) {
            endpoints.check_has_packets(decoder);
        }
        let decoding = RouteDecoding::read(decoder);
        let malformed = table.get("malformed").and_then(|field| {
            decoding.require("malformed", field);
            field.parse(|text| keyword("action", text, &FALLBACKS))
        });
        let scripts = endpoints.scripts(table.get("scripts"), &decoding);
        let on_script_error = table
            .get("on_script_error")
            .and_then(|field| on_script_error(field, scripts.as_deref()));
        let reaches_udp = endpoints.reaches(Transport::Udp);
        let limits = (table.get("limits"))
            .and_then(|field| field.table("{sessions: 100}", |table| limits(table, reaches_udp)));
        let web = table.get("web").and_then(|field| endpoints.web(field));
        let resume = table.limit("resume", units::duration).or(DEFAULT_RESUME);
        let capture = table.get("capture").and_then(capture::read);
        let has_datagrams =
            endpoints.listens_on(Transport::Udp) == Some(true) || reaches_udp != Some(false);
        let impair =
            table.get("impair").and_then(|it| impair::read(it, has_datagrams)).map(Arc::new);
        let redact = table.get("redact").and_then(|field| field.list(secret_name));
        Some(Route {
            name: Arc::from(name),
            listeners: endpoints.listens?.iter().flat_map(|(_, it)| it.listeners()).collect(),
            upstream: endpoints.upstream?.1,
            tls: tls?,
            rtc_addresses,
            allow: endpoints.allow?,
            tickets,
            framing: framing.flatten(),
            origins,
            clients: clients.unwrap_or_default(),
            addresses,
            decoders: decoding.decoders,
            malformed,
            scripts: scripts.unwrap_or_default(),
            on_script_error: on_script_error.unwrap_or_default(),
            limits: limits.unwrap_or_default(),
            resume,
            capture,
            impair,
            redact: redact.map_or_else(Redact::default, Redact::new),
            web,
            pages: &[],
        })
    })
}

fn upstream<'a>(
    route: &'a str,
    field: Field<'a>,
    listens: &[(Field<'a>, Listen)],
    checks: &mut CrossRouteChecks<'a>,
) -> Option<Upstream> {
    let help = format!(
        "write a URL like `{SERVER}`, or `prefix`, `path`, `token`, `ticket`, `script` or `lan`"
    );
    let is_alone = field.items().len() == 1;
    let (mut mode, mut scheme, mut hosts) = (None, None, Vec::new());
    let ranges = listens.iter().filter(|(_, listen)| listen.transport != Transport::Rtc);
    let mut lengths: Vec<_> = ranges.map(|(_, listen)| listen.ports.len()).collect();
    lengths.dedup();
    // The scheme of a `host://` URL is `None`.
    let mut check_scheme = |ours| {
        let help = "give every server in the list the same scheme";
        match *scheme.get_or_insert(ours) == ours {
            true => Ok(()),
            false => invalid("the servers are of different transports", help),
        }
    };
    let servers = field.filled_list(&help, |item| {
        item.parse(|text| {
            if !text.contains(':') {
                mode = Some(named_by_client(text, is_alone, &help)?);
                return Ok(None);
            }
            if let Some(name) = rendezvous::host_url(text) {
                hosts.push(name?);
                check_scheme(None)?;
                checks.add_host(item);
                return Ok(None);
            }
            let server = url::server(text)?;
            check_scheme(Some((server.transport, server.secure)))?;
            check_ranges_match(&server, &lengths)?;
            checks.add_server(route, item, &server);
            Ok(Some(server))
        })
    })?;
    Some(match mode {
        Some(mode) => mode,
        None if hosts.is_empty() => Upstream::Fixed(servers.into_iter().flatten().collect()),
        None => Upstream::Hosts(hosts),
    })
}

fn named_by_client(word: &str, is_alone: bool, help: &str) -> Result<Upstream, ValueError> {
    let modes = ["prefix", "path", "token", "ticket", "script", "lan"];
    match &*word.to_ascii_lowercase() {
        _ if !is_alone => invalid("this is not a URL", "a list can only hold servers' URLs"),
        "prefix" => Ok(Upstream::Prefix),
        "path" => Ok(Upstream::Path),
        "token" => Ok(Upstream::Token(Tokens::default())),
        "ticket" => Ok(Upstream::Ticket),
        "script" => Ok(Upstream::Script),
        "lan" => Ok(Upstream::Lan(Arc::default())),
        _ if nearest(word, &modes).is_some() => {
            Err(ValueError::unknown("unknown upstream", word, &modes))
        }
        _ => invalid("unknown upstream", help),
    }
}

/// `lengths` are those of the route's listening ranges.
fn check_ranges_match(server: &Server, lengths: &[usize]) -> Result<(), ValueError> {
    let ours = server.ports.len();
    match lengths.iter().find(|&&theirs| ours != 1 && theirs != ours) {
        None => Ok(()),
        Some(theirs) => invalid(
            format!("the upstream has {ours} ports, but a listener has {theirs}"),
            "ranges map port by port: make them equally long, or give the upstream one port",
        ),
    }
}

fn secret_name(field: Field<'_>) -> Option<String> {
    field.parse(|name| match name.trim() {
        "" => invalid("the name is empty", "name a query key or a decoded field"),
        name => Ok(name.into()),
    })
}

fn on_script_error(field: Field<'_>, scripts: Option<&[Script]>) -> Option<Fallback> {
    if scripts.is_some_and(<[_]>::is_empty) {
        let found = "`on_script_error` has no effect without a script";
        field.refuse_key(found, "remove it, or add `scripts`");
    }
    field.parse(|text| keyword("action", text, &FALLBACKS))
}

fn limits(table: &mut Section<'_>, reaches_udp: Option<bool>) -> Option<Limits> {
    use units::{count, duration, size};
    // A limit that has no effect is refused, since the operator would think the server protected.
    let rate = |table: &mut Section<'_>, key, parser: fn(&str) -> _| {
        let Some(field) = table.get(key) else { return Setting::Default };
        let rate = field.parse(|text| units::limit(text, parser)).unwrap_or_default();
        if matches!(rate, Setting::Chosen(_)) && reaches_udp == Some(false) {
            let help = "remove it, or use the script `builtin:rate_limit`";
            field.refuse_key("this limit has no effect without a UDP server", help);
        }
        rate
    };
    Some(Limits {
        sessions: table.limit("sessions", count),
        sessions_per_ip: table.limit("sessions_per_ip", count),
        connects_per_second: table.limit("connects_per_second", count),
        packets_per_second: rate(table, "packets_per_second", count),
        bytes_per_second: rate(table, "bytes_per_second", size),
        packets_per_second_per_ip: rate(table, "packets_per_second_per_ip", count),
        packet_size: table.limit("packet_size", packet_size),
        queue: table.limit("queue", size),
        destinations: table.limit("destinations", count),
        idle: table.limit("idle", duration),
        handshake: table.limit("handshake", duration),
        provisional_bytes_per_second: table.limit("provisional_bytes_per_second", size),
    })
}

fn packet_size(text: &str) -> Result<u64, ValueError> {
    let size = units::size(text)?;
    if size > MAX_PACKET_SIZE {
        let help = format!("write at most `{}MiB`", MAX_PACKET_SIZE >> 20);
        return invalid("this is too large for a packet", help);
    }
    Ok(size)
}
