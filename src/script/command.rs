//! Runs the hooks that are about no session: `on_command`, which an operator calls through the
//! admin API, and `on_timer`.

use mlua::{Value, Variadic};
use serde_json::Value as Json;

use super::budget::STEPS_PER_CALL;
use super::error::{self, LoadError, LuaError, escape};
use super::json::JsonReader;
use super::loaded::LoadedScript;
use super::{Scripts, arguments};
use crate::model::Moment;

/// A command runs on no worker, and may have every session of its route to go through.
const STEPS_PER_COMMAND: u64 = 10 * STEPS_PER_CALL;

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error(
        "no script knows the command `{0:.64}`; `on_command` returns a value for those that it knows"
    )]
    Unknown(String),
    /// The script has returned nil and this reason.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Load(#[from] LoadError),
}

impl Scripts {
    pub fn has_commands(&self) -> bool {
        self.chain.iter().any(|script| script.on_command.is_some())
    }

    pub fn has_timer(&self) -> bool {
        self.chain.iter().any(|script| script.on_timer.is_some())
    }

    /// A script that fails is reported, and the later ones still run.
    pub fn on_timer(&self, now: Moment) {
        self.call.now.set(now);
        for script in &self.chain {
            let Some(hook) = &script.on_timer else { continue };
            self.sandbox.budget.refill(STEPS_PER_COMMAND);
            if let Err(failure) = script.call(hook, (), &self.sandbox) {
                script.report(&failure, &self.call.route, None, now);
            }
        }
    }

    /// Offers the command to each script in turn, until one returns something. They share a budget.
    pub fn on_command(
        &self,
        name: &str,
        words: &[String],
        now: Moment,
    ) -> Result<Json, CommandError> {
        self.call.now.set(now);
        self.sandbox.budget.refill(STEPS_PER_COMMAND);
        for script in &self.chain {
            let Some(hook) = &script.on_command else { continue };
            let arguments = (name, words.iter().map(String::as_str).collect::<Variadic<_>>());
            let outcome = script.call(hook, arguments, &self.sandbox).and_then(|()| {
                self.take_result(script).map_err(|error| hook.error(error::message(&error)))
            });
            match outcome.map_err(|failure| self.fail(script, &failure, now))? {
                Ok(Json::Null) => {}
                answer => return answer.map_err(CommandError::Refused),
            }
        }
        Err(CommandError::Unknown(name.into()))
    }

    /// The outer error is the script's mistake, and the inner one its reason to refuse.
    fn take_result(&self, script: &LoadedScript) -> mlua::Result<Result<Json, String>> {
        let [value, why]: [Value; 2] = [script.results.raw_get(1)?, script.results.raw_get(2)?];
        if value.is_nil() && !why.is_nil() {
            return Ok(Err(escape(&arguments::string("the reason for a refusal", &why)?)));
        }
        let (what, budget) = ("what `on_command` returns", &*self.sandbox.budget);
        JsonReader { what, budget, is_strict: false }.read(&value).map(Ok)
    }

    fn fail(&self, script: &LoadedScript, failure: &LuaError, now: Moment) -> CommandError {
        script.report(failure, &self.call.route, None, now);
        CommandError::Failed(failure.in_file(&script.name))
    }
}
