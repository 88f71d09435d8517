//! A pipeline as plain data, and how the process that takes over in an upgrade goes on with it.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::admission::ClientCheck;
use super::rates::Rates;
use super::room::RoomState;
use super::session_decoder::SavedFlow;
use super::{Pipeline, Programs, Rules, Target, TransportPair};
use crate::model::{Impair, Moment, Reason, RoomKey, SessionInfo};
use crate::net::Listener;
use crate::policy::{Admitted, SavedPermit, client_prefix};
use crate::registry::{Listing, Mailbox};
use crate::script::{SavedState, ScriptSession};

#[derive(Serialize, Deserialize)]
pub struct SavedPipeline {
    pub info: SessionInfo,
    /// The kind of the route's upstream.
    upstream: String,
    target: Target,
    transports: TransportPair,
    server: Option<Admitted>,
    destinations: Vec<(SocketAddr, Option<Arc<str>>, bool)>,
    room: Option<RoomKey>,
    permit: SavedPermit,
    opened: Option<Moment>,
    states: Vec<(Arc<str>, SavedState)>,
    flows: Vec<SavedFlow>,
    impairment: Option<Arc<Impair>>,
    rates: Rates,
    waits_until: Moment,
    is_prefixed: bool,
    seen: [bool; 2],
    has_played: bool,
}

impl SavedPipeline {
    /// For a session that has begun in the old process after the new one took over.
    pub fn check_caps(&self, rules: &Rules) -> Result<(), Reason> {
        rules.limiter.check_caps(&self.info, rules.limits.sessions, rules.per_ip(&self.info))
    }
}

impl Pipeline {
    pub fn save(&self) -> mlua::Result<SavedPipeline> {
        Ok(SavedPipeline {
            info: (*self.info).clone(),
            upstream: <&str>::from(&self.rules.upstream).into(),
            target: self.target.clone(),
            transports: self.transports,
            server: self.server,
            destinations: self.destinations.as_ref().map(|it| it.save()).unwrap_or_default(),
            room: self.membership().and_then(|it| it.room.key),
            permit: self.permit.save(),
            opened: self.listing.as_ref().and_then(Listing::opened),
            states: self.scripts.as_ref().map_or(Ok(Vec::new()), ScriptSession::save)?,
            flows: self.decoder.as_ref().map(|it| it.save()).unwrap_or_default(),
            impairment: self.impairment.clone(),
            rates: self.rates.clone(),
            waits_until: self.waits_until,
            is_prefixed: self.is_prefixed,
            seen: self.seen,
            has_played: self.has_played,
        })
    }

    /// The rules decide on the session as they do in a [reload](Self::reload). No hook runs.
    pub fn restore(
        rules: Arc<Rules>,
        programs: &Programs,
        listener: &Listener,
        saved: SavedPipeline,
        now: Moment,
    ) -> Result<Self, Reason> {
        let (info, target, mailbox) =
            (Rc::new(saved.info), saved.target, Arc::<Mailbox>::default());
        let permit = rules.limiter.restore(
            &info,
            saved.permit,
            rules.per_ip(&info),
            mailbox.clone(),
            now,
        )?;
        let listing = rules.index.add(&info, mailbox, saved.opened.unwrap_or(now));
        rules.index.update(&info);
        // This comes after the session can be found, so that it misses no ban.
        let check = ClientCheck { rules: &rules, listener, info: &info, now };
        let server = check.continuation(&saved.upstream, &target, saved.server)?;

        let mut pipeline = Self::new(rules.clone(), programs, info.clone(), permit, &target);
        pipeline.scripts = programs
            .scripts
            .as_ref()
            .map(|it| it.restore(info.clone(), saved.states))
            .transpose()?;
        let transports = rules.resize(saved.transports, info.transport, target.transport());
        pipeline.set_target(target);
        pipeline.room =
            saved.room.map(|key| pipeline.rejoin(key).ok_or(Reason::RoomMissing)).transpose()?;
        pipeline.restore_destinations(saved.destinations, now);
        if let Some(decoder) = &mut pipeline.decoder {
            decoder.restore(saved.flows);
        }
        let SavedPipeline { impairment, rates, waits_until, is_prefixed, seen, has_played, .. } =
            saved;
        let listing = Some(listing);
        Ok(Self {
            transports,
            server,
            listing,
            impairment,
            rates,
            waits_until,
            is_prefixed,
            seen,
            has_played,
            ..pipeline
        })
    }

    fn rejoin(&self, key: RoomKey) -> Option<Box<RoomState>> {
        let ((_, rooms), SessionInfo { id, client, room, .. }) = (self.rules.lan()?, &*self.info);
        rooms.restore(key, room.get()?.ip, *id, client_prefix(client.ip())).map(RoomState::new)
    }

    /// Leaves out the servers that the rules refuse.
    fn restore_destinations(
        &mut self,
        saved: Vec<(SocketAddr, Option<Arc<str>>, bool)>,
        now: Moment,
    ) {
        let Self { destinations: Some(destinations), rules, target, info, .. } = self else {
            return;
        };
        for (server, name, has_answered) in saved {
            let _ = destinations.send_to(server, name.as_ref(), 0, now, || {
                let admitted = rules.check_named_address(target, name.as_ref(), server)?;
                let host = rules.charge_first_contact(admitted, info.client.ip(), 0, now)?;
                host.iter().filter(|_| has_answered).for_each(|host| host.confirm());
                Ok(host)
            });
        }
    }
}
