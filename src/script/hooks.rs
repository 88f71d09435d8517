//! Calls the hooks of a route's scripts for one session.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::budget::STEPS_PER_CALL;
use super::call::{Actions, ServerChoice};
use super::decoded_hooks::DecodedPacketHooks;
use super::loaded::{Dispatch, Hook, LoadedScript};
use super::modules::http::LuaResponse;
use super::{Effects, SavedState, Scripts};
use crate::decode::Reading;
use crate::http::HttpError;
use crate::model::{Direction, Fallback, Moment, Packet, Rate, Reason, SessionInfo, Verdict};

/// A call that uses up its budget blocks the worker for milliseconds. Once a route has had more
/// such overruns than this, each session that causes another gets a hundredth of the budget for
/// [`THROTTLE_TIME`]. Its ordinary packets still pass, and a runaway call costs little.
const OVERRUNS: Rate = Rate::new(2.0, 8.0);
const THROTTLE_TIME: Duration = Duration::from_secs(5);
const THROTTLED_STEPS: u64 = STEPS_PER_CALL / 100;

/// One session's side of a route's scripts. Dropping it frees what they keep in `session.state`.
pub struct ScriptSession {
    pub(super) scripts: Rc<Scripts>,
    pub(super) info: Rc<SessionInfo>,
    /// The key under which each script keeps its `session` object.
    pub(super) key: i64,
    /// How many of the scripts have seen the client connect: all of them, unless one refused it.
    pub(super) connected: usize,
    pub(super) choice: Cell<ServerChoice>,
    /// Until this time, the session's packets and ticks get a reduced budget.
    pub(super) throttled_until: Cell<Moment>,
}

impl ScriptSession {
    /// Sets whether `session:connect_to()` may be called. It may succeed only once.
    pub fn let_choose_server(&mut self, may: bool) {
        self.choice.set(match self.choice.get() {
            _ if may => ServerChoice::Open,
            ServerChoice::Made => ServerChoice::Made,
            _ => ServerChoice::NotAllowed,
        });
    }

    /// Each script's name, and its `session.state`.
    pub fn save(&self) -> mlua::Result<Vec<(Arc<str>, SavedState)>> {
        let Scripts { chain, sandbox, .. } = &*self.scripts;
        let save = |script: &LoadedScript| SavedState::of(&sandbox.lua, script.state(self.key)?);
        chain.iter().map(|script| Ok((script.name.clone(), save(script)?))).collect()
    }

    /// Whether a script decides on this side's packets by their messages.
    pub fn filters_messages(&self, from: Direction) -> bool {
        self.scripts.chain.iter().any(|script| script.filters_messages(from))
    }

