//! The HTTP exchange that opens a WebSocket (RFC 6455, section 4), from either end.

use bytes::Bytes;
use http_body_util::{Empty, Full};
use hyper::client::conn::http1::{Builder, Parts};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::Stream;
use super::upstream_request::{UpstreamRequest, UpstreamResponse};

/// The most bytes in a request's or response's head.
pub const MAX_HEAD: usize = 16 << 10;
pub const VERSION: HeaderValue = HeaderValue::from_static("13");

/// A well-formed request for a WebSocket.
pub struct UpgradeRequest {
    key: HeaderValue,
    pub subprotocols: Vec<String>,
}

/// Why a request is not a valid WebSocket upgrade.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UpgradeError {
    #[error("the request is not a WebSocket upgrade")]
    NoUpgrade,
    #[error("a WebSocket upgrade has to be a GET in HTTP/1.1")]
    RequestLine,
    #[error("the request needs one `Host`")]
    Host,
    #[error("the request needs one `Sec-WebSocket-Version`, which is 13")]
    Version,
    #[error("the request needs one `Sec-WebSocket-Key`, which is 16 bytes in base64")]
    Key,
}

impl UpgradeRequest {
    pub fn of<B>(request: &Request<B>) -> Result<Self, UpgradeError> {
        let headers = request.headers();
        if !is_upgrade(headers) {
            return Err(UpgradeError::NoUpgrade);
        }
        if request.method() != Method::GET || request.version() != Version::HTTP_11 {
            return Err(UpgradeError::RequestLine);
        }
        only(headers, header::HOST).ok_or(UpgradeError::Host)?;
        if only(headers, header::SEC_WEBSOCKET_VERSION) != Some(&VERSION) {
            return Err(UpgradeError::Version);
        }
        let key = only(headers, header::SEC_WEBSOCKET_KEY).filter(|key| is_nonce(key));
        Ok(Self {
            key: key.ok_or(UpgradeError::Key)?.clone(),
            subprotocols: list(headers, header::SEC_WEBSOCKET_PROTOCOL).map(String::from).collect(),
        })
    }

    /// Builds the 101 response. A browser that offered subprotocols fails unless one is echoed. The
    /// first choice is the one that the upstream server `chose`, then Emscripten's `binary`, then
    /// the first offered.
    pub fn accept(&self, chose: Option<&str>) -> Response<Full<Bytes>> {
        let offered = |name: &&str| self.subprotocols.iter().any(|offer| offer == name);
        let first = self.subprotocols.first().map(String::as_str);
        let mut response = Response::builder()
            .status(StatusCode::SWITCHING_PROTOCOLS)
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(self.key.as_bytes()));
        if let Some(name) = [chose, Some("binary"), first].into_iter().flatten().find(offered) {
            response = response.header(header::SEC_WEBSOCKET_PROTOCOL, name);
        }
        response.body(Full::default()).expect("the values came out of headers")
    }
}

/// Asks a server for a WebSocket. Unlike a browser, this lets it ignore the subprotocols.
/// The connection comes back only if the server has accepted.
pub async fn request(
    stream: Stream,
    authority: &str,
    target: &str,
    forwarded: &UpstreamRequest,
) -> Option<(UpstreamResponse, Option<Parts<TokioIo<Stream>>>)> {
    let (key, subprotocols) = (generate_key(), &forwarded.subprotocols);
    let mut request = Request::get(target)
        .header(header::HOST, authority)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_VERSION, VERSION)
        .header(header::SEC_WEBSOCKET_KEY, &key);
    if !subprotocols.is_empty() {
        request = request.header(header::SEC_WEBSOCKET_PROTOCOL, subprotocols.join(", "));
    }
    let mut request = request.body(Empty::<Bytes>::new()).ok()?;
    request.headers_mut().extend(forwarded.headers.clone());

    let mut http = Builder::new();
    http.max_buf_size(MAX_HEAD).title_case_headers(true);
    let (mut sender, connection) = http.handshake(TokioIo::new(stream)).await.ok()?;
    let answer = async {
        let response = sender.send_request(request).await.map_err(|_| None)?.map(drop);
        if is_accepted(&response, &key, subprotocols) { Ok(response) } else { Err(Some(response)) }
    };
    // A connection error also fails `answer`, unless the response has already arrived whole.
    let connection = async { Ok(connection.without_shutdown().await.ok()) };
    match tokio::try_join!(answer, connection) {
        Ok((response, parts)) => Some((response, parts)),
        Err(refusal) => Some((refusal?, None)),
    }
}

