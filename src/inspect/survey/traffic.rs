//! Counts every packet of a service, whether or not it is sampled.

use std::fmt;
use std::time::Duration;

use crate::model::Direction;

/// The flows that are assumed to speak one protocol.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Service {
    pub transport: &'static str,
    /// The server's port. `None` stands for all of the ports that the user chose.
    pub port: Option<u16>,
}

#[derive(Default)]
pub struct Traffic {
    pub sessions: u64,
    /// By direction.
    pub senders: [Totals; 2],
    period: Option<(Duration, Duration)>,
}

#[derive(Default)]
pub struct Totals {
    pub packets: u64,
    pub bytes: u64,
    pub smallest: Option<usize>,
    pub largest: Option<usize>,
}

impl Traffic {
    pub fn add(&mut self, is_new_flow: bool, from: Direction, time: Duration, size: usize) {
        self.sessions += u64::from(is_new_flow);
        let (start, end) = self.period.unwrap_or((time, time));
        self.period = Some((start.min(time), end.max(time)));
        let sent = &mut self.senders[from as usize];
        sent.packets += 1;
        sent.bytes += size as u64;
        sent.smallest = Some(sent.smallest.map_or(size, |it| it.min(size)));
        sent.largest = sent.largest.max(Some(size));
    }

    pub fn packets(&self) -> u64 {
        self.senders.iter().map(|sent| sent.packets).sum()
    }

    pub fn seconds(&self) -> f64 {
        self.period.map_or(0.0, |(start, end)| (end - start).as_secs_f64())
    }

    /// Returns `None` if no time passed.
    pub fn per_second(&self, amount: u64) -> Option<f64> {
        (self.seconds() > 0.0).then(|| amount as f64 / self.seconds())
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.transport)?;
        self.port.map_or(Ok(()), |port| write!(f, " port {port}"))
    }
}
