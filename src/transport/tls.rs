//! The TLS handshake, from either end.

use std::io;
use std::sync::Arc;

use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::{
    Acceptor, ClientHello, NoServerSessionStorage, ParsedCertificate, ResolvesServerCert,
};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConfig, ContentType, Error, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use super::{Stream, acme_challenge};
use crate::config::Tls;
use crate::model::Transport;
use crate::net::{Host, Server};

/// Why a TLS handshake failed.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    /// A health check does this.
    #[error("the peer closed without sending anything")]
    Silent,
    #[error("the peer does not speak TLS")]
    Plain,
    #[error("{0}")]
    Handshake(String),
}

/// Builds the config for a port whose routes have these certificates, in the order of the config
/// file.
pub fn server_config(transport: Transport, choices: Vec<Arc<CertifiedKey>>) -> Arc<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(Tls::crypto());
    let builder = builder.with_safe_default_protocol_versions().expect("ring has both versions");
    let mut config =
        builder.with_no_client_auth().with_cert_resolver(Arc::new(SniResolver(choices)));
    // Connections last long, so resuming saves little. And a client that only writes would leave
    // its tickets unread, and so reset the connection as it closes.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    config.alpn_protocols = protocols(transport);
    Arc::new(config)
}

/// A CA that asks for a pending challenge is shown its certificate, and then counts as silent.
pub async fn accept(socket: TcpStream, config: Arc<ServerConfig>) -> Result<Stream, TlsError> {
    let mut first = [0];
    match socket.peek(&mut first).await {
        Ok(0) | Err(_) => return Err(TlsError::Silent),
        Ok(_) if first[0] != u8::from(ContentType::Handshake) => return Err(TlsError::Plain),
        Ok(_) => {}
    }
    // Boxed, or its kilobyte would be part of every plain connection's task too.
    let handshake = async {
        let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        match acme_challenge::config_for(&start.client_hello()) {
            Some(config) => Err(start.into_stream(config).await.map(|_| TlsError::Silent)?),
            None => Ok(Stream::secure(start.into_stream(config).await?.into())),
        }
    };
    Box::pin(handshake).await
}

/// Performs the client handshake, and verifies that the peer is `server`.
pub async fn connect(
    socket: TcpStream,
    server: &Server,
    config: Arc<ClientConfig>,
) -> Result<Stream, TlsError> {
    let name = match &server.host {
        Host::Address(ip) => ServerName::from(*ip),
        Host::Name(name) => ServerName::try_from(name.to_string())
            .map_err(|_| TlsError::Handshake("no certificate can hold this name".into()))?,
    };
    let tls = Box::pin(async {
        let connector = TlsConnector::from(config);
        connector.with_alpn(protocols(server.transport)).connect(name, socket).await
    });
    Ok(Stream::secure(tls.await?.into()))
}

/// The ALPN protocols for a transport. A `tls` route offers none, since the game defines what it
/// carries.
pub(super) fn protocols(transport: Transport) -> Vec<Vec<u8>> {
    match transport {
        Transport::Ws => vec![b"http/1.1".into()],
        Transport::Wt => vec![b"h3".into()],
        Transport::Tcp | Transport::Udp | Transport::Rtc => Vec::new(),
    }
}

/// The first certificate that is good for the name that a client asks for, or else the first.
#[derive(Debug)]
struct SniResolver(Vec<Arc<CertifiedKey>>);

impl ResolvesServerCert for SniResolver {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().and_then(|name| ServerName::try_from(name).ok());
        let named = name.filter(|_| self.0.len() > 1).and_then(|name| {
            self.0.iter().find(|choice| {
                let parsed = choice.end_entity_cert().and_then(ParsedCertificate::try_from);
                parsed.and_then(|parsed| verify_server_name(&parsed, &name)).is_ok()
            })
        });
        named.or(self.0.first()).cloned()
    }
}

impl From<io::Error> for TlsError {
    fn from(error: io::Error) -> Self {
        Self::Handshake(match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType)) => {
                return Self::Plain;
            }
            Some(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
                "the certificate is from an unknown issuer, which `tls.ca` can name".into()
            }
            None if error.kind() == io::ErrorKind::UnexpectedEof => "the peer hung up".into(),
            _ => error.to_string(),
        })
    }
}
