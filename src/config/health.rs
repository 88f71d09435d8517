//! A route's `health`.

use std::time::Duration;

use bytes::Bytes;
use data_encoding::HEXLOWER_PERMISSIVE;

use super::field::{Field, keyword};
use super::problems::{ValueError, invalid};
use super::tree::Value;
use super::{units, url};
use crate::model::Transport;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);
const LEAST_INTERVAL: Duration = Duration::from_millis(100);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct HealthCheck {
    pub probe: Probe,
    pub every: Duration,
    pub timeout: Duration,
    pub port: ProbePort,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    Query(QueryProtocol),
    /// Only opens a connection.
    Connect,
    /// The answer has to contain `expect`.
    Exchange {
        send: Bytes,
        expect: Bytes,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueryProtocol {
    A2s,
    Quake3,
    GameSpy,
    Unreal2,
    RakNet,
    Minecraft,
}

#[derive(Clone, Copy, Debug)]
pub enum ProbePort {
    /// From the server's own port.
    Offset(i32),
    Fixed(u16),
}

const PROBES: [(&str, Option<QueryProtocol>); 7] = [
    ("a2s", Some(QueryProtocol::A2s)),
    ("quake3", Some(QueryProtocol::Quake3)),
    ("gamespy", Some(QueryProtocol::GameSpy)),
    ("unreal2-query", Some(QueryProtocol::Unreal2)),
    ("raknet", Some(QueryProtocol::RakNet)),
    ("minecraft", Some(QueryProtocol::Minecraft)),
    ("tcp", None),
];

impl ProbePort {
    /// Returns `None` if the offset leads to no port.
    pub fn of(self, own: u16) -> Option<u16> {
        match self {
            Self::Offset(offset) => {
                u16::try_from(i32::from(own) + offset).ok().filter(|&it| it > 0)
            }
            Self::Fixed(port) => Some(port),
        }
    }
}

/// `transport` is that of the route's servers.
pub(super) fn read(field: Field<'_>, transport: Transport) -> Option<HealthCheck> {
    field.table("health: {probe: a2s, every: 5s}", |table| {
        let probe = table.require("probe", "a2s").and_then(|it| probe(it, transport));
        let every = table.parse("every", interval).unwrap_or(DEFAULT_INTERVAL);
        let timeout = table.parse("timeout", interval).unwrap_or(DEFAULT_TIMEOUT.min(every));
        let (fixed, offset) = (table.parse("port", url::port), table.get("port_offset"));
        if let (Some(_), Some(offset)) = (fixed, offset) {
            offset.refuse_key("`port_offset` has no effect with `port`", "remove one of them");
        }
        let offset = ProbePort::Offset(offset.and_then(|it| it.parse(port_offset)).unwrap_or(0));
        Some(HealthCheck {
            probe: probe?,
            every,
            timeout,
            port: fixed.map_or(offset, ProbePort::Fixed),
        })
    })
}

fn probe(field: Field<'_>, transport: Transport) -> Option<Probe> {
    if !matches!(field.value(), Value::Map(_)) {
        let named = field.parse(|text| keyword("probe", text, &PROBES))?;
        return Some(named.map_or(Probe::Connect, Probe::Query));
    }
    field.table("probe: {send: ping, expect: pong}", |table| {
        let [send, expect] = ["send", "expect"]
            .map(|key| table.get(key).map_or(Some(Bytes::new()), |it| it.parse_verbatim(bytes)));
        let (send, expect) = send.zip(expect)?;
        if send.is_empty() && transport == Transport::Udp {
            field.refuse_key("a UDP server answers only what it is sent", "add `send`");
        }
        Some(Probe::Exchange { send, expect })
    })
}

/// Text, or `hex:` and digits.
fn bytes(text: &str) -> Result<Bytes, ValueError> {
    let digits = text.strip_prefix("hex:").map(|digits| digits.replace(' ', ""));
    match digits.map_or(Ok(text.into()), |it| HEXLOWER_PERMISSIVE.decode(it.as_bytes())) {
        Ok(bytes) if bytes.len() <= MAX_BYTES => Ok(bytes.into()),
        Ok(_) => invalid("this is too long", format!("keep it to {MAX_BYTES} bytes")),
        Err(_) => {
            invalid("this is not hexadecimal", "write two digits for each byte, as in `hex:ff 00`")
        }
    }
}

fn interval(text: &str) -> Result<Duration, ValueError> {
    let too_short =
        || ValueError::new("this is too short", format!("write at least `{LEAST_INTERVAL:?}`"));
    Some(units::duration(text)?).filter(|&span| span >= LEAST_INTERVAL).ok_or_else(too_short)
}

fn port_offset(text: &str) -> Result<i32, ValueError> {
    let offset = text.parse().ok().filter(|it: &i32| it.unsigned_abs() <= u16::MAX.into());
    offset.ok_or_else(|| {
        ValueError::new("this is not an offset", "write a number such as `1` or `-10`")
    })
}
