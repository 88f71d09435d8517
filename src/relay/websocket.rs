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
use super::http1::{self, Http1Connection};
use super::listen::ListenerSlot;
use super::pages::{self, DownloadRequest, Resource, Response};
use super::pending_connections::PendingSlot;
use super::{clock, secure};
use crate::model::{Reason, Request, Transport};
use crate::plan::RouteBinding;
use crate::transport::AckWatch;
use crate::transport::upgrade::{self, UpgradeError, UpgradeRequest};
use crate::transport::upstream_request::end_to_end;
use crate::transport::ws::{Role, WsLink};

struct Handshake {
    /// Read after each request has arrived, so that a slow request is not checked against stale
    /// rules.
    slot: ListenerSlot,
    peer: SocketAddr,
    /// The peer, until the current request names a client behind it.
    client: Cell<SocketAddr>,
    local: SocketAddr,
    is_secure: bool,
}

/// What becomes of the connection after a request.
enum Outcome {
    Upgrade(Accepted, Option<AckWatch>),
    Download(DownloadRequest),
    Close,
}

/// What a request is answered with.
enum Answer {
    Accept(Response, Accepted),
    Refuse(Response),
    /// A resource, with the `client` and `timeout` of its [`DownloadRequest`].
    Serve(Resource, Option<IpAddr>, Option<Duration>),
}

pub async fn serve(slot: ListenerSlot, socket: TcpStream, peer: SocketAddr, local: SocketAddr) {
    let listener = slot.borrow().clone();
    let (mut pending_slot, expired) = listener.pending.enter(listener.handshake_timeout());
    let mut expired = pin!(Either::Left(expired));
    let Some(stream) = secure::accept(&listener, socket, peer, &mut expired).await else { return };
    let (pending, downloads) = (listener.pending.clone(), listener.downloads.clone());
    // A connection that lasts must not keep the routes of an earlier config alive.
    drop(listener);
    let handshake =
        Handshake { slot, peer, client: peer.into(), local, is_secure: stream.is_secure() };
    let mut connection = Http1Connection::new(stream);

    loop {
        let Some(outcome) =
            unless(&mut expired, handshake.exchange(&mut connection, &pending_slot)).await
        else {
            return handshake.report(&Reason::HandshakeTimeout, None);
        };
        let download = match outcome {
            Outcome::Upgrade(accepted, ack) => {
                let Http1Connection { stream, unread } = connection;
                let link =
                    WsLink::new(stream, &unread, Role::Server, accepted.largest_packet()).await;
                let timeout = handshake.slot.borrow().handshake_timeout();
                return accepted.start_after_ack(ack, Box::new(link), timeout).await;
            }
            Outcome::Download(download) => download,
            Outcome::Close => return connection.close(),
        };
        let Some(sent) = unless(&mut expired, downloads.submit(download, connection)).await else {
            return handshake.report(&Reason::HandshakeTimeout, None);
        };
        pending_slot.leave();
        let Some(kept_alive) = sent.await else { return };
        connection = kept_alive;

        // A client that sends no further request has done nothing wrong, so it is not reported.
        let (idle_slot, idle) = pending.enter_idle(handshake.slot.borrow().handshake_timeout());
        pending_slot = idle_slot;
        expired.set(Either::Right(idle));
        if unless(&mut expired, connection.has_request()).await != Some(true) {
            return connection.close();
        }
        pending_slot.renew();
        handshake.client.set(peer);
    }
}

/// Runs `work`, and returns `None` if `expired` completes first.
async fn unless<T>(expired: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        outcome = work => Some(outcome),
        () = expired => None,
    }
}

