//! `/api/v1/routes/ROUTE/commands/NAME`

use hyper::StatusCode;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::Admin;
use super::reply::{self, ApiError, ApiResult};
use super::request::{Object, decode_segment, expect_keys, must_be};
use crate::model::{LONG_TEXT, SHORT_TEXT, safe_text};
use crate::plan::RoutePlan;
use crate::relay::clock;
use crate::script::CommandError;

const MAX_ARGUMENTS: usize = 64;

impl Admin {
    pub(super) async fn run_command(&self, route: &str, command: &str, body: &Object) -> ApiResult {
        let (route, command, arguments) =
            (decode_segment(route), decode_segment(command), arguments(body)?);
        let turn = self.command_turn.clone().acquire_owned().await;
        let unknown = || ApiError::not_found(format!("there is no route `{route:.64}`"));
        let plan = self.route(&route).ok_or_else(unknown)?.plan.clone();
        if !plan.has_commands {
            return Err(ApiError::not_found(format!(
                "no script of route `{route}` has `on_command`"
            )));
        }
        // On this thread, a slow command would hold up health checks. The other thread keeps the
        // turn and writes the log, because the command goes on even if its caller hangs up.
        let outcome = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            run(&plan, &command, &arguments)
        });
        let panicked = |error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error);
        reply::ok(&json!({"result": outcome.await.map_err(panicked)??}))
    }
}

fn run(plan: &RoutePlan, command: &str, arguments: &[String]) -> Result<Value, ApiError> {
    let outcome = plan.run_command(command, arguments, clock::now());
    let (route, command) = (&*plan.name, safe_text(command.as_bytes(), SHORT_TEXT));
    let args = safe_text(plan.rules.redact.text(&arguments.join(" ")).as_bytes(), LONG_TEXT);
    outcome.inspect(|_| info!(route, command, args, "ran a command")).map_err(|error| {
        let why = plan.rules.redact.text(&error.to_string()).into_owned();
        warn!(route, command, args, why, "a command failed");
        ApiError::new(status_of(&error), why)
    })
}

/// Scripts get every argument as text, as they do from the command line.
fn arguments(body: &Object) -> Result<Vec<String>, ApiError> {
    expect_keys(body.keys(), &["args"])?;
    let word = |item: &Value| match item {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(item.to_string()),
        _ => None,
    };
    let words = match body.get("args") {
        None | Some(Value::Null) => Some(Vec::new()),
        Some(Value::Array(items)) if items.len() <= MAX_ARGUMENTS => {
            items.iter().map(word).collect()
        }
        Some(_) => None,
    };
    words.ok_or_else(|| must_be("args", &format!("a list of at most {MAX_ARGUMENTS} strings")))
}

fn status_of(error: &CommandError) -> StatusCode {
    match error {
        CommandError::Unknown(_) => StatusCode::NOT_FOUND,
        CommandError::Refused(_) => StatusCode::BAD_REQUEST,
        CommandError::Failed(_) | CommandError::Load(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
