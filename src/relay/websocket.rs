//! Answers the request on a WebSocket port. A client is refused before the upgrade, never after:
//! a browser backs off from an HTTP error, but reconnects at once to a socket that was closed.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;

use http_body_util::Either;
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::guest::{Caller, Guest};
use super::listen::Doorway;
use super::lobby::Place;
use super::pages::{self, Response};
use super::{clock, secure};
use crate::model::{Reason, Request, Transport};
use crate::plan::Entrance;
use crate::transport::upgrade::{self, Flaw, Offer};
use crate::transport::ws::{Role, WsLink};

struct Visit {
    /// Looked at when the request has come, so that a slow one gets no stale rules.
    doorway: Doorway,
    peer: SocketAddr,
    /// The peer, until a request names a client behind it.
    client: Cell<SocketAddr>,
    local: SocketAddr,
    is_secure: bool,
    place: Rc<Place>,
    admitted: Cell<Option<Guest>>,
}

pub async fn greet(doorway: Doorway, socket: TcpStream, client: SocketAddr, local: SocketAddr) {
    let door = doorway.borrow().clone();
    let (place, overdue) = door.lobby.enter(door.patience());
    let mut overdue = pin!(overdue);
    let Some(stream) = secure::accept(&door, socket, client, &mut overdue).await else { return };
    let (peer, client, is_secure) = (client, Cell::new(client), stream.is_secure());
    let (place, admitted) = (Rc::new(place), Cell::new(None));
    let visit = Visit { doorway, peer, client, local, is_secure, place, admitted };

    let service =
        service_fn(|request| Box::pin(async { Ok::<_, Infallible>(visit.answer(request).await) }));
    let mut connection = http1::Builder::new()
        .max_buf_size(upgrade::MAX_HEAD)
        .title_case_headers(true)
        .auto_date_header(false)
        // Or hyper would drop an answer halfway through admission when the client hangs up.
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    let exchange = async {
        let exchange = poll_fn(|cx| connection.poll_without_shutdown(cx)).await;
        let guest = visit.admitted.take();
        if guest.is_none() && exchange.is_ok() {
            // hyper and rustls may still hold the end of the answer, which their shutdown sends.
            let _ = (&mut connection).await;
        }
        (guest, exchange)
    };
    let outcome = tokio::select! {
        biased;
        outcome = exchange => outcome,
        () = overdue => return visit.report(&Reason::HandshakeTimeout, None),
    };

    match outcome {
        (Some(guest), Ok(())) => {
            let http1::Parts { io, read_buf, .. } = connection.into_parts();
            let max_packet = guest.largest_packet();
            let link = WsLink::new(io.into_inner(), &read_buf, Role::Server, max_packet).await;
            guest.start(Box::new(link));
        }
        (Some(guest), Err(_)) => guest.abandon(),
        (None, Err(error)) if error.is_parse() => visit.report(&Reason::BadRequest, None),
        (None, _) => {}
    }
}

impl Visit {
    async fn answer(&self, request: hyper::Request<Incoming>) -> Response {
        let (door, path) = (self.doorway.borrow().clone(), request.uri().path());
        // Since this client connected, a reload may have closed the port or changed its scheme.
        let is_open = |entrance: &&Entrance| door.leads_on(entrance, Transport::Ws, self.is_secure);
        let entrance = door.port.entrance_for(path).filter(is_open);
        let route = door.route(entrance.unwrap_or(door.first_entrance()));
        self.client.set(route.client_behind(self.peer, request.headers()));
        let Some(entrance) = entrance else {
            return self.turn_away(&Reason::NoRoute, Some(path));
        };
        let offer = match Offer::of(&request) {
            Ok(offer) => offer,
            Err(_) if !route.plan.rules.admits_address(self.client.get().ip()) => {
                return self.turn_away(&Reason::ClientDenied, Some(path));
            }
            Err(flaw) => {
                let rest = &path[entrance.listener.path.len()..];
                if flaw == Flaw::NoUpgrade
                    && let Some(page) = pages::answer(route, rest, &request, &self.place).await
                {
                    return page;
                }
                self.report(&Reason::BadRequest, Some(path));
                return correction(&flaw);
            }
        };

        let target = request.uri().path_and_query().map_or(path, |target| target.as_str());
        let headers = request.headers().iter();
        let headers =
            headers.map(|(name, value)| (name, String::from_utf8_lossy(value.as_bytes())));
        let caller =
            Caller::new(self.client.get(), self.local, Some(Request::new(target, headers)));
        let mut guest = match Guest::receive(route, &entrance.listener, caller, &door.lobby).await {
            Ok(guest) => guest,
            Err(reason) => return refusal(&reason),
        };
        // From here on the route's `sessions` limit counts this connection.
        self.place.leave();
        match guest.connect(&offer.subprotocols).await {
            Ok(subprotocol) => {
                self.admitted.set(Some(guest));
                offer.accept(subprotocol.as_deref()).map(Either::Left)
            }
            Err(reason) => refusal(&reason),
        }
    }

    /// Refuses a client that has not got as far as a route.
    fn turn_away(&self, reason: &Reason, path: Option<&str>) -> Response {
        self.report(reason, path);
        refusal(reason)
    }

    fn report(&self, reason: &Reason, path: Option<&str>) {
        let door = self.doorway.borrow();
        let meter = &door.route(door.first_entrance()).meter;
        meter.refused(self.client.get(), reason, path, None, clock::now());
    }
}

pub fn refusal(reason: &Reason) -> Response {
    use Reason::*;
    let status = match reason {
        BadRequest => StatusCode::BAD_REQUEST,
        NoRoute => StatusCode::NOT_FOUND,
        ConnectRate | IpSessionLimit | Unanswered => StatusCode::TOO_MANY_REQUESTS,
        SessionLimit | TableFull | TicketUnchecked | Draining | Shutdown | ScriptError => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        _ if Reason::UPSTREAM.contains(reason) => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::FORBIDDEN,
    };
    pages::text(status, reason.explained() + "\n")
}

/// Tells a client what its request lacks.
fn correction(flaw: &Flaw) -> Response {
    let words = format!("{}: {flaw}\n", Reason::BadRequest);
    if !matches!(flaw, Flaw::NoUpgrade | Flaw::Version) {
        return pages::text(StatusCode::BAD_REQUEST, words);
    }
    let mut response = pages::text(StatusCode::UPGRADE_REQUIRED, words);
    let headers = response.headers_mut();
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade, close"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    headers.insert(header::SEC_WEBSOCKET_VERSION, upgrade::VERSION);
    response
}
