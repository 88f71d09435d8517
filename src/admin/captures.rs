//! `/api/v1/captures` and `/api/v1/sessions/ID/capture`

use std::cmp::Reverse;
use std::io::{self, Read};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use hyper::StatusCode;
use serde_json::{Value, json};
use tracing::info;

use super::connection::ConnectionTimer;
use super::reply::{self, ApiError, ApiResult};
use super::request::decode_segment;
use super::{Admin, view};
use crate::capture::{CaptureFile, Recorder};
use crate::registry::{Command, SessionRecord};

impl Admin {
    pub(super) async fn trigger_capture(&self, id: &str) -> ApiResult {
        let record = self.record(id)?;
        self.recorder_of(&record)?;
        record.request(Command::Capture).await?;
        info!(route = &*record.route, session = record.id, "triggered a capture");
        Ok(reply::no_content())
    }

    pub(super) async fn download_session(&self, id: &str, timer: Rc<ConnectionTimer>) -> ApiResult {
        let record = self.record(id)?;
        let recorder = self.recorder_of(&record)?;
        let name = format!("{}-session-{}.pcapng", record.route, record.id);
        let download = self.download(timer, &name, move |out| {
            recorder.flush();
            let id = record.id;
            if recorder.extract(id, record.opened.as_nanos() as u64, out).map_err(unreadable)? > 0 {
                return Ok(());
            }
            let hint = if recorder.is_triggered() { "; it has to be triggered first" } else { "" };
            Err(ApiError::not_found(format!("the captures hold nothing of session {id}{hint}")))
        });
        download.await
    }

    pub(super) async fn list_captures(&self) -> ApiResult {
        let recorders = self.recorders();
        let list = move || {
            let mut all = Vec::new();
            for (route, recorder) in recorders {
                all.extend(recorder.files()?.into_iter().map(|stored| (route.clone(), stored)));
            }
            all.sort_by_key(|(_, stored)| Reverse(stored.started));
            Ok(all.iter().map(|(route, stored)| describe(route, stored)).collect::<Value>())
        };
        let listed = tokio::task::spawn_blocking(list).await.map_err(io::Error::from).flatten();
        reply::ok(&json!({"captures": listed.map_err(unreadable)?}))
    }

    pub(super) async fn download_capture(&self, id: &str, timer: Rc<ConnectionTimer>) -> ApiResult {
        let (id, recorders) = (decode_segment(id), self.recorders());
        let wanted = id.to_string();
        // The id reaches a response header only if it names an existing capture.
        let download = self.download(timer, &id, move |out| {
            for (_, recorder) in recorders {
                let Some((_, file)) = recorder.open(&wanted).map_err(unreadable)? else { continue };
                recorder.flush();
                // Copies only the current length, as the file may grow faster than the client
                // reads.
                let size = file.metadata().map_err(unreadable)?.len();
                return io::copy(&mut file.take(size), out).map(drop).map_err(unreadable);
            }
            Err(ApiError::not_found(
                "no capture has this id; `tollbridge capture` and /api/v1/captures list them",
            ))
        });
        download.await
    }

    fn recorders(&self) -> Vec<(Arc<str>, Arc<Recorder>)> {
        let plans = self.applied.borrow();
        let plans = plans.routes.iter().map(|route| &route.plan);
        plans.filter_map(|plan| Some((plan.name.clone(), plan.recorder.clone()?))).collect()
    }

    fn recorder_of(&self, record: &SessionRecord) -> Result<Arc<Recorder>, ApiError> {
        let recorder = self.route(&record.route).and_then(|route| route.plan.recorder.clone());
        recorder
            .ok_or_else(|| ApiError::conflict(format!("route `{}` has no `capture`", record.route)))
    }
}

fn describe(route: &str, CaptureFile { id, started, modified, size }: &CaptureFile) -> Value {
    let time = |time: &SystemTime| view::time(time.duration_since(UNIX_EPOCH).unwrap_or_default());
    json!({"id": id, "route": route, "started": time(started), "modified": time(modified), "size": size})
}

fn unreadable(error: io::Error) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot read the captures: {error}"))
}
