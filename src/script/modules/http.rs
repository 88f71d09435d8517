//! `http`: requests to the origins in the config's `http.allow`.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Request, Uri};
use mlua::{Error, IntoLuaMulti, Lua, MultiValue, Result, Table, Value};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use crate::http::{
    DEFAULT_TIMEOUT, HttpError, HttpRequest, HttpResult, MAX_REQUEST, MAX_TIMEOUT, RequestClass,
};
use crate::model::Transport;
use crate::script::arguments::{number, optional, options, string, wrong_type, wrong_value};
use crate::script::call::CallContext;
use crate::script::error::{HOST_CHUNK, key_text};

/// For one call of one `on_connect`.
const MAX_WAITS: usize = 4;
const MAX_HEADERS: usize = 64;
/// For waking the thread that makes the request.
const STEPS_PER_REQUEST: usize = 1_000;
/// These say where a request goes and where it ends, so only the proxy sets them.
const OWN_HEADERS: [HeaderName; 5] = [
    header::HOST,
    header::CONNECTION,
    header::CONTENT_LENGTH,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
];

/// What `http.request` returns.
pub struct LuaResponse(pub HttpResult);

pub(super) fn module(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    let chunk = lua.load(include_str!("http.lua")).set_name(HOST_CHUNK);
    let request = chunk.call(call.function(lua, start_request)?)?;
    lua.create_table_from([
        ("request", request),
        ("send", call.function(lua, send)?),
        ("allows", call.function(lua, allows)?),
        ("escape", call.function(lua, escape)?),
    ])
}

fn allows(_: &Lua, call: &Rc<CallContext>, url: Value) -> Result<bool> {
    let url = string("a URL", &url)?;
    call.budget.charge_slow_bytes(url.len())?;
    Ok(Uri::try_from(&*url).is_ok_and(|url| call.shared.http_settings.check(&url).is_ok()))
}

/// Percent-encodes all but letters and digits, for a part of a URL's path or query.
fn escape(_: &Lua, call: &Rc<CallContext>, text: Value) -> Result<String> {
    let text = string("the text", &text)?;
    call.budget.charge_slow_bytes(text.len())?;
    Ok(percent_encode(&text, NON_ALPHANUMERIC).to_string())
}

fn start_request(lua: &Lua, call: &Rc<CallContext>, settings: Value) -> Result<MultiValue> {
    let is_udp = call.session.borrow().as_ref().is_some_and(|it| it.transport == Transport::Udp);
    let class = if is_udp { RequestClass::Forgeable } else { RequestClass::Connected };
    let (request, mut actions) = (read(call, "http.request", &settings, class)?, call.actions());
    if actions.requests_made == MAX_WAITS {
        return Err(Error::runtime(format!("`on_connect` may wait for {MAX_WAITS} requests")));
    }
    actions.requests_made += 1;
    let started =
        call.shared.http.as_ref().ok_or(HttpError::Offline).and_then(|it| it.start(request));
    answer(lua, started.map(|response| actions.awaited = Some(response)))
}

fn send(lua: &Lua, call: &Rc<CallContext>, settings: Value) -> Result<MultiValue> {
    let request = read(call, "http.send", &settings, RequestClass::Background)?;
    let started =
        call.shared.http.as_ref().ok_or(HttpError::Offline).and_then(|it| it.start(request));
    answer(lua, started.map(drop))
}

fn answer(lua: &Lua, started: std::result::Result<(), HttpError>) -> Result<MultiValue> {
    match started {
        Ok(()) => true.into_lua_multi(lua),
        Err(error) => LuaResponse(Err(error)).into_lua_multi(lua),
    }
}

