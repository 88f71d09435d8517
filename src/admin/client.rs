//! A client for a running proxy's admin port.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Method, Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::model::Secret;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// Enough for a full table of bans.
const MAX_BODY: usize = 32 << 20;

type BoxError = Box<dyn Error + Send + Sync>;

pub struct AdminClient {
    pub address: SocketAddr,
    token: Option<Secret>,
}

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
        let (address, answer) =
            (self.address, serde_json::from_slice(&body).unwrap_or(Value::Null));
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
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, self.exchange(method, path, body)).await;
        let answer = answer.unwrap_or_else(|late| Err(late.into()));
        answer
            .map_err(|cause| format!("no answer from a proxy at http://{}: {cause}", self.address))
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<(StatusCode, Bytes), BoxError> {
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
        let response = sender.send_request(request.body(body)?).await?;
        let (head, body) = response.into_parts();
        Ok((head.status, Limited::new(body, MAX_BODY).collect().await?.to_bytes()))
    }
}

/// The address at which this host reaches a listener, which may be on a wildcard.
pub fn reachable(listener: SocketAddr) -> SocketAddr {
    let loopback = (Ipv4Addr::LOCALHOST, listener.port()).into();
    if listener.ip().is_unspecified() { loopback } else { listener }
}
