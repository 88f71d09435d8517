//! Sends and receives datagrams in batches. Every UDP socket of the proxy goes through this.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::rc::Rc;
use std::task::{Context, Poll};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::identity::NoSourceError;
use super::{LinkError, Queue, ReadStatus, upstream_error_reason};
use crate::model::{Packet, Reason};
use crate::sys::{self, Datagram, Wanted};

/// The most ICMP errors that a link takes at a time, and that wait to be reported.
pub(super) const BOUNCES: usize = 256;

/// A socket that is watched for reading only. A datagram that cannot be sent at once is dropped,
/// and watching for room would wake the worker after every send.
pub struct Datagrams(AsyncFd<UdpSocket>);

impl Datagrams {
    pub fn new(socket: UdpSocket) -> io::Result<Self> {
        sys::watch(socket).map(Self)
    }

    pub fn receive(&self, cx: &mut Context, each: impl FnMut(Datagram)) -> io::Result<ReadStatus> {
        self.receive_only(cx, Wanted::ALL, each)
    }

    pub(super) fn receive_only(
        &self,
        cx: &mut Context,
        wanted: Wanted,
        each: impl FnMut(Datagram),
    ) -> io::Result<ReadStatus> {
        let Poll::Ready(mut ready) = self.0.poll_read_ready(cx)? else {
            return Ok(ReadStatus::Waiting);
        };
        match sys::receive(self.0.get_ref(), wanted, each) {
            Ok(count) if count == wanted.most => return Ok(ReadStatus::More),
            Err(error) if is_path_mtu(&error) => return Ok(ReadStatus::More),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            // A short batch means that the socket is empty, so no further call is needed to get
            // `WouldBlock`.
            _ => ready.clear_ready(),
        }
        let has_more = self.0.poll_read_ready(cx).is_ready();
        Ok(if has_more { ReadStatus::More } else { ReadStatus::Waiting })
    }

    /// Sends up to `count` datagrams, unless an earlier one turns out to have bounced.
    pub(super) fn send(
        &self,
        count: usize,
        queue: &mut Queue,
        header: &[u8],
        from: impl Fn(&Packet) -> Result<Option<IpAddr>, NoSourceError>,
        to: impl Fn(&Packet) -> Option<SocketAddr>,
    ) -> Result<(), LinkError> {
        let kept = queue.len().saturating_sub(count);
        while let Some(first) = queue.front().filter(|_| queue.len() > kept) {
            let Ok(source) = from(first) else {
                queue.drop_oldest(Reason::UpstreamSource);
                continue;
            };
            let is_connected = to(first).is_none();
            let send = || {
                let due = queue.iter().take(queue.len() - kept);
                let alike = due.take_while(|packet| from(packet).ok() == Some(source));
                let datagrams = alike.map(|packet| (&packet.data[..], to(packet)));
                sys::send(self.0.get_ref(), source, header, datagrams)
            };
            // The error may be about an earlier datagram, and then it is reported only once.
            let may_be_stale = |error: &io::Error| {
                is_path_mtu(error) || (!is_connected && error.kind() != io::ErrorKind::WouldBlock)
            };
            let sent =
                send().or_else(|error| if may_be_stale(&error) { send() } else { Err(error) });
            match sent.map_err(|error| error.raw_os_error()) {
                Ok(sent) => (0..sent).for_each(|_| drop(queue.pop_sent())),
                Err(Some(libc::ECONNREFUSED)) => {
                    return Err(LinkError::Bounced(Reason::UpstreamRefused, None));
                }
                // The error may come from this host's own routing table, so a retry would fail
                // again.
                Err(Some(libc::EHOSTUNREACH | libc::ENETUNREACH)) if is_connected => {
                    queue.drop_oldest(Reason::SendFailed);
                    return Err(LinkError::Bounced(Reason::UpstreamUnreachable, None));
                }
                Err(Some(libc::EMSGSIZE)) => queue.drop_oldest(Reason::Oversized),
                // No other host can be reached from loopback.
                Err(Some(libc::EINVAL)) if source.is_some_and(|ip| ip.is_loopback()) => {
                    queue.drop_oldest(Reason::UpstreamSource);
                }
                Err(_) => queue.drop_oldest(Reason::SendFailed),
            }
        }
        Ok(())
    }

    /// Sends one datagram. Errors are ignored, as they are equivalent to packet loss.
    pub fn send_one(&self, from: Option<IpAddr>, to: SocketAddr, header: &[u8], data: &[u8]) {
        let _ = sys::send(self.0.get_ref(), from, header, [(data, Some(to))].into_iter());
    }

    pub fn socket(&self) -> &UdpSocket {
        self.0.get_ref()
    }

    /// Waits for ICMP errors. An unconnected socket has an error queue that names the server of
    /// each. The queue takes room from the receive buffer, so many are read at once.
    pub(super) async fn next_bounces(self: Rc<Self>, is_connected: bool) -> Vec<LinkError> {
        loop {
            let mut ready = match self.0.ready(Interest::ERROR).await {
                Ok(ready) => ready,
                Err(error) => return vec![bounced(&error, None)],
            };
            let (errors, has_more) = self.take_bounces(is_connected);
            if !has_more {
                ready.clear_ready();
            }
            if !errors.is_empty() {
                return errors;
            }
        }
    }

    /// Also says whether there may be more.
    pub(super) fn take_bounces(&self, is_connected: bool) -> (Vec<LinkError>, bool) {
        let take = || match is_connected {
            true => self.socket().take_error().ok().flatten().map(|error| (error, None)),
            false => sys::take_bounce(self.socket()).ok(),
        };
        let errors: Vec<_> = std::iter::from_fn(take).take(BOUNCES).collect();
        let real = errors.iter().filter(|(error, _)| !is_path_mtu(error));
        (real.map(|(error, server)| bounced(error, *server)).collect(), errors.len() == BOUNCES)
    }
}

pub(super) fn bounced(error: &io::Error, server: Option<SocketAddr>) -> LinkError {
    LinkError::Bounced(upstream_error_reason(error), server)
}

/// Whether a router found an earlier datagram too large. The kernel fragments from then on, and
/// reports the error to whichever call comes next. Neither that call nor the server is at fault.
fn is_path_mtu(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EMSGSIZE)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_queue_arrives_as_the_datagrams_that_it_held() {
        let runs = [(100, 40), (101, 3), (0, 5), (1452, 32), (1453, 4), (1, 4)];
        for (ip, header) in [("127.0.0.1", ""), ("127.0.0.1", "header"), ("::1", "")] {
            let ip: IpAddr = ip.parse().unwrap();
            let sender = Datagrams::new(UdpSocket::bind((ip, 0)).unwrap()).unwrap();
            let receiver = UdpSocket::bind((ip, 0)).unwrap();
            receiver.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
            for (from, (size, count)) in
                [None, Some(ip)].into_iter().flat_map(|it| runs.map(|run| (it, run)))
            {
                let packets = || (0..count).map(|n| vec![n; size]).chain([b"last".into()]);
                let mut queue = Queue::default();
                packets().for_each(|data| queue.push(Packet::new(data)));
                let to = receiver.local_addr().ok();
                sender
                    .send(usize::MAX, &mut queue, header.as_bytes(), |_| Ok(from), |_| to)
                    .unwrap();
                assert_eq!(queue.settle().sent_packets, u64::from(count) + 1);
                for data in packets() {
                    let mut buffer = [0; 2048];
                    let size = receiver.recv(&mut buffer).unwrap();
                    assert_eq!(buffer[..size], [header.as_bytes(), &data].concat());
                }
            }
        }
    }
}
