//! Decides whether a client gets a session.

use std::rc::Rc;
use std::sync::Arc;

use super::{
    Action, MAX_DECODED_FLOWS, Pipeline, Programs, Rules, SessionDecoder, Target, TargetRequest,
    addressing,
};
use crate::config::Upstream;
use crate::model::{Moment, Reason, Request, SessionInfo, Transport};
use crate::net::{Destination, Listener};
use crate::policy::{self, Permit, Reservation, Ticket};
use crate::registry::Mailbox;
use crate::script::{Effects, ScriptSession};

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

/// What a client holds while its scripts decide on it. If it is dropped before the client has a
/// session, the scripts hear of the end, and a single-use ticket can be used again.
struct PendingClient<'a> {
    rules: &'a Rules,
    clock: &'a dyn Fn() -> Moment,
    scripts: Option<ScriptSession>,
    ticket: Option<Box<str>>,
    /// If it is not refused, it has left while a script waited for a response.
    reason: Reason,
}

impl PendingClient<'_> {
    /// Runs `on_connect`, which on a `script` route may choose the server.
    async fn connect(
        &mut self,
        programs: &Programs,
        info: &Rc<SessionInfo>,
        target: Target,
        effects: &mut Effects,
    ) -> Result<Target, Refusal> {
        let undecided = matches!(target, Target::Undecided(_));
        if let Some(scripts) = &programs.scripts {
            let scripts = self.scripts.insert(scripts.attach(info.clone())?);
            scripts.let_choose_server(undecided);
            let mut outcome = scripts.on_connect(self.clock, effects).await;
            let ban_if_asked = |effects: &mut Effects| {
                if let Some((duration, reason)) = effects.ban.take() {
                    let is_verified = info.transport != Transport::Udp || effects.verified;
                    self.rules.ban(info, is_verified, duration, &reason, (self.clock)());
                }
            };
            ban_if_asked(effects);
            // A warning counts even if the client is then refused.
            for reason in std::mem::take(&mut effects.warnings) {
                self.rules.metrics.warned(info, &reason, (self.clock)());
                outcome = outcome.and(scripts.on_warn(&reason, (self.clock)(), effects));
                ban_if_asked(effects);
            }
            outcome?;
        }
        let may_choose_later = programs.scripts.as_ref().is_some_and(|it| it.runs_after_connect());
        match effects.connect_to.take() {
            Some(destination) => self.rules.target_for([destination], false),
            None if undecided && !may_choose_later => Err(Reason::NoDestination.into()),
            None => Ok(target),
        }
    }
}

impl Drop for PendingClient<'_> {
    fn drop(&mut self) {
        self.scripts.as_mut().and_then(|scripts| scripts.on_close(&self.reason, (self.clock)()));
        self.ticket.iter().for_each(|id| self.rules.shared.store.refund_ticket(id));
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
    ///
    /// It waits only for Redis to confirm that a single-use ticket is unspent, and for the HTTP
    /// requests of `on_connect`. The cheapest checks come first, and keys are tried only within
    /// `connects_per_second`.
    pub async fn open(
        rules: Arc<Rules>,
        programs: &Programs,
        listener: &Listener,
        info: Rc<SessionInfo>,
        target_request: TargetRequest,
        clock: &dyn Fn() -> Moment,
    ) -> Result<Self, Refusal> {
        let now = clock();
        let check = |now| ClientCheck { rules: &rules, listener, info: &info, now };
        check(now).check_address_and_origin()?;
        if info.transport == Transport::Udp {
            rules.shared.lockouts.check(&info.route, info.client, now)?;
        }
        let reservation =
            rules.limiter.reserve(&info, rules.limits.sessions, rules.per_ip(&info), now)?;
        let ticket = check(now).ticket()?;
        let is_prefixed =
            (&target_request, &rules.upstream) == (&TargetRequest::AsRouted, &Upstream::Prefix);
        let target = check(now).target(&target_request, ticket.as_ref())?;
        let ticket = check(now).spend(ticket).await?;

        let (reason, mut effects) = (Reason::ClientError, Effects::default());
        let mut client = PendingClient { rules: &rules, clock, scripts: None, ticket, reason };
        let room = check(now).join(&target_request)?;
        let mailbox = Arc::<Mailbox>::default();
        let listing = Some(rules.index.add(&info, mailbox.clone(), now));
        let chosen = client.connect(programs, &info, target, &mut effects).await;
        let admitted =
            chosen.and_then(|it| Ok((it, check(clock()).acquire(reservation, mailbox)?)));
        let (target, permit) = admitted.inspect_err(|it| client.reason = it.reason.clone())?;
        let (scripts, ticket) = (client.scripts.take(), client.ticket.take());
        drop(client);

        let mut pipeline = Self::new(rules, programs, info, permit, &target);
        (pipeline.scripts, pipeline.room, pipeline.is_prefixed) = (scripts, room, is_prefixed);
        (pipeline.listing, pipeline.ticket) = (listing, ticket);
        pipeline.set_target(target);
        pipeline.actions.extend(pipeline.impairment().map(|_| Action::Impair));
        if let Err(reason) = pipeline.apply(effects, None, clock()) {
            pipeline.refund_ticket();
            pipeline.close(&reason, clock());
            return Err(reason.into());
        }
        Ok(pipeline)
    }

    /// The caller has yet to [set the target](Self::set_target).
    pub(super) fn new(
        rules: Arc<Rules>,
        programs: &Programs,
        info: Rc<SessionInfo>,
        permit: Permit,
        target: &Target,
    ) -> Self {
        Self {
            transports: rules.transports(info.transport, target.transport(), None),
            target: target.clone(),
            decoder: programs.decoder(&rules),
            rules,
            info,
            permit,
            scripts: None,
            server: None,
            destinations: None,
            room: None,
            actions: Default::default(),
            impairment: None,
            is_prefixed: false,
            has_on_tick: programs.has_on_tick(),
            rates: Default::default(),
            waits_until: Moment::START,
            is_waiting: false,
            seen: [false; 2],
            has_played: false,
            listing: None,
            ticket: None,
        }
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
        // A member who hosts the game has a flow for each of the others.
        let most_flows = MAX_DECODED_FLOWS + rules.lan().map_or(0, |(lan, _)| lan.members);
        Some(SessionDecoder::new(self.decoding.clone()?, rules.metrics.links.clone(), most_flows))
    }
}