impl Handshake {
    /// Reads a request, and responds to it unless it is for a download.
    async fn exchange(
        &self,
        connection: &mut Http1Connection,
        pending_slot: &PendingSlot,
    ) -> Outcome {
        let Some(head) = connection.read_head().await else { return Outcome::Close };
        let (admitted, wanted, mut output) = (&Cell::new(None), &Cell::new(None), Vec::new());
        let handler = |request| async move {
            match Box::pin(self.answer(request, pending_slot)).await {
                Answer::Accept(response, accepted) => {
                    admitted.set(Some(accepted));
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
            return Outcome::Download(DownloadRequest { head, resource, client, timeout });
        }
        let accepted = admitted.take();
        let before = accepted
            .as_ref()
            .filter(|it| it.has_single_use_ticket())
            .map(|_| connection.delivery());
        if before.is_some_and(|it| it.has_left) {
            accepted.into_iter().for_each(Accepted::abandon);
            return Outcome::Close;
        }
        // The client may have no pending slot any more, so only this timeout stops one that does
        // not read.
        let timeout = self.slot.borrow().handshake_timeout();
        match (clock::within(timeout, connection.send(&output)).await, accepted) {
            (Some(Ok(())), Some(accepted)) => {
                return Outcome::Upgrade(accepted, before.map(AckWatch::new));
            }
            (_, Some(accepted)) => accepted.abandon(),
            (_, None) => {}
        }
        Outcome::Close
    }

    async fn answer(
        &self,
        request: hyper::Request<Incoming>,
        pending_slot: &PendingSlot,
    ) -> Answer {
        let (listener, path) = (self.slot.borrow().clone(), request.uri().path());
        // Since this client connected, a reload may have closed the port or changed its scheme.
        let is_open =
            |binding: &&RouteBinding| listener.accepts(binding, Transport::Ws, self.is_secure);
        let binding = listener.port.binding_for(path).filter(is_open);
        let route = listener.route(binding.unwrap_or(listener.first_binding()));
        self.client.set(route.client_behind(self.peer, request.headers()));
        let Some(binding) = binding else {
            return self.reject(&Reason::NoRoute, Some(path));
        };
        let offer = match UpgradeRequest::of(&request) {
            Ok(offer) => offer,
            Err(_) if !route.plan.rules.admits_address(self.client.get().ip()) => {
                return self.reject(&Reason::ClientDenied, Some(path));
            }
            Err(error) => {
                let rest = &path[binding.listener.path.len()..];
                if error == UpgradeError::NoUpgrade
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
                return Answer::Refuse(upgrade_error_response(&error));
            }
        };

        if listener.port.is_alias_of_other_route(path, binding) {
            return self.reject(&Reason::BadPath, Some(path));
        }
        let target = request.uri().path_and_query().map_or(path, |target| target.as_str());
        let headers = request.headers().iter();
        let headers =
            headers.map(|(name, value)| (name, String::from_utf8_lossy(value.as_bytes())));
        let mut request = Request::new(target, headers);
        request.is_from_trusted_proxy = route.plan.rules.addresses.trusts(self.peer.ip());
        let client_info = ClientInfo::new(self.client.get(), self.local, Some(request));
        let mut accepted =
            match Accepted::receive(route, &binding.listener, client_info, &listener.pending).await
            {
                Ok(accepted) => accepted,
                Err(reason) => return Answer::Refuse(refusal(&reason)),
            };
        // From here on the route's `sessions` limit counts this connection.
        pending_slot.leave();
        let mut upstream = None;
        let connected = accepted.connect(&mut upstream).await;
        let headers = upstream.iter().flat_map(|it| end_to_end(it.headers()));
        match connected {
            Ok(()) => {
                let chosen = upstream.as_ref().and_then(|it| {
                    upgrade::list(it.headers(), header::SEC_WEBSOCKET_PROTOCOL).next()
                });
                let mut response = offer.accept(chosen);
                response.headers_mut().extend(headers.collect::<HeaderMap>());
                Answer::Accept(response, accepted)
            }
            Err(reason) => {
                let mut response = refusal(&reason);
                response.headers_mut().extend(headers.collect::<HeaderMap>());
                upstream.iter().for_each(|it| *response.status_mut() = it.status());
                Answer::Refuse(response)
            }
        }
    }

    /// Refuses a client before it has been matched to a route.
    fn reject(&self, reason: &Reason, path: Option<&str>) -> Answer {
        self.report(reason, path);
        Answer::Refuse(refusal(reason))
    }

    fn report(&self, reason: &Reason, path: Option<&str>) {
        self.slot.borrow().report_refusal(self.client.get(), reason, path);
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

/// Builds a response that says what is wrong with an upgrade request.
fn upgrade_error_response(error: &UpgradeError) -> Response {
    let text = format!("{}: {error}\n", Reason::BadRequest);
    if !matches!(error, UpgradeError::NoUpgrade | UpgradeError::Version) {
        return pages::refusal(StatusCode::BAD_REQUEST, text);
    }
    let mut response = pages::refusal(StatusCode::UPGRADE_REQUIRED, text);
    let headers = response.headers_mut();
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade, close"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    headers.insert(header::SEC_WEBSOCKET_VERSION, upgrade::VERSION);
    response
}