/// Whether the server accepted, with no extension and no subprotocol that was not offered.
fn is_accepted(response: &UpstreamResponse, key: &str, offered: &[String]) -> bool {
    let (headers, expected) = (response.headers(), derive_accept_key(key.as_bytes()));
    let mut chosen = list(headers, header::SEC_WEBSOCKET_PROTOCOL);
    response.status() == StatusCode::SWITCHING_PROTOCOLS
        && is_upgrade(headers)
        && only(headers, header::SEC_WEBSOCKET_ACCEPT).is_some_and(|found| *found == expected)
        && list(headers, header::SEC_WEBSOCKET_EXTENSIONS).next().is_none()
        && chosen.next().is_none_or(|name| offered.iter().any(|offer| offer == name))
        && chosen.next().is_none()
}

/// 16 bytes in base64. A decoder would also insist that the spare bits be zero, and the RFC does not.
fn is_nonce(key: &HeaderValue) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    key.as_bytes().strip_suffix(b"==").is_some_and(|it| it.len() == 22 && it.iter().all(is_digit))
}

fn is_upgrade(headers: &HeaderMap) -> bool {
    let has = |name, word| list(headers, name).any(|item| item.eq_ignore_ascii_case(word));
    has(header::CONNECTION, "upgrade") && has(header::UPGRADE, "websocket")
}

/// Returns a header's value, unless the header is missing or repeated.
fn only(headers: &HeaderMap, name: HeaderName) -> Option<&HeaderValue> {
    let mut lines = headers.get_all(name).into_iter();
    lines.next().filter(|_| lines.next().is_none())
}

/// The items of a comma-separated header, over all its lines.
pub fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(extra: &[(&str, &str)]) -> Result<UpgradeRequest, UpgradeError> {
        let mut request = Request::get("/")
            .header("Host", "game")
            .header("Connection", "keep-alive, Upgrade")
            .header("Upgrade", "WebSocket")
            .header("Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ==");
        for (name, value) in extra {
            request = request.header(*name, *value);
        }
        UpgradeRequest::of(&request.body(()).unwrap())
    }

    fn echoed(offered: &str, chose: Option<&str>) -> Option<HeaderValue> {
        let offer = offer(&[("Sec-WebSocket-Version", "13"), ("Sec-WebSocket-Protocol", offered)]);
        offer.unwrap().accept(chose).headers().get("Sec-WebSocket-Protocol").cloned()
    }

    #[test]
    fn answers_the_key_as_the_rfc_does() {
        let response = offer(&[("Sec-WebSocket-Version", "13")]).unwrap().accept(None);
        assert_eq!(response.headers()["Sec-WebSocket-Accept"], "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
    }

    #[test]
    fn other_versions_are_no_offer() {
        assert_eq!(offer(&[]).err(), Some(UpgradeError::Version));
        assert_eq!(offer(&[("Sec-WebSocket-Version", "8")]).err(), Some(UpgradeError::Version));
    }

    #[test]
    fn echoes_only_what_was_offered() {
        assert_eq!(echoed("tok.abc, binary", None).unwrap(), "binary");
        assert_eq!(echoed("a, b", None).unwrap(), "a");
        assert_eq!(echoed("binary, b", Some("b")).unwrap(), "b");
        assert_eq!(echoed("a", Some("b")).unwrap(), "a");
        assert_eq!(echoed("", Some("b")), None);
    }
}
