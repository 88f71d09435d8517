//! Decides whether a client gets a session.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::{Action, Pipeline, Programs, Rules, SessionDecoder, Target, TargetRequest, addressing};
use crate::config::Upstream;
use crate::model::{Moment, Reason, Request, SessionInfo, Transport};
use crate::net::{Destination, Listener};
use crate::policy::{self, Permit, Reservation, Ticket};
use crate::script::{Effects, ScriptSession, Scripts};

#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub reason: Reason,
    /// The server that the client asked for, if that is what was refused.
    pub wanted: Option<Destination>,
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self { reason, wanted: None }
    }
}

/// A client that has passed every check that comes before its ticket is spent.
pub struct CheckedClient {
    rules: Arc<Rules>,
    info: Rc<SessionInfo>,
    reservation: Reservation,
    target: Target,
    is_prefixed: bool,
    ticket: Option<(Box<str>, Duration)>,
}

impl CheckedClient {
    /// The ticket's id, and the date on which it expires.
    pub fn single_use_ticket(&self) -> Option<(&str, Duration)> {
        self.ticket.as_ref().map(|(id, expires)| (&**id, *expires))
    }
}

/// What the checks on a new client need to know.
pub(super) struct ClientCheck<'a> {
    pub rules: &'a Rules,
    pub listener: &'a Listener,
    pub info: &'a Rc<SessionInfo>,
    pub now: Moment,
}

impl Pipeline {
    /// Admits a client, or says why not. No server has been contacted either way.
    pub fn open(
        rules: Arc<Rules>,
        programs: &Programs,
        listener: &Listener,
        info: Rc<SessionInfo>,
        target_request: TargetRequest,
        now: Moment,
    ) -> Result<Self, Refusal> {
        let checked = Self::check(rules, listener, info, target_request, now)?;
        if let Some((id, expires)) = checked.single_use_ticket() {
            checked.rules.shared.store.spend_ticket(id, expires, now)?;
        }
        Self::admit(checked, programs, listener, now)
    }

    /// The first half of [`open`](Self::open), for a caller that spends the ticket itself.
    ///
    /// The cheapest checks come first, and keys are tried only within `connects_per_second`.
    pub fn check(
        rules: Arc<Rules>,
        listener: &Listener,
        info: Rc<SessionInfo>,
        target_request: TargetRequest,
        now: Moment,
    ) -> Result<CheckedClient, Refusal> {
        let check = ClientCheck { rules: &rules, listener, info: &info, now };
        check.check_address_and_origin()?;
        if info.transport == Transport::Udp {
            rules.shared.lockouts.check(&info.route, info.client, now)?;
        }
        let reservation =
            rules.limiter.apply(&info, rules.limits.sessions, rules.per_ip(&info), now)?;
        let ticket = check.ticket()?;
        let is_prefixed =
            (&target_request, &rules.upstream) == (&TargetRequest::AsRouted, &Upstream::Prefix);
        let target = check.target(target_request, ticket.as_ref())?;
        let ticket = ticket.and_then(|Ticket { claims, id, expires, .. }| {
            info.claims.get_or_init(|| claims);
            Some((id?.into(), expires))
        });
        Ok(CheckedClient { rules, info, reservation, target, is_prefixed, ticket })
    }

    /// The second half of [`open`](Self::open). If it refuses the client, it refunds the ticket.
    pub fn admit(
        CheckedClient { rules, info, reservation, target, is_prefixed, ticket }: CheckedClient,
        programs: &Programs,
        listener: &Listener,
        now: Moment,
    ) -> Result<Self, Refusal> {
        let check = ClientCheck { rules: &rules, listener, info: &info, now };
        let spent = ticket.map(|(id, _)| id);
        let (mut hooks, mut effects) = (None, Effects::default());
        let admitted =
            check.run_on_connect(programs.scripts.as_ref(), target, &mut hooks, &mut effects);
        let (target, permit) = admitted
            .and_then(|target| Ok((target, check.acquire(reservation)?)))
            .inspect_err(|refusal| {
                hooks.as_mut().and_then(|hooks| hooks.on_close(&refusal.reason, now));
                spent.iter().for_each(|id| rules.shared.store.refund_ticket(id));
            })?;

        let mut pipeline = Self {
            transports: rules.transports(info.transport, target.transport(), None),
            target: target.clone(),
            decoder: programs.decoder(&rules),
            rules,
            info,
            permit,
            scripts: hooks,
            server: None,
            destinations: None,
            actions: Default::default(),
            impairment: None,
            is_prefixed,
            has_on_tick: programs.has_on_tick(),
            rates: Default::default(),
            seen: [false; 2],
            has_played: false,
            tags: Vec::new(),
            ticket: spent,
        };
        pipeline.set_target(target);
        pipeline.actions.extend(pipeline.impairment().map(|_| Action::Impair));
        pipeline.apply(effects, None, now)?;
        Ok(pipeline)
    }

    /// Checks the client's address, bans and origin, as for a session.
    pub fn check_client(
        rules: &Rules,
        listener: &Listener,
        info: SessionInfo,
        now: Moment,
    ) -> Result<(), Reason> {
        ClientCheck { rules, listener, info: &Rc::new(info), now }.check_address_and_origin()
    }

