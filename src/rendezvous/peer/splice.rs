//! Forwards between a player's link and a game's, with no filtering. Only routes filter.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::warn_throttled;
use crate::model::{Packet, Reason, Transport};
use crate::transport::{Arrival, Link, LinkError, Queue, ReadStatus};

/// The queue limit for each direction. Beyond it a stream is not read, and the oldest datagrams are
/// dropped.
const QUEUE: usize = 256 << 10;
const IDLE: Duration = Duration::from_secs(120);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// After this many packets from a UDP game, its socket is connected, which makes sending cheaper.
const SETTLED: u8 = 64;

/// What happens to a player who sends nothing for [`IDLE`], while neither side has closed.
#[derive(Clone, Copy, PartialEq)]
pub enum IdlePolicy {
    Keep,
    Close,
}

struct Side {
    link: Box<dyn Link>,
    input: Input,
    output: Output,
    outgoing: Queue,
    /// How many packets have come, up to [`SETTLED`].
    received: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Open,
    Ended,
    /// The link failed, so the received data may be incomplete.
    Broken,
}

#[derive(Clone, Copy, PartialEq)]
enum Output {
    Open,
    /// All data has been sent to it.
    Complete,
    /// It accepts no more data.
    Closed,
}

/// `links` are the player's and the game's.
pub async fn splice(links: [Box<dyn Link>; 2], transport: Transport, idle_policy: IdlePolicy) {
    splice_until_idle(links, transport, idle_policy, IDLE).await;
}

async fn splice_until_idle(
    links: [Box<dyn Link>; 2],
    transport: Transport,
    idle_policy: IdlePolicy,
    limit: Duration,
) {
    let end = |link| Side {
        link,
        input: Input::Open,
        output: Output::Open,
        outgoing: Queue::default(),
        received: 0,
    };
    let ([mut player, mut game], lossy) = (links.map(end), transport == Transport::Udp);
    let (mut idle, mut active, mut batch) = (pin!(sleep(limit)), Instant::now(), Vec::new());
    let mut can_idle = false;
    poll_fn(|cx| {
        let moved_up = forward(&mut player, &mut game, lossy, &mut batch, cx);
        let moved_down = forward(&mut game, &mut player, lossy, &mut batch, cx);
        let outputs = [player.output, game.output];
        if !outputs.contains(&Output::Open) {
            return Poll::Ready(());
        }
        if moved_up || (moved_down && !lossy) || !can_idle {
            active = Instant::now();
        }
        // Once one side has closed, the other must not hold its permit for ever by doing nothing.
        can_idle = idle_policy == IdlePolicy::Close || outputs != [Output::Open; 2];
        while can_idle && idle.as_mut().poll(cx).is_ready() {
            if active.elapsed() >= limit {
                return Poll::Ready(());
            }
            idle.as_mut().reset(active + limit);
        }
        Poll::Pending
    })
    .await;
    let inputs = [player.input, game.input];
    let close = async { tokio::join!(player.close(inputs[1]), game.close(inputs[0])) };
    let _ = timeout(CLOSE_TIMEOUT, close).await;
}

/// Moves one batch, and says whether anything was sent.
fn forward(
    from: &mut Side,
    to: &mut Side,
    lossy: bool,
    batch: &mut Vec<Arrival>,
    cx: &mut Context,
) -> bool {
    let is_backed_up =
        |to: &Side| !lossy && to.output == Output::Open && to.outgoing.size() >= QUEUE;
    let held_back = is_backed_up(to);
    if from.input == Input::Open && !held_back {
        from.receive(cx, batch);
        // Read even if the data is discarded: a peer that is blocked on writing would not read what
        // is sent to it.
        for arrival in batch.drain(..).filter(|_| to.output == Output::Open) {
            match arrival {
                Arrival::Packet(Packet { server: Some(sender), .. }) => {
                    warn_throttled(format_args!(
                        "dropped a datagram from {sender}: the game must reply from the address and \
                     port that it is hosted at"
                    ))
                }
                Arrival::Packet(packet) => {
                    to.outgoing.push(packet);
                    from.count_packet();
                }
                _ => {}
            }
        }
    }
    if to.output == Output::Open {
        to.send(cx, from.input);
    }
    if lossy {
        to.outgoing.trim(QUEUE, &Reason::QueueFull);
    } else if held_back && !is_backed_up(to) {
        cx.waker().wake_by_ref();
    }
    to.outgoing.settle().sent_packets > 0
}

impl Side {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) {
        match self.link.receive(cx, batch) {
            Ok(ReadStatus::Waiting) => {}
            Ok(ReadStatus::More | ReadStatus::TransportChanged(_)) => cx.waker().wake_by_ref(),
            Ok(ReadStatus::HalfClosed) => self.input = Input::Ended,
            Ok(ReadStatus::Closed(_)) => (self.input, self.output) = (Input::Ended, Output::Closed),
            Err(LinkError::Bounced(reason, _)) => bounced(&reason, cx),
            Err(_) => (self.input, self.output) = (Input::Broken, Output::Closed),
        }
    }

    fn count_packet(&mut self) {
        if self.received < SETTLED {
            self.received += 1;
            if self.received == SETTLED {
                self.link.connect_to_server();
            }
        }
    }

    /// `source` is the state of the other side's input.
    fn send(&mut self, cx: &mut Context, source: Input) {
        match self.link.poll_send(cx, &mut self.outgoing) {
            Poll::Ready(Ok(())) if source == Input::Ended => {
                self.link.half_close();
                let _ = self.link.poll_send(cx, &mut self.outgoing);
                self.output = Output::Complete;
            }
            Poll::Ready(Ok(())) if source == Input::Broken => self.output = Output::Complete,
            Poll::Ready(Ok(())) | Poll::Pending => {}
            Poll::Ready(Err(LinkError::Bounced(reason, _))) => bounced(&reason, cx),
            Poll::Ready(Err(_)) => self.output = Output::Closed,
        }
    }

    async fn close(mut self, source: Input) {
        if source == Input::Broken || self.output == Output::Open {
            return self.link.abort();
        }
        poll_fn(|cx| self.link.poll_close(cx, &Reason::ClientClosed, None)).await;
    }
}

/// The game may only be restarting, so the player stays.
fn bounced(reason: &Reason, cx: &mut Context) {
    warn_throttled(format_args!("cannot reach the game: {}", reason.hint()));
    cx.waker().wake_by_ref();
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::model::Framing;
    use crate::transport::Stream;
    use crate::transport::tcp::TcpLink;

    async fn link_and_peer() -> (Box<dyn Link>, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let stream = Stream::Plain(listener.accept().await.unwrap().0);
        (Box::new(TcpLink::new(stream, Framing::Raw, QUEUE)), peer)
    }

    #[tokio::test]
    async fn a_player_who_has_closed_is_freed_although_the_game_keeps_its_side_open() {
        let ((player, players_end), (game, _games_end)) =
            (link_and_peer().await, link_and_peer().await);
        drop(players_end);
        let limit = Duration::from_millis(10);
        let spliced = splice_until_idle([player, game], Transport::Tcp, IdlePolicy::Keep, limit);
        assert!(timeout(Duration::from_secs(60), spliced).await.is_ok());
    }
}
