//! `/api/v1/sessions`

use std::sync::Arc;

use serde_json::{Value, json};
use tracing::info;

use super::reply::{self, ApiError, ApiResult};
use super::request::{Object, Query, expect_keys};
use super::search::{Search, SearchResult};
use super::{Admin, view};
use crate::config::{self, Param};
use crate::model::{Impair, Reason};
use crate::registry::{Command, SessionRecord};
use crate::relay::clock;

impl Admin {
    pub(super) fn record(&self, id: &str) -> Result<Arc<SessionRecord>, ApiError> {
        let (registry, number) = (&self.shared.registry, id.parse().ok());
        number.and_then(|id| registry.record(id)).ok_or_else(|| {
            let first = registry.ids.first();
            ApiError::not_found(match number.is_some_and(|id| id < first) {
                true => format!("there is no session {id:.64}; since the proxy last started, ids count from {first}"),
                false => format!("there is no session {id:.64}"),
            })
        })
    }

    pub(super) fn list_sessions(&self, query: &str) -> ApiResult {
        let now = clock::now();
        let date = self.date(now);
        let SearchResult { total, players, page } =
            Search::new(query)?.run(&self.shared.registry, date);
        let sessions = page.iter().map(|record| view::session(record, &record.status(), now, date));
        let mut answer = json!({"total": total, "players": players});
        answer["sessions"] = sessions.collect();
        reply::ok(&answer)
    }

    pub(super) fn show_session(&self, id: &str, query: &str) -> ApiResult {
        let (record, query) = (self.record(id)?, Query::new(query, &["since", "until"])?);
        let (since, until) = (query.time("since")?, query.time("until")?);
        let status = record.status();
        let capture = json!({"capture": self.route(&record.route).and_then(|route| route.capture)});
        let details = view::merged(view::details(&status), capture);
        let now = clock::now();
        let mut answer = view::session(&record, &status, now, self.date(now));
        let mut samples = status.samples().to_vec();
        // Releases the lock, which the session's worker may be waiting for.
        drop(status);
        samples.retain(|sample| {
            since.is_none_or(|since| sample.end() > since)
                && until.is_none_or(|until| sample.end() < until + sample.span())
        });
        answer["samples"] = samples.iter().map(view::sample).collect();
        reply::ok(&view::merged(answer, details))
    }

    pub(super) async fn kick(&self, id: &str) -> ApiResult {
        let record = self.record(id)?;
        record.request(Command::Close(Reason::Kicked)).await?;
        info!(route = &*record.route, session = record.id, client = %record.client(), "kicked a session");
        Ok(reply::no_content())
    }

    /// With no body, restores the route's impairment. The response has a body only if the result is
    /// not obvious from the request: the new impairment is empty, or the route has one.
    pub(super) async fn impair(&self, id: &str, body: Option<Object>) -> ApiResult {
        let record = self.record(id)?;
        let settings = body.map(impair_from).transpose()?.map(Arc::new);
        if settings.as_ref().is_some_and(|it| it.duplicates()) && record.status().is_stream {
            return Err(ApiError::bad_request(
                "`duplicate` cannot apply to this session: neither side is on UDP, \
                 and a stream delivers every byte once",
            ));
        }
        record.request(Command::Impair(settings.clone())).await?;
        let (route, session) = (&*record.route, record.id);
        match &settings {
            Some(it) if it.is_harmless() => {
                info!(route, session, "gave a session an unimpaired link")
            }
            Some(it) => info!(route, session, impair = %view::impair(it), "impaired a session"),
            None => info!(route, session, "gave a session its route's link again"),
        }
        let in_force = view::impairment_of(&record.status());
        match settings.is_some() == in_force.is_null() {
            true => reply::ok(&json!({"impair": in_force})),
            false => Ok(reply::no_content()),
        }
    }
}

pub fn impair_from(body: Object) -> Result<Impair, ApiError> {
    expect_keys(body.keys(), &["client", "server", "seed"])?;
    config::impair_from(&map(body)).map_err(ApiError::bad_request)
}

fn map(entries: Object) -> Param {
    Param::Map(entries.into_iter().filter_map(|(key, value)| Some((key, param(value)?))).collect())
}

/// Treats null as absent.
fn param(value: Value) -> Option<Param> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(value) => Param::Boolean(value),
        Value::Number(it) => it.as_i64().map(Param::Integer).or(it.as_f64().map(Param::Number))?,
        Value::String(text) => Param::Text(text),
        Value::Array(items) => Param::List(items.into_iter().filter_map(param).collect()),
        Value::Object(entries) => map(entries),
    })
}
