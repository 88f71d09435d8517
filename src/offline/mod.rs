//! Runs sessions with no sockets, on the caller's clock, for `tollbridge test` and `inspect`.

mod session;

use std::sync::Arc;

pub use session::OfflineSession;
pub(crate) use session::Relayed;

use crate::config::Config;
use crate::pipeline::{Programs, Rules, SharedState};
use crate::plan::{Plan, Port, RoutePlan};
use crate::script::LoadError;

#[derive(Clone)]
pub struct Route {
    pub name: Arc<str>,
    pub rules: Arc<Rules>,
    pub programs: Programs,
    pub ports: Vec<Port>,
    pub has_tickets: bool,
    pub plan: RoutePlan,
}

impl Route {
    /// Loads a config that has only one route.
    pub fn load(config: &Config, shared: &Arc<SharedState>) -> Result<Self, LoadError> {
        let plan = Plan::compile(config, shared, u64::MAX)?;
        let planned = &plan.routes[0];
        Ok(Self {
            name: planned.name.clone(),
            rules: planned.rules.clone(),
            programs: planned.load()?,
            plan: planned.clone(),
            ports: plan.ports,
            has_tickets: config.routes[0].tickets.is_some(),
        })
    }
}
