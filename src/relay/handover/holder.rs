//! Reads the UDP ports while no worker does.
//!
//! With the kernel's default limits, a port's buffer holds about 500 datagrams, which a thousand
//! players send in 17 ms.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::Transfer;
use crate::model::Packet;
use crate::owned_thread::OwnedThread;
use crate::sys::{self, Datagram, Wanted};
use crate::transport::udp_listener::HeldDatagram;

const INTERVAL: Duration = Duration::from_millis(1);
/// Beyond this, datagrams stay in the kernel, which drops and counts those that it has no room for.
const MAX_BYTES: usize = 32 << 20;

/// What each worker is to be given.
pub type HeldDatagrams = Vec<(usize, Transfer)>;

pub struct DatagramHolder(OwnedThread<mpsc::Sender<()>, HeldDatagrams>);

struct WorkerSocket {
    worker: usize,
    address: SocketAddr,
    socket: UdpSocket,
    wanted: Wanted,
}

impl DatagramHolder {
    /// Each port comes with its address, and has its sockets in the order of its group.
    pub fn start(ports: Vec<(SocketAddr, Vec<UdpSocket>)>, workers: usize) -> io::Result<Self> {
        let of_workers = |(address, group): (_, Vec<_>)| {
            group.into_iter().take(2 * workers).enumerate().map(move |(index, socket)| {
                let wanted = Wanted { broadcasts: index < workers, ..Wanted::ALL };
                WorkerSocket { worker: index % workers, address, socket, wanted }
            })
        };
        let sockets = ports.into_iter().flat_map(of_workers).collect();
        let (stop, stopped) = mpsc::channel();
        let thread =
            thread::Builder::new().name("upgrade".into()).spawn(move || hold(sockets, &stopped))?;
        Ok(Self(OwnedThread::new(stop, thread)))
    }

    pub fn finish(self) -> HeldDatagrams {
        self.0.finish().unwrap_or_default()
    }
}

fn hold(sockets: Vec<WorkerSocket>, stopped: &mpsc::Receiver<()>) -> HeldDatagrams {
    let (mut held, mut size) = (Vec::from_iter(sockets.iter().map(|_| Vec::new())), 0);
    let mut pause = Duration::ZERO;
    while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        pause = INTERVAL;
        for (WorkerSocket { socket, wanted, .. }, held) in sockets.iter().zip(&mut held) {
            if size >= MAX_BYTES {
                break;
            }
            let keep = |Datagram { data, peer, local }: Datagram| {
                size += data.len() + Packet::OVERHEAD;
                held.push(HeldDatagram { data: data.into(), peer, local });
            };
            if let Ok(sys::BATCH) = sys::receive(socket, *wanted, keep) {
                pause = Duration::ZERO;
            }
        }
    }
    let filled = sockets.into_iter().zip(held).filter(|(_, held)| !held.is_empty());
    filled.map(|(it, held)| (it.worker, Transfer::Datagrams(it.address, held))).collect()
}
