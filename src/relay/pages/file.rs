//! Sends a file with tower-http's `ServeFile`, which does the reading, the tags, the preconditions
//! and the ranges.

use std::io;

use http_body_util::BodyExt;
use hyper::header::{self, HeaderMap};
use hyper::{Request, Response, StatusCode};
use tower_http::services::ServeFile;

use super::coding::{self, ContentCoding, Conversion};
use super::representation::{Encoding, Representation};
use super::{Body, set_header};

pub async fn serve(file: Representation, request: &Request<()>) -> io::Result<Response<Body>> {
    let mut request = request.clone();
    let headers = request.headers_mut();
    // The tag is the only validator: a date cannot tell a build from the one that it rolls back.
    headers.remove(header::IF_MODIFIED_SINCE);
    if file.size == 0 || matches!(file.kind, Encoding::DecodeOnSend(_)) {
        headers.remove(header::RANGE);
    }
    let mut response = call(&file, &request).await?;
    if should_ignore_range(request.headers(), &response, file.size) {
        request.headers_mut().remove(header::RANGE);
        response = call(&file, &request).await?;
    }

    response.headers_mut().remove(header::LAST_MODIFIED);
    // A game's script and its wasm must be of one build, so a browser has to ask each time.
    set_header(&mut response, "cache-control", "no-cache");
    set_header(&mut response, "vary", "accept-encoding");
    set_header(&mut response, "x-content-type-options", "nosniff");
    if let Encoding::Precompressed(coding) | Encoding::StoredEncoded(coding) = file.kind
        && response.status().is_success()
    {
        set_header(&mut response, "content-encoding", coding.into());
    }
    Ok(match file.kind {
        Encoding::Identity | Encoding::StoredEncoded(_) => response,
        Encoding::Precompressed(_) => coding::as_negotiated(response),
        Encoding::CompressOnSend => Conversion::encoding_if(true).apply(response),
        Encoding::DecodeOnSend(stored) => {
            let gzip = ContentCoding::Gzip.is_accepted(request.headers());
            Conversion::decoding(stored, gzip).await.apply(response)
        }
    })
}

async fn call(file: &Representation, request: &Request<()>) -> io::Result<Response<Body>> {
    let mut service = ServeFile::new_with_mime(&file.path, &file.media_type);
    Ok(service.try_call(request.clone()).await?.map(BodyExt::boxed_unsync))
}

/// `ServeFile` knows nothing of `If-Range`. It also gives 416 to a range that is malformed, in
/// several parts, or a suffix longer than the file, where only one that starts past the end needs it.
fn should_ignore_range(request: &HeaderMap, response: &Response<Body>, size: u64) -> bool {
    let tag = response.headers().get(header::ETAG);
    let has_changed = request.get(header::IF_RANGE).is_some_and(|known| Some(known) != tag);
    let first_byte = || {
        let range = request.get(header::RANGE)?.to_str().ok()?.strip_prefix("bytes=")?;
        range.split_once('-').filter(|_| !range.contains(','))?.0.parse::<u64>().ok()
    };
    match response.status() {
        StatusCode::PARTIAL_CONTENT => has_changed,
        StatusCode::RANGE_NOT_SATISFIABLE => has_changed || first_byte().is_none_or(|it| it < size),
        _ => false,
    }
}
