//! Hosts that clients named under a range or a wildcard. Until one answers, it may not have asked
//! for any of this, so the whole process sends it only a trickle.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::ledger::{Allowance, Ledger};
use crate::model::{Bucket, Moment, Rate, Reason};

const PACKETS: Rate = Rate::new(10.0, 20.0);
const BURST_BYTES: usize = 8 << 10;
const BYTES: Rate = Rate::new(4096.0, BURST_BYTES as f64);

#[derive(Default)]
pub struct Strangers(Mutex<Ledger<IpAddr, Stranger>>);

impl Strangers {
    /// A host's answer is remembered while some session holds what this returns.
    pub fn meet(&self, host: IpAddr, now: Moment) -> Result<Arc<Stranger>, Reason> {
        self.0.lock().open(host, now)
    }
}

#[derive(Default)]
pub struct Stranger {
    answered: AtomicBool,
    packets: Bucket,
    bytes: Bucket,
}

impl Stranger {
    /// Charges for a packet of this size. A connect is a packet of none.
    pub fn approach(&self, bytes: usize, now: Moment) -> Result<(), Reason> {
        let affordable = || {
            bytes <= BURST_BYTES
                && self.packets.take(1, PACKETS, now)
                && self.bytes.take(bytes as u64, BYTES, now)
        };
        (self.answered.load(Relaxed) || affordable()).then_some(()).ok_or(Reason::Unanswered)
    }

    pub fn answer(&self) {
        // Reading first keeps the cache line shared among workers.
        if !self.answered.load(Relaxed) {
            self.answered.store(true, Relaxed);
        }
    }
}

impl Allowance for Stranger {
    fn is_rested(&self, now: Moment) -> bool {
        self.packets.is_full(now) && self.bytes.is_full(now)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const HOST: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

    /// Each packet comes from a new session.
    fn passed(strangers: &Strangers, bytes: usize, second: u64) -> usize {
        let now = Moment::START + Duration::from_secs(second);
        (0..100).filter(|_| strangers.meet(HOST, now).unwrap().approach(bytes, now).is_ok()).count()
    }

    #[test]
    fn a_silent_host_gets_a_trickle_from_all_sessions_together() {
        let strangers = Strangers::default();
        assert_eq!([passed(&strangers, 10, 0), passed(&strangers, 10, 1)], [20, 10]);
        let strangers = Strangers::default();
        assert_eq!([passed(&strangers, 1024, 0), passed(&strangers, 1024, 1)], [8, 4]);
        assert_eq!(passed(&Strangers::default(), BURST_BYTES + 1, 0), 0);
    }

    #[test]
    fn an_answer_lifts_the_limit_while_the_host_is_in_use() {
        let strangers = Strangers::default();
        let held = strangers.meet(HOST, Moment::START).unwrap();
        held.answer();
        assert_eq!(passed(&strangers, 60_000, 0), 100);
        drop(held);
        assert_eq!(passed(&strangers, 10, 1), 20);
    }
}
