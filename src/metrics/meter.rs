//! One worker's way to report what happens on one route: each event is counted, and logged at a
//! bounded rate.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus::{IntCounter, IntGauge};
use tracing::{debug, info, warn};

use super::route::{Event, RouteMetrics, Series, Traffic};
use crate::model::{Direction, Moment, Reason, Redact, SessionInfo};

pub struct Meter {
    route: Arc<RouteMetrics>,
    traffic: Arc<Traffic>,
    sessions: IntCounter,
    active: IntGauge,
    /// The series that this worker has used, so that a flood of drops takes no shared lock.
    series: RefCell<HashMap<(Event, Reason), Arc<Series>>>,
    other: Reason,
}

const MOVED: &str = "session moved";

/// Counts as one of `sessions_active` or `players_active` until it is dropped.
pub struct Active(IntGauge);

impl Drop for Active {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Meter {
    pub fn new(route: Arc<RouteMetrics>) -> Self {
        let (sessions, active) = route.sessions();
        let (traffic, other) = (route.new_traffic(), Reason::from_script(b"other"));
        Self { route, traffic, sessions, active, series: RefCell::default(), other }
    }

    /// `wanted` is the origin that was denied, or else the server that the client was after.
    pub fn refused(
        &self,
        client: SocketAddr,
        reason: &Reason,
        path: Option<&str>,
        wanted: Option<&str>,
        now: Moment,
    ) {
        if let Some(suppressed) = self.count(Event::Refused, reason).lines.admit(now) {
            let [path, wanted] = [path, wanted].map(|text| text.map(shortened));
            warn!(
                route = &*self.route.name,
                %client,
                reason = reason.label(),
                path,
                destination = wanted.filter(|_| *reason != Reason::OriginDenied),
                suggestion = wanted.and_then(|wanted| suggestion(reason, &wanted)),
                suppressed,
                "refused a client: {}",
                reason.hint(),
            );
        }
    }

    /// Refuses a client before it has said what it wants. `cause` is in the words of the library.
    pub fn handshake_failed(
        &self,
        client: SocketAddr,
        reason: &Reason,
        cause: Option<&str>,
        now: Moment,
    ) {
        if let Some(suppressed) = self.count(Event::Refused, reason).lines.admit(now) {
            let (route, hint, reason) = (&*self.route.name, reason.hint(), reason.label());
            let cause = cause.map(shortened);
            warn!(route, %client, reason, cause, suppressed, "refused a client: {hint}");
        }
    }

    pub fn opened(&self, session: &SessionInfo, server: Option<SocketAddr>, now: Moment) -> Active {
        self.sessions.inc();
        self.active.inc();
        self.log_session(session, server, "session opened", None, None, now);
        Active(self.active.clone())
    }

    pub fn new_player(&self) -> Active {
        self.route.players.inc();
        Active(self.route.players.clone())
    }

    pub fn resumed(&self, session: &SessionInfo, server: Option<SocketAddr>, now: Moment) {
        self.route.resumed.inc();
        self.log_session(session, server, "session resumed", None, None, now);
    }

    pub fn moved(&self, session: &SessionInfo, server: Option<SocketAddr>, now: Moment) {
        self.log_session(session, server, MOVED, None, None, now);
    }

    /// For a session that had none when it opened, or has left one that stopped answering.
    pub fn chose_server(&self, session: &SessionInfo, server: SocketAddr, now: Moment) {
        self.log_session(session, Some(server), "session has a server", None, None, now);
    }

    pub fn forwarded(&self, from: Direction, packets: u64, bytes: u64) {
        self.traffic.packets[from as usize].fetch_add(packets, Relaxed);
        self.traffic.bytes[from as usize].fetch_add(bytes, Relaxed);
    }

    pub fn answered(&self, from: Direction, reason: &Reason) {
        self.count(Event::Answered(from), reason);
    }

    pub fn dropped(
        &self,
        session: &SessionInfo,
        from: Direction,
        server: Option<SocketAddr>,
        reason: &Reason,
        now: Moment,
    ) {
        let series = self.count(Event::Dropped(from), reason);
        use Reason::{Impaired, PortMessage, SessionClosed, SocketClosed};
        if matches!(reason, PortMessage | SessionClosed | SocketClosed | Impaired) {
            return; // These are part of a healthy session's life, or were asked for.
        }
        if let Some(suppressed) = series.lines.admit(now) {
            warn!(
                route = &*session.route,
                session = session.id,
                client = %session.client,
                server = server.map(tracing::field::display),
                from = from.sender(),
                reason = reason.label(),
                suggestion = server.and_then(|it| match reason {
                    Reason::Unsolicited => Some(format!("reply_from: [\"{}\"]", it.ip())),
                    _ => suggestion(reason, &format_args!("udp://{it}")),
                }),
                suppressed,
                "dropped a packet: {}",
                reason.hint(),
            );
        }
    }

