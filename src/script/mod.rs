//! The Lua host: runs a route's scripts on its sessions and packets. `docs/scripting.md` is what
//! scripts are promised.

mod budget;
mod call;
mod failure;
mod globals;
mod log;
mod packet;
mod pattern;
mod program;
mod sandbox;
mod session;
mod source;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::rc::Rc;

use mlua::LuaString;

use crate::config;
use crate::metrics::RouteMetrics;
use crate::model::{Direction, Moment, Packet, Reason, SessionInfo, Verdict};
use call::{Actions, Call};
pub use failure::LoadError;
use program::{Hook, Program};
use sandbox::Sandbox;

/// One route's scripts on one worker. They have a Lua state of their own, so that one route cannot
/// use up another's memory.
pub struct Scripts {
    programs: Vec<Program>,
    call: Rc<Call>,
    /// `packet.from` for each direction, made once.
    senders: [LuaString; 2],
    last_key: Cell<i64>,
    sandbox: Sandbox,
}

/// One session as the scripts know it. Dropping it frees what they keep in `session.state`.
pub struct ScriptSession {
    scripts: Rc<Scripts>,
    info: Rc<SessionInfo>,
    /// Where each script keeps its `session` object.
    key: i64,
    /// How many of the scripts have met the client: all, unless one refused it.
    met: usize,
}

/// What scripts have asked for, beside the verdict.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub verified: bool,
}

impl Scripts {
    /// Compiles each script and runs its top level.
    pub fn load(scripts: &[config::Script], metrics: &RouteMetrics) -> Result<Rc<Self>, LoadError> {
        let sandbox = Sandbox::new().expect("the host's own Lua loads");
        let senders = Direction::BOTH
            .map(|from| sandbox.lua.create_string(from.sender()).expect("a new state has room"));
        let call = Rc::default();
        let load = |script| Program::load(script, &sandbox, &call, metrics);
        let programs = scripts.iter().map(load).collect::<Result<_, _>>()?;
        Ok(Rc::new(Self { programs, call, senders, last_key: Cell::new(0), sandbox }))
    }

    /// Fails only when Lua is out of memory.
    pub fn attach(self: &Rc<Self>, info: Rc<SessionInfo>) -> Result<ScriptSession, Reason> {
        let key = self.last_key.get() + 1;
        self.last_key.set(key);
        let session = ScriptSession { scripts: self.clone(), info, key, met: self.programs.len() };
        self.programs.iter().try_for_each(|program| program.open(key, &self.sandbox))?;
        Ok(session)
    }
}

impl ScriptSession {
    /// An error refuses the client.
    pub fn on_connect(&mut self, now: Moment, effects: &mut Effects) -> Result<(), Reason> {
        for (index, program) in self.scripts.programs.iter().enumerate() {
            let Some(hook) = &program.on_connect else { continue };
            let actions = self.run(program, hook, self.key, now);
            if let Verdict::Drop(reason) | Verdict::Close(reason) = actions.settle(effects) {
                self.met = index + 1;
                return Err(reason);
            }
        }
        Ok(())
    }

    pub fn on_packet(
        &mut self,
        from: Direction,
        packet: &mut Packet,
        now: Moment,
        effects: &mut Effects,
    ) -> Verdict {
        let Scripts { programs, call, senders, .. } = &*self.scripts;
        for program in programs {
            let Some(hook) = &program.on_packet else { continue };
            call.server.set(packet.server);
            let arguments = (self.key, &senders[from as usize], bstr::BStr::new(&packet.data));
            let mut actions = self.run(program, hook, arguments, now);
            if let Some(data) = actions.replacement.take() {
                packet.data = data;
            }
            match actions.settle(effects) {
                Verdict::Pass => {}
                verdict => return verdict,
            }
        }
        Verdict::Pass
    }

    /// After a refusal, this skips the scripts that come after the one that refused.
    pub fn on_close(&mut self, reason: &Reason, now: Moment) {
        for program in &self.scripts.programs[..self.met] {
            if let Some(hook) = &program.on_close {
                self.run(program, hook, (self.key, reason.label()), now);
            }
        }
    }

    /// Calls one hook of one script. One that fails has asked for nothing but a drop.
    fn run(
        &self,
        program: &Program,
        hook: &Hook,
        arguments: impl mlua::IntoLuaMulti,
        now: Moment,
    ) -> Actions {
        let Scripts { call, sandbox, .. } = &*self.scripts;
        call.now.set(now);
        call.session.replace(Some(self.info.clone()));
        let outcome = program.call(hook, arguments, sandbox);
        let actions = call.actions.take();
        let Err(failure) = outcome else { return actions };
        program.recover(self.key, sandbox);
        program.report(&failure, &self.info, now);
        Actions { verdict: Some(Verdict::Drop(Reason::ScriptError)), ..Actions::default() }
    }
}

impl Drop for ScriptSession {
    fn drop(&mut self) {
        for program in &self.scripts.programs {
            program.forget(self.key);
        }
    }
}
