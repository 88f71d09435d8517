//! One end of a conversation, client's or server's, that looks the same on every transport.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use socket2::{Domain, Socket, Type};

use super::tungstenite::client::IntoClientRequest;
use super::tungstenite::handshake::HandshakeError;
use super::tungstenite::http::HeaderMap;
use super::tungstenite::{self, Error, Message, WebSocket};
use super::{Answer, PATIENCE};

pub struct Peer {
    wire: Wire,
    /// The other end's address.
    pub remote: SocketAddr,
    /// What the other end sent in a WebSocket handshake.
    pub headers: HeaderMap,
    /// What a WebSocket client asked for, on the server's side.
    pub target: String,
}

pub(super) enum Wire {
    Udp(UdpSocket),
    /// A server's socket, and the datagrams that one client has sent to it.
    SharedUdp(Arc<UdpSocket>, Receiver<Vec<u8>>),
    /// Packets are framed as `u32be`. For any other framing, use [`Peer::stream`].
    Tcp(TcpStream),
    Ws(Box<WebSocket<TcpStream>>),
}

impl Peer {
    /// A client of a `ws://`, `udp://` or `tcp://` URL.
    #[track_caller]
    pub fn connect(url: &str) -> Self {
        Dial::to(url).connect()
    }

    pub(super) fn new(wire: Wire, remote: SocketAddr) -> Self {
        Self { wire, remote, headers: HeaderMap::new(), target: String::new() }
    }

    #[track_caller]
    pub fn send(&mut self, packet: impl AsRef<[u8]>) {
        self.try_send(packet.as_ref()).expect("the packet is sent");
    }

    pub fn try_send(&mut self, packet: &[u8]) -> io::Result<()> {
        match &mut self.wire {
            Wire::Udp(socket) => socket.send(packet).map(drop),
            Wire::SharedUdp(socket, _) => socket.send_to(packet, self.remote).map(drop),
            Wire::Tcp(stream) => {
                stream.write_all(&[&(packet.len() as u32).to_be_bytes(), packet].concat())
            }
            Wire::Ws(socket) => socket.send(packet.into()).map_err(io::Error::other),
        }
    }

    #[track_caller]
    pub fn receive(&mut self) -> Vec<u8> {
        self.try_receive().expect("a packet comes")
    }

    pub fn try_receive(&mut self) -> io::Result<Vec<u8>> {
        match &mut self.wire {
            Wire::Udp(socket) => {
                let mut buffer = [0; 1 << 16];
                socket.recv(&mut buffer).map(|length| buffer[..length].to_vec())
            }
            Wire::SharedUdp(_, inbox) => inbox.recv_timeout(PATIENCE).map_err(io::Error::other),
            Wire::Tcp(stream) => {
                let mut length = [0; 4];
                stream.read_exact(&mut length)?;
                let mut packet = vec![0; u32::from_be_bytes(length) as usize];
                stream.read_exact(&mut packet).map(|()| packet)
            }
            Wire::Ws(socket) => match next_message(socket).map_err(io::Error::other)? {
                Message::Close(frame) => Err(io::Error::other(format!("closed: {frame:?}"))),
                message => Ok(message.into_data().into()),
            },
        }
    }

    /// The next packet is this one.
    #[track_caller]
    pub fn expect(&mut self, packet: impl AsRef<[u8]>) {
        let (found, wanted) = (self.receive(), packet.as_ref());
        let show = |it: &[u8]| format!("{} bytes: {:.80}", it.len(), it.escape_ascii().to_string());
        assert!(found == wanted, "wanted {}\n   got {}", show(wanted), show(&found));
    }

    /// Sends a packet, and the next to arrive is the same.
    #[track_caller]
    pub fn echo(&mut self, packet: impl AsRef<[u8]>) {
        self.send(&packet);
        self.expect(&packet);
    }

    /// The next thing on a WebSocket is its close frame. Gives the code and the reason.
    #[track_caller]
    pub fn close_frame(&mut self) -> (u16, String) {
        match next_message(self.websocket()) {
            Ok(Message::Close(Some(frame))) => (frame.code.into(), frame.reason.to_string()),
            other => panic!("wanted a close frame, got {other:?}"),
        }
    }

    /// The next thing is the end: with `code` on a WebSocket, and bare on TCP. UDP has none.
    #[track_caller]
    pub fn expect_end(&mut self, code: u16) {
        match &mut self.wire {
            Wire::Ws(_) => assert_eq!(self.close_frame().0, code),
            Wire::Tcp(stream) => {
                let read = stream.read(&mut [0]).map_err(|error| error.kind());
                assert!(matches!(read, Ok(0) | Err(ErrorKind::ConnectionReset)), "{read:?}");
            }
            Wire::Udp(_) | Wire::SharedUdp(..) => {}
        }
    }

