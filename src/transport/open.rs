//! Opens a link to a server, whatever its transport.

use std::io;
use std::net::SocketAddr;

use super::identity::Identity;
use super::tcp::{self, TcpLink};
use super::udp::UdpLink;
use super::upgrade::{self, Upgraded};
use super::ws::{Role, WsLink};
use super::wt::{self, WtLink};
use super::{Link, Stream, tls};
use crate::config::{Framing, Server, Tls};
use crate::model::Transport;

/// Also gives the subprotocol that a WebSocket server chose, or nothing if it refused the upgrade.
pub async fn open(
    server: &Server,
    address: SocketAddr,
    identity: &Identity,
    tls: &Tls,
    framing: Framing,
    max_packet: usize,
    subprotocols: &[String],
) -> io::Result<Option<(Box<dyn Link>, Option<String>)>> {
    if server.transport == Transport::Udp {
        return Ok(Some((Box::new(UdpLink::connected(address, identity)?), None)));
    }
    let roots = || tls.client.clone().expect("a secure server comes with roots to verify it");
    if server.transport == Transport::Wt {
        let session = wt::connect(server, address, identity, &roots()).await?;
        return Ok(session.map(|it| (Box::new(WtLink::new(it, max_packet)) as _, None)));
    }
    let socket = tcp::connect(address, identity).await?;
    let stream = if server.secure {
        tls::connect(socket, server, roots()).await.map_err(io::Error::other)?
    } else {
        Stream::Plain(socket)
    };
    if server.transport == Transport::Tcp {
        return Ok(Some((Box::new(TcpLink::new(stream, framing, max_packet)), None)));
    }
    let authority = format!("{}:{}", server.host, address.port());
    let upgraded = upgrade::request(stream, &authority, &server.target, subprotocols).await;
    let Some(Upgraded { stream, early, subprotocol }) = upgraded else { return Ok(None) };
    let link = WsLink::new(stream, &early, Role::Client, max_packet).await;
    Ok(Some((Box::new(link), subprotocol)))
}
