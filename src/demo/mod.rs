//! The arena game behind `tollbridge demo`: a UDP server, its bots, a filter and a page to play on.
//!
//! Like many real servers, it has no WebSocket support and trusts whatever clients send.

mod bots;
pub mod protocol;
mod server;
mod world;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::thread;

use crate::model::Page;

/// The Lua filter that runs in front of the server.
pub(crate) const FILTER: &str = include_str!("filter.lua");
/// Applies the packet loss that a player chooses.
pub(crate) const NETWORK: &str = include_str!("network.lua");
pub(crate) const SCHEMA: &str = include_str!("../../config/schemas/arena.yaml");

macro_rules! page {
    ($path:literal, $file:literal, $type:literal) => {
        Page {
            path: $path,
            content_type: concat!($type, "; charset=utf-8"),
            body: include_str!(concat!("../../web/demo/", $file)),
        }
    };
}

/// The page, and every file that it loads.
pub(crate) const PAGES: &[Page] = &[
    page!("/", "index.html", "text/html"),
    page!("/stage.css", "stage.css", "text/css"),
    page!("/style.css", "style.css", "text/css"),
    page!("/arena.js", "arena.js", "text/javascript"),
    page!("/chat.js", "chat.js", "text/javascript"),
    page!("/connection.js", "connection.js", "text/javascript"),
    page!("/controls.js", "controls.js", "text/javascript"),
    page!("/dom.js", "dom.js", "text/javascript"),
    page!("/filter.js", "filter.js", "text/javascript"),
    page!("/hud.js", "hud.js", "text/javascript"),
    page!("/main.js", "main.js", "text/javascript"),
    page!("/menu.js", "menu.js", "text/javascript"),
    page!("/meters.js", "meters.js", "text/javascript"),
    page!("/network.js", "network.js", "text/javascript"),
    page!("/protocol.js", "protocol.js", "text/javascript"),
    page!("/sprites.js", "sprites.js", "text/javascript"),
    page!("/status.js", "status.js", "text/javascript"),
    page!("/touch.js", "touch.js", "text/javascript"),
    Page { path: "/filter.lua", content_type: "text/plain; charset=utf-8", body: FILTER },
];

/// Starts the server on a free loopback port. It runs until the process exits.
pub(crate) fn start_server() -> io::Result<SocketAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = socket.local_addr()?;
    thread::Builder::new().name("demo-server".into()).spawn(move || server::run(&socket))?;
    Ok(address)
}

/// Starts the bots, which play at `address` until the process exits.
pub(crate) fn start_bots(address: SocketAddr) -> io::Result<()> {
    for profile in bots::PROFILES {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.connect(address)?;
        socket.set_read_timeout(Some(bots::REJOIN_TIMEOUT))?;
        thread::Builder::new()
            .name("demo-bot".into())
            .spawn(move || bots::run(&socket, profile))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::protocol::{Input, MAX_DATAGRAM, Message};
    use super::*;

    #[test]
    fn a_udp_client_plays_among_the_bots_and_is_believed() {
        let timeout = Duration::from_secs(30);
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let server = start_server().unwrap();
        start_bots(server).unwrap();
        socket.connect(server).unwrap();
        socket.set_read_timeout(Some(timeout)).unwrap();
        let send = |message: Message| socket.send(&message.encode(0)).unwrap();
        send(Message::Join { name: "Ada".into() });
        send(Message::Ping { token: 7 });
        send(Message::Say { text: "hello".into() });

        let (mut ponged, mut heard, mut believed, mut bots_score) = (false, false, false, false);
        let (started, mut buffer) = (Instant::now(), [0; MAX_DATAGRAM]);
        while !(ponged && heard && believed && bots_score) {
            assert!(started.elapsed() < timeout, "{ponged} {heard} {believed} {bots_score}");
            let len = socket.recv(&mut buffer).unwrap();
            match Message::decode(&buffer[..len]).unwrap() {
                Message::Pong { token } => ponged = token == 7,
                Message::Chat { name, text, .. } => heard |= name == "Ada" && text == "hello",
                Message::Snapshot(seen) => {
                    believed |= seen.ships.iter().any(|s| s.id == seen.you && s.speed == 200);
                    bots_score |= seen.ships.len() == bots::PROFILES.len() + 1
                        && seen.ships.iter().any(|s| s.id != seen.you && s.score > 0);
                    send(Message::Input(Input { speed: 200, ..Input::default() }));
                }
                Message::Probe { .. } | Message::Round(_) => {}
                other => panic!("the server sent {other:?}"),
            }
        }
    }
}