    /// No byte has reached this client that it has not read.
    #[track_caller]
    pub fn expect_nothing(&mut self) {
        let socket = match &self.wire {
            Wire::Udp(socket) => socket2::SockRef::from(socket),
            Wire::SharedUdp(_, inbox) => return assert_eq!(inbox.try_recv().ok(), None),
            Wire::Tcp(stream) => stream.into(),
            Wire::Ws(socket) => socket.get_ref().into(),
        };
        let read =
            socket.recv_with_flags(&mut [std::mem::MaybeUninit::uninit()], libc::MSG_DONTWAIT);
        assert_eq!(read.map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
    }

    pub fn local(&self) -> SocketAddr {
        let address = match &self.wire {
            Wire::Udp(socket) => socket.local_addr(),
            Wire::SharedUdp(socket, _) => socket.local_addr(),
            Wire::Tcp(stream) => stream.local_addr(),
            Wire::Ws(socket) => socket.get_ref().local_addr(),
        };
        address.unwrap()
    }

    pub fn websocket(&mut self) -> &mut WebSocket<TcpStream> {
        let Wire::Ws(socket) = &mut self.wire else { panic!("this peer is no WebSocket") };
        socket
    }

    /// The connection under a TCP or WebSocket peer, for literal bytes.
    pub fn stream(&mut self) -> &mut TcpStream {
        match &mut self.wire {
            Wire::Tcp(stream) => stream,
            Wire::Ws(socket) => socket.get_mut(),
            Wire::Udp(_) | Wire::SharedUdp(..) => panic!("UDP has no stream"),
        }
    }
}

/// Answers pings on the way.
fn next_message(socket: &mut WebSocket<TcpStream>) -> Result<Message, Error> {
    let deadline = std::time::Instant::now() + PATIENCE;
    loop {
        match socket.read()? {
            Message::Ping(_) | Message::Pong(_) if std::time::Instant::now() < deadline => {}
            Message::Ping(_) | Message::Pong(_) => {
                return Err(Error::Io(ErrorKind::TimedOut.into()));
            }
            message => return Ok(message),
        }
    }
}

/// A client that has yet to connect.
pub struct Dial {
    url: String,
    source: Option<SocketAddr>,
    headers: Vec<(&'static str, String)>,
    preamble: Vec<u8>,
}

impl Dial {
    pub fn to(url: &str) -> Self {
        Self { url: url.into(), source: None, headers: Vec::new(), preamble: Vec::new() }
    }

    /// From another address of 127.0.0.0/8, on any port.
    pub fn from(self, ip: impl Into<IpAddr>) -> Self {
        self.from_port(ip, 0)
    }

    #[allow(clippy::wrong_self_convention, reason = "it is no conversion")]
    pub fn from_port(self, ip: impl Into<IpAddr>, port: u16) -> Self {
        Self { source: Some((ip.into(), port).into()), ..self }
    }

    /// Sends these bytes before anything else.
    pub fn preamble(self, bytes: impl AsRef<[u8]>) -> Self {
        Self { preamble: bytes.as_ref().into(), ..self }
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    #[track_caller]
    pub fn connect(self) -> Peer {
        self.attempt().expect("the client is let in")
    }

    /// Only a WebSocket client can be told that it is refused.
    pub fn attempt(self) -> Result<Peer, Answer> {
        let (scheme, remote) = (self.url.split(':').next().unwrap(), address_of(&self.url));
        let kind = if scheme == "udp" { Type::DGRAM } else { Type::STREAM };
        let socket = Socket::new(Domain::for_address(remote), kind, None).unwrap();
        self.source.iter().for_each(|&source| socket.bind(&source.into()).unwrap());
        tune(&socket);
        socket.connect(&remote.into()).unwrap();
        if !self.preamble.is_empty() {
            socket.send(&self.preamble).unwrap();
        }
        match scheme {
            "udp" => Ok(Peer::new(Wire::Udp(socket.into()), remote)),
            "tcp" => Ok(Peer::new(Wire::Tcp(socket.into()), remote)),
            _ => self.upgrade(socket.into(), remote),
        }
    }

    fn upgrade(self, stream: TcpStream, remote: SocketAddr) -> Result<Peer, Answer> {
        let mut request = self.url.into_client_request().unwrap();
        for (name, value) in self.headers {
            request.headers_mut().append(name, value.parse().unwrap());
        }
        let mut rest = stream.try_clone().unwrap();
        match tungstenite::client(request, stream) {
            Ok((socket, response)) => Ok(Peer {
                headers: response.headers().clone(),
                ..Peer::new(Wire::Ws(Box::new(socket)), remote)
            }),
            Err(HandshakeError::Failure(Error::Http(response))) => {
                let (head, body) = response.into_parts();
                let mut body = String::from_utf8(body.unwrap_or_default()).unwrap();
                rest.read_to_string(&mut body).unwrap();
                let line = |(name, value): (_, &tungstenite::http::HeaderValue)| {
                    format!("{name}: {}\r\n", value.to_str().unwrap())
                };
                let lines = head.headers.iter().map(line).collect();
                Err(Answer { status: head.status.as_u16(), head: lines, body })
            }
            Err(error) => panic!("the handshake broke: {error}"),
        }
    }
}

/// The status that a WebSocket client is refused with, and the reason that the body opens with.
#[track_caller]
pub fn refusal(dial: Dial) -> String {
    let Err(answer) = dial.attempt() else { panic!("the client was let in") };
    format!("{} {}", answer.status, answer.body.split(':').next().unwrap())
}

pub(super) fn address_of(url: &str) -> SocketAddr {
    url.split(['/', '?']).nth(2).and_then(|it| it.parse().ok()).expect("an address in the URL")
}

pub(super) fn tune(socket: &Socket) {
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    match socket.r#type().unwrap() {
        Type::STREAM => socket.set_tcp_nodelay(true).unwrap(),
        _ => socket.set_recv_buffer_size(4 << 20).unwrap(),
    }
}
