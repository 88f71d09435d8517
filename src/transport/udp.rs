//! A session's own UDP socket toward its servers, and the batching that all UDP sockets share.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::sys::{self, Datagram};
use super::{Arrival, Fault, Flow, Link, Queue, upstream_failure};
use crate::model::{Packet, Reason};

/// A socket that is watched for reading only. A datagram that cannot be sent at once is dropped,
/// and watching for room would wake the worker after every send.
pub(super) struct Datagrams(AsyncFd<UdpSocket>);

impl Datagrams {
    pub fn new(socket: UdpSocket) -> io::Result<Self> {
        sys::watch(socket).map(Self)
    }

    pub fn receive(&self, cx: &mut Context, each: impl FnMut(Datagram)) -> io::Result<Flow> {
        let Poll::Ready(mut ready) = self.0.poll_read_ready(cx)? else { return Ok(Flow::Waiting) };
        match sys::receive(self.0.get_ref(), each) {
            Ok(sys::BATCH) => return Ok(Flow::More),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            // A short batch has emptied the socket, which saves the call that would say so.
            _ => ready.clear_ready(),
        }
        Ok(if self.0.poll_read_ready(cx).is_ready() { Flow::More } else { Flow::Waiting })
    }

    /// Empties `queue`, unless an earlier datagram turns out to have bounced.
    pub fn send(
        &self,
        queue: &mut Queue,
        from: Option<IpAddr>,
        to: impl Fn(&Packet) -> Option<SocketAddr>,
    ) -> Result<(), Fault> {
        while !queue.is_empty() {
            let datagrams = queue.iter().map(|packet| (&packet.data[..], to(packet)));
            match sys::send(self.0.get_ref(), from, datagrams).map_err(|e| e.raw_os_error()) {
                Ok(sent) => (0..sent).for_each(|_| drop(queue.pop_sent())),
                Err(Some(libc::ECONNREFUSED)) => {
                    return Err(Fault::Bounced(Reason::UpstreamRefused));
                }
                Err(Some(libc::EMSGSIZE)) => queue.drop_oldest(Reason::Oversized),
                Err(_) => queue.drop_oldest(Reason::SendFailed),
            }
        }
        Ok(())
    }

    async fn next_error(self: Rc<Self>) -> io::Error {
        loop {
            match self.0.ready(Interest::ERROR).await {
                Ok(mut ready) => ready.clear_ready(),
                Err(error) => return error,
            }
            if let Ok(Some(error)) = self.0.get_ref().take_error() {
                return error;
            }
        }
    }
}

pub struct UdpLink {
    socket: Rc<Datagrams>,
    connected: bool,
    /// An ICMP error wakes no reader, and otherwise shows only on the next send. So until the
    /// server first answers, it is watched for.
    first_error: Option<LocalBoxFuture<'static, io::Error>>,
}

impl UdpLink {
    /// A link to one server. The kernel turns away every other sender.
    pub fn connected(server: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(server), Type::DGRAM.nonblocking(), None)?;
        socket.connect(&server.into())?;
        let socket = Rc::new(Datagrams::new(socket.into())?);
        let first_error = Some(socket.clone().next_error().boxed_local());
        Ok(Self { socket, connected: true, first_error })
    }

    /// A link that sends each packet to the server that it names, and hears anyone.
    pub fn unconnected() -> io::Result<Self> {
        let open = |domain| Socket::new(domain, Type::DGRAM.nonblocking(), None);
        // Linux takes IPv4 addresses as they are on a socket for both.
        let for_both = open(Domain::IPV6).and_then(|it| it.set_only_v6(false).map(|()| it));
        let socket = for_both.or_else(|_| open(Domain::IPV4))?;
        let socket = Rc::new(Datagrams::new(socket.into())?);
        Ok(Self { socket, connected: false, first_error: None })
    }
}

impl Link for UdpLink {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> Result<Flow, Fault> {
        let bounced = |error| Fault::Bounced(upstream_failure(&error));
        if let Some(Poll::Ready(error)) = self.first_error.as_mut().map(|e| e.poll_unpin(cx)) {
            self.first_error = None;
            return Err(bounced(error));
        }
        let arrive = |Datagram { data, peer, .. }: Datagram| {
            self.first_error = None;
            batch.push(Arrival::Packet(Packet { server: Some(peer), ..Packet::copy_of(data) }));
        };
        self.socket.receive(cx, arrive).map_err(bounced)
    }

    fn poll_send(&mut self, _: &mut Context, queue: &mut Queue) -> Poll<Result<(), Fault>> {
        Poll::Ready(
            self.socket.send(queue, None, |packet| packet.server.filter(|_| !self.connected)),
        )
    }
}
