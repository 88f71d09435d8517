//! Fits a route to a capture, which shows UDP between players and servers and nothing of how
//! they would have reached a proxy.

use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::OnceLock;

use crate::config::{Config, Host, Server, Upstream};
use crate::decode::{Conversation, Selection};
use crate::model::{Moment, Request, SessionInfo, Transport};
use crate::offline::{Route, Session};
use crate::pipeline::Commons;
use crate::script::LoadError;
use crate::store::Store;

pub struct Stage {
    pub route: Route,
    /// The route's decoders, or `auto` if it has none.
    pub selection: Rc<Selection>,
    sessions: u64,
}

impl Stage {
    /// Takes every client to have had a good origin, ticket, token, path or prefix, and to have
    /// asked for the server that it is seen to talk to.
    pub fn new(mut config: Config) -> Result<Self, LoadError> {
        let route = &mut config.routes[0];
        (route.tickets, route.origins) = (None, None);
        if !matches!(route.upstream, Upstream::Fixed(_) | Upstream::Script) {
            let (transport, host) = (Transport::Udp, Host::Address(Ipv4Addr::UNSPECIFIED.into()));
            let any =
                Server { transport, secure: false, host, ports: 0..=0, target: String::new() };
            route.upstream = Upstream::Fixed(vec![any]);
        }
        let route = Route::load(&config, &Commons::new(Store::default()))?;
        let selection = match &route.programs.decoding {
            Some(decoding) => decoding.selection.clone(),
            None => Selection::new(Vec::new(), true),
        };
        Ok(Self { route, selection, sessions: 0 })
    }

    pub fn store(&self) -> &Store {
        &self.route.rules.commons.store
    }

    pub fn conversation(&self) -> Conversation {
        Conversation::new(self.selection.clone())
    }

    /// By the listener that is most like the capture: a UDP one, and on the server's port.
    pub fn admit(&mut self, client: SocketAddr, server: SocketAddr, now: Moment) -> Session {
        let ports = self.route.ports.iter();
        let port = ports
            .min_by_key(|it| (it.transport != Transport::Udp, it.address.port() != server.port()))
            .expect("a route has a listener");
        let listener = &port.entrances[0].listener;
        let path = if listener.path.is_empty() { "/" } else { &listener.path };
        let canonical = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
        self.sessions += 1;
        let info = Rc::new(SessionInfo {
            id: self.sessions,
            route: self.route.name.clone(),
            transport: port.transport,
            client: canonical(client),
            local: canonical(server),
            request: (port.transport == Transport::Ws).then(|| Request::new(path, [("", ""); 0])),
            links: Default::default(),
            claims: OnceLock::new(),
        });
        Session::open(&self.route, Some(listener), info, Some(canonical(server)), now)
    }
}
