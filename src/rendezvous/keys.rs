//! Key pairs and TLS settings. Every party presents a key in the handshake, and is identified by
//! its fingerprint.

use std::str::FromStr;
use std::sync::Arc;

use data_encoding::HEXLOWER_PERMISSIVE;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{Connection, TransportConfig};
use ring::digest;
use ring::rand::SystemRandom;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoServerSessionStorage, ParsedCertificate};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible,
    RootCertStore, SignatureScheme,
};
use serde::{Deserialize, Serialize};

use crate::config::Tls;

const ALPN: &[u8] = b"tollbridge/1";
/// What stands before the seed of an Ed25519 key in PKCS#8 (RFC 8410).
const PKCS8_ED25519: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Clone)]
pub struct KeyPair(pub Arc<CertifiedKey>);

/// The SHA-256 of a public key, as a certificate holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("{}", HEXLOWER_PERMISSIVE.encode(_0))]
pub struct Fingerprint([u8; 32]);

/// How a client verifies its server.
#[derive(Clone)]
pub enum Trust {
    Roots(RootCertStore),
    Key(Fingerprint),
}

/// Accepts a peer that proves it has the `wanted` key, or any key if that is `None`.
#[derive(Debug)]
struct PinnedKeyVerifier {
    wanted: Option<Fingerprint>,
    algorithms: WebPkiSupportedAlgorithms,
}

pub fn random<const N: usize>() -> [u8; N] {
    ring::rand::generate(&SystemRandom::new()).expect("Linux has randomness").expose()
}

/// A new Ed25519 key.
pub fn random_secret() -> PrivatePkcs8KeyDer<'static> {
    [PKCS8_ED25519, &random::<32>()].concat().into()
}

impl KeyPair {
    pub fn random() -> Self {
        Self::self_signed(random_secret().into()).expect("any seed makes an Ed25519 key")
    }

    /// Returns `None` if `secret` is damaged, or of a kind that cannot sign.
    pub fn self_signed(secret: PrivateKeyDer<'static>) -> Option<Self> {
        let pair = rcgen::KeyPair::try_from(&secret).ok()?;
        let certificate = rcgen::CertificateParams::default().self_signed(&pair).ok()?;
        let key = CertifiedKey::from_der(vec![certificate.into()], secret, &Tls::crypto());
        Some(Self(Arc::new(key.ok()?)))
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.0.cert[0]).expect("it was parsed as it was loaded")
    }

    /// A server config that accepts only the key `client`, or any key if that is `None`. Migration
    /// is off, so a connection's address is always a validated one.
    pub fn server(
        &self,
        client: Option<Fingerprint>,
        transport: TransportConfig,
    ) -> quinn::ServerConfig {
        let mut tls = rustls::ServerConfig::builder_with_provider(Tls::crypto())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("ring has TLS 1.3")
            .with_client_cert_verifier(PinnedKeyVerifier::new(client))
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(self.0.clone())));
        tls.alpn_protocols = vec![ALPN.into()];
        (tls.session_storage, tls.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        let tls = QuicServerConfig::try_from(tls).expect("ring has QUIC's ciphers");
        let mut config = quinn::ServerConfig::with_crypto(Arc::new(tls));
        config.transport_config(transport.into()).migration(false);
        config.max_incoming(256).incoming_buffer_size(16 << 10);
        config
    }

    pub fn client(&self, server: Trust, transport: TransportConfig) -> quinn::ClientConfig {
        let tls = rustls::ClientConfig::builder_with_provider(Tls::crypto())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("ring has TLS 1.3");
        let tls = match server {
            Trust::Roots(roots) => tls.with_root_certificates(roots),
            Trust::Key(key) => {
                tls.dangerous().with_custom_certificate_verifier(PinnedKeyVerifier::new(Some(key)))
            }
        };
        let mut tls =
            tls.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(self.0.clone())));
        tls.alpn_protocols = vec![ALPN.into()];
        let tls = QuicClientConfig::try_from(tls).expect("ring has QUIC's ciphers");
        let mut config = quinn::ClientConfig::new(Arc::new(tls));
        config.transport_config(transport.into());
        config
    }
}

impl Fingerprint {
    pub fn of_peer(quic: &Connection) -> Option<Self> {
        let chain = quic.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?;
        Self::of(chain.first()?).ok()
    }

    fn of(certificate: &CertificateDer) -> Result<Self, Error> {
        let key = ParsedCertificate::try_from(certificate)?.subject_public_key_info();
        let hash = digest::digest(&digest::SHA256, &key);
        Ok(Self(hash.as_ref().try_into().expect("SHA-256 has 32 bytes")))
    }
}

impl FromStr for Fingerprint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = HEXLOWER_PERMISSIVE.decode(text.trim().replace(':', "").as_bytes()).ok();
        let hash = bytes.and_then(|bytes| bytes.try_into().ok());
        hash.map(Self)
            .ok_or("write the 64 hexadecimal digits that the rendezvous logs as it starts")
    }
}

impl PinnedKeyVerifier {
    fn new(wanted: Option<Fingerprint>) -> Arc<Self> {
        Arc::new(Self { wanted, algorithms: Tls::crypto().signature_verification_algorithms })
    }

    fn check(&self, certificate: &CertificateDer) -> Result<(), Error> {
        let shown = Fingerprint::of(certificate)?;
        match self.wanted.is_none_or(|wanted| wanted == shown) {
            true => Ok(()),
            false => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }
}

/// The methods that the two verifiers have in common.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls13RequiredForQuic.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            rustls::crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for PinnedKeyVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(certificate).map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for PinnedKeyVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(certificate).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}

#[cfg(test)]
#[path = "keys_tests.rs"]
mod tests;
