use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use Transport::{Udp, Ws};

use super::*;
use crate::model::Rate;
use crate::policy::limits::PacketLimit;

const NO_LIMITS: IpLimits =
    IpLimits { sessions: None, connects: None, packets: None, replies: None };
const NOW: Moment = Moment::START;

struct Rig {
    limiter: Arc<SessionLimiter>,
    cap: Option<u64>,
    limits: IpLimits,
}

impl Rig {
    fn new(cap: Option<u64>, limits: IpLimits) -> Self {
        Self { limiter: Arc::default(), cap, limits }
    }

    fn reserve(&self, transport: Transport, ip: &str) -> Result<Reservation, Reason> {
        static IDS: AtomicU64 = AtomicU64::new(1);
        let (id, client) =
            (IDS.fetch_add(1, Ordering::Relaxed), SocketAddr::new(ip.parse().unwrap(), 1));
        let info = SessionInfo {
            id,
            route: "r".into(),
            transport,
            client,
            local: client,
            request: None,
            links: Default::default(),
            tags: Default::default(),
            room: Default::default(),
            claims: OnceLock::new(),
        };
        self.limiter.reserve(&info, self.cap, self.limits, NOW)
    }

    fn enter(&self, transport: Transport, ip: &str) -> Permit {
        self.reserve(transport, ip).unwrap().acquire(Arc::default()).unwrap()
    }

    fn refusal(&self, transport: Transport, ip: &str) -> Option<Reason> {
        self.reserve(transport, ip).err()
    }
}

fn close_reason(permit: &Permit) -> Option<Reason> {
    permit.mailbox().receive(Waker::noop()).into_iter().find_map(|(message, _)| match message {
        Message::Command(Command::Close(reason)) => Some(reason),
        _ => None,
    })
}

#[test]
fn at_the_cap_the_oldest_provisional_session_goes_and_never_a_player() {
    let rig = Rig::new(Some(3), NO_LIMITS);
    let [mut player, older, newer] =
        ["192.0.2.1", "192.0.2.2", "192.0.2.3"].map(|ip| rig.enter(Udp, ip));
    player.verify();

    let reservation = rig.reserve(Ws, "192.0.2.4").unwrap();
    assert_eq!(close_reason(&older), None, "reserving evicts nobody");
    let _fourth = reservation.acquire(Arc::default()).unwrap();
    assert_eq!(close_reason(&older), Some(Reason::Evicted));
    assert_eq!(close_reason(&newer), None);

    let fifth = rig.enter(Ws, "192.0.2.5");
    drop((older, newer));
    assert_eq!(rig.refusal(Udp, "192.0.2.6"), Some(Reason::SessionLimit));
    assert_eq!(close_reason(&player), None);
    drop(fifth);
    assert_eq!(rig.refusal(Udp, "192.0.2.6"), None);
}

#[test]
fn an_ipv6_network_is_one_address() {
    let rig = Rig::new(None, IpLimits { sessions: Some(1), ..NO_LIMITS });
    let _permit = rig.enter(Ws, "2001:db8::1");
    assert_eq!(rig.refusal(Ws, "2001:db8::ffff:2"), Some(Reason::IpSessionLimit));
    assert_eq!(rig.refusal(Ws, "2001:db8:0:1::1"), None);
}

#[test]
fn forged_datagrams_use_up_nothing_of_a_websocket_players() {
    let one = Some(Rate::per_second(1));
    let rig = Rig::new(
        None,
        IpLimits {
            sessions: Some(1),
            connects: one,
            packets: one.map(PacketLimit::Written),
            replies: None,
        },
    );
    let forged = rig.enter(Udp, "192.0.2.1");
    assert_eq!(forged.charge_packet(1, NOW), Ok(()));
    assert_eq!(rig.refusal(Udp, "192.0.2.1"), Some(Reason::ConnectRate));
    assert_eq!(rig.enter(Ws, "192.0.2.1").charge_packet(1, NOW), Ok(()));
}

#[test]
fn an_address_at_its_cap_evicts_only_its_own() {
    let rig = Rig::new(None, IpLimits { sessions: Some(1), ..NO_LIMITS });
    let [other, first, mut second] =
        ["192.0.2.9", "192.0.2.1", "192.0.2.1"].map(|ip| rig.enter(Udp, ip));
    assert_eq!((close_reason(&other), close_reason(&first)), (None, Some(Reason::Evicted)));
    second.verify();
    assert_eq!(rig.refusal(Udp, "192.0.2.1"), Some(Reason::IpSessionLimit));
}

#[test]
fn a_new_session_does_not_renew_the_allowance() {
    let rig = Rig::new(
        None,
        IpLimits { packets: Some(PacketLimit::Written(Rate::per_second(1))), ..NO_LIMITS },
    );
    assert_eq!(rig.enter(Udp, "192.0.2.1").charge_packet(1, NOW), Ok(()));
    assert_eq!(rig.enter(Udp, "192.0.2.1").charge_packet(1, NOW), Err(Reason::IpPacketRate));
}

#[test]
fn provisional_sessions_of_a_network_share_a_reply_budget() {
    let rig = Rig::new(None, IpLimits { replies: Some(ReplyLimit::new(1_000, true)), ..NO_LIMITS });
    for [first, neighbour, distant] in [
        ["192.0.2.1", "192.0.2.254", "198.51.100.1"],
        ["2001:db8::1", "2001:db8:0:ff::1", "2001:db8:0:100::1"],
    ] {
        assert_eq!(rig.enter(Udp, first).charge_reply(600, ReplyKind::Ordinary, NOW), Ok(()));
        let mut permit = rig.enter(Udp, neighbour);
        assert_eq!(
            permit.charge_reply(600, ReplyKind::Ordinary, NOW),
            Err(Reason::ProvisionalBudget)
        );
        assert_eq!(rig.enter(Udp, distant).charge_reply(600, ReplyKind::Ordinary, NOW), Ok(()));
        assert_eq!(rig.enter(Ws, neighbour).charge_reply(600, ReplyKind::Ordinary, NOW), Ok(()));
        permit.verify();
        assert_eq!(permit.charge_reply(600, ReplyKind::Ordinary, NOW), Ok(()));
    }
}

#[test]
fn nothing_is_left_once_everyone_has_gone() {
    let rig = Rig::new(Some(2), NO_LIMITS);
    drop([Udp, Udp, Ws, Udp].map(|transport| rig.enter(transport, "192.0.2.1")));
    let state = rig.limiter.0.lock();
    assert!(state.holders.is_empty() && state.by_source.is_empty());
    assert!(state.provisional.is_empty() && state.provisional_by_source.is_empty());
}

#[test]
fn forged_sources_cannot_fill_the_table_that_other_transports_need() {
    let connects = Some(Rate::per_second(1));
    let rig = Rig::new(None, IpLimits { connects, ..NO_LIMITS });
    let mut sources = (0..1 << 20).map(|n| std::net::Ipv4Addr::from_bits(n).to_string());
    assert_eq!(sources.find_map(|ip| rig.refusal(Udp, &ip)), Some(Reason::TableFull));
    assert_eq!(rig.refusal(Ws, "192.0.2.1"), None);
}
