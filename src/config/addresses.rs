//! Reads the keys about client addresses, such as `trusted_proxies`, `proxy_protocol` and `source`.

use std::net::{IpAddr, Ipv4Addr};

use hyper::header::HeaderName;
use ipnet::IpNet;

use super::cross_route::CrossRouteChecks;
use super::endpoints::Endpoints;
use super::field::{Field, Section, keyword};
use super::problems::{ValueError, invalid};
use super::{Upstream, ranges};
use crate::model::Transport;
use crate::net::{Accept, Addresses, Host, ProxyVersion, ReplyFrom};

const EXAMPLE: &str = "proxy_protocol: {accept: true, send: v2}";
const ACCEPTS: [(&str, Option<Accept>); 4] =
    [("true", Some(Accept::Always)), ("once", Some(Accept::Once)), ("false", None), ("off", None)];
const SWITCH: [(&str, bool); 3] = [("true", true), ("false", false), ("off", false)];
const VERSIONS: [(&str, Option<ProxyVersion>); 6] = [
    ("v1", Some(ProxyVersion::V1)),
    ("v2", Some(ProxyVersion::V2)),
    ("once", Some(ProxyVersion::V2Once)),
    ("true", Some(ProxyVersion::V2)),
    ("false", None),
    ("off", None),
];

pub fn read<'a>(
    route: &'a str,
    table: &mut Section<'a>,
    endpoints: &Endpoints<'a>,
    checks: &mut CrossRouteChecks<'a>,
) -> Addresses {
    let trusted = table.get("trusted_proxies");
    let ranges = trusted.map_or(Some(Vec::new()), |it| it.list(|item| item.parse(ranges::range)));
    let has_proxies = ranges.as_ref().is_none_or(|ranges| !ranges.is_empty());
    let client_ip_header =
        table.get("client_ip_header").and_then(|it| client_ip_header(it, has_proxies, endpoints));
    let protocol = table.get("proxy_protocol").map_or(Some((None, None)), |field| {
        field.table(EXAMPLE, |table| {
            let accept =
                table.get("accept").map_or(Some(None), |it| accept(it, has_proxies, endpoints));
            let send = table.get("send").and_then(|field| send(field, endpoints));
            Some((accept?, send))
        })
    });
    let source = table.get("source").and_then(|field| source(field, endpoints)).unwrap_or_default();
    let preserve_host = table.get("preserve_host").is_some_and(|it| preserve_host(it, endpoints));
    let reply_from =
        table.get("reply_from").and_then(|it| reply_from(it, endpoints)).unwrap_or_default();
    let (Some(trusted_proxies), Some((accept, send))) = (ranges, protocol) else {
        return Addresses::default();
    };
    if let Some(field) = trusted.filter(|_| accept.is_none() && !trusted_proxies.is_empty())
        && endpoints.listens_on(Transport::Ws) == Some(false)
    {
        field.refuse_key(
            "only a WebSocket listener reads `X-Forwarded-For`, so `trusted_proxies` has no effect",
            "remove it, or add `proxy_protocol: {accept: true}`",
        );
    }
    checks.check_header_senders(route, if accept.is_some() { &trusted_proxies } else { &[] });
    let trusted_proxies = trusted_proxies.into_iter().collect();
    Addresses { trusted_proxies, client_ip_header, accept, send, source, preserve_host, reply_from }
}

fn client_ip_header(
    field: Field<'_>,
    has_proxies: bool,
    endpoints: &Endpoints<'_>,
) -> Option<String> {
    field.parse(|text| match HeaderName::try_from(text) {
        Err(_) => invalid("this is not a header's name", "write one such as `X-Real-IP`"),
        Ok(_) if !has_proxies => Err(no_proxies()),
        Ok(_) if endpoints.listens_on(Transport::Ws) == Some(false) => {
            invalid("only a WebSocket listener reads this header", "remove it")
        }
        Ok(name) => Ok(name.to_string()),
    })
}

fn no_proxies() -> ValueError {
    ValueError::new(
        "without `trusted_proxies` nobody's header would be believed",
        "list the front ends that send one, as in `trusted_proxies: [127.0.0.1]`",
    )
}

fn accept(
    field: Field<'_>,
    has_proxies: bool,
    endpoints: &Endpoints<'_>,
) -> Option<Option<Accept>> {
    let only_wt = (endpoints.listens.as_ref())
        .is_some_and(|all| all.iter().all(|(_, listen)| listen.transport == Transport::Wt));
    field.parse(|text| match keyword("value", text, &ACCEPTS)? {
        Some(_) if !has_proxies => Err(no_proxies()),
        Some(_) if only_wt => {
            invalid("a WebTransport listener reads no PROXY header", "remove `accept`")
        }
        accept => Ok(accept),
    })
}

