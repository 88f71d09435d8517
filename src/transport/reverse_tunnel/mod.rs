//! A reverse tunnel: one QUIC connection to a host behind NAT, which carries a link for each
//! player.
//!
//! The proxy or `join` opens a stream for each player, and sends one byte. The host connects to its
//! game, and replies with one byte. For a TCP player the stream then carries the data. For a UDP
//! player it only stays open, and packets travel separately, prefixed with the stream's number.

mod datagrams;
mod stream;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use datagrams::{DatagramLink, InboxGuard};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use quinn::{Connection, RecvStream, SendStream};
use stream::StreamLink;
use tokio::io::AsyncReadExt;

use super::bind::unmapped;
use super::inbox::PacketInbox;
use super::quic::{read_single, tuning::STREAM_TIMEOUT};
use super::{Arrival, Link};
use crate::model::{Framing, Transport};

/// How many packets that are too large for a datagram may be under way in each direction.
pub const LARGE_PACKETS: u32 = 256;
pub const LARGEST_PACKET: usize = 64 << 10;

// The first byte of a stream, which gives its purpose.
const PLAYER: u8 = 0;
const CONTROL: u8 = 1;

// The host's answers.
const CONNECTED: u8 = 0;
const REFUSED: u8 = 1;
const FULL: u8 = 2;
const UNREACHABLE: u8 = 3;

pub type BiStream = (SendStream, RecvStream);
/// The low bits of the index of a player's stream.
type PlayerId = [u8; 4];

pub struct ReverseTunnel {
    pub quic: Connection,
    /// The game's transport.
    transport: Transport,
    inboxes: Mutex<HashMap<PlayerId, PacketInbox>>,
}

/// A stream that the host has accepted, by its purpose.
pub enum IncomingStream {
    Player(PendingPlayer),
    /// Control messages, which the tunnel does not interpret.
    Control(BiStream),
}

/// A player who is waiting for the host to accept or refuse.
pub struct PendingPlayer(Arc<ReverseTunnel>, BiStream);

impl ReverseTunnel {
    pub fn new(quic: Connection, transport: Transport) -> Arc<Self> {
        Arc::new(Self { quic, transport, inboxes: Mutex::default() })
    }

    pub fn peer(&self) -> SocketAddr {
        unmapped(self.quic.remote_address())
    }

    /// Delivers incoming packets to the UDP players' links, until the connection closes.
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

    /// Asks the host to connect a new player to its game. `framing` applies only to a TCP game.
    pub async fn connect(
        self: &Arc<Self>,
        framing: Framing,
        max_packet: usize,
    ) -> io::Result<Box<dyn Link>> {
        let (send, mut receive) = self.open(PLAYER).await?;
        // Register the inbox first: the game may send first, and its packet may overtake the host's
        // reply.
        let guard = InboxGuard::new(self, &send);
        let (kind, why) = match receive.read_u8().await.ok() {
            Some(CONNECTED) => return Ok(self.link(guard, (send, receive), framing, max_packet)),
            Some(REFUSED) => (ErrorKind::ConnectionRefused, "the host's game is not listening"),
            Some(FULL) => (ErrorKind::QuotaExceeded, "the host takes no more players"),
            Some(_) => (ErrorKind::HostUnreachable, "the host cannot reach its game"),
            None => (ErrorKind::ConnectionAborted, "the host has left"),
        };
        Err(io::Error::new(kind, why))
    }

    pub async fn open_control(&self) -> io::Result<BiStream> {
        self.open(CONTROL).await
    }

    /// Reads the purpose of a stream that the host has accepted.
    pub async fn read_purpose(self: &Arc<Self>, mut streams: BiStream) -> Option<IncomingStream> {
        match streams.1.read_u8().await.ok()? {
            PLAYER => Some(IncomingStream::Player(PendingPlayer(self.clone(), streams))),
            CONTROL => Some(IncomingStream::Control(streams)),
            _ => None,
        }
    }

    async fn open(&self, purpose: u8) -> io::Result<BiStream> {
        let mut streams = self.quic.open_bi().await?;
        streams.0.write_all(&[purpose]).await?;
        Ok(streams)
    }

    fn link(
        &self,
        guard: InboxGuard,
        streams: BiStream,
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
            && let Some(inbox) = self.inboxes.lock().get_mut(id)
        {
            inbox.push(packet);
        }
    }

    /// Delivers the datagrams that [`run`](Self::run) has not read yet, for a link whose stream has
    /// just ended.
    fn deliver_waiting(&self) {
        while let Some(Ok(datagram)) = self.quic.read_datagram().now_or_never() {
            self.deliver(&datagram);
        }
    }
}

impl PendingPlayer {
    pub async fn accept(self) -> Option<Box<dyn Link>> {
        let Self(tunnel, mut streams) = self;
        let guard = InboxGuard::new(&tunnel, &streams.0);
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
