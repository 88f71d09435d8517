//! Answers the scripts' HTTP requests as a test has said, and keeps the requests for it to look at.

use bytes::Bytes;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{Request, Response, StatusCode};
use mlua::{Error, Lua, Result, Table, Value};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::settings::{pairs, text};
use crate::http::{HttpError, HttpRequest, HttpResult, HttpService};
use crate::script::arguments::{integer, optional, options, string};
use crate::script::modules::http::header_table;

/// How many requests a test keeps. Later ones fail as they would with a service that is behind.
const MAX_REQUESTS: usize = 1_000;

#[derive(Default)]
pub struct CannedHttp {
    /// By the start of the URL. Of several that fit, the one that was given last applies.
    answers: Mutex<Vec<(String, HttpResult)>>,
    requests: Mutex<Vec<Request<Bytes>>>,
}

impl CannedHttp {
    pub fn add_answer(&self, url: &Value, answer: &Value) -> Result<()> {
        let (url, answer) = (text("a URL", url)?, read_answer(answer)?);
        let mut answers = self.answers.lock();
        answers.retain(|(earlier, _)| *earlier != url);
        answers.push((url, answer));
        Ok(())
    }

    pub fn requests(&self, lua: &Lua) -> Result<Vec<Table>> {
        let describe = |request: &Request<Bytes>| {
            let (url, method) = (request.uri().to_string(), request.method().to_string());
            let table = lua.create_table_from([("url", url), ("method", method)])?;
            table.set("headers", header_table(lua, request.headers())?)?;
            table.set("body", bstr::BStr::new(request.body()))?;
            Ok(table)
        };
        self.requests.lock().iter().map(describe).collect()
    }
}

impl HttpService for CannedHttp {
    fn start(
        &self,
        request: HttpRequest,
    ) -> std::result::Result<oneshot::Receiver<HttpResult>, HttpError> {
        let (answers, mut requests) = (self.answers.lock(), self.requests.lock());
        if requests.len() == MAX_REQUESTS {
            return Err(HttpError::Busy);
        }
        let url = request.message.uri().to_string();
        let answer = answers.iter().rfind(|(start, _)| url.starts_with(start));
        let missing = || Err(HttpError::Failed("the test gave no answer with `t:http`".into()));
        let (reply, response) = oneshot::channel();
        let _ = reply.send(answer.map_or_else(missing, |(_, answer)| answer.clone()));
        requests.push(request.message);
        Ok(response)
    }
}

fn read_answer(answer: &Value) -> Result<HttpResult> {
    let [status, headers, body, error] =
        options("response", answer, ["status", "headers", "body", "error"])?;
    if let Some(why) = optional(&error, |error| text("`error`", error))? {
        return Ok(Err(HttpError::Failed(why)));
    }
    let body = optional(&body, |body| Ok(string("`body`", body)?.to_vec()))?;
    let mut response = Response::new(Bytes::from(body.unwrap_or_default()));
    let status = optional(&status, |status| integer("`status`", status, 200..=599))?.unwrap_or(200);
    *response.status_mut() = StatusCode::from_u16(status as u16).map_err(Error::runtime)?;
    for (name, value) in pairs("`headers`", &headers)? {
        let name = HeaderName::try_from(name).map_err(Error::runtime)?;
        response.headers_mut().append(name, HeaderValue::try_from(value).map_err(Error::runtime)?);
    }
    Ok(Ok(response))
}
