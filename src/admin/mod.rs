//! The admin port. Metrics and health checks are public, and `access` guards the API and the
//! inspector. It runs on the main thread. `docs/reference/admin.md` is the reference.

pub mod access;
mod assets;
mod bans;
mod captures;
pub(crate) mod client;
mod commands;
mod connection;
mod control;
mod download;
mod live_capture;
mod live_encoder;
mod packets;
mod reply;
mod request;
mod rooms;
mod routes;
mod search;
mod server_metrics;
mod servers;
mod sessions;
mod store;
mod view;
mod watch_decoder;

use std::cell::{Cell, RefCell};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::{JoinHandle, spawn_local};

use crate::config::Config;
use crate::metrics::{Metrics, Scrapers};
use crate::model::{Moment, Secret};
use crate::pipeline::SharedState;
use crate::plan::Plan;
use crate::relay::{self, HostRegistry, PendingConnections, Relay, clock};
use crate::transport::bind::{self, Stack};
use assets::{ASSETS, PAGE};
use connection::ConnectionTimer;
pub(crate) use control::{ControlRequest, DEFAULT_UPGRADE_TIMEOUT};
use live_capture::{LiveSettings, MAX_LIVE_CAPTURES};
use reply::{ApiError, ApiResult, Response};
use request::{Object, Query, Request};
use routes::RouteInfo;
pub use search::Search;
pub use sessions::impair_from;
pub(crate) use view::{closed_session, time};

/// How many clients are served at once.
const MAX_CLIENTS: usize = 64;
/// Prometheus sends this header with every scrape, and a person with `curl` does not.
const SCRAPE_HEADER: &str = "x-prometheus-scrape-timeout-seconds";

pub struct Admin {
    address: SocketAddr,
    shared: Arc<SharedState>,
    requests: mpsc::Sender<ControlRequest>,
    /// `None` once the port has been handed over.
    listener: RefCell<Option<(Rc<TcpListener>, JoinHandle<()>)>>,
    ready: Cell<bool>,
    applied: RefCell<AppliedConfig>,
    watches: packets::Watches,
    downloads: Arc<Semaphore>,
    live_captures: Arc<Semaphore>,
    live_settings: watch::Sender<LiveSettings>,
    /// Has one permit, so that commands run one at a time.
    command_turn: Arc<Semaphore>,
    scrapers: RefCell<Scrapers>,
}

#[derive(Default)]
struct AppliedConfig {
    token: Option<Secret>,
    routes: Vec<Rc<RouteInfo>>,
    hosts: Arc<HostRegistry>,
}

impl Admin {
    /// Serves on the calling thread's runtime, which must not run before the first
    /// [`reconfigure`](Self::reconfigure). `/readyz` fails until [`set_ready`](Self::set_ready).
    pub(crate) fn start(
        socket: std::net::TcpListener,
        shared: Arc<SharedState>,
        requests: mpsc::Sender<ControlRequest>,
    ) -> io::Result<Rc<Self>> {
        let (address, socket) = (socket.local_addr()?, Rc::new(TcpListener::from_std(socket)?));
        let downloads = Arc::new(Semaphore::new(download::MAX_DOWNLOADS));
        let command_turn = Arc::new(Semaphore::new(1));
        let (listener, ready, applied, watches) = Default::default();
        let admin = Self {
            address,
            shared,
            requests,
            listener,
            ready,
            applied,
            watches,
            downloads,
            live_captures: Arc::new(Semaphore::new(MAX_LIVE_CAPTURES)),
            live_settings: watch::Sender::default(),
            command_turn,
            scrapers: Scrapers::new(clock::now()).into(),
        };
        let admin = Rc::new(admin);
        let (server, pending) = (admin.clone(), PendingConnections::new(MAX_CLIENTS));
        let serve = move |stream, _, _| {
            spawn_local(connection::serve(server.clone(), stream, pending.clone()));
        };
        admin
            .listener
            .replace(Some((socket.clone(), spawn_local(relay::accept_each(socket, serve)))));
        Ok(admin)
    }

