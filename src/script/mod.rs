//! The Lua host, which runs a route's scripts on its sessions and packets. The API that scripts can
//! rely on is in `docs/reference/lua-api.md`.

mod actions;
pub(crate) mod arguments;
mod budget;
mod call;
mod command;
mod decoded_hooks;
mod decoded_packet;
mod decoder;
mod error;
mod expression;
mod garbage;
mod globals;
mod hooks;
pub(crate) mod json;
mod limiters;
mod loaded;
mod log;
mod message;
pub(crate) mod modules;
mod packet;
mod pattern;
mod require;
mod sandbox;
mod saved_state;
mod session;
mod source;
mod standalone;
mod state_copy;
pub(crate) mod tables;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use mlua::LuaString;

use crate::config::{self, HttpSettings};
use crate::http::HttpService;
use crate::lists::List;
use crate::metrics::RouteMetrics;
use crate::model::{Bucket, Direction, Fallback, Impair, Reason, SessionInfo};
use crate::net::Destination;
use crate::policy::BanList;
use crate::registry::SessionIndex;
use crate::servers::ServerSet;
use crate::store::Store;
pub use budget::{MEMORY, TICK};
pub(crate) use budget::{StepBudget, steps_spent};
use call::CallContext;
pub use command::CommandError;
pub(crate) use decoder::LuaProtocol;
pub(crate) use error::{LoadError, escape, key_text, message};
pub use expression::{Expression, ExpressionInput};
pub(crate) use garbage::{defer_garbage, free_garbage_step};
pub(crate) use hooks::ScriptSession;
pub use limiters::{Limiters, SavedLimiter};
use loaded::LoadedScript;
use sandbox::Sandbox;
pub(crate) use saved_state::SavedState;
pub use standalone::Standalone;

/// The log target of hook failures, by which a script test notices them.
pub(crate) const HOOK_FAILURES: &str = "tollbridge::script::failure";

/// One route's scripts on one worker. They have a Lua state of their own, so that one route cannot
/// use up another's memory.
pub struct Scripts {
    chain: Vec<LoadedScript>,
    on_error: Fallback,
    call: Rc<CallContext>,
    /// `packet.from` for each direction, made once.
    senders: [LuaString; 2],
    last_key: Cell<i64>,
    overruns: Bucket,
    sandbox: Sandbox,
}

/// What a route's scripts can reach outside their Lua state. Most of it outlives reloads.
#[derive(Default)]
pub struct ScriptServices {
    pub store: Arc<Store>,
    pub bans: BanList,
    pub limiters: Arc<Limiters>,
    pub sessions: Arc<SessionIndex>,
    pub servers: Arc<ServerSet>,
    pub lists: Vec<Arc<List>>,
    /// `None` where scripts can make no requests.
    pub http: Option<Arc<dyn HttpService>>,
    pub http_settings: Arc<HttpSettings>,
}

/// What scripts have asked for, beside the verdict.
#[derive(Debug, Default, PartialEq)]
pub struct Effects {
    pub verified: bool,
    /// A ban also closes the session. The pipeline decides whether the address may be banned.
    pub ban: Option<(Duration, Reason)>,
    pub connect_to: Option<Destination>,
    pub wait_for_server: Option<Duration>,
    /// Packets to send, in order. Each is treated as if it came from the given side.
    pub sends: Vec<(Direction, Bytes)>,
    /// The keys of tags for which the session had no room.
    pub ignored_tags: Vec<String>,
    /// At most one for each call of a hook.
    pub warnings: Vec<Reason>,
    /// The sender and the reason of each.
    pub dropped_messages: Vec<(Direction, Reason)>,
    pub packet: PacketRequests,
    /// `Some(None)` returns the session to the route's `impair` settings.
    pub impair: Option<Option<Arc<Impair>>>,
    pub capture: Option<Reason>,
}

/// What scripts have asked to be done with a packet if it passes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PacketRequests {
    pub delay: Option<Duration>,
    /// The packet has been rewritten to refuse it, and counts as dropped for this reason.
    pub refusal: Option<Reason>,
}

