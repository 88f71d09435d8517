//! Round-trip time, jitter and loss between the proxy and one side of a session.

use std::mem::replace;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Moment;

/// The assumed delay of a TCP peer's delayed ACKs: Linux's usual 40 ms, plus a timer tick.
const ACK_DELAY: Duration = Duration::from_millis(50);

/// The measurements so far. Each figure is `None` until there is enough data.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Quality {
    /// From acknowledgements and echoes in the game's own packets.
    rtt: Option<RoundTrips>,
    /// From the sequence numbers of this side's packets.
    pub counted: Option<SequenceStats>,
    pub kernel: Option<PathStats>,
    /// Only on the client's link, and only once the session has been impaired.
    impaired: Option<Box<Impaired>>,
    packets: u64,
    last_packet: Option<Moment>,
    longest_gap: Option<Duration>,
    /// The longest gap since [`take_recent`](Self::take_recent), and the losses before it.
    recent_gap: Option<Duration>,
    earlier_losses: Losses,
}

/// Packets lost and packets sent: first of the game's packets, then of TCP segments.
type Losses = [(u64, u64); 2];

/// What `impair` adds to a link, which the kernel cannot see.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ImpairmentStats {
    /// The sum of both directions.
    pub delay: Duration,
    pub jitter: Duration,
    /// By sender, how many packets were lost and how many sent.
    pub losses: [(u64, u64); 2],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Impaired {
    faults: ImpairmentStats,
    earlier_losses: Losses,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct RoundTrips {
    latest: Duration,
    smoothed: Duration,
    jitter: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SequenceStats {
    /// How many packets were sent according to their sequence numbers, and how many arrived.
    pub expected: u64,
    pub received: u64,
    pub reordered: u64,
    pub duplicates: u64,
}

/// The kernel's statistics for a TCP connection, or those that QUIC or WebRTC keep of their own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathStats {
    pub rtt: Duration,
    pub rtt_deviation: Option<Duration>,
    /// Set only on TCP, where the other two figures include delayed ACKs.
    pub least_rtt: Option<Duration>,
    pub segments_sent: u32,
    /// On QUIC and WebRTC, the packets that were lost.
    pub segments_resent: u32,
}

impl PathStats {
    /// Estimates the round trip without delayed ACKs. The minimum has none, since a handshake is
    /// answered at once. The smoothed figure counts only as far as delayed ACKs cannot explain it.
    fn path_rtt(self) -> Duration {
        self.least_rtt.map_or(self.rtt, |least| least.max(self.rtt.saturating_sub(ACK_DELAY)))
    }

    fn path_jitter(self) -> Option<Duration> {
        let of_acks = self.least_rtt.map_or(Duration::ZERO, |_| ACK_DELAY / 2);
        self.rtt_deviation.map(|deviation| deviation.saturating_sub(of_acks))
    }
}

impl Quality {
    /// Stores new statistics, and returns the number of segments resent since the previous ones.
    pub fn note_path(&mut self, mut figures: PathStats) -> u32 {
        // The kernel forgets its minimum after some minutes, in which every ACK may have been delayed.
        let earlier_least = self.kernel.and_then(|it| it.least_rtt).unwrap_or(Duration::MAX);
        figures.least_rtt = figures.least_rtt.map(|least| least.min(earlier_least));
        let before = self.kernel.replace(figures).map_or(0, |it| it.segments_resent);
        figures.segments_resent.saturating_sub(before)
    }

    /// Stores new statistics, and returns the previous ones.
    pub fn note_impairment(&mut self, faults: ImpairmentStats) -> ImpairmentStats {
        replace(&mut self.impaired.get_or_insert_default().faults, faults)
    }

    #[inline]
    pub fn note_packet(&mut self, now: Moment) {
        self.packets += 1;
        let gap = self.last_packet.replace(now).map(|last| now - last);
        (self.longest_gap, self.recent_gap) = (self.longest_gap.max(gap), self.recent_gap.max(gap));
    }

    /// Smooths as TCP does its round trips (RFC 6298), and as RTP does its jitter (RFC 3550).
    pub fn note_round_trip(&mut self, latest: Duration) {
        self.rtt = Some(match self.rtt {
            None => RoundTrips { latest, smoothed: latest, jitter: None },
            Some(before) => {
                let change = latest.abs_diff(before.latest);
                let jitter = before.jitter.map_or(change, |jitter| (jitter * 15 + change) / 16);
                let smoothed = (before.smoothed * 7 + latest) / 8;
                RoundTrips { latest, smoothed, jitter: Some(jitter) }
            }
        });
    }

    /// Prefers the figure from the game's packets, because the kernel measures only as far as a
    /// front end, if there is one.
    pub fn rtt(&self) -> Option<Duration> {
        self.rtt.map(|it| it.smoothed).or(self.kernel.map(|it| it.path_rtt() + self.added().delay))
    }

    pub fn jitter(&self) -> Option<Duration> {
        let of_kernel = || Some(self.kernel?.path_jitter()? + self.added().jitter);
        self.rtt.and_then(|it| it.jitter).or_else(of_kernel)
    }

    fn added(&self) -> ImpairmentStats {
        self.impaired.as_ref().map(|it| it.faults).unwrap_or_default()
    }

    /// From 0 to 1, over the whole session. TCP hides its losses from the game, so where several
    /// sources have a figure this is the largest.
    pub fn loss(&self) -> Option<f64> {
        worst_loss([self.losses(), self.added().losses], Default::default())
    }

    /// The longest gap that has ended since the last call, and the loss since then.
    pub fn take_recent(&mut self) -> (Option<Duration>, Option<f64>) {
        let (measured, added) = (self.losses(), self.added().losses);
        let earlier_added = self.impaired.as_mut().map(|it| replace(&mut it.earlier_losses, added));
        let earlier =
            [replace(&mut self.earlier_losses, measured), earlier_added.unwrap_or_default()];
        (self.recent_gap.take(), worst_loss([measured, added], earlier))
    }

    fn losses(&self) -> Losses {
        let counted = self.counted.map(|it| (it.expected - it.received, it.expected));
        let resent = self.kernel.map(|it| (it.segments_resent.into(), it.segments_sent.into()));
        [counted, resent].map(Option::unwrap_or_default)
    }

    /// The number of packets received from this side.
    #[inline]
    pub fn packets(&self) -> u64 {
        self.packets
    }

    #[inline]
    pub fn last_packet(&self) -> Option<Moment> {
        self.last_packet
    }

    /// The number of packets that arrived out of order.
    pub fn reordered(&self) -> Option<u64> {
        self.counted.map(|it| it.reordered)
    }

    pub fn duplicates(&self) -> Option<u64> {
        self.counted.map(|it| it.duplicates)
    }

    /// The longest wait between two packets from this side.
    pub fn longest_gap(&self) -> Option<Duration> {
        self.longest_gap
    }
}

/// The highest loss rate of any source between its `earlier` counts and its counts `now`.
fn worst_loss(now: [Losses; 2], earlier: [Losses; 2]) -> Option<f64> {
    let share = |(now, then): (&(u64, u64), &(u64, u64))| {
        let (lost, all) = (now.0.saturating_sub(then.0), now.1.saturating_sub(then.1));
        (all > 0).then(|| lost.min(all) as f64 / all as f64)
    };
    now.as_flattened().iter().zip(earlier.as_flattened()).filter_map(share).reduce(f64::max)
}

/// The loss rate over several periods, each given as the packets that arrived and its loss rate.
pub fn overall_loss(spans: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let (mut lost, mut sent) = (0.0, 0.0);
    for (arrived, loss) in spans {
        let before_loss = arrived.max(1.0) / (1.0 - loss).max(1e-4);
        (lost, sent) = (lost + before_loss * loss, sent + before_loss);
    }
    (sent > 0.0).then(|| lost / sent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tcps_ping_leaves_out_delayed_acks_and_shows_a_path_that_slows() {
        let (mut quality, ms) = (Quality::default(), Duration::from_millis);
        for (least, smoothed, wanted) in [(20, 20, 20), (20, 62, 20), (61, 62, 20), (61, 400, 350)]
        {
            quality.note_path(PathStats {
                rtt: ms(smoothed),
                rtt_deviation: Some(ms(20)),
                least_rtt: Some(ms(least)),
                segments_sent: 0,
                segments_resent: 0,
            });
            assert_eq!((quality.rtt(), quality.jitter()), (Some(ms(wanted)), Some(ms(0))));
        }
    }

    #[test]
    fn a_span_weighs_as_much_as_was_sent_in_it() {
        assert_eq!(
            overall_loss([(30.0, 0.0), (5.0, 0.9), (20.0, 0.0)].into_iter())
                .map(|it| (it * 100.0).round()),
            Some(45.0)
        );
        assert_eq!(overall_loss([].into_iter()), None);
    }
}
