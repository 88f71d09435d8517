//! The Lua host, which runs a route's scripts on its sessions and packets. The API that scripts can
//! rely on is in `docs/reference/lua-api.md`.

mod actions;
pub mod arguments;
mod budget;
mod call;
mod carry;
mod contents;
mod decoder;
mod expression;
mod failure;
mod garbage;
mod globals;
mod levels;
mod log;
mod message;
mod modules;
mod packet;
mod pattern;
mod program;
mod require;
mod sandbox;
mod session;
mod source;
mod standalone;
pub mod tables;
#[cfg(test)]
mod tests;
mod visit;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use mlua::LuaString;

use crate::config;
use crate::decode::Reading;
use crate::metrics::RouteMetrics;
use crate::model::{
    Bucket, Direction, Fallback, Impair, Moment, Packet, Rate, Reason, SessionInfo, Verdict,
};
use crate::net::Destination;
use crate::store::{LimiterUsage, Store};
use budget::STEPS_PER_CALL;
pub use budget::{Budget, MEMORY, TICK};
use call::{Actions, Call, Choice};
pub use decoder::LuaProtocol;
pub use expression::{Expression, ExpressionInput};
pub use failure::{LoadError, escape, key_text, message};
pub use garbage::{defer_garbage, free_garbage_step};
use program::{Dispatch, Hook, Program};
use sandbox::Sandbox;
pub use standalone::Standalone;
use visit::Visit;

/// A call that uses up its budget blocks the worker for milliseconds. Once a route has had more
/// such overruns than this, each session that causes another gets a hundredth of the budget for
/// [`PENALTY`]. Its ordinary packets still pass, and a runaway call costs little.
const OVERRUNS: Rate = Rate::new(2.0, 8.0);
const LEASH: Duration = Duration::from_secs(5);
const STEPS_ON_LEASH: u64 = STEPS_PER_CALL / 100;

/// One route's scripts on one worker. They have a Lua state of their own, so that one route cannot
/// use up another's memory.
pub struct Scripts {
    programs: Vec<Program>,
    on_error: Fallback,
    call: Rc<Call>,
    /// `packet.from` for each direction, made once.
    senders: [LuaString; 2],
    last_key: Cell<i64>,
    overruns: Bucket,
    sandbox: Sandbox,
}

/// One session's side of a route's scripts. Dropping it frees what they keep in `session.state`.
pub struct ScriptSession {
    scripts: Rc<Scripts>,
    info: Rc<SessionInfo>,
    /// The key under which each script keeps its `session` object.
    key: i64,
    /// How many of the scripts have seen the client connect: all of them, unless one refused it.
    met: usize,
    choice: Cell<Choice>,
    /// Until this time, the session's packets and ticks get a reduced budget.
    leashed_until: Cell<Moment>,
}

/// The store and the limiters, which all scripts in the process share. They outlive reloads.
#[derive(Default)]
pub struct SharedScriptState {
    store: Arc<Store>,
    limiters: levels::Limiters,
}

/// What scripts have asked for, beside the verdict.
#[derive(Debug, Default, PartialEq)]
pub struct Effects {
    pub verified: bool,
    /// A ban also closes the session. The pipeline decides whether the address may be banned.
    pub ban: Option<(Duration, Reason)>,
    pub connect_to: Option<Destination>,
    /// Packets to send, in order. Each is treated as if it came from the given side.
    pub sends: Vec<(Direction, Bytes)>,
    /// Keys and values, both short plain text.
    pub tags: Vec<(String, String)>,
    /// The sender and the reason of each.
    pub dropped_messages: Vec<(Direction, Reason)>,
    /// How long to delay the packet, if it passes.
    pub delay: Option<Duration>,
    /// `Some(None)` returns the session to the route's `impair` settings.
    pub impair: Option<Option<Arc<Impair>>>,
    pub capture: Option<Reason>,
}

impl SharedScriptState {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, ..Self::default() }
    }

    /// Takes the usage of up to `most` fleet limiter keys that has not been sent to Redis yet.
    pub fn take_usage(&self, most: usize) -> Vec<LimiterUsage> {
        self.limiters.take_usage(most)
    }
}

impl Scripts {
    /// Compiles each script and runs its top level.
    pub fn load(
        scripts: &[config::Script],
        on_error: Fallback,
        metrics: &RouteMetrics,
        shared: &Arc<SharedScriptState>,
    ) -> Result<Rc<Self>, LoadError> {
        let sandbox = Sandbox::new().expect("the host's own Lua loads");
        let senders = Direction::BOTH
            .map(|from| sandbox.lua.create_string(from.sender()).expect("a new state has room"));
        let call = Call::new(metrics, shared.clone(), sandbox.budget.clone());
        modules::install(&sandbox.lua, &call, &sandbox.library).expect("a new state has room");
        let load = |script| Program::load(script, &sandbox, &call, metrics);
        let programs = scripts.iter().map(load).collect::<Result<_, _>>()?;
        call.loading.set(false);
        let (last_key, overruns) = Default::default();
        Ok(Rc::new(Self { programs, on_error, call, senders, last_key, overruns, sandbox }))
    }

