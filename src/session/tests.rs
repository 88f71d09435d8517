//! Drives a session with random inputs in any order, and checks what has to hold after each.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;

use super::*;
use crate::config::Config;
use crate::model::{PacketEvent, Verdict};
use crate::offline::Route;
use crate::pipeline::{Evaluation, SharedState, TargetRequest};
use crate::policy::Admitted;

const QUEUE: usize = 4 << 10;
const LARGEST: usize = 600;
/// A packet's first byte tells the script what to do with it. Its own packets start with `s`.
const SCRIPT: &str = r#"
    function on_packet(packet, session)
      local kind = packet.data:sub(1, 1)
      if kind == "d" then return packet:drop("unwanted") end
      if kind == "a" then return packet:answer("s answer") end
      if kind == "c" then return session:close("rude") end
      if kind == "r" then return packet:replace("s harmless", "refused") end
      if kind == "w" then packet:delay(packet.len) end
      if kind == "b" then session:send_to_client("s") session:send_to_server("s") end
    end
    function on_kick(session) session:send_to_client("s bye") session:send_to_server("s bye") end
    function on_tick(session) session:send_to_client("s tick") end"#;
const KINDS: &[u8] = b"pppppppppppwwbdar";
const IMPAIR: &str = "{client: {delay: 30ms, jitter: 20ms, loss: 10%, reorder: 10%}, \
    server: {delay: 20ms, loss: 10%, rate: 64KiB}, seed: 1}";

/// Everything is by sender.
#[derive(Default)]
struct Ledger {
    /// Handed to the session, or sent by its script.
    entered: [u64; 2],
    /// Sent, dropped or answered.
    left: [u64; 2],
    /// The numbers of the packets that passed, and of those that reached a link.
    passed: [Vec<u32>; 2],
    delivered: [Vec<u32>; 2],
    drops: Vec<Reason>,
    closes: usize,
}

impl Observer for Ledger {
    fn wants_packets(&self) -> bool {
        true
    }

    fn packet(&mut self, _: &Pipeline, event: &PacketEvent) {
        self.entered[event.from as usize] += u64::from(event.stage == Stage::Script);
    }

    fn processed(
        &mut self,
        _: &Pipeline,
        from: Direction,
        _: usize,
        packet: &Packet,
        evaluation: Evaluation,
        _: Moment,
    ) {
        if evaluation.verdict == Verdict::Pass {
            self.passed[from as usize].extend(number(packet));
        }
    }

    fn sent(&mut self, from: Direction, packets: u64, _: u64) {
        self.left[from as usize] += packets;
    }

    fn dropped(
        &mut self,
        _: &Pipeline,
        from: Direction,
        _: Option<SocketAddr>,
        reason: &Reason,
        _: Moment,
    ) {
        self.left[from as usize] += 1;
        self.drops.push(reason.clone());
    }

    fn answered(&mut self, from: Direction, _: &Reason) {
        self.left[from as usize] += 1;
    }

    fn closed(&mut self, _: &Pipeline, _: &Reason, _: Moment) {
        self.closes += 1;
    }
}

fn number(packet: &Packet) -> Option<u32> {
    let (&kind, rest) = packet.data.split_first()?;
    rest.first_chunk().filter(|_| kind != b's').map(|bytes| u32::from_be_bytes(*bytes))
}

/// The same route, without an impairment and with one.
fn routes(listen: &str, upstream: &str) -> [Route; 2] {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.lua"), SCRIPT).unwrap();
    let framing = if listen == "tcp" || upstream == "tcp" { "framing: u16be," } else { "" };
    let shared = SharedState::new(Default::default());
    [String::new(), format!("impair: {IMPAIR}")].map(|impair| {
        let config = format!(
            "routes: {{a: {{listen: '{listen}://:1', upstream: '{upstream}://127.0.0.1:2', {framing} \
             scripts: a.lua, limits: {{queue: {QUEUE}, packet_size: {LARGEST}, idle: 20s}}, {impair}}}}}"
        );
        Route::load(&Config::parse(&config, &folder.path().join("a.yaml")).unwrap(), &shared).unwrap()
    })
}

