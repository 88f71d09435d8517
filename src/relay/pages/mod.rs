//! What a WebSocket port serves to requests that ask for no upgrade: `tollbridge.js`, a route's
//! `web` folder, and pages that are built in.
//!
//! A worker only decides which [`Resource`] a request is for. All else happens in [`Downloads`].

mod coding;
mod downloads;
mod file;
mod folder;
mod representation;
mod script;
mod writer;

use std::io;
use std::path::Path;
use std::sync::LazyLock;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode};
use tracing::warn;

use super::clock;
use super::route::Route;
use crate::config::Web;
use crate::model::Throttle;
use coding::{ContentCoding, Conversion};
pub use downloads::{DownloadRequest, Downloads};
pub use folder::name_in_folder;

pub type Response = hyper::Response<Full<Bytes>>;
type Body = UnsyncBoxBody<Bytes, io::Error>;

const TEXT: &str = "text/plain; charset=utf-8";

#[derive(Clone)]
pub enum Resource {
    BuiltIn(Box<Response>),
    /// `path` is as the client wrote it, and may name nothing.
    InFolder {
        web: Web,
        path: String,
    },
}

impl Resource {
    /// `path` is what follows the listener's path. Returns `None` if the route serves no pages.
    pub fn find(route: &Route, method: &Method, path: &str) -> Option<Self> {
        if !matches!(*method, Method::GET | Method::HEAD) {
            return None;
        }
        let response = if let Some(script) = script::serve(path, route.plan.rules.lan().is_some()) {
            script
        } else if let Some(page) = route.plan.config.pages.iter().find(|page| page.path == path) {
            full_response(StatusCode::OK, page.content_type, page.body)
        } else if let Some(web) = route.plan.config.web.clone() {
            return Some(Self::InFolder { web, path: path.into() });
        } else {
            (!route.plan.config.pages.is_empty()).then(not_found)?
        };
        Some(Self::BuiltIn(Box::new(response)))
    }

    async fn serve(self, request: &Request<()>) -> hyper::Response<Body> {
        match self {
            Self::BuiltIn(response) => compressed(boxed(*response), request),
            Self::InFolder { web, path } => {
                let mut response = folder::serve(web.dir, &path, request).await;
                if web.isolated {
                    set_header(&mut response, "cross-origin-opener-policy", "same-origin");
                    set_header(&mut response, "cross-origin-embedder-policy", "require-corp");
                }
                response
            }
        }
    }
}

/// Every page that is built in is text, which compresses.
fn compressed(mut response: hyper::Response<Body>, request: &Request<()>) -> hyper::Response<Body> {
    if response.status() != StatusCode::OK {
        return response;
    }
    set_header(&mut response, "vary", "accept-encoding");
    Conversion::encoding_if(ContentCoding::Gzip.is_accepted(request.headers())).apply(response)
}

/// A response after which the connection closes.
pub fn last_response(status: StatusCode, content_type: &str, body: Bytes) -> Response {
    let mut response = full_response(status, content_type, body);
    set_header(&mut response, "connection", "close");
    response
}

pub fn refusal(status: StatusCode, text: String) -> Response {
    last_response(status, TEXT, text.into())
}

fn full_response(status: StatusCode, content_type: &str, body: impl Into<Bytes>) -> Response {
    hyper::Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .body(Full::new(body.into()))
        .expect("no header is a client's")
}

fn not_found() -> Response {
    full_response(StatusCode::NOT_FOUND, TEXT, "there is no such file\n")
}

fn boxed(response: Response) -> hyper::Response<Body> {
    response.map(|body| body.map_err(|never| match never {}).boxed_unsync())
}

fn set_header<B>(response: &mut hyper::Response<B>, name: &'static str, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        response.headers_mut().insert(HeaderName::from_static(name), value);
    }
}

/// Logs a file that exists but cannot be served.
fn report(file: &Path, error: &io::Error) {
    static LINES: LazyLock<Throttle> = LazyLock::new(Throttle::for_warnings);
    if let Some(suppressed) = LINES.admit(clock::now()) {
        // A client may have written the end of the name, so it is escaped.
        warn!(?file, suppressed, "cannot serve a file: {error}");
    }
}
