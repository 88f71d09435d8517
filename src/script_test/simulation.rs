//! One test's routes, sessions and clock.

use std::collections::BTreeMap;
use std::mem::take;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mlua::{Error, Result};
use serde_json::Value as Json;

use super::http::CannedHttp;
use super::settings::ClientSettings;
use crate::config::Config;
use crate::decode::Handle;
use crate::lan::MemberReceiver;
use crate::lists::List;
use crate::model::{BoundPorts, JoinRequest, Moment, Packet, Reason, RoomKey, SessionInfo};
use crate::net::ListFile;
use crate::offline::{OfflineSession, Route};
use crate::pipeline::{SharedState, TargetRequest};
use crate::plan::Port;
use crate::script::Scripts;
use crate::script::{CommandError, StepBudget};
use crate::servers::{FAILURES_UNTIL_DOWN, PoolEntry, ServerReport};
use crate::session::TICK;
use crate::store::Store;

/// 2030-01-01T00:00:00Z.
const DATE: Duration = Duration::from_secs(1_893_456_000);
/// Clients that specify no port are given one from here up.
const FIRST_PORT: usize = 49_152;
const PORTS: usize = 16_384;
/// Steps charged to the test's budget, so that it bounds the proxy's work as well as the test's.
const STEPS_PER_EVENT: usize = 100;
const STEPS_PER_CLIENT: usize = 2_000;
const STEPS_PER_ROUTE: usize = 250_000;

pub struct Simulation {
    pub now: Moment,
    pub budget: Rc<StepBudget>,
    /// Includes closed and refused sessions.
    pub sessions: Vec<OfflineSession>,
    /// For each session, what other members of its room have sent it.
    pub received: Vec<Vec<Packet>>,
    pub http: Arc<CannedHttp>,
    pub shared: Arc<SharedState>,
    pub lists: Vec<TestList>,
    /// Each with its config, from which a restart loads it again.
    routes: Vec<(Route, Config)>,
    /// The copy of each route's scripts that runs `on_timer`, and when that is next due.
    timers: BTreeMap<Arc<str>, (Rc<Scripts>, Moment)>,
}

/// A list that a test has set, and the text that its file would have.
pub struct TestList {
    pub list: Arc<List>,
    text: String,
}

impl Simulation {
    pub fn new(budget: Rc<StepBudget>) -> Self {
        let (now, store) = (Moment::START, Store::default());
        store.calendar.set(now, DATE);
        let http = Arc::default();
        let shared = start_process(store.into(), &http);
        let (sessions, received, routes, timers, lists) = Default::default();
        Self { now, budget, sessions, received, routes, timers, lists, http, shared }
    }

    pub fn next_route_name(&self) -> String {
        match self.routes.len() {
            0 => "test".into(),
            earlier => format!("test{}", earlier + 1),
        }
    }

    /// Adds the config's only route, or replaces the route of the same name as a reload would.
    pub fn load(&mut self, config: Config) -> Result<()> {
        self.budget.charge(STEPS_PER_ROUTE)?;
        let route = Route::load(&config, &self.shared).map_err(Error::runtime)?;
        for session in self.sessions.iter_mut().filter(|it| it.info.route == route.name) {
            session.reload(&route, self.now);
        }
        self.timers.remove(&route.name);
        if route.plan.has_timer {
            let scripts = route.plan.load_scripts().map_err(Error::runtime)?;
            self.timers.insert(route.name.clone(), (scripts, self.now + TICK));
        }
        self.routes.retain(|(old, _)| old.name != route.name);
        self.routes.push((route, config));
        Ok(())
    }

    pub fn set_list(&mut self, file: &ListFile, text: String) -> Result<()> {
        self.budget.charge(STEPS_PER_CLIENT + text.len())?;
        let list = self.shared.lists.set(file, &text);
        if let Some(message) = list.skipped().messages(Path::new(&*file.name)).next() {
            return Err(Error::runtime(message));
        }
        self.routes.iter().for_each(|(route, _)| route.rules.apply_list(&list));
        self.lists.retain(|it| it.list.file != *file);
        self.lists.push(TestList { list, text });
        Ok(())
    }

    /// Keeps only the store and the lists. After a crash, no script hears that its sessions have ended.
    pub fn restart(&mut self, is_crash: bool) -> Result<()> {
        if is_crash {
            self.sessions.iter_mut().for_each(OfflineSession::abandon);
        }
        self.shut_down();
        self.shared = start_process(self.shared.store.clone(), &self.http);
        for TestList { list, text } in &mut self.lists {
            *list = self.shared.lists.set(&list.file, text);
        }
        take(&mut self.routes).into_iter().try_for_each(|(_, config)| self.load(config))
    }

    pub fn call(
        &self,
        route: &str,
        name: &str,
        words: &[String],
    ) -> Result<std::result::Result<Json, CommandError>> {
        self.budget.charge(STEPS_PER_ROUTE)?;
        Ok(self.route(route).plan.run_command(name, words, self.now))
    }