    pub fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
        let stack = if address.is_ipv6() { Stack::Dual } else { Stack::Single };
        bind::tcp(address, stack).map(|(_, socket)| socket)
    }

    pub fn duplicate_listener(&self) -> io::Result<Option<OwnedFd>> {
        self.listener
            .borrow()
            .as_ref()
            .map(|(socket, _)| socket.as_fd().try_clone_to_owned())
            .transpose()
    }

    /// Requests that have come are still answered, but live captures end.
    pub async fn close_port(&self) {
        self.live_settings.send_modify(|settings| settings.routes.clear());
        let Some((_, task)) = self.listener.take() else { return };
        task.abort();
        let _ = task.await;
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.set(ready);
    }

    /// Switches to a newly applied config.
    pub fn reconfigure(&self, config: &Config, plan: &Plan, relay: &Relay) {
        let (token, hosts) = (config.admin_token.clone(), relay.hosts().clone());
        let routes = RouteInfo::list_from(config, plan, relay.ports());
        self.live_settings
            .send_replace(LiveSettings { token: token.clone(), routes: plan.routes.clone() });
        self.applied.replace(AppliedConfig { token, routes, hosts });
    }

    async fn answer(
        &self,
        request: Request,
        peer: IpAddr,
        timer: Rc<ConnectionTimer>,
    ) -> ApiResult {
        if let Some(response) = self.public_page(&request, peer) {
            return request::expect_get(&request).map(|()| response);
        }
        let admitted = access::check(self.applied.borrow().token.as_ref(), peer, &request);
        match (request.uri().path(), admitted) {
            ("/", Ok(())) => request::expect_get(&request).map(|()| reply::page(&PAGE)),
            // The page asks for the token.
            ("/", Err(error)) if error.status == StatusCode::UNAUTHORIZED => {
                Ok(error.with_body_of(reply::page(&PAGE)))
            }
            (_, Ok(())) => self.api(request, timer).await,
            (_, Err(error)) => Err(error),
        }
    }

    fn public_page(&self, request: &Request, peer: IpAddr) -> Option<Response> {
        let path = request.uri().path();
        let text = |status, body| reply::full(status, "text/plain; charset=utf-8", body);
        Some(match path {
            "/metrics" => {
                self.with_servers(|servers| server_metrics::export(&self.shared.metrics, &servers));
                let mut page = self.shared.metrics.render();
                if request.method() == "GET" && request.headers().contains_key(SCRAPE_HEADER) {
                    page = self.scrapers.borrow_mut().zero_new_counters(peer, page, clock::now());
                }
                reply::full(StatusCode::OK, Metrics::CONTENT_TYPE, page)
            }
            "/healthz" => text(StatusCode::OK, "ok\n"),
            "/readyz" if self.ready.get() => text(StatusCode::OK, "ready\n"),
            "/readyz" => text(StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
            _ => reply::page(ASSETS.iter().find(|asset| asset.path == path)?),
        })
    }

    async fn api(&self, request: Request, timer: Rc<ConnectionTimer>) -> ApiResult {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let path = uri.path().strip_prefix("/api/v1/").unwrap_or_default();
        let query = uri.query().unwrap_or_default();
        let method = if method == "HEAD" { "GET" } else { method.as_str() };
        let path: Vec<_> = path.split('/').collect();
        let Some(methods) = methods_of(&path) else {
            return Err(ApiError::not_found("no such path; try /, /api/v1/sessions or /metrics"));
        };
        if !methods.split(", ").any(|it| it == method) {
            return Err(ApiError::method(methods));
        }
        // The endpoints that take a query validate it themselves.
        let takes_query = matches!(
            (method, &*path),
            (
                "GET",
                ["live-capture" | "rooms" | "servers" | "sessions" | "store"]
                    | ["sessions", _]
                    | ["sessions", _, "packets"]
            ) | ("GET" | "DELETE", ["bans"])
        );
        if !takes_query {
            Query::new(query, &[])?;
        }
        let body = match (method, &*path) {
            ("PUT", ["servers", ..]) => request::optional_json(request).await?,
            ("PUT", _) | ("POST", ["bans"]) => request::json(request).await?,
            ("POST", ["routes" | "upgrade", ..]) => request::optional_json(request).await?,
            _ => request::expect_no_body(request).await.map(|()| Object::new())?,
        };
        match (method, &*path) {
            ("GET", ["routes"]) => self.list_routes(),
            ("POST", ["routes", route, "commands", name]) => {
                self.run_command(route, name, &body).await
            }
            ("GET", ["games"]) => self.list_games(),
            ("GET", ["rooms"]) => self.list_rooms(query),
            ("GET", ["servers"]) => self.list_servers(query),
            (_, ["servers", server, "drain"]) => {
                request::expect_keys(body.keys(), &[])?;
                self.drain_server(server, method == "PUT")
            }
            ("GET", ["sessions"]) => self.list_sessions(query),
            ("GET", ["sessions", id]) => self.show_session(id, query),
            ("DELETE", ["sessions", id]) => self.kick(id).await,
            ("PUT", ["sessions", id, "impair"]) => self.impair(id, Some(body)).await,
            ("DELETE", ["sessions", id, "impair"]) => self.impair(id, None).await,
            ("GET", ["sessions", id, "packets"]) => self.list_packets(id, query).await,
            ("POST", ["sessions", id, "capture"]) => self.trigger_capture(id).await,
            ("GET", ["sessions", id, "capture"]) => self.download_session(id, timer).await,
            ("GET", ["captures"]) => self.list_captures().await,
            ("GET", ["captures", id]) => self.download_capture(id, timer).await,
            ("GET", ["live-capture"]) => self.capture_live(query, timer),
            ("GET", ["bans"]) => self.list_bans(query),
            ("DELETE", ["bans"]) => self.unban_by_name(query),
            ("POST", ["bans"]) => self.ban(body),
            ("DELETE", ["bans", address @ ..]) => self.unban(&address.join("/")),
            ("GET", ["store"]) => self.list_keys(query),
            ("GET", ["store", key @ ..]) => self.get_key(&key.join("/")),
            ("PUT", ["store", key @ ..]) => self.set_key(&key.join("/"), &body),
            ("DELETE", ["store", key @ ..]) => self.delete_key(&key.join("/")),
            ("POST", ["reload"]) => self.reload().await,
            ("POST", ["upgrade"]) => self.upgrade(&body, &timer).await,
            _ => Err(ApiError::method(methods)),
        }
    }

    fn list_games(&self) -> ApiResult {
        let games: Vec<_> = self.applied.borrow().hosts.all().iter().map(|it| it.game()).collect();
        reply::ok(&serde_json::json!({ "games": games }))
    }

    /// Converts to Unix time.
    fn date(&self, moment: Moment) -> Duration {
        self.shared.store.calendar.unix(moment)
    }
}

/// Returns `None` if the API has no such path.
fn methods_of(path: &[&str]) -> Option<&'static str> {
    Some(match path {
        ["routes" | "games" | "rooms" | "servers" | "sessions" | "captures" | "store"]
        | ["captures", _]
        | ["live-capture"]
        | ["sessions", _, "packets"] => "GET, HEAD",
        ["sessions", _] => "GET, HEAD, DELETE",
        ["sessions", _, "impair"] | ["servers", _, "drain"] => "PUT, DELETE",
        ["sessions", _, "capture"] => "GET, HEAD, POST",
        ["bans"] => "GET, HEAD, POST, DELETE",
        ["bans", ..] => "DELETE",
        ["store", ..] => "GET, HEAD, PUT, DELETE",
        ["reload" | "upgrade"] | ["routes", _, "commands", _] => "POST",
        _ => return None,
    })
}
