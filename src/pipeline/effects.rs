//! Carries out what scripts ask for beside a verdict.

use std::net::SocketAddr;

use bytes::Bytes;

use super::{Action, Pipeline, Target};
use crate::model::{Direction, Moment, Packet, Reason};
use crate::script::{Effects, ScriptSession};

impl Pipeline {
    /// `server` is that of the packet that the hook was called for. An error closes the session.
    pub(super) fn apply(
        &mut self,
        effects: Effects,
        server: Option<SocketAddr>,
        now: Moment,
    ) -> Result<(), Reason> {
        let Effects { verified, ban, connect_to, sends, dropped_messages, .. } = effects;
        if verified {
            self.permit.verify();
        }
        if let Some((duration, reason)) = ban {
            self.rules.ban(&self.info, self.permit.is_verified(), duration, &reason, now);
        }
        if let Some(span) = effects.wait_for_server {
            self.waits_until = now + span;
        }
        if let Some(settings) = effects.impair {
            self.set_impairment(settings);
        }
        self.actions.extend(effects.capture.map(Action::Capture));
        effects
            .ignored_tags
            .iter()
            .for_each(|key| self.rules.metrics.tag_ignored(&self.info, key, now));
        for (from, reason) in dropped_messages {
            self.rules.metrics.dropped_message(from, &reason);
        }
        sends.into_iter().for_each(|(from, data)| self.send(from, data, server));
        if let (Some(destination), Target::Undecided(_)) = (connect_to, &self.target) {
            self.set_target(
                self.rules.target_for([destination], false).map_err(|refusal| refusal.reason)?,
            );
            self.actions.push_back(Action::Dial);
        }
        effects.warnings.iter().try_for_each(|reason| {
            self.rules.metrics.warned(&self.info, reason, now);
            self.run_hook(now, |scripts, effects| scripts.on_warn(reason, now, effects))
        })
    }

    /// Runs a hook that is not about a packet, if the route has scripts, and applies its effects.
    pub(super) fn run_hook(
        &mut self,
        now: Moment,
        hook: impl FnOnce(&mut ScriptSession, &mut Effects) -> Result<(), Reason>,
    ) -> Result<(), Reason> {
        let Some(scripts) = &mut self.scripts else { return Ok(()) };
        let mut effects = Effects::default();
        let outcome = hook(scripts, &mut effects);
        outcome.and(self.apply(effects, None, now))
    }

    /// Has the session send a script's packet, as if it came from the side `from`.
    pub fn send(&mut self, from: Direction, data: Bytes, server: Option<SocketAddr>) {
        // Under `prefix` even a packet for the client has to name a server.
        let server = server.or_else(|| self.destinations.as_ref()?.latest());
        let mut packet = Packet { server, ..Packet::new(data) };
        self.room.iter().for_each(|room| room.address(from, &mut packet));
        self.actions.push_back(Action::Send(from, packet));
    }

    pub(super) fn tag(&mut self, key: &str, value: &str, now: Moment) {
        if !self.rules.index.set_tag(&self.info, key, value) {
            self.rules.metrics.tag_ignored(&self.info, key, now);
        }
    }
}
