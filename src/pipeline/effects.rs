//! Carries out what scripts ask for beside a verdict.

use std::net::SocketAddr;

use super::{Action, Pipeline, Target};
use crate::model::{Moment, Packet, Reason};
use crate::script::Effects;

/// How many tags a session keeps. Further keys are left out, and logged.
const TAGS: usize = 16;

impl Pipeline {
    /// `server` is that of the packet that the hook was called for. An error closes the session.
    pub(super) fn apply(
        &mut self,
        effects: Effects,
        server: Option<SocketAddr>,
        now: Moment,
    ) -> Result<(), Reason> {
        let Effects { verified, ban, connect_to, sends, tags, dropped_messages, .. } = effects;
        if verified {
            self.permit.verify();
        }
        if let Some((duration, reason)) = ban {
            self.rules.ban(&self.info, self.permit.is_verified(), duration, &reason, now);
        }
        if let Some(settings) = effects.impair {
            self.set_impairment(settings);
        }
        self.actions.extend(effects.capture.map(Action::Capture));
        tags.into_iter().for_each(|(key, value)| self.tag(key, value, now));
        for (from, reason) in dropped_messages {
            self.rules.metrics.dropped_message(from, &reason);
        }
        for (from, data) in sends {
            // Under `prefix` even a packet for the client has to name a server.
            let server = server.or_else(|| self.destinations.as_ref()?.latest());
            self.actions.push_back(Action::Send(from, Packet { server, ..Packet::new(data) }));
        }
        if let (Some(destination), Target::Undecided(_)) = (connect_to, &self.target) {
            self.set_target(
                self.rules.target_for([destination], false).map_err(|refusal| refusal.reason)?,
            );
            self.actions.push_back(Action::Dial);
        }
        Ok(())
    }

    pub(super) fn tag(&mut self, key: String, value: String, now: Moment) {
        match self.tags.iter().position(|(known, _)| *known == key) {
            Some(index) => self.tags[index].1 = value,
            None if self.tags.len() < TAGS => self.tags.push((key, value)),
            None => self.rules.metrics.tag_ignored(&self.info, &key, TAGS, now),
        }
    }
}
