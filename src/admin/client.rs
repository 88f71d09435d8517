//! Talks to a running proxy's admin port.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_BODY: usize = 1 << 20;

type Failure = Box<dyn Error + Send + Sync>;

/// `admin` is the address that the proxy listens on, which may be a wildcard.
pub async fn get(mut admin: SocketAddr, path: &str) -> Result<(StatusCode, Bytes), String> {
    if admin.ip().is_unspecified() {
        admin.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let answer = tokio::time::timeout(PATIENCE, exchange(admin, path)).await;
    let answer = answer.unwrap_or_else(|late| Err(late.into()));
    answer.map_err(|cause| format!("no answer from a proxy at http://{admin}: {cause}"))
}

async fn exchange(admin: SocketAddr, path: &str) -> Result<(StatusCode, Bytes), Failure> {
    let stream = TokioIo::new(TcpStream::connect(admin).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = Request::get(path).header(header::HOST, admin.to_string());
    let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
    Ok((
        response.status(),
        Limited::new(response.into_body(), LONGEST_BODY).collect().await?.to_bytes(),
    ))
}
