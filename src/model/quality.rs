//! How good the path between the proxy and one side of a session is.

use std::time::Duration;

use super::Moment;

/// What has been measured so far. Each figure is `None` until it can be told.
#[derive(Clone, Debug, Default)]
pub struct Quality {
    /// From acknowledgements and echoes in the game's own packets.
    rtt: Option<RoundTrips>,
    /// From the sequence numbers of this side's packets.
    pub counted: Option<Counted>,
    pub kernel: Option<PathFigures>,
    last_packet: Option<Moment>,
    longest_gap: Option<Duration>,
    /// The longest gap since [`take_recent`](Self::take_recent), and the losses before it.
    recent_gap: Option<Duration>,
    earlier_losses: Losses,
}

/// How many were lost and how many sent: of the game's packets, and of TCP's segments.
type Losses = [(u64, u64); 2];

#[derive(Clone, Copy, Debug)]
struct RoundTrips {
    latest: Duration,
    smoothed: Duration,
    jitter: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counted {
    /// How many packets the numbers say were sent, and how many of those came.
    pub expected: u64,
    pub received: u64,
    pub reordered: u64,
    pub duplicates: u64,
}

/// What the kernel knows of a TCP connection, or QUIC of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PathFigures {
    pub rtt: Duration,
    pub rtt_deviation: Option<Duration>,
    pub segments_sent: u32,
    /// On QUIC, the packets that were lost.
    pub segments_resent: u32,
}

impl Quality {
    pub fn note_packet(&mut self, now: Moment) {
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
                RoundTrips {
                    latest,
                    smoothed: (before.smoothed * 7 + latest) / 8,
                    jitter: Some(jitter),
                }
            }
        });
    }

    /// The game's own figure comes first: the kernel's ends at a front end, if there is one.
    pub fn rtt(&self) -> Option<Duration> {
        self.rtt.map(|it| it.smoothed).or(self.kernel.map(|it| it.rtt))
    }

    pub fn jitter(&self) -> Option<Duration> {
        self.rtt.and_then(|it| it.jitter).or(self.kernel.and_then(|it| it.rtt_deviation))
    }

    /// From 0 to 1, over the whole session. TCP hides its losses from the game, so where both
    /// have a figure this is the larger.
    pub fn loss(&self) -> Option<f64> {
        self.loss_since(Losses::default())
    }

    /// The longest gap that has ended since the last call, and the loss since then.
    pub fn take_recent(&mut self) -> (Option<Duration>, Option<f64>) {
        let loss = self.loss_since(self.earlier_losses);
        self.earlier_losses = self.losses();
        (self.recent_gap.take(), loss)
    }

    fn losses(&self) -> Losses {
        let counted = self.counted.map(|it| (it.expected - it.received, it.expected));
        let resent = self.kernel.map(|it| (it.segments_resent.into(), it.segments_sent.into()));
        [counted, resent].map(Option::unwrap_or_default)
    }

    fn loss_since(&self, earlier: Losses) -> Option<f64> {
        let share = |(now, then): ((u64, u64), (u64, u64))| {
            let (lost, all) = (now.0.saturating_sub(then.0), now.1.saturating_sub(then.1));
            (all > 0).then(|| lost.min(all) as f64 / all as f64)
        };
        self.losses().into_iter().zip(earlier).filter_map(share).reduce(f64::max)
    }

    /// Packets that came after a later one.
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

/// The loss over several spans, each given as the packets that arrived and the share that did not.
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
    fn a_span_weighs_as_much_as_was_sent_in_it() {
        assert_eq!(
            overall_loss([(30.0, 0.0), (5.0, 0.9), (20.0, 0.0)].into_iter())
                .map(|it| (it * 100.0).round()),
            Some(45.0)
        );
        assert_eq!(overall_loss([].into_iter()), None);
    }
}
