//! The admin port's responses and errors.

use std::fmt::Display;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::StatusCode;
use hyper::header::{self, HeaderName, HeaderValue};
use serde::Serialize;
use serde_json::json;

use super::download::Download;
use crate::model::Page;
use crate::registry::ClosedError;
use crate::relay::last_response;

const POLICY: &str = "default-src 'self'; img-src 'self' data:; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'none'";

pub type Response = hyper::Response<Either<Full<Bytes>, Download>>;
pub type ApiResult = Result<Response, ApiError>;

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub why: String,
    /// The `Allow` header of a 405 response.
    allow: Option<&'static str>,
}

pub fn full(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = last_response(status, content_type, body.into()).map(Either::Left);
    set(&mut response, header::CACHE_CONTROL, "no-store");
    set(&mut response, header::CONTENT_SECURITY_POLICY, POLICY);
    response
}

pub fn page(page: &Page) -> Response {
    full(StatusCode::OK, page.content_type, page.body)
}

pub fn json(status: StatusCode, body: &impl Serialize) -> Response {
    let mut text = serde_json::to_vec(body).expect("keys are strings");
    text.push(b'\n');
    full(status, "application/json", text)
}

pub fn ok(body: &impl Serialize) -> ApiResult {
    Ok(json(StatusCode::OK, body))
}

pub fn no_content() -> Response {
    full(StatusCode::NO_CONTENT, "application/json", "")
}

fn set(response: &mut Response, name: HeaderName, value: &'static str) {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
}

impl ApiError {
    pub fn new(status: StatusCode, why: impl Display) -> Self {
        Self { status, why: why.to_string(), allow: None }
    }

    pub fn bad_request(why: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub fn not_found(why: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, why)
    }

    pub fn conflict(why: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, why)
    }

    pub fn method(allow: &'static str) -> Self {
        let why = format!("this path takes only {allow}");
        Self { allow: Some(allow), ..Self::new(StatusCode::METHOD_NOT_ALLOWED, why) }
    }

    pub fn with_body_of(self, mut response: Response) -> Response {
        *response.status_mut() = self.status;
        self.allow.inspect(|methods| set(&mut response, header::ALLOW, methods));
        if self.status == StatusCode::UNAUTHORIZED {
            set(&mut response, header::WWW_AUTHENTICATE, "Bearer");
        }
        response
    }
}

impl From<ApiError> for Response {
    fn from(error: ApiError) -> Self {
        let body = json(error.status, &json!({"error": error.why}));
        error.with_body_of(body)
    }
}

impl From<ClosedError> for ApiError {
    fn from(closed: ClosedError) -> Self {
        Self::conflict(closed)
    }
}
