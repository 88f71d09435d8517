//! A member's UDP sockets toward `lan.servers`, which are the only real addresses that a room
//! reaches. Each port of the member's has a socket of its own, as it would behind a NAT.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all, poll_fn};

use crate::config::Lan;
use crate::lan::Subnet;
use crate::model::{Arrival, Packet, Reason, Transport};
use crate::net::{Freshness, Host, Server};
use crate::policy::DescriptorLoan;
use crate::relay::clock;
use crate::relay::route::{Route, RouteSlot};
use crate::transport::identity::SourceIdentity;
use crate::transport::saved::SavedLink;
use crate::transport::udp::UdpLink;
use crate::transport::{Link, LinkError, Queue, ReadStatus, upstream_error_reason};

/// Beyond this, the socket that has gone longest without sending is closed.
const MAX_SOCKETS: usize = 8;
/// How long a new member waits for the servers' names. A slower look-up goes on in the background.
const LOOK_UP_WAIT: Duration = Duration::from_secs(1);

type Answers = (Host, Vec<IpAddr>);

pub struct NativeServers {
    identity: SourceIdentity,
    /// The least recently used comes first.
    sockets: Vec<PortSocket>,
    /// One for each socket but the first, which the session has been counted for.
    loans: Vec<DescriptorLoan>,
    addresses: HashMap<Host, IpAddr>,
    look_up: Option<LocalBoxFuture<'static, Vec<Answers>>>,
    /// The config whose servers were last looked up.
    generation: Option<u64>,
}

struct PortSocket {
    port: u16,
    link: UdpLink,
}

impl NativeServers {
    pub fn new(identity: SourceIdentity) -> Self {
        let (sockets, loans, addresses, look_up, generation) = Default::default();
        Self { identity, sockets, loans, addresses, look_up, generation }
    }

