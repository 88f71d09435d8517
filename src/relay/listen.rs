//! Accepts the clients of one port on one worker.

use std::cell::{OnceCell, RefCell};
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{spawn_local, yield_now};
use tracing::warn;

use super::accepted::ClientInfo;
use super::driver;
use super::handshake::Handshake;
use super::pages::Downloads;
use super::route::{Route, Routes};
use super::{PendingConnections, PendingSlot, clock, front, udp_port, websocket};
use crate::metrics::contain_panic;
use crate::model::{Reason, Throttle, Transport};
use crate::pipeline::TargetRequest;
use crate::plan::{Port, RouteBinding};
use crate::transport::bind::{BoundSocket, unmapped};
use crate::transport::rtc::RtcListener;
use crate::transport::tcp::TcpLink;
use crate::transport::udp_listener::{HeaderMode, ProxyHeaderPolicy, UdpListener};
use crate::transport::{ReadStatus, acme_challenge};

/// One worker's state for a port, which is kept across reloads.
pub struct ListenerSlot {
    pub state: RefCell<Rc<ListenerState>>,
    pub pending: Rc<PendingConnections>,
    pub downloads: Downloads,
    /// Only on a plain UDP port.
    pub udp: OnceCell<Rc<UdpListener>>,
}

/// A port's routes and TLS settings. Replaced on reload.
pub struct ListenerState {
    pub port: Port,
    routes: Routes,
    /// The routes that check a client's address before a TLS or QUIC handshake: the first of each
    /// run of routes that treat addresses alike, so they are few. Empty on a plain port.
    pub address_checkers: Vec<Rc<Route>>,
    /// The longest of the routes' timeouts, since a handshake's route is not known yet.
    pub handshake_timeout: Option<Duration>,
    /// The lowest descriptor that is kept for the admin port and reloads.
    first_reserved: u64,
}

impl ListenerSlot {
    pub fn get(&self) -> Rc<ListenerState> {
        self.state.borrow().clone()
    }

    /// See [`PendingConnections::enter`].
    pub fn enter(&self) -> (PendingSlot, impl Future<Output = ()> + use<>) {
        self.pending.enter(self.get().handshake_timeout)
    }
}

impl ListenerState {
    pub fn new(port: &Port, routes: &Routes, first_reserved: u64) -> Rc<Self> {
        let own = || port.bindings.iter().map(|it| &routes[it.route]);
        let timeouts = own().map(|route| route.plan.rules.limits.handshake);
        let handshake_timeout = timeouts.reduce(|a, b| Some(a?.max(b?))).flatten();
        let is_secure = port.tls.is_some() || port.transport == Transport::Wt;
        let mut address_checkers: Vec<_> = own().filter(|_| is_secure).cloned().collect();
        address_checkers.dedup_by(|a, b| a.plan.rules.treats_addresses_like(&b.plan.rules));
        let (port, routes) = (port.clone(), routes.clone());
        Rc::new(Self { port, routes, address_checkers, handshake_timeout, first_reserved })
    }

    pub fn route(&self, binding: &RouteBinding) -> &Rc<Route> {
        &self.routes[binding.route]
    }

    /// The only route of a TCP or UDP port. On other ports, clients that have no route are counted
    /// on this one.
    pub fn first_route(&self) -> &Rc<Route> {
        self.route(&self.port.bindings[0])
    }

    /// Whether `binding` still takes a client that connected with this transport and security. A
    /// reload may have changed or closed the port during the handshake.
    pub fn accepts(&self, binding: &RouteBinding, transport: Transport, secure: bool) -> bool {
        (binding.listener.transport, binding.listener.secure) == (transport, secure)
            && !self.route(binding).is_replaced()
    }
}

pub fn serve(
    slot: Rc<ListenerSlot>,
    socket: BoundSocket,
) -> io::Result<LocalBoxFuture<'static, ()>> {
    Ok(match socket {
        BoundSocket::Quic(shard) => super::webtransport::serve(slot, shard)?.boxed_local(),
        BoundSocket::Datagram(socket) if slot.get().port.transport == Transport::Rtc => {
            let mut listener = RtcListener::new(socket)?;
            receive_each(move |cx| listener.receive(cx)).boxed_local()
        }
        BoundSocket::Datagram(socket) => udp_port::serve(slot, UdpListener::new(socket, None)?),
        BoundSocket::Steered { others, players, steering } => {
            udp_port::serve(slot, UdpListener::new(others, Some((players, steering)))?)
        }
        BoundSocket::Stream(socket) => {
            let on_accept = move |stream, peer, local| accept_stream(&slot, stream, peer, local);
            accept_each(TcpListener::from_std(socket)?, on_accept).boxed_local()
        }
    })
}

