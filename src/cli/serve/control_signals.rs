//! The signals that the proxy handles, whether they come to this process or through its supervisor.

use std::future::pending;
use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::cli::signals::StopSignals;
use crate::upgrade::{ControlSignal, SupervisorLink};

pub struct ControlSignals {
    stop: StopSignals,
    reload: Signal,
    upgrade: Signal,
    /// How many stops have come directly, and how many through the supervisor. systemd signals
    /// every process of a service, so one stop may come both ways.
    stops: [u32; 2],
}

impl ControlSignals {
    pub fn new() -> io::Result<Self> {
        let (reload, upgrade) =
            (signal(SignalKind::hangup())?, signal(SignalKind::user_defined2())?);
        Ok(Self { stop: StopSignals::new()?, reload, upgrade, stops: [0; 2] })
    }

    /// Once the supervisor has been killed, every call gives a stop.
    pub async fn next(
        &mut self,
        mut supervisor_link: Option<&mut SupervisorLink>,
    ) -> ControlSignal {
        loop {
            let passed_on = async {
                match &mut supervisor_link {
                    Some(supervisor_link) => supervisor_link.next_signal().await,
                    None => pending().await,
                }
            };
            let source = tokio::select! {
                () = self.stop.next() => 0,
                _ = self.reload.recv() => return ControlSignal::Reload,
                _ = self.upgrade.recv() => return ControlSignal::Upgrade,
                signal = passed_on => match signal {
                    Some(ControlSignal::Stop) => 1,
                    signal => return signal.unwrap_or(ControlSignal::Stop),
                },
            };
            self.stops[source] += 1;
            if self.stops[source] > self.stops[1 - source] {
                return ControlSignal::Stop;
            }
        }
    }

    pub async fn next_stop(&mut self, mut supervisor_link: Option<&mut SupervisorLink>) {
        while self.next(supervisor_link.as_deref_mut()).await != ControlSignal::Stop {}
    }
}