    /// Fails if a script needs a decoder. Called for a route that has none.
    pub fn check_without_decoder(&self) -> Result<(), LoadError> {
        self.programs.iter().try_for_each(Program::check_without_decoder)
    }

    pub fn ticks(&self) -> bool {
        self.programs.iter().any(|program| program.on_tick.is_some())
    }

    /// Whether a script can still act on a session once `on_connect` is over.
    pub fn runs_after_connect(&self) -> bool {
        let judges = |it: &Program| it.on_packet.is_some() || it.on_message.is_some();
        self.ticks() || self.programs.iter().any(judges)
    }

    /// Fails only when Lua is out of memory.
    pub fn attach(self: &Rc<Self>, info: Rc<SessionInfo>) -> Result<ScriptSession, Reason> {
        let key = self.last_key.get() + 1;
        self.last_key.set(key);
        let (met, (choice, leashed_until)) = (self.programs.len(), Default::default());
        let session =
            ScriptSession { scripts: self.clone(), info, key, met, choice, leashed_until };
        self.programs.iter().try_for_each(|program| program.open(key, &self.sandbox))?;
        Ok(session)
    }

    /// Moves a session here from the scripts that a reload has replaced. No hook runs. Each
    /// `session.state` goes to the script of the same name, and the n-th of a name to the n-th.
    /// Fails only when Lua is out of memory.
    pub fn adopt(self: &Rc<Self>, old: ScriptSession) -> Result<ScriptSession, Reason> {
        let session = self.attach(old.info.clone())?;
        session.choice.set(old.choice.get());
        let mut unclaimed: Vec<_> = old.scripts.programs.iter().collect();
        for program in &self.programs {
            let Some(index) = unclaimed.iter().position(|old| old.name == program.name) else {
                continue;
            };
            let original = unclaimed.remove(index).state(old.key);
            let (from, to) = (&old.scripts.sandbox.lua, &self.sandbox.lua);
            original
                .and_then(|original| carry::carry(from, original, to, program.state(session.key)?))
                .map_err(|_| program.out_of_room())?;
        }
        Ok(session)
    }
}

impl ScriptSession {
    /// Sets whether `session:connect_to()` may be called. It may succeed only once.
    pub fn let_choose_server(&mut self, may: bool) {
        self.choice.set(match self.choice.get() {
            _ if may => Choice::Open,
            Choice::Made => Choice::Made,
            _ => Choice::NotTheirs,
        });
    }

    /// Whether a script decides on this side's packets by their messages.
    pub fn filters_messages(&self, from: Direction) -> bool {
        self.scripts.programs.iter().any(|program| program.filters_messages(from))
    }

    /// Runs `on_connect`. An error is the reason to refuse the client.
    pub fn on_connect(&mut self, now: Moment, effects: &mut Effects) -> Result<(), Reason> {
        for (index, program) in self.scripts.programs.iter().enumerate() {
            let Some(hook) = &program.on_connect else { continue };
            let Some(actions) = self.run(program, hook, self.key, Fallback::Close, now) else {
                continue;
            };
            if let Verdict::Close(reason) = actions.settle(effects) {
                self.met = index + 1;
                return Err(reason);
            }
        }
        Ok(())
    }

    /// Runs `on_packet` and `on_message`. If they change the packet, `reading` is updated to match.
    /// Most calls ask for nothing, and leave `effects` as `None`.
    pub fn on_packet(
        &mut self,
        from: Direction,
        packet: &mut Packet,
        reading: &mut Reading,
        now: Moment,
        effects: &mut Option<Effects>,
    ) -> Verdict {
        if reading.decoded.is_some() {
            return Visit { session: self, from, packet, now, effects }.run(reading);
        }
        let Scripts { programs, on_error, call, sandbox, .. } = &*self.scripts;
        for program in programs.iter().filter(|program| program.from != Some(from.reverse())) {
            let (Some(hook), None) = (&program.on_packet, &program.messages) else { continue };
            call.server.set(packet.server);
            let arguments = (self.key, from, &packet.data[..]);
            sandbox.budget.refill(self.steps(now));
            let Some(mut actions) = self.run_on_budget(program, hook, arguments, *on_error, now)
            else {
                continue;
            };
            if let Some(data) = actions.replacement.take() {
                packet.data = data;
            }
            match actions.settle(effects.get_or_insert_default()) {
                Verdict::Pass => {}
                verdict => return verdict,
            }
        }
        Verdict::Pass
    }

