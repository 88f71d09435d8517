//! One client of the admin port, which asks one thing and has a limited time for it.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::Admin;
use super::reply::Response;
use crate::relay::Lobby;
use crate::transport::upgrade::MAX_HEAD;

const PATIENCE: Duration = Duration::from_secs(10);

pub async fn serve(admin: Rc<Admin>, stream: TcpStream, lobby: Rc<Lobby>) {
    let Ok(peer) = stream.peer_addr() else { return };
    let (_place, overdue) = lobby.enter(Some(PATIENCE));
    let service = service_fn(|request| async {
        let answer = admin.answer(request, peer.ip()).await;
        Ok::<_, Infallible>(answer.unwrap_or_else(Response::from))
    });
    let mut http = http1::Builder::new();
    http.max_buf_size(MAX_HEAD).half_close(true);
    tokio::select! {
        _ = http.serve_connection(TokioIo::new(stream), service) => {}
        () = overdue => {}
    }
}
