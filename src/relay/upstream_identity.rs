//! A session's source addresses and PROXY header. They are fixed on admission, so no resume or
//! reload changes them.

use std::net::{IpAddr, SocketAddr};

use super::StartError;
use crate::config::Upstream;
use crate::model::{Reason, SessionInfo};
use crate::net::Host;
use crate::pipeline::Rules;
use crate::plan;
use crate::policy::{SourceLease, source_bounds};
use crate::transport::identity::{self, SourceIdentity};
use crate::transport::upstream_error_reason;

/// Empty on a route that has no `source` and sends no PROXY header.
#[derive(Default)]
pub struct UpstreamIdentity(Option<Box<(SourceIdentity, Vec<SourceLease>)>>);

impl UpstreamIdentity {
    pub fn new(rules: &Rules, &SessionInfo { client, local, .. }: &SessionInfo) -> Self {
        let lease = |&range| rules.shared.sources.lease(range, client.ip());
        let leases: Vec<_> = rules.addresses.source.iter().map(lease).collect();
        let sources = leases.iter().map(|lease| lease.address).collect();
        let proxy_protocol = rules.addresses.send.map(|version| (version, client, local));
        let has_any = proxy_protocol.is_some() || !leases.is_empty();
        let identity = SourceIdentity { sources, proxy_protocol, flow: None };
        Self(has_any.then(|| Box::new((identity, leases))))
    }

    /// For a session that has had this identity in an earlier process.
    pub fn restore(rules: &Rules, client: SocketAddr, identity: SourceIdentity) -> Self {
        let lease = |&address: &IpAddr| {
            let range = rules.addresses.source.iter().find(|range| range.contains(&address))?;
            Some(rules.shared.sources.lease_at(*range, client.ip(), Some(address)))
        };
        let leases = identity.sources.iter().filter_map(lease).collect();
        let has_any = identity.proxy_protocol.is_some() || !identity.sources.is_empty();
        Self(has_any.then(|| Box::new((identity, leases))))
    }

    pub fn identity(&self) -> SourceIdentity {
        self.0.as_ref().map(|it| it.0.clone()).unwrap_or_default()
    }
}

/// Checks at start-up that a route's `source` ranges are usable. It sends no packet.
pub fn check_source(route: &plan::RoutePlan) -> Result<(), StartError> {
    let Rules { addresses, upstream, .. } = &*route.rules;
    let servers = if let Upstream::Fixed(list) = upstream { &list.servers[..] } else { &[] };
    for &range in &addresses.source {
        let refuse = |why| Err(StartError::Source { route: route.name.clone(), range, why });
        let bounds = source_bounds(range);
        if !bounds.into_iter().all(identity::is_local) {
            return refuse(format!(
                "it is not this host's; make it so with `ip route add local {range} dev lo`"
            ));
        }
        let identity = SourceIdentity { sources: vec![bounds[0]], ..SourceIdentity::default() };
        for server in servers {
            if let Host::Address(ip) = server.host
                && ip.is_ipv4() == bounds[0].is_ipv4()
                && let Err(error) = identity.connect_udp(SocketAddr::new(ip, *server.ports.start()))
                && upstream_error_reason(&error) == Reason::UpstreamSource
            {
                return refuse(format!("{server} cannot be reached from it"));
            }
        }
    }
    Ok(())
}
