//! `/api/v1/servers`

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tracing::info;

use super::reply::{self, ApiError, ApiResult};
use super::request::Query;
use super::{Admin, view};
use crate::config::Upstream;
use crate::net::Host;
use crate::relay::clock;
use crate::servers::{ServerStatus, host_and_port, set_drained};

impl Admin {
    /// Hands `act` the servers of every fixed upstream, each with its route.
    pub(super) fn with_servers<T>(&self, act: impl FnOnce(Vec<(&str, ServerStatus)>) -> T) -> T {
        let (applied, now) = (self.applied.borrow(), clock::now());
        let plans = applied.routes.iter().map(|it| &it.plan);
        let fixed = plans.filter(|plan| matches!(plan.rules.upstream, Upstream::Fixed(_)));
        let servers = fixed.flat_map(|plan| {
            plan.rules.servers.statuses(now).into_iter().map(|it| (&*plan.name, it))
        });
        act(servers.collect())
    }

    pub(super) fn list_servers(&self, query: &str) -> ApiResult {
        let query = Query::new(query, &["route"])?;
        let wanted = query.text("route")?;
        self.with_servers(|mut servers| {
            servers.retain(|(route, _)| wanted.is_none_or(|wanted| wanted == *route));
            self.describe_servers(&servers)
        })
    }

    /// Answers with the servers that this concerns.
    pub(super) fn drain_server(&self, server: &str, is_drained: bool) -> ApiResult {
        let named = host_and_port(&percent_decode_str(server).decode_utf8_lossy());
        let (host, port) =
            named.ok_or_else(|| ApiError::bad_request("a server is written as HOST:PORT"))?;
        let mut hosts = vec![host.clone()];
        let is_listed = self.with_servers(|mut servers| {
            servers.retain(|(_, status)| status.is_at(&host, port));
            // It may have been drained by its name, or by any of its addresses.
            for (_, status) in servers.iter().filter(|_| !is_drained) {
                hosts.extend(
                    status.ip.map(Host::Address).into_iter().chain([status.server.host.clone()]),
                );
            }
            !servers.is_empty()
        });
        if is_drained && !is_listed {
            return Err(ApiError::not_found(format!("no route has the server {host}:{port}")));
        }
        let set = |host| set_drained(&self.shared.store, (host, port), is_drained, clock::now());
        hosts.iter().try_for_each(set).map_err(|error| ApiError::conflict(error.to_string()))?;
        let server = format!("{host}:{port}");
        info!(server, "{}", if is_drained { "drained a server" } else { "put a server back" });
        self.with_servers(|mut servers| {
            servers.retain(|(_, status)| status.is_at(&host, port));
            self.describe_servers(&servers)
        })
    }

    fn describe_servers(&self, servers: &[(&str, ServerStatus)]) -> ApiResult {
        let describe = |(route, status): &(&str, ServerStatus)| {
            let report = status.current_report();
            let probe = status.probes.last.as_ref().map(|(at, outcome)| {
                json!({
                    "time": view::time(self.date(*at)),
                    "seconds": status.round_trip().map(|it| it.as_micros() as f64 / 1e6),
                    "error": outcome.as_ref().err(),
                    "failures": status.probes.failures,
                })
            });
            json!({
                "route": route,
                "server": status.url(),
                "host": status.server.host.name(),
                "fallback": status.is_fallback,
                "drained": status.is_drained,
                "up": status.probes.is_up(),
                "sessions": status.sessions,
                "probe": probe,
                "name": report.map(|it| &it.name),
                "map": report.map(|it| &it.map),
                "players": report.map(|it| it.players),
                "max_players": report.map(|it| it.max_players),
                "details": report.map(|it| &it.details),
            })
        };
        reply::ok(&json!({"servers": servers.iter().map(describe).collect::<Value>()}))
    }
}
