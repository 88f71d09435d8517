//! One file, or a part of it, read off the workers' threads as the client takes it.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::Either;
use hyper::body::{Body, Frame, SizeHint};
use hyper::header::{self, HeaderValue};
use hyper::{Request, StatusCode};
use tokio::task::{JoinHandle, spawn_blocking};

use super::range::{self, Wanted};
use super::{Response, set, whole};
use crate::relay::lobby::Place;

const CHUNK: u64 = 64 << 10;

pub struct Contents {
    file: Arc<File>,
    left: Range<u64>,
    reading: Option<JoinHandle<io::Result<Vec<u8>>>>,
    place: Rc<Place>,
}

pub fn serve<B>(
    file: File,
    metadata: &Metadata,
    name: &Path,
    request: &Request<B>,
    place: &Rc<Place>,
) -> Response {
    let size = metadata.len();
    let tag = format!("\"{:x}.{:x}-{size:x}\"", metadata.mtime(), metadata.mtime_nsec());
    let asked = |name| request.headers().get(name).and_then(|it: &HeaderValue| it.to_str().ok());
    let is_cached = asked(header::IF_NONE_MATCH).is_some_and(|tags| tags.contains(&tag));
    let range = asked(header::RANGE).filter(|_| asked(header::IF_RANGE).is_none_or(|it| it == tag));

    let (status, part, content_range) = match range.map_or(Wanted::All, |it| range::read(it, size))
    {
        _ if is_cached => (StatusCode::NOT_MODIFIED, 0..0, None),
        Wanted::All => (StatusCode::OK, 0..size, None),
        Wanted::Part(part) => {
            let span = format!("{}-{}", part.start, part.end - 1);
            (StatusCode::PARTIAL_CONTENT, part, Some(span))
        }
        Wanted::Beyond => (StatusCode::RANGE_NOT_SATISFIABLE, 0..0, Some("*".into())),
    };
    let content_type =
        mime_guess::from_path(name).first_raw().unwrap_or("application/octet-stream");
    let contents =
        Contents { file: Arc::new(file), left: part, reading: None, place: place.clone() };
    let mut response = whole(status, content_type, "").map(|_| Either::Right(contents));
    content_range
        .inspect(|span| set(&mut response, "content-range", &format!("bytes {span}/{size}")));
    set(&mut response, "accept-ranges", "bytes");
    set(&mut response, "etag", &tag);
    // A game's script and its wasm must be of one build, so a browser has to ask each time.
    set(&mut response, "cache-control", "no-cache");
    response
}

impl Body for Contents {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { file, left, reading, place } = self.get_mut();
        if left.is_empty() {
            return Poll::Ready(None);
        }
        let read = reading.get_or_insert_with(|| {
            let (file, start) = (file.clone(), left.start);
            let mut chunk = vec![0; CHUNK.min(left.end - start) as usize];
            spawn_blocking(move || file.read_exact_at(&mut chunk, start).map(|()| chunk))
        });
        let chunk = ready!(Pin::new(read).poll(cx))??;
        (*reading, left.start) = (None, left.start + chunk.len() as u64);
        place.renew();
        Poll::Ready(Some(Ok(Frame::data(chunk.into()))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left.end - self.left.start)
    }
}
