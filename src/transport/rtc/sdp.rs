//! Reads what the proxy needs of an offer, and writes the answer (RFC 8841).

use std::fmt::Write;
use std::io::Cursor;

use data_encoding::{HEXLOWER_PERMISSIVE, HEXUPPER};
use rtc_sdp::SessionDescription;

use super::channel::own_fingerprint;
use super::ice::IceCredentials;
use super::sctp::{MAX_MESSAGE, SCTP_PORT};
use crate::net::Host;

/// The most bytes in the frame that carries an offer. A browser's offer has about 500.
pub const MAX_OFFER: usize = 4 << 10;
/// That of a host candidate, in RFC 8445.
const PRIORITY: usize = 126 << 24 | 0xffff << 8 | 255;

/// Its candidates are never read, so nothing is sent to an address that a client names.
pub struct SdpOffer {
    pub(super) username: String,
    pub(super) password: String,
    /// The SHA-256 of the client's certificate.
    pub(super) fingerprint: Vec<u8>,
    pub(super) sctp_port: u16,
    mid: String,
}

impl SdpOffer {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let session = SessionDescription::unmarshal(&mut Cursor::new(text))
            .map_err(|_| "the offer is not SDP")?;
        let media = match &session.media_descriptions[..] {
            [media] if media.media_name.formats == ["webrtc-datachannel"] => media,
            _ => return Err("the offer must have data channels, and no other media"),
        };
        let values = |key: &'static str| {
            let attributes = media.attributes.iter().chain(&session.attributes);
            attributes.filter(move |it| it.key == key).filter_map(|it| it.value.as_deref())
        };
        let token = |key| {
            let is_plain = |it: &&str| it.len() <= 256 && it.bytes().all(|b| b.is_ascii_graphic());
            let found = values(key).next().filter(is_plain);
            found.map(String::from).ok_or("the offer lacks `mid`, `ice-ufrag` or `ice-pwd`")
        };
        if values("setup").any(|role| role == "active") {
            return Err("the offer must leave the DTLS client's role to the proxy");
        }
        Ok(Self {
            username: token("ice-ufrag")?,
            password: token("ice-pwd")?,
            mid: token("mid")?,
            fingerprint: (values("fingerprint").find_map(sha_256))
                .ok_or("the offer has no SHA-256 fingerprint")?,
            sctp_port: values("sctp-port").find_map(|it| it.parse().ok()).unwrap_or(SCTP_PORT),
        })
    }

    /// `candidates` are where the client may reach the port, the best first.
    pub fn answer(&self, ice: &IceCredentials, candidates: &[(Host, u16)]) -> String {
        let (mid, username, password) = (&self.mid, ice.username(), ice.password());
        let pairs: Vec<_> = own_fingerprint().chunks(1).map(|it| HEXUPPER.encode(it)).collect();
        let fingerprint = pairs.join(":");
        let mut sdp = format!(
            "v=0\r\no=- 0 0 IN IP4 0.0.0.0\r\ns=-\r\nt=0 0\r\n\
             a=ice-lite\r\na=group:BUNDLE {mid}\r\n\
             m=application 9 UDP/DTLS/SCTP webrtc-datachannel\r\nc=IN IP4 0.0.0.0\r\n\
             a=mid:{mid}\r\na=ice-ufrag:{username}\r\na=ice-pwd:{password}\r\n\
             a=fingerprint:sha-256 {fingerprint}\r\na=setup:active\r\n\
             a=sctp-port:{SCTP_PORT}\r\na=max-message-size:{MAX_MESSAGE}\r\n"
        );
        for (index, (host, port)) in candidates.iter().enumerate() {
            let (host, priority) = (host.to_string(), PRIORITY - (index << 8));
            let host = host.trim_matches(['[', ']']);
            let _ = write!(sdp, "a=candidate:{index} 1 udp {priority} {host} {port} typ host\r\n");
        }
        sdp + "a=end-of-candidates\r\n"
    }
}

fn sha_256(fingerprint: &str) -> Option<Vec<u8>> {
    let (_, hex) = fingerprint.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("sha-256"))?;
    HEXLOWER_PERMISSIVE.decode(hex.replace(':', "").as_bytes()).ok().filter(|it| it.len() == 32)
}