    /// Lets a single-use ticket be used again, because its session never started.
    pub fn refund_ticket(&mut self) {
        self.ticket.take().inspect(|id| self.rules.shared.store.refund_ticket(id));
    }
}

impl Programs {
    pub(super) fn has_on_tick(&self) -> bool {
        self.scripts.as_ref().is_some_and(|scripts| scripts.ticks())
    }

    pub(super) fn decoder(&self, rules: &Rules) -> Option<Box<SessionDecoder>> {
        Some(SessionDecoder::new(self.decoding.clone()?, rules.metrics.links.clone()))
    }
}

impl ClientCheck<'_> {
    pub fn check_address_and_origin(&self) -> Result<(), Reason> {
        if !self.rules.admits_address(self.info.client.ip()) {
            return Err(Reason::ClientDenied);
        }
        self.check_ban()?;
        let (origins, bound) = (self.rules.origins.as_deref(), self.listener.address.ip());
        match &self.info.request {
            Some(request) if !policy::admits_origin(origins, bound, request.origin()) => {
                Err(Reason::OriginDenied)
            }
            _ => Ok(()),
        }
    }

    fn check_ban(&self) -> Result<(), Reason> {
        if self.rules.shared.store.is_banned(self.info.client.ip(), self.now) {
            return Err(Reason::Banned);
        }
        Ok(())
    }

    fn ticket(&self) -> Result<Option<Ticket>, Reason> {
        let Some(key) = &self.rules.tickets else { return Ok(None) };
        if let Some(claims) = self.info.claims.get() {
            return Ok(Some(Ticket::already_verified(claims)));
        }
        let jwt = self.query("ticket").ok_or(Reason::TicketMissing)?;
        let date = self.rules.shared.store.calendar.unix(self.now);
        policy::verify_ticket(key, &jwt, &self.info.route, date).map(Some)
    }

    fn target(
        &self,
        target_request: TargetRequest,
        ticket: Option<&Ticket>,
    ) -> Result<Target, Refusal> {
        match (target_request, &self.rules.upstream) {
            (TargetRequest::AsRouted, _) => self.target_of_route(ticket),
            (TargetRequest::Game(transport), Upstream::Hosts(_)) => Ok(Target::Fixed(transport)),
            (TargetRequest::ManyServers, Upstream::Path | Upstream::Prefix) => Ok(Target::Many),
            (TargetRequest::Server(named), Upstream::Path | Upstream::Prefix) => {
                self.rules.target_for([named], false)
            }
            _ => Err(Reason::RouteChanged.into()),
        }
    }

    fn target_of_route(&self, ticket: Option<&Ticket>) -> Result<Target, Refusal> {
        match &self.rules.upstream {
            Upstream::Fixed(servers) => Ok(Target::Fixed(servers[0].transport)),
            Upstream::Hosts(_) => Ok(Target::Fixed(self.rules.likely_transport)),
            Upstream::Prefix => Ok(Target::Many),
            Upstream::Script => Ok(Target::Undecided(self.rules.likely_transport)),
            Upstream::Path => {
                let path = self.info.request.as_ref().map(Request::path);
                let rest = path.and_then(|path| path.strip_prefix(&self.listener.path));
                let named = rest.and_then(addressing::read_path).ok_or(Reason::BadDestination)?;
                self.rules.target_for(named, false)
            }
            Upstream::Token(tokens) => {
                let token = self.query("token").ok_or(Reason::TokenMissing)?;
                self.rules.target_for([tokens.find(&token).ok_or(Reason::TokenUnknown)?], true)
            }
            Upstream::Ticket => {
                let named = ticket.and_then(|ticket| ticket.destination.clone());
                self.rules.target_for([named.ok_or(Reason::TicketMalformed)?], true)
            }
        }
    }

    /// Runs `on_connect`, which on a `script` route may choose the server.
    fn run_on_connect(
        &self,
        scripts: Option<&Rc<Scripts>>,
        target: Target,
        hooks: &mut Option<ScriptSession>,
        effects: &mut Effects,
    ) -> Result<Target, Refusal> {
        let undecided = matches!(target, Target::Undecided(_));
        if let Some(scripts) = scripts {
            let hooks = hooks.insert(scripts.attach(self.info.clone())?);
            hooks.let_choose_server(undecided);
            let outcome = hooks.on_connect(self.now, effects);
            if let Some((duration, reason)) = effects.ban.take() {
                let is_verified = self.info.transport != Transport::Udp || effects.verified;
                self.rules.ban(self.info, is_verified, duration, &reason, self.now);
            }
            outcome?;
        }
        match effects.connect_to.take() {
            Some(destination) => self.rules.target_for([destination], false),
            None if undecided && !scripts.is_some_and(|it| it.runs_after_connect()) => {
                Err(Reason::NoDestination.into())
            }
            None => Ok(target),
        }
    }

    fn acquire(&self, reservation: Reservation) -> Result<Permit, Reason> {
        let permit = reservation.acquire()?;
        // Another worker may have banned the address just before this session could be found.
        self.check_ban().map(|()| permit)
    }

    fn query(&self, key: &str) -> Option<String> {
        self.info.request.as_ref()?.query_value(key)
    }
}
