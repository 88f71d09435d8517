//! The URLs of listeners and servers, and the parts that all addresses in a config share.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use hyper::http::uri::PathAndQuery;

use super::field::keyword;
use super::problems::{ValueError, invalid};
use super::servers::Scheme;
use crate::model::Transport::{self, Rtc, Tcp, Udp, Ws, Wt};
use crate::net::{Destination, Host, HostError, Listener, Server};

const MAX_RANGE: usize = 1024;
const STUN_PORT: u16 = 3478;

const SCHEMES: [Scheme; 7] =
    [(Ws, false), (Ws, true), (Udp, false), (Tcp, false), (Tcp, true), (Wt, false), (Rtc, false)];

/// One URL of `listen`.
#[derive(Clone, Debug)]
pub struct Listen {
    pub transport: Transport,
    pub secure: bool,
    pub ip: IpAddr,
    pub ports: RangeInclusive<u16>,
    pub path: String,
}

impl Listen {
    /// The path is limited because each port of a range has its own copy.
    pub const MAX_PATH: usize = 1024;

    pub fn parse(text: &str) -> Result<Self, ValueError> {
        let ((transport, secure), authority, target) = split_url(text, "ws://127.0.0.1:8080")?;
        let (host, ports) = split_port(authority)?;
        let ip = local_ip(host)?;
        let help = "add one, as in `:8080`, or `:0` for any free port";
        let ports = ports.ok_or_else(|| ValueError::new("a listener needs a port", help))?;
        let ports = if ports == "0" { 0..=0 } else { short_port_range(ports)? };
        if target.contains('?') {
            return invalid("a listener cannot have a query", "remove it, from the `?` on");
        }
        if target.len() > Self::MAX_PATH {
            let help = format!("keep it to {} bytes", Self::MAX_PATH);
            return invalid("the path is too long", help);
        }
        Ok(Self { transport, secure, ip, ports, path: target.trim_end_matches('/').into() })
    }

    pub fn listeners(&self) -> impl Iterator<Item = Listener> {
        self.ports.clone().map(|port| Listener {
            transport: self.transport,
            secure: self.secure,
            address: SocketAddr::new(self.ip, port),
            path: self.path.clone(),
            offset: port - self.ports.start(),
        })
    }
}

pub fn server(text: &str) -> Result<Server, ValueError> {
    let ((transport, secure), authority, target) = split_url(text, "udp://127.0.0.1:7777")?;
    let (host_text, ports) = split_port(authority)?;
    let host = host(host_text)?;
    let ports = match (ports, transport) {
        (_, Rtc) => return invalid("only a listener can be WebRTC", "write `udp://` or `wt://`"),
        (Some(ports), _) => short_port_range(ports)?,
        (None, Ws) if secure => 443..=443,
        (None, Wt) => 443..=443,
        (None, Ws) => 80..=80,
        (None, _) => {
            return invalid("the server needs a port", "add one, as in `:7777`");
        }
    };
    let target = match transport {
        Ws | Wt => format!("/{}", target.strip_prefix('/').unwrap_or(target)),
        Udp | Tcp | Rtc => String::new(),
    };
    Ok(Server { transport, secure, host, ports, target })
}

pub fn one_server(text: &str) -> Result<Server, ValueError> {
    let server = server(text)?;
    one_port(server.ports.clone()).map(|_| server)
}

/// Reads a URL with one port.
impl FromStr for Server {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        one_server(text).map_err(|error| error.without_value().to_string())
    }
}

/// Reads `udp://HOST:PORT` or `tcp://HOST:PORT`. The error never repeats the text.
impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        destination(text).map_err(|error| error.without_value().to_string())
    }
}

pub fn destination(text: &str) -> Result<Destination, ValueError> {
    let Server { transport, secure, host, ports, .. } = one_server(text)?;
    let found = match transport {
        Ws => "this is a WebSocket server",
        Wt => "this is a WebTransport server",
        _ if secure => "only a fixed upstream can be `tls://`",
        _ => return Ok(Destination { transport, host, port: *ports.start() }),
    };
    invalid(found, "write `udp://` or `tcp://`")
}

/// Parses the address of a rendezvous: `HOST:PORT`, or `HOST` for the default port.
pub fn via(text: &str) -> Result<(Host, u16), ValueError> {
    let Some(authority) = without_scheme(text, "udp") else {
        return invalid("a rendezvous has no scheme", "write it like `proxy.example:3478`");
    };
    let (name, port) = split_port(authority)?;
    let ports = port.map_or(Ok(STUN_PORT..=STUN_PORT), port_range)?;
    Ok((host(name)?, one_port(ports)?))
}

/// A listener that is plain UDP or TCP, on one port.
pub fn local_port(text: &str) -> Result<(Transport, SocketAddr), ValueError> {
    let Listen { transport, secure, ip, ports, .. } = Listen::parse(text)?;
    if secure || transport.is_web() {
        return invalid("a game connects by UDP or TCP", "write `udp://` or `tcp://`");
    }
    Ok((transport, SocketAddr::new(ip, one_port(ports)?)))
}