    pub fn save<'a>(&'a self, descriptors: &mut Vec<BorrowedFd<'a>>) -> SavedLink {
        let sockets =
            self.sockets.iter().map(|it| (it.port, it.link.save_udp(descriptors))).collect();
        SavedLink::Room { sockets, addresses: self.addresses.clone().into_iter().collect() }
    }

    pub fn restore(
        route: &Route,
        identity: SourceIdentity,
        sockets: Vec<(u16, UdpLink)>,
        addresses: Vec<(Host, IpAddr)>,
    ) -> Self {
        Self {
            loans: sockets
                .iter()
                .skip(1)
                .filter_map(|_| route.plan.rules.borrow_descriptor())
                .collect(),
            sockets: sockets.into_iter().map(|(port, link)| PortSocket { port, link }).collect(),
            addresses: addresses.into_iter().collect(),
            ..Self::new(identity)
        }
    }

    pub async fn await_addresses(&mut self, route: &RouteSlot) {
        clock::within(Some(LOOK_UP_WAIT), poll_fn(|cx| self.poll_look_up(&route.get(), cx))).await;
    }

    /// Sends a datagram to the host with this index.
    pub fn send(
        &mut self,
        route: &Route,
        index: usize,
        packet: &Packet,
        cx: &mut Context,
    ) -> Result<(), Reason> {
        let (port, (lan, _)) = (
            packet.server.map_or(0, |to| to.port()),
            route.plan.rules.lan().ok_or(Reason::RouteChanged)?,
        );
        let host = lan.host_serving(index, Transport::Udp, port).ok_or(Reason::NoMember)?;
        let Some(&ip) = self.addresses.get(host) else {
            route.reporter.upstream_error(host, &Reason::UpstreamUnresolved, None, clock::now());
            self.look_up_again(cx);
            return Err(Reason::UpstreamUnresolved);
        };
        let (link, mut queue) = (self.socket(route, packet.room_port, cx)?, Queue::default());
        queue.push(Packet { server: Some((ip, port).into()), ..Packet::new(packet.data.clone()) });
        // The kernel may report an earlier datagram's bounce in place of sending this one.
        if let Poll::Ready(Err(_)) = link.poll_send(cx, &mut queue) {
            let _ = link.poll_send(cx, &mut queue);
        }
        (queue.settle().sent_packets == 1).then_some(()).ok_or(Reason::SendFailed)
    }

    /// A broadcast is a search, so it is also the time to see whether a name has moved.
    pub fn broadcast(&mut self, route: &Route, packet: &Packet, cx: &mut Context) {
        let hosts = route.plan.rules.lan().map_or(&[][..], |(lan, _)| &lan.hosts);
        for (index, host) in hosts.iter().enumerate() {
            if self.send(route, index, packet, cx).is_ok() && host.name().is_some() {
                self.look_up_again(cx);
            }
        }
    }

    /// Gives replies their source in the room. Returns whether there may be more.
    pub fn receive(
        &mut self,
        route: &Route,
        subnet: Subnet,
        cx: &mut Context,
        batch: &mut Vec<Arrival>,
    ) -> bool {
        let _ = self.poll_look_up(route, cx);
        let (Some((lan, _)), mut has_more) = (route.plan.rules.lan(), false) else { return false };
        for PortSocket { port, link } in &mut self.sockets {
            let start = batch.len();
            let status = link.receive(cx, batch);
            if let Err(LinkError::Bounced(reason, Some(server))) = &status {
                route.reporter.upstream_error(server, reason, None, clock::now());
            }
            has_more |= status != Ok(ReadStatus::Waiting);
            for arrival in &mut batch[start..] {
                let Arrival::Packet(packet) = arrival else { continue };
                match packet.server.and_then(|sender| in_room(&self.addresses, lan, subnet, sender))
                {
                    Some(source) => (packet.server, packet.room_port) = (Some(source), *port),
                    None => *arrival = Arrival::Skipped(Reason::Unsolicited),
                }
            }
        }
        has_more
    }

    fn socket(&mut self, route: &Route, port: u16, cx: &Context) -> Result<&mut UdpLink, Reason> {
        let socket = match self.sockets.iter().position(|it| it.port == port) {
            Some(index) => self.sockets.remove(index),
            None => {
                if self.sockets.len() > self.loans.len() {
                    let has_room = self.sockets.len() < MAX_SOCKETS;
                    match has_room.then(|| route.plan.rules.borrow_descriptor()).flatten() {
                        Some(loan) => self.loans.push(loan),
                        None => drop(self.sockets.remove(0)),
                    }
                }
                // Nothing wakes the session for the new socket until it has been read once.
                cx.waker().wake_by_ref();
                let link = UdpLink::unconnected(self.identity.clone());
                PortSocket { port, link: link.map_err(|error| upstream_error_reason(&error))? }
            }
        };
        Ok(&mut self.sockets.push_mut(socket).link)
    }

    fn look_up_again(&mut self, cx: &Context) {
        if self.look_up.is_none() {
            self.generation = None;
            cx.waker().wake_by_ref();
        }
    }

    /// A host keeps its address for as long as its name has that one, or cannot be resolved.
    fn poll_look_up(&mut self, route: &Route, cx: &mut Context) -> Poll<()> {
        if self.generation.replace(route.plan.generation) != Some(route.plan.generation) {
            let servers = route.servers.clone();
            self.look_up = Some(Box::pin(async move {
                let listed = servers.listed().entries();
                let udp = listed
                    .iter()
                    .map(|it| &it.member.server)
                    .filter(|it| it.transport == Transport::Udp);
                let look_up = async |Server { host, .. }: &Server| {
                    (host.clone(), servers.resolve(host, Freshness::Latest).await)
                };
                join_all(udp.map(look_up)).await
            }));
        }
        let Some(look_up) = &mut self.look_up else { return Poll::Ready(()) };
        let found = std::task::ready!(look_up.poll_unpin(cx));
        let choose = |(host, answers): Answers| {
            let known =
                self.addresses.get(&host).filter(|ip| answers.is_empty() || answers.contains(ip));
            Some((host, *known.or(answers.iter().min_by_key(|ip| ip.is_ipv6()))?))
        };
        (self.addresses, self.look_up) = (found.into_iter().filter_map(choose).collect(), None);
        Poll::Ready(())
    }
}

/// The address in the room of the server that is at `sender`.
fn in_room(
    addresses: &HashMap<Host, IpAddr>,
    lan: &Lan,
    subnet: Subnet,
    sender: SocketAddr,
) -> Option<SocketAddr> {
    let is_sender = |&index: &usize| {
        let host = lan.host_serving(index, Transport::Udp, sender.port());
        host.and_then(|host| addresses.get(host)) == Some(&sender.ip())
    };
    (0..lan.hosts.len()).find(is_sender).map(|index| (subnet.server(index), sender.port()).into())
}
