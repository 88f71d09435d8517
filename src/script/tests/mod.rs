//! Scripts, run as the pipeline runs them.

mod actions;
mod api;
mod bounds;
mod decoder;
mod library;
mod limit;
mod loading;
mod log;
mod messages;
mod metrics;
mod moderation;
mod modules;
mod reference;
mod reload;
mod require;

use futures_util::FutureExt;
use tracing::subscriber::DefaultGuard;

use super::*;
use crate::decode::Reading;
use crate::lists::Lists;
use crate::metrics::Metrics;
use crate::model::{Moment, Packet, Request, Transport, Verdict};
use crate::net::ListFile;

/// A route with scripts named `1.lua`, `2.lua` and so on, one session, and the log.
struct Rig {
    scripts: Rc<Scripts>,
    session: ScriptSession,
    effects: Effects,
    metrics: Metrics,
    shared: Arc<ScriptServices>,
    now: Moment,
    log: log::Log,
    _logging: DefaultGuard,
}

impl Rig {
    fn new(sources: &[&str]) -> Self {
        Self::of(&numbered(sources), Fallback::Drop)
    }

    fn of(scripts: &[config::Script], on_error: Fallback) -> Self {
        let log = log::Log::default();
        let _logging = log.collect();

        let file = ListFile { name: "vips".into(), path: "vips.txt".into() };
        let lists = vec![Lists::default().set(&file, "Alice\n198.51.100.0/24")];
        let shared = Arc::new(ScriptServices { lists, ..ScriptServices::default() });
        let metrics = Metrics::default();
        let scripts = Scripts::load(scripts, on_error, &metrics.route("game"), &shared).unwrap();
        let session = scripts.attach(info(7)).unwrap();
        let (effects, now) = Default::default();
        Self { scripts, session, effects, metrics, shared, now, log, _logging }
    }

    /// One script, whose `on_packet` has `body` on line 2, and leaves the packet `spare` alone.
    fn on_packet(body: &str) -> Self {
        let head = "function on_packet(packet, session) \
            if packet.len == 5 and packet.data == 'spare' then return end";
        Self::new(&[&format!("{head}\n{body}\nend")])
    }

    fn reload(&mut self, scripts: &[config::Script]) {
        let route = self.metrics.route("game");
        self.scripts = Scripts::load(scripts, Fallback::Drop, &route, &self.shared).unwrap();
        let old = std::mem::replace(&mut self.session, self.scripts.attach(info(0)).unwrap());
        self.session = self.scripts.adopt(old).unwrap();
    }

    /// A second later.
    fn tick(&mut self) -> Result<(), Reason> {
        self.now = self.now + Duration::from_secs(1);
        self.session.on_tick(self.now, &mut self.effects)
    }

    fn connect(&mut self) -> Result<(), Reason> {
        self.session.on_connect(&|| self.now, &mut self.effects).now_or_never().unwrap()
    }

    fn pass(&mut self, from: Direction, packet: &mut Packet) -> Verdict {
        self.pass_read(from, packet, &mut Reading::default())
    }

    fn pass_read(
        &mut self,
        from: Direction,
        packet: &mut Packet,
        reading: &mut Reading,
    ) -> Verdict {
        let mut effects = Some(std::mem::take(&mut self.effects));
        let verdict = self.session.on_packet(from, packet, reading, self.now, &mut effects);
        self.effects = effects.unwrap();
        verdict
    }

    fn send(&mut self, data: impl AsRef<[u8]>) -> Verdict {
        self.pass(Direction::FromClient, &mut Packet::copy_of(data.as_ref()))
    }

    #[track_caller]
    fn passes(&mut self, data: impl AsRef<[u8]>) {
        assert_eq!(self.send(data), Verdict::Pass, "{}", self.log.text());
    }

    #[track_caller]
    fn logged(&self, expected: &str) {
        let log = self.log.text();
        assert!(log.contains(expected), "no {expected:?} in {log:?}");
    }
}

const FAILED: Verdict = Verdict::Drop(Reason::ScriptError);

/// `body` costs its packet with that message, and the next packet passes.
#[track_caller]
fn fails(body: &str, message: &str) {
    let mut rig = Rig::on_packet(body);
    assert_eq!(rig.send("hello"), FAILED, "{body}");
    let log = rig.log.text();
    assert!(log.contains(message), "{body}: no {message:?} in {log:?}");
    rig.passes("spare");
}

fn load(script: config::Script) -> Result<(), String> {
    let route = Metrics::default().route("game");
    let loaded = Scripts::load(&[script], Fallback::Drop, &route, &Arc::default());
    loaded.map(drop).map_err(|error| error.to_string())
}

#[track_caller]
fn does_not_load(source: &str, message: &str) {
    let error = load(script("a.lua", source.as_bytes())).unwrap_err();
    assert!(error.starts_with("a.lua:1: ") && error.contains(message), "{source}: {error}");
}

fn numbered(sources: &[&str]) -> Vec<config::Script> {
    let named = |(source, n): (&&str, u8)| script(&format!("{n}.lua"), source.as_bytes());
    sources.iter().zip(1..).map(named).collect()
}

fn script(name: &str, source: &[u8]) -> config::Script {
    config::Script::built_in(name, source)
}

fn info(id: u64) -> Rc<SessionInfo> {
    let headers = [("Origin", "https://example.org"), ("X-Twice", "1"), ("X-Twice", "2")];
    Rc::new(SessionInfo {
        id,
        route: Arc::from("game"),
        links: Default::default(),
        tags: Default::default(),
        room: Default::default(),
        claims: Default::default(),
        transport: Transport::Ws,
        client: "192.0.2.1:5000".parse().unwrap(),
        local: "127.0.0.1:8348".parse().unwrap(),
        request: Some(Request::new("/play?name=Bob+B&name=Eve", headers)),
    })
}

fn word(reason: &str) -> Reason {
    Reason::from_script(reason.as_bytes())
}
