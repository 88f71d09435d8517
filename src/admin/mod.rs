//! The admin port: metrics and health.

pub mod client;

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

use crate::metrics::Metrics;
use crate::model::Transport;
use crate::relay::{self, Lobby};
use crate::transport::bind::{self, Listening, Stack};
use crate::transport::upgrade::MAX_HEAD;

/// How many clients are served at once, and for how long each.
const CLIENTS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Admin {
    address: SocketAddr,
    metrics: Arc<Metrics>,
    ready: Cell<bool>,
}

impl Admin {
    /// Serves on the calling thread's runtime, and is not ready until it is told so.
    pub fn start(address: SocketAddr, metrics: Arc<Metrics>) -> io::Result<Rc<Self>> {
        let stack = if address.is_ipv6() { Stack::Dual } else { Stack::Single };
        let (address, mut sockets) = bind::group(Transport::Tcp, address, stack, 1)?;
        let Some(Listening::Stream(socket)) = sockets.pop() else {
            unreachable!("we asked for TCP")
        };
        let admin = Rc::new(Self { address, metrics, ready: Cell::new(false) });
        let (server, lobby) = (admin.clone(), Lobby::new(CLIENTS));
        tokio::task::spawn_local(relay::accept_each(
            TcpListener::from_std(socket)?,
            move |stream, _, _| {
                tokio::task::spawn_local(server.clone().serve(stream, lobby.clone()));
            },
        ));
        Ok(admin)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.set(ready);
    }

    async fn serve(self: Rc<Self>, stream: TcpStream, lobby: Rc<Lobby>) {
        let (_place, overdue) = lobby.enter(Some(PATIENCE));
        let service =
            service_fn(|request| std::future::ready(Ok::<_, Infallible>(self.answer(&request))));
        let mut http = http1::Builder::new();
        http.max_buf_size(MAX_HEAD).half_close(true);
        tokio::select! {
            _ = http.serve_connection(TokioIo::new(stream), service) => {}
            () = overdue => {}
        }
    }

    fn answer<B>(&self, request: &Request<B>) -> Response<Full<Bytes>> {
        let text = |status, body: &'static str| {
            relay::last_response(status, "text/plain; charset=utf-8", body.into())
        };
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD\n");
        }
        match request.uri().path() {
            "/metrics" => relay::last_response(
                StatusCode::OK,
                Metrics::CONTENT_TYPE,
                self.metrics.render().into(),
            ),
            "/healthz" => text(StatusCode::OK, "ok\n"),
            "/readyz" if self.ready.get() => text(StatusCode::OK, "ready\n"),
            "/readyz" => text(StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
            _ => text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"),
        }
    }
}
