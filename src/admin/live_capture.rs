//! `/api/v1/live-capture`: a pcapng stream of packets as they pass, with their decoding. Each
//! capture has a thread of its own, so a slow client delays nothing else.

use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use tokio::sync::{mpsc, watch};
use tracing::info;

use super::Admin;
use super::connection::ConnectionTimer;
use super::download::{CHUNK, CHUNKS_AHEAD, Chunk, Download};
use super::live_encoder::LiveEncoder;
use super::reply::{ApiError, ApiResult};
use super::request::Query;
use crate::capture::{Encoder, LiveCapture, Scope};
use crate::model::Secret;
use crate::pipeline::SharedState;
use crate::plan::RoutePlan;
use crate::registry::SessionRecord;
use crate::relay::clock;
use crate::sys::lower_thread_priority;

pub const MAX_LIVE_CAPTURES: usize = 4;
/// How long packets gather before they are sent.
const INTERVAL: Duration = Duration::from_millis(50);
/// Statistics are sent this often. Without them, a client that left a silent route would go
/// unnoticed, and one that stayed could not tell the silence from a broken connection.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// What live captures need of the config in force.
#[derive(Default)]
pub struct LiveSettings {
    pub token: Option<Secret>,
    pub routes: Vec<RoutePlan>,
}

struct Streamer {
    shared: Arc<SharedState>,
    capture: LiveCapture,
    scope: Scope,
    /// Set if the scope is one session.
    record: Option<Arc<SessionRecord>>,
    settings: watch::Receiver<LiveSettings>,
    /// The token with which the client was let in.
    token: Option<Secret>,
    chunks: mpsc::Sender<Chunk>,
    sent: u64,
    missed: u64,
}

/// Why a capture ended, for the log.
type End = &'static str;

impl Admin {
    pub(super) fn capture_live(&self, query: &str, timer: Rc<ConnectionTimer>) -> ApiResult {
        let (scope, record) = self.scope(&Query::new(query, &["route", "session"])?)?;
        let permit = self.live_captures.clone().try_acquire_owned().map_err(|_| {
            let why =
                format!("{MAX_LIVE_CAPTURES} live captures are under way, and no more can be");
            ApiError::conflict(why)
        })?;
        let (chunks, rest) = mpsc::channel(CHUNKS_AHEAD);
        let streamer = Streamer {
            shared: self.shared.clone(),
            capture: self.shared.live_captures.start(scope.clone()),
            scope,
            record,
            settings: self.live_settings.subscribe(),
            token: self.live_settings.borrow().token.clone(),
            chunks,
            sent: 0,
            missed: 0,
        };
        let thread = thread::Builder::new().name("live-capture".into()).spawn(move || {
            streamer.run();
            drop(permit);
        });
        thread.map_err(|error| {
            let why = format!("cannot start the capture's thread: {error}");
            ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, why)
        })?;
        timer.cancel_deadline();
        let mut head = Vec::new();
        Encoder(&mut head).head();
        Ok(Download::response("live.pcapng", Some(head.into()), rest, timer))
    }

    fn scope(&self, query: &Query) -> Result<(Scope, Option<Arc<SessionRecord>>), ApiError> {
        match (query.text("route")?, query.text("session")?) {
            (None, None) => Ok((Scope::All, None)),
            (Some(name), None) => match self.route(name) {
                Some(route) => Ok((Scope::Route(route.plan.name.clone()), None)),
                None => Err(ApiError::not_found(format!(
                    "there is no route `{name:.64}`; `tollbridge routes` lists them"
                ))),
            },
            (None, Some(id)) => {
                let record = self.record(id)?;
                if record.status().closed.is_some() {
                    return Err(ApiError::conflict(format!("session {} has closed", record.id)));
                }
                Ok((Scope::Session(record.id), Some(record)))
            }
            (Some(_), Some(_)) => Err(ApiError::bad_request("give a route or a session, not both")),
        }
    }
}

impl Streamer {
    fn run(mut self) {
        // On a busy core, the capture misses packets before players lose any.
        let _ = lower_thread_priority();
        let (route, session) = match self.scope.clone() {
            Scope::All => (None, None),
            Scope::Route(name) => (Some(name), None),
            Scope::Session(id) => (None, Some(id)),
        };
        info!(route = route.as_deref(), session, "started a live capture");
        let Err(cause) = self.stream();
        let (route, packets, missed) = (route.as_deref(), self.sent, self.missed);
        info!(route, session, packets, missed, cause, "ended a live capture");
    }

    fn stream(&mut self) -> Result<std::convert::Infallible, End> {
        let (mut encoder, mut heartbeat) = (LiveEncoder::default(), Instant::now() + HEARTBEAT);
        self.settings.mark_changed();
        loop {
            // This is read first, so that a closed session's last packets are still sent.
            let has_closed = self.record.as_ref().is_some_and(|it| it.status().closed.is_some());
            self.send_backlog(&mut encoder)?;
            if has_closed || Instant::now() >= heartbeat {
                heartbeat = Instant::now() + HEARTBEAT;
                self.send_statistics()?;
            }
            if has_closed {
                return Err("the session closed");
            }
            thread::sleep(INTERVAL);
        }
    }

    fn send_backlog(&mut self, encoder: &mut LiveEncoder) -> Result<(), End> {
        let (backlog, mut chunk) = (self.capture.take(), Vec::new());
        self.apply_settings(encoder)?;
        self.missed += backlog.missed;
        for packet in backlog.packets {
            self.sent += u64::from(encoder.add(&mut chunk, packet));
            if chunk.len() >= CHUNK {
                self.send(std::mem::take(&mut chunk))?;
                // The client may have taken a long time over that.
                self.apply_settings(encoder)?;
            }
        }
        encoder.note_missed(backlog.missed);
        self.send(chunk)
    }

    fn apply_settings(&mut self, encoder: &mut LiveEncoder) -> Result<(), End> {
        if !self.settings.has_changed().map_err(|_| "the admin port closed")? {
            return Ok(());
        }
        let LiveSettings { token, routes } = &*self.settings.borrow_and_update();
        let is_wanted = |route: &RoutePlan| match &self.scope {
            Scope::Route(name) => *name == route.name,
            _ => true,
        };
        if !routes.iter().any(is_wanted) {
            return Err("the route is no longer served here");
        }
        if *token != self.token {
            return Err("the token changed");
        }
        encoder.reconfigure(routes);
        Ok(())
    }

    fn send_statistics(&self) -> Result<(), End> {
        let (mut block, now) = (Vec::new(), self.shared.store.calendar.unix(clock::now()));
        Encoder(&mut block).statistics(now, self.missed);
        self.send(block)
    }

    fn send(&self, chunk: Vec<u8>) -> Result<(), End> {
        let is_open = match chunk.is_empty() {
            true => !self.chunks.is_closed(),
            false => self.chunks.blocking_send(Ok(chunk.into())).is_ok(),
        };
        is_open.then_some(()).ok_or("the client left")
    }
}
