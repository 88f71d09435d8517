//! QUIC connections: those that a port takes in and deals out to the workers, and those to servers.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, LazyLock};

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    ClientConfig, Connection, ConnectionError, Endpoint, EndpointConfig, Incoming, ServerConfig,
    TokioRuntime, TransportConfig, TransportErrorCode,
};
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::certificate::own_certificate;
use super::session::Session;
use crate::model::Transport;
use crate::net::Server;
use crate::transport::identity::Identity;
use crate::transport::quic::tuning;
use crate::transport::tls::{self, Failure};
use crate::transport::upstream_request::{UpstreamRequest, UpstreamResponse};

/// How many connections wait for each worker. The clients of any more will try again.
const WAITING: usize = 256;
/// What each of them may send meanwhile.
const EARLY_BYTES: u64 = 16 << 10;

static TRANSPORT: LazyLock<Arc<TransportConfig>> = LazyLock::new(|| tuning::transport().into());

/// A worker's part in a port. The kernel cannot share one out: it goes by a client's address,
/// which QUIC lets change. So the first worker reads the socket for all.
pub struct Share {
    socket: Option<(UdpSocket, Vec<Sender<Incoming>>)>,
    dealt: Receiver<Incoming>,
}

/// Dropping it turns newcomers away. The socket closes after its last connection.
struct Dealer(Endpoint);

impl Share {
    pub fn all(socket: UdpSocket, workers: usize) -> impl Iterator<Item = Self> {
        let (hands, dealt): (_, Vec<_>) = (0..workers).map(|_| mpsc::channel(WAITING)).unzip();
        let mut socket = Some((socket, hands));
        dealt.into_iter().map(move |dealt| Self { socket: socket.take(), dealt })
    }

    /// The future hands each of this worker's connections to `welcome`.
    pub fn serve(self, welcome: impl Fn(Incoming)) -> io::Result<impl Future<Output = ()>> {
        let Self { socket, mut dealt } = self;
        let dealer = match socket {
            Some((socket, hands)) => Some(Dealer::new(socket)?.deal(hands)),
            None => None,
        };
        let take = async move {
            while let Some(incoming) = dealt.recv().await {
                welcome(incoming);
                tokio::task::yield_now().await;
            }
        };
        let deal = futures_util::future::OptionFuture::from(dealer);
        Ok(async move { tokio::join!(deal, take).1 })
    }
}

impl Dealer {
    fn new(socket: UdpSocket) -> io::Result<Self> {
        // Each connection is given its certificate as it is accepted.
        let config = server_config(tls::server_config(Transport::Wt, Vec::new()));
        Endpoint::new(EndpointConfig::default(), Some(config), socket, Arc::new(TokioRuntime))
            .map(Self)
    }

    /// Every client first proves its address, for one round trip, so a forged one costs no state.
    async fn deal(self, hands: Vec<Sender<Incoming>>) {
        let mut hands = hands.iter().cycle();
        while let Some(incoming) = self.0.accept().await {
            if !incoming.remote_address_validated() {
                let _ = incoming.retry();
            } else if let Some(hand) = hands.next()
                && let Err(busy) = hand.try_send(incoming)
            {
                busy.into_inner().ignore();
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}

impl Drop for Dealer {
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
    config.max_incoming(16 * WAITING);
    config
}

/// Nothing if the server gives no response, and no session if it refuses the request.
pub async fn connect(
    server: &Server,
    address: SocketAddr,
    identity: &Identity,
    roots: &rustls::ClientConfig,
    request: &UpstreamRequest,
) -> io::Result<Option<(UpstreamResponse, Option<Session>)>> {
    let mut tls = roots.clone();
    tls.alpn_protocols = tls::protocols(Transport::Wt);
    let tls = QuicClientConfig::try_from(tls).expect("ring has QUIC's ciphers");
    let mut config = ClientConfig::new(Arc::new(tls));
    config.transport_config(TRANSPORT.clone());

    // It stays unconnected, since a bounce would stop the endpoint.
    let socket = identity.socket(address, socket2::Type::DGRAM)?.into();
    let endpoint = Endpoint::new(EndpointConfig::default(), None, socket, Arc::new(TokioRuntime))?;
    let host = server.host.to_string();
    let connecting = endpoint.connect_with(config, address, host.trim_matches(['[', ']']));
    let (authority, target) = (request.authority(server, address.port()), request.target(server));
    match connecting.map_err(io::Error::other)?.await {
        Ok(quic) => Ok(Session::ask(quic, &authority, &target, &request.headers).await),
        Err(ConnectionError::TimedOut) => Err(io::ErrorKind::TimedOut.into()),
        Err(ConnectionError::ConnectionClosed(close))
            if close.error_code == TransportErrorCode::CONNECTION_REFUSED =>
        {
            Err(io::ErrorKind::ConnectionRefused.into())
        }
        Err(error) => Err(io::Error::other(Failure::Handshake(error.to_string()))),
    }
}
