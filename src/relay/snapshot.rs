//! A plan as the workers are told it, and a route as one of them has it.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::servers::Servers;
use super::{Hosts, Resolver};
use crate::capture::{CaptureBuffer, Recorder, Unwritable};
use crate::metrics::Meter;
use crate::model::Reason;
use crate::net::Listener;
use crate::pipeline::{Programs, TargetRequest};
use crate::plan::{self, Plan, Port};
use crate::script::LoadError;

#[derive(Default)]
pub struct Snapshot {
    routes: Vec<(plan::Route, Arc<Servers>)>,
    pub ports: Vec<Port>,
    pub handshakes: usize,
    /// See [`plan::Descriptors::first_reserved`].
    pub first_reserved: u64,
    pub coalesce: Option<Duration>,
    pub hosts: Arc<Hosts>,
}

/// In the plan's order.
pub type Routes = Rc<[Rc<Route>]>;

pub struct Route {
    pub plan: plan::Route,
    pub servers: Arc<Servers>,
    pub programs: Programs,
    pub meter: Meter,
    pub tray: Option<CaptureBuffer>,
    /// Set by a reload, to the route of the same name if there still is one. Each session moves
    /// over on its next turn.
    pub successor: OnceCell<Option<Rc<Route>>>,
}

impl Route {
    /// The route, and the listener, that reloads have put in the place of these.
    pub fn latest(self: &Rc<Self>, listener: &Listener) -> Result<(Rc<Self>, Listener), Reason> {
        let mut route = self.clone();
        while let Some(successor) = route.successor.get().cloned() {
            route = successor.ok_or(Reason::RouteChanged)?;
        }
        let listener = route.servers.listener_like(listener).ok_or(Reason::RouteChanged)?.clone();
        Ok((route, listener))
    }

    /// A host's game may be UDP or TCP, and a session has to know which from the start.
    pub fn specify(&self, target_request: TargetRequest) -> TargetRequest {
        match (&target_request, self.servers.hosts(&self.plan.rules).pop()) {
            (TargetRequest::AsRouted, Some(best)) => TargetRequest::Game(best.transport()),
            _ => target_request,
        }
    }
}

impl Snapshot {
    /// `ports` are the plan's, as they were bound.
    pub fn new(plan: &Plan, ports: Vec<Port>, resolver: &Resolver, earlier: &Self) -> Self {
        let hosts = earlier.hosts.clone();
        let earlier: HashMap<_, _> =
            earlier.routes.iter().map(|(route, servers)| (&route.name, &**servers)).collect();
        let listeners = Port::by_route(&ports, plan.routes.len());
        let with_servers = |(index, route): (usize, &plan::Route)| {
            let (own, earlier) = (&listeners[index], earlier.get(&route.name).copied());
            let servers = Servers::new(index, &route.rules, own, resolver, &hosts, earlier);
            (route.clone(), Arc::new(servers))
        };
        let routes = plan.routes.iter().enumerate().map(with_servers).collect();
        Self {
            routes,
            ports,
            handshakes: plan.descriptors.handshakes,
            first_reserved: plan.descriptors.first_reserved,
            coalesce: plan.coalesce,
            hosts,
        }
    }

    pub fn prepare_recorders(&self, earlier: &Self) -> Result<(), Unwritable> {
        let earlier: HashMap<_, _> = earlier.recorders().collect();
        self.recorders()
            .try_for_each(|(name, recorder)| recorder.prepare(earlier.get(name).copied()))
    }

    /// Each with the name of its route.
    pub fn recorders(&self) -> impl Iterator<Item = (&str, &Recorder)> {
        self.routes.iter().filter_map(|(it, _)| Some((&*it.name, it.recorder.as_deref()?)))
    }

    /// The routes, for the calling thread.
    pub fn load_routes(&self) -> Result<Routes, LoadError> {
        let load = |(plan, servers): (plan::Route, _)| {
            let (programs, meter) = (plan.load()?, Meter::new(plan.rules.metrics.clone()));
            let tray = plan.recorder.as_ref().and_then(|recorder| recorder.tray());
            Ok(Rc::new(Route { plan, servers, programs, meter, tray, successor: OnceCell::new() }))
        };
        self.routes.iter().cloned().map(load).collect()
    }
}
