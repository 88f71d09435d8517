//! The request that opens a WebTransport session, and the capsule that closes it.
//!
//! `wtransport` has sessions of its own, but they cannot send that capsule, without which a page
//! learns no code, and they pass each datagram through another task.

use hyper::StatusCode;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::http::uri::PathAndQuery;
use quinn::{Connection, ConnectionError, RecvStream, SendStream, TransportErrorCode};

use super::http3::{self, Headers};
use crate::model::{Reason, Request};
use crate::transport::upstream_request::{UpstreamResponse, parse_header};
use crate::transport::{CloseFrame, LinkError, ReadResult, ReadStatus};

const CLOSE_SESSION: u64 = 0x2843;
/// The most that a WebSocket's close frame holds.
const MAX_REASON: usize = 123;

pub struct WtSession {
    pub quic: Connection,
    pub request: (SendStream, RecvStream),
    /// Our control stream, and the peer's if it has been accepted already.
    pub control: (SendStream, Option<RecvStream>),
}

/// A client's request for a session, which waits for its answer.
pub struct ConnectRequest {
    session: WtSession,
    /// `None` if it is not a valid request for WebTransport.
    pub request: Option<Request>,
}

impl ConnectRequest {
    /// Reads the client's request. The error is `None` if the client only disconnected.
    pub async fn read(quic: Connection) -> Result<Self, Option<Reason>> {
        let control = (http3::send_settings(&quic).await.ok_or(None)?, None);
        let mut request = quic.accept_bi().await.map_err(|_| None)?;
        let error = || quic.close_reason().is_none().then_some(Reason::BadRequest);
        let headers = http3::read_headers(&mut request.1).await.ok_or_else(error)?;
        Ok(Self { session: WtSession { quic, request, control }, request: request_of(&headers) })
    }

    pub async fn accept(mut self, more: &HeaderMap) -> Option<WtSession> {
        let headers = [(":status", "200"), ("sec-webtransport-http3-draft", "draft02")];
        http3::send_headers(&mut self.session.request.0, &with(&headers, more)).await?;
        Some(self.session)
    }

    /// Sends a refusal, and waits until the client has it.
    pub async fn refuse(mut self, status: StatusCode, more: &HeaderMap) {
        let answer = &mut self.session.request.0;
        http3::send_headers(answer, &with(&[(":status", status.as_str())], more)).await;
        let _ = answer.finish();
        let _ = answer.stopped().await;
        self.session.quic.close(http3::NO_ERROR.into(), b"");
    }
}

impl WtSession {
    /// Sends a CONNECT request. Returns the response, with a session unless the server refused.
    pub async fn request(
        quic: Connection,
        authority: &str,
        target: &str,
        more: &HeaderMap,
    ) -> Option<(UpstreamResponse, Option<Self>)> {
        let ours = http3::send_settings(&quic).await?;
        // A client may not ask before it has the server's settings, and the control stream is the
        // first that a server opens.
        let mut theirs = quic.accept_uni().await.ok()?;
        if http3::read_number(&mut theirs).await? == http3::CONTROL_STREAM {
            http3::read_frame(&mut theirs, http3::SETTINGS).await?;
        }
        let mut request = quic.open_bi().await.ok()?;
        let headers = [
            (":method", "CONNECT"),
            (":protocol", "webtransport"),
            (":scheme", "https"),
            (":authority", authority),
            (":path", target),
            ("sec-webtransport-http3-draft02", "1"),
        ];
        http3::send_headers(&mut request.0, &with(&headers, more)).await?;
        let fields = http3::read_headers(&mut request.1).await?;
        let mut response = UpstreamResponse::default();
        *response.status_mut() = fields.get(":status")?.parse().ok()?;
        let headers = fields.iter().filter_map(|(name, value)| parse_header((name, value)));
        response.headers_mut().extend(headers);
        let session = Self { quic, request, control: (ours, Some(theirs)) };
        let session = response.status().is_success().then_some(session);
        Some((response, session))
    }
}

fn with<'a>(fields: &[(&'a str, &'a str)], more: &'a HeaderMap) -> Vec<(&'a str, &'a str)> {
    let text = |(name, value): (&'a HeaderName, &'a HeaderValue)| {
        Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?))
    };
    fields.iter().copied().chain(more.iter().filter_map(text)).collect()
}