fn send(field: Field<'_>, endpoints: &Endpoints<'_>) -> Option<ProxyVersion> {
    let is_wt = endpoints.servers().is_some_and(|it| it.transport == Transport::Wt);
    let version = field.parse(|text| match keyword("version", text, &VERSIONS)? {
        Some(_) if is_wt => invalid("a WebTransport server takes no PROXY header", "remove `send`"),
        Some(_) if endpoints.is_hosted() => {
            invalid("a host's game is sent no PROXY header", "remove `send`")
        }
        Some(ProxyVersion::V1) if endpoints.reaches(Transport::Udp) == Some(true) => {
            invalid("version 1 is for TCP, and this route can reach UDP", "write `v2`")
        }
        version => Ok(version),
    });
    version.flatten()
}

fn preserve_host(field: Field<'_>, endpoints: &Endpoints<'_>) -> bool {
    let is_web = endpoints.servers().is_some_and(|it| it.transport.is_web());
    let has_no_use = endpoints.upstream.is_some() && !is_web;
    let is_on = field.parse(|text| match keyword("value", text, &SWITCH)? {
        true if has_no_use => {
            invalid("only a `ws`, `wss` or `wt` server is sent a `Host`", "remove it")
        }
        is_on => Ok(is_on),
    });
    is_on == Some(true)
}

fn source(field: Field<'_>, endpoints: &Endpoints<'_>) -> Option<Vec<IpNet>> {
    let mut families = Vec::new();
    let ranges = field.list(|item| {
        item.parse(|text| {
            let range = source_range(text)?;
            if families.contains(&range.addr().is_ipv4()) {
                let help = "give one range for IPv4 servers, and one for IPv6 servers";
                return invalid("this is a second range of its family", help);
            }
            families.push(range.addr().is_ipv4());
            Ok(range)
        })
    });
    let ranges = ranges.filter(|ranges| !ranges.is_empty())?;
    let needed = match &endpoints.upstream.as_ref()?.1 {
        Upstream::Fixed(list) => list.servers.iter().map(|server| server.host.clone()).collect(),
        Upstream::Lan(lan) => lan.hosts.clone(),
        Upstream::Prefix => vec![Host::Address(Ipv4Addr::UNSPECIFIED.into())],
        Upstream::Hosts(_) => {
            let help = "remove it: players reach the game from sockets of the host";
            field.refuse_key("`source` has no effect with `host://`", help);
            return None;
        }
        _ => Vec::new(),
    };
    let lacks_range = |host: &Host| match host {
        Host::Address(ip) if !families.contains(&ip.is_ipv4()) => Some(*ip),
        _ => None,
    };
    if let Some(ip) = needed.iter().find_map(lacks_range) {
        let family = if ip.is_ipv4() { "IPv4" } else { "IPv6" };
        let found = format!("the route has an {family} server, and `source` has no {family} range");
        field.refuse_key(found, "list one range for each family that servers have");
    }
    Some(ranges)
}

fn reply_from(field: Field<'_>, endpoints: &Endpoints<'_>) -> Option<ReplyFrom> {
    if endpoints.is_hosted() || endpoints.reaches(Transport::Udp) == Some(false) {
        field.refuse_key("`reply_from` has no effect without a `udp://` server", "remove it");
    }
    if endpoints.is_lan() {
        let help = "remove it, and give the server's entry in `lan.servers` a range of ports";
        field.refuse_key("`reply_from` has no effect on a `lan` route", help);
    }
    let help = "write `server` for any port of the server's address, or an address or a range";
    let entries = field.list(|item| {
        item.parse(|text| match text {
            _ if text.eq_ignore_ascii_case("server") => Ok(None),
            _ if !text.contains(['.', ':']) => invalid("unknown sender", help),
            _ => ranges::range(text).map(Some),
        })
    })?;
    let server = entries.contains(&None);
    Some(ReplyFrom { server, addresses: entries.into_iter().flatten().collect() })
}

fn source_range(text: &str) -> Result<IpNet, ValueError> {
    let range = ranges::range(text)?;
    let is_unfit =
        |ip: IpAddr| ip.is_unspecified() || ip.is_multicast() || ip == Ipv4Addr::BROADCAST;
    if is_unfit(range.network()) || is_unfit(range.broadcast()) {
        let help = "write an unused range, such as `198.18.0.0/16`";
        return invalid("packets cannot be sent from this range", help);
    }
    Ok(range)
}
