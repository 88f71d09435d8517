//! The stamp in a probe: its send time, and a keyed hash that only its destination learns. So a
//! peer cannot forge an echo from a third machine.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::time::Duration;

use crate::model::Moment;
use crate::rendezvous::frame::ProbeStamp;

#[derive(Default)]
pub struct Stamps(RandomState);

impl Stamps {
    pub fn issue(&self, to: SocketAddr, now: Moment) -> ProbeStamp {
        self.stamp(to, micros(now))
    }

    /// The time since the stamp was issued, or `None` unless we issued it for `from`.
    pub fn age(&self, stamp: &ProbeStamp, from: SocketAddr, now: Moment) -> Option<Duration> {
        let issued = u32::from_be_bytes(*stamp.first_chunk()?);
        let age = Duration::from_micros(micros(now).wrapping_sub(issued).into());
        (*stamp == self.stamp(from, issued)).then_some(age)
    }

    fn stamp(&self, to: SocketAddr, issued: u32) -> ProbeStamp {
        let mut stamp = ProbeStamp::default();
        stamp[..4].copy_from_slice(&issued.to_be_bytes());
        stamp[4..].copy_from_slice(&self.0.hash_one((to.ip(), to.port(), issued)).to_be_bytes());
        stamp
    }
}

/// It wraps after 71 minutes, which no round trip takes.
fn micros(now: Moment) -> u32 {
    (now.nanos() / 1_000) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_good_only_from_where_it_was_sent() {
        let (stamps, trip) = (Stamps::default(), Duration::from_millis(40));
        let [peer, third] = ["192.0.2.1:1", "192.0.2.2:1"].map(|it| it.parse().unwrap());
        let sent = Moment::START + Duration::from_micros(u64::from(u32::MAX) - 5);
        let stamp = stamps.issue(peer, sent);
        assert_eq!(stamps.age(&stamp, peer, sent + trip), Some(trip));
        assert_eq!(stamps.age(&stamp, third, sent + trip), None);
        assert_eq!(Stamps::default().age(&stamp, peer, sent + trip), None);
    }
}
