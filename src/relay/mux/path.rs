//! A mux's datagram path: a second connection, which carries only the frames that may be lost.
//!
//! Sessions stay on the mux whichever connection carries their datagrams. So switching loses
//! nothing and does not affect streams, and a path carries no data until the client selects it.

use std::future::poll_fn;
use std::task::{Context, Poll};

use data_encoding::HEXLOWER;
use futures_util::FutureExt;
use ring::rand::{SystemRandom, generate};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::admission::MuxAdmission;
use crate::model::{Packet, Reason, Transport};
use crate::net::Listener;
use crate::relay::clock;
use crate::relay::directory::{Directory, DirectoryEntry, Key};
use crate::relay::route::Route;
use crate::session::CLOSE_TIMEOUT;
use crate::transport::mux::{Credentials, FrameReassembly, HEADER, MuxFrame};
use crate::transport::{Arrival, Link, wt};

/// How many paths can wait for one connection. More would only displace one another.
const MAX_WAITING: usize = 4;

/// One entry for each mux that has made an offer.
static OFFERS: Directory<mpsc::Sender<Box<DatagramPath>>> = Directory::new();

pub struct DatagramPath {
    pub link: Box<dyn Link + Send>,
    pub listener: Listener,
    /// The client numbers its attempts, so that one that it has given up cannot displace a later one.
    pub serial: u32,
    pub batch: Vec<Arrival>,
    pub reassembly: FrameReassembly,
}

/// A mux's offer to attach a path, which is valid until it is dropped.
pub struct PathOffer {
    paths: mpsc::Receiver<Box<DatagramPath>>,
    _entry: DirectoryEntry<mpsc::Sender<Box<DatagramPath>>>,
    latest_serial: u32,
}

impl PathOffer {
    /// Returns the offer and its `OFFER` frame, or `None` if the route has no listener for a path.
    pub fn new(route: &Route) -> Option<(Self, Packet)> {
        let mut offer = serde_json::Map::new();
        if let Some((port, listener)) = route.servers.first_on(Transport::Wt) {
            let hashes = port.tls.is_none().then(wt::own_hashes).map_or(Vec::new(), Vec::from);
            let address =
                json!({"port": port.address.port(), "path": listener.path, "hashes": hashes});
            offer.insert("webTransport".into(), address);
        }
        if let Some((port, _)) = route.servers.first_on(Transport::Rtc) {
            offer.insert("webRtc".into(), json!({"port": port.address.port()}));
        }
        if offer.is_empty() {
            return None;
        }
        let token = HEXLOWER.encode(&generate::<[u8; 16]>(&SystemRandom::new()).ok()?.expose());
        offer.insert("token".into(), json!(token));
        let frame = MuxFrame::offer(&offer.into());
        let (sender, paths) = mpsc::channel(MAX_WAITING);
        let _entry = OFFERS.register(key(route, token.as_bytes()), sender.into());
        Some((Self { paths, _entry, latest_serial: 0 }, frame))
    }

    /// Returns the next path that has attached, if its serial number is the highest so far.
    pub fn poll_path(&mut self, cx: &mut Context) -> Option<Box<DatagramPath>> {
        loop {
            let Poll::Ready(Some(mut path)) = self.paths.poll_recv(cx) else { return None };
            if path.serial > self.latest_serial {
                self.latest_serial = path.serial;
                path.link.move_to_current_thread();
                return Some(path);
            }
            path.abort(&Reason::Superseded);
        }
    }
}

impl DatagramPath {
    /// Hands the link to the mux whose offer had this token, or gives it back with a reason.
    pub fn attach(
        link: Box<dyn Link + Send>,
        admission: &MuxAdmission,
        Credentials { secret, serial }: Credentials,
    ) -> Result<(), (Box<dyn Link + Send>, Reason)> {
        let (route, listener) = match admission.check_client() {
            Ok(binding) => binding,
            Err(reason) => return Err((link, reason)),
        };
        let mux = link.datagram_size().and_then(|_| OFFERS.get(key(&route, &secret)));
        let Some(Ok(permit)) = mux.as_ref().map(|mux| mux.try_reserve()) else {
            return Err((link, Reason::SessionClosed));
        };
        let reassembly = FrameReassembly::new(HEADER + usize::from(u16::MAX));
        permit.send(Box::new(Self { link, listener, serial, batch: Vec::new(), reassembly }));
        Ok(())
    }

    /// Closes it at once, since a client can replace its path as often as it likes.
    pub fn abort(mut self, reason: &Reason) {
        // The link's drop then tells the client the reason.
        poll_fn(|cx| self.link.poll_close(cx, reason, None)).now_or_never();
    }

    /// Closes it in a task of its own, so that the client has time to read the last datagrams.
    pub fn close(mut self: Box<Self>, reason: Reason) {
        let closing = poll_fn(move |cx| self.link.poll_close(cx, &reason, None));
        spawn_local(clock::within(Some(CLOSE_TIMEOUT), closing));
    }
}

fn key(route: &Route, token: &[u8]) -> Key {
    Key::of(&[route.plan.name.as_bytes(), token])
}
