use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;

use super::*;
use crate::model::Direction::{FromClient, FromServer};
use crate::model::{
    Moment, PacketEvent, Reason, Redact, SequenceStats, SessionInfo, Stage, Transport, Verdict,
};

const SECOND: Duration = Duration::from_secs(1);

/// A session on a made-up clock, whose date is its moment.
struct Player {
    info: SessionInfo,
    entry: Registration,
    now: Duration,
}

impl Player {
    fn join(registry: &Arc<Registry>, id: u64, provisional: bool) -> Self {
        let address = "192.0.2.1:7777".parse().unwrap();
        let info = SessionInfo {
            id,
            route: "game".into(),
            transport: Transport::Udp,
            client: address,
            local: address,
            request: None,
            claims: OnceLock::new(),
            links: Default::default(),
            tags: Default::default(),
            room: Default::default(),
        };
        let redact = Redact::default();
        let entry = Registration::new(
            registry.clone(),
            &facts(&info, provisional, &redact),
            Arc::default(),
            SECOND,
        );
        Self { info, entry, now: SECOND }
    }

    /// Sends a packet every second.
    fn play(&mut self, seconds: usize) {
        for _ in 0..seconds {
            self.now += SECOND;
            self.info.links.borrow_mut()[0].note_packet(Moment::START + self.now);
            self.entry.note_arrival(FromClient, 10);
            self.entry.sample(&self.info, SECOND, Moment::START + self.now, self.now);
        }
    }
}

fn facts<'a>(info: &'a SessionInfo, provisional: bool, redact: &'a Redact) -> SessionFacts<'a> {
    let (player, is_stream) = (!provisional, false);
    SessionFacts { info, server: None, provisional, player, is_stream, impair: None, redact }
}

#[test]
fn what_every_session_pays_is_small() {
    assert_eq!(size_of::<Sample>(), 48);
    assert!(size_of::<SessionRecord>() + size_of::<Registration>() <= 640);
}

#[test]
fn a_spike_survives_a_long_session_and_stays_near_its_time() {
    let registry = Arc::default();
    let mut player = Player::join(&registry, 1, false);
    player.play(600);
    player.now += SECOND;
    player.info.links.borrow_mut()[0].note_round_trip(SECOND / 2);
    player.play(1);
    let spike = player.now;
    player.info.links.borrow_mut()[0] = Default::default();
    player.play(4 * 3600);

    let samples = registry.record(1).unwrap().status().samples().to_vec();
    assert!(samples.len() <= samples::MOST);
    assert_eq!(samples.iter().map(|it| it.sides[0].packets).sum::<u32>(), 601 + 4 * 3600);
    assert!(samples.iter().rev().take(samples::FINE).all(|it| it.span() == SECOND));
    assert!(samples.iter().all(|it| it.span() <= 75 * SECOND));
    let found: Vec<_> = samples.iter().filter(|it| it.sides[0].rtt().is_some()).collect();
    let [found] = found[..] else { panic!("{} samples have a round trip", found.len()) };
    assert!((found.end() - found.span()..=found.end()).contains(&spike));
    let seconds = |span: Option<Duration>| (span.unwrap().as_secs_f64() * 100.0).round() / 100.0;
    assert_eq!([found.sides[0].rtt(), found.sides[0].longest_gap()].map(seconds), [0.5, 2.0]);
}

#[test]
fn a_sample_has_the_loss_of_its_own_second_and_a_silent_second_has_none() {
    let registry = Arc::default();
    let mut player = Player::join(&registry, 1, false);
    for (expected, received) in [(100, 50), (200, 150), (300, 240)] {
        let counted = SequenceStats { expected, received, ..SequenceStats::default() };
        player.info.links.borrow_mut()[0].counted = Some(counted);
        player.play(1);
        player.entry.sample(&player.info, SECOND, Moment::START + player.now, player.now);
    }
    let record = registry.record(1).unwrap();
    let losses: Vec<_> = record.status().samples().iter().map(|it| it.sides[0].loss()).collect();
    assert_eq!(losses, [Some(0.5), Some(0.0), Some(0.1)]);

    let recent = || record.status().recent_loss(FromClient);
    assert!(recent() > Some(0.1));
    for second in 1..=10 {
        let (expected, received) = (300 + second, 240 + second);
        let counted = SequenceStats { expected, received, ..SequenceStats::default() };
        player.info.links.borrow_mut()[0].counted = Some(counted);
        player.play(1);
    }
    assert_eq!(recent(), Some(0.0));
}

