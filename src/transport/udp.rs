//! A session's own UDP socket toward its servers, as a link.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Socket, Type};

use super::datagram_header::DatagramHeader;
use super::identity::SourceIdentity;
use super::overflow::OverflowCounter;
use super::saved::SavedLink;
use super::source_ports::{self, PortLease};
pub use super::udp_socket::Datagrams;
use super::udp_socket::{BOUNCES, bounced};
use super::{Arrival, Link, LinkError, Queue, ReadResult, ReadStatus};
use crate::model::{Packet, Reason};
use crate::sys;
pub use crate::sys::Datagram;

/// The receive buffer for a server that sends bursts, such as a download's window, or has one to answer.
const BURST_BUFFER: usize = 2 << 20;
/// ICMP errors take room from the receive buffer, and a nearby host returns them faster than the
/// runtime notices. So an unconnected socket looks for them after sending this many datagrams.
const SENDS_PER_BOUNCE_CHECK: usize = 64;
/// How many of the kernel's drops a link reports in one turn.
const DROPS_PER_TURN: u32 = 1_024;

/// A link to one or many UDP servers. A received packet has its sender's address, unless the sender
/// is the link's one server.
pub struct UdpLink {
    /// First, so that it is dropped before the socket.
    port: Option<Box<PortLease>>,
    socket: Rc<Datagrams>,
    /// Set if the link has exactly one server.
    server: Option<SocketAddr>,
    has_other_senders: bool,
    connected: bool,
    header: DatagramHeader,
    /// Set if the link has a PROXY header, or if its socket serves both IP families and so cannot
    /// be bound to one source address.
    identity: Option<Box<SourceIdentity>>,
    /// Waits for ICMP errors, which wake no reader and would otherwise show only on the next send.
    /// A connected socket watches until the server first replies, and an unconnected one always
    /// does.
    bounce: Option<LocalBoxFuture<'static, Vec<LinkError>>>,
    /// ICMP errors that are not yet reported. Each `receive` returns one.
    unreported: Vec<LinkError>,
    unchecked_sends: usize,
    overflow: OverflowCounter,
    has_burst_buffer: bool,
}

#[derive(Serialize, Deserialize)]
pub struct SavedUdp {
    server: Option<SocketAddr>,
    identity: SourceIdentity,
    has_other_senders: bool,
    /// See [`DatagramHeader::answered`].
    answered: Vec<Option<SocketAddr>>,
}

impl UdpLink {
    /// Opens a link to one server that at first accepts any sender, so that replies from another
    /// port or address can be reported. It is bound to the address that the kernel would use to
    /// reach the server.
    pub fn to_server(server: SocketAddr, identity: &SourceIdentity) -> io::Result<Self> {
        let routed = identity.connect_udp(server)?;
        let (mut source, server) = (routed.local_addr()?, routed.peer_addr()?);
        drop(routed);
        source.set_port(0);
        let Some(flow) = identity.flow else {
            return Self::new(
                source_ports::bind(source, false)?.into(),
                Some(server),
                identity,
                None,
            );
        };
        let (socket, port) = source_ports::open(flow, source, server)?;
        Self::new(socket, Some(server), identity, Some(Box::new(port)))
    }

    /// Opens a link that sends each packet to the server that the packet names, and accepts any
    /// sender.
    pub fn unconnected(identity: SourceIdentity) -> io::Result<Self> {
        let open = |domain| Socket::new(domain, Type::DGRAM.nonblocking(), None);
        // Linux takes IPv4 addresses as they are on a socket for both.
        let for_both = open(Domain::IPV6).and_then(|it| it.set_only_v6(false).map(|()| it));
        let socket = for_both.or_else(|_| open(Domain::IPV4))?;
        if identity.sources.iter().any(IpAddr::is_ipv6) {
            socket.set_freebind_v6(true)?;
        }
        Self::new(socket.into(), None, &identity, None)
    }

