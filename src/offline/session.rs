//! One client. It drives the pipeline as a live session does, and keeps what would have gone
//! to the sockets.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;

use super::Route;
use super::live::Live;
use crate::decode::Reading;
use crate::model::{Direction, Moment, Packet, Reason, SessionInfo, Transport, Verdict};
use crate::net::{Destination, Host, Listener};
use crate::pipeline::{Judgement, Pipeline, TICK, Target, TargetRequest};
use crate::plan::Port;
use crate::policy::Admitted;

/// What every name resolves to, unless the caller knows better.
const NAMED_SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 100);

pub struct Session {
    pub info: Rc<SessionInfo>,
    pub refused: Option<Reason>,
    pub closed: Option<Reason>,
    pub server: Option<Destination>,
    pub tags: Vec<(String, String)>,
    /// What scripts have sent, by the direction that it went in.
    pub sent: [Vec<Bytes>; 2],
    /// The memory that `sent` has grown by since the caller last paid for it.
    pub unpaid: usize,
    live: Option<Live>,
}

/// What became of a packet.
pub struct Relayed {
    pub verdict: Verdict,
    /// The payload that the other side would get.
    pub data: Option<Bytes>,
    /// How much later, if a script has asked for that.
    pub delay: Option<Duration>,
    pub reading: Reading,
}

impl Session {
    /// There is no `listener` for a path that the route does not serve. `found_at` is where the
    /// server is known to be, and stands in for a fixed upstream and for any name.
    pub fn open(
        route: &Route,
        listener: Option<&Listener>,
        info: Rc<SessionInfo>,
        found_at: Option<SocketAddr>,
        now: Moment,
    ) -> Self {
        let (refused, closed, server, tags, sent, unpaid, live) = Default::default();
        let mut session = Self { info, refused, closed, server, tags, sent, unpaid, live };
        session.refused = session.admit(route, listener, found_at, now).err();
        session
    }

    /// `server` is for a `prefix` route. An error says why no such packet could have come.
    pub fn relay(
        &mut self,
        from: Direction,
        data: &[u8],
        server: Option<SocketAddrV4>,
        now: Moment,
    ) -> Result<Relayed, String> {
        if let Some(reason) = &self.refused {
            return Err(format!("the client was refused: {reason}"));
        }
        let Some(live) = &self.live else { return Ok(Relayed::dropped(Reason::SessionClosed)) };
        let packet = live.packet(from, data, server)?;
        Ok(self.judge(from, packet, now))
    }

    /// For a packet that was captured on its way to `server` or from it. With none, the bytes are as
    /// they came off the link.
    pub fn replay(
        &mut self,
        from: Direction,
        data: &[u8],
        server: Option<SocketAddr>,
        now: Moment,
    ) -> Relayed {
        let Some(live) = &mut self.live else {
            return Relayed::dropped(self.refused.clone().unwrap_or(Reason::SessionClosed));
        };
        live.found_at = server.or(live.found_at);
        let packet = match (live.pipeline.target(), server) {
            (Target::Many, Some(SocketAddr::V4(server))) => live.packet(from, data, Some(server)),
            (Target::Many, _) => Ok(Packet::copy_of(data)),
            (Target::Fixed(_), Some(address)) => {
                live.pipeline.aim(Admitted { address, exact: true });
                live.packet(from, data, None)
            }
            _ => live.packet(from, data, None),
        };
        // What cannot happen live is a server speaking before a script has chosen one.
        packet.map_or(Relayed::dropped(Reason::Unsolicited), |it| self.judge(from, it, now))
    }

    /// The client has come back on another connection, which `info` tells of.
    pub fn resume(&mut self, info: SessionInfo, now: Moment) {
        let Some(Live { pipeline, listener, .. }) = &mut self.live else { return };
        let resumed =
            pipeline.readmit(listener, &info, now).and_then(|client| pipeline.resume(client, now));
        if let Err(reason) = resumed.and_then(|()| self.follow_up(now)) {
            self.close(reason, now);
        }
    }

    /// Takes a UDP client to have been through a handshake that was not seen.
    pub fn verify(&mut self) {
        self.live.iter_mut().for_each(|live| live.pipeline.verify());
    }

    fn judge(&mut self, from: Direction, mut packet: Packet, now: Moment) -> Relayed {
        let live = self.live.as_mut().expect("only an open session is given packets");
        if from == Direction::FromClient || self.info.transport == Transport::Tcp {
            live.heard = now;
        }
        let Judgement { mut verdict, delay, reading } =
            live.pipeline.process(from, &mut packet, now);
        let prefix = live.prefix(from);
        let waits = verdict == Verdict::Pass && live.pipeline.needs_aim();
        if waits {
            live.pipeline.hold(packet.clone());
        }
        live.pipeline.tags().clone_into(&mut self.tags);
        let mut aimed = Ok(());
        if live.pipeline.is_holding() || live.pipeline.needs_aim() {
            aimed = self.aim(now);
            let mut released = self.release(now);
            if waits && aimed.is_ok() {
                // It was the last to be held.
                let own =
                    released[from as usize].pop().expect("an aimed session holds nothing back");
                verdict = own.err().map_or(verdict, Verdict::Drop);
            }
            self.keep(released);
        }
        if let (Err(reason), Verdict::Pass | Verdict::Drop(_) | Verdict::Answer(_)) =
            (aimed, &verdict)
        {
            verdict = Verdict::Close(reason);
        }
        if let Verdict::Close(reason) = &verdict {
            self.close(reason.clone(), now);
        }
        let data = (verdict == Verdict::Pass).then(|| packet.data.slice(prefix..));
        Relayed { verdict, data, delay, reading }
    }

