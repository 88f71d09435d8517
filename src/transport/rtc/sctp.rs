//! Stream 0 of an SCTP association, on which nothing is ordered or sent again (RFC 8831).

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rtc_sctp::{
    Association, DatagramEvent, Endpoint, Event, Payload, PayloadProtocolIdentifier,
    ReliabilityType, RtoConfig, ServerConfig, Stream, StreamId, TransportConfig,
};
use rtc_shared::TransportProtocol::UDP;

use super::PEER;
use super::window::TsnWindow;
use crate::model::Packet;
use crate::transport::{Arrival, LinkError};

pub(super) const SCTP_PORT: u16 = 5000;
/// The largest datagram, with the headers that a mux gives it.
pub(super) const MAX_MESSAGE: usize = (64 << 10) + 16;
/// What fits in one packet on any path.
pub(super) const UNSPLIT_MESSAGE: usize = 1150;
/// How much may be unsent or unacknowledged. The rest waits where stale packets can be dropped.
const SEND_BUFFER: usize = 64 << 10;
const RECEIVE_BUFFER: u32 = 256 << 10;
const STREAM: StreamId = 0;
const BINARY: PayloadProtocolIdentifier = PayloadProtocolIdentifier::Binary;
const INIT: u8 = 1;

pub struct SctpStream {
    endpoint: Endpoint,
    /// The client opens it.
    association: Option<Box<Association>>,
    /// How many associations the client has begun. The endpoint remembers each.
    attempts: u8,
    window: TsnWindow,
}

impl SctpStream {
    pub fn new(remote_port: u16) -> Self {
        let [initial, least, most] = [500, 400, 2000].map(Duration::from_millis);
        let transport = TransportConfig::default()
            .with_remote_sctp_port(remote_port)
            .with_max_num_inbound_streams(1)
            .with_max_num_outbound_streams(1)
            .with_max_receive_buffer_size(RECEIVE_BUFFER)
            // A lost tail can hold back later messages until this timeout, which is 1 s by default.
            .with_rto(RtoConfig::new(initial, least, most));
        let server = Some(Arc::new(ServerConfig::new(transport)));
        Self {
            endpoint: Endpoint::new(PEER, UDP, Arc::default(), server),
            association: None,
            attempts: 0,
            window: TsnWindow::default(),
        }
    }

    /// Appends the packet's messages to `batch`.
    pub fn handle_packet(
        &mut self,
        packet: Bytes,
        now: Instant,
        batch: &mut Vec<Arrival>,
    ) -> Result<(), LinkError> {
        let is_open = self.association.as_ref().is_some_and(|it| !it.is_handshaking());
        if is_open && packet.get(12) == Some(&INIT) || !self.window.admits(&packet) {
            return Ok(());
        }
        let association =
            match (self.endpoint.handle(now, PEER, None, packet), &mut self.association) {
                (Some((_, DatagramEvent::AssociationEvent(event))), Some(association)) => {
                    association.handle_event(event);
                    association
                }
                // A client repeats its INIT if the answer is lost.
                (Some((_, DatagramEvent::NewAssociation(new))), slot) => {
                    self.attempts = self.attempts.checked_add(1).ok_or(LinkError::Broken)?;
                    slot.insert(new.into())
                }
                _ => return Ok(()),
            };
        let events = std::iter::from_fn(|| association.poll());
        if events.filter(|event| matches!(event, Event::Connected)).count() > 0 {
            // The client's first message may have opened it already.
            let _ = association.open_stream(STREAM, BINARY);
            let stream = association.stream(STREAM);
            let _ = stream
                .and_then(|mut it| it.set_reliability_params(true, ReliabilityType::Rexmit, 0));
        }
        if association.is_handshaking() {
            return Ok(());
        }
        let mut stream = association.stream(STREAM).map_err(|_| LinkError::Broken)?;
        while let Some(message) = stream.read().map_err(|_| LinkError::Broken)? {
            let data = message.to_payload(MAX_MESSAGE).map_err(|_| LinkError::Broken)?;
            batch.push(Arrival::Packet(Packet::new(data.freeze())));
        }
        Ok(())
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.association.iter_mut().for_each(|association| association.handle_timeout(now));
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.association.as_ref()?.poll_timeout()
    }

    /// Whether [`send`](Self::send) should be called now. Fails unless the stream is open.
    pub fn has_room(&mut self) -> Result<bool, LinkError> {
        let buffered = self.stream().and_then(|stream| stream.buffered_amount().ok());
        buffered.map(|bytes| bytes < SEND_BUFFER).ok_or(LinkError::Broken)
    }

    pub fn send(&mut self, message: &Bytes, now: Instant) -> Result<(), LinkError> {
        let mut stream = self.stream().ok_or(LinkError::Broken)?;
        stream.write_sctp(now, message, BINARY).map(drop).map_err(|_| LinkError::Broken)
    }

    /// Calls `send` with each packet that is due.
    pub fn transmit(&mut self, now: Instant, mut send: impl FnMut(&[u8])) {
        while let Some(due) = self.association.as_mut().and_then(|it| it.poll_transmit(now)) {
            let Payload::RawEncode(packets) = due.message else { continue };
            for packet in &packets {
                self.window.note_sent(packet);
                send(packet);
            }
        }
    }

    pub fn abort(&mut self) {
        self.association.iter_mut().for_each(|association| drop(association.abort()));
    }

    fn stream(&mut self) -> Option<Stream<'_>> {
        self.association.as_mut()?.stream(STREAM).ok()
    }
}
