//! One probe of one address. It reaches the server as a session would, on a link of its own.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::task::Poll;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use bytes::Bytes;

use super::queries::{Query, Step};
use crate::config::{HealthCheck, Probe, QueryProtocol};
use crate::model::{Arrival, Framing, Packet, Reason, Transport};
use crate::net::{ReplyFrom, Server};
use crate::plan::RoutePlan;
use crate::policy::source_bounds;
use crate::relay::clock;
use crate::servers::ServerReport;
use crate::transport::identity::SourceIdentity;
use crate::transport::{self, Link, LinkError, Queue, ReadStatus, upstream_error_reason};

/// The most that is read from a server. A Minecraft status with an icon takes tens of KiB.
const MAX_ANSWER: usize = 256 << 10;
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

/// The time until the answer and what it said, or why there was none.
pub type Outcome = Result<(Duration, ServerReport), String>;

struct ProbeLink<'a> {
    link: Box<dyn Link>,
    received: usize,
    server: IpAddr,
    reply_from: &'a ReplyFrom,
    /// The last sender of a datagram that `reply_from` does not allow.
    unsolicited: Option<SocketAddr>,
}

enum ProbeError {
    /// This host is short of descriptors or memory, which says nothing of the server.
    Local,
    Server(String),
}

/// Returns `None` if the probe could not be made.
pub async fn run(
    route: &RoutePlan,
    check: &HealthCheck,
    server: &Server,
    ip: IpAddr,
) -> Option<Outcome> {
    let (started, mut link) = (Instant::now(), None);
    let attempt = async {
        let port = check.port.of(server.port()).ok_or("`port_offset` leads to no port")?;
        let link = link.insert(open(route, &check.probe, server, (ip, port).into()).await?);
        match &check.probe {
            Probe::Connect => Ok(ServerReport::default()),
            Probe::Exchange { send, expect } => link.exchange(send, expect).await,
            Probe::Query(protocol) => link.query(Query::new(*protocol, server)).await,
        }
    };
    let outcome = match clock::within(Some(check.timeout), attempt).await {
        Some(Ok(report)) => Ok((started.elapsed(), report)),
        Some(Err(ProbeError::Local)) => return None,
        Some(Err(ProbeError::Server(why))) => Err(why),
        None => Err(match link.as_ref().and_then(|it| it.unsolicited) {
            Some(sender) => format!("an answer came from {sender}, which is not in `reply_from`"),
            None => format!("no answer within {:?}", check.timeout),
        }),
    };
    // Servers log a connection that is reset.
    if let Some(ProbeLink { mut link, .. }) = link.filter(|_| outcome.is_ok()) {
        clock::within(
            Some(CLOSE_TIMEOUT),
            poll_fn(|cx| link.poll_close(cx, &Reason::ClientClosed, None)),
        )
        .await;
    }
    Some(outcome)
}

async fn open<'a>(
    route: &'a RoutePlan,
    probe: &Probe,
    server: &Server,
    address: SocketAddr,
) -> Result<ProbeLink<'a>, ProbeError> {
    let plain = |transport| Server::plain(transport, server.host.clone(), address.port());
    let is_own_port = address.port() == server.port();
    let (server, framing) = match (probe, server.transport) {
        (Probe::Query(QueryProtocol::Minecraft), Transport::Tcp) => {
            (server.clone(), Framing::Minecraft)
        }
        (Probe::Query(QueryProtocol::Minecraft), _) => (plain(Transport::Tcp), Framing::Minecraft),
        (Probe::Query(_), _) => (plain(Transport::Udp), Framing::Raw),
        (Probe::Connect, Transport::Udp) => (plain(Transport::Tcp), Framing::Raw),
        (Probe::Connect, _) if !is_own_port => (plain(Transport::Tcp), Framing::Raw),
        _ => (server.clone(), Framing::Raw),
    };
    let (identity, tls) = (identity(route, address, is_own_port), &route.config.tls);
    let opened =
        transport::open(&server, address, &identity, tls, framing, MAX_ANSWER, &Default::default())
            .await?;
    let refusal = match opened.response {
        Some(response) => format!("it answered {}", response.status()),
        None => Reason::UpstreamHandshake.hint().into(),
    };
    let link = opened.link.ok_or(ProbeError::Server(refusal))?;
    let (server, reply_from) = (address.ip(), &route.rules.addresses.reply_from);
    Ok(ProbeLink { link, received: 0, server, reply_from, unsolicited: None })
}

