//! Accepts the clients of one port on one worker.

use std::cell::RefCell;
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
use super::pages::Downloads;
use super::route::{Route, Routes};
use super::{PendingConnections, clock, front, secure, websocket};
use crate::metrics::contain_panic;
use crate::model::{Reason, Throttle, Transport};
use crate::plan::{Port, RouteBinding};
use crate::transport::ReadStatus;
use crate::transport::bind::{BoundSocket, unmapped};
use crate::transport::tcp::TcpLink;
use crate::transport::udp_listener::{HeaderMode, ProxyHeaderPolicy, UdpListener};

/// Holds a port's current state, which a reload replaces.
pub type ListenerSlot = Rc<RefCell<Rc<ListenerState>>>;

/// A port's routes and TLS settings, and what else a worker needs to accept its clients.
pub struct ListenerState {
    pub port: Port,
    pub routes: Routes,
    pub pending: Rc<PendingConnections>,
    pub downloads: Downloads,
    /// The routes that check a client's address before a TLS or QUIC handshake: the first of each
    /// run of routes that treat addresses alike. Empty on a plain port.
    pub address_checkers: Vec<Rc<Route>>,
    handshake_timeout: Option<Duration>,
    /// The lowest descriptor that is kept for the admin port and reloads.
    first_reserved: u64,
}

/// The part of a [`ListenerState`] that takes longer with more routes, and is built off the worker.
pub struct PortRoutes {
    port: Port,
    routes: Routes,
    address_checkers: Vec<Rc<Route>>,
    handshake_timeout: Option<Duration>,
}

impl PortRoutes {
    pub fn new(port: &Port, routes: &Routes) -> Self {
        let limits = port.bindings.iter().map(|it| routes[it.route].plan.rules.limits.handshake);
        let handshake_timeout = limits.reduce(|a, b| Some(a?.max(b?))).flatten();
        let address_checkers = secure::address_checking_routes(port, routes);
        Self { port: port.clone(), routes: routes.clone(), address_checkers, handshake_timeout }
    }
}

impl ListenerState {
    pub fn new(
        PortRoutes { port, routes, address_checkers, handshake_timeout }: PortRoutes,
        pending: Rc<PendingConnections>,
        downloads: Downloads,
        first_reserved: u64,
    ) -> Self {
        Self {
            port,
            routes,
            pending,
            downloads,
            address_checkers,
            handshake_timeout,
            first_reserved,
        }
    }

    pub fn route(&self, binding: &RouteBinding) -> &Rc<Route> {
        &self.routes[binding.route]
    }

    /// The only binding of a TCP or UDP port. On a WebSocket port, requests that match no route are
    /// counted on this one.
    pub fn first_binding(&self) -> &RouteBinding {
        &self.port.bindings[0]
    }

    /// How long a handshake may take. Its route is not known yet, so the port's longest timeout
    /// applies.
    pub fn handshake_timeout(&self) -> Option<Duration> {
        self.handshake_timeout
    }

    /// Whether `binding` still takes a client that connected with this transport and security. A
    /// reload may have changed or closed the port during the handshake.
    pub fn accepts(&self, binding: &RouteBinding, transport: Transport, secure: bool) -> bool {
        (binding.listener.transport, binding.listener.secure) == (transport, secure)
            && !self.route(binding).is_replaced()
    }
}

pub fn serve(slot: ListenerSlot, socket: BoundSocket) -> io::Result<LocalBoxFuture<'static, ()>> {
    Ok(match socket {
        BoundSocket::Quic(share) => super::webtransport::serve(slot, share)?.boxed_local(),
        BoundSocket::Datagram(socket) => serve_udp(slot, UdpListener::new(socket)?).boxed_local(),
        BoundSocket::Stream(socket) => {
            let on_accept = move |mut stream: TcpStream, peer, local| {
                if stream.as_raw_fd() as u64 >= slot.borrow().first_reserved {
                    return slot.borrow().refuse_peer(peer, &Reason::SessionLimit);
                }
                if slot.borrow().headers_from(peer) == HeaderMode::Never {
                    return start_client(&slot, stream, peer, local);
                }
                let slot = slot.clone();
                spawn_local(async move {
                    if let Some(client) = front::read_header(&slot, &mut stream, peer).await {
                        start_client(&slot, stream, client, local);
                    }
                });
            };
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

fn start_client(slot: &ListenerSlot, stream: TcpStream, client: SocketAddr, local: SocketAddr) {
    let current = slot.borrow().clone();
    if secure::check_client(&current, client).is_err() {
        return;
    }
    match current.port.transport {
        Transport::Ws => spawn_local(websocket::serve(slot.clone(), stream, client, local)),
        _ => spawn_local(serve_tcp_client(slot.clone(), stream, client, local)),
    };
}

async fn serve_tcp_client(
    slot: ListenerSlot,
    socket: TcpStream,
    client: SocketAddr,
    local: SocketAddr,
) {
    let current = slot.borrow().clone();
    let overdue = async {
        let (_place, overdue) = current.pending.enter(current.handshake_timeout());
        overdue.await;
    };
    let Some(stream) = secure::accept(&current, socket, client, overdue).await else { return };
    // There may have been a reload during the handshake.
    let current = slot.borrow().clone();
    let binding = current.first_binding();
    if !current.accepts(binding, Transport::Tcp, stream.is_secure()) {
        return;
    }
    let client_info = ClientInfo::new(client, local, None);
    let admitted = driver::admit(current.route(binding), &binding.listener, client_info);
    let Ok(mut session) = admitted else { return };
    if session.connect(&mut None).await.is_ok() {
        let link = TcpLink::new(stream, session.framing(), session.largest_packet());
        session.start(Box::new(link));
    }
}

async fn serve_udp(slot: ListenerSlot, listener: Rc<UdpListener>) {
    let mut new_links = Vec::new();
    let receive = |cx: &mut Context| {
        let current = slot.borrow();
        let flow = listener.receive(cx, &**current, &mut new_links);
        if let dropped @ 1.. = listener.take_overflow() {
            current.route(current.first_binding()).reporter.overflowed(dropped, clock::now());
        }
        for link in new_links.drain(..) {
            let binding = current.first_binding();
            let (route, listener) = (current.route(binding), &binding.listener);
            let client_info = ClientInfo::new(link.client(), link.local(), None);
            let admit = || {
                route.plan.rules.note_first_datagram(&route.programs, link.client(), &link.peek());
                driver::admit(route, listener, client_info)
            };
            if let Some(Ok(session)) = contain_panic(admit) {
                session.start(Box::new(link));
            }
        }
        flow
    };
    receive_each(receive).await;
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
