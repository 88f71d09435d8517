//! Takes in the clients of one port on one worker.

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

use super::brief::{Route, Routes};
use super::guest::Caller;
use super::pages::Downloads;
use super::session::Session;
use super::{Lobby, clock, front, secure, websocket};
use crate::metrics::contain_panic;
use crate::model::{Reason, Throttle, Transport};
use crate::pipeline::Errand;
use crate::plan::{Entrance, Port};
use crate::transport::Inflow;
use crate::transport::bind::{Listening, unmapped};
use crate::transport::tcp::TcpLink;
use crate::transport::udp_listener::{Fronts, Headers, UdpListener};

/// A port's door, which a reload replaces.
pub type Doorway = Rc<RefCell<Rc<Door>>>;

/// A port, with all that lies behind it.
pub struct Door {
    pub port: Port,
    pub routes: Routes,
    pub lobby: Rc<Lobby>,
    pub downloads: Downloads,
    /// Of each run of routes that treat addresses alike, the first. Empty on a plain port.
    pub screening: Vec<Rc<Route>>,
    patience: Option<Duration>,
    /// The lowest descriptor that is kept for the admin port and reloads.
    first_reserved: u64,
}

impl Door {
    pub fn new(
        port: Port,
        routes: Routes,
        lobby: Rc<Lobby>,
        downloads: Downloads,
        first_reserved: u64,
    ) -> Self {
        let limits = port.entrances.iter().map(|it| routes[it.route].plan.rules.limits.handshake);
        let patience = limits.reduce(|a, b| Some(a?.max(b?))).flatten();
        let screening = secure::screening_routes(&port, &routes);
        Self { port, routes, lobby, downloads, screening, patience, first_reserved }
    }

    pub fn route(&self, entrance: &Entrance) -> &Rc<Route> {
        &self.routes[entrance.route]
    }

    /// The only entrance of a TCP or UDP port. On a WebSocket port, the one that answers for
    /// requests that belong to none.
    pub fn first_entrance(&self) -> &Entrance {
        &self.port.entrances[0]
    }

    /// How long a handshake may take. Its route is not known yet, so the most patient decides.
    pub fn patience(&self) -> Option<Duration> {
        self.patience
    }

    /// Whether a client that has connected in this way may still go through `entrance`.
    pub fn leads_on(&self, entrance: &Entrance, transport: Transport, secure: bool) -> bool {
        (entrance.listener.transport, entrance.listener.secure) == (transport, secure)
            && self.route(entrance).successor.get().is_none()
    }
}

pub fn serve(doorway: Doorway, socket: Listening) -> io::Result<LocalBoxFuture<'static, ()>> {
    Ok(match socket {
        Listening::Quic(share) => super::webtransport::serve(doorway, share)?.boxed_local(),
        Listening::Datagram(socket) => serve_udp(doorway, UdpListener::new(socket)?).boxed_local(),
        Listening::Stream(socket) => {
            let welcome = move |mut stream: TcpStream, peer, local| {
                if stream.as_raw_fd() as u64 >= doorway.borrow().first_reserved {
                    return doorway.borrow().refuse_peer(peer, &Reason::SessionLimit);
                }
                if doorway.borrow().headers_from(peer) == Headers::Never {
                    return greet(&doorway, stream, peer, local);
                }
                let doorway = doorway.clone();
                spawn_local(async move {
                    if let Some(client) = front::read_header(&doorway, &mut stream, peer).await {
                        greet(&doorway, stream, client, local);
                    }
                });
            };
            accept_each(TcpListener::from_std(socket)?, welcome).boxed_local()
        }
    })
}

/// Hands every connection to `welcome`, with the client's address and ours. Never ends.
pub async fn accept_each(
    listener: impl std::borrow::Borrow<TcpListener>,
    welcome: impl Fn(TcpStream, SocketAddr, SocketAddr),
) {
    loop {
        match listener.borrow().accept().await {
            Ok((stream, client)) => {
                if let Ok(local) = stream.local_addr() {
                    contain_panic(|| welcome(stream, unmapped(client), unmapped(local)));
                }
                // Lets the newcomer be heard before a crowd behind it can push it out of the lobby.
                yield_now().await;
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => pause_after(&error).await,
        }
    }
}

fn greet(doorway: &Doorway, stream: TcpStream, client: SocketAddr, local: SocketAddr) {
    let door = doorway.borrow().clone();
    if secure::screen(&door, client).is_err() {
        return;
    }
    match door.port.transport {
        Transport::Ws => spawn_local(websocket::greet(doorway.clone(), stream, client, local)),
        _ => spawn_local(greet_tcp(doorway.clone(), stream, client, local)),
    };
}

async fn greet_tcp(doorway: Doorway, socket: TcpStream, client: SocketAddr, local: SocketAddr) {
    let door = doorway.borrow().clone();
    let overdue = async {
        let (_place, overdue) = door.lobby.enter(door.patience());
        overdue.await;
    };
    let Some(stream) = secure::accept(&door, socket, client, overdue).await else { return };
    // There may have been a reload during the handshake.
    let door = doorway.borrow().clone();
    let entrance = door.first_entrance();
    if !door.leads_on(entrance, Transport::Tcp, stream.is_secure()) {
        return;
    }
    let caller = Caller::new(client, local, None);
    let admitted =
        Session::admit(door.route(entrance), &entrance.listener, caller, Errand::AsRouted);
    let Ok(mut session) = admitted else { return };
    if session.connect(&mut None).await.is_ok() {
        let shape = session.shape();
        let max_packet = shape.largest_from_client();
        session.start(Box::new(TcpLink::new(stream, shape.framing, max_packet)));
    }
}

async fn serve_udp(doorway: Doorway, listener: Rc<UdpListener>) {
    let mut newcomers = Vec::new();
    let receive = |cx: &mut Context| {
        let door = doorway.borrow();
        let flow = listener.receive(cx, &**door, &mut newcomers);
        if let dropped @ 1.. = listener.take_overflow() {
            door.route(door.first_entrance()).meter.overflowed(dropped, clock::now());
        }
        for link in newcomers.drain(..) {
            let entrance = door.first_entrance();
            let (route, listener) = (door.route(entrance), &entrance.listener);
            let caller = Caller::new(link.client(), link.local(), None);
            let admit = || {
                route.plan.rules.note_first_datagram(&route.programs, link.client(), &link.peek());
                Session::admit(route, listener, caller, Errand::AsRouted)
            };
            if let Some(Ok(session)) = contain_panic(admit) {
                session.start(Box::new(link));
            }
        }
        flow
    };
    receive_each(receive).await;
}

/// Has `receive` take each batch of datagrams that comes to a shared socket. Never ends.
pub async fn receive_each(mut receive: impl FnMut(&mut Context) -> io::Result<Inflow>) {
    loop {
        let failure = poll_fn(|cx| {
            match contain_panic(|| receive(cx)).unwrap_or(Ok(Inflow::More)) {
                // To the back of the queue, behind the tasks that this batch has woken.
                Ok(Inflow::More) => cx.waker().wake_by_ref(),
                Ok(_) => {}
                Err(error) => return Poll::Ready(error),
            }
            Poll::Pending
        });
        pause_after(&failure.await).await;
    }
}

/// The process is out of descriptors or memory, and trying again at once would spin.
async fn pause_after(error: &io::Error) {
    static LINES: LazyLock<Throttle> = LazyLock::new(Throttle::for_trouble);
    if let Some(suppressed) = LINES.admit(clock::now()) {
        warn!(suppressed, "cannot take in clients for the moment: {error}");
    }
    tokio::time::sleep(Duration::from_millis(50)).await;
}
