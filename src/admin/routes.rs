//! `/api/v1/routes`

use std::rc::Rc;

use serde_json::{Value, json};

use super::reply::{self, ApiResult};
use super::{Admin, view};
use crate::config::{self, Config, Discovery, Upstream};
use crate::plan::{self, Plan, Port};
use crate::relay::clock;

pub struct RouteInfo {
    pub plan: plan::RoutePlan,
    /// The `mode` of its `capture`.
    pub capture: Option<&'static str>,
    /// The part of the response that changes only on a reload.
    settings: Value,
}

impl RouteInfo {
    pub fn list_from(config: &Config, plan: &Plan, ports: &[Port]) -> Vec<Rc<Self>> {
        let listeners = Port::by_route(ports, plan.routes.len());
        let new = |(index, (route, plan)): (usize, (&config::Route, &plan::RoutePlan))| {
            let capture = (route.capture.as_ref())
                .map(|capture| if capture.before.is_some() { "triggered" } else { "always" });
            let decoders = route.decoders.iter().flat_map(|decoders| {
                let named = decoders.named.iter().map(|decoder| format!("{decoder:?}"));
                named.chain(decoders.auto.then(|| "auto".into()))
            });
            let settings = json!({
                "name": &*route.name,
                "listen": listeners[index].iter().map(|(_, it)| it.to_string()).collect::<Value>(),
                "upstream": upstream(&route.upstream),
                "decoder": decoders.collect::<Value>(),
                "scripts": route.scripts.iter().map(|script| &*script.name).collect::<Value>(),
                "commands": plan.has_commands,
                "capture": capture,
            });
            Rc::new(Self { plan: plan.clone(), capture, settings })
        };
        config.routes.iter().zip(&plan.routes).enumerate().map(new).collect()
    }
}

impl Admin {
    /// Returns `None` if a reload has removed the route.
    pub(super) fn route(&self, name: &str) -> Option<Rc<RouteInfo>> {
        self.applied.borrow().routes.iter().find(|route| *route.plan.name == *name).cloned()
    }

    pub(super) fn list_routes(&self) -> ApiResult {
        reply::ok(&json!({
            "time": view::time(self.date(clock::now())),
            "version": env!("CARGO_PKG_VERSION"),
            "routes": self.applied.borrow().routes.iter().map(|it| self.describe(it)).collect::<Value>(),
        }))
    }

    fn describe(&self, route: &RouteInfo) -> Value {
        let (stats, redact) = (route.plan.rules.metrics.stats(), &route.plan.rules.redact);
        let refusals = (stats.refusals.iter())
            .map(|(reason, count)| json!({"reason": reason.label(), "count": count}));
        let script_errors = stats.scripts.iter().map(|(name, script)| {
            let last = script.last_error().map(|error| {
                let (time, message) =
                    (view::time(self.date(error.at)), redact.text(&error.message));
                json!({"time": time, "session": error.session, "message": message})
            });
            json!({"script": &**name, "count": script.errors.get(), "last": last})
        });
        let stats = json!({
            "sessions": stats.sessions,
            "players": stats.players,
            "forwarded_packets": view::pair(stats.packets),
            "forwarded_bytes": view::pair(stats.bytes),
            "drops": view::drops(&stats.drops),
            "answers": view::drops(&stats.answers),
            "refusals": refusals.collect::<Value>(),
            "script_errors": script_errors.collect::<Value>(),
        });
        view::merged(route.settings.clone(), stats)
    }
}

fn upstream(upstream: &Upstream) -> Value {
    match upstream {
        Upstream::Fixed(list) => match &list.discovery {
            None => list.servers.iter().map(ToString::to_string).collect(),
            Some(Discovery::File(path)) => json!([format!("file://{}", path.display())]),
            Some(Discovery::Srv(name)) => json!([format!("srv://{name}")]),
        },
        Upstream::Hosts(names) => names.iter().map(|name| format!("host://{name}")).collect(),
        Upstream::Prefix => json!(["prefix"]),
        Upstream::Path => json!(["path"]),
        Upstream::Token(_) => json!(["token"]),
        Upstream::Ticket => json!(["ticket"]),
        Upstream::Lan(_) => json!(["lan"]),
        Upstream::Script => json!(["script"]),
    }
}
