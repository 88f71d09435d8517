//! Proves to a CA that a name leads here, by a TLS handshake on port 443 (RFC 8737).

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use parking_lot::RwLock;
use rcgen::{CertificateParams, CustomExtension, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::ServerConfig;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::server::{Acceptor, ClientHello};
use rustls::sign::CertifiedKey;
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;

use super::tls;
use crate::model::Transport;

const ALPN: &[u8] = b"acme-tls/1";

/// What every TLS listener shows a CA that asks for each of these names.
static PENDING: RwLock<BTreeMap<String, Arc<ServerConfig>>> = RwLock::new(BTreeMap::new());

/// The listeners answer it until this is dropped.
pub struct Challenge(String);

impl Challenge {
    pub fn new(name: String, digest: &[u8]) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let mut params = CertificateParams::new([name.clone()])?;
        params.custom_extensions.push(CustomExtension::new_acme_identifier(digest));
        let chain = vec![params.self_signed(&key)?.into()];
        // rustls would refuse to parse the extension, so the key is not compared with the chain.
        let identity = CertifiedKey::new(chain, any_supported_type(&key.into())?);
        let mut config =
            Arc::unwrap_or_clone(tls::server_config(Transport::Tcp, vec![identity.into()]));
        config.alpn_protocols = vec![ALPN.into()];
        PENDING.write().insert(name.clone(), config.into());
        Ok(Self(name))
    }
}

impl Drop for Challenge {
    fn drop(&mut self) {
        PENDING.write().remove(&self.0);
    }
}

pub fn is_pending() -> bool {
    !PENDING.read().is_empty()
}

/// The config to answer with, if this is a CA that asks for a pending challenge.
pub(super) fn config_for(hello: &ClientHello) -> Option<Arc<ServerConfig>> {
    let name = hello.server_name().filter(|_| hello.alpn().is_some_and(|all| all.eq([ALPN])))?;
    PENDING.read().get(name).cloned()
}

/// Completes the handshake of a CA, and of no other client.
pub async fn answer(socket: TcpStream) {
    if let Ok(start) = LazyConfigAcceptor::new(Acceptor::default(), socket).await
        && let Some(config) = config_for(&start.client_hello())
    {
        let _ = start.into_stream(config).await;
    }
}
