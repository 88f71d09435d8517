//! `/api/v1/store`: the keys that scripts read and set.

use std::borrow::Cow;
use std::time::Duration;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use percent_encoding::percent_decode_str;
use serde_json::{Value as Json, json};
use tracing::info;

use super::reply::{self, ApiError, ApiResult};
use super::request::{Object, Query, expect_keys, field, must_be};
use super::{Admin, view};
use crate::model::{LONG_TEXT, is_safe_character, safe_text};
use crate::relay::clock;
use crate::store::{Entry, Value, WriteError};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
/// The same as for a script's `store.set`.
const MAX_TTL: Duration = Duration::from_secs(10 * 365 * 86_400);

impl Admin {
    pub(super) fn list_keys(&self, query: &str) -> ApiResult {
        let query = Query::new(query, &["prefix", "from", "limit"])?;
        let prefix = query.text("prefix")?.unwrap_or_default().as_bytes();
        let from = query.read("from", "the `next` of an earlier page", from_hex)?;
        let limit = query.read("limit", &format!("from 1 to {MAX_LIMIT}"), |text| {
            text.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit))
        })?;
        let from = from.unwrap_or_default();
        let mut found = self.shared.store.list_from(prefix, &from, clock::now());
        let page = found.by_ref().take(limit.unwrap_or(DEFAULT_LIMIT));
        let entries: Json = page.map(|(key, entry)| describe(&key, &entry)).collect();
        let next = found.next().map(|(key, _)| HEXLOWER.encode(&key));
        reply::ok(&json!({"entries": entries, "next": next}))
    }

    pub(super) fn get_key(&self, key: &str) -> ApiResult {
        let key = decode_key(key);
        reply::ok(&describe(&key, &self.entry(&key)?))
    }

    pub(super) fn set_key(&self, key: &str, body: &Object) -> ApiResult {
        expect_keys(body.keys(), &["value", "type", "ttl"])?;
        let (key, value, now) = (decode_key(key), value_from(body)?, clock::now());
        let ttl = field(body, "ttl", "above 0 seconds, and at most ten years", |value| {
            let span = Duration::try_from_secs_f64(value.as_f64()?).ok();
            span.filter(|span| !span.is_zero() && *span <= MAX_TTL)
        })?;
        self.shared.store.set(&key, Some(value.clone()), ttl, now)?;
        // A string may be a secret.
        let logged = match &value {
            Value::Bytes(bytes) => format!("a string of {} bytes", bytes.len()),
            other => typed(other).1.to_string(),
        };
        let seconds = ttl.map(|ttl| ttl.as_secs_f64());
        info!(key = key_text(&key), value = logged, ttl = seconds, "set a key of the store");
        let ends = ttl.map_or(Duration::MAX, |ttl| self.date(now) + ttl);
        reply::ok(&describe(&key, &Entry { value, ends }))
    }

    pub(super) fn delete_key(&self, key: &str) -> ApiResult {
        let key = decode_key(key);
        self.entry(&key)?;
        self.shared.store.set(&key, None, None, clock::now())?;
        info!(key = key_text(&key), "deleted a key of the store");
        Ok(reply::no_content())
    }

    fn entry(&self, key: &[u8]) -> Result<Entry, ApiError> {
        let first = self.shared.store.list(key, clock::now()).next();
        let entry = first.filter(|(found, _)| **found == *key).map(|(_, entry)| entry);
        entry
            .ok_or_else(|| ApiError::not_found(format!("the store has no key `{}`", key_text(key))))
    }
}

fn decode_key(segment: &str) -> Cow<'_, [u8]> {
    percent_decode_str(segment).into()
}

fn key_text(key: &[u8]) -> String {
    safe_text(key, LONG_TEXT)
}

/// It has `key_hex` only if the key is not printable text.
fn describe(key: &[u8], Entry { value, ends }: &Entry) -> Json {
    let ((kind, value), expires) =
        (typed(value), (*ends != Duration::MAX).then(|| view::time(*ends)));
    let mut json = json!({"key": key_text(key), "type": kind, "value": value, "expires": expires});
    if !str::from_utf8(key).is_ok_and(|text| text.chars().all(is_safe_character)) {
        json["key_hex"] = HEXLOWER.encode(key).into();
    }
    json
}

/// Returns the `type` and the `value` from which [`value_from`] makes the same value again.
fn typed(value: &Value) -> (&'static str, Json) {
    match value {
        Value::Boolean(truth) => ("boolean", (*truth).into()),
        Value::Integer(number) => ("integer", (*number).into()),
        Value::Number(number) if number.is_finite() => ("float", (*number).into()),
        Value::Number(number) => ("float", number.to_string().into()),
        Value::Bytes(bytes) => match str::from_utf8(bytes) {
            Ok(text) => ("string", text.into()),
            Err(_) => ("hex", HEXLOWER.encode(bytes).into()),
        },
    }
}

fn value_from(body: &Object) -> Result<Value, ApiError> {
    let (text, own_type) = match body.get("value") {
        Some(Json::String(text)) => (text.clone(), "string"),
        Some(Json::Bool(truth)) => (truth.to_string(), "boolean"),
        Some(Json::Number(it)) => (it.to_string(), if it.is_f64() { "float" } else { "integer" }),
        _ => return Err(must_be("value", "a string, a number or a boolean")),
    };
    let (value, wanted) = match field(body, "type", "text", Json::as_str)?.unwrap_or(own_type) {
        "auto" => return Ok(infer(&text)),
        "string" => return Ok(Value::Bytes(text.as_bytes().into())),
        "boolean" => (text.parse().ok().map(Value::Boolean), "`true` or `false`"),
        "integer" => (text.parse().ok().map(Value::Integer), "a signed 64-bit integer"),
        "float" => (text.parse().ok().map(Value::Number), "a number"),
        "hex" => (from_hex(&text).map(|it| Value::Bytes(it.into())), "pairs of hexadecimal digits"),
        _ => {
            return Err(must_be(
                "type",
                "`auto`, `string`, `integer`, `float`, `boolean` or `hex`",
            ));
        }
    };
    value.ok_or_else(|| must_be("value", wanted))
}

/// Text stays a string unless it is a boolean or a plain decimal number, so that a code such as
/// `007` or `12e3`, or an id too long for an integer, loses nothing.
fn infer(text: &str) -> Value {
    let is_decimal = text.contains('.') && text.bytes().all(|it| b"-.0123456789".contains(&it));
    let integer = || text.parse().ok().filter(|number: &i64| number.to_string() == text);
    let float = || serde_json::from_str::<f64>(text).ok().and_then(|_| text.parse().ok());
    (text.parse().ok().map(Value::Boolean))
        .or_else(|| integer().map(Value::Integer))
        .or_else(|| float().filter(|_| is_decimal).map(Value::Number))
        .unwrap_or_else(|| Value::Bytes(text.as_bytes().into()))
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok()
}

impl From<WriteError> for ApiError {
    fn from(error: WriteError) -> Self {
        if error == WriteError::Full { Self::conflict(error) } else { Self::bad_request(error) }
    }
}
