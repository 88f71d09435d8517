//! Opens a link to a server, whatever its transport.

use std::io;
use std::net::SocketAddr;

use super::identity::SourceIdentity;
use super::tcp::{self, TcpLink};
use super::udp::UdpLink;

use super::upstream_request::{UpstreamRequest, UpstreamResponse};
use super::ws::{Role, WsLink};
use super::wt::{self, WtLink};
use super::{Link, Stream, tls, upgrade};
use crate::config::Tls;
use crate::model::{Framing, Transport};
use crate::net::Server;

#[derive(Default)]
pub struct UpstreamConnection {
    /// `None` if a WebSocket or WebTransport server did not accept the request.
    pub link: Option<Box<dyn Link>>,
    /// The HTTP response of a WebSocket or WebTransport server.
    pub response: Option<UpstreamResponse>,
}

pub async fn open(
    server: &Server,
    address: SocketAddr,
    identity: &SourceIdentity,
    tls: &Tls,
    framing: Framing,
    max_packet: usize,
    request: &UpstreamRequest,
) -> io::Result<UpstreamConnection> {
    let without_request = |link| Ok(UpstreamConnection { link: Some(link), response: None });
    if server.transport == Transport::Udp {
        return without_request(Box::new(UdpLink::to_server(address, identity)?));
    }
    let roots = || tls.client.clone().expect("a secure server comes with roots to verify it");
    if server.transport == Transport::Wt {
        let answer = wt::connect(server, address, identity, &roots(), request).await?;
        let Some((response, session)) = answer else { return Ok(UpstreamConnection::default()) };
        let link = session.map(|it| Box::new(WtLink::new(it, max_packet)) as _);
        return Ok(UpstreamConnection { link, response: Some(response) });
    }
    let socket = tcp::connect(address, identity).await?;
    let stream = if server.secure {
        tls::connect(socket, server, roots()).await.map_err(io::Error::other)?
    } else {
        Stream::Plain(socket)
    };
    if server.transport == Transport::Tcp {
        return without_request(Box::new(TcpLink::new(stream, framing, max_packet)));
    }
    let (authority, target) = (request.authority(server, address.port()), request.target(server));
    let (response, upgraded) = upgrade::request(stream, &authority, &target, request).await.unzip();
    let Some(parts) = upgraded.flatten() else {
        return Ok(UpstreamConnection { link: None, response });
    };
    let link = WsLink::new(parts.io.into_inner(), &parts.read_buf, Role::Client, max_packet).await;
    Ok(UpstreamConnection { link: Some(Box::new(link)), response })
}
