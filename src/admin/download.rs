//! A body that another thread reads off the disk, a few chunks ahead of the client.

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
use super::connection::Visit;
use super::reply::{self, Answer, Refusal};

/// How many run at once.
pub const DOWNLOADS: usize = 4;
const CHUNK: usize = 64 << 10;
const CHUNKS_AHEAD: usize = 4;

type Chunk = Result<Bytes, Refusal>;

pub struct Download {
    first: Option<Bytes>,
    rest: mpsc::Receiver<Chunk>,
    visit: Rc<Visit>,
}

/// The writing end.
pub struct Spout {
    chunk: Vec<u8>,
    chunks: mpsc::Sender<Chunk>,
}

impl Admin {
    /// `pour` may block. If it fails within its first chunk, the client is told why. After that,
    /// the connection breaks off without the mark of the body's end.
    pub(super) async fn download(
        &self,
        visit: Rc<Visit>,
        name: &str,
        pour: impl FnOnce(&mut Spout) -> Result<(), Refusal> + Send + 'static,
    ) -> Answer {
        let permit = self.downloads.clone().try_acquire_owned().map_err(|_| {
            Refusal::conflict(format!("{DOWNLOADS} downloads are under way, and no more can be"))
        })?;
        visit.prolong();
        let (chunks, mut rest) = mpsc::channel(CHUNKS_AHEAD);
        tokio::task::spawn_blocking(move || {
            let mut spout = Spout { chunk: Vec::new(), chunks };
            let last = pour(&mut spout).map(|()| spout.chunk.into());
            let _ = spout.chunks.blocking_send(last);
            drop(permit);
        });
        let first = rest.recv().await.transpose()?;
        let mut response = reply::whole(StatusCode::OK, "application/x-pcapng", "");
        response.headers_mut().insert(CONTENT_DISPOSITION, attachment(name));
        Ok(response.map(|_| Either::Right(Download { first, rest, visit })))
    }
}

fn attachment(name: &str) -> HeaderValue {
    let name = name.replace(|it: char| !it.is_ascii_alphanumeric() && !"-.".contains(it), "_");
    format!("attachment; filename=\"{name}\"").try_into().expect("it is plain ASCII")
}

impl Write for Spout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.chunk.len() >= CHUNK {
            let chunk = Ok(take(&mut self.chunk).into());
            self.chunks.blocking_send(chunk).map_err(|_| ErrorKind::BrokenPipe)?;
        }
        self.chunk.write(bytes)
    }

    /// The last chunk waits for the outcome.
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
        self.visit.wait_for_client(next.is_ready());
        next.map_ok(Frame::data).map_err(|refusal| refusal.why)
    }
}
