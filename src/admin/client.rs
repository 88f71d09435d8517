//! A client for a running proxy's admin port.

use std::error::Error;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::model::Secret;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// A command or a reload may take a while. The proxy itself hangs up after 10 seconds.
const POST_TIMEOUT: Duration = Duration::from_secs(12);
/// How long a download may make no progress. The proxy may have many files to search.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Enough for a full table of bans.
const MAX_BODY: usize = 128 << 20;

type BoxError = Box<dyn Error + Send + Sync>;

pub struct AdminClient {
    pub address: SocketAddr,
    token: Option<Secret>,
}

/// The body of a response that is a capture.
pub struct PcapngBody(Incoming);

impl AdminClient {
    /// `address` is the one that the proxy listens on, which may be a wildcard.
    pub fn new(address: SocketAddr, token: Option<Secret>) -> Self {
        Self { address: reachable(address), token }
    }

    pub async fn get(&self, path: &str) -> Result<Value, String> {
        self.call(Method::GET, path, None).await
    }

    /// Calls the API at `path`, relative to `/api/v1/`. Returns null for a response with no body.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Value, String> {
        let (status, body) = self.send(method, &format!("/api/v1/{path}"), body).await?;
        self.interpret(status, &body)
    }

    /// As [`call`](Self::call), for a POST that may take as long as `limit`.
    pub async fn post_within(
        &self,
        limit: Duration,
        path: &str,
        body: Value,
    ) -> Result<Value, String> {
        let path = format!("/api/v1/{path}");
        let exchange =
            async { read_whole(self.request(Method::POST, &path, Some(body)).await?).await };
        let (status, body) = self.within(limit, exchange).await?;
        self.interpret(status, &body)
    }

    /// Writes the file at `path`, relative to `/api/v1/`, to `out`. Returns its size.
    pub async fn download(&self, path: &str, out: &mut impl Write) -> Result<u64, String> {
        let (mut body, mut size) = (self.open_pcapng(path).await?, 0);
        let broken = |cause| format!("the download broke off: {cause}");
        while let Some(chunk) = body.next().await.map_err(broken)? {
            let written = out.write_all(&chunk).and_then(|()| out.flush());
            written.map_err(|error| format!("cannot write the download: {error}"))?;
            size += chunk.len() as u64;
        }
        Ok(size)
    }

    pub async fn open_pcapng(&self, path: &str) -> Result<PcapngBody, String> {
        let path = format!("/api/v1/{path}");
        let response = self.within(STALL_TIMEOUT, self.request(Method::GET, &path, None)).await?;
        let kind = response.headers().get(header::CONTENT_TYPE);
        if kind.is_none_or(|kind| kind != "application/x-pcapng") {
            let (status, body) = self.within(REQUEST_TIMEOUT, read_whole(response)).await?;
            self.interpret(status, &body)?;
            return Err(self.unexpected_response(status));
        }
        Ok(PcapngBody(response.into_body()))
    }

    fn interpret(&self, status: StatusCode, body: &[u8]) -> Result<Value, String> {
        let (address, answer) = (self.address, serde_json::from_slice(body).unwrap_or(Value::Null));
        match (status, answer["error"].as_str()) {
            (StatusCode::NO_CONTENT, _) => Ok(Value::Null),
            (_, None) if status.is_success() && answer.is_object() => Ok(answer),
            (_, None) => Err(self.unexpected_response(status)),
            (StatusCode::UNAUTHORIZED, _) if self.token.is_some() => {
                Err(format!("the token is not the `admin.token` of the proxy at {address}"))
            }
            (StatusCode::UNAUTHORIZED, _) => Err(format!(
                "the proxy at {address} wants its `admin.token`; set TOLLBRIDGE_ADMIN_TOKEN or give --token"
            )),
            (_, Some(why)) => Err(why.into()),
        }
    }

    /// The error message for a response that no proxy would send.
    pub fn unexpected_response(&self, status: StatusCode) -> String {
        format!("{} is no proxy's admin port: it answered {status}", self.address)
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<(StatusCode, Bytes), String> {
        let limit = if method == Method::POST { POST_TIMEOUT } else { REQUEST_TIMEOUT };
        self.within(limit, async { read_whole(self.request(method, path, body).await?).await })
            .await
    }

    async fn within<T>(
        &self,
        limit: Duration,
        exchange: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, String> {
        let answer = timeout(limit, exchange).await.unwrap_or_else(|late| Err(late.into()));
        answer
            .map_err(|cause| format!("no answer from a proxy at http://{}: {cause}", self.address))
    }

    async fn request(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Response<Incoming>, BoxError> {
        let stream = TokioIo::new(TcpStream::connect(self.address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let mut request = (Request::builder().method(method).uri(path))
            .header(header::HOST, self.address.to_string())
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(Secret(token)) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let body = Full::<Bytes>::from(body.map(|json| json.to_string()).unwrap_or_default());
        Ok(sender.send_request(request.body(body)?).await?)
    }
}

impl PcapngBody {
    /// Returns `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, BoxError> {
        let frame = timeout(STALL_TIMEOUT, self.0.frame()).await?.transpose()?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

async fn read_whole(response: Response<Incoming>) -> Result<(StatusCode, Bytes), BoxError> {
    let (head, body) = response.into_parts();
    Ok((head.status, Limited::new(body, MAX_BODY).collect().await?.to_bytes()))
}

/// The address at which this host reaches a listener, which may be on a wildcard.
pub fn reachable(listener: SocketAddr) -> SocketAddr {
    let loopback = (Ipv4Addr::LOCALHOST, listener.port()).into();
    if listener.ip().is_unspecified() { loopback } else { listener }
}