/// Calls `on_accept` for each connection, with the client's address and the local one. Never
/// returns.
pub async fn accept_each(
    listener: impl std::borrow::Borrow<TcpListener>,
    on_accept: impl Fn(TcpStream, SocketAddr, SocketAddr),
) {
    loop {
        match listener.borrow().accept().await {
            Ok((stream, client)) => {
                if let Ok(local) = stream.local_addr() {
                    contain_panic(|| on_accept(stream, unmapped(client), unmapped(local)));
                }
                // Lets this connection be read before a burst of later ones can evict it from the
                // pending connections.
                yield_now().await;
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => pause_after(&error).await,
        }
    }
}

fn accept_stream(slot: &Rc<ListenerSlot>, mut stream: TcpStream, peer: SocketAddr, to: SocketAddr) {
    let (slot, state) = (slot.clone(), slot.get());
    if stream.as_raw_fd() as u64 >= state.first_reserved {
        return state.refuse_peer(peer, &Reason::SessionLimit);
    }
    if state.headers_from(peer) == HeaderMode::Never {
        return start_client(slot, stream, peer, to);
    }
    spawn_local(async move {
        if let Some(client) = front::read_header(&slot, &mut stream, peer).await {
            start_client(slot, stream, client, to);
        }
    });
}

fn start_client(slot: Rc<ListenerSlot>, stream: TcpStream, client: SocketAddr, local: SocketAddr) {
    let Some(handshake) = Handshake::begin(slot.clone(), client, local) else {
        // A CA comes from addresses that no `clients.allow` can list.
        if acme_challenge::is_pending() {
            let (pending_slot, expired) = slot.enter();
            let answer = Box::pin(acme_challenge::answer(stream));
            spawn_local(async move { (clock::until(expired, answer).await, pending_slot).0 });
        }
        return;
    };
    let transport = handshake.slot.get().port.transport;
    match transport {
        Transport::Ws => spawn_local(websocket::serve(handshake, stream)),
        _ => spawn_local(serve_tcp_client(handshake, stream)),
    };
}

async fn serve_tcp_client(handshake: Handshake, socket: TcpStream) {
    let expired = async {
        let (_pending_slot, expired) = handshake.slot.enter();
        expired.await;
    };
    let Some(stream) = handshake.accept_tls(socket, expired).await else { return };
    // There may have been a reload during the handshake.
    let state = handshake.slot.get();
    let (route, binding) = (state.first_route(), &state.port.bindings[0]);
    let client = ClientInfo::new(route, &binding.listener, handshake.peer, handshake.local);
    if state.accepts(binding, Transport::Tcp, stream.is_secure())
        && let Ok(mut session) = driver::admit(route, client, TargetRequest::AsRouted).await
        && session.connect(&mut None).await.is_ok()
    {
        let framing = session.pipeline().transports().framing;
        let link = TcpLink::new(stream, framing, session.largest_packet());
        session.start(Box::new(link));
    }
}

/// Calls `receive` for each batch of datagrams on a shared socket. Never returns.
pub async fn receive_each(mut receive: impl FnMut(&mut Context) -> io::Result<ReadStatus>) {
    loop {
        let failure = poll_fn(|cx| {
            match contain_panic(|| receive(cx)).unwrap_or(Ok(ReadStatus::More)) {
                // Yields, so that the tasks that this batch has woken run first.
                Ok(ReadStatus::More) => cx.waker().wake_by_ref(),
                Ok(_) => {}
                Err(error) => return Poll::Ready(error),
            }
            Poll::Pending
        });
        pause_after(&failure.await).await;
    }
}

/// Logs the error and waits. The process is out of descriptors or memory, so an immediate retry
/// would spin.
async fn pause_after(error: &io::Error) {
    static LINES: LazyLock<Throttle> = LazyLock::new(Throttle::for_warnings);
    if let Some(suppressed) = LINES.admit(clock::now()) {
        warn!(suppressed, "cannot take in clients for the moment: {error}");
    }
    tokio::time::sleep(Duration::from_millis(50)).await;
}
