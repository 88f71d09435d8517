//! An HTTP/1 connection, taken one request at a time.
//!
//! hyper is handed a single request's head and nothing after it. So between two requests a
//! connection is only a stream and its unread bytes, which can move to another thread or become a
//! WebSocket.

use std::error::Error;
use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, Version, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::model::Delivery;
use crate::transport::Stream;
use crate::transport::upgrade::{self, MAX_HEAD};

/// hyper's own limit.
const MAX_HEADERS: usize = 100;
const READ_SIZE: usize = 2 << 10;

type BoxError = Box<dyn Error + Send + Sync>;

pub struct Http1Connection {
    pub stream: Stream,
    /// What has been read past the last request's head. With the next head, at most `MAX_HEAD`.
    pub unread: BytesMut,
}

impl Http1Connection {
    /// Waits for the first byte of another request. False if the client has closed instead.
    pub async fn has_request(&mut self) -> bool {
        !self.unread.is_empty() || self.read().await
    }

    /// A head that is malformed or too long is returned as it is, for [`respond`] to refuse.
    pub async fn read_head(&mut self) -> Option<Bytes> {
        loop {
            if let Some(length) = head_length(&self.unread) {
                return Some(self.unread.split_to(length).freeze());
            }
            self.read().await.then_some(())?;
        }
    }

    /// TLS can be closed on a connection that is still open, which only a read shows.
    pub fn delivery(&mut self) -> Delivery {
        let has_ended = self.unread.len() < MAX_HEAD && self.read().now_or_never() == Some(false);
        let delivery = self.stream.delivery();
        Delivery { has_left: has_ended || delivery.has_left, ..delivery }
    }

    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    /// Sends TLS's close_notify if the socket has room for it.
    pub fn close(mut self) {
        self.stream.shutdown().now_or_never();
    }

    async fn read(&mut self) -> bool {
        let room = MAX_HEAD - self.unread.len();
        self.unread.reserve(READ_SIZE);
        matches!(self.stream.read_buf(&mut (&mut self.unread).limit(room)).await, Ok(1..))
    }
}

fn head_length(bytes: &[u8]) -> Option<usize> {
    match httparse::Request::new(&mut [httparse::EMPTY_HEADER; MAX_HEADERS]).parse(bytes) {
        Ok(httparse::Status::Complete(length)) => Some(length),
        Ok(httparse::Status::Partial) if bytes.len() < MAX_HEAD => None,
        _ => Some(bytes.len()),
    }
}

/// Writes what `handler` answers to the request in `head`, and then shuts `output` down. If the
/// handler fails, nothing is written.
pub async fn respond<F, B, E>(
    head: &[u8],
    output: impl AsyncWrite + Unpin,
    handler: impl Fn(Request<Incoming>) -> F,
) -> hyper::Result<()>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body<Error: Into<BoxError>> + 'static,
    E: Into<BoxError>,
{
    http1::Builder::new()
        .max_buf_size(MAX_HEAD)
        .title_case_headers(true)
        .auto_date_header(false)
        // The input ends with the head, which must not cancel the response.
        .half_close(true)
        .serve_connection(TokioIo::new(tokio::io::join(head, output)), service_fn(handler))
        .await
}

/// Whether another request may follow this one. A body is never read, so a request that has one is
/// the last: its body could otherwise pass for the request of a front end's next client.
pub fn is_persistent(request: &Request<Incoming>) -> bool {
    let mut options = upgrade::list(request.headers(), header::CONNECTION);
    request.version() == Version::HTTP_11
        && request.body().is_end_stream()
        && !options.any(|option| option.eq_ignore_ascii_case("close"))
}
