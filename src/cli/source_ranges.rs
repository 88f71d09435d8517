//! Warns about `source` ranges that game servers would trust as their own host or LAN.

use ipnet::IpNet;

use crate::config::Config;

/// Loopback, private and link-local ranges.
const TRUSTED: [&str; 9] = [
    "127.0.0.0/8",
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "169.254.0.0/16",
    "::1/128",
    "fc00::/7",
    "fe80::/10",
    "fec0::/10",
];

/// Returns a warning for each trusted range of each route.
fn warnings(config: &Config) -> Vec<String> {
    let ranges = (config.routes.iter())
        .flat_map(|route| route.addresses.source.iter().map(|range| (&route.name, range)));
    let warning = |(route, range): (_, &IpNet)| {
        let advised = if range.addr().is_ipv4() { "198.18.0.0/16" } else { "2001:2::/64" };
        format!(
            "route `{route}` has `source: {range}`, which many games trust as loopback or LAN, so \
             every player may skip their checks; write `{advised}`, and run `ip route add local \
             {advised} dev lo`"
        )
    };
    ranges.filter(|(_, range)| is_trusted(range)).map(warning).collect()
}

/// Logs the warnings that did not already apply to `before`.
pub fn warn(config: &Config, before: Option<&Config>) {
    let known = before.map(warnings).unwrap_or_default();
    for warning in warnings(config).iter().filter(|it| !known.contains(it)) {
        tracing::warn!("{warning}");
    }
}

fn is_trusted(range: &IpNet) -> bool {
    let mut trusted = TRUSTED.iter().map(|it| it.parse::<IpNet>().expect("these are ranges"));
    trusted.any(|it| it.contains(range) || range.contains(&it))
}