fn one_port(ports: RangeInclusive<u16>) -> Result<u16, ValueError> {
    let port = (ports.len() == 1).then_some(*ports.start());
    port.ok_or_else(|| ValueError::new("this is a range of ports", "write one"))
}

/// An address and port, which may be written as a URL of this scheme.
pub fn local_address(text: &str, scheme: &str, help: &str) -> Result<SocketAddr, ValueError> {
    let wrong = || ValueError::new("this is not an address and port", help);
    let (host, port) = split_port(without_scheme(text, scheme).ok_or_else(wrong)?)?;
    let port = port.and_then(number).ok_or_else(wrong)?;
    Ok(SocketAddr::new(local_ip(host)?, port))
}

/// Strips an optional `scheme`. Returns `None` if the text has a different one.
fn without_scheme<'a>(text: &'a str, scheme: &str) -> Option<&'a str> {
    let Some((found, rest)) = text.split_once("://") else { return Some(text) };
    found.eq_ignore_ascii_case(scheme).then(|| rest.trim_end_matches('/'))
}

/// The scheme, the host and port, and the path and query.
fn split_url<'a>(text: &'a str, example: &str) -> Result<(Scheme, &'a str, &'a str), ValueError> {
    let Some((scheme, rest)) = text.split_once("://") else {
        let help = format!("start it with `ws://`, `udp://` or `tcp://`, as in `{example}`");
        return invalid("this is not a URL", help);
    };
    let words = SCHEMES.map(|scheme| (scheme.0.url_scheme(scheme.1), scheme));
    let (transport, secure) = keyword("scheme", scheme, &words)?;
    let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    if !matches!(transport, Ws | Wt) && !matches!(target, "" | "/") {
        return invalid("this kind of URL has no path", "end the URL after its port");
    }
    let plain = target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
    if !plain || format!("/{target}").parse::<PathAndQuery>().is_err() {
        let help = "percent-encode it, as in `%20` for a space";
        return invalid("the path has a character that a URL cannot hold", help);
    }
    Ok(((transport, secure), authority, target))
}

/// Splits `host:port`, where the port may be missing.
pub fn split_port(authority: &str) -> Result<(&str, Option<&str>), ValueError> {
    if authority.contains('@') {
        return invalid("a user name is not supported", "remove it, up to the `@`");
    }
    match authority.rsplit_once(':') {
        Some((_, port)) if port.contains(']') => Ok((authority, None)),
        Some((host, _))
            if host.contains(':') && !(host.starts_with('[') && host.ends_with(']')) =>
        {
            let help = "put IPv6 in brackets, as in `[::1]:7777` or `[2001:db8::/32]:7777`";
            invalid("there is more than one `:` after the scheme", help)
        }
        Some((host, port)) => Ok((host, Some(port))),
        None => Ok((authority, None)),
    }
}

pub fn host(text: &str) -> Result<Host, ValueError> {
    let help = "write a host like `192.0.2.1`, `[::1]` or `game.example.org`";
    Host::from_str(text).or_else(|why| invalid(why.to_string(), help))
}

pub fn port(text: &str) -> Result<u16, ValueError> {
    let port = number(text).filter(|&port| port != 0);
    port.ok_or_else(|| ValueError::new("this is not a port", "write one number from 1 to 65535"))
}

/// The address to listen on.
fn local_ip(text: &str) -> Result<IpAddr, ValueError> {
    let help =
        "write an address: `127.0.0.1` for this machine alone, `0.0.0.0` or `[::]` for everyone";
    match text.parse() {
        Ok(Host::Address(ip)) => Ok(ip),
        Ok(Host::Name(name)) if &*name != "localhost" => invalid("cannot listen on a name", help),
        Ok(Host::Name(_)) | Err(HostError::Empty) => Ok(Ipv4Addr::LOCALHOST.into()),
        Err(why) => invalid(why.to_string(), help),
    }
}

/// `7777` or `7777-7780`.
pub fn port_range(text: &str) -> Result<RangeInclusive<u16>, ValueError> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (Some(first @ 1..), Some(last @ 1..)) = (number(first), number(last)) else {
        let help = "write a number from 1 to 65535, or a range like `7777-7780`";
        return invalid("this is not a port", help);
    };
    if first > last {
        let error = ValueError::new("the port range runs backward", "put the lower port first");
        return Err(error.write(format!("{last}-{first}")));
    }
    Ok(first..=last)
}

fn short_port_range(text: &str) -> Result<RangeInclusive<u16>, ValueError> {
    let ports = port_range(text)?;
    if ports.len() > MAX_RANGE {
        let help = format!("keep it to {MAX_RANGE} ports");
        return invalid("the port range is too long", help);
    }
    Ok(ports)
}

/// Accepts only digits. The standard parser would accept a `+` too.
pub fn number(text: &str) -> Option<u16> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
