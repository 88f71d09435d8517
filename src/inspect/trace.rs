//! Derives one session's link conditions over time, as steps that `impair` can replay.

use std::collections::BTreeMap;
use std::time::Duration;

use super::PacketReport;
use super::link_stats::LinkStats;
use crate::model::{Conditions, Direction, LONGEST_DELAY, Moment, Quality, Step, Transport};

/// The limit for each sender, which is four hours of a fast game.
const MAX_PACKETS: usize = 1 << 20;
/// A gap lasts at least `SHORTEST_GAP`, and at least `INTERVALS_IN_A_GAP` times the 90th percentile
/// of the time between packets.
const SHORTEST_GAP: Duration = Duration::from_millis(250);
const INTERVALS_IN_A_GAP: u32 = 5;
/// How long a peer may take to notice that a gap has begun or ended, beyond its send interval.
const REACTION: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Tracer {
    /// The time of the first packet.
    start: Option<Duration>,
    /// The serial numbers and ids of the first few sessions seen. More than one is an error.
    sessions: Vec<(u64, u64)>,
    link_stats: LinkStats,
    senders: [Sender; 2],
}

#[derive(Default)]
struct Sender {
    arrivals: Vec<Arrival>,
    is_stream: bool,
}

struct Arrival {
    at: Duration,
    round_trip: Option<Duration>,
    /// How many packets its sequence number shows to be missing, or -1 if it arrived late.
    missing: Option<i32>,
}

#[derive(Clone, Copy)]
struct Gap {
    start: Duration,
    end: Duration,
    /// Whether the packets due in the gap were lost, as opposed to delayed.
    lost: bool,
    /// How many packets the sequence numbers show to be missing.
    missing: i32,
    interval: Duration,
}

impl Tracer {
    pub fn note(&mut self, time: Duration, report: &PacketReport) {
        let flow = (report.client.serial, report.client.info.id);
        if self.sessions.len() < 8 && !self.sessions.contains(&flow) {
            self.sessions.push(flow);
        }
        let start = *self.start.get_or_insert(time);
        let sender = &mut self.senders[report.from as usize];
        if self.sessions.len() > 1
            || !LinkStats::applies_to(report)
            || sender.arrivals.len() > MAX_PACKETS
        {
            return;
        }
        let latest = sender.arrivals.last().map(|it| it.at).unwrap_or_default();
        let (at, mut alone) = (time.saturating_sub(start).max(latest), Quality::default());
        self.link_stats.note(report, &mut alone, Moment::START + at);
        let missing = alone.counted.map(|it| it.expected as i32 - it.received as i32);
        sender.arrivals.push(Arrival { at, round_trip: alone.rtt(), missing });
        sender.is_stream = Transport::Udp
            != match report.from {
                Direction::FromClient => report.client.info.transport,
                Direction::FromServer => report.client.upstream,
            };
    }

    /// Records a packet that is not selected itself, if an earlier packet of its session was.
    pub fn note_if_selected(&mut self, time: Duration, report: &PacketReport) {
        if self.sessions.iter().any(|&(serial, _)| serial == report.client.serial) {
            self.note(time, report);
        }
    }

    /// Returns the steps for each sender.
    pub fn finish(self) -> Result<[Vec<Step>; 2], String> {
        let ids: Vec<_> = self.sessions.iter().map(|(_, id)| id.to_string()).collect();
        if ids.is_empty() {
            return Err("no packet is selected".into());
        }
        if ids.len() > 1 {
            return Err(format!(
                "several sessions are selected, among them {}; pick one with --session, \
                and with --since or --until if its id repeats",
                ids.join(", ")
            ));
        }
        if self.senders.iter().any(|sender| sender.arrivals.len() > MAX_PACKETS) {
            return Err(format!("a side has over {MAX_PACKETS} packets; give --since or --until"));
        }
        let gaps = self.senders.each_ref().map(Sender::gaps);
        Ok(Direction::BOTH.map(|from| {
            let (own, others) = (&gaps[from as usize], &gaps[from.reverse() as usize]);
            let causes = own.iter().filter(|gap| !gap.is_caused_by(others, from));
            steps(&self.senders[from as usize].seconds(&gaps), causes)
        }))
    }
}

impl Sender {
    fn gaps(&self) -> Vec<Gap> {
        let mut waits: Vec<_> = self.arrivals.windows(2).map(|it| it[1].at - it[0].at).collect();
        waits.sort_unstable();
        let Some(&usual) = waits.get(waits.len().saturating_sub(1) * 9 / 10) else {
            return Vec::new();
        };
        let shortest = usual.saturating_mul(INTERVALS_IN_A_GAP).max(SHORTEST_GAP);
        let ordinary = &waits[..waits.partition_point(|&wait| wait < shortest)];
        let interval = ordinary.iter().sum::<Duration>() / ordinary.len().max(1) as u32;
        let pairs = self.arrivals.windows(2).enumerate();
        let long = pairs.filter(|(_, pair)| pair[1].at - pair[0].at >= shortest);
        long.map(|(index, pair)| self.gap(pair[0].at, &self.arrivals[index + 1..], interval))
            .collect()
    }