/// Returns `None` unless the headers ask for WebTransport, and would also be valid in HTTP/1.1.
pub fn request_of(headers: &Headers) -> Option<Request> {
    let get = |name: &str| headers.get(name).map(String::as_str);
    let target = get(":path")?.parse::<PathAndQuery>().ok()?;
    let plain = headers.iter().filter(|(name, _)| !name.starts_with(':'));
    let headers = plain.map(|(name, value)| (&**name, &**value));
    let headers = get(":authority").map(|host| ("host", host)).into_iter().chain(headers);
    let is_valid = |(name, value): (&str, &str)| {
        HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok()
    };
    let is_wanted = (get(":method")?, get(":protocol")?) == ("CONNECT", "webtransport");
    (is_wanted && headers.clone().all(is_valid)).then(|| Request::new(target.as_str(), headers))
}

pub async fn send_close(request: &mut SendStream, frame: &CloseFrame) {
    let code = u32::from(u16::from(frame.code)).to_be_bytes();
    let capsule = http3::frame(CLOSE_SESSION, &[&code, frame.reason.as_bytes()].concat());
    // Errors are ignored: they mean that the peer is gone.
    let _ = request.write_all(&http3::frame(http3::DATA, &capsule)).await;
    let _ = request.finish();
}

/// Waits for the session to end, and says how it did.
pub async fn ending(quic: Connection, mut request: RecvStream) -> ReadResult {
    let mut unread = Vec::new();
    while let Some(data) = http3::read_frame(&mut request, http3::DATA).await {
        unread.extend(data);
        if let Some(end) = read_capsules(&mut unread) {
            return Ok(end);
        }
        if unread.len() > crate::transport::upgrade::MAX_HEAD {
            return Err(LinkError::Violation(Reason::ProtocolError));
        }
        tokio::task::coop::consume_budget().await;
    }
    match quic.close_reason() {
        None if request.read(&mut [0]).await == Ok(None) => Ok(ReadStatus::Closed(None)),
        Some(ConnectionError::ApplicationClosed(close))
            if !http3::ERRORS.contains(&close.error_code.into_inner()) =>
        {
            Ok(closed(close.error_code.into_inner(), &close.reason))
        }
        Some(ConnectionError::ConnectionClosed(close))
            if close.error_code == TransportErrorCode::NO_ERROR =>
        {
            Ok(ReadStatus::Closed(None))
        }
        _ => Err(LinkError::Broken),
    }
}

/// Takes the whole capsules out of `unread`, unless one of them ends the session.
pub fn read_capsules(unread: &mut Vec<u8>) -> Option<ReadStatus> {
    let mut left = &unread[..];
    while let Some((kind, body, rest)) = split_capsule(left) {
        if let (CLOSE_SESSION, Some((code, reason))) = (kind, body.split_first_chunk()) {
            return Some(closed(u32::from_be_bytes(*code).into(), reason));
        }
        left = rest;
    }
    unread.drain(..unread.len() - left.len());
    None
}

/// The first capsule's kind and body, and what follows it.
fn split_capsule(mut bytes: &[u8]) -> Option<(u64, &[u8], &[u8])> {
    let (kind, length) = (http3::take_number(&mut bytes)?, http3::take_number(&mut bytes)?);
    let (body, rest) = bytes.split_at_checked(length.try_into().ok()?)?;
    Some((kind, body, rest))
}

/// The peer's close code and reason are relayed only if they are valid for a WebSocket too.
fn closed(code: u64, reason: &[u8]) -> ReadStatus {
    let reason = String::from_utf8_lossy(reason);
    let reason = &reason[..reason.floor_char_boundary(MAX_REASON)];
    let frame = |code: u16| CloseFrame { code: code.into(), reason: reason.into() };
    ReadStatus::Closed(code.try_into().ok().map(frame).filter(|frame| frame.code.is_allowed()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_capsules_are_passed_over_and_a_part_of_one_waits() {
        let close = http3::frame(CLOSE_SESSION, b"\0\0\x03\xe8bye");
        let mut unread = [&[0; 1 << 14], &close[..5]].concat();
        assert_eq!((read_capsules(&mut unread), &unread[..]), (None, &close[..5]));
        unread.extend(&close[5..]);
        let frame = CloseFrame { code: 1000.into(), reason: "bye".into() };
        assert_eq!(read_capsules(&mut unread), Some(ReadStatus::Closed(Some(frame))));
    }
}
