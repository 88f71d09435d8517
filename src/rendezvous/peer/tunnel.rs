//! The connection between a join and its host: a QUIC endpoint whose packets travel inside frames,
//! directly or through the relay.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use quinn::{Connection, Endpoint, VarInt};
use socket2::SockRef;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::path::{PathState, Probe, TICK};
use super::stamps::Stamps;
use super::subnets::Subnets;
use super::{PLAYERS_PER_JOIN, PeerEndpoint, PeerError};
use crate::relay::clock;
use crate::rendezvous::frame::CircuitFrame;
use crate::rendezvous::keys::Trust;
use crate::rendezvous::protocol::{PeerIntroduction, REQUEST_TIMEOUT, transport};
use crate::rendezvous::virtual_socket::{self, PacketSender};
use crate::transport::udp::Datagram;

/// The placeholder address that QUIC has for the peer. Nothing is sent there.
const PEER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1);
/// Long enough for both peers to find that the rendezvous has crashed, and to meet again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(45);
/// quinn hands back closed streams an eighth at a time, so a join needs some to spare.
const STREAMS: u32 = PLAYERS_PER_JOIN * 5 / 4;
/// The receive window: how many bytes a join may send ahead of the game.
const UNREAD: u32 = 2 << 20;
/// The TTL of an opening probe, which gets through a home router and expires at the next.
const OPENING_HOPS: u32 = 2;
const USUAL_HOPS: u32 = 64;

/// Dropping it closes the connection.
pub struct Tunnel {
    pub peer: PeerIntroduction,
    endpoint: Rc<PeerEndpoint>,
    path: Arc<Mutex<PathState>>,
    quic: Endpoint,
    quic_input: PacketSender,
    stamps: Stamps,
}

impl Tunnel {
    pub fn new(endpoint: &Rc<PeerEndpoint>, peer: PeerIntroduction, relay: SocketAddr) -> Rc<Self> {
        let path =
            Arc::new(Mutex::new(PathState::new(relay, Subnets::discover().candidates(&peer))));
        let (socket, way, circuit) = (endpoint.socket.clone(), path.clone(), peer.circuit);
        let (quic, quic_input) = virtual_socket::endpoint(None, move |packet| {
            let route = way.lock().route(clock::now());
            let (header, payload) = CircuitFrame::Data(packet.data).parts(circuit);
            socket.send_one(None, route.address(), &header, payload);
        });
        let stamps = Stamps::default();
        let tunnel =
            Rc::new(Self { peer, endpoint: endpoint.clone(), path, quic, quic_input, stamps });
        endpoint.tunnels.borrow_mut().insert(circuit, Rc::downgrade(&tunnel));
        tunnel
    }

    pub fn path(&self) -> MutexGuard<'_, PathState> {
        self.path.lock()
    }

    /// Updates the peer's addresses and the relay's. Returns false if `peer` has another key.
    pub fn reintroduce(&self, peer: &PeerIntroduction, relay: SocketAddr) -> bool {
        if peer.key == self.peer.key {
            self.path().reintroduce(relay, Subnets::discover().candidates(peer));
        }
        peer.key == self.peer.key
    }

    /// Connects to the host. Only a join calls this.
    pub async fn connect(&self) -> Result<Connection, PeerError> {
        let transport = transport(0, VarInt::MAX, IDLE_TIMEOUT);
        let config = self.endpoint.key.client(Trust::Key(self.peer.key), transport);
        let connecting = self.quic.connect_with(config, PEER, "host");
        let connecting = connecting.map_err(|error| PeerError::HostLost(error.to_string()))?;
        match timeout(2 * REQUEST_TIMEOUT, connecting).await {
            Ok(Ok(quic)) => Ok(quic),
            Ok(Err(_)) => Err(PeerError::HostLost("the handshake failed".into())),
            Err(_) => Err(PeerError::HostLost("it does not answer".into())),
        }
    }

    /// Lets the join connect. Only a host calls this, before it consents to the join.
    pub fn listen(&self) {
        let transport = transport(STREAMS, UNREAD.into(), IDLE_TIMEOUT);
        self.quic.set_server_config(Some(self.endpoint.key.server(Some(self.peer.key), transport)));
    }

    /// Accepts the tunnel's one connection.
    pub async fn accept(&self) -> Option<Connection> {
        let accepting = async {
            let connecting = self.quic.accept().await?.accept();
            self.quic.set_server_config(None);
            connecting.ok()?.await.ok()
        };
        timeout(2 * REQUEST_TIMEOUT, accepting).await.ok()?
    }

    /// Punches through NAT, and then keeps probing the route. Never returns.
    pub async fn probe(&self) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let now = clock::now();
            let probes = self.path().tick(now);
            let probe = |to| self.send(None, to, CircuitFrame::Probe(&self.stamps.issue(to, now)));
            for next in probes {
                match next {
                    Probe::Full(to) => probe(to),
                    // Only this thread sends on the socket, so no other packet gets the low TTL.
                    Probe::Opening(to) => {
                        self.limit_hops(OPENING_HOPS);
                        probe(to);
                        self.limit_hops(USUAL_HOPS);
                    }
                }
            }
        }
    }

    pub fn receive(&self, frame: CircuitFrame, &Datagram { peer, local, .. }: &Datagram) {
        let age = |stamp| self.stamps.age(stamp, peer, clock::now());
        match frame {
            CircuitFrame::Data(data) => {
                self.quic_input.push(Datagram { data, peer: PEER, local: None })
            }
            // A probe with our own stamp was reflected, and the reflector would return our echo
            // too.
            CircuitFrame::Probe(stamp) if self.path().knows(peer) && age(stamp).is_none() => {
                self.send(local, peer, CircuitFrame::Echo(stamp));
            }
            CircuitFrame::Probe(_) => {}
            CircuitFrame::Echo(stamp) => {
                age(stamp).inspect(|&ping| self.path().echoed(peer, ping, clock::now()));
            }
        }
    }

    pub fn close(&self) {
        self.quic.close(0_u8.into(), b"");
    }

    fn send(&self, from: Option<IpAddr>, to: SocketAddr, frame: CircuitFrame) {
        let (header, payload) = frame.parts(self.peer.circuit);
        self.endpoint.socket.send_one(from, to, &header, payload);
    }

    /// Sets the TTL and the IPv6 hop limit. The latter fails on a host without IPv6.
    fn limit_hops(&self, hops: u32) {
        let socket = SockRef::from(self.endpoint.socket.socket());
        let _ = (socket.set_ttl_v4(hops), socket.set_unicast_hops_v6(hops));
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.close();
        self.endpoint.tunnels.borrow_mut().remove(&self.peer.circuit);
    }
}
