//! Receives unreliable packets: datagrams, and packets that have a stream of their own.

use std::future::pending;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use quinn::{Connection, RecvStream};

use super::http3;
use crate::model::{Arrival, Packet};
use crate::transport::quic;
use crate::transport::quic::tuning::{ONE_WAY_STREAMS, STREAM_TIMEOUT};

/// An item is `None` if the datagram or stream held no packet.
pub fn unreliable(
    quic: &Connection,
    session: u64,
    max_packet: usize,
) -> BoxStream<'static, Option<Arrival>> {
    let datagrams =
        stream::unfold(quic.clone(), async |quic| Some((quic.read_datagram().await.ok()?, quic)));
    let streams =
        stream::unfold(quic.clone(), async |quic| Some((quic.accept_uni().await.ok()?, quic)));
    let singles = streams.map(move |stream| read_single(stream, session, max_packet));
    let datagrams = datagrams.map(move |datagram| read_datagram(&datagram, session));
    stream::select(datagrams, singles.buffer_unordered(ONE_WAY_STREAMS)).boxed()
}

fn read_datagram(datagram: &Bytes, session: u64) -> Option<Arrival> {
    let mut payload = &datagram[..];
    let is_ours = http3::take_number(&mut payload)? == session / 4;
    is_ours.then(|| Arrival::Packet(Packet::new(datagram.slice_ref(payload))))
}

async fn read_single(mut stream: RecvStream, session: u64, max_packet: usize) -> Option<Arrival> {
    let kind = http3::read_number(&mut stream).await?;
    if http3::CRITICAL_STREAMS.contains(&kind) {
        // Nothing on them matters to a single session without a QPACK table. They only stay open.
        return pending().await;
    }
    if kind != http3::ONE_WAY_STREAM || http3::read_number(&mut stream).await? != session {
        return None;
    }
    // A stream that times out or is reset counts as a lost packet.
    tokio::time::timeout(STREAM_TIMEOUT, quic::read_single(&mut stream, max_packet)).await.ok()?
}
