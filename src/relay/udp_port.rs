//! Reads a plain UDP port on one worker, and admits its new clients.

use std::io;
use std::rc::Rc;
use std::task::Context;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::task::spawn_local;

use super::accepted::ClientInfo;
use super::listen::{ListenerSlot, ListenerState, receive_each};
use super::{clock, driver};
use crate::metrics::contain_panic;
use crate::model::Reason;
use crate::pipeline::TargetRequest;
use crate::sys::BATCH;
use crate::transport::ReadStatus;
use crate::transport::udp_listener::{Senders, UdpClient, UdpListener};

/// A new session costs as much as dozens of packets. So while sessions are being opened, only this
/// many of the other datagrams are read between two turns of the players.
const BATCH_WHILE_ADMITTING: usize = 2;

struct PortReader {
    slot: Rc<ListenerSlot>,
    listener: Rc<UdpListener>,
    new_clients: Vec<UdpClient>,
    others_batch: usize,
}

pub fn serve(slot: Rc<ListenerSlot>, listener: Rc<UdpListener>) -> LocalBoxFuture<'static, ()> {
    slot.udp.get_or_init(|| listener.clone());
    let mut reader = PortReader { slot, listener, new_clients: Vec::new(), others_batch: BATCH };
    receive_each(move |cx| reader.take_turn(cx)).boxed_local()
}

impl PortReader {
    /// The others are read first, so that a new player's datagrams do not overtake their earlier ones.
    fn take_turn(&mut self, cx: &mut Context) -> io::Result<ReadStatus> {
        let (mut others, mut players) = (ReadStatus::More, ReadStatus::More);
        let batches = self.listener.batches_per_turn();
        for _ in 0..batches {
            others = self.listener.receive(
                cx,
                Senders::Others(self.others_batch),
                &**self.slot.state.borrow(),
                &mut self.new_clients,
            )?;
            if self.admit_new_clients() {
                self.others_batch = BATCH_WHILE_ADMITTING;
                break;
            }
            self.others_batch = BATCH.min(2 * self.others_batch);
            if others != ReadStatus::More {
                break;
            }
        }
        for _ in 0..batches {
            players = self.listener.receive(
                cx,
                Senders::Players,
                &**self.slot.state.borrow(),
                &mut self.new_clients,
            )?;
            self.admit_new_clients();
            if players != ReadStatus::More {
                break;
            }
        }
        if let dropped @ 1.. = self.listener.take_overflow() {
            self.slot.get().first_route().reporter.overflowed(dropped, clock::now());
        }
        Ok(if others == ReadStatus::More { others } else { players })
    }

    /// Says whether any of them was not refused at once.
    fn admit_new_clients(&mut self) -> bool {
        let mut has_admitted = false;
        for link in self.new_clients.drain(..) {
            // Admission seldom waits, so a flood of refused clients costs no tasks.
            let mut admission = Box::pin(admit(self.slot.get(), link));
            has_admitted |= match contain_panic(|| admission.as_mut().now_or_never()) {
                Some(Some(outcome)) => outcome.is_ok(),
                Some(None) => {
                    spawn_local(admission);
                    true
                }
                None => false,
            };
        }
        has_admitted
    }
}

async fn admit(state: Rc<ListenerState>, link: UdpClient) -> Result<(), Reason> {
    let (route, listener) = (state.first_route(), &state.port.bindings[0].listener);
    route.plan.rules.note_first_datagram(&route.programs, link.client(), &link.peek());
    let client = ClientInfo::new(route, listener, link.client(), link.local());
    let admitted = driver::admit(route, client, TargetRequest::AsRouted).await;
    if let Err(Reason::Banned | Reason::ClientDenied) = admitted {
        link.note_refusal();
    }
    admitted.map(|session| session.start(Box::new(link)))
}
