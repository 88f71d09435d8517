//! One client of the admin port, which asks one thing and has a limited time for it.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::Admin;
use super::reply::Response;
use crate::model::Moment;
use crate::relay::{PendingConnections, PendingSlot, clock};
use crate::transport::upgrade::MAX_HEAD;

const PATIENCE: Duration = Duration::from_secs(10);
/// How long a download may stand still. A slow reader's progress shows only in large steps, as the
/// kernel's buffer empties.
const STALL: Duration = Duration::from_secs(60);

pub struct Visit {
    place: PendingSlot,
    /// When the client was last handed a chunk, unless it is we who keep it waiting.
    handed: Cell<Option<Moment>>,
}

pub async fn serve(admin: Rc<Admin>, stream: TcpStream, pending: Rc<PendingConnections>) {
    let Ok(peer) = stream.peer_addr() else { return };
    let (place, overdue) = pending.enter(Some(PATIENCE));
    let visit = Rc::new(Visit { place, handed: Cell::new(None) });
    let service = service_fn(|request| async {
        let answer = admin.answer(request, peer.ip(), visit.clone()).await;
        Ok::<_, Infallible>(answer.unwrap_or_else(Response::from))
    });
    let mut http = http1::Builder::new();
    http.max_buf_size(MAX_HEAD).half_close(true);
    tokio::select! {
        _ = http.serve_connection(TokioIo::new(stream), service) => {}
        () = overdue => {}
        () = visit.stall() => {}
    }
}

impl Visit {
    /// From now on it lasts for as long as it makes progress.
    pub fn prolong(&self) {
        self.place.leave();
    }

    pub fn wait_for_client(&self, waits: bool) {
        self.handed.set(waits.then(clock::now));
    }

    async fn stall(&self) {
        while self.handed.get().is_none_or(|handed| clock::now() - handed < STALL) {
            tokio::time::sleep(PATIENCE).await;
        }
    }
}