impl Scripts {
    /// Compiles each script and runs its top level.
    pub fn load(
        scripts: &[config::Script],
        on_error: Fallback,
        metrics: &RouteMetrics,
        shared: &Arc<ScriptServices>,
    ) -> Result<Rc<Self>, LoadError> {
        let sandbox = Sandbox::new().expect("the host's own Lua loads");
        let senders = Direction::BOTH
            .map(|from| sandbox.lua.create_string(from.sender()).expect("a new state has room"));
        let call = CallContext::new(metrics, shared.clone(), sandbox.budget.clone());
        modules::install(&sandbox.lua, &call, &sandbox.library).expect("a new state has room");
        let load = |script| LoadedScript::load(script, &sandbox, &call, metrics);
        let chain = scripts.iter().map(load).collect::<Result<_, _>>()?;
        call.loading.set(false);
        // Otherwise the worker that gets this state would collect the garbage of the top levels.
        sandbox.lua.gc_collect().ok();
        let (last_key, overruns) = Default::default();
        Ok(Rc::new(Self { chain, on_error, call, senders, last_key, overruns, sandbox }))
    }

    /// Fails if a script needs a decoder. Called for a route that has none.
    pub fn check_without_decoder(&self) -> Result<(), LoadError> {
        self.chain.iter().try_for_each(LoadedScript::check_without_decoder)
    }

    pub fn ticks(&self) -> bool {
        self.chain.iter().any(|script| script.on_tick.is_some())
    }

    /// Whether a script can still act on a session once `on_connect` is over.
    pub fn runs_after_connect(&self) -> bool {
        let filters = |it: &LoadedScript| it.on_packet.is_some() || it.on_message.is_some();
        self.ticks() || self.chain.iter().any(filters)
    }

    /// Fails only when Lua is out of memory.
    pub fn attach(self: &Rc<Self>, info: Rc<SessionInfo>) -> Result<ScriptSession, Reason> {
        let key = self.last_key.get() + 1;
        self.last_key.set(key);
        let (connected, (choice, throttled_until)) = (self.chain.len(), Default::default());
        let session =
            ScriptSession { scripts: self.clone(), info, key, connected, choice, throttled_until };
        self.chain.iter().try_for_each(|script| script.open(key, &self.sandbox))?;
        Ok(session)
    }

    /// As [`adopt`](Self::adopt), for a session of an earlier process.
    pub fn restore(
        self: &Rc<Self>,
        info: Rc<SessionInfo>,
        mut states: Vec<(Arc<str>, SavedState)>,
    ) -> Result<ScriptSession, Reason> {
        let session = self.attach(info)?;
        for script in &self.chain {
            let Some(index) = states.iter().position(|(name, _)| *name == script.name) else {
                continue;
            };
            let (_, saved) = states.remove(index);
            let restored =
                script.state(session.key).and_then(|state| saved.restore(&self.sandbox.lua, state));
            restored.map_err(|_| script.out_of_memory())?;
        }
        Ok(session)
    }

    /// Moves a session here from the scripts that a reload has replaced. No hook runs. Each
    /// `session.state` goes to the script of the same name, and the n-th of a name to the n-th.
    /// Fails only when Lua is out of memory.
    pub fn adopt(self: &Rc<Self>, old: ScriptSession) -> Result<ScriptSession, Reason> {
        let session = self.attach(old.info.clone())?;
        session.choice.set(old.choice.get());
        let mut unclaimed: Vec<_> = old.scripts.chain.iter().collect();
        for script in &self.chain {
            let Some(index) = unclaimed.iter().position(|old| old.name == script.name) else {
                continue;
            };
            let original = unclaimed.remove(index).state(old.key);
            let (from, to) = (&old.scripts.sandbox.lua, &self.sandbox.lua);
            original
                .and_then(|original| {
                    state_copy::copy_state(from, original, to, script.state(session.key)?)
                })
                .map_err(|_| script.out_of_memory())?;
        }
        Ok(session)
    }
}
