//! Fits a route to a capture, which shows players and servers and little of how they were admitted.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use crate::config::{self, Config, Upstream};
use crate::decode::Selection;
use crate::model::{Framing, Moment, SessionInfo, Setting, Transport};
use crate::net::{Host, Listener, Origin, Server};
use crate::offline::{OfflineSession, Route};
use crate::pipeline::{Rules, SharedState};
use crate::script::LoadError;
use crate::store::Store;

pub struct Fitting {
    pub route: Route,
    /// The route's decoders, or `auto` if it has none.
    pub selection: Rc<Selection>,
    config: config::Route,
    /// They share the route's scripts, and what it counts.
    fitted: HashMap<Fit, Route>,
}

/// What a capture shows of a session that its rules depend on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fit {
    /// By a proxy, which has therefore admitted it.
    pub is_recorded: bool,
    pub upstream: Transport,
    pub is_framed: bool,
}

impl Fitting {
    pub fn new(config: Config) -> Result<Self, LoadError> {
        let route = Route::load(&config, &SharedState::new(Store::default()))?;
        let selection = match &route.programs.decoding {
            Some(decoding) => decoding.selection.clone(),
            None => Selection::new(Vec::new(), true),
        };
        Ok(Self { route, selection, config: config.routes[0].clone(), fitted: HashMap::new() })
    }

    pub fn store(&self) -> &Store {
        &self.route.rules.shared.store
    }

    /// Whether the route has what it takes to judge where a recorded session's packets may go.
    pub fn knows_destinations(&self) -> bool {
        matches!(self.config.upstream, Upstream::Prefix | Upstream::Script)
    }

    /// The listener that is most like a flow of datagrams: a UDP one, and on the server's port.
    pub fn listener_for(&self, server: SocketAddr) -> &Listener {
        let unlikeness =
            |it: &&Listener| (it.transport != Transport::Udp, it.address.port() != server.port());
        self.config.listeners.iter().min_by_key(unlikeness).expect("a route has a listener")
    }

    pub fn admit(
        &mut self,
        info: SessionInfo,
        fit: Fit,
        server: SocketAddr,
        now: Moment,
    ) -> OfflineSession {
        let route = self.fitted.entry(fit).or_insert_with(|| {
            let shared = self.route.rules.shared.clone();
            let rules = Arc::new(Rules::new(&fitted(self.config.clone(), fit), shared));
            Route { rules, ..self.route.clone() }
        });
        let (transport, address) = (info.transport, info.local);
        let listener =
            Listener { transport, secure: false, address, path: String::new(), offset: 0 };
        OfflineSession::open(route, Some(&listener), Rc::new(info), Some(server), now)
    }
}

/// Takes every client to have had a good origin, ticket, token or path, and to have asked for the
/// server that it is seen to talk to.
fn fitted(mut route: config::Route, fit: Fit) -> config::Route {
    (route.tickets, route.origins) = (None, Some(vec![Origin::Any]));
    route.framing = route.framing.or(fit.is_framed.then_some(Framing::U16Be));
    if fit.is_recorded {
        // Nothing shows when its sessions ended, or who was turned away.
        let limits = &mut route.limits;
        (limits.sessions, limits.sessions_per_ip) = (Setting::Off, Setting::Off);
        (limits.connects_per_second, limits.idle) = (Setting::Off, Setting::Off);
    }
    let stays = match &route.upstream {
        Upstream::Script => true,
        Upstream::Prefix => fit.is_recorded,
        Upstream::Fixed(servers) => {
            let transport = servers[0].transport;
            transport.carrier() == fit.upstream.carrier()
                || (!fit.is_recorded && fit.upstream == Transport::Udp)
        }
        _ => false,
    };
    if !stays {
        let (transport, host) = (fit.upstream, Host::Address(Ipv4Addr::UNSPECIFIED.into()));
        let any = Server { transport, secure: false, host, ports: 0..=0, target: String::new() };
        route.upstream = Upstream::Fixed(vec![any]);
    }
    route
}
