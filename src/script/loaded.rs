//! One loaded script: its hooks, and the metrics and log lines about their calls.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use mlua::{Function, IntoLuaMulti, Lua, Table, Value};
use tracing::error;

use super::HOOK_FAILURES;
use super::budget::{STEPS_PER_CALL, STEPS_TO_LOAD};
use super::call::CallContext;
use super::error::{self, HOST_CHUNK, LoadError, LuaError, SourceFiles, SourceLine};
use super::globals::{Globals, HOOKS};
use super::sandbox::Sandbox;
use super::{log, message, packet, require, session, source};
use crate::config;
use crate::metrics::{RouteMetrics, ScriptError, ScriptMetrics};
use crate::model::{Direction, Moment, Reason};
use crate::sys::lua::{PacketArguments, PacketHook, packet_readers};

/// One in this many calls is timed. It is a prime, so that periodic traffic is sampled fairly.
const SAMPLE_EVERY: u8 = 61;

pub struct LoadedScript {
    pub on_connect: Option<Hook>,
    pub on_packet: Option<Hook<PacketHook>>,
    pub on_message: Option<Hook>,
    pub on_tick: Option<Hook>,
    pub on_resume: Option<Hook>,
    pub on_warn: Option<Hook>,
    pub on_kick: Option<Hook>,
    pub on_close: Option<Hook>,
    pub on_command: Option<Hook>,
    pub on_timer: Option<Hook>,
    /// Goes on with an `on_connect` that has waited for an HTTP response.
    pub on_response: Option<Hook>,
    /// What `on_command` has returned.
    pub results: Table,
    pub name: Arc<str>,
    /// The only direction whose packets it sees, if not both.
    pub from: Option<Direction>,
    /// The only messages that it sees, with their packets, if not all.
    pub messages: Option<Vec<String>>,
    /// Whether it decides on packets by their messages, and so misses one that does not decode.
    filters_messages: bool,
    metrics: Arc<ScriptMetrics>,
    calls_since_sample: Cell<u8>,
    // These three are described in `dispatch.lua`.
    sessions: Table,
    open: Function,
    leave: Function,
}

pub struct Hook<D = Function> {
    dispatch: D,
    /// Where the hook is defined. An error that has no line of its own is reported at this one.
    place: Option<SourceLine>,
}

/// Prepares a script's `packet`, `message` and `session` objects, and calls one of its hooks.
pub trait Dispatch<A> {
    fn dispatch(&self, arguments: A) -> mlua::Result<()>;
}

impl LoadedScript {
    pub fn load(
        script: &config::Script,
        sandbox: &Sandbox,
        call: &Rc<CallContext>,
        route: &RouteMetrics,
    ) -> Result<Self, LoadError> {
        let named = |failure| LoadError { file: script.name.clone(), failure };
        let sources = Rc::<SourceFiles>::default();
        sources.add(&script.name);
        let from_lua =
            |error| named(LuaError::parse(error::message(&error).as_bytes(), &sources, None));
        let metrics = route.script(&script.name);

        sandbox.budget.refill(STEPS_TO_LOAD);
        let logger = log::Logger::new(script.name.clone(), metrics.clone(), call.clone());
        let globals = Globals::new(sandbox, &script.params, logger).map_err(from_lua)?;
        let dispatch = dispatcher(script, &sources, &globals, sandbox, call).map_err(from_lua)?;
        let chunk = source::compile(&sandbox.lua, &script.name, &script.source, &globals.table)
            .map_err(from_lua)?;
        sandbox
            .run(&dispatch.get("load").map_err(from_lua)?, chunk, STEPS_TO_LOAD)
            .map_err(named)?;

        let hooks = globals.seal();
        if hooks.is_empty() {
            let hooks = HOOKS.join("`, `");
            let text = format!("no hook is defined; define one of `{hooks}`, without `local`");
            return Err(named(LuaError::new(Some((script.name.clone(), 1)), text)));
        }
        Self::new(&sandbox.lua, script, &sources, metrics, &hooks, &dispatch).map_err(from_lua)
    }

    fn new(
        lua: &Lua,
        script: &config::Script,
        sources: &SourceFiles,
        metrics: Arc<ScriptMetrics>,
        hooks: &Table,
        dispatch: &Table,
    ) -> mlua::Result<Self> {
        let defined = |name| hooks.get(name).ok().map(|it: Function| sources.definition(&it));
        let hook_as = |name, entry: &str| -> mlua::Result<_> {
            defined(name)
                .map(|place| Ok(Hook { dispatch: dispatch.get(entry)?, place }))
                .transpose()
        };
        let hook = |name| hook_as(name, name);
        let packet_hook = |place| -> mlua::Result<_> {
            let parts = dispatch.get::<Function>("on_packet_parts")?.call(())?;
            Ok(Hook { dispatch: PacketHook::new(lua, &parts)?, place })
        };
        // A hook without parameters has nothing to act on. It only says that a decoder is needed.
        let on_message = hooks.get::<Function>("on_message").ok().map(|hook| hook.info());
        let filters_messages = on_message.is_some_and(|it| it.num_params > 0 || it.is_vararg)
            || (script.messages.is_some() && defined("on_packet").is_some());
        Ok(Self {
            filters_messages,
            on_connect: hook("on_connect")?,
            on_packet: defined("on_packet").map(packet_hook).transpose()?,
            on_message: hook("on_message")?,
            on_tick: hook("on_tick")?,
            on_resume: hook("on_resume")?,
            on_warn: hook("on_warn")?,
            on_kick: hook("on_kick")?,
            on_close: hook("on_close")?,
            on_command: hook("on_command")?,
            on_timer: hook("on_timer")?,
            on_response: hook_as("on_connect", "on_response")?,
            results: dispatch.get("results")?,
            name: script.name.clone(),
            from: script.from,
            messages: script.messages.clone(),
            metrics,
            calls_since_sample: Cell::new(0),
            sessions: dispatch.get("sessions")?,
            open: dispatch.get("open")?,
            leave: dispatch.get("leave")?,
        })
    }

