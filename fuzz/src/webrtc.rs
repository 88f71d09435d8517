//! What a WebRTC client can send: its offer, and datagrams on the port.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tollbridge::transport::rtc::{DataChannel, IceCredentials, SctpStream, SdpOffer, StunMessage};

use crate::text;

const OFFER: &str = "v=0\r\no=- 1 1 IN IP4 0.0.0.0\r\ns=-\r\nt=0 0\r\n\
    m=application 9 UDP/DTLS/SCTP webrtc-datachannel\r\n\
    a=mid:0\r\na=ice-ufrag:page\r\na=ice-pwd:password\r\na=fingerprint:sha-256 \
    0000000000000000000000000000000000000000000000000000000000000000\r\n";

/// Nothing in an offer can add a line to its answer.
pub fn offer(input: &[u8]) {
    let Ok(offer) = SdpOffer::parse(&text(input)) else { return };
    let lines = |offer: &SdpOffer| {
        offer.answer(&IceCredentials::new(offer), &[]).split(['\r', '\n']).count()
    };
    assert_eq!(lines(&offer), lines(&SdpOffer::parse(OFFER).unwrap()));
}

/// Whoever lacks the password gets nothing, even with the right user name.
pub fn stun(input: &[u8]) {
    let ice = IceCredentials::new(&SdpOffer::parse(OFFER).unwrap());
    let datagram = bstr::ByteSlice::replace(input, "000000000000", ice.username());
    if let Some((_, message)) = StunMessage::parse(&datagram) {
        assert!(
            ice.handle(message, SocketAddr::from(([127, 0, 0, 1], 1)), Instant::now()).is_none()
        );
    }
}

/// Datagrams that answer the proxy's handshake. Without the client's key, none has data.
pub fn dtls(input: &[u8]) {
    let (mut channel, mut now) =
        (DataChannel::new(&SdpOffer::parse(OFFER).unwrap()), Instant::now());
    channel.connect(now).unwrap();
    for datagram in datagrams(input) {
        now += Duration::from_millis(300);
        let handled = channel.handle_datagram(datagram.into(), now, &mut Vec::new());
        assert_ne!(handled, Ok(true));
        let _ = channel.handle_timeout(now);
        channel.transmit(now, |_| {});
    }
}

/// SCTP packets, as DTLS gives them. Their checksums are made right, and each gets the verification
/// tag and the cookie that the proxy has chosen, so that the association opens.
pub fn sctp(input: &[u8]) {
    let (mut association, mut now) = (SctpStream::new(5000), Instant::now());
    let (mut tag, mut cookie) = ([0; 4], Vec::new());
    for chunks in datagrams(input) {
        now += Duration::from_millis(150);
        let mut packet = [&[0x13, 0x88, 0x13, 0x88][..], &tag, &[0; 4]].concat();
        packet.extend(if chunks == [10] { &cookie } else { chunks });
        let checksum = crc32c::crc32c(&packet);
        packet[8..12].copy_from_slice(&checksum.to_le_bytes());
        if association.handle_packet(packet.into(), now, &mut Vec::new()).is_err() {
            return;
        }
        if association.has_room() == Ok(true) {
            let _ = association.send(&vec![0; 700].into(), now);
        }
        association.handle_timeout(now);
        association.transmit(now, |sent| {
            // An INIT ACK, whose first parameter is the cookie.
            if let (2, Some([0, 7, high, low, rest @ ..])) = (sent[12], sent.get(32..)) {
                let (high, low) = (*high, *low);
                let length = usize::from(u16::from_be_bytes([high, low]));
                (tag, cookie) = (
                    sent[16..20].try_into().unwrap(),
                    [&[10, 0, high, low], &rest[..length - 4]].concat(),
                );
            }
        });
    }
}

/// Each has its length in the byte before it.
fn datagrams(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (&length, rest) = input.split_first()?;
        let (datagram, rest) = rest.split_at(rest.len().min(length.into()));
        input = rest;
        Some(datagram)
    })
}
