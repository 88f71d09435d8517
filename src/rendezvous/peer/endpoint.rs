//! A peer's one socket and its key, and its connections to the rendezvous.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use quinn::{ClientConfig, Connection, ConnectionError, Endpoint, VarInt};
use tokio::time::{sleep, timeout};

use super::PeerError;
use super::subnets::Subnets;
use super::tunnel::Tunnel;
use crate::net::Host;
use crate::relay::receive_each;
use crate::rendezvous::frame::{Circuit, DatagramKind};
use crate::rendezvous::keys::{KeyPair, Trust};
use crate::rendezvous::protocol::{
    self, ControlStream, PEER_TIMEOUT, REQUEST_TIMEOUT, Reply, Request,
};
use crate::rendezvous::virtual_socket;
use crate::transport::bind::{self, Stack, unmapped};
use crate::transport::udp::{Datagram, Datagrams};

/// How many streams, for players and introductions, the rendezvous may have open to a host.
const STREAMS: u32 = 2048;
/// How many of the addresses of the rendezvous are tried.
const ADDRESSES: usize = 4;
/// How long it takes for a close to be sent, and passed on.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(50);

/// It displays as the address of the rendezvous.
#[derive(derive_more::Display)]
#[display("{}:{}", via.0, via.1)]
pub struct PeerEndpoint {
    pub(super) key: KeyPair,
    pub(super) socket: Arc<Datagrams>,
    pub(super) tunnels: RefCell<HashMap<Circuit, Weak<Tunnel>>>,
    port: u16,
    via: (Host, u16),
    /// Whether the rendezvous is verified by its fingerprint.
    is_pinned: bool,
    client: ClientConfig,
    quic: Endpoint,
}

/// A connection to the rendezvous, on which a request has been made.
pub(super) struct ControlConnection {
    pub quic: Connection,
    pub channel: ControlStream,
}

impl PeerEndpoint {
    pub fn open(via: (Host, u16), trust: Trust) -> io::Result<Rc<Self>> {
        let (address, socket) = bind::udp((Ipv6Addr::UNSPECIFIED, 0).into(), Stack::Dual)?;
        let (socket, key) = (Arc::new(Datagrams::new(socket)?), KeyPair::random());
        let sender = socket.clone();
        let (quic, quic_input) =
            virtual_socket::endpoint(None, move |it| sender.send_one(None, it.peer, &[], it.data));
        let is_pinned = matches!(trust, Trust::Key(_));
        let client = key.client(trust, protocol::transport(STREAMS, VarInt::MAX, PEER_TIMEOUT));
        let (tunnels, port) = (RefCell::default(), address.port());
        let endpoint = Rc::new(Self { key, socket, tunnels, port, via, is_pinned, client, quic });

        let reader = endpoint.clone();
        tokio::task::spawn_local(async move {
            let sort = |datagram: Datagram| match DatagramKind::of(datagram.data) {
                Some(DatagramKind::Quic) => quic_input.push(datagram),
                Some(DatagramKind::Frame(circuit, frame)) => {
                    reader.tunnel(circuit).inspect(|tunnel| tunnel.receive(frame, &datagram));
                }
                _ => {}
            };
            receive_each(|cx| reader.socket.receive(cx, sort)).await;
        });
        Ok(endpoint)
    }

    /// Closes the tunnels first, since their close packets may need the relay.
    pub async fn close(&self) {
        self.all_tunnels().iter().for_each(|tunnel| tunnel.close());
        sleep(CLOSE_TIMEOUT).await;
        self.quic.close(0_u8.into(), b"");
        sleep(CLOSE_TIMEOUT).await;
    }

