//! The proxy's self-signed certificates. A browser accepts one by its hash, if its key is ECDSA
//! P-256 and it is valid for no more than 14 days.

use std::mem::replace;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use ring::digest::{SHA256, digest};
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;
use tracing::info;

/// How long each certificate is in use.
const PERIOD: Duration = Duration::from_hours(10 * 24);
/// A certificate is also valid for this long before and after its period, since a client's clock
/// may be wrong.
const MARGIN: Duration = Duration::from_hours(24);

/// All ports share this, so a reload changes no certificate. It is locked only when a client
/// connects.
static ROTATION: Mutex<Option<Rotation>> = Mutex::new(None);

/// The current certificate and the next. Pages get both hashes, which therefore stay valid for at
/// least one period.
struct Rotation {
    current: Certificate,
    next: Certificate,
}

struct Certificate {
    start: SystemTime,
    key: Arc<CertifiedKey>,
    hash: String,
}

pub fn own_certificate() -> Arc<CertifiedKey> {
    with_rotation(|rotation| rotation.current.key.clone())
}

/// The SHA-256, in hex, of the certificate in use and of the next.
pub fn own_hashes() -> [String; 2] {
    with_rotation(Rotation::hashes)
}

fn with_rotation<T>(look: impl FnOnce(&Rotation) -> T) -> T {
    let (mut rotation, now) = (ROTATION.lock(), SystemTime::now());
    let rotation = rotation.get_or_insert_with(|| Rotation::new(now));
    rotation.advance(now);
    look(rotation)
}

impl Rotation {
    fn new(now: SystemTime) -> Self {
        let rotation =
            Self { current: Certificate::new(now), next: Certificate::new(now + PERIOD) };
        rotation.announce();
        rotation
    }

    fn advance(&mut self, now: SystemTime) {
        if self.current.serves_at(now) {
            return;
        }
        if self.next.serves_at(now) {
            let after = Certificate::new(self.next.start + PERIOD);
            self.current = replace(&mut self.next, after);
            self.announce();
        } else {
            *self = Self::new(now);
        }
    }

    fn hashes(&self) -> [String; 2] {
        [self.current.hash.clone(), self.next.hash.clone()]
    }

    fn announce(&self) {
        info!(sha256 = self.current.hash, next = self.next.hash, "made a WebTransport certificate");
    }
}

impl Certificate {
    fn new(start: SystemTime) -> Self {
        let pair = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).expect("ring has P-256");
        let mut params = CertificateParams::new(["localhost".into()]).expect("the name is valid");
        params.not_before = (start - MARGIN).into();
        params.not_after = (start + PERIOD + MARGIN).into();
        let certificate = params.self_signed(&pair).expect("the key is its own");
        let secret = PrivatePkcs8KeyDer::from(pair.serialize_der());
        let key = any_supported_type(&secret.into()).expect("ring has P-256");
        let hash = data_encoding::HEXLOWER.encode(digest(&SHA256, certificate.der()).as_ref());
        let chain = vec![certificate.into()];
        Self { start, key: Arc::new(CertifiedKey::new(chain, key)), hash }
    }

    /// Starts a little early, so that setting the clock back slightly does not replace the
    /// certificate.
    fn serves_at(&self, now: SystemTime) -> bool {
        (self.start - MARGIN / 2..self.start + PERIOD).contains(&now)
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::UnixTime;
    use wtransport::tls::Sha256Digest;
    use wtransport::tls::client::ServerHashVerification;

    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    /// Applies a browser's rules: the hash, the kind of key, the dates and the length of validity.
    fn is_accepted(rotation: &Rotation, known: &[String; 2], now: SystemTime) -> bool {
        let digest = |hex: &String| {
            let bytes = data_encoding::HEXLOWER.decode(hex.as_bytes()).unwrap();
            Sha256Digest::new(bytes.try_into().unwrap())
        };
        let now = UnixTime::since_unix_epoch(now.duration_since(UNIX_EPOCH).unwrap());
        let (shown, name) = (&rotation.current.key.cert[0], "localhost".try_into().unwrap());
        let verifier = ServerHashVerification::new(known.iter().map(digest));
        verifier.verify_server_cert(shown, &[], &name, &[], now).is_ok()
    }

    #[test]
    fn hashes_hold_for_ten_days_whenever_they_were_learned() {
        let start = UNIX_EPOCH + 500_000 * HOUR;
        let (mut rotation, mut learned) = (Rotation::new(start), Vec::new());
        for now in (0..200).map(|step| start + 6 * step * HOUR) {
            rotation.advance(now);
            learned.push(rotation.hashes());
            let ten_days_ago = &learned[learned.len().saturating_sub(41)];
            for clock in [now - 23 * HOUR, now, now + 23 * HOUR] {
                assert!(is_accepted(&rotation, ten_days_ago, clock));
            }
        }
        assert!(!is_accepted(&rotation, &learned[0], start + 1194 * HOUR));
    }

    #[test]
    fn a_clock_that_jumps_either_way_gets_a_valid_certificate() {
        let mut rotation = Rotation::new(UNIX_EPOCH + 500_000 * HOUR);
        for now in [600_000, 400_000].map(|hours| UNIX_EPOCH + hours * HOUR) {
            rotation.advance(now);
            assert!(is_accepted(&rotation, &rotation.hashes(), now));
        }
    }
}