impl ClientCheck<'_> {
    pub fn check_address_and_origin(&self) -> Result<(), Reason> {
        if !self.rules.admits_address(self.info.client.ip()) {
            return Err(Reason::ClientDenied);
        }
        if self.rules.shared.store.is_banned(self.info.client.ip(), self.now) {
            return Err(Reason::Banned);
        }
        let (origins, bound) = (self.rules.origins.as_deref(), self.listener.address.ip());
        match &self.info.request {
            Some(request) if !policy::admits_origin(origins, bound, request.origin()) => {
                Err(Reason::OriginDenied)
            }
            _ => Ok(()),
        }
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
        target_request: &TargetRequest,
        ticket: Option<&Ticket>,
    ) -> Result<Target, Refusal> {
        match (target_request, &self.rules.upstream) {
            (TargetRequest::AsRouted, _) => self.target_of_route(ticket),
            (TargetRequest::Game(transport), Upstream::Hosts(_)) => Ok(Target::Fixed(*transport)),
            (TargetRequest::ManyServers, Upstream::Path | Upstream::Prefix) => Ok(Target::Many),
            (TargetRequest::Server(named), Upstream::Path | Upstream::Prefix) => {
                self.rules.target_for([named.clone()], false)
            }
            (TargetRequest::Join(_) | TargetRequest::Restore(_), Upstream::Lan(_)) => {
                Ok(Target::Room)
            }
            (&TargetRequest::Connect(port, to), Upstream::Lan(lan)) => {
                self.target_in_room(lan, port, to)
            }
            _ => Err(Reason::RouteChanged.into()),
        }
    }

    fn target_of_route(&self, ticket: Option<&Ticket>) -> Result<Target, Refusal> {
        match &self.rules.upstream {
            Upstream::Fixed(list) => Ok(Target::Fixed(list.transport)),
            Upstream::Hosts(_) => Ok(Target::Fixed(self.rules.likely_transport)),
            Upstream::Prefix => Ok(Target::Many),
            Upstream::Lan(_) => Err(Reason::RoomMissing.into()),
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

    /// Gives the session the ticket's claims. Returns the ticket's id if that has now been spent.
    async fn spend(&self, ticket: Option<Ticket>) -> Result<Option<Box<str>>, Reason> {
        let Some(Ticket { claims, id, expires, .. }) = ticket else { return Ok(None) };
        self.info.claims.get_or_init(|| claims);
        let Some(id) = id else { return Ok(None) };
        Box::pin(self.rules.shared.store.claim_ticket(&id, expires, self.now)).await?;
        Ok(Some(id.into()))
    }

    fn acquire(&self, reservation: Reservation, mailbox: Arc<Mailbox>) -> Result<Permit, Reason> {
        let permit = reservation.acquire(mailbox)?;
        // Another thread may have banned or denied the address just before this session could be
        // found.
        self.check_address_and_origin().map(|()| permit)
    }

    fn query(&self, key: &str) -> Option<String> {
        self.info.request.as_ref()?.query_value(key)
    }
}
