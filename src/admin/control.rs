//! `/api/v1/reload` and `/api/v1/upgrade`, which the proxy's main loop carries out.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::Admin;
use super::connection::ConnectionTimer;
use super::reply::{self, ApiError, ApiResult};
use super::request::{Object, expect_keys};
use crate::config::parse_duration;
use crate::upgrade::Summary;

pub const DEFAULT_UPGRADE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_UPGRADE_TIMEOUT: Duration = Duration::from_secs(600);

type Reply<T> = oneshot::Sender<Result<T, String>>;

pub enum ControlRequest {
    /// The reply has the changed keys that have not taken effect.
    Reload(Reply<Vec<&'static str>>),
    /// The new process has this long to load its config.
    Upgrade(Duration, Reply<Summary>),
}

impl Admin {
    pub(super) async fn reload(&self) -> ApiResult {
        match &self.ask(ControlRequest::Reload).await?[..] {
            [] => Ok(reply::no_content()),
            keys => reply::ok(&json!({ "needs_restart": keys })),
        }
    }

    pub(super) async fn upgrade(&self, body: &Object, timer: &ConnectionTimer) -> ApiResult {
        expect_keys(body.keys(), &["timeout"])?;
        let read = |it: &Value| {
            let span = parse_duration(it.as_str()?).ok();
            span.filter(|span| !span.is_zero() && *span <= MAX_UPGRADE_TIMEOUT)
        };
        let timeout = body.get("timeout").map_or(Some(DEFAULT_UPGRADE_TIMEOUT), read);
        let timeout = timeout.ok_or_else(|| {
            ApiError::bad_request("`timeout` must be like \"30s\", and at most 10 minutes")
        })?;
        timer.cancel_deadline();
        reply::ok(&json!(self.ask(|reply| ControlRequest::Upgrade(timeout, reply)).await?))
    }

    async fn ask<T>(
        &self,
        request: impl FnOnce(Reply<T>) -> ControlRequest,
    ) -> Result<T, ApiError> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.requests.send(request(reply)).await;
        let ended = || Err("the proxy is shutting down, or has just been upgraded".into());
        outcome.await.unwrap_or_else(|_| ended()).map_err(ApiError::conflict)
    }
}