struct Run<'a> {
    session: Session<Ledger>,
    routes: &'a [Route; 2],
    random: Rng,
    now: Moment,
    numbers: u32,
    /// Whether links may break, and the session be closed from outside.
    is_rough: bool,
    is_dialled: bool,
}

impl<'a> Run<'a> {
    fn new(routes: &'a [Route; 2], seed: u64) -> Self {
        let (mut random, now) = (Rng::with_seed(seed), Moment::START);
        let route = &routes[random.usize(..2)];
        let listener = &route.ports[0].bindings[0].listener;
        let info = SessionInfo {
            id: seed,
            route: route.name.clone(),
            transport: listener.transport,
            client: ([127, 0, 0, 1], seed as u16).into(),
            local: listener.address,
            request: None,
            claims: Default::default(),
            links: Default::default(),
            tags: Default::default(),
            room: Default::default(),
        };
        let (rules, wanted) = (route.rules.clone(), TargetRequest::AsRouted);
        let pipeline =
            Pipeline::open(rules, &route.programs, listener, Rc::new(info), wanted, &|| now)
                .now_or_never()
                .unwrap();
        let mut session = Session::new(pipeline.unwrap(), Ledger::default(), now);
        if listener.transport.is_web() {
            session.allow_resume();
        }
        session.handle_link(CLIENT, LinkEvent::Connected, now);
        let is_rough = random.bool();
        Self { session, routes, random, now, numbers: 0, is_rough, is_dialled: false }
    }

    fn step(&mut self) {
        let (side, now) = (Direction::BOTH[self.random.usize(..2)], self.now);
        let route = &self.routes[self.random.usize(..2)];
        let listener = &route.ports[0].bindings[0].listener;
        match self.random.u32(..if self.is_rough { 1_000 } else { 985 }) {
            ..550 => {
                let kind = KINDS[self.random.usize(..KINDS.len())];
                self.packet(side, kind);
            }
            550..560 => {
                let data = bytes::Bytes::from_static(b"s from another session");
                self.session.handle_command(Command::Send(side, data), now);
            }
            560..800 => {
                let most = self.random.usize(..12);
                self.send(side, most);
            }
            800..920 => {
                let span = Duration::from_millis(self.random.u64(..200));
                self.advance(span);
            }
            920..970 => self.dial(),
            970..977 => {
                self.session.handle_reload(route.rules.clone(), &route.programs, listener, now)
            }
            977..985 => {
                self.session.handle_command(Command::Impair(route.rules.impair.clone()), now)
            }
            985..990 if self.session.can_resume() => {
                let client = self.session.pipeline().info().clone();
                self.session.handle_resume(listener, client, now).unwrap();
                if self.random.bool() {
                    self.session.handle_link(CLIENT, LinkEvent::Connected, now);
                }
            }
            990 => self.packet(side, b'c'),
            991 => self.session.handle_command(Command::Close(Reason::Kicked), now),
            992 => self.session.handle_link(
                SERVER,
                LinkEvent::Unreachable(Reason::UpstreamRefused),
                now,
            ),
            993 => self.session.send(side, now, |_| Written::Broken),
            994 => self.advance(Duration::from_secs(30)),
            event @ 995..998 if self.session.wants_read(side) => {
                let events = [LinkEvent::HalfClosed, LinkEvent::Closed, LinkEvent::Broken];
                self.session.handle_link(side, events[event as usize - 995].clone(), now)
            }
            _ => {}
        }
        self.check_bounds();
    }

    fn packet(&mut self, from: Direction, kind: u8) {
        if self.session.wants_read(from) {
            self.numbers += 1;
            let mut data = [&[kind][..], &self.numbers.to_be_bytes()].concat();
            data.resize(self.random.usize(5..=LARGEST), 0);
            self.session.observer_mut().0.entered[from as usize] += 1;
            self.session.handle_packet(from, Packet::new(data), self.now);
        }
    }

    fn send(&mut self, to: Direction, most: usize) {
        let mut taken = Vec::new();
        self.session.send(to, self.now, |queue| {
            taken.extend(std::iter::from_fn(|| queue.pop_sent()).take(most));
            if queue.is_empty() { Written::All } else { Written::Blocked }
        });
        let delivered = &mut self.session.observer_mut().0.delivered[to.reverse() as usize];
        delivered.extend(taken.iter().filter_map(number));
        if self.session.pipeline().transports().lossy {
            assert!(self.session.queue(to).size() <= QUEUE);
        }
    }

