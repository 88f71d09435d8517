//! Makes the scripts' requests on a thread of its own, so that no worker waits for a name look-up or
//! spends time on a TLS handshake. Each request has its own connection, and no redirect is followed.

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, HOST, HeaderValue, USER_AGENT};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tracing::warn;

use super::{
    HttpError, HttpRequest, HttpResult, HttpService, MAX_RESPONSE_BODY, MAX_RESPONSE_HEAD,
    RequestClass,
};
use crate::metrics::Metrics;
use crate::model::{Moment, Throttle};
use crate::net::{Dns, Freshness};

/// For one class of one origin: how many requests have a connection, and how many are under way in
/// all. The rest wait for a connection, and that counts toward their timeouts.
const MAX_CONNECTIONS: usize = 32;
const MAX_REQUESTS: usize = 256;
/// Over all three classes.
pub const CONNECTIONS_PER_ORIGIN: usize = 3 * MAX_CONNECTIONS;
const AGENT: &str = concat!("tollbridge/", env!("CARGO_PKG_VERSION"));

type BoxError = Box<dyn Error + Send + Sync>;
/// An origin, and one class of its requests.
type QueueKey = (Arc<str>, RequestClass);

pub struct HttpClient {
    runtime: Handle,
    /// Dropping it ends the thread.
    _stop: oneshot::Sender<()>,
    queues: Mutex<HashMap<QueueKey, Arc<RequestQueue>>>,
    metrics: Arc<Metrics>,
    clock: fn() -> Moment,
}

struct RequestQueue {
    origin: Arc<str>,
    requests: Arc<Semaphore>,
    connections: Semaphore,
    dns: Dns,
    warnings: Throttle,
    metrics: Arc<Metrics>,
}

impl HttpClient {
    pub fn new(metrics: Arc<Metrics>, clock: fn() -> Moment) -> io::Result<Arc<Self>> {
        let (runtime, (_stop, stopped)) =
            (Builder::new_current_thread().enable_all().build()?, oneshot::channel());
        let handle = runtime.handle().clone();
        std::thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(stopped))?;
        Ok(Arc::new(Self { runtime: handle, _stop, queues: Mutex::default(), metrics, clock }))
    }

    /// Waits until every request has ended, as the proxy stops.
    pub async fn flush(&self, longest: Duration) {
        let queues: Vec<_> = self.queues.lock().values().cloned().collect();
        let ended = async {
            for queue in &queues {
                let _ = queue.requests.acquire_many(MAX_REQUESTS as u32).await;
            }
        };
        if timeout(longest, ended).await.is_err() {
            warn!("gave up waiting for the scripts' last HTTP requests");
        }
    }

    fn queue(&self, request: &HttpRequest) -> Arc<RequestQueue> {
        let new = || RequestQueue {
            origin: request.origin.clone(),
            requests: Arc::new(Semaphore::new(MAX_REQUESTS)),
            connections: Semaphore::new(MAX_CONNECTIONS),
            dns: Dns::default(),
            warnings: Throttle::for_warnings(),
            metrics: self.metrics.clone(),
        };
        let key = (request.origin.clone(), request.class);
        self.queues.lock().entry(key).or_insert_with(|| Arc::new(new())).clone()
    }
}

impl HttpService for HttpClient {
    fn start(&self, request: HttpRequest) -> Result<oneshot::Receiver<HttpResult>, HttpError> {
        let (queue, clock, class) = (self.queue(&request), self.clock, request.class);
        let Ok(permit) = queue.requests.clone().try_acquire_owned() else {
            queue.report(&Err(HttpError::Busy), class, clock());
            return Err(HttpError::Busy);
        };
        let (reply, response) = oneshot::channel();
        self.runtime.spawn(async move {
            let outcome = queue.run(request).await;
            queue.report(&outcome, class, clock());
            let _ = reply.send(outcome);
            drop(permit);
        });
        Ok(response)
    }
}

impl RequestQueue {
    async fn run(&self, request: HttpRequest) -> HttpResult {
        let limit = request.timeout;
        let attempt = async {
            let _connection = self.connections.acquire().await?;
            fetch(&request.origin, request.tls, request.message, &self.dns).await
        };
        match timeout(limit, attempt).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(HttpError::TooLarge),
            Ok(Err(error)) => Err(HttpError::Failed(error.to_string())),
            Err(_) => Err(HttpError::Timeout(limit)),
        }
    }

    /// Counts a request, and logs it if it has failed. A status counts as a failure only where no
    /// script gets to see it.
    fn report(&self, outcome: &HttpResult, class: RequestClass, now: Moment) {
        let result = match outcome {
            Ok(response) => &format!("{}xx", response.status().as_u16() / 100),
            Err(HttpError::Timeout(_)) => "timeout",
            Err(HttpError::Busy) => "busy",
            Err(_) => "error",
        };
        self.metrics.count_http_request(&self.origin, result);
        let why = match outcome {
            Ok(response) if class != RequestClass::Background || response.status().is_success() => {
                return;
            }
            Ok(response) => format!("the status is {}", response.status()),
            Err(error) => error.to_string(),
        };
        if let Some(suppressed) = self.warnings.admit(now) {
            warn!(origin = &*self.origin, suppressed, "a script's HTTP request failed: {why}");
        }
    }
}

async fn connect(
    host: &str,
    port: u16,
    dns: &Dns,
    freshness: Freshness,
) -> Result<TcpStream, BoxError> {
    let answers = match host.parse() {
        Ok(ip) => vec![ip],
        Err(_) => dns.resolve(host.into(), freshness).await,
    };
    let addresses: Vec<_> = answers.into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
    if addresses.is_empty() {
        return Err("the name has no address".into());
    }
    Ok(TcpStream::connect(&*addresses).await?)
}

/// Makes one request on a connection of its own, with no timeout.
pub async fn fetch(
    origin: &str,
    tls: Option<Arc<ClientConfig>>,
    mut message: Request<Bytes>,
    dns: &Dns,
) -> Result<Response<Bytes>, BoxError> {
    let url = std::mem::take(message.uri_mut());
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = url.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    *message.uri_mut() = format!("{}{query}", url.path()).parse()?;
    let headers = message.headers_mut();
    headers.insert(HOST, origin.rsplit('/').next().unwrap_or_default().parse()?);
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));

    let socket = match connect(host, port, dns, Freshness::WithinTtl).await {
        Ok(socket) => socket,
        Err(_) => connect(host, port, dns, Freshness::Latest).await?,
    };
    socket.set_nodelay(true)?;
    let Some(tls) = tls else { return exchange(socket, message).await };
    let name = ServerName::try_from(host.to_owned())?;
    exchange(TlsConnector::from(tls).connect(name, socket).await?, message).await
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Bytes>,
) -> Result<Response<Bytes>, BoxError> {
    let mut http = http1::Builder::new();
    let (mut sender, connection) =
        http.max_buf_size(MAX_RESPONSE_HEAD).handshake(TokioIo::new(stream)).await?;
    let response = async {
        let (head, body) = sender.send_request(request.map(Full::new)).await?.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BODY).collect().await?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    // The connection is driven in this task, so that a timeout closes it. It may end before the
    // response has been read, and its errors reach the response.
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        response = response => response,
        never = drive => never,
    }
}