    /// Runs `on_tick`. An error closes the session.
    pub fn on_tick(&mut self, now: Moment, effects: &mut Effects) -> Result<(), Reason> {
        self.run_each(|it| &it.on_tick, self.steps(now), self.scripts.on_error, now, effects)
    }

    /// Runs `on_resume`, with the client's new connection in `info`. An error closes the session.
    pub fn on_resume(
        &mut self,
        info: Rc<SessionInfo>,
        now: Moment,
        effects: &mut Effects,
    ) -> Result<(), Reason> {
        self.set_info(info)?;
        self.run_each(|it| &it.on_resume, STEPS_PER_CALL, Fallback::Close, now, effects)
    }

    /// Changes what scripts read from `session`. An error closes the session.
    pub fn set_info(&mut self, info: Rc<SessionInfo>) -> Result<(), Reason> {
        self.info = info;
        let mut programs = self.scripts.programs.iter();
        programs.try_for_each(|it| it.forget_fields(self.key).map_err(|_| it.out_of_room()))
    }

    /// Runs `on_close`, and returns the reason for a capture, which is all that it can still ask
    /// for. If a script refused the client, the scripts after that one are skipped.
    pub fn on_close(&mut self, reason: &Reason, now: Moment) -> Option<Reason> {
        let mut capture = None;
        for program in &self.scripts.programs[..self.met] {
            if let Some(hook) = &program.on_close {
                let asked =
                    self.run(program, hook, (self.key, reason.label()), Fallback::Pass, now);
                capture = capture.or(asked.and_then(|actions| actions.effects.capture));
            }
        }
        capture
    }

    /// Calls a hook of every script, until one closes the session.
    fn run_each(
        &self,
        hook_of: fn(&Program) -> &Option<Hook>,
        steps: u64,
        fallback: Fallback,
        now: Moment,
        effects: &mut Effects,
    ) -> Result<(), Reason> {
        for program in &self.scripts.programs {
            let Some(hook) = hook_of(program) else { continue };
            self.scripts.sandbox.budget.refill(steps);
            if let Some(actions) = self.run_on_budget(program, hook, self.key, fallback, now)
                && let Verdict::Close(reason) = actions.settle(effects)
            {
                return Err(reason);
            }
        }
        Ok(())
    }

    fn is_leashed(&self, now: Moment) -> bool {
        now < self.leashed_until.get()
    }

    /// The budget for one packet or one tick.
    fn steps(&self, now: Moment) -> u64 {
        if self.is_leashed(now) { STEPS_ON_LEASH } else { STEPS_PER_CALL }
    }

    /// Calls one hook of one script. If it fails, its actions are discarded and `fallback` applies.
    fn run(
        &self,
        program: &Program,
        hook: &Hook,
        arguments: impl mlua::IntoLuaMulti,
        fallback: Fallback,
        now: Moment,
    ) -> Option<Box<Actions>> {
        self.scripts.sandbox.budget.refill(STEPS_PER_CALL);
        self.run_on_budget(program, hook, arguments, fallback, now)
    }

    /// As [`Self::run`], on what is left of the budget.
    fn run_on_budget<A>(
        &self,
        program: &Program,
        hook: &Hook<impl Dispatch<A>>,
        arguments: A,
        fallback: Fallback,
        now: Moment,
    ) -> Option<Box<Actions>> {
        let Scripts { call, sandbox, overruns, .. } = &*self.scripts;
        call.now.set(now);
        call.session.replace(Some(self.info.clone()));
        call.choice.set(self.choice.get());
        let outcome = program.call(hook, arguments, sandbox);
        let actions = call.take_actions();
        let Err(failure) = outcome else {
            self.choice.set(call.choice.get());
            return actions;
        };
        let verdict = match fallback {
            // An exhausted budget never passes a packet. Otherwise a client could bypass a filter
            // by making it slow.
            Fallback::Pass if sandbox.budget.exhausted().is_none() => Verdict::Pass,
            Fallback::Pass | Fallback::Drop => Verdict::Drop(Reason::ScriptError),
            Fallback::Close => Verdict::Close(Reason::ScriptError),
        };
        if sandbox.budget.has_run_long()
            && !self.is_leashed(now)
            && !overruns.take(1, OVERRUNS, now)
        {
            self.leashed_until.set(now + LEASH);
        }
        program.recover(self.key, sandbox);
        program.report(&failure, &self.info, now);
        Some(Box::new(Actions { verdict: Some(verdict), failed: true, ..Actions::default() }))
    }
}

impl Drop for ScriptSession {
    fn drop(&mut self) {
        for program in &self.scripts.programs {
            program.forget(self.key);
        }
    }
}