    fn advance(&mut self, span: Duration) {
        let end = self.now + span;
        while self.session.poll_timeout() <= end && !self.session.is_finished() {
            self.now = self.now.max(self.session.poll_timeout());
            self.session.handle_timeout(self.now);
            assert!(self.session.poll_timeout() > self.now || self.session.is_finished());
        }
        self.now = end;
    }

    /// Takes the dial one step further.
    fn dial(&mut self) {
        if self.session.pipeline().needs_address() {
            let server = Admitted { address: ([127, 0, 0, 1], 2).into(), exact: true };
            self.session.handle_link(SERVER, LinkEvent::Resolved(server), self.now);
        } else if self.session.wants_server() && !std::mem::replace(&mut self.is_dialled, true) {
            self.session.handle_link(SERVER, LinkEvent::Connected, self.now);
        }
    }

    fn check_bounds(&self) {
        let (forwarder, heaviest) = (&self.session.forwarder, LARGEST + Packet::OVERHEAD);
        for from in Direction::BOTH {
            let (delayed, queued) =
                (forwarder.delayed(from), self.session.queue(from.reverse()).size());
            if self.session.pipeline().transports().lossy {
                assert!(delayed < QUEUE + heaviest, "{delayed}");
            } else {
                // Beyond `queue` there is only what scripts send, which has a ceiling of its own.
                assert!(
                    delayed + queued <= 2 * (QUEUE + LARGEST) + 3 * heaviest,
                    "{delayed} {queued}"
                );
            }
        }
    }

    /// The client leaves, and both links then take all that they are given.
    fn finish(&mut self) {
        (0..2).for_each(|_| self.dial());
        self.session.handle_link(CLIENT, LinkEvent::Closed, self.now);
        self.dial();
        Direction::BOTH.into_iter().for_each(|side| self.send(side, usize::MAX));
        self.advance(Duration::from_secs(60));
        assert!(self.session.is_finished());
    }
}

#[test]
fn what_has_passed_waits_for_a_slow_dial_though_the_client_has_gone() {
    let routes = routes("tcp", "tcp");
    let mut run = Run::new(&routes, 1);
    run.dial();
    run.packet(CLIENT, b'p');
    run.session.handle_link(CLIENT, LinkEvent::Broken, run.now);
    run.send(CLIENT, 0);
    run.advance(3 * CLOSE_TIMEOUT);
    run.finish();
    assert_eq!(run.session.observer().delivered[CLIENT as usize], [1]);
}

#[test]
fn packets_are_counted_once_streams_stay_whole_and_queues_stay_bounded() {
    let pairs = [("udp", "udp"), ("ws", "udp"), ("udp", "tcp"), ("tcp", "tcp"), ("ws", "ws")];
    for (listen, upstream) in pairs {
        let (routes, mut whole_streams) = (routes(listen, upstream), 0);
        for seed in 1..=60 {
            println!("{listen} to {upstream}, seed {seed}");
            let mut run = Run::new(&routes, seed);
            (0..500).for_each(|_| run.step());
            run.finish();

            let Ledger { entered, left, passed, delivered, drops, closes } = run.session.observer();
            assert_eq!((entered, *closes), (left, 1));
            if run.session.pipeline().transports().lossy {
                continue;
            }
            let closed_as = run.session.close_reason().unwrap();
            let is_expected = |it: &Reason| matches!(it, Reason::Script(_) | Reason::SessionClosed);
            assert!(drops.iter().all(|it| is_expected(it) || it == closed_as), "{drops:?}");
            for (passed, delivered) in passed.iter().zip(delivered) {
                assert!(passed.is_sorted() && passed.starts_with(delivered));
            }
            if !run.is_rough && *closed_as == Reason::ClientClosed {
                assert_eq!(passed[CLIENT as usize], delivered[CLIENT as usize]);
                whole_streams += usize::from(delivered[CLIENT as usize].len() > 20);
            }
        }
        assert!(whole_streams > 10 || listen == "udp" || upstream == "udp", "{whole_streams}");
    }
}
