//! A client of `docs/reference/webtransport.md`, written from that page.

use std::net::SocketAddr;
use std::sync::LazyLock;

use tokio::io::AsyncReadExt;
use tokio::runtime::{Builder, Handle};
use wtransport::endpoint::ConnectOptions;
use wtransport::error::{ConnectingError, ConnectionError};
use wtransport::tls::Sha256Digest;
use wtransport::{ClientConfig, Connection, Endpoint, RecvStream, SendStream};

use crate::support::*;

/// Keeps connections alive between a test's calls.
static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

#[track_caller]
pub fn wait<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, work).await }).expect("waited in vain")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Datagram,
    Single,
    Ordered,
}

pub struct Wt {
    pub session: Connection,
    pub ordered: Option<(SendStream, RecvStream)>,
}

/// Of the first WebTransport listener.
pub fn address(proxy: &Proxy) -> SocketAddr {
    let urls = proxy.logged("listening").into_iter().map(|line| line["url"].clone());
    let mut ours = urls.filter_map(|url| url.as_str()?.strip_prefix("wt://").map(str::to_owned));
    ours.next().unwrap().split('/').next().unwrap().parse().unwrap()
}

/// Trusts the certificate that the proxy has made, as a page would.
pub fn config(proxy: &Proxy) -> ClientConfig {
    proxy.await_log("made a WebTransport certificate");
    let made = proxy.logged("made a WebTransport certificate").pop().unwrap();
    let hash = data_encoding::HEXLOWER.decode(made["sha256"].as_str().unwrap().as_bytes());
    trusting(Sha256Digest::new(hash.unwrap().try_into().unwrap()))
}

pub fn trusting(hash: Sha256Digest) -> ClientConfig {
    let builder = ClientConfig::builder().with_bind_address(([127, 0, 0, 1], 0).into());
    builder.with_server_certificate_hashes([hash]).build()
}

impl Wt {
    #[track_caller]
    pub fn connect(proxy: &Proxy, target: &str) -> Self {
        let mut client = Self::attempt(proxy, target, &[]).unwrap();
        client.open_ordered();
        client
    }

    pub fn attempt(
        proxy: &Proxy,
        target: &str,
        headers: &[(&str, &str)],
    ) -> Result<Self, ConnectingError> {
        let request = ConnectOptions::builder(format!("https://{}{target}", address(proxy)));
        let request = headers.iter().fold(request, |it, (name, value)| it.add_header(name, value));
        Self::with(config(proxy), request.build())
    }

    pub fn with(config: ClientConfig, request: ConnectOptions) -> Result<Self, ConnectingError> {
        let session = wait(async { Endpoint::client(config).unwrap().connect(request).await })?;
        Ok(Self { session, ordered: None })
    }

    pub fn open_ordered(&mut self) {
        self.ordered = Some(wait(async { self.session.open_bi().await.unwrap().await.unwrap() }));
    }

    pub fn send(&mut self, way: Way, packet: impl AsRef<[u8]>) {
        let packet = packet.as_ref();
        wait(async {
            match way {
                Way::Datagram => self.session.send_datagram(packet).unwrap(),
                Way::Single => {
                    let mut stream = self.session.open_uni().await.unwrap().await.unwrap();
                    stream.write_all(packet).await.unwrap();
                }
                Way::Ordered => {
                    let framed = [&(packet.len() as u32).to_be_bytes(), packet].concat();
                    self.ordered.as_mut().unwrap().0.write_all(&framed).await.unwrap();
                }
            }
        })
    }

    #[track_caller]
    pub fn receive(&mut self) -> (Way, Vec<u8>) {
        let ordered = &mut self.ordered.as_mut().unwrap().1;
        wait(async {
            tokio::select! {
                biased;
                length = ordered.read_u32() => {
                    let mut packet = vec![0; length.unwrap() as usize];
                    ordered.read_exact(&mut packet).await.unwrap();
                    (Way::Ordered, packet)
                }
                packet = unreliable(&self.session) => packet,
            }
        })
    }

    #[track_caller]
    pub fn receive_unreliable(&mut self) -> (Way, Vec<u8>) {
        wait(unreliable(&self.session))
    }

    #[track_caller]
    pub fn echo(&mut self, packet: &str) {
        self.send(Way::Datagram, packet);
        assert_eq!(self.receive_unreliable(), (Way::Datagram, packet.into()));
    }

    pub fn close(&self, code: u32, reason: &str) {
        self.session.close(code.into(), reason.as_bytes());
    }

    /// Waits for the proxy to close the session, and gives its code and reason.
    #[track_caller]
    pub fn closed(&mut self) -> (u64, String) {
        match wait(self.session.accept_bi()) {
            Err(ConnectionError::ApplicationClosed(close)) => {
                (close.code().into(), String::from_utf8_lossy(close.reason()).into())
            }
            other => panic!("not closed with a code: {other:?}"),
        }
    }
}

async fn unreliable(session: &Connection) -> (Way, Vec<u8>) {
    tokio::select! {
        Ok(datagram) = session.receive_datagram() => (Way::Datagram, datagram.to_vec()),
        Ok(mut stream) = session.accept_uni() => {
            let mut packet = Vec::new();
            stream.read_to_end(&mut packet).await.unwrap();
            (Way::Single, packet)
        }
        else => std::future::pending().await,
    }
}