    /// Fails if the script needs a decoder.
    pub fn check_without_decoder(&self) -> Result<(), LoadError> {
        let Some(hook) = &self.on_message else { return Ok(()) };
        let text = "`on_message` would never run; give the route a `decoder`";
        Err(LoadError { file: self.name.clone(), failure: hook.error(text) })
    }

    pub fn filters_messages(&self, from: Direction) -> bool {
        self.filters_messages && self.from != Some(from.reverse())
    }

    pub fn wants(&self, message: &str) -> bool {
        self.messages.as_ref().is_none_or(|wanted| wanted.iter().any(|name| name == message))
    }

    /// Makes this script's `session` object.
    pub fn open(&self, key: i64, sandbox: &Sandbox) -> Result<(), Reason> {
        sandbox.run(&self.open, key, STEPS_PER_CALL).map_err(|_| self.out_of_memory())
    }

    /// This script's `session.state`.
    pub fn state(&self, key: i64) -> mlua::Result<Table> {
        self.sessions.raw_get::<Table>(key)?.raw_get::<Table>(2)?.raw_get("state")
    }

    /// Clears the cached fields of the `session` object, so that they are read again.
    pub fn forget_fields(&self, key: i64) -> mlua::Result<()> {
        let fields = self.sessions.raw_get::<Table>(key)?.raw_get::<Table>(2)?;
        let mut read = session::FIELDS.iter().filter(|&&name| name != "state");
        read.try_for_each(|&name| fields.raw_set(name, Value::Nil))
    }

    /// Counts a session that did not fit in Lua's memory.
    pub fn out_of_memory(&self) -> Reason {
        self.metrics.errors.inc();
        Reason::ScriptError
    }

    /// Calls a hook with what is left of the budget.
    pub fn call<A>(
        &self,
        hook: &Hook<impl Dispatch<A>>,
        arguments: A,
        sandbox: &Sandbox,
    ) -> Result<(), LuaError> {
        let calls = self.calls_since_sample.get();
        self.calls_since_sample.set((calls + 1) % SAMPLE_EVERY);
        let _timer = (calls == 0).then(|| self.metrics.duration.start_timer());
        let outcome = sandbox.outcome(hook.dispatch.dispatch(arguments));
        outcome
            .map_err(|failure| LuaError { place: failure.place.or(hook.place.clone()), ..failure })
    }

    /// Invalidates the objects of a call that failed, which may have stopped before doing so.
    pub fn recover(&self, key: i64, sandbox: &Sandbox) {
        // This allocates nothing. If it still fails, a script that kept an object gets its error
        // later.
        sandbox.budget.without_charge(|| sandbox.run(&self.leave, key, STEPS_PER_CALL)).ok();
    }

    pub fn report(&self, failure: &LuaError, route: &str, session: Option<u64>, now: Moment) {
        report(&self.metrics, route, &self.name, session, failure, now);
    }

    pub fn forget(&self, key: i64) {
        // Clearing a key allocates nothing.
        self.sessions.raw_set(key, Value::Nil).ok();
    }
}

impl<D> Hook<D> {
    /// An error that is the hook's as a whole.
    pub fn error(&self, text: impl std::fmt::Display) -> LuaError {
        LuaError::new(self.place.clone(), text)
    }
}

impl<A: IntoLuaMulti> Dispatch<A> for Function {
    fn dispatch(&self, arguments: A) -> mlua::Result<()> {
        self.call(arguments)
    }
}

impl Dispatch<PacketArguments<'_>> for PacketHook {
    fn dispatch(&self, arguments: PacketArguments) -> mlua::Result<()> {
        self.call(arguments)
    }
}

/// Counts and logs an error in a hook or in a decoder. A decoder has no session.
pub fn report(
    metrics: &ScriptMetrics,
    route: &str,
    script: &str,
    session: Option<u64>,
    failure: &LuaError,
    now: Moment,
) {
    metrics.failed(ScriptError { at: now, session, message: failure.in_file(script) });
    if let Some(suppressed) = metrics.error_lines.admit(now) {
        error!(target: HOOK_FAILURES, route, script, session, suppressed, "{}", failure.in_file(script));
    }
}

fn dispatcher(
    script: &config::Script,
    sources: &Rc<SourceFiles>,
    globals: &Globals,
    sandbox: &Sandbox,
    call: &Rc<CallContext>,
) -> mlua::Result<Table> {
    let Sandbox { lua, library, .. } = sandbox;
    let host = lua.create_table()?;
    host.set("globals", &globals.table)?;
    host.set("hooks", &globals.hooks)?;
    host.set("record_error", sandbox.record_error(sources.clone())?)?;
    host.set("compile", require::compiler(lua, call, script, &globals.table, sources)?)?;
    host.set("check_loading", call.function(lua, |_, call, ()| call.check_loading("require"))?)?;
    host.set("packet_readers", lua.create_function(packet_readers)?)?;
    host.set("nil_if_short", packet::nil_if_short(lua)?)?;
    host.set("string_meta", lua.type_metatable::<mlua::LuaString>())?;
    let packet = packet::fields(lua, call)?;
    host.set("message", message::fields(lua, call, &packet)?)?;
    host.set("packet", packet)?;
    host.set("session_meta", session::fields_metatable(lua, call)?)?;
    lua.load(include_str!("dispatch.lua")).set_name(HOST_CHUNK).call((host, library))
}
