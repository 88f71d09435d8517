//! A data channel, which is SCTP inside DTLS. It has no socket and no clock.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use ring::digest::{Digest, SHA256, digest};
use rtc_dtls::config::{ConfigBuilder, HandshakeConfig};
use rtc_dtls::crypto::Certificate;
use rtc_dtls::endpoint::{Endpoint as Dtls, EndpointEvent};
use rtc_shared::TransportProtocol::UDP;

use super::sctp::SctpStream;
use super::sdp::SdpOffer;
use super::{CRYPTO, PEER};
use crate::transport::{Arrival, LinkError};

/// The type of a DTLS record that has application data.
const APPLICATION_DATA: u8 = 23;

/// A page trusts it by its fingerprint in the answer, so it lasts as long as the process.
static CERTIFICATE: LazyLock<Certificate> = LazyLock::new(|| {
    Certificate::generate_self_signed(["tollbridge".into()], CRYPTO.crypto())
        .expect("ring has P-256")
});

static DTLS_CONFIG: LazyLock<Arc<HandshakeConfig>> = LazyLock::new(|| {
    let config = ConfigBuilder::default()
        .with_crypto_provider(CRYPTO.clone())
        .with_certificates(vec![CERTIFICATE.clone()])
        // No CA vouches for a client. Its fingerprint is checked before any of its data is read.
        .with_insecure_skip_verify(true)
        .with_flight_interval(Duration::from_millis(400));
    Arc::new(config.build(true, None).expect("the defaults suit a P-256 certificate"))
});

pub struct DataChannel {
    dtls: Dtls,
    /// From the offer, until the client has shown a certificate that has it.
    fingerprint: Option<Vec<u8>>,
    pub(super) sctp: SctpStream,
    records: RecordCount,
}

/// DTLS numbers its records in the clear, which shows how many of the client's were lost.
#[derive(Clone, Copy, Default)]
pub struct RecordCount {
    pub sent: u32,
    pub lost: u32,
    received: u32,
    first: Option<u32>,
}

pub(super) fn own_fingerprint() -> Vec<u8> {
    fingerprint(&CERTIFICATE.certificate[0]).as_ref().into()
}

impl DataChannel {
    pub fn new(offer: &SdpOffer) -> Self {
        Self {
            dtls: Dtls::new(PEER, UDP, None),
            fingerprint: Some(offer.fingerprint.clone()),
            sctp: SctpStream::new(offer.sctp_port),
            records: RecordCount::default(),
        }
    }

    /// Starts the handshake. The proxy is the DTLS client, which saves the round trip of a cookie.
    pub fn connect(&mut self, now: Instant) -> Result<(), LinkError> {
        self.dtls.connect(now, PEER, DTLS_CONFIG.clone(), None).map_err(|_| LinkError::Broken)
    }

    /// Appends the datagram's messages to `batch`. Returns whether it had authentic data.
    pub fn handle_datagram(
        &mut self,
        datagram: BytesMut,
        now: Instant,
        batch: &mut Vec<Arrival>,
    ) -> Result<bool, LinkError> {
        let number = match datagram[..] {
            [APPLICATION_DATA, _, _, _, _, _, _, a, b, c, d, ..] => {
                Some(u32::from_be_bytes([a, b, c, d]))
            }
            _ => None,
        };
        let mut is_authentic = false;
        // Anyone can forge a damaged record, so an error here ends nothing.
        for event in self.dtls.read(now, PEER, None, datagram).unwrap_or_default() {
            match event {
                EndpointEvent::HandshakeComplete => self.check_fingerprint()?,
                EndpointEvent::ApplicationData(packet) => {
                    // An error in the handshake's last datagram hides the event above.
                    self.check_fingerprint()?;
                    is_authentic = true;
                    self.records.note(number);
                    self.sctp.handle_packet(packet.freeze(), now, batch)?;
                }
                _ => return Err(LinkError::Broken),
            }
        }
        Ok(is_authentic)
    }

    pub fn handle_timeout(&mut self, now: Instant) -> Result<(), LinkError> {
        self.sctp.handle_timeout(now);
        self.dtls.handle_timeout(PEER, now).map_err(|_| LinkError::Broken)
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.sctp.poll_timeout().or_else(|| self.dtls.poll_timeout(&PEER))
    }

    /// Calls `send` with each datagram that is due.
    pub fn transmit(&mut self, now: Instant, mut send: impl FnMut(&[u8])) {
        self.sctp.transmit(now, |packet| drop(self.dtls.write(now, PEER, packet)));
        while let Some(datagram) = self.dtls.poll_transmit() {
            send(&datagram.message);
        }
    }

    /// Tells the client at once, so that it need not wait for a timeout.
    pub fn close(&mut self, now: Instant, mut send: impl FnMut(&[u8])) {
        self.sctp.abort();
        self.transmit(now, &mut send);
        let _ = self.dtls.close(now);
        self.transmit(now, send);
    }

    pub fn records(&self) -> RecordCount {
        self.records
    }

    fn check_fingerprint(&mut self) -> Result<(), LinkError> {
        let Some(offered) = &self.fingerprint else { return Ok(()) };
        let state = self.dtls.get_connection_state(PEER);
        let shown = state.and_then(|it| it.peer_certificates.first()).map(|it| fingerprint(it));
        shown.filter(|it| it.as_ref() == offered).ok_or(LinkError::Broken)?;
        self.fingerprint = None;
        Ok(())
    }
}

impl RecordCount {
    fn note(&mut self, number: Option<u32>) {
        let Some(number) = number else { return };
        let first = *self.first.get_or_insert(number);
        self.received = self.received.saturating_add(1);
        self.sent = self.sent.max(number.saturating_sub(first).saturating_add(1));
        self.lost = self.lost.max(self.sent.saturating_sub(self.received));
    }
}

fn fingerprint(certificate: &[u8]) -> Digest {
    digest(&SHA256, certificate)
}
