//! The hook call in progress: what scripts can ask about it, and what they have asked for.

use std::cell::{Cell, RefCell, RefMut};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use mlua::{Error, FromLuaMulti, Function, IntoLuaMulti, Lua, Result, Value};
use tokio::sync::oneshot;

use super::arguments::needs_colon;
use super::budget::StepBudget;
use super::decoded_packet::DecodedPacket;
use super::{Effects, ScriptServices};
use crate::http::HttpResult;
use crate::metrics::{CustomMetrics, RouteMetrics};
use crate::model::{Moment, Reason, SessionInfo, Tags, Verdict};

#[derive(Default)]
pub struct CallContext {
    pub route: Arc<str>,
    pub custom_metrics: Arc<CustomMetrics>,
    pub shared: Arc<ScriptServices>,
    pub budget: Rc<StepBudget>,
    pub now: Cell<Moment>,
    /// Whether a top level is running, rather than a hook or a decoder.
    pub loading: Cell<bool>,
    /// None while scripts load, for a command, and for a decoder.
    pub session: RefCell<Option<Rc<SessionInfo>>>,
    pub server: Cell<Option<SocketAddr>>,
    pub choice: Cell<ServerChoice>,
    /// Whether `on_warn` or `on_kick` is running, in which a warning could repeat for ever.
    pub is_reacting: Cell<bool>,
    /// Set only while scripts run on a decoded packet.
    pub contents: RefCell<Option<DecodedPacket>>,
    /// Most calls ask for nothing, and then there is nothing to move or to drop.
    actions: RefCell<Option<Box<Actions>>>,
}

/// Whether scripts may choose a session's server.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ServerChoice {
    #[default]
    NotAllowed,
    Open,
    Made,
}

/// What a hook has asked for. It takes effect when the hook returns, unless the hook fails.
#[derive(Default)]
pub struct Actions {
    pub verdict: Option<Verdict>,
    /// Why the packet's last message was dropped. The packet is too, unless the hook gives a verdict.
    pub emptied: Option<Reason>,
    pub replacement: Option<Bytes>,
    pub effects: Effects,
    /// The hook failed, and the verdict is the route's fallback.
    pub failed: bool,
    /// Tags take effect at once. These are restored if the hook fails.
    pub tags_before: Option<Tags>,
    pub tags_set: usize,
    /// The response that `on_connect` has stopped to wait for.
    pub awaited: Option<oneshot::Receiver<HttpResult>>,
    pub requests_made: usize,
}

impl CallContext {
    pub fn new(
        metrics: &RouteMetrics,
        shared: Arc<ScriptServices>,
        budget: Rc<StepBudget>,
    ) -> Rc<Self> {
        let (route, custom_metrics) = (metrics.name().clone(), metrics.custom.clone());
        let loading = Cell::new(true);
        Rc::new(Self { route, custom_metrics, shared, budget, loading, ..Self::default() })
    }

    /// Makes a function for scripts that charges the budget for each call into Rust.
    pub fn function<A: FromLuaMulti, R: IntoLuaMulti>(
        self: &Rc<Self>,
        lua: &Lua,
        body: impl Fn(&Lua, &Rc<Self>, A) -> Result<R> + 'static,
    ) -> Result<Function> {
        let call = self.clone();
        lua.create_function(move |lua, arguments| {
            call.budget.charge_crossing(0)?;
            body(lua, &call, arguments)
        })
    }

    pub fn is_loading(&self) -> bool {
        self.loading.get()
    }

    /// Fails unless a top level is running. The function `what` reads files, or allocates memory
    /// that Lua's limit does not cover.
    pub fn check_loading(&self, what: &str) -> Result<()> {
        if !self.is_loading() {
            let wrong = format!("{what} can only be called as the script loads, outside any hook");
            return Err(Error::runtime(wrong));
        }
        Ok(())
    }

    /// Returns the time, or fails if a top level is calling the function `what`. A top level runs
    /// once for each worker and for `check`, so it must change nothing.
    pub fn now_in_hook(&self, what: &str) -> Result<Moment> {
        if self.is_loading() {
            return Err(Error::runtime(format!("{what} can only be called inside a hook")));
        }
        Ok(self.now.get())
    }

    pub fn contents(&self) -> RefMut<'_, DecodedPacket> {
        RefMut::map(self.contents.borrow_mut(), |contents| {
            contents
                .as_mut()
                .expect("messages are reachable only while scripts run on their packet")
        })
    }

    pub fn actions(&self) -> RefMut<'_, Actions> {
        RefMut::map(self.actions.borrow_mut(), |actions| &mut **actions.get_or_insert_default())
    }

    pub fn take_actions(&self) -> Option<Box<Actions>> {
        self.actions.take()
    }

    /// Gives a hook that has waited the actions that it had asked for before.
    pub fn restore_actions(&self, actions: Box<Actions>) {
        self.actions.replace(Some(actions));
    }

    /// Forgets what a hook has asked for, and undoes its tags.
    pub fn discard_actions(&self) {
        let tags = self.take_actions().and_then(|actions| actions.tags_before);
        if let (Some(tags), Some(session)) = (tags, &*self.session.borrow()) {
            session.tags.replace(tags);
            self.shared.sessions.update(session);
        }
    }

    /// Sets the verdict, unless the hook has set one already.
    pub fn decide(&self, verdict: Verdict) {
        self.actions().verdict.get_or_insert(verdict);
    }
}

impl Actions {
    /// Adds the effects to those of earlier scripts, and returns the verdict.
    pub fn merge_into(self, all: &mut Effects) -> Verdict {
        let new = self.effects;
        all.verified |= new.verified;
        all.ban = all.ban.take().or(new.ban);
        all.connect_to = all.connect_to.take().or(new.connect_to);
        all.wait_for_server = all.wait_for_server.max(new.wait_for_server);
        all.sends.extend(new.sends);
        all.ignored_tags.extend(new.ignored_tags);
        all.warnings.extend(new.warnings);
        all.dropped_messages.extend(new.dropped_messages);
        all.packet.delay = all.packet.delay.max(new.packet.delay);
        all.packet.refusal = all.packet.refusal.take().or(new.packet.refusal);
        all.impair = new.impair.or(all.impair.take());
        all.capture = all.capture.take().or(new.capture);
        self.verdict.or(self.emptied.map(Verdict::Drop)).unwrap_or(Verdict::Pass)
    }
}

/// Checks that a method was called with a colon, on the `object` of this call. `dispatch.lua` names
/// each object in its metatable, whose `__index` is a table only while the object is valid.
pub fn check_receiver(receiver: &Value, object: &str, method: &str) -> Result<()> {
    if let Some(meta) = receiver.as_table().and_then(|table| table.metatable())
        && meta.raw_get::<Value>("__metatable")?.as_string().is_some_and(|name| name == object)
    {
        return match meta.raw_get("__index")? {
            Value::Table(_) => Ok(()),
            _ => Err(Error::runtime(format!("this {object} was kept from another call"))),
        };
    }
    Err(needs_colon(object, method))
}
