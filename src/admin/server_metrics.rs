//! The series of each route's servers. They are made anew for each scrape, so a server that is no
//! longer listed has none.

use crate::metrics::Metrics;
use crate::servers::ServerStatus;

/// Replaces all series with those of these servers, each of which comes with its route.
pub fn export(metrics: &Metrics, servers: &[(&str, ServerStatus)]) {
    let urls: Vec<_> = servers.iter().map(|(_, status)| status.url()).collect();
    let set = |name, help, value: fn(&ServerStatus) -> Option<f64>| {
        let family = metrics.cleared_gauges(name, help, &["route", "server"]);
        for ((route, status), url) in servers.iter().zip(&urls) {
            value(status).inspect(|&it| family.with_label_values(&[*route, url]).set(it));
        }
    };
    set("server_up", "1 while a server answers its probes.", |it| it.probes.is_up().map(f64::from));
    set("server_drained", "1 while a server is drained.", |it| Some(it.is_drained.into()));
    set("server_sessions", "Sessions that a server has.", |it| Some(it.sessions as f64));
    set("server_probe_seconds", "How long the last probe took.", |it| {
        Some(it.round_trip()?.as_secs_f64())
    });
    set("server_players", "Players, as the server counts them.", |it| {
        Some(it.current_report()?.players?.into())
    });
    set("server_max_players", "The most players that a server takes.", |it| {
        Some(it.current_report()?.max_players?.into())
    });

    let info = metrics.cleared_gauges(
        "server_info",
        "A server's name and map, as labels.",
        &["route", "server", "name", "map"],
    );
    for ((route, status), url) in servers.iter().zip(&urls) {
        let Some(report) = status.current_report() else { continue };
        let [name, map] = [&report.name, &report.map].map(|it| it.as_deref().unwrap_or_default());
        info.with_label_values(&[*route, url, name, map]).set(1.0);
    }
}
