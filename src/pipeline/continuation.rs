//! Decides whether a session goes on after its client reconnects, or after a reload.

use std::rc::Rc;
use std::sync::Arc;

use super::admission::ClientCheck;
use super::{Action, Pipeline, Programs, Rules, SessionDecoder, Target};
use crate::config::Upstream;
use crate::model::{Direction, Moment, PathStats, Reason, SessionInfo, Transport};
use crate::net::Listener;
use crate::policy::Admitted;

impl Pipeline {
    /// Checks a client that has reconnected. After an error the session goes on as it was.
    pub fn readmit(
        &mut self,
        listener: &Listener,
        info: &SessionInfo,
        now: Moment,
    ) -> Result<(), Reason> {
        Self::check_client(&self.rules, listener, info.clone(), now)?;
        self.permit.move_to(info.client.ip(), self.rules.per_ip(info), now)
    }

    /// Follows [`readmit`](Self::readmit). An error closes the session.
    pub fn resume(&mut self, mut info: SessionInfo, now: Moment) -> Result<(), Reason> {
        (info.claims, info.links) = (self.info.claims.clone(), self.info.links.clone());
        (info.tags, info.room) = (self.info.tags.clone(), self.info.room.clone());
        // The new connection counts its segments from zero, and may start with a port message.
        info.links.get_mut()[Direction::FromClient as usize].kernel = None;
        self.seen[Direction::FromClient as usize] = false;
        self.info = Rc::new(info);
        self.rules.index.update(&self.info);
        // Another thread may have banned or denied the address just before this session could be
        // found.
        if !self.rules.admits_address(self.info.client.ip()) {
            return Err(Reason::ClientDenied);
        }
        if self.rules.shared.store.is_banned(self.info.client.ip(), now) {
            return Err(Reason::Banned);
        }
        let info = self.info.clone();
        self.run_hook(now, |scripts, effects| scripts.on_resume(info, now, effects))
    }

    /// Notes that the client's packets now take another connection, which has `figures` so far.
    pub fn change_transport(
        &mut self,
        transport: Transport,
        figures: Option<PathStats>,
    ) -> Result<(), Reason> {
        let mut info = SessionInfo { transport, ..(*self.info).clone() };
        info.links.get_mut()[Direction::FromClient as usize].kernel = figures;
        self.info = Rc::new(info);
        self.scripts.iter_mut().try_for_each(|scripts| scripts.set_info(self.info.clone()))
    }

    /// Moves a live session under the rules and scripts of a reload. An error closes it.
    ///
    /// Its token or ticket is not looked at again, and caps on sessions hold only for newcomers.
    pub fn reload(
        &mut self,
        rules: Arc<Rules>,
        programs: &Programs,
        listener: &Listener,
        now: Moment,
    ) -> Result<(), Reason> {
        let check = ClientCheck { rules: &rules, listener, info: &self.info, now };
        self.server =
            check.continuation((&self.rules.upstream).into(), &self.target, self.server)?;
        if let Some(destinations) = &mut self.destinations {
            destinations.review(rules.limits.destinations, |to, name| {
                rules.check_named_address(&self.target, name, to).ok()
            });
        }
        self.permit.set_limits(self.info.client.ip(), rules.per_ip(&self.info), now)?;
        self.transports =
            rules.resize(self.transports, self.info.transport, self.target.transport());
        // What a decoder has learnt from a handshake cannot be learnt again in mid-game.
        let is_kept = |decoder: &SessionDecoder| {
            programs.decoding.as_ref().is_some_and(|new| decoder.can_go_on_under(new))
        };
        self.decoder =
            self.decoder.take().filter(|it| is_kept(it)).or_else(|| programs.decoder(&rules));
        self.scripts = match (&programs.scripts, self.scripts.take()) {
            (Some(new), Some(old)) => Some(new.adopt(old)?),
            (Some(new), None) => Some(new.attach(self.info.clone())?),
            (None, _) => None,
        };
        if let Some(scripts) = &mut self.scripts {
            scripts.let_choose_server(matches!(self.target, Target::Undecided(_)));
        }
        self.rules = rules;
        self.has_on_tick = programs.has_on_tick();
        self.actions.push_back(Action::Impair);
        Ok(())
    }
}

impl ClientCheck<'_> {
    /// Checks a session that began under other rules, with an upstream of this `kind`. Returns its
    /// server as these rules admit it.
    pub(super) fn continuation(
        &self,
        kind: &str,
        target: &Target,
        server: Option<Admitted>,
    ) -> Result<Option<Admitted>, Reason> {
        let same_transport = match (&self.rules.upstream, target) {
            (Upstream::Fixed(list), Target::Fixed(transport)) => list.transport == *transport,
            _ => true,
        };
        if <&str>::from(&self.rules.upstream) != kind || !same_transport {
            return Err(Reason::RouteChanged);
        }
        self.check_address_and_origin()?;
        if self.rules.tickets.is_some() && self.info.claims.get().is_none() {
            return Err(Reason::TicketMissing);
        }
        match (target, server) {
            (Target::Named { .. }, Some(it)) => {
                self.rules.check_address(target, it.address).map(Some)
            }
            _ => Ok(server),
        }
    }
}