    /// Returns the session's index, even if the client is refused.
    pub fn connect(&mut self, route: &str, client: ClientSettings) -> Result<usize> {
        self.budget.charge(STEPS_PER_CLIENT)?;
        let route = self.route(route);
        let (port, index) = (port_for(route, &client)?, self.sessions.len());
        if route.has_tickets && client.claims.is_some() {
            let advice = "leave `tickets` out of the route, or give `query = { ticket = ... }`";
            return Err(Error::runtime(format!("`claims` stands in for a ticket; {advice}")));
        }
        let request = || client.upgrade.unwrap_or_default().request(&port.bindings[0].listener);
        let client_port = client.port.unwrap_or((FIRST_PORT + index % PORTS) as u16);
        let info = Rc::new(SessionInfo {
            id: index as u64 + 1,
            route: route.name.clone(),
            transport: port.transport,
            client: SocketAddr::new(client.ip, client_port),
            local: port.address,
            request: port.transport.is_web().then(request),
            links: Default::default(),
            tags: Default::default(),
            room: Default::default(),
            claims: client.claims.map_or_else(OnceLock::new, |json| json.into_boxed_str().into()),
        });
        let binding = match &info.request {
            Some(request) => port.binding_for(request.path()),
            None => port.bindings.first(),
        };
        let listener = binding.map(|it| &it.listener);
        let wanted = match (route.rules.lan(), client.room) {
            (None, None) => TargetRequest::AsRouted,
            (None, Some(_)) => return Err(Error::runtime("only a `lan` route has a `room`")),
            (Some(_), room) => {
                let key = RoomKey::of_secret(room.as_deref().unwrap_or("test").as_bytes());
                TargetRequest::Join(JoinRequest { key, previous_ip: Ipv4Addr::UNSPECIFIED })
            }
        };
        let mut session = OfflineSession::open(route, listener, info, wanted, None, self.now);
        if let Some(receiver) = session.receiver() {
            receiver.bind(BoundPorts { udp: vec![client.bind], tcp: Vec::new() });
            session.room_port = client.bind;
        }
        self.sessions.push(session);
        self.received.push(Vec::new());
        Ok(index)
    }

    /// Advances the clock, running each session's timers at their deadlines.
    pub fn advance(&mut self, span: Duration) -> Result<()> {
        let end = self.now + span;
        while let Some(due) = self.next_deadline().filter(|&due| due <= end) {
            self.now = self.now.max(due);
            for (scripts, next) in self.timers.values_mut().filter(|(_, next)| *next == due) {
                scripts.on_timer(self.now);
                *next = due + TICK;
                self.budget.charge(STEPS_PER_EVENT)?;
            }
            for session in self.sessions.iter_mut().filter(|it| it.due() == Some(due)) {
                session.wake(self.now);
                self.budget.charge(STEPS_PER_EVENT + take(&mut session.unpaid))?;
            }
            self.settle()?;
        }
        self.now = end;
        Ok(())
    }

    fn next_deadline(&self) -> Option<Moment> {
        let timers = self.timers.values().map(|(_, due)| *due);
        self.sessions.iter().filter_map(OfflineSession::due).chain(timers).min()
    }

    /// Has each of the route's servers answer a probe with this report, or go down.
    pub fn probe(&self, route: &str, report: Option<ServerReport>) -> Result<()> {
        let servers = &self.route(route).rules.servers;
        if !servers.has_probes {
            return Err(Error::runtime("the route has no `health`, so its servers are not probed"));
        }
        let failures = if report.is_some() { 0 } else { FAILURES_UNTIL_DOWN };
        let report = report.map(Arc::new);
        for PoolEntry { member, .. } in servers.entries() {
            let addresses = member.addresses();
            for health in addresses.iter().map(|(_, it)| &**it).chain([&member.health]) {
                let mut probes = health.probes.lock();
                (probes.failures, probes.report) =
                    (failures, report.clone().or(probes.report.take()));
            }
        }
        Ok(())
    }

    /// Has the sessions do what they have asked of each other, and charges the budget.
    pub fn settle(&mut self) -> Result<()> {
        loop {
            let with_mail = self.sessions.iter_mut().map(|session| session.read_mail(self.now));
            let with_mail = with_mail.filter(|&had_mail| had_mail).count();
            for (session, received) in self.sessions.iter().zip(&mut self.received) {
                while let Some(packet) = session.receiver().and_then(MemberReceiver::next_datagram)
                {
                    self.budget.charge(packet.weight())?;
                    received.extend((packet.room_port == session.room_port).then_some(packet));
                }
            }
            let steps: usize = self.sessions.iter_mut().map(|it| 1 + take(&mut it.unpaid)).sum();
            self.budget.charge(STEPS_PER_EVENT + steps)?;
            if with_mail == 0 {
                return Ok(());
            }
        }
    }

    /// Returns the decoders named by the route of the session at `index`.
    pub fn protocols(&self, index: usize) -> &[Rc<Handle>] {
        let decoding = &self.route(&self.sessions[index].info.route).programs.decoding;
        decoding.as_ref().map_or(&[], |decoding| decoding.selection.named())
    }

    fn route(&self, name: &str) -> &Route {
        &self.routes.iter().find(|(it, _)| &*it.name == name).expect("no route is removed").0
    }

    pub fn shut_down(&mut self) {
        self.sessions.iter_mut().for_each(|session| session.close(Reason::Shutdown, self.now));
    }
}

fn start_process(store: Arc<Store>, http: &Arc<CannedHttp>) -> Arc<SharedState> {
    let shared = SharedState::new(store);
    shared.http.get_or_init(|| http.clone());
    shared
}

fn port_for<'a>(route: &'a Route, client: &ClientSettings) -> Result<&'a Port> {
    let by_request = client.upgrade.is_some();
    if by_request && client.transport.is_some_and(|it| !it.is_web()) {
        let parts = "`path`, `query`, `headers` or `origin`";
        return Err(Error::runtime(format!("only a WebSocket client has {parts}")));
    }
    let fits = |port: &&Port| {
        client.transport.is_none_or(|it| it == port.transport)
            && (!by_request || port.transport.is_web())
            && client.listen_port.is_none_or(|it| it == port.address.port())
    };
    let none = "the route has no listener of this transport and port; add one to its `listen`";
    route.ports.iter().find(fits).ok_or_else(|| Error::runtime(none))
}
