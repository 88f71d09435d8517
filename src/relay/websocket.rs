//! Answers the requests on a WebSocket port. A client is refused before the upgrade, because a
//! browser backs off from an HTTP error, but reconnects at once to a socket that was closed. A mux
//! is the exception: a page cannot read an HTTP error, so it is refused with `BYE`.

use std::cell::Cell;

use std::pin::pin;

use bytes::{Bytes, BytesMut};
use futures_util::future::Either;
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue, SEC_WEBSOCKET_PROTOCOL};
use tokio::net::TcpStream;

use super::accepted::Accepted;
use super::handover::WorkerHandover;
use super::handshake::Handshake;
use super::http1::{self, Http1Connection};
use super::pending_connections::Activity;

use super::pages::{self, DownloadRequest, Resource, Response};
use super::{PendingSlot, clock, front};
use crate::model::{Reason, Request, Transport};
use crate::plan::RouteBinding;
use crate::transport::AckWatch;
use crate::transport::upgrade::{self, UpgradeError, UpgradeRequest};
use crate::transport::upstream_request::end_to_end;
use crate::transport::ws::{Role, WsLink};

/// What becomes of the connection after a request.
enum Outcome {
    Upgrade(Accepted, Option<AckWatch>),
    Download(DownloadRequest),
    Close,
}

/// A connection, while its requests are HTTP.
struct Client {
    handshake: Handshake,
    pending_slot: PendingSlot,
    is_secure: bool,
}

pub async fn serve(handshake: Handshake, socket: TcpStream) {
    let (slot, (pending_slot, expired)) = (handshake.slot.clone(), handshake.slot.enter());
    let mut expired = pin!(Either::Left(expired));
    let Some(stream) = handshake.accept_tls(socket, &mut expired).await else { return };
    let mut client = Client { handshake, pending_slot, is_secure: stream.is_secure() };
    let mut connection = Http1Connection { stream, unread: BytesMut::new() };

    while let Some(outcome) = clock::until(&mut expired, client.exchange(&mut connection)).await {
        let download = match outcome {
            Outcome::Upgrade(accepted, ack) => {
                let Http1Connection { stream, unread } = connection;
                let link = WsLink::new(stream, &unread, Role::Server, accepted.largest_packet());
                let (link, timeout) = (Box::new(link.await), slot.get().handshake_timeout);
                return accepted.start_after_ack(ack, link, timeout).await;
            }
            Outcome::Download(download) => download,
            Outcome::Close => return connection.close(),
        };
        let queued = slot.downloads.submit(download, connection);
        let Some(sent) = clock::until(&mut expired, queued).await else { break };
        client.pending_slot.leave();
        let Some(kept_alive) = sent.await else { return };
        connection = kept_alive;

        // A client that sends no further request has done nothing wrong, so it is not reported.
        let (idle_slot, idle) = slot.pending.enter_as(Activity::Idle, slot.get().handshake_timeout);
        client.pending_slot = idle_slot;
        expired.set(Either::Right(idle));
        let has_request = clock::until(&mut expired, connection.has_request()).await == Some(true);
        // After an upgrade, the client has to ask the new process.
        if !has_request || WorkerHandover::current().is_some() {
            return connection.close();
        }
        client.pending_slot.renew();
        client.handshake.client.set(client.handshake.peer);
    }
    client.handshake.refuse(Reason::HandshakeTimeout, None);
}

