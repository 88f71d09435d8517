//! Accepts QUIC connections and spreads them over the workers, and connects to WebTransport
//! servers.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, LazyLock};

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    ClientConfig, Connection, ConnectionError, Endpoint, EndpointConfig, Incoming, Runtime,
    ServerConfig, TokioRuntime, TransportConfig, TransportErrorCode,
};
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::certificate::own_certificate;
use super::port::{PortSocket, QuicPort};
use super::session::WtSession;
use crate::model::Transport;
use crate::net::Server;
use crate::transport::identity::SourceIdentity;
use crate::transport::quic::{endpoint_config, tuning};
use crate::transport::tls::{self, TlsError};
use crate::transport::upstream_request::{UpstreamRequest, UpstreamResponse};

/// How many connections may wait for each worker. Further ones are ignored, and their clients
/// retry.
const ACCEPT_QUEUE: usize = 256;
/// How many bytes each waiting connection may send.
const EARLY_BYTES: u64 = 16 << 10;

static TRANSPORT: LazyLock<Arc<TransportConfig>> = LazyLock::new(|| tuning::transport().into());

/// One worker's part of a WebTransport port. `SO_REUSEPORT` cannot be used, because it goes by the
/// client's address and QUIC lets that change. So the first worker reads the socket for all.
pub struct EndpointShard {
    socket: Option<(UdpSocket, Arc<QuicPort>, Vec<Sender<Incoming>>)>,
    accepted: Receiver<Incoming>,
}

/// Hands new connections to the workers in turn. Dropping it refuses new ones, and the socket
/// closes after its last connection.
struct Dispatcher(Endpoint);

impl EndpointShard {
    pub fn all(
        socket: UdpSocket,
        port: Arc<QuicPort>,
        workers: usize,
    ) -> impl Iterator<Item = Self> {
        let (senders, accepted): (_, Vec<_>) =
            (0..workers).map(|_| mpsc::channel(ACCEPT_QUEUE)).unzip();
        let mut socket = Some((socket, port, senders));
        accepted.into_iter().map(move |accepted| Self { socket: socket.take(), accepted })
    }

    /// Returns a future that calls `handle` with each of this worker's connections.
    pub fn serve(self, handle: impl Fn(Incoming)) -> io::Result<impl Future<Output = ()>> {
        let Self { socket, mut accepted } = self;
        let dispatcher = match socket {
            Some((socket, port, senders)) => Some(Dispatcher::new(socket, port)?.dispatch(senders)),
            None => None,
        };
        let take = async move {
            while let Some(incoming) = accepted.recv().await {
                handle(incoming);
                tokio::task::yield_now().await;
            }
        };
        let dispatch = futures_util::future::OptionFuture::from(dispatcher);
        Ok(async move { tokio::join!(dispatch, take).1 })
    }
}

impl Dispatcher {
    fn new(socket: UdpSocket, port: Arc<QuicPort>) -> io::Result<Self> {
        // Each connection is given its certificate as it is accepted.
        let config = server_config(tls::server_config(Transport::Wt, Vec::new()));
        let settings = endpoint_config(port.generation);
        let socket = Arc::new(PortSocket { port, socket: TokioRuntime.wrap_udp_socket(socket)? });
        Endpoint::new_with_abstract_socket(settings, Some(config), socket, Arc::new(TokioRuntime))
            .map(Self)
    }

    /// Every client first has to answer a Retry. That costs one round trip, and a forged address
    /// costs no state.
    async fn dispatch(self, senders: Vec<Sender<Incoming>>) {
        let mut senders = senders.iter().cycle();
        while let Some(incoming) = self.0.accept().await {
            if !incoming.remote_address_validated() {
                let _ = incoming.retry();
            } else if let Some(worker) = senders.next()
                && let Err(busy) = worker.try_send(incoming)
            {
                busy.into_inner().ignore();
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.0.set_server_config(None);
    }
}

/// The connection is driven by the calling worker from here on. Without `tls`, the client is shown
/// the proxy's own certificate.
pub async fn accept(
    incoming: Incoming,
    tls: Option<Arc<rustls::ServerConfig>>,
) -> Result<Connection, ConnectionError> {
    let tls = tls.unwrap_or_else(|| tls::server_config(Transport::Wt, vec![own_certificate()]));
    incoming.accept_with(Arc::new(server_config(tls)))?.await
}

fn server_config(tls: Arc<rustls::ServerConfig>) -> ServerConfig {
    let tls = QuicServerConfig::try_from(tls).expect("ring has QUIC's ciphers");
    let mut config = ServerConfig::with_crypto(Arc::new(tls));
    config.transport_config(TRANSPORT.clone()).incoming_buffer_size(EARLY_BYTES);
    config.max_incoming(16 * ACCEPT_QUEUE);
    config
}

/// Returns `None` if the server sends no response, and no session if it refuses the request.
pub async fn connect(
    server: &Server,
    address: SocketAddr,
    identity: &SourceIdentity,
    roots: &rustls::ClientConfig,
    request: &UpstreamRequest,
) -> io::Result<Option<(UpstreamResponse, Option<WtSession>)>> {
    let mut tls = roots.clone();
    tls.alpn_protocols = tls::protocols(Transport::Wt);
    let tls = QuicClientConfig::try_from(tls).expect("ring has QUIC's ciphers");
    let mut config = ClientConfig::new(Arc::new(tls));
    config.transport_config(TRANSPORT.clone());

    // The socket stays unconnected, since an ICMP error would stop the endpoint.
    let socket = identity.socket(address, socket2::Type::DGRAM)?.into();
    let endpoint = Endpoint::new(EndpointConfig::default(), None, socket, Arc::new(TokioRuntime))?;
    let host = server.host.to_string();
    let connecting = endpoint.connect_with(config, address, host.trim_matches(['[', ']']));
    let (authority, target) = (request.authority(server, address.port()), request.target(server));
    match connecting.map_err(io::Error::other)?.await {
        Ok(quic) => Ok(WtSession::request(quic, &authority, &target, &request.headers).await),
        Err(ConnectionError::TimedOut) => Err(io::ErrorKind::TimedOut.into()),
        Err(ConnectionError::ConnectionClosed(close))
            if close.error_code == TransportErrorCode::CONNECTION_REFUSED =>
        {
            Err(io::ErrorKind::ConnectionRefused.into())
        }
        Err(error) => Err(io::Error::other(TlsError::Handshake(error.to_string()))),
    }
}