    pub fn is_open(&self) -> bool {
        self.live.is_some()
    }

    /// When [`wake`](Self::wake) next has something to do.
    pub fn due(&self) -> Option<Moment> {
        let live = self.live.as_ref()?;
        live.tick_at.into_iter().chain(live.idle_at()).min()
    }

    pub fn wake(&mut self, now: Moment) {
        self.heed_dismissal(now);
        let Some(live) = &mut self.live else { return };
        if live.idle_at().is_some_and(|idle| idle <= now) {
            return self.close(Reason::Idle, now);
        }
        live.tick_at = Some(now + TICK);
        if let Err(reason) = live.pipeline.tick(now).and(self.follow_up(now)) {
            self.close(reason, now);
        }
    }

    pub fn carry_over(&mut self, route: &Route, now: Moment) {
        let Some(live) = &mut self.live else { return };
        let listener =
            Port::listener_like(&route.ports, 0, &live.listener).ok_or(Reason::RouteChanged);
        let (rules, programs) = (route.rules.clone(), &route.programs);
        match listener.and_then(|listener| live.pipeline.carry_over(rules, programs, listener, now))
        {
            Ok(()) => live.follow(route, now),
            Err(reason) => self.close(reason, now),
        }
    }

    pub fn heed_dismissal(&mut self, now: Moment) {
        let Some(live) = &self.live else { return };
        let cx = &mut Context::from_waker(Waker::noop());
        if let Poll::Ready(reason) = live.pipeline.permit().poll_dismissal(cx) {
            self.close(reason, now);
        }
    }

    pub fn close(&mut self, reason: Reason, now: Moment) {
        if let Some(mut live) = self.live.take() {
            live.pipeline.close(&reason, now);
            self.closed = Some(reason);
        }
    }

    fn admit(
        &mut self,
        route: &Route,
        listener: Option<&Listener>,
        found_at: Option<SocketAddr>,
        now: Moment,
    ) -> Result<(), Reason> {
        let (listener, rules) = (listener.ok_or(Reason::NoRoute)?.clone(), route.rules.clone());
        let pipeline = Pipeline::open(
            rules.clone(),
            &route.programs,
            &listener,
            self.info.clone(),
            TargetRequest::AsRouted,
            now,
        )
        .map_err(|refusal| refusal.reason)?;
        let live = Live {
            pipeline,
            rules,
            listener,
            found_at,
            heard: now,
            tick_at: None,
            _unconfirmed_host: None,
        };
        self.live.insert(live).follow(route, now);
        self.follow_up(now).inspect_err(|reason| {
            self.live.take().into_iter().for_each(|mut live| live.pipeline.refuse(reason, now));
        })
    }

    /// Carries out what a hook asked for that was not called for a packet.
    fn follow_up(&mut self, now: Moment) -> Result<(), Reason> {
        let aimed = self.aim(now);
        let released = self.release(now);
        self.keep(released);
        aimed
    }

    /// Connects to the server, if one has been named and not yet reached. It always answers.
    fn aim(&mut self, now: Moment) -> Result<(), Reason> {
        let Some(live) = self.live.as_mut().filter(|live| live.pipeline.needs_aim()) else {
            return Ok(());
        };
        let (target, server) = (live.pipeline.target(), live.destination());
        let exactly = |address| Admitted { address, exact: true };
        let admitted = match (target, &server.host, live.found_at) {
            (Target::Named { .. }, &Host::Address(ip), _) => {
                live.rules.judge_address(target, (ip, server.port).into())?
            }
            (_, _, Some(address)) => exactly(address),
            (_, &Host::Address(ip), None) => exactly((ip, server.port).into()),
            (_, Host::Name(_), None) => exactly((NAMED_SERVER, server.port).into()),
        };
        if server.transport != Transport::Udp {
            live._unconfirmed_host = live
                .rules
                .approach(admitted, self.info.client.ip(), 0, now)?
                .inspect(|it| it.answer());
        }
        live.pipeline.aim(admitted);
        self.server = Some(server);
        Ok(())
    }

    fn release(&mut self, now: Moment) -> Released {
        let Some(live) = &mut self.live else { return Released::default() };
        live.pipeline.tags().clone_into(&mut self.tags);
        Direction::BOTH.map(|from| {
            let prefix = live.prefix(from);
            let held = std::iter::from_fn(|| live.pipeline.next_held(from, now));
            held.map(|(packet, _, released)| released.map(|()| packet.data.slice(prefix..)))
                .collect()
        })
    }

    fn keep(&mut self, released: Released) {
        for (sent, released) in self.sent.iter_mut().zip(released) {
            for data in released.into_iter().flatten() {
                self.unpaid += size_of::<Bytes>() + data.len();
                sent.push(data);
            }
        }
    }
}

impl Relayed {
    /// For a packet that never reached a pipeline.
    pub fn dropped(reason: Reason) -> Self {
        Self {
            verdict: Verdict::Drop(reason),
            data: None,
            delay: None,
            reading: Reading::default(),
        }
    }
}

/// By direction, the payload of each packet that the pipeline had held, or why it was dropped.
type Released = [Vec<Result<Bytes, Reason>>; 2];
