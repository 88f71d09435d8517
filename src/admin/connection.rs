//! Serves one admin connection, which makes one request within a time limit.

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

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a download may make no progress. A slow reader's progress shows only in large steps, as
/// the kernel's buffer empties.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// The timeouts of one connection.
pub struct ConnectionTimer {
    slot: PendingSlot,
    /// When the client was last given a chunk. `None` while it is waiting for the proxy.
    last_chunk: Cell<Option<Moment>>,
}

pub async fn serve(admin: Rc<Admin>, stream: TcpStream, pending: Rc<PendingConnections>) {
    let Ok(peer) = stream.peer_addr() else { return };
    let (slot, overdue) = pending.enter(Some(REQUEST_TIMEOUT));
    let timer = Rc::new(ConnectionTimer { slot, last_chunk: Cell::new(None) });
    let service = service_fn(|request| async {
        let answer = admin.answer(request, peer.ip(), timer.clone()).await;
        Ok::<_, Infallible>(answer.unwrap_or_else(Response::from))
    });
    let mut http = http1::Builder::new();
    http.max_buf_size(MAX_HEAD).half_close(true);
    tokio::select! {
        _ = http.serve_connection(TokioIo::new(stream), service) => {}
        () = overdue => {}
        () = timer.stall() => {}
    }
}

impl ConnectionTimer {
    /// Lifts the request timeout, so that the connection lasts as long as it makes progress.
    pub fn cancel_deadline(&self) {
        self.slot.leave();
    }

    pub fn wait_for_client(&self, waits: bool) {
        self.last_chunk.set(waits.then(clock::now));
    }

    async fn stall(&self) {
        while self.last_chunk.get().is_none_or(|sent| clock::now() - sent < STALL_TIMEOUT) {
            tokio::time::sleep(REQUEST_TIMEOUT).await;
        }
    }
}