impl Client {
    /// Reads a request, and responds to it unless it is for a download.
    async fn exchange(&self, connection: &mut Http1Connection) -> Outcome {
        let Some(head) = &connection.read_head().await else { return Outcome::Close };
        let (outcome, mut output) = (&Cell::new(Outcome::Close), Vec::new());
        let handler = |request| async move {
            let response = Box::pin(self.answer(request, head, outcome)).await;
            response.ok_or("the download thread responds")
        };
        if http1::respond(head, &mut output, handler).await.is_err_and(|error| error.is_parse()) {
            self.handshake.refuse(Reason::BadRequest, None);
        }
        let accepted = match outcome.replace(Outcome::Close) {
            Outcome::Upgrade(accepted, _) => Some(accepted),
            Outcome::Close => None,
            download => return download,
        };
        let has_ticket = accepted.as_ref().is_some_and(Accepted::has_single_use_ticket);
        let before = has_ticket.then(|| connection.delivery());
        // The client may have no pending slot any more, so only this timeout stops one that does
        // not read.
        let timeout = self.handshake.slot.get().handshake_timeout;
        let is_sent = before.is_none_or(|it| !it.has_left)
            && matches!(clock::within(timeout, connection.send(&output)).await, Some(Ok(())));
        match accepted {
            Some(accepted) if is_sent => {
                return Outcome::Upgrade(accepted, before.map(AckWatch::new));
            }
            Some(accepted) => accepted.abandon(),
            None => {}
        }
        Outcome::Close
    }

    /// Returns the response, unless the request is for a download. Sets `outcome` unless the
    /// request is refused.
    async fn answer(
        &self,
        request: hyper::Request<Incoming>,
        head: &Bytes,
        outcome: &Cell<Outcome>,
    ) -> Option<Response> {
        let Self { handshake, pending_slot, is_secure } = self;
        let (state, path) = (handshake.slot.get(), request.uri().path());
        let refuse = |reason| Some(refusal(&handshake.refuse(reason, Some(path))));
        // Since this client connected, a reload may have closed the port or changed its scheme.
        let is_open = |binding: &&RouteBinding| state.accepts(binding, Transport::Ws, *is_secure);
        let binding = state.port.binding_for(path).filter(is_open);
        let route = binding.map_or(state.first_route(), |binding| state.route(binding));
        handshake.client.set(front::client_behind(route, handshake.peer, request.headers()));
        let (rules, client) = (&route.plan.rules, handshake.client.get().ip());
        let Some(binding) = binding else { return refuse(Reason::NoRoute) };
        let offer = match UpgradeRequest::of(&request) {
            Ok(offer) => offer,
            Err(_) if !rules.admits_address(client) => return refuse(Reason::ClientDenied),
            Err(error) => {
                let rest = &path[binding.listener.path.len()..];
                if error == UpgradeError::NoUpgrade
                    && let Some(resource) = Resource::find(route, request.method(), rest)
                {
                    // Chromium stops reading a large file until its page asks for the bytes, which
                    // may be minutes later. So this is the longest of the route's timeouts.
                    let (head, timeout) = (head.clone(), rules.limits.idle(Transport::Tcp));
                    let client = (!rules.is_shared(client)).then_some(client);
                    outcome.set(Outcome::Download(DownloadRequest {
                        head,
                        resource,
                        client,
                        timeout,
                    }));
                    return None;
                }
                handshake.refuse(Reason::BadRequest, Some(path));
                return Some(upgrade_error_response(&error));
            }
        };

        let target = request.uri().path_and_query().map_or(path, |target| target.as_str());
        let headers = request.headers().iter();
        let headers =
            headers.map(|(name, value)| (name, String::from_utf8_lossy(value.as_bytes())));
        let mut request = Request::new(target, headers);
        request.is_from_trusted_proxy = rules.addresses.trusts(handshake.peer.ip());
        let mut upstream = None;
        let admitted =
            handshake.admit((&state, binding), request, pending_slot, &mut upstream).await;
        let headers = upstream.as_ref().map(|it| it.headers());
        let mut response = match admitted {
            Ok(accepted) => {
                outcome.set(Outcome::Upgrade(accepted, None));
                offer
                    .accept(headers.and_then(|it| upgrade::list(it, SEC_WEBSOCKET_PROTOCOL).next()))
            }
            Err(reason) => {
                let mut response = refusal(&reason);
                upstream.iter().for_each(|it| *response.status_mut() = it.status());
                response
            }
        };
        response
            .headers_mut()
            .extend(HeaderMap::from_iter(headers.into_iter().flat_map(end_to_end)));
        Some(response)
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
        _ if reason.is_unreachable() => StatusCode::SERVICE_UNAVAILABLE,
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
