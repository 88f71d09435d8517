//! What a WebSocket port serves to requests that ask for no upgrade: `tollbridge.js`, a route's
//! `web` folder, and pages that are built in.

mod file;
mod folder;
pub mod range;
mod script;

use std::rc::Rc;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode};

use super::brief::Route;
use super::lobby::Place;
pub use folder::name_in_folder;

pub type Response = hyper::Response<Either<Full<Bytes>, file::Contents>>;

const TEXT: &str = "text/plain; charset=utf-8";

/// `path` is what follows the listener's. Nothing if the route has no pages to speak of. A download
/// keeps its `place` for as long as it makes progress.
pub async fn answer<B>(
    route: &Route,
    path: &str,
    request: &Request<B>,
    place: &Rc<Place>,
) -> Option<Response> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return None;
    }
    if path == script::PATH {
        return Some(script::serve());
    }
    if let Some(page) = route.plan.pages.iter().find(|page| page.path == path) {
        return Some(whole(StatusCode::OK, page.content_type, page.body));
    }
    let Some(web) = &route.plan.web else {
        return (!route.plan.pages.is_empty()).then(not_found);
    };
    let mut response = folder::serve(&web.dir, path, request, place).await;
    if web.isolated {
        set(&mut response, "cross-origin-opener-policy", "same-origin");
        set(&mut response, "cross-origin-embedder-policy", "require-corp");
    }
    Some(response)
}

pub fn text(status: StatusCode, words: impl Into<Bytes>) -> Response {
    whole(status, TEXT, words)
}

/// A response after which the connection closes.
pub fn last_response(
    status: StatusCode,
    content_type: &str,
    body: Bytes,
) -> hyper::Response<Full<Bytes>> {
    hyper::Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CONNECTION, "close")
        .body(Full::new(body))
        .expect("no header is a client's")
}

fn whole(status: StatusCode, content_type: &str, body: impl Into<Bytes>) -> Response {
    last_response(status, content_type, body.into()).map(Either::Left)
}

fn not_found() -> Response {
    text(StatusCode::NOT_FOUND, "there is no such file\n")
}

fn set(response: &mut Response, name: &'static str, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        response.headers_mut().insert(HeaderName::from_static(name), value);
    }
}
