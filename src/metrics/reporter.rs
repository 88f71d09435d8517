//! Counts one route's events on one worker, and logs them at a limited rate.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus::IntGauge;
use tracing::{debug, info, warn};

use super::route::{CountedEvent, RouteMetrics, Series, WorkerTraffic};
use crate::model::{Direction, Moment, Reason, Redact, SessionInfo};

pub struct RouteReporter {
    route: Arc<RouteMetrics>,
    traffic: Arc<WorkerTraffic>,
    /// The series that this worker has used, so that a flood of drops takes no shared lock.
    series: RefCell<HashMap<(CountedEvent, Reason), Arc<Series>>>,
    other: Reason,
}

const MOVED: &str = "session moved";

/// Adds one to a gauge until it is dropped.
pub struct GaugeGuard(IntGauge);

impl GaugeGuard {
    pub fn new(gauge: &IntGauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl RouteReporter {
    pub fn new(route: Arc<RouteMetrics>) -> Self {
        let other = Reason::from_script(b"other");
        Self { traffic: route.new_traffic(), route, series: RefCell::default(), other }
    }

    /// `wanted` is the origin that was denied, or else the server that the client asked for.
    pub fn refused(
        &self,
        client: SocketAddr,
        reason: &Reason,
        path: Option<&str>,
        wanted: Option<&str>,
        now: Moment,
    ) {
        if let Some(suppressed) = self.count(CountedEvent::Refused, reason).log.admit(now) {
            let [path, wanted] = [path, wanted].map(|text| text.map(truncated));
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

    /// Reports a client refused before its request was read. `cause` is the library's error text.
    pub fn handshake_failed(
        &self,
        client: SocketAddr,
        reason: &Reason,
        cause: Option<&str>,
        now: Moment,
    ) {
        if let Some(suppressed) = self.count(CountedEvent::Refused, reason).log.admit(now) {
            let (route, hint, reason) = (&*self.route.name, reason.hint(), reason.label());
            let cause = cause.map(truncated);
            warn!(route, %client, reason, cause, suppressed, "refused a client: {hint}");
        }
    }

    pub fn opened(
        &self,
        session: &SessionInfo,
        server: Option<SocketAddr>,
        now: Moment,
    ) -> GaugeGuard {
        self.route.sessions.inc();
        let active = GaugeGuard::new(&self.route.active);
        self.log_session(session, server, "session opened", None, None, now);
        active
    }

    /// For a session that an earlier process has opened, and has counted and logged.
    pub fn adopted(&self) -> GaugeGuard {
        GaugeGuard::new(&self.route.active)
    }

    pub fn new_player(&self) -> GaugeGuard {
        GaugeGuard::new(&self.route.players)
    }

    pub fn resumed(&self, session: &SessionInfo, server: Option<SocketAddr>, now: Moment) {
        self.route.resumed.inc();
        self.log_session(session, server, "session resumed", None, None, now);
    }

    pub fn moved(&self, session: &SessionInfo, server: Option<SocketAddr>, now: Moment) {
        self.log_session(session, server, MOVED, None, None, now);
    }

    /// Logs the server of a session that opened without one, or that has failed over.
    pub fn chose_server(&self, session: &SessionInfo, server: SocketAddr, now: Moment) {
        self.log_session(session, Some(server), "session has a server", None, None, now);
    }

    pub fn forwarded(&self, from: Direction, packets: u64, bytes: u64) {
        self.traffic.packets[from as usize].fetch_add(packets, Relaxed);
        self.traffic.bytes[from as usize].fetch_add(bytes, Relaxed);
    }

    pub fn answered(&self, from: Direction, reason: &Reason) {
        self.count(CountedEvent::Answered(from), reason);
    }

    pub fn dropped(
        &self,
        session: &SessionInfo,
        from: Direction,
        server: Option<SocketAddr>,
        reason: &Reason,
        now: Moment,
    ) {
        let series = self.count(CountedEvent::Dropped(from), reason);
        use Reason::{Impaired, PortMessage, SessionClosed, SocketClosed};
        if matches!(reason, PortMessage | SessionClosed | SocketClosed | Impaired) {
            return; // These are part of a healthy session's life, or were asked for.
        }
        if let Some(suppressed) = series.log.admit(now) {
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

    /// Reports datagrams that the kernel dropped at a UDP listener. Their sessions are unknown.
    pub fn overflowed(&self, count: u32, now: Moment) {
        let reason = Reason::ReceiveBuffer;
        let series = self.series(CountedEvent::Dropped(Direction::FromClient), &reason);
        series.counter.inc_by(count.into());
        if let Some(suppressed) = series.log.admit(now) {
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
        if let Some(suppressed) = self.count(CountedEvent::UpstreamError, reason).log.admit(now) {
            let (route, hint, reason) = (&*self.route.name, reason.hint(), reason.label());
            let cause = cause.map(truncated);
            warn!(route, %server, reason, cause, suppressed, "upstream failed: {hint}");
        }
    }

    pub fn closed(
        &self,
        session: &SessionInfo,
        server: Option<SocketAddr>,
        reason: &Reason,
        redact: &Redact,
        now: Moment,
    ) {
        self.count(CountedEvent::Closed, reason);
        let tags = (session.tags.borrow())
            .iter()
            .map(|(key, value)| format!("{key}={}", redact.value(key, value)))
            .reduce(|all, tag| all + ", " + &tag);
        self.log_session(session, server, "session closed", Some(reason.label()), tags, now);
    }

    fn count(&self, event: CountedEvent, reason: &Reason) -> Arc<Series> {
        let series = self.series(event, reason);
        series.counter.inc();
        series
    }

    fn series(&self, event: CountedEvent, reason: &Reason) -> Arc<Series> {
        let mut known = self.series.borrow_mut();
        let mut key = (event, reason.clone());
        if !known.contains_key(&key) && !self.route.admit_reason(reason) {
            key.1 = self.other.clone();
        }
        let series =
            known.entry(key).or_insert_with_key(|(_, reason)| self.route.series(event, reason));
        series.clone()
    }

    /// Lines over the route's rate limit are logged at debug level instead, so none is lost.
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
        let room = session.room.get().map(|it| tracing::field::display(it.room));
        let room_ip = session.room.get().map(|it| tracing::field::display(it.ip));
        let log = if what == MOVED { &self.route.move_log } else { &self.route.session_log };
        match log.admit(now) {
            Some(suppressed) => {
                info!(route, session = id, %client, transport, room, room_ip, server, reason, tags, suppressed, "{what}");
            }
            None => {
                debug!(route, session = id, %client, transport, room, room_ip, server, reason, tags, "{what}")
            }
        }
    }
}

/// Returns the config line that would have allowed the client or packet, if there is one.
fn suggestion(reason: &Reason, wanted: &dyn Display) -> Option<String> {
    match reason {
        Reason::OriginDenied => Some(format!("origins: [{wanted}]")),
        _ => reason.wants_allow().then(|| format!("allow: [{wanted}]")),
    }
}

/// Truncates a client's text for a log line. tracing escapes it.
fn truncated(text: &str) -> &str {
    &text[..text.floor_char_boundary(300)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Metrics;

    #[test]
    fn traffic_from_all_workers_adds_up() {
        let metrics = Metrics::default();
        let workers =
            [RouteReporter::new(metrics.route("a")), RouteReporter::new(metrics.route("a"))];
        workers[0].forwarded(Direction::FromClient, 2, 20);
        assert!(metrics.render().contains(r#"packets_total{from="client",route="a"} 2"#));
        workers[1].forwarded(Direction::FromClient, 3, 30);
        assert!(metrics.render().contains(r#"bytes_total{from="client",route="a"} 50"#));
    }

    #[test]
    fn script_reasons_past_the_bound_count_as_other() {
        let metrics = Metrics::default();
        let workers =
            [RouteReporter::new(metrics.route("a")), RouteReporter::new(metrics.route("a"))];
        let client = "127.0.0.1:1".parse().unwrap();
        for reporter in &workers {
            for n in 0..100 {
                let reason = Reason::from_script(format!("r{n}").as_bytes());
                reporter.refused(client, &reason, None, None, Moment::START);
            }
            reporter.refused(client, &Reason::SessionLimit, None, None, Moment::START);
        }
        let text = metrics.render();
        assert_eq!(text.matches("sessions_refused_total{").count(), 64 + 3);
        assert!(text.contains(r#"{reason="r63",route="a"} 2"#));
        assert!(text.contains(r#"{reason="other",route="a"} 72"#));
        assert!(text.contains(r#"{reason="session_limit",route="a"} 2"#));
    }
}
