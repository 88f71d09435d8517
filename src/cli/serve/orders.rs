//! The signals that the proxy heeds, whether they come to this process or through its supervisor.

use std::future::pending;
use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::cli::signals::StopSignals;
use crate::upgrade::{Lifeline, Order};

pub struct Orders {
    stop: StopSignals,
    reload: Signal,
    upgrade: Signal,
    /// How many stops have come directly, and how many through the supervisor. systemd signals
    /// every process of a service, so one stop may come both ways.
    stops: [u32; 2],
}

impl Orders {
    pub fn new() -> io::Result<Self> {
        let (reload, upgrade) =
            (signal(SignalKind::hangup())?, signal(SignalKind::user_defined2())?);
        Ok(Self { stop: StopSignals::new()?, reload, upgrade, stops: [0; 2] })
    }

    /// Once the supervisor has been killed, every call gives a stop.
    pub async fn next(&mut self, mut lifeline: Option<&mut Lifeline>) -> Order {
        loop {
            let passed_on = async {
                match &mut lifeline {
                    Some(lifeline) => lifeline.next_order().await,
                    None => pending().await,
                }
            };
            let way = tokio::select! {
                () = self.stop.next() => 0,
                _ = self.reload.recv() => return Order::Reload,
                _ = self.upgrade.recv() => return Order::Upgrade,
                order = passed_on => match order {
                    Some(Order::Stop) => 1,
                    order => return order.unwrap_or(Order::Stop),
                },
            };
            self.stops[way] += 1;
            if self.stops[way] > self.stops[1 - way] {
                return Order::Stop;
            }
        }
    }

    pub async fn next_stop(&mut self, mut lifeline: Option<&mut Lifeline>) {
        while self.next(lifeline.as_deref_mut()).await != Order::Stop {}
    }
}
