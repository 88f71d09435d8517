//! One route and its keys.

use std::sync::Arc;
use std::time::Duration;

use super::cross_route::CrossRouteChecks;
use super::decoders::RouteDecoding;
use super::endpoints::Endpoints;
use super::field::{Field, Section, keyword};
use super::problems::{ValueError, invalid};
use super::{Limits, Route, Script};
use super::{addresses, capture, clients, impair, rtc, tls, units, upstream};
use crate::model::{Fallback, Framing, Redact, Setting, Transport, is_name};
use crate::net::ListFile;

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
        let (written, fallback_key) = (table.require("upstream", SERVER), table.get("fallback"));
        let mut reader =
            upstream::UpstreamReader::new(name, listens.as_deref().unwrap_or_default(), checks);
        let fallback = fallback_key.and_then(|field| Some((field, reader.fallback(field)?)));
        let upstream =
            written.and_then(|field| Some((field, reader.upstream(field, fallback.as_ref())?)));
        let mut endpoints = Endpoints { listens, upstream, allow: None };
        endpoints.check_listeners_suit_upstream();
        endpoints.read_tokens(table.get("tokens"));
        endpoints.read_lan(table.get("lan"));
        let health = table.get("health").and_then(|field| endpoints.health(field));
        let tls = tls::read(table.get("tls"), &endpoints);
        let rtc_addresses = rtc::read(table.get("rtc"), &endpoints);
        let tickets = endpoints.tickets(table.get("tickets"));
        endpoints.allow = endpoints.read_allow(table.get("allow"));
        let framing_key = table.get("framing");
        let framing = framing_key.map(|field| endpoints.framing(field));
        let origins = table.get("origins").and_then(|field| endpoints.origins(field));
        let clients = table.get("clients").and_then(|field| clients::read(field, lists));
        let addresses = addresses::read(name, table, &endpoints, checks);
        let decoder = table.get("decoder");
        let decoding = RouteDecoding::read(decoder);
        let framing = decoding.framing(framing_key, framing);
        if let (Some(decoder), None | Some(Some(Framing::Raw))) = (decoder, framing) {
            endpoints.check_has_packets(decoder);
        }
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
            fallback: fallback.map(|(_, servers)| servers).unwrap_or_default(),
            health,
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
