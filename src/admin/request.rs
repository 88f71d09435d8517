//! Parses queries and bodies, and rejects unknown keys.

use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Collected, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::{Method, StatusCode, header};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::reply::ApiError;
use super::view;
use crate::model::RoomId;

const MAX_BODY: usize = 16 << 10;

pub type Request = hyper::Request<Incoming>;
pub type Object = Map<String, Value>;

pub fn expect_get(request: &Request) -> Result<(), ApiError> {
    match *request.method() {
        Method::GET | Method::HEAD => Ok(()),
        _ => Err(ApiError::method("GET, HEAD")),
    }
}

/// Also accepts an empty JSON object, which some clients always send.
pub async fn expect_no_body(request: Request) -> Result<(), ApiError> {
    let mut text = body(request).await?.to_vec();
    text.retain(|byte| !byte.is_ascii_whitespace());
    match &*text {
        b"" | b"{}" => Ok(()),
        _ => Err(ApiError::bad_request("this request takes no body")),
    }
}

async fn body(request: Request) -> Result<Bytes, ApiError> {
    let body = Limited::new(request.into_body(), MAX_BODY).collect().await;
    body.map(Collected::to_bytes).map_err(|error| {
        if error.is::<LengthLimitError>() {
            let why = format!("the body is longer than {MAX_BODY} bytes");
            return ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, why);
        }
        ApiError::bad_request(format!("cannot read the body: {error}"))
    })
}

pub async fn json(request: Request) -> Result<Object, ApiError> {
    let kind = request.headers().get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let kind = kind.and_then(|kind| kind.split(';').next()).unwrap_or_default();
    let is_json = kind.trim().eq_ignore_ascii_case("application/json");
    let body = body(request).await?;
    if !is_json {
        let why = "the body needs `Content-Type: application/json`";
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
    }
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body))
        .map_err(|error| ApiError::bad_request(format!("the body is not a JSON object: {error}")))
}

/// As [`json`], for a request whose body may be left out.
pub async fn optional_json(request: Request) -> Result<Object, ApiError> {
    if request.body().is_end_stream() { Ok(Object::new()) } else { json(request).await }
}

pub fn decode_segment(segment: &str) -> String {
    percent_decode_str(segment).decode_utf8_lossy().into()
}

/// A parsed query string. Keys with an empty value are ignored.
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn new(text: &str, known: &[&str]) -> Result<Self, ApiError> {
        let pairs: Vec<_> = form_urlencoded::parse(text.as_bytes()).into_owned().collect();
        expect_keys(pairs.iter().map(|(key, _)| key), known)?;
        Ok(Self(pairs.into_iter().filter(|(_, value)| !value.is_empty()).collect()))
    }

    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(found, _)| found == key).map(|(_, value)| &**value)
    }

    pub fn text(&self, key: &'static str) -> Result<Option<&str>, ApiError> {
        let mut values = self.all(key);
        let first = values.next();
        values.next().map_or(Ok(first), |_| Err(must_be(key, "given only once")))
    }

    /// `wanted` describes the valid values, for the error message.
    pub fn read<T>(
        &self,
        key: &'static str,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, ApiError> {
        self.text(key)?.map(|text| parse(text).ok_or_else(|| must_be(key, wanted))).transpose()
    }

    pub fn number<T: FromStr>(&self, key: &'static str) -> Result<Option<T>, ApiError> {
        self.read(key, "a whole number", |text| text.parse().ok())
    }

    pub fn room(&self) -> Result<Option<RoomId>, ApiError> {
        let parse = |text: &str| text.parse().ok().filter(|_| text.len() == 16);
        self.read(
            "room",
            "a room's id, which is 16 hex digits and not the secret in its link",
            parse,
        )
    }

    pub fn time(&self, key: &'static str) -> Result<Option<Duration>, ApiError> {
        // An offset's plus sign is seldom encoded, and then arrives as a space.
        let parse =
            |text: &str| view::parse_time(text).or(view::parse_time(&text.replace(' ', "+")));
        self.read(key, "a time such as 2026-12-25T21:14:00Z", parse)
    }
}

pub fn expect_keys<'a>(
    mut keys: impl Iterator<Item = &'a String>,
    known: &[&str],
) -> Result<(), ApiError> {
    keys.find(|key| !known.contains(&key.as_str())).map_or(Ok(()), |key| {
        Err(ApiError::bad_request(match known {
            [] => format!("`{key:.64}` is unknown here; this request takes no parameters"),
            _ => format!("`{key:.64}` is unknown here; use `{}`", known.join("`, `")),
        }))
    })
}

/// Reads an optional key of a body. `wanted` describes the valid values, for the error message.
pub fn field<'a, T>(
    body: &'a Object,
    key: &str,
    wanted: &str,
    read: impl Fn(&'a Value) -> Option<T>,
) -> Result<Option<T>, ApiError> {
    let value = body.get(key).filter(|value| !value.is_null());
    value.map(|value| read(value).ok_or_else(|| must_be(key, wanted))).transpose()
}

pub fn must_be(key: &str, wanted: &str) -> ApiError {
    ApiError::bad_request(format!("`{key}` must be {wanted}"))
}
