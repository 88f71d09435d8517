//! Answers the requests on a WebSocket port. A client is refused before the upgrade, never after:
//! a browser backs off from an HTTP error, but reconnects at once to a socket that was closed.

use std::cell::Cell;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::Either;
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use tokio::net::TcpStream;

use super::accepted::{Accepted, ClientInfo};
use super::http1::{self, Connection};
use super::listen::ListenerSlot;
use super::pages::{self, Download, Resource, Response};
use super::pending_connections::Place;
use super::{clock, secure};
use crate::model::{Reason, Request, Transport};
use crate::plan::RouteBinding;
use crate::transport::Receipt;
use crate::transport::upgrade::{self, Flaw, Offer};
use crate::transport::upstream_request::end_to_end;
use crate::transport::ws::{Role, WsLink};

struct Visit {
    /// Looked at when each request has come, so that a slow one gets no stale rules.
    slot: ListenerSlot,
    peer: SocketAddr,
    /// The peer, until the current request names a client behind it.
    client: Cell<SocketAddr>,
    local: SocketAddr,
    is_secure: bool,
}

/// What becomes of the connection after a request.
enum Outcome {
    Upgrade(Accepted, Option<Receipt>),
    Download(Download),
    Close,
}

/// What a request is answered with.
enum Answer {
    Accept(Response, Accepted),
    Refuse(Response),
    /// With the rest of a [`Download`].
    Serve(Resource, Option<IpAddr>, Option<Duration>),
}

pub async fn greet(slot: ListenerSlot, socket: TcpStream, peer: SocketAddr, local: SocketAddr) {
    let state = slot.borrow().clone();
    let (mut place, overdue) = state.pending.enter(state.handshake_timeout());
    let mut overdue = pin!(Either::Left(overdue));
    let Some(stream) = secure::accept(&state, socket, peer, &mut overdue).await else { return };
    let (pending, downloads) = (state.pending.clone(), state.downloads.clone());
    // A connection that lasts must not keep the routes of an earlier config alive.
    drop(state);
    let visit = Visit { slot, peer, client: peer.into(), local, is_secure: stream.is_secure() };
    let mut connection = Connection::new(stream);

    loop {
        let Some(outcome) = unless(&mut overdue, visit.exchange(&mut connection, &place)).await
        else {
            return visit.report(&Reason::HandshakeTimeout, None);
        };
        let download = match outcome {
            Outcome::Upgrade(guest, receipt) => {
                let Connection { stream, unread } = connection;
                let link = WsLink::new(stream, &unread, Role::Server, guest.largest_packet()).await;
                let timeout = visit.slot.borrow().handshake_timeout();
                return guest.start_after(receipt, Box::new(link), timeout).await;
            }
            Outcome::Download(download) => download,
            Outcome::Close => return connection.close(),
        };
        let Some(sent) = unless(&mut overdue, downloads.submit(download, connection)).await else {
            return visit.report(&Reason::HandshakeTimeout, None);
        };
        place.leave();
        let Some(kept_alive) = sent.await else { return };
        connection = kept_alive;

        // A client that sends no further request has done nothing wrong, so it is not reported.
        let (idle_place, idle) = pending.enter_idle(visit.slot.borrow().handshake_timeout());
        place = idle_place;
        overdue.set(Either::Right(idle));
        if unless(&mut overdue, connection.has_request()).await != Some(true) {
            return connection.close();
        }
        place.renew();
        visit.client.set(peer);
    }
}

/// Nothing if `overdue` ends first.
async fn unless<T>(overdue: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        outcome = work => Some(outcome),
        () = overdue => None,
    }
}

impl Visit {
    /// Reads a request, and responds to it unless it is for a download.
    async fn exchange(&self, connection: &mut Connection, place: &Place) -> Outcome {
        let Some(head) = connection.read_head().await else { return Outcome::Close };
        let (admitted, wanted, mut output) = (&Cell::new(None), &Cell::new(None), Vec::new());
        let handler = |request| async move {
            match Box::pin(self.answer(request, place)).await {
                Answer::Accept(response, guest) => {
                    admitted.set(Some(guest));
                    Ok(response)
                }
                Answer::Refuse(response) => Ok(response),
                Answer::Serve(resource, client, timeout) => {
                    wanted.set(Some((resource, client, timeout)));
                    Err("the download thread responds")
                }
            }
        };
        if http1::respond(&head, &mut output, handler).await.is_err_and(|error| error.is_parse()) {
            self.report(&Reason::BadRequest, None);
        }
        if let Some((resource, client, timeout)) = wanted.take() {
            return Outcome::Download(Download { head, resource, client, timeout });
        }
        let guest = admitted.take();
        let before =
            guest.as_ref().filter(|it| it.has_single_use_ticket()).map(|_| connection.delivery());
        if before.is_some_and(|it| it.has_left) {
            guest.into_iter().for_each(Accepted::abandon);
            return Outcome::Close;
        }
        // A client that has left the lobby, and does not read, is bounded by this time alone.
        let timeout = self.slot.borrow().handshake_timeout();
        match (clock::within(timeout, connection.send(&output)).await, guest) {
            (Some(Ok(())), Some(guest)) => {
                return Outcome::Upgrade(guest, before.map(Receipt::new));
            }
            (_, Some(guest)) => guest.abandon(),
            (_, None) => {}
        }
        Outcome::Close
    }

