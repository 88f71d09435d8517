//! Runs a Lua file that has no hooks, such as a test file or a decoder, in a script's sandbox and
//! budget.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use mlua::{Function, IntoLuaMulti, Lua, LuaString, Result, Table, Value};

use super::budget::{STEPS_TO_LOAD, StepBudget};
use super::call::CallContext;
use super::error::{self, HOST_CHUNK, LuaError, SourceFiles, SourceLine};
use super::globals::Globals;
use super::log::Logger;
use super::sandbox::Sandbox;
use super::{modules, require, source};
use crate::config;
use crate::metrics::RouteMetrics;
use crate::model::Moment;

/// The globals that are removed, because they have no meaning without hooks.
const WITHHELD: [&str; 10] = [
    "params", "bans", "clock", "http", "limit", "lists", "metrics", "servers", "sessions", "store",
];

pub struct Standalone {
    pub globals: Table,
    file: config::Script,
    sources: Rc<SourceFiles>,
    /// Described in `standalone.lua`.
    protected: Function,
    /// The full text of an error from Rust, which may have several lines.
    full_message: Rc<RefCell<Option<String>>>,
    pub(super) call: Rc<CallContext>,
    sandbox: Sandbox,
}

impl Standalone {
    pub fn new(file: &config::Script, metrics: &RouteMetrics) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let Sandbox { lua, library, budget, .. } = &sandbox;
        let (call, sources) =
            (CallContext::new(metrics, Arc::default(), budget.clone()), Rc::default());
        SourceFiles::add(&sources, &file.name);
        budget.refill(STEPS_TO_LOAD);
        modules::install(lua, &call, library)?;
        let logger = Logger::new(file.name.clone(), metrics.script(&file.name), call.clone());
        let globals = Globals::new(&sandbox, &[], logger)?.table;
        WITHHELD.into_iter().try_for_each(|name| globals.raw_remove(name))?;

        let full_message = Rc::<RefCell<_>>::default();
        let (record_error, recorded) =
            (sandbox.record_error(sources.clone())?, full_message.clone());
        let handler = lua.create_function(move |_, thrown: Value| {
            if let Value::Error(error) = &thrown {
                recorded.replace(Some(error::message(error)));
            }
            record_error.call::<()>(thrown)
        })?;
        let compile = require::compiler(lua, &call, file, &globals, &sources)?;
        let protected = (lua.load(include_str!("standalone.lua")).set_name(HOST_CHUNK)).call((
            &globals,
            lua.type_metatable::<LuaString>(),
            compile,
            handler,
        ))?;
        Ok(Self { globals, file: file.clone(), sources, protected, full_message, call, sandbox })
    }

    pub fn lua(&self) -> &Lua {
        &self.sandbox.lua
    }

    pub fn budget(&self) -> &Rc<StepBudget> {
        &self.sandbox.budget
    }

    /// Runs the file's top level. An error starts with the file and line.
    pub fn load(&self, steps: u64) -> std::result::Result<(), String> {
        let chunk = self.compile().map_err(|failure| failure.in_file(&self.file.name))?;
        self.call(&chunk, (), steps)
    }

    /// Calls one of the file's functions. An error starts with the file and line.
    pub fn call(
        &self,
        function: &Function,
        arguments: impl IntoLuaMulti,
        steps: u64,
    ) -> std::result::Result<(), String> {
        self.run(function, arguments, steps).map_err(|failure| {
            let full_message =
                self.full_message.take().filter(|_| self.budget().exhausted().is_none());
            let place = failure.place.or_else(|| self.definition(function));
            LuaError::new(place, full_message.unwrap_or(failure.text)).in_file(&self.file.name)
        })
    }

    /// As [`Self::call`], with an error that is fit for the log.
    pub(super) fn run(
        &self,
        function: &Function,
        arguments: impl IntoLuaMulti,
        steps: u64,
    ) -> std::result::Result<(), LuaError> {
        self.sandbox.run(&self.protected, (function, arguments), steps)
    }

    /// Ends loading. From now on no file can be read, and log lines are rate-limited as a hook's
    /// are.
    pub(super) fn end_loading(&self, now: Moment) {
        self.call.loading.set(false);
        self.call.now.set(now);
    }

    pub(super) fn definition(&self, function: &Function) -> Option<SourceLine> {
        self.sources.definition(function)
    }

    pub(super) fn compile(&self) -> std::result::Result<Function, LuaError> {
        let config::Script { name, source, .. } = &self.file;
        source::compile(self.lua(), name, source, &self.globals).map_err(|error| {
            LuaError::parse(error::message(&error).as_bytes(), &self.sources, None)
        })
    }
}
