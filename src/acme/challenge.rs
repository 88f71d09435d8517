//! Proves to a CA that a name leads here, by a TLS handshake on port 443 (RFC 8737).

use std::collections::BTreeMap;
use std::error::Error;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use rcgen::{CertificateParams, CustomExtension, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::ServerConfig;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::server::{Acceptor, ClientHello};
use rustls::sign::CertifiedKey;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::model::Transport;
use crate::relay::{PendingConnections, accept_each, clock};
use crate::transport::bind::{self, Stack};
use crate::transport::tls;

const ALPN: &[u8] = b"acme-tls/1";
const PORT: u16 = 443;
/// On the port that is opened for the challenge alone.
const MAX_HANDSHAKES: usize = 32;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// What every TLS listener shows a CA that asks for each of these names.
static PENDING: RwLock<BTreeMap<String, Arc<ServerConfig>>> = RwLock::new(BTreeMap::new());

/// The listeners answer it until this is dropped.
pub(super) struct Challenge(String);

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
pub fn config_for(hello: &ClientHello) -> Option<Arc<ServerConfig>> {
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

/// Opens the port until the result is dropped, for a config that has no TLS listener.
pub(super) fn listen() -> Result<AbortOnDropHandle<()>, String> {
    let bound = bind::tcp(SocketAddr::from((Ipv6Addr::UNSPECIFIED, PORT)), Stack::Dual);
    let listener = (bound.and_then(|(_, socket)| TcpListener::from_std(socket)))
        .map_err(|error| format!("no route listens on `wss` or `tls`, and TCP port {PORT} cannot be opened for the CA: {error}"))?;
    let pending = PendingConnections::new(MAX_HANDSHAKES);
    let on_accept = move |socket, _, _| {
        let (slot, expired) = pending.enter(Some(HANDSHAKE_TIMEOUT));
        spawn_local(async move { (clock::until(expired, answer(socket)).await, slot).0 });
    };
    Ok(AbortOnDropHandle::new(spawn_local(accept_each(listener, on_accept))))
}