    /// Connects and sends a request. Returns the first reply, or an error if that is a refusal.
    pub(super) async fn send_request(
        &self,
        request: &Request,
    ) -> Result<(ControlConnection, Reply), PeerError> {
        let quic = self.connect().await?;
        let channel =
            ControlStream(quic.open_bi().await.map_err(|error| self.describe_error(error))?);
        let mut connection = ControlConnection { quic, channel };
        connection.channel.send(request).await;
        let reply = self.read_reply(&mut connection).await?;
        Ok((connection, reply))
    }

    pub(super) async fn read_reply(
        &self,
        connection: &mut ControlConnection,
    ) -> Result<Reply, PeerError> {
        match timeout(REQUEST_TIMEOUT, connection.channel.receive()).await {
            Ok(Some(Reply::Refused(refusal))) => Err(refusal.into()),
            Ok(Some(reply)) => Ok(reply),
            Ok(None) => Err(self.connection_error(connection)),
            Err(_) => Err(PeerError::Silent(self.to_string())),
        }
    }

    /// Explains why a control connection has failed.
    pub(super) fn connection_error(&self, connection: &ControlConnection) -> PeerError {
        let unreadable = || PeerError::Lost(self.to_string(), "its answer cannot be read".into());
        connection.quic.close_reason().map_or_else(unreadable, |error| self.describe_error(error))
    }

    pub(super) fn local_addresses(&self) -> Vec<SocketAddr> {
        Subnets::discover().offer(self.port)
    }

    pub(super) fn tunnel(&self, circuit: Circuit) -> Option<Rc<Tunnel>> {
        self.tunnels.borrow().get(&circuit)?.upgrade()
    }

    pub(super) fn all_tunnels(&self) -> Vec<Rc<Tunnel>> {
        self.tunnels.borrow().values().filter_map(Weak::upgrade).collect()
    }

    async fn connect(&self) -> Result<Connection, PeerError> {
        let ((host, port), mut error) = (&self.via, PeerError::Unresolved(self.to_string()));
        for address in resolve(host, *port).await.into_iter().take(ADDRESSES) {
            let name = host.name().map_or_else(|| address.ip().to_string(), Into::into);
            let connecting = self.quic.connect_with(self.client.clone(), address, &name);
            let connecting =
                connecting.map_err(|it| PeerError::Lost(self.to_string(), it.to_string()))?;
            error = match timeout(REQUEST_TIMEOUT, connecting).await {
                Ok(Ok(quic)) => return Ok(quic),
                Ok(Err(error)) => self.describe_error(error),
                Err(_) => PeerError::Silent(self.to_string()),
            };
        }
        Err(error)
    }

    fn describe_error(&self, error: ConnectionError) -> PeerError {
        let why = match error {
            // The codes that QUIC keeps for TLS alerts.
            ConnectionError::TransportError(error) if u64::from(error.code) >> 8 == 1 => {
                let why = match self.is_pinned {
                    true => "its key is not the one in --fingerprint; if it was upgraded or has a new key, ask its operator for the fingerprint in its log".into(),
                    false => {
                        format!("{}; give its --fingerprint, or its issuer in --ca", error.reason)
                    }
                };
                return PeerError::Unverified(self.to_string(), why);
            }
            ConnectionError::ApplicationClosed(_) => "it closed the connection".into(),
            ConnectionError::TimedOut => "it has fallen silent".into(),
            error => error.to_string().escape_debug().to_string(),
        };
        PeerError::Lost(self.to_string(), why)
    }
}

impl ControlConnection {
    pub fn rendezvous(&self) -> SocketAddr {
        unmapped(self.quic.remote_address())
    }
}

/// Resolves a host, IPv4 first. Peers can punch only within one IP family, and all of them have
/// IPv4.
pub async fn resolve(host: &Host, port: u16) -> Vec<SocketAddr> {
    let mut found: Vec<_> = match host {
        Host::Address(ip) => vec![(*ip, port).into()],
        Host::Name(name) => {
            tokio::net::lookup_host((&**name, port)).await.into_iter().flatten().collect()
        }
    };
    found.sort_by_key(SocketAddr::is_ipv6);
    found
}