    async fn answer(&self, request: hyper::Request<Incoming>, place: &Place) -> Answer {
        let (state, path) = (self.slot.borrow().clone(), request.uri().path());
        // Since this client connected, a reload may have closed the port or changed its scheme.
        let is_open =
            |binding: &&RouteBinding| state.accepts(binding, Transport::Ws, self.is_secure);
        let binding = state.port.binding_for(path).filter(is_open);
        let route = state.route(binding.unwrap_or(state.first_binding()));
        self.client.set(route.client_behind(self.peer, request.headers()));
        let Some(binding) = binding else {
            return self.turn_away(&Reason::NoRoute, Some(path));
        };
        let offer = match Offer::of(&request) {
            Ok(offer) => offer,
            Err(_) if !route.plan.rules.admits_address(self.client.get().ip()) => {
                return self.turn_away(&Reason::ClientDenied, Some(path));
            }
            Err(flaw) => {
                let rest = &path[binding.listener.path.len()..];
                if flaw == Flaw::NoUpgrade
                    && let Some(resource) = Resource::find(route, request.method(), rest)
                {
                    // Chromium stops reading a large file until its page asks for the bytes, which
                    // may be minutes later. So this is the longest of the route's timeouts.
                    let (rules, client) = (&route.plan.rules, self.client.get().ip());
                    let timeout = rules.limits.idle(Transport::Tcp);
                    let client = (!rules.is_shared(client)).then_some(client);
                    return Answer::Serve(resource, client, timeout);
                }
                self.report(&Reason::BadRequest, Some(path));
                return Answer::Refuse(correction(&flaw));
            }
        };

        let target = request.uri().path_and_query().map_or(path, |target| target.as_str());
        let headers = request.headers().iter();
        let headers =
            headers.map(|(name, value)| (name, String::from_utf8_lossy(value.as_bytes())));
        let mut request = Request::new(target, headers);
        request.is_from_trusted_proxy = route.plan.rules.addresses.trusts(self.peer.ip());
        let client_info = ClientInfo::new(self.client.get(), self.local, Some(request));
        let mut guest =
            match Accepted::receive(route, &binding.listener, client_info, &state.pending).await {
                Ok(guest) => guest,
                Err(reason) => return Answer::Refuse(refusal(&reason)),
            };
        // From here on the route's `sessions` limit counts this connection.
        place.leave();
        let mut upstream = None;
        let connected = guest.connect(&mut upstream).await;
        let headers = upstream.iter().flat_map(|it| end_to_end(it.headers()));
        match connected {
            Ok(()) => {
                let chosen = upstream.as_ref().and_then(|it| {
                    upgrade::list(it.headers(), header::SEC_WEBSOCKET_PROTOCOL).next()
                });
                let mut response = offer.accept(chosen);
                response.headers_mut().extend(headers.collect::<HeaderMap>());
                Answer::Accept(response, guest)
            }
            Err(reason) => {
                let mut response = refusal(&reason);
                response.headers_mut().extend(headers.collect::<HeaderMap>());
                upstream.iter().for_each(|it| *response.status_mut() = it.status());
                Answer::Refuse(response)
            }
        }
    }

    /// Refuses a client that has not got as far as a route.
    fn turn_away(&self, reason: &Reason, path: Option<&str>) -> Answer {
        self.report(reason, path);
        Answer::Refuse(refusal(reason))
    }

    fn report(&self, reason: &Reason, path: Option<&str>) {
        let state = self.slot.borrow();
        let meter = &state.route(state.first_binding()).meter;
        meter.refused(self.client.get(), reason, path, None, clock::now());
    }
}

pub fn refusal(reason: &Reason) -> Response {
    use Reason::*;
    let status = match reason {
        BadRequest | BadPath => StatusCode::BAD_REQUEST,
        NoRoute => StatusCode::NOT_FOUND,
        ConnectRate | IpSessionLimit | IpHostLimit | Unanswered => StatusCode::TOO_MANY_REQUESTS,
        SessionLimit | TableFull | TicketUnchecked | Draining | Shutdown | ScriptError => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        _ if Reason::UPSTREAM.contains(reason) => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::FORBIDDEN,
    };
    pages::refusal(status, reason.explained() + "\n")
}

/// Tells a client what its request lacks.
fn correction(flaw: &Flaw) -> Response {
    let words = format!("{}: {flaw}\n", Reason::BadRequest);
    if !matches!(flaw, Flaw::NoUpgrade | Flaw::Version) {
        return pages::refusal(StatusCode::BAD_REQUEST, words);
    }
    let mut response = pages::refusal(StatusCode::UPGRADE_REQUIRED, words);
    let headers = response.headers_mut();
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade, close"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    headers.insert(header::SEC_WEBSOCKET_VERSION, upgrade::VERSION);
    response
}