    /// Datagrams that the kernel dropped at a UDP listener, so that nobody knows whose they were.
    pub fn overflowed(&self, count: u32, now: Moment) {
        let reason = Reason::ReceiveBuffer;
        let series = self.series(Event::Dropped(Direction::FromClient), &reason);
        series.counter.inc_by(count.into());
        if let Some(suppressed) = series.lines.admit(now) {
            let (route, hint, reason) = (&*self.route.name, reason.hint(), reason.label());
            warn!(route, count, reason, suppressed, "the kernel dropped packets: {hint}");
        }
    }

    pub fn upstream_error(
        &self,
        server: &dyn Display,
        reason: &Reason,
        cause: Option<&str>,
        now: Moment,
    ) {
        if let Some(suppressed) = self.count(Event::UpstreamError, reason).lines.admit(now) {
            let (route, hint, reason) = (&*self.route.name, reason.hint(), reason.label());
            let cause = cause.map(shortened);
            warn!(route, %server, reason, cause, suppressed, "upstream failed: {hint}");
        }
    }

    pub fn closed(
        &self,
        session: &SessionInfo,
        server: Option<SocketAddr>,
        reason: &Reason,
        tags: &[(String, String)],
        redact: &Redact,
        now: Moment,
    ) {
        self.count(Event::Closed, reason);
        let tags = tags
            .iter()
            .map(|(key, value)| format!("{key}={}", redact.value(key, value)))
            .reduce(|all, tag| all + ", " + &tag);
        self.log_session(session, server, "session closed", Some(reason.label()), tags, now);
    }

    fn count(&self, event: Event, reason: &Reason) -> Arc<Series> {
        let series = self.series(event, reason);
        series.counter.inc();
        series
    }

    fn series(&self, event: Event, reason: &Reason) -> Arc<Series> {
        let mut known = self.series.borrow_mut();
        let mut key = (event, reason.clone());
        if !known.contains_key(&key) && !self.route.labels(reason) {
            key.1 = self.other.clone();
        }
        let series =
            known.entry(key).or_insert_with_key(|(_, reason)| self.route.series(event, reason));
        series.clone()
    }

    /// Lines past the route's allowance sink to the debug level, where all of them can be had.
    fn log_session(
        &self,
        session: &SessionInfo,
        server: Option<SocketAddr>,
        what: &str,
        reason: Option<&str>,
        tags: Option<String>,
        now: Moment,
    ) {
        let SessionInfo { id, route, client, transport, .. } = session;
        let (route, transport) = (&**route, transport.scheme());
        let server = server.map(tracing::field::display);
        let lines = if what == MOVED { &self.route.move_lines } else { &self.route.session_lines };
        match lines.admit(now) {
            Some(suppressed) => {
                info!(route, session = id, %client, transport, server, reason, tags, suppressed, "{what}");
            }
            None => debug!(route, session = id, %client, transport, server, reason, tags, "{what}"),
        }
    }
}

/// The line of config that would have made the difference, if there is one.
fn suggestion(reason: &Reason, wanted: &dyn Display) -> Option<String> {
    match reason {
        Reason::OriginDenied => Some(format!("origins: [{wanted}]")),
        _ => reason.wants_allow().then(|| format!("allow: [{wanted}]")),
    }
}

/// A client's text, cut to a length that suits a log line. tracing escapes it.
fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(300)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Metrics;

    #[test]
    fn traffic_from_all_workers_adds_up() {
        let metrics = Metrics::default();
        let workers = [Meter::new(metrics.route("a")), Meter::new(metrics.route("a"))];
        workers[0].forwarded(Direction::FromClient, 2, 20);
        assert!(metrics.render().contains(r#"packets_total{from="client",route="a"} 2"#));
        workers[1].forwarded(Direction::FromClient, 3, 30);
        assert!(metrics.render().contains(r#"bytes_total{from="client",route="a"} 50"#));
    }

    #[test]
    fn script_reasons_past_the_bound_count_as_other() {
        let metrics = Metrics::default();
        let workers = [Meter::new(metrics.route("a")), Meter::new(metrics.route("a"))];
        let client = "127.0.0.1:1".parse().unwrap();
        for meter in &workers {
            for n in 0..100 {
                let reason = Reason::from_script(format!("r{n}").as_bytes());
                meter.refused(client, &reason, None, None, Moment::START);
            }
            meter.refused(client, &Reason::SessionLimit, None, None, Moment::START);
        }
        let text = metrics.render();
        assert_eq!(text.matches("sessions_refused_total{").count(), 64 + 3);
        assert!(text.contains(r#"{reason="r63",route="a"} 2"#));
        assert!(text.contains(r#"{reason="other",route="a"} 72"#));
        assert!(text.contains(r#"{reason="session_limit",route="a"} 2"#));
    }
}