    /// Uses the packets `after` a gap to decide whether those due in it were lost or delayed.
    fn gap(&self, start: Duration, after: &[Arrival], interval: Duration) -> Gap {
        let end = after[0].at;
        let due = (end - start).div_duration_f64(interval.max(Duration::from_micros(1)));
        let soon = &after[..after.partition_point(|it| it.at - end <= (end - start) / 4)];
        // A quarter of `due` arrives in that time even without a burst.
        let bursts = soon.len() as f64 >= due * 0.75;
        let numbered = soon.iter().find_map(|it| it.missing);
        let turned_up = soon.iter().filter(|it| it.missing == Some(-1)).count() as i32;
        let missing = numbered.map_or(0, |missing| (missing - turned_up).max(0));
        let lost = match numbered {
            Some(_) => missing > 0 && (!bursts || f64::from(missing) >= due / 2.0),
            None => !self.is_stream && !bursts,
        };
        Gap { start, end, lost, missing, interval }
    }

    /// Returns the conditions in each second that has packets, leaving out the effects of `gaps`.
    fn seconds(&self, gaps: &[Vec<Gap>; 2]) -> BTreeMap<Duration, Conditions> {
        let (mut quality, mut seconds) = (Quality::default(), BTreeMap::new());
        let mut previous = Duration::ZERO;
        for second in self.arrivals.chunk_by(|one, other| one.at.as_secs() == other.at.as_secs()) {
            let (mut missing, mut came) = (0_i64, 0);
            for it in second {
                let is_clear = |&trip: &Duration| {
                    !gaps.iter().any(|gaps| overlap(gaps, it.at.saturating_sub(trip), it.at))
                };
                it.round_trip.filter(is_clear).inspect(|&trip| quality.note_round_trip(trip));
                let is_own = |gaps: &Vec<Gap>| {
                    let found = gaps.binary_search_by_key(&it.at, |gap| gap.end);
                    found.is_ok_and(|index| gaps[index].start == previous)
                };
                if let Some(count) = it.missing.filter(|_| !gaps.iter().any(is_own)) {
                    (missing, came) = (missing + i64::from(count), came + 1);
                }
                previous = it.at;
            }
            let loss = missing.max(0) as f64 / (missing.max(0) + came).max(1) as f64;
            let conditions = Conditions {
                delay: whole_milliseconds(quality.rtt()),
                jitter: whole_milliseconds(quality.jitter()),
                loss: (loss * 1e3).round() / 1e3,
                ..Conditions::default()
            };
            seconds.insert(Duration::from_secs(second[0].at.as_secs()), conditions);
        }
        seconds
    }
}

impl Gap {
    /// Whether the sender paused only because the other side did, and resumed just after it.
    fn is_caused_by(&self, others: &[Self], from: Direction) -> bool {
        let is_earlier = |other: &Self| {
            other.end < self.end || (other.end == self.end && from == Direction::FromServer)
        };
        others[..others.partition_point(is_earlier)].last().is_some_and(|other| {
            let slack = REACTION + self.interval.max(other.interval) * 2;
            self.missing == 0 && self.end - other.end <= slack && self.start + slack >= other.start
        })
    }
}

/// Whether any of the sorted `gaps` overlaps the interval.
fn overlap(gaps: &[Gap], start: Duration, end: Duration) -> bool {
    gaps.get(gaps.partition_point(|gap| gap.end <= start)).is_some_and(|gap| gap.start < end)
}

fn steps<'a>(
    seconds: &BTreeMap<Duration, Conditions>,
    gaps: impl Iterator<Item = &'a Gap>,
) -> Vec<Step> {
    let at = |time| seconds.range(..=time).next_back().map(|(_, it)| *it).unwrap_or_default();
    let mut rows = seconds.clone();
    for &Gap { start, end, lost, .. } in gaps {
        rows.extract_if(start..end, |_, _| true).for_each(drop);
        rows.insert(start, Conditions { loss: f64::from(lost), stalled: !lost, ..at(start) });
        rows.insert(end, at(end));
    }
    let mut steps: Vec<_> =
        rows.into_iter().map(|(at, conditions)| Step { at, conditions }).collect();
    steps.dedup_by_key(|step| step.conditions);
    steps
}

/// Rounds, so that nearly equal steps merge.
fn whole_milliseconds(span: Option<Duration>) -> Duration {
    let span = span.unwrap_or_default().min(LONGEST_DELAY);
    Duration::from_millis((span.as_micros() as u64 + 500) / 1_000)
}