#[test]
fn no_flood_of_fleeting_sessions_pushes_out_a_player() {
    let registry = Arc::default();
    (1..=9_500).for_each(|id| Player::join(&registry, id, false).play(5));
    for id in 10_000..40_000 {
        let provisional = id % 2 == 0;
        Player::join(&registry, id, provisional).play(if provisional { 5 } else { 1 });
    }
    let kept: Vec<_> = registry.all().iter().map(|record| record.id).collect();
    assert_eq!(kept, (501..=9_500).chain(39_000..40_000).collect::<Vec<_>>());
    assert!(registry.live().is_empty());
}

#[test]
fn long_histories_and_long_texts_are_bounded_by_their_bytes() {
    let registry = Arc::default();
    let history = samples::MOST * size_of::<Sample>();
    Player::join(&registry, 1, false).play(samples::MOST);
    assert!(registry.record(1).unwrap().compact().0 > history);
    for id in 2..=1_300 {
        let mut player = Player::join(&registry, id, false);
        player.play(5);
        registry.record(id).unwrap().status().tags =
            [("x".into(), "x".repeat(history).into())].into();
    }
    let bytes: usize = registry.all().iter().map(|record| record.compact().0).sum();
    assert!((PLAYERS.bytes / 100 * 99..=PLAYERS.bytes).contains(&bytes), "{bytes}");
    assert!(registry.record(1).is_none() && registry.record(1_300).is_some());
}

#[test]
fn a_scripts_reasons_are_bounded_and_every_drop_is_counted() {
    let registry = Arc::default();
    let Player { info, mut entry, .. } = Player::join(&registry, 1, false);
    (0..100).for_each(|it| entry.note_drop(FromClient, &Reason::from_script(&[b'0' + it % 40])));
    entry.note_drop(FromServer, &Reason::QueueFull);
    entry.report(&facts(&info, false, &Redact::default()));
    let drops = registry.record(1).unwrap().status().drops.clone();
    assert_eq!(drops.len(), registration::SCRIPT_REASONS + 2);
    assert_eq!(drops.iter().map(|it| it.2).sum::<u64>(), 101);
    assert_eq!(drops.last(), Some(&(FromServer, Reason::QueueFull, 1)));
}

#[test]
fn a_watch_keeps_the_newest_packets_within_its_bounds_and_ends_with_its_inbox() {
    for (size, kept) in [(0, watch::PACKETS), (60_000, watch::BYTES / watch::SHOWN)] {
        let Player { mut entry, .. } = Player::join(&Arc::default(), 1, false);
        let inbox = Arc::new(WatchBuffer::new(0));
        entry.watch(Arc::downgrade(&inbox));
        let event = PacketEvent {
            room_port: 0,
            from: FromClient,
            data: &Bytes::from(vec![0; size]),
            server: None,
            stage: Stage::Pipeline,
            verdict: &Verdict::Pass,
            replaced: false,
            decoded: None,
            now: Moment::START,
        };
        (0..1000).for_each(|_| entry.show(&event, &Redact::default()));
        let packets = inbox.take();
        assert_eq!((packets.len(), packets[kept - 1].index), (kept, 1000));
        assert!(entry.is_watched());
        drop(inbox);
        assert!(!entry.is_watched());
    }
}

#[test]
fn a_record_can_be_read_while_another_thread_saves_it() {
    let registry = Arc::<Registry>::default();
    let _player = Player::join(&registry, 1, false);
    let record = registry.record(1).unwrap();
    let can_read = (0..50_000).map(|_| {
        let _status = record.status();
        record.connection.try_lock_for(10 * SECOND).is_some()
    });
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| { can_read }.all(|it| it));
        while !reader.is_finished() {
            record.save(1);
        }
        assert!(reader.join().unwrap());
    });
}
