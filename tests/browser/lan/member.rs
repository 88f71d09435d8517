//! A member of a room, as `docs/reference/wire-format.md` describes one.

use std::net::{Ipv4Addr, SocketAddrV4};

use serde_json::Value;

use crate::browser::page::{Heard, Page};
use crate::support::*;

pub const PORT: u16 = 7777;
pub const EVERYONE: Ipv4Addr = Ipv4Addr::BROADCAST;
const MEMBERSHIP: u16 = 1;

pub struct Member {
    pub page: Page,
    pub ip: Ipv4Addr,
    /// The latest `ROOM`.
    pub room: Value,
}

pub fn start(more: &str) -> Proxy {
    Proxy::route("ws://:0", "lan", more)
}

/// Says `HELLO` with this serial number and resume key, and asks to join.
pub fn knock(proxy: &Proxy, secret: &str, earlier: Ipv4Addr, (serial, key): (u32, &str)) -> Page {
    let mut page = Page::unintroduced(proxy, "/");
    page.hello(serial, key);
    page.frame(14, MEMBERSHIP, &[&earlier.octets(), secret.as_bytes()].concat());
    page
}

pub fn ends(own: u16, other: SocketAddrV4) -> Vec<u8> {
    [&own.to_be_bytes()[..], &other.ip().octets(), &other.port().to_be_bytes()].concat()
}

impl Member {
    /// It has bound [`PORT`] for UDP, and listens on it for TCP.
    pub fn join(proxy: &Proxy, secret: &str) -> Self {
        Self::admitted(knock(proxy, secret, Ipv4Addr::UNSPECIFIED, (1, "")))
    }

    #[track_caller]
    pub fn admitted(mut page: Page) -> Self {
        assert!(matches!(page.hear(), Heard::Hello { .. }));
        assert_eq!(page.hear(), Heard::Opened { socket: MEMBERSHIP, is_stream: false });
        let Heard::Room(room) = page.hear() else { panic!("`ROOM` does not follow `OPENED`") };
        let ip = room["address"].as_str().unwrap().parse().unwrap();
        let mut member = Self { page, ip, room };
        let [high, low] = PORT.to_be_bytes();
        member.page.frame(16, 0, &[0, high, low, 1, high, low]);
        member.sync();
        member
    }

    pub fn at(&self, port: u16) -> SocketAddrV4 {
        SocketAddrV4::new(self.ip, port)
    }

    /// The address in this member's room with this last byte.
    pub fn neighbour(&self, host: u8, port: u16) -> SocketAddrV4 {
        SocketAddrV4::new((self.ip.to_bits() & !0xff | u32::from(host)).into(), port)
    }

    /// The next frame but for `ROOM`.
    pub fn hear(&mut self) -> Heard {
        loop {
            match self.page.hear() {
                Heard::Room(room) => self.room = room,
                other => return other,
            }
        }
    }

    /// Waits until the proxy has read all that was sent, and checks that nothing has come meanwhile.
    #[track_caller]
    pub fn sync(&mut self) {
        self.page.frame(7, 0, b"");
        assert_eq!(self.hear(), Heard::Ping);
    }

    pub fn await_members(&mut self, count: usize) {
        eventually("the members are as expected", || {
            self.sync();
            self.room["members"].as_array().unwrap().len() == count
        });
    }

    pub fn send(&mut self, from: u16, to: SocketAddrV4, data: impl AsRef<[u8]>) {
        self.page.send(MEMBERSHIP, [&ends(from, to), data.as_ref()].concat());
    }

    #[track_caller]
    pub fn expect(&mut self, port: u16, from: SocketAddrV4, data: impl AsRef<[u8]>) {
        assert_eq!(
            self.hear(),
            Heard::Data(MEMBERSHIP, [&ends(port, from), data.as_ref()].concat())
        );
    }

    pub fn connect(&mut self, socket: u16, from: u16, to: SocketAddrV4) -> Heard {
        self.page.frame(17, socket, &ends(from, to));
        self.hear()
    }

    /// Opens a TCP connection to `host`, and gives the number of its socket there.
    #[track_caller]
    pub fn connect_to(&mut self, socket: u16, host: &mut Self) -> u16 {
        let opened = self.connect(socket, 50_000, host.at(PORT));
        assert_eq!(opened, Heard::Opened { socket, is_stream: true });
        let Heard::Accept(far, body) = host.hear() else { panic!("no `ACCEPT` came") };
        assert_eq!(body, ends(PORT, self.at(50_000)));
        far
    }
}
