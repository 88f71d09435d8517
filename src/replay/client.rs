//! One replayed connection, which sends each packet when it is due and counts the replies.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Replay;
use crate::capture::LARGEST_PACKET;
use crate::model::{Framing, Packet, Reason};
use crate::transport::identity::SourceIdentity;
use crate::transport::upstream_request::UpstreamRequest;
use crate::transport::{self, Arrival, Link, LinkError, Queue, ReadStatus, UpstreamConnection};

/// How long a server may take to accept, to make room for a packet, or to close.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for replies after the last packet.
const LINGER: Duration = Duration::from_secs(1);

pub struct ScheduledPacket {
    pub due: Instant,
    pub packet: Packet,
    /// Holds part of the read-ahead budget until every copy has sent this packet.
    pub _budget: OwnedSemaphorePermit,
}

struct Client<'a> {
    replay: &'a Replay,
    link: Box<dyn Link>,
    queue: Queue,
    batch: Vec<Arrival>,
    is_flushed: bool,
    is_ended: bool,
}

pub async fn play(
    replay: Arc<Replay>,
    subprotocols: Rc<[String]>,
    mut steps: mpsc::UnboundedReceiver<Rc<ScheduledPacket>>,
) -> Result<(), String> {
    let mut next = steps.recv().await;
    let Some(first) = next.as_ref().map(|step| step.due) else { return Ok(()) };
    sleep_until(first).await;
    let link = connect(&replay, &subprotocols).await?;
    replay.report.lock().connections += 1;
    let (replay, (queue, batch)) = (&*replay, Default::default());
    let mut client = Client { replay, link, queue, batch, is_flushed: true, is_ended: false };
    // A late connection delays every packet equally, which preserves the gaps between them.
    let lag = if replay.speed.is_finite() { first.elapsed() } else { Duration::ZERO };

    while let Some(step) = next {
        if step.due + lag > Instant::now() {
            client.receive_during(sleep_until(step.due + lag)).await?;
        }
        if !client.send(step.packet.clone()).await? {
            replay.report.lock().cut_short += 1;
            return Ok(());
        }
        drop(step);
        next = client.receive_during(steps.recv()).await?;
    }
    client.receive_during(sleep(LINGER)).await?;
    let close = poll_fn(|cx| client.link.poll_close(cx, &Reason::ClientClosed, None));
    // Everything has been sent, so it is not an error if the server does not close too.
    let _ = timeout(TIMEOUT, close).await;
    Ok(())
}

async fn connect(replay: &Replay, subprotocols: &[String]) -> Result<Box<dyn Link>, String> {
    let Replay { server, tls, addresses, .. } = replay;
    let (identity, request) = (SourceIdentity::default(), UpstreamRequest::offering(subprotocols));
    let mut failure = String::new();
    for &to in addresses {
        let open =
            transport::open(server, to, &identity, tls, Framing::Raw, LARGEST_PACKET, &request);
        failure = match timeout(TIMEOUT, open).await {
            Ok(Ok(UpstreamConnection { link: Some(link), .. })) => return Ok(link),
            Ok(Ok(_)) => "it did not accept the WebSocket".into(),
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => format!("no answer in {TIMEOUT:?}"),
        };
    }
    Err(unreachable(replay, failure))
}

impl Client<'_> {
    /// Returns false if the server has ended the connection.
    async fn send(&mut self, packet: Packet) -> Result<bool, String> {
        if self.is_ended {
            return Ok(false);
        }
        self.queue.push(packet);
        let replay = self.replay;
        let sent = poll_fn(|cx| match self.exchange(cx)? {
            () if self.is_flushed || self.is_ended => Poll::Ready(Ok(self.queue.is_empty())),
            () => Poll::Pending,
        });
        let stalled = |_| format!("{} has taken nothing for {TIMEOUT:?}", replay.server);
        timeout(TIMEOUT, sent).await.map_err(stalled)?
    }

    async fn receive_during<T>(&mut self, future: impl Future<Output = T>) -> Result<T, String> {
        let mut future = pin!(future);
        poll_fn(|cx| match future.as_mut().poll(cx) {
            Poll::Ready(value) => Poll::Ready(Ok(value)),
            Poll::Pending => {
                self.exchange(cx).map_or_else(|it| Poll::Ready(Err(it)), |()| Poll::Pending)
            }
        })
        .await
    }

    /// Receives a batch, and sends what it can.
    fn exchange(&mut self, cx: &mut Context) -> Result<(), String> {
        if self.is_ended {
            return Ok(());
        }
        let flow = self.link.receive(cx, &mut self.batch).and_then(|flow| {
            if matches!(flow, ReadStatus::More | ReadStatus::Waiting) {
                self.is_flushed = self.link.poll_send(cx, &mut self.queue)?.is_ready();
            }
            Ok(flow)
        });
        self.count();
        match flow {
            Ok(ReadStatus::Waiting) => {}
            Ok(ReadStatus::More | ReadStatus::TransportChanged(_)) => cx.waker().wake_by_ref(),
            Err(LinkError::Bounced(reason, _)) => {
                let code = match reason {
                    Reason::UpstreamRefused => libc::ECONNREFUSED,
                    _ => libc::EHOSTUNREACH,
                };
                return Err(unreachable(self.replay, io::Error::from_raw_os_error(code)));
            }
            Ok(ReadStatus::HalfClosed | ReadStatus::Closed(_)) | Err(_) => self.is_ended = true,
        }
        Ok(())
    }

    fn count(&mut self) {
        let (report, outcome) = (&mut *self.replay.report.lock(), self.queue.settle());
        report.sent.packets += outcome.sent_packets;
        report.sent.bytes += outcome.sent_bytes;
        report.unsent += outcome.dropped.len() as u64;
        for arrival in self.batch.drain(..) {
            if let Arrival::Packet(packet) = arrival {
                report.received.packets += 1;
                report.received.bytes += packet.data.len() as u64;
            }
        }
    }
}

fn unreachable(replay: &Replay, cause: impl std::fmt::Display) -> String {
    format!("cannot reach {}: {cause}", replay.server)
}
