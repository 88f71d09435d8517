//! The steps of an upgrade, as one worker takes them.

use std::io;
use std::mem::take;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::sleep;
use tracing::warn;

use super::{HANDOVER, Refusals, Transfer, WorkerHandover};
use crate::model::{Reason, Transport};
use crate::relay::driver::{Driver, RestoreError, SavedDriver};
use crate::relay::worker::WorkerState;
use crate::relay::{PendingConnections, clock};
use crate::transport::saved::SavedSockets;
use crate::transport::udp_listener::UdpListener;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// See the methods of [`Workers`](super::Workers).
pub enum Step {
    Pause(WorkerHandover),
    Resume,
    Retire(mpsc::Sender<()>),
    Receive(Transfer, Vec<OwnedFd>),
    Report(mpsc::Sender<io::Result<Refusals>>),
}

/// The sessions that have come before the old process has let go of them.
#[derive(Default)]
pub struct RestoredSessions {
    #[allow(clippy::vec_box, reason = "a driver is spawned in its box")]
    drivers: Vec<Box<Driver>>,
    refusals: Refusals,
    failure: Option<io::Error>,
}

/// The upgrade has failed, so these sessions go on in the old process, and have not closed.
impl Drop for RestoredSessions {
    fn drop(&mut self) {
        self.drivers.iter_mut().for_each(|driver| driver.note_handed_over());
    }
}

impl WorkerState {
    pub(in crate::relay) fn take_step(&mut self, step: Step) {
        match step {
            Step::Pause(handover) => self.pause(handover),
            Step::Resume => {
                HANDOVER.set(None);
                self.listener_pause.set_paused(false);
                let (drivers, now) = (
                    self.restored_sessions
                        .take()
                        .into_iter()
                        .flat_map(|mut it| take(&mut it.drivers)),
                    clock::now(),
                );
                drivers.for_each(|driver| driver.spawn(false, now));
            }
            Step::Retire(connections) => self.retire(connections),
            Step::Receive(transfer, sockets) => self.receive(transfer, sockets),
            Step::Report(report) => {
                let Some(RestoredSessions { refusals, failure, .. }) = &mut self.restored_sessions
                else {
                    return;
                };
                let _ = report.send(failure.take().map_or(Ok(take(refusals)), Err));
            }
        }
    }

    fn pause(&mut self, handover: WorkerHandover) {
        self.listener_pause.set_paused(true);
        for ((_, address), (slot, _)) in &self.listeners {
            let flows = slot.udp.get().map(|port| port.save_flows()).unwrap_or_default();
            if !flows.is_empty()
                && let Err(error) = handover.send(Transfer::Flows(*address, flows), &[])
            {
                handover.fail(error);
            }
        }
        HANDOVER.set(Some(handover));
    }

    fn retire(&mut self, connections: mpsc::Sender<()>) {
        self.listeners.drain().for_each(|(_, (_, task))| task.abort());
        // Each handshake, download and mux holds this table.
        let pending =
            Rc::downgrade(&std::mem::replace(&mut self.pending, PendingConnections::new(0)));
        spawn_local(async move {
            while pending.strong_count() > 0 {
                sleep(POLL_INTERVAL).await;
            }
            drop(connections);
        });
    }

    fn receive(&mut self, transfer: Transfer, sockets: Vec<OwnedFd>) {
        match transfer {
            Transfer::Session(saved) => self.receive_session(*saved, sockets),
            Transfer::Command(id, command) => {
                let record = self.shared.registry.record(id);
                record.inspect(|record| record.send(command));
            }
            Transfer::Flows(address, flows) => {
                _ = self.udp_port(address).map(|it| it.restore_flows(flows))
            }
            Transfer::Datagrams(address, held) => {
                _ = self.udp_port(address).map(|it| it.add_held(held))
            }
        }
    }

    fn receive_session(&mut self, saved: SavedDriver, sockets: Vec<OwnedFd>) {
        let (id, port) = (saved.pipeline.info.id, self.udp_port(saved.listener.address));
        let route = self.routes.get(&saved.pipeline.info.route).ok_or(Reason::RouteChanged.into());
        let late = route.as_ref().ok().filter(|_| self.restored_sessions.is_none());
        let over_cap = late.and_then(|it| saved.pipeline.check_caps(&it.plan.rules).err());
        let restored = route
            .and_then(|it| Driver::restore(saved, SavedSockets(sockets.into_iter()), &it, port));
        match (restored, &mut self.restored_sessions) {
            (Ok(driver), Some(restored_sessions)) => restored_sessions.drivers.push(driver),
            (Ok(mut driver), None) => {
                over_cap.into_iter().for_each(|reason| driver.refuse(reason));
                driver.spawn(false, clock::now());
            }
            (Err(RestoreError::Refused(reason)), Some(restored_sessions)) => {
                drop(restored_sessions.refusals.insert(id, reason))
            }
            (Err(RestoreError::Failed(error)), Some(restored_sessions)) => {
                restored_sessions.failure = Some(error)
            }
            (Err(error), None) => {
                warn!(session = id, ?error, "closed a session that began during the upgrade")
            }
        }
    }

    fn udp_port(&self, address: SocketAddr) -> Option<&Rc<UdpListener>> {
        self.listeners.get(&(Transport::Udp, address))?.0.udp.get()
    }
}