/// A server may admit only the route's `source`, and may insist on a PROXY header at its game port.
fn identity(route: &RoutePlan, address: SocketAddr, is_own_port: bool) -> SourceIdentity {
    let addresses = &route.rules.addresses;
    let loopback: IpAddr =
        if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    let client = SocketAddr::new(loopback, address.port());
    SourceIdentity {
        sources: addresses.source.iter().map(|&range| source_bounds(range)[0]).collect(),
        proxy_protocol: addresses
            .send
            .filter(|_| is_own_port)
            .map(|version| (version, client, address)),
        flow: None,
    }
}

impl ProbeLink<'_> {
    async fn exchange(&mut self, send: &Bytes, expect: &[u8]) -> Result<ServerReport, ProbeError> {
        if !send.is_empty() {
            self.send(send.clone()).await?;
        }
        let mut answer = Vec::new();
        loop {
            self.receive().await?.iter().for_each(|packet| answer.extend_from_slice(packet));
            if answer.contains_str(expect) {
                return Ok(ServerReport::default());
            }
        }
    }

    async fn query(&mut self, mut query: Query) -> Result<ServerReport, ProbeError> {
        self.send(query.request()).await?;
        loop {
            for packet in self.receive().await? {
                match query.read(&packet).map_err(ProbeError::Server)? {
                    Step::Wait => {}
                    Step::Send(request) => self.send(request).await?,
                    Step::Done(report) => return Ok(report),
                }
            }
        }
    }

    async fn send(&mut self, data: Bytes) -> Result<(), LinkError> {
        let mut queue = Queue::default();
        queue.push(Packet { text: str::from_utf8(&data).is_ok(), ..Packet::new(data) });
        poll_fn(|cx| self.link.poll_send(cx, &mut queue)).await
    }

    /// Waits for at least one packet.
    async fn receive(&mut self) -> Result<Vec<Bytes>, ProbeError> {
        poll_fn(|cx| {
            let mut batch = Vec::new();
            let status = self.link.receive(cx, &mut batch);
            // A datagram that has an address is from another sender than the server.
            let packets = batch.into_iter().filter_map(|arrival| match arrival {
                Arrival::Packet(Packet { server: Some(sender), .. })
                    if !self.reply_from.admits(sender.ip(), self.server) =>
                {
                    self.unsolicited = Some(sender);
                    None
                }
                Arrival::Packet(Packet { data, .. }) => Some(data),
                _ => None,
            });
            let packets: Vec<_> = packets.collect();
            self.received += packets.iter().map(|it| it.len() + Packet::OVERHEAD).sum::<usize>();
            Poll::Ready(match status {
                _ if self.received > 2 * MAX_ANSWER => {
                    Err("it sends much, but not the answer".into())
                }
                _ if !packets.is_empty() => Ok(packets),
                Ok(ReadStatus::Waiting) => return Poll::Pending,
                Ok(ReadStatus::More | ReadStatus::TransportChanged(_)) => {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Ok(ReadStatus::HalfClosed | ReadStatus::Closed(_)) => {
                    Err(Reason::ServerClosed.hint().into())
                }
                Err(error) => Err(error.into()),
            })
        })
        .await
    }
}

impl From<&str> for ProbeError {
    fn from(why: &str) -> Self {
        Self::Server(why.into())
    }
}

impl From<io::Error> for ProbeError {
    fn from(error: io::Error) -> Self {
        match (error.raw_os_error(), error.get_ref()) {
            (Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS), _) => Self::Local,
            (_, Some(cause)) => Self::Server(cause.to_string()),
            (_, None) => upstream_error_reason(&error).hint().into(),
        }
    }
}

impl From<LinkError> for ProbeError {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::Broken => Reason::ServerError.hint().into(),
            LinkError::Violation(reason) | LinkError::Bounced(reason, _) => reason.hint().into(),
        }
    }
}
