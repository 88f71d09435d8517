//! Joins a player's link to a game's. Nothing is judged here: that is what routes are for.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use crate::model::{Reason, Throttle, Transport};
use crate::relay::clock;
use crate::transport::{Arrival, Fault, Flow, Link, Queue};

/// In each direction. Beyond it a stream is not read, and the oldest datagrams are dropped.
const QUEUE: usize = 256 << 10;
const IDLE: Duration = Duration::from_secs(120);
const FAREWELL: Duration = Duration::from_secs(5);

/// What comes of a player who sends nothing for [`IDLE`].
#[derive(Clone, Copy, PartialEq)]
pub enum Silence {
    Allowed,
    Ends,
}

struct End {
    link: Box<dyn Link>,
    outgoing: Queue,
    /// It will send no more.
    is_finished: bool,
    /// It has been sent all that it will get, or can take no more.
    is_served: bool,
    is_gone: bool,
}

/// `links` are the player's and the game's.
pub async fn splice(links: [Box<dyn Link>; 2], transport: Transport, silence: Silence) {
    let end = |link| End {
        link,
        outgoing: Queue::default(),
        is_finished: false,
        is_served: false,
        is_gone: false,
    };
    let ([mut player, mut game], lossy) = (links.map(end), transport == Transport::Udp);
    let (mut idle, mut active, mut batch) = (pin!(sleep(IDLE)), Instant::now(), Vec::new());
    poll_fn(|cx| {
        let moved_up = carry(&mut player, &mut game, lossy, &mut batch, cx);
        let moved_down = carry(&mut game, &mut player, lossy, &mut batch, cx);
        if moved_up || (moved_down && !lossy) {
            active = Instant::now();
        }
        // With one end gone, the other cannot keep its place for ever by not reading.
        while (silence == Silence::Ends || player.is_gone || game.is_gone)
            && idle.as_mut().poll(cx).is_ready()
        {
            if active.elapsed() >= IDLE {
                return Poll::Ready(());
            }
            idle.as_mut().reset(active + IDLE);
        }
        if player.is_served && game.is_served { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    let close = async |End { mut link, .. }| {
        poll_fn(|cx| link.poll_close(cx, &Reason::ClientClosed, None)).await;
    };
    let _ = timeout(FAREWELL, async { tokio::join!(close(player), close(game)) }).await;
}

/// Moves one batch, and says whether anything was sent.
fn carry(
    from: &mut End,
    to: &mut End,
    lossy: bool,
    batch: &mut Vec<Arrival>,
    cx: &mut Context,
) -> bool {
    if to.is_served {
        return false;
    }
    let is_backed_up = |to: &End| !lossy && to.outgoing.size() >= QUEUE;
    let held_back = is_backed_up(to);
    if !from.is_finished && !held_back {
        match from.link.receive(cx, batch) {
            Ok(Flow::Waiting) => {}
            Ok(Flow::More) => cx.waker().wake_by_ref(),
            Ok(Flow::HalfClosed) => from.is_finished = true,
            Err(Fault::Bounced(reason)) => bounced(&reason, cx),
            Ok(Flow::Closed(_)) | Err(_) => {
                (from.is_finished, from.is_served, from.is_gone) = (true, true, true);
            }
        }
        for arrival in batch.drain(..) {
            if let Arrival::Packet(packet) = arrival {
                to.outgoing.push(packet);
            }
        }
    }
    match to.link.poll_send(cx, &mut to.outgoing) {
        Poll::Ready(Ok(())) if from.is_finished => {
            to.link.half_close();
            let _ = to.link.poll_send(cx, &mut to.outgoing);
            to.is_served = true;
        }
        Poll::Ready(Ok(())) | Poll::Pending => {}
        Poll::Ready(Err(Fault::Bounced(reason))) => bounced(&reason, cx),
        Poll::Ready(Err(_)) => (to.is_served, to.is_gone) = (true, true),
    }
    if lossy {
        to.outgoing.trim(QUEUE, &Reason::QueueFull);
    } else if held_back && !is_backed_up(to) {
        cx.waker().wake_by_ref();
    }
    to.outgoing.settle().sent_packets > 0
}

/// The game may only be restarting, so the player stays.
fn bounced(reason: &Reason, cx: &mut Context) {
    static LINES: LazyLock<Throttle> = LazyLock::new(Throttle::for_trouble);
    if let Some(suppressed) = LINES.admit(clock::now()) {
        warn!(suppressed, "cannot reach the game: {}", reason.hint());
    }
    cx.waker().wake_by_ref();
}