    /// Runs `on_connect`, which may wait for HTTP responses. An error is the reason to refuse the
    /// client.
    pub async fn on_connect(
        &mut self,
        clock: &dyn Fn() -> Moment,
        effects: &mut Effects,
    ) -> Result<(), Reason> {
        let Scripts { chain, call, sandbox, .. } = &*self.scripts;
        for (index, script) in chain.iter().enumerate() {
            self.connected = index + 1;
            let (Some(hook), Some(rest)) = (&script.on_connect, &script.on_response) else {
                continue;
            };
            sandbox.budget.refill(STEPS_PER_CALL);
            let mut asked = self.run(script, hook, self.key, Fallback::Close, clock());
            while let Some(awaited) = asked.as_mut().and_then(|actions| actions.awaited.take()) {
                let steps_left = sandbox.budget.left();
                let response = LuaResponse(awaited.await.unwrap_or(Err(HttpError::Offline)));
                sandbox.budget.refill(steps_left);
                asked.into_iter().for_each(|actions| call.restore_actions(actions));
                asked = self.run(script, rest, (self.key, response), Fallback::Close, clock());
            }
            if let Some(Verdict::Close(reason)) = asked.map(|actions| actions.merge_into(effects)) {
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
            return DecodedPacketHooks { session: self, from, packet, now, effects }.run(reading);
        }
        let Scripts { chain, on_error, call, sandbox, .. } = &*self.scripts;
        for script in chain.iter().filter(|script| script.from != Some(from.reverse())) {
            let (Some(hook), None) = (&script.on_packet, &script.messages) else { continue };
            call.server.set(packet.server);
            let arguments = (self.key, from, &packet.data[..]);
            sandbox.budget.refill(self.steps(now));
            let Some(mut actions) = self.run(script, hook, arguments, *on_error, now) else {
                continue;
            };
            if let Some(data) = actions.replacement.take() {
                packet.data = data;
            }
            match actions.merge_into(effects.get_or_insert_default()) {
                Verdict::Pass => {}
                verdict => return verdict,
            }
        }
        Verdict::Pass
    }

    /// Runs `on_tick`. An error closes the session.
    pub fn on_tick(&mut self, now: Moment, effects: &mut Effects) -> Result<(), Reason> {
        self.run_each(|it| &it.on_tick, None, self.steps(now), self.scripts.on_error, now, effects)
    }

    /// Runs `on_resume`, with the client's new connection in `info`. An error closes the session.
    pub fn on_resume(
        &mut self,
        info: Rc<SessionInfo>,
        now: Moment,
        effects: &mut Effects,
    ) -> Result<(), Reason> {
        self.set_info(info)?;
        self.run_each(|it| &it.on_resume, None, STEPS_PER_CALL, Fallback::Close, now, effects)
    }

    /// Runs `on_warn`. An error closes the session.
    pub fn on_warn(
        &mut self,
        reason: &Reason,
        now: Moment,
        effects: &mut Effects,
    ) -> Result<(), Reason> {
        let (steps, fallback) = (self.steps(now), self.scripts.on_error);
        self.scripts.call.is_reacting.set(true);
        let outcome = self.run_each(|it| &it.on_warn, Some(reason), steps, fallback, now, effects);
        self.scripts.call.is_reacting.set(false);
        outcome
    }

    /// Runs every script's `on_kick`, whatever those before it did.
    pub fn on_kick(&mut self, reason: &Reason, now: Moment, effects: &mut Effects) {
        self.scripts.call.is_reacting.set(true);
        self.run_for_end(|it| &it.on_kick, reason, now, effects);
        self.scripts.call.is_reacting.set(false);
    }

    /// Changes what scripts read from `session`. An error closes the session.
    pub fn set_info(&mut self, info: Rc<SessionInfo>) -> Result<(), Reason> {
        self.info = info;
        let mut chain = self.scripts.chain.iter();
        chain.try_for_each(|it| it.forget_fields(self.key).map_err(|_| it.out_of_memory()))
    }

    /// Runs `on_close`, and returns the reason for a capture, which is all that it can still ask
    /// for. If a script refused the client, the scripts after that one are skipped.
    pub fn on_close(&mut self, reason: &Reason, now: Moment) -> Option<Reason> {
        let mut effects = Effects::default();
        self.run_for_end(|it| &it.on_close, reason, now, &mut effects);
        effects.capture
    }

    /// Calls a hook of every script that has seen the client connect.
    fn run_for_end(
        &self,
        hook_of: fn(&LoadedScript) -> &Option<Hook>,
        reason: &Reason,
        now: Moment,
        effects: &mut Effects,
    ) {
        for script in &self.scripts.chain[..self.connected] {
            let Some(hook) = hook_of(script) else { continue };
            self.scripts.sandbox.budget.refill(STEPS_PER_CALL);
            let asked = self.run(script, hook, (self.key, reason.label()), Fallback::Pass, now);
            asked.map(|actions| actions.merge_into(effects));
        }
    }

    /// Calls a hook of every script, until one closes the session.
    fn run_each(
        &self,
        hook_of: fn(&LoadedScript) -> &Option<Hook>,
        reason: Option<&Reason>,
        steps: u64,
        fallback: Fallback,
        now: Moment,
        effects: &mut Effects,
    ) -> Result<(), Reason> {
        for script in &self.scripts.chain {
            let Some(hook) = hook_of(script) else { continue };
            self.scripts.sandbox.budget.refill(steps);
            let arguments = (self.key, reason.map(Reason::label));
            if let Some(actions) = self.run(script, hook, arguments, fallback, now)
                && let Verdict::Close(reason) = actions.merge_into(effects)
            {
                return Err(reason);
            }
        }
        Ok(())
    }

    fn is_throttled(&self, now: Moment) -> bool {
        now < self.throttled_until.get()
    }

    /// The budget for one packet or one tick.
    pub(super) fn steps(&self, now: Moment) -> u64 {
        if self.is_throttled(now) { THROTTLED_STEPS } else { STEPS_PER_CALL }
    }

    /// Calls one hook of one script, on what is left of the budget. If it fails, its actions are
    /// discarded and `fallback` applies.
    pub(super) fn run<A>(
        &self,
        script: &LoadedScript,
        hook: &Hook<impl Dispatch<A>>,
        arguments: A,
        fallback: Fallback,
        now: Moment,
    ) -> Option<Box<Actions>> {
        let Scripts { call, sandbox, overruns, .. } = &*self.scripts;
        call.now.set(now);
        call.session.replace(Some(self.info.clone()));
        call.choice.set(self.choice.get());
        let outcome = script.call(hook, arguments, sandbox);
        let Err(failure) = outcome else {
            self.choice.set(call.choice.get());
            return call.take_actions();
        };
        call.discard_actions();
        let verdict = match fallback {
            // An exhausted budget never passes a packet. Otherwise a client could bypass a filter
            // by making it slow.
            Fallback::Pass if sandbox.budget.exhausted().is_none() => Verdict::Pass,
            Fallback::Pass | Fallback::Drop => Verdict::Drop(Reason::ScriptError),
            Fallback::Close => Verdict::Close(Reason::ScriptError),
        };
        if sandbox.budget.has_run_long()
            && !self.is_throttled(now)
            && !overruns.take(1, OVERRUNS, now)
        {
            self.throttled_until.set(now + THROTTLE_TIME);
        }
        script.recover(self.key, sandbox);
        script.report(&failure, &self.info.route, Some(self.info.id), now);
        Some(Box::new(Actions { verdict: Some(verdict), failed: true, ..Actions::default() }))
    }
}

impl Drop for ScriptSession {
    fn drop(&mut self) {
        for script in &self.scripts.chain {
            script.forget(self.key);
        }
    }
}
