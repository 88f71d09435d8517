//! A response body that another thread produces, a few chunks ahead of the client.

use std::io::{self, ErrorKind, Write};
use std::mem::take;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::Either;
use hyper::StatusCode;
use hyper::body::{Body, Frame};
use hyper::header::{CONTENT_DISPOSITION, HeaderValue};
use tokio::sync::mpsc;

use super::Admin;
use super::connection::ConnectionTimer;
use super::reply::{self, ApiError, ApiResult, Response};

pub const MAX_DOWNLOADS: usize = 4;
pub const CHUNK: usize = 64 << 10;
pub const CHUNKS_AHEAD: usize = 4;

pub type Chunk = Result<Bytes, ApiError>;

pub struct Download {
    first: Option<Bytes>,
    rest: mpsc::Receiver<Chunk>,
    timer: Rc<ConnectionTimer>,
}

/// The writing end of a [`Download`].
pub struct ChunkWriter {
    chunk: Vec<u8>,
    chunks: mpsc::Sender<Chunk>,
}

impl Admin {
    /// Streams what `produce` writes, which may block. If it fails within the first chunk, the
    /// client gets an error response. After that, the connection closes without ending the body.
    pub(super) async fn download(
        &self,
        timer: Rc<ConnectionTimer>,
        name: &str,
        produce: impl FnOnce(&mut ChunkWriter) -> Result<(), ApiError> + Send + 'static,
    ) -> ApiResult {
        let permit = self.downloads.clone().try_acquire_owned().map_err(|_| {
            ApiError::conflict(format!(
                "{MAX_DOWNLOADS} downloads are under way, and no more can be"
            ))
        })?;
        timer.cancel_deadline();
        let (chunks, mut rest) = mpsc::channel(CHUNKS_AHEAD);
        tokio::task::spawn_blocking(move || {
            let mut writer = ChunkWriter { chunk: Vec::new(), chunks };
            let last = produce(&mut writer).map(|()| writer.chunk.into());
            let _ = writer.chunks.blocking_send(last);
            drop(permit);
        });
        let first = rest.recv().await.transpose()?;
        Ok(Download::response(name, first, rest, timer))
    }
}

impl Download {
    pub fn response(
        name: &str,
        first: Option<Bytes>,
        rest: mpsc::Receiver<Chunk>,
        timer: Rc<ConnectionTimer>,
    ) -> Response {
        let mut response = reply::full(StatusCode::OK, "application/x-pcapng", "");
        response.headers_mut().insert(CONTENT_DISPOSITION, attachment(name));
        response.map(|_| Either::Right(Self { first, rest, timer }))
    }
}

fn attachment(name: &str) -> HeaderValue {
    let name = name.replace(|it: char| !it.is_ascii_alphanumeric() && !"-.".contains(it), "_");
    format!("attachment; filename=\"{name}\"").try_into().expect("it is plain ASCII")
}

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.chunk.len() >= CHUNK {
            let chunk = Ok(take(&mut self.chunk).into());
            self.chunks.blocking_send(chunk).map_err(|_| ErrorKind::BrokenPipe)?;
        }
        self.chunk.write(bytes)
    }

    /// Does nothing, because the last chunk is sent only once `produce` has succeeded.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = String;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, String>>> {
        let first = self.first.take().map(|first| Poll::Ready(Some(Ok(first))));
        let next = first.unwrap_or_else(|| self.rest.poll_recv(cx));
        self.timer.wait_for_client(next.is_ready());
        next.map_ok(Frame::data).map_err(|error| error.why)
    }
}
