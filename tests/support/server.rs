//! A game server's stand-in: it echoes and records, or hands each client over to the test.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

use socket2::{Domain, SockRef, Socket, Type};

use super::peer::{Peer, Wire, tune};
use super::tungstenite::handshake::server::{Request, Response};
use super::{PATIENCE, Transport, tungstenite};

pub struct Server {
    pub transport: Transport,
    pub address: SocketAddr,
    pub url: String,
    socket: Socket,
    clients: Mutex<Receiver<Peer>>,
    shared: Arc<Shared>,
}

struct Shared {
    echoes: bool,
    clients: Sender<Peer>,
    heard: Mutex<Vec<(SocketAddr, Vec<u8>)>>,
    stopped: AtomicBool,
}

impl Server {
    /// Sends every packet back, and records it.
    pub fn echo(transport: Transport) -> Self {
        Self::echo_at(transport, (Ipv4Addr::LOCALHOST, 0))
    }

    pub fn echo_at(transport: Transport, address: impl Into<SocketAddr>) -> Self {
        Self::start(transport, address.into(), true)
    }

    /// Says nothing by itself. The test speaks for it, through [`accept`](Self::accept).
    pub fn manual(transport: Transport) -> Self {
        Self::manual_at(transport, (Ipv4Addr::LOCALHOST, 0))
    }

    pub fn manual_at(transport: Transport, address: impl Into<SocketAddr>) -> Self {
        Self::start(transport, address.into(), false)
    }

    /// A manual server's next client. On UDP, that is the next new sender.
    #[track_caller]
    pub fn accept(&self) -> Peer {
        self.clients.lock().unwrap().recv_timeout(PATIENCE).expect("a client reaches the server")
    }

    /// Whether a client waits to be accepted.
    pub fn was_contacted(&self) -> bool {
        self.clients.lock().unwrap().try_recv().is_ok()
    }

    /// The packets that an echoing server has had, each with its sender.
    pub fn heard(&self) -> Vec<(SocketAddr, Vec<u8>)> {
        self.shared.heard.lock().unwrap().clone()
    }

    /// The same as text, without the senders.
    pub fn transcript(&self) -> Vec<String> {
        self.heard().iter().map(|(_, packet)| String::from_utf8_lossy(packet).into()).collect()
    }

    fn start(transport: Transport, address: SocketAddr, echoes: bool) -> Self {
        let kind = if transport == Transport::Udp { Type::DGRAM } else { Type::STREAM };
        let socket = Socket::new(Domain::for_address(address), kind, None).unwrap();
        socket.set_reuse_address(kind == Type::STREAM).unwrap();
        socket.bind(&address.into()).unwrap();
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        let (sender, clients) = mpsc::channel();
        let (heard, stopped) = Default::default();
        let shared = Arc::new(Shared { echoes, clients: sender, heard, stopped });

        let (server, copy) = (shared.clone(), socket.try_clone().unwrap());
        if transport == Transport::Udp {
            tune(&socket);
            thread::spawn(move || server.serve_datagrams(Arc::new(copy.into())));
        } else {
            socket.listen(1024).unwrap();
            thread::spawn(move || server.serve_streams(transport, copy.into()));
        }
        let url = format!("{transport}://{address}");
        Self { transport, address, url, socket, clients: Mutex::new(clients), shared }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Relaxed);
        // This wakes the thread, even on UDP, where it also reports an error.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Shared {
    fn serve_datagrams(&self, socket: Arc<UdpSocket>) {
        let (mut buffer, mut inboxes) = (vec![0; 1 << 16], HashMap::new());
        while !self.stopped.load(Relaxed) {
            let Ok((length, client)) = socket.recv_from(&mut buffer) else { continue };
            let packet = buffer[..length].to_vec();
            if self.echoes {
                self.heard.lock().unwrap().push((client, packet));
                let _ = socket.send_to(&buffer[..length], client);
                continue;
            }
            let inbox = inboxes.entry(client).or_insert_with(|| {
                let (inbox, packets) = mpsc::channel();
                let _ =
                    self.clients.send(Peer::new(Wire::SharedUdp(socket.clone(), packets), client));
                inbox
            });
            let _ = inbox.send(packet);
        }
    }

    fn serve_streams(self: Arc<Self>, transport: Transport, listener: TcpListener) {
        while let Ok((stream, client)) = listener.accept() {
            tune(&SockRef::from(&stream));
            let server = self.clone();
            thread::spawn(move || match transport {
                Transport::Ws => {
                    upgrade(stream, client).into_iter().for_each(|it| server.serve(it))
                }
                _ => server.serve(Peer::new(Wire::Tcp(stream), client)),
            });
        }
    }

    fn serve(&self, mut client: Peer) {
        if !self.echoes {
            return drop(self.clients.send(client));
        }
        while let Ok(packet) = client.try_receive() {
            self.heard.lock().unwrap().push((client.remote, packet.clone()));
            let _ = client.try_send(&packet);
        }
    }
}

/// Chooses the last subprotocol on offer, which is not the one that the proxy would.
fn upgrade(stream: TcpStream, client: SocketAddr) -> Option<Peer> {
    let mut asked = Request::default();
    #[allow(clippy::result_large_err, reason = "tungstenite sets the signature")]
    let answer = |request: &Request, mut response: Response| {
        asked = request.clone();
        if let Some(offer) = request.headers().get("Sec-WebSocket-Protocol") {
            let last = offer.to_str().unwrap().rsplit(',').next().unwrap().trim();
            response.headers_mut().insert("Sec-WebSocket-Protocol", last.parse().unwrap());
        }
        Ok(response)
    };
    let socket = tungstenite::accept_hdr(stream, answer).ok()?;
    let mut peer = Peer::new(Wire::Ws(Box::new(socket)), client);
    (peer.target, peer.headers) = (asked.uri().to_string(), asked.headers().clone());
    Some(peer)
}
