//! The QUIC code that WebTransport and reverse tunnels share: tuning, connection ids, and sending
//! and receiving packets.

mod connection_ids;
mod outbound;
pub mod tuning;

use bytes::Bytes;
pub use connection_ids::endpoint_config;
pub use outbound::Outbound;
use quinn::RecvStream;

use crate::model::{Arrival, Packet, Reason};

/// Reads a packet that has a stream of its own, from after its header.
///
/// quinn's `read_to_end` reads out of order. If the stream's start has arrived twice, it counts a
/// byte of the header again, and so misses the end.
pub async fn read_single(stream: &mut RecvStream, max_packet: usize) -> Option<Arrival> {
    let mut data = Vec::new();
    while let Some(chunk) = stream.read_chunk(usize::MAX, true).await.ok()? {
        if data.len() + chunk.bytes.len() > max_packet {
            return Some(Arrival::Skipped(Reason::Oversized));
        }
        data.extend_from_slice(&chunk.bytes);
    }
    // Drop the spare capacity, because a queue counts only a packet's length.
    Some(Arrival::Packet(Packet::new(Bytes::from(data.into_boxed_slice()))))
}
