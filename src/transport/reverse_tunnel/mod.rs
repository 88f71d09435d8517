//! A QUIC connection to a host, which carries many players, each as a link.
//!
//! The caller opens a stream for each, and sends one byte. The host connects to its game, and
//! answers with one. The stream then holds a TCP player's bytes. For a UDP player it only stays
//! open, and packets travel beside it, behind the stream's number.

mod datagrams;
mod stream;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use datagrams::DatagramLink;
use futures_util::{FutureExt, StreamExt};
use parking_lot::{Mutex, MutexGuard};
use quinn::{Connection, RecvStream, SendStream};
use stream::StreamLink;

use super::bind::unmapped;
use super::inbox::Inbox;
use super::quic::{read_single, tuning::STREAM_TIMEOUT};
use super::{Arrival, Link};
use crate::model::{Framing, Transport};

/// How many packets that are too large for a datagram may be under way in each direction.
pub const LARGE_PACKETS: u32 = 256;
pub const LARGEST_PACKET: usize = 64 << 10;

// What a stream is for.
const PLAYER: u8 = 0;
const CONTROL: u8 = 1;

// The host's answers.
const CONNECTED: u8 = 0;
const REFUSED: u8 = 1;
const FULL: u8 = 2;
const UNREACHABLE: u8 = 3;

pub type Streams = (SendStream, RecvStream);
/// The low bits of the index of a player's stream.
type PlayerId = [u8; 4];

pub struct ReverseTunnel {
    pub quic: Connection,
    /// The game's.
    transport: Transport,
    inboxes: Mutex<HashMap<PlayerId, Inbox>>,
}

/// What a caller has opened a stream for.
pub enum IncomingStream {
    Player(PendingPlayer),
    /// Messages that are no concern of the line.
    Control(Streams),
}

/// One who waits for the host's answer.
pub struct PendingPlayer(Arc<ReverseTunnel>, Streams);

impl ReverseTunnel {
    pub fn new(quic: Connection, transport: Transport) -> Arc<Self> {
        Arc::new(Self { quic, transport, inboxes: Mutex::default() })
    }

    pub fn peer(&self) -> SocketAddr {
        unmapped(self.quic.remote_address())
    }

    /// Sorts the UDP players' packets to their links, for as long as the line lasts.
    pub async fn run(&self) {
        let datagrams = async {
            while let Ok(datagram) = self.quic.read_datagram().await {
                self.deliver(&datagram);
                tokio::task::coop::consume_budget().await;
            }
        };
        let streams = futures_util::stream::unfold((), async |()| {
            Some((self.quic.accept_uni().await.ok()?, ()))
        });
        let singles = streams.for_each_concurrent(None, async |mut stream| {
            let read = read_single(&mut stream, size_of::<PlayerId>() + LARGEST_PACKET);
            if let Ok(Some(Arrival::Packet(packet))) =
                tokio::time::timeout(STREAM_TIMEOUT, read).await
            {
                self.deliver(&packet.data);
            }
        });
        tokio::join!(datagrams, singles);
    }

    /// Has the host connect a new player to its game. Only a TCP game has a use for `framing`.
    pub async fn connect(
        self: &Arc<Self>,
        framing: Framing,
        max_packet: usize,
    ) -> io::Result<Box<dyn Link>> {
        let (send, mut receive) = self.open(PLAYER).await?;
        // The game may speak first, and its packet may overtake the answer.
        let guard = datagrams::InboxGuard::new(self, &send);
        let (kind, why) = match read_byte(&mut receive).await {
            Some(CONNECTED) => return Ok(self.link(guard, (send, receive), framing, max_packet)),
            Some(REFUSED) => (ErrorKind::ConnectionRefused, "the host's game is not listening"),
            Some(FULL) => (ErrorKind::QuotaExceeded, "the host takes no more players"),
            Some(_) => (ErrorKind::HostUnreachable, "the host cannot reach its game"),
            None => (ErrorKind::ConnectionAborted, "the host has left"),
        };
        Err(io::Error::new(kind, why))
    }

    pub async fn open_control(&self) -> io::Result<Streams> {
        self.open(CONTROL).await
    }

    /// For the host: what a stream that it has accepted is for.
    pub async fn read_purpose(self: &Arc<Self>, mut streams: Streams) -> Option<IncomingStream> {
        match read_byte(&mut streams.1).await? {
            PLAYER => Some(IncomingStream::Player(PendingPlayer(self.clone(), streams))),
            CONTROL => Some(IncomingStream::Control(streams)),
            _ => None,
        }
    }

    async fn open(&self, purpose: u8) -> io::Result<Streams> {
        let mut streams = self.quic.open_bi().await?;
        streams.0.write_all(&[purpose]).await?;
        Ok(streams)
    }

    fn link(
        &self,
        guard: datagrams::InboxGuard,
        streams: Streams,
        framing: Framing,
        max_packet: usize,
    ) -> Box<dyn Link> {
        match self.transport {
            Transport::Udp => Box::new(DatagramLink::new(guard, streams)),
            _ => Box::new(StreamLink::new(streams, framing, max_packet)),
        }
    }

    fn deliver(&self, message: &[u8]) {
        if let Some((id, packet)) = message.split_first_chunk()
            && let Some(inbox) = self.inboxes().get_mut(id)
        {
            inbox.push(packet);
        }
    }

    /// For a link that has seen its stream end before [`run`](Self::run) has had its turn.
    fn deliver_waiting(&self) {
        while let Some(Ok(datagram)) = self.quic.read_datagram().now_or_never() {
            self.deliver(&datagram);
        }
    }

    fn inboxes(&self) -> MutexGuard<'_, HashMap<PlayerId, Inbox>> {
        self.inboxes.lock()
    }
}

impl PendingPlayer {
    pub async fn accept(self) -> Option<Box<dyn Link>> {
        let Self(tunnel, mut streams) = self;
        let guard = datagrams::InboxGuard::new(&tunnel, &streams.0);
        streams.0.write_all(&[CONNECTED]).await.ok()?;
        Some(tunnel.link(guard, streams, Framing::Raw, LARGEST_PACKET))
    }

    pub async fn refuse(mut self, why: ErrorKind) {
        let answer = match why {
            ErrorKind::ConnectionRefused => REFUSED,
            ErrorKind::QuotaExceeded => FULL,
            _ => UNREACHABLE,
        };
        let _ = self.1.0.write_all(&[answer]).await;
    }
}

async fn read_byte(stream: &mut RecvStream) -> Option<u8> {
    let mut byte = [0];
    stream.read_exact(&mut byte).await.ok().map(|()| byte[0])
}
