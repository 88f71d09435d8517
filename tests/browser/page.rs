//! A client of `docs/reference/wire-format.md`, written from that page.

use std::net::SocketAddr;

use crate::support::*;

pub const UDP: u8 = 0;
pub const TCP: u8 = 1;

#[derive(Debug, PartialEq)]
pub enum Heard {
    Data(u16, Vec<u8>),
    Opened { socket: u16, is_stream: bool },
    Close(u16, String),
    Credit(u16, u32),
    Hello { resumed: bool, resume_timeout: u32 },
    Bye(String),
    Ping,
    Error(u16, String),
    Ban(serde_json::Value),
    Offer(serde_json::Value),
    Room(serde_json::Value),
    Accept(u16, Vec<u8>),
    Sdp(u16, serde_json::Value),
}

pub struct Page(pub Peer);

impl Page {
    /// `query` is empty, or starts with `&`.
    pub fn dial(proxy: &Proxy, query: &str) -> Dial {
        Dial::to(&format!("{}/?tollbridge=1{query}", proxy.url()))
    }

    pub fn connect(proxy: &Proxy, query: &str) -> Self {
        Self(Self::dial(proxy, query).connect())
    }

    /// On a route that admits a page as it connects.
    pub fn admitted(proxy: &Proxy, query: &str) -> Self {
        let mut page = Self::connect(proxy, query);
        assert!(matches!(page.hear(), Heard::Hello { resumed: false, .. }));
        page
    }

    /// A connection of version 2, which has said nothing yet.
    pub fn unintroduced(proxy: &Proxy, path: &str) -> Self {
        Self(Dial::to(&format!("ws://{}{path}?tollbridge=2", proxy.address())).connect())
    }

    /// A connection of version 2, with no resume key.
    pub fn introduced(proxy: &Proxy) -> Self {
        let mut page = Self::unintroduced(proxy, "/");
        page.hello(1, "");
        page
    }

    pub fn hello(&mut self, serial: u32, key: &str) {
        self.frame(5, 0, &[&serial.to_be_bytes(), key.as_bytes()].concat());
    }

    /// Waits until the proxy has read all that was sent before.
    #[track_caller]
    pub fn ping(&mut self) {
        self.frame(7, 0, b"");
        assert_eq!(self.hear(), Heard::Ping);
    }

    pub fn frame(&mut self, kind: u8, socket: u16, body: &[u8]) {
        self.0.send([&[kind][..], &socket.to_be_bytes(), body].concat());
    }

    pub fn open(&mut self, socket: u16, protocol: u8, lane: u8, host: &str, port: u16) {
        self.frame(
            1,
            socket,
            &[&[protocol, lane][..], &port.to_be_bytes(), host.as_bytes()].concat(),
        );
    }

    #[track_caller]
    pub fn open_to(&mut self, socket: u16, protocol: u8, lane: u8, server: SocketAddr) {
        self.open(socket, protocol, lane, &server.ip().to_string(), server.port());
        assert_eq!(self.hear(), Heard::Opened { socket, is_stream: protocol == TCP });
    }

    pub fn send(&mut self, socket: u16, data: impl AsRef<[u8]>) {
        self.frame(0, socket, data.as_ref());
    }

    #[track_caller]
    pub fn expect(&mut self, socket: u16, data: impl AsRef<[u8]>) {
        assert_eq!(self.hear(), Heard::Data(socket, data.as_ref().into()));
    }

    #[track_caller]
    pub fn echo(&mut self, socket: u16, data: impl AsRef<[u8]>) {
        self.send(socket, &data);
        self.expect(socket, data);
    }

    /// Of a reason, gives the label alone.
    pub fn hear(&mut self) -> Heard {
        let frame = self.0.receive();
        let (socket, body) = (u16::from_be_bytes([frame[1], frame[2]]), &frame[3..]);
        let label = || str::from_utf8(body).unwrap().split_once(": ").unwrap().0.to_owned();
        let number = |bytes: &[u8]| u32::from_be_bytes(bytes.try_into().unwrap());
        match frame[0] {
            0 => Heard::Data(socket, body.into()),
            2 => Heard::Opened { socket, is_stream: body == [1] },
            3 => Heard::Close(socket, label()),
            4 => Heard::Credit(socket, number(body)),
            5 => Heard::Hello { resumed: body[0] == 1, resume_timeout: number(&body[1..]) },
            6 => Heard::Bye(label()),
            7 => Heard::Ping,
            8 => Heard::Error(socket, label()),
            9 => Heard::Ban(serde_json::from_slice(body).unwrap()),
            10 => Heard::Offer(serde_json::from_slice(body).unwrap()),
            15 => Heard::Room(serde_json::from_slice(body).unwrap()),
            18 => Heard::Accept(socket, body.into()),
            19 => Heard::Sdp(socket, serde_json::from_slice(body).unwrap()),
            other => panic!("a frame of type {other}"),
        }
    }
}

/// A `path` route to any port of 127.0.0.1, whose TCP is raw.
pub fn path_route(more: &str) -> String {
    let allow = "allow: [udp://127.0.0.1:1-65535, tcp://127.0.0.1:1-65535]";
    Proxy::config("ws://:0", "path", &format!("{allow}\nframing: raw\n{more}"))
}

pub const SECRET: &str = "0123456789abcdef0123456789abcdef";

/// A query with a single-use ticket.
pub fn ticket(proxy: &Proxy) -> String {
    let mut command = tollbridge(&proxy.folder, &["ticket", "--single-use"]);
    let made = finish(command.env("TOLLBRIDGE_TICKET_SECRET", SECRET));
    assert_eq!(made.code, 0, "{}", made.stderr);
    format!("&ticket={}", made.stdout.trim())
}
