//! Content codings (RFC 9110, section 8.4): which a client accepts, what is worth compressing, and
//! converting a response as it is sent.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::thread;

use async_compression::Level;
use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, GzipEncoder};
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Frame;
use hyper::{HeaderMap, Response, StatusCode, header};
use tokio::io::{AsyncRead, BufReader};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::io::{InspectReader, ReaderStream, StreamReader};

use super::{Body, set_header};
use crate::transport::upgrade;

const CHUNK: usize = 64 << 10;
/// How much is compressed at a time.
const STEP: usize = 16 << 10;
/// Every download is compressed anew, and higher levels cost much more time than they save bytes.
const GZIP_LEVEL: u32 = 2;
/// A smaller file fits in one packet, and is not compressed.
const SMALLEST: u64 = 1 << 10;
const SAMPLES: u64 = 8;
const SAMPLE_SIZE: u64 = 4 << 10;

/// Limits concurrent encoders. Each holds a few hundred KiB of tables and buffers.
static ENCODERS: Semaphore = Semaphore::const_new(64);
/// Limits concurrent decoders. Each needs the window that its file was made with, up to 16 MiB in
/// Brotli.
static DECODERS: Semaphore = Semaphore::const_new(16);

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
pub enum ContentCoding {
    #[strum(serialize = "br")]
    Brotli,
    #[strum(serialize = "gzip")]
    Gzip,
}

impl ContentCoding {
    /// All codings, in order of preference.
    pub const ALL: [Self; 2] = [Self::Brotli, Self::Gzip];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Brotli => "br",
            Self::Gzip => "gz",
        }
    }

    /// Whether `Accept-Encoding` gives this coding a weight above zero.
    pub fn is_accepted(self, headers: &HeaderMap) -> bool {
        let weight_of = |wanted: &str| {
            upgrade::list(headers, header::ACCEPT_ENCODING).find_map(|item| {
                let (name, weight) = item.split_once(';').unwrap_or((item, "q=1"));
                let weight = weight.split_once('=')?.1.trim().parse::<f32>().ok()?;
                name.trim().eq_ignore_ascii_case(wanted).then_some(weight)
            })
        };
        weight_of(self.into()).or_else(|| weight_of("*")).is_some_and(|weight| weight > 0.0)
    }
}

/// Whether samples from all through a file shrink by a tenth. Its name does not tell, since a game's
/// `.data` may hold anything. This blocks.
pub fn compresses(file: &File, size: u64) -> io::Result<bool> {
    if size < SMALLEST {
        return Ok(false);
    }
    let mut encoder =
        flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(GZIP_LEVEL));
    let (mut sample, mut sampled) = ([0; SAMPLE_SIZE as usize], 0);
    for offset in (0..size).step_by(size.div_ceil(SAMPLES).max(SAMPLE_SIZE) as usize) {
        let length = file.read_at(&mut sample, offset)?;
        encoder.write_all(&sample[..length])?;
        sampled += length;
    }
    Ok(encoder.finish()?.len() < sampled / 10 * 9)
}

/// What is done to a response's body as it is sent. By default, nothing.
#[derive(Default)]
pub struct Conversion {
    decoder: Option<(ContentCoding, SemaphorePermit<'static>)>,
    encoder: Option<SemaphorePermit<'static>>,
}

impl Conversion {
    /// Compresses with gzip, unless every encoder is in use.
    pub fn encoding_if(is_wanted: bool) -> Self {
        Self { decoder: None, encoder: is_wanted.then(|| ENCODERS.try_acquire().ok()).flatten() }
    }

    /// Decodes for a client that does not accept the `stored` coding. Waits for a free decoder.
    pub async fn decoding(stored: ContentCoding, then_encode: bool) -> Self {
        let permit = DECODERS.acquire().await.expect("the semaphore is never closed");
        Self { decoder: Some((stored, permit)), ..Self::encoding_if(then_encode) }
    }

    pub fn apply(self, mut response: Response<Body>) -> Response<Body> {
        if self.decoder.is_none() && self.encoder.is_none() {
            return response;
        }
        response = as_negotiated(response);
        response.headers_mut().remove(header::CONTENT_ENCODING);
        if response.status() != StatusCode::OK {
            return response;
        }
        if self.encoder.is_some() {
            set_header(&mut response, "content-encoding", ContentCoding::Gzip.into());
        }
        response.map(|body| self.convert(body))
    }

    fn convert(self, body: Body) -> Body {
        let stored = StreamReader::new(body.into_data_stream());
        let decoded: Pin<Box<dyn AsyncRead + Send>> = match self.decoder {
            None => Box::pin(stored),
            Some((ContentCoding::Brotli, _)) => Box::pin(BrotliDecoder::new(stored)),
            Some((ContentCoding::Gzip, _)) => {
                let mut decoder = GzipDecoder::new(stored);
                decoder.multiple_members(true);
                Box::pin(decoder)
            }
        };
        // The scheduler may let even a thread of low priority finish its time slice, which is a
        // millisecond or two. So the core is offered to a waiting worker after every step.
        let reader = InspectReader::new(decoded, |_| thread::yield_now());
        let reader = BufReader::with_capacity(STEP, reader);
        let chunks = if self.encoder.is_some() {
            let encoder = GzipEncoder::with_quality(reader, Level::Precise(GZIP_LEVEL as i32));
            ReaderStream::with_capacity(encoder, CHUNK).left_stream()
        } else {
            ReaderStream::with_capacity(reader, STEP).right_stream()
        };
        let frames = chunks.map_ok(move |chunk| {
            let _permits = &self;
            Frame::data(chunk)
        });
        StreamBody::new(frames).boxed_unsync()
    }
}

/// For a response that is not the named file's own bytes. It has no ranges and a weak tag. It has no
/// length either, even if that is known: Emscripten's loader divides the bytes that it has decoded
/// by `Content-Length`, and goes by the true size only when there is none.
pub fn as_negotiated(mut response: Response<Body>) -> Response<Body> {
    let headers = response.headers_mut();
    headers.remove(header::CONTENT_LENGTH);
    headers.remove(header::ACCEPT_RANGES);
    if let Some(tag) = headers.get(header::ETAG).and_then(|tag| tag.to_str().ok()) {
        let weak = format!("W/{tag}");
        set_header(&mut response, "etag", &weak);
    }
    // This hides the size of the body from hyper, which would otherwise state it.
    response.map(|body| StreamBody::new(BodyStream::new(body)).boxed_unsync())
}