    pub fn save_udp<'a>(&'a self, sockets: &mut Vec<BorrowedFd<'a>>) -> SavedUdp {
        sockets.push(self.socket.socket().as_fd());
        let flow = self.port.as_ref().map(|port| port.flow());
        SavedUdp {
            server: self.server,
            identity: SourceIdentity {
                flow,
                ..self.identity.as_deref().cloned().unwrap_or_default()
            },
            has_other_senders: self.has_other_senders,
            answered: self.header.answered(),
        }
    }

    pub fn restore(saved: SavedUdp, socket: UdpSocket) -> io::Result<Self> {
        let SavedUdp { server, identity, has_other_senders, answered } = saved;
        let (source, overflow) = (socket.local_addr()?, OverflowCounter::from_now(&socket));
        let lease = |(flow, server)| Box::new(source_ports::restore(flow, source, server));
        let mut link = Self::new(socket, server, &identity, identity.flow.zip(server).map(lease))?;
        link.header.set_answered(answered);
        Ok(Self { has_other_senders, overflow, ..link })
    }

    fn new(
        socket: UdpSocket,
        server: Option<SocketAddr>,
        identity: &SourceIdentity,
        port: Option<Box<PortLease>>,
    ) -> io::Result<Self> {
        let connected = socket.peer_addr().is_ok();
        if !connected {
            let is_ipv6 = server.map_or_else(|| socket.local_addr(), Ok)?.is_ipv6();
            sys::report_bounces(&socket, is_ipv6, true)?;
        }
        let socket = Rc::new(Datagrams::new(socket)?);
        let is_needed =
            identity.proxy_protocol.is_some() || (server.is_none() && !identity.sources.is_empty());
        Ok(Self {
            port,
            bounce: Some(socket.clone().next_bounces(connected).boxed_local()),
            socket,
            server,
            has_other_senders: false,
            connected,
            header: DatagramHeader::new(identity, server.is_none()),
            identity: is_needed.then(|| identity.clone().into()),
            unreported: Vec::new(),
            unchecked_sends: 0,
            overflow: OverflowCounter::default(),
            has_burst_buffer: false,
        })
    }

    fn note_bounces(&mut self, errors: Vec<LinkError>) {
        let is_ours = |error: &LinkError| match (error, self.server) {
            (LinkError::Bounced(_, Some(named)), Some(server)) => is_same(*named, server),
            _ => true,
        };
        self.unreported.extend(errors.into_iter().filter(is_ours));
        self.unreported.truncate(BOUNCES);
    }

    /// Sends the next datagrams that have the same header, and at most `most` of them.
    fn send_run(&mut self, queue: &mut Queue, most: usize) -> Result<(), LinkError> {
        let to = |packet: &Packet| self.server.or(packet.server).filter(|_| !self.connected);
        let from = |packet: &Packet| match (&self.identity, self.server, packet.server) {
            (Some(identity), None, Some(server)) => identity.source_for(server),
            _ => Ok(None),
        };
        let (header, count) = self.header.next_run(queue, Instant::now);
        self.socket.send(count.min(most), queue, header, from, to)
    }

    fn grow_buffer(&mut self) {
        if !std::mem::replace(&mut self.has_burst_buffer, true) {
            // If this fails, the buffer stays as it was.
            let _ = SockRef::from(self.socket.socket()).set_recv_buffer_size(BURST_BUFFER);
        }
    }

    /// Reports the kernel's drops. Returns whether there may be more.
    fn report_overflow(&mut self, batch: &mut Vec<Arrival>) -> bool {
        if self.overflow.end_batch(self.socket.socket()) {
            self.grow_buffer();
        }
        let dropped = self.overflow.take(DROPS_PER_TURN);
        batch.extend((0..dropped).map(|_| Arrival::Skipped(Reason::ReceiveBuffer)));
        dropped == DROPS_PER_TURN
    }
}

impl Link for UdpLink {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        if let Some(Poll::Ready(errors)) = self.bounce.as_mut().map(|it| it.poll_unpin(cx)) {
            let next = || self.socket.clone().next_bounces(false).boxed_local();
            self.bounce = (!self.connected).then(next);
            self.note_bounces(errors);
        }
        let arrive = |Datagram { data, peer, .. }: Datagram| {
            self.bounce.take_if(|_| self.connected);
            let server = Some(peer).filter(|_| !self.server.is_some_and(|it| is_same(it, peer)));
            self.header.heard_from(peer);
            self.overflow.note_datagram(data.len());
            self.has_other_senders |= server.is_some();
            batch.push(Arrival::Packet(Packet { server, ..Packet::copy_of(data) }));
        };
        let status = match self.socket.receive(cx, arrive) {
            // The error queue has this error too, with the server's address.
            Err(_) if self.server.is_some() && !self.connected => Ok(ReadStatus::More),
            status => status.map_err(|error| bounced(&error, None)),
        };
        let has_more_drops = self.report_overflow(batch);
        self.unreported
            .pop()
            .map_or(status.map(|it| if has_more_drops { ReadStatus::More } else { it }), Err)
    }

    fn poll_send(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>> {
        if queue.len() >= sys::BATCH {
            self.grow_buffer();
        }
        while let waiting @ 1.. = queue.len() {
            self.send_run(queue, SENDS_PER_BOUNCE_CHECK)?;
            self.unchecked_sends += if self.connected { 0 } else { waiting - queue.len() };
            if self.unchecked_sends >= SENDS_PER_BOUNCE_CHECK {
                self.unchecked_sends = 0;
                self.note_bounces(self.socket.take_bounces(false).0);
                if !self.unreported.is_empty() {
                    cx.waker().wake_by_ref();
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    fn save<'a>(&'a self, sockets: &mut Vec<BorrowedFd<'a>>) -> Option<SavedLink> {
        Some(SavedLink::Udp(self.save_udp(sockets)))
    }

    fn connect_to_server(&mut self) {
        let socket = self.socket.socket();
        if let Some(server) = self.server.filter(|_| !self.connected && !self.has_other_senders)
            && socket.connect(server).is_ok()
        {
            // If this fails, errors that nobody takes can only use up some of the socket's buffer.
            let _ = sys::report_bounces(socket, server.is_ipv6(), false);
            (self.connected, self.bounce) = (true, None);
        }
    }
}

/// Compares two addresses, ignoring the IPv6 flow label and scope.
fn is_same(a: SocketAddr, b: SocketAddr) -> bool {
    (a.ip(), a.port()) == (b.ip(), b.port())
}