/// No error repeats the URL or a header's value, which may be secrets.
fn read(
    call: &CallContext,
    function: &str,
    settings: &Value,
    class: RequestClass,
) -> Result<HttpRequest> {
    call.now_in_hook(function)?;
    let refuse = |why: &str| Error::runtime(format!("{function}: {why}"));
    let [url, method, headers, body, timeout] =
        options("request", settings, ["url", "method", "headers", "body", "timeout"])?;
    let (url, body) = (string("`url`", &url)?, optional(&body, |it| string("`body`", it))?);
    let headers = optional(&headers, |it| read_headers(call, it))?.unwrap_or_default();
    let header_bytes: usize = headers.iter().map(|(name, it)| name.as_str().len() + it.len()).sum();
    let size = url.len() + header_bytes + body.as_ref().map_or(0, |body| body.len());
    if size > MAX_REQUEST {
        return Err(refuse(&format!("the request is over {} KiB", MAX_REQUEST >> 10)));
    }
    call.budget.charge(STEPS_PER_REQUEST + size / 4)?;

    let url = Uri::try_from(&*url)
        .map_err(|_| refuse("`url` is not a URL; pass a player's text through http.escape"))?;
    let (origin, tls) = call.shared.http_settings.check(&url).map_err(|why| refuse(&why))?;
    let default_method = if body.is_some() { Method::POST } else { Method::GET };
    let mut message = Request::new(Bytes::copy_from_slice(body.as_deref().unwrap_or_default()));
    *message.method_mut() = optional(&method, read_method)?.unwrap_or(default_method);
    (*message.uri_mut(), *message.headers_mut()) = (url, headers);
    let timeout = optional(&timeout, read_timeout)?.unwrap_or(DEFAULT_TIMEOUT);
    Ok(HttpRequest { origin, tls, message, timeout, class })
}

fn read_method(method: &Value) -> Result<Method> {
    let name = string("`method`", method)?;
    let known =
        [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    let found = known.into_iter().find(|it| it.as_str().as_bytes().eq_ignore_ascii_case(&name));
    let wanted = "GET, HEAD, POST, PUT, PATCH or DELETE";
    found.ok_or_else(|| wrong_value("`method`", wanted, key_text(method)))
}

fn read_headers(call: &CallContext, table: &Value) -> Result<HeaderMap> {
    let (wrong, mut headers) = (|| wrong_type("`headers`", "a table", table), HeaderMap::new());
    table.as_table().ok_or_else(wrong)?.for_each(|key: Value, value: Value| {
        let (name, value) = (string("a header's name", &key)?, string("a header's value", &value)?);
        call.budget.charge_slow_bytes(name.len() + value.len())?;
        let refuse = |why: &str| Error::runtime(format!("the header `{}` {why}", key_text(&key)));
        let name = HeaderName::from_bytes(&name).map_err(|_| refuse("has no valid name"))?;
        let value =
            HeaderValue::from_bytes(&value).map_err(|_| refuse("has a control character"))?;
        if OWN_HEADERS.contains(&name) {
            return Err(refuse("is set by the proxy"));
        }
        if headers.len() == MAX_HEADERS {
            return Err(Error::runtime(format!("a request may have {MAX_HEADERS} headers")));
        }
        headers.append(name, value);
        Ok(())
    })?;
    Ok(headers)
}

fn read_timeout(timeout: &Value) -> Result<Duration> {
    let (seconds, most) = (number("`timeout`", timeout)?, MAX_TIMEOUT.as_secs_f64());
    if seconds <= 0.0 || seconds > most {
        return Err(wrong_value(
            "`timeout`",
            &format!("above 0 and at most {most} seconds"),
            seconds,
        ));
    }
    Ok(Duration::from_secs_f64(seconds))
}

/// Names are in lower case. If one is repeated, the table has its first value.
pub fn header_table(lua: &Lua, headers: &HeaderMap) -> Result<Table> {
    let first_values = headers.keys().map(|name| (name.as_str(), bstr::BStr::new(&headers[name])));
    lua.create_table_from(first_values)
}

impl IntoLuaMulti for LuaResponse {
    fn into_lua_multi(self, lua: &Lua) -> Result<MultiValue> {
        let response = match self.0 {
            Ok(response) => response,
            Err(error) => return (Value::Nil, error.to_string()).into_lua_multi(lua),
        };
        let table = lua.create_table_from([("status", response.status().as_u16())])?;
        table.raw_set("headers", header_table(lua, response.headers())?)?;
        table.raw_set("body", bstr::BStr::new(response.body()))?;
        table.into_lua_multi(lua)
    }
}
