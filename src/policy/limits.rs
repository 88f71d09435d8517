//! The keys under `limits`, with their defaults filled in. `None` is off.

use std::time::Duration;

use super::reply_budget::{self, ReplyLimit};
use crate::config;
use crate::model::{Direction, Rate, Setting, Transport};

const DEFAULT_SESSIONS: u64 = 10_000;
const CONNECT_BURST: u64 = 256;
/// A packet is held whole, so even `packet_size: off` has a bound.
const LARGEST_PACKET: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct Limits {
    pub sessions: Option<u64>,
    pub packets: Option<PacketLimit>,
    pub bytes: Option<Rate>,
    pub queue: Option<usize>,
    pub destinations: Option<usize>,
    pub handshake: Option<Duration>,
    packet_size: Setting<u64>,
    idle: Setting<Duration>,
    per_ip: IpLimits,
    per_shared_ip: IpLimits,
}

/// What one address may do, over all its sessions.
#[derive(Clone, Copy, Debug)]
pub struct IpLimits {
    pub sessions: Option<u64>,
    pub connects: Option<Rate>,
    pub packets: Option<PacketLimit>,
    /// Limits replies to the unverified UDP sessions of the address's /24 or /56.
    pub replies: Option<ReplyLimit>,
}

/// A limit on packets a second. A default limit is raised during a download, and a configured one
/// is not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PacketLimit {
    Default(Rate),
    Written(Rate),
}

impl PacketLimit {
    fn new(setting: Setting<u64>, per_second: u64) -> Self {
        let kind = if setting == Setting::Default { Self::Default } else { Self::Written };
        kind(Rate::per_second(per_second))
    }

    /// `factor` is what [`Replies`](super::Replies) gave for the packet.
    pub fn rate(self, factor: u32) -> Rate {
        match self {
            Self::Default(rate) if factor > 1 => rate.times(factor),
            Self::Default(rate) | Self::Written(rate) => rate,
        }
    }
}

impl Limits {
    pub fn new(written: &config::Limits) -> Self {
        let per_ip = |shared: bool| {
            let or = |setting: Setting<u64>, default| match setting {
                Setting::Default if shared => None,
                _ => setting.or(default),
            };
            let connects = |rate: u64| Rate::new(rate as f64, rate.max(CONNECT_BURST) as f64);
            let (packets, replies) =
                (written.packets_per_second_per_ip, written.provisional_bytes_per_second);
            IpLimits {
                sessions: or(written.sessions_per_ip, 256),
                connects: or(written.connects_per_second, 50).map(connects),
                packets: or(packets, 10_000).map(|rate| PacketLimit::new(packets, rate)),
                replies: or(replies, reply_budget::DEFAULT_BYTES_PER_SECOND)
                    .map(|rate| ReplyLimit::new(rate, replies != Setting::Default)),
            }
        };
        Self {
            sessions: written.sessions.or(DEFAULT_SESSIONS),
            packets: (written.packets_per_second.or(1_000))
                .map(|rate| PacketLimit::new(written.packets_per_second, rate)),
            bytes: written.bytes_per_second.chosen().map(Rate::per_second),
            queue: written.queue.or(256 << 10).map(|bytes| bytes as usize),
            destinations: written.destinations.or(512).map(|count| count as usize),
            handshake: written.handshake.or(Duration::from_secs(10)),
            packet_size: written.packet_size,
            idle: written.idle,
            per_ip: per_ip(false),
            per_shared_ip: per_ip(true),
        }
    }

    /// Many players may be behind a `shared` address, so only explicitly configured limits apply to
    /// it.
    pub fn per_ip(&self, shared: bool) -> IpLimits {
        if shared { self.per_shared_ip } else { self.per_ip }
    }

    /// A session is `lossy` if a side is UDP. Between two reliable sides a packet may be a whole map.
    pub fn packet_size(&self, from: Direction, lossy: bool) -> usize {
        let default = match from {
            _ if lossy => 64 << 10,
            Direction::FromClient => 1 << 20,
            Direction::FromServer => LARGEST_PACKET,
        };
        self.packet_size.or(default).unwrap_or(LARGEST_PACKET) as usize
    }

    pub fn idle(&self, client: Transport) -> Option<Duration> {
        self.idle.or(Duration::from_secs(if client == Transport::Tcp { 600 } else { 120 }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_address_is_spared_defaults_but_not_choices() {
        let written =
            config::Limits { sessions_per_ip: Setting::Chosen(256), ..Default::default() };
        let limits = Limits::new(&written);
        let (alone, shared) = (limits.per_ip(false), limits.per_ip(true));
        assert_eq!((alone.sessions, shared.sessions), (Some(256), Some(256)));
        assert_eq!((alone.connects, shared.connects), (Some(Rate::new(50.0, 256.0)), None));
        assert_eq!(
            (alone.packets, shared.packets),
            (Some(PacketLimit::Default(Rate::per_second(10_000))), None)
        );
        assert_eq!(
            (alone.replies, shared.replies),
            (Some(ReplyLimit::new(256 << 10, false)), None)
        );
    }
}
