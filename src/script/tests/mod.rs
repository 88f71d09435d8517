//! Scripts, run as the pipeline runs them.

mod api;
mod bounds;
mod library;
mod loading;
mod log;

use tracing::subscriber::DefaultGuard;

use super::*;
use crate::metrics::Metrics;
use crate::model::{Request, Transport};

/// A route with scripts named `1.lua`, `2.lua` and so on, one session, and the log.
struct Rig {
    scripts: Rc<Scripts>,
    session: ScriptSession,
    effects: Effects,
    metrics: Metrics,
    now: Moment,
    log: log::Log,
    _logging: DefaultGuard,
}

impl Rig {
    fn new(sources: &[&str]) -> Self {
        let log = log::Log::default();
        let _logging = log.collect();

        let named = |(source, n): (&&str, u8)| script(&format!("{n}.lua"), source.as_bytes());
        let scripts: Vec<_> = sources.iter().zip(1..).map(named).collect();
        let metrics = Metrics::default();
        let scripts =
            Scripts::load(&scripts, Fallback::Drop, &metrics.route("game"), &Arc::default())
                .unwrap();
        let session = scripts.attach(info(7)).unwrap();
        let (effects, now) = Default::default();
        Self { scripts, session, effects, metrics, now, log, _logging }
    }

    /// One script, whose `on_packet` has `body` on line 2, and leaves the packet `spare` alone.
    fn on_packet(body: &str) -> Self {
        let head = "function on_packet(packet, session) if packet.data == 'spare' then return end";
        Self::new(&[&format!("{head}\n{body}\nend")])
    }

    fn connect(&mut self) -> Result<(), Reason> {
        self.session.on_connect(self.now, &mut self.effects)
    }

    fn pass(&mut self, from: Direction, packet: &mut Packet) -> Verdict {
        self.session.on_packet(from, packet, self.now, &mut self.effects)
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

fn script(name: &str, source: &[u8]) -> config::Script {
    config::Script::built_in(name, source)
}

fn info(id: u64) -> Rc<SessionInfo> {
    let headers = [("Origin", "https://example.org"), ("X-Twice", "1"), ("X-Twice", "2")];
    Rc::new(SessionInfo {
        id,
        route: Arc::from("game"),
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
