//! Clients and servers that speak TLS.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, LazyLock};
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};
use rustls::{StreamOwned, SupportedProtocolVersion};
use tollbridge::config::Tls;

use crate::support::tungstenite::{self, WebSocket};
use crate::support::*;

pub type ClientStream = StreamOwned<ClientConnection, TcpStream>;
pub type ServerStream = StreamOwned<ServerConnection, TcpStream>;

pub static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| Authority::named("ours"));
/// For 127.0.0.1.
pub static LOCAL: LazyLock<Issued> = LazyLock::new(|| AUTHORITY.issue("127.0.0.1"));

/// The config of one route, with as much of `tls` as its ends need.
pub fn config(listen: &str, upstream: &str, more: &str) -> String {
    let is_secure = |url: &str| url.starts_with("wss") || url.starts_with("tls");
    let shown = if is_secure(listen) { "cert: cert.pem, key: key.pem, " } else { "" };
    let trusted = if is_secure(upstream) { "ca: ca.pem" } else { "" };
    let has_tls = [listen, upstream].iter().any(|url| url.starts_with("tls"));
    let framing = if has_tls && !more.contains("framing") { "framing: u32be\n" } else { "" };
    Proxy::config(listen, upstream, &format!("tls: {{{shown}{trusted}}}\n{framing}{more}"))
}

pub fn run(config: &str) -> Proxy {
    let (cert, key, ca) = (LOCAL.cert_pem(), LOCAL.key_pem(), AUTHORITY.pem());
    Proxy::run(config, &[("cert.pem", &cert), ("key.pem", &key), ("ca.pem", &ca)])
}

pub fn route(listen: &str, upstream: &str, more: &str) -> Proxy {
    run(&config(listen, upstream, more))
}

pub fn handshake(address: SocketAddr, name: &str) -> io::Result<ClientStream> {
    handshake_in(&rustls::version::TLS13, address, name)
}

pub fn handshake_in(
    version: &'static SupportedProtocolVersion,
    address: SocketAddr,
    name: &str,
) -> io::Result<ClientStream> {
    let (mut connection, mut socket) =
        (connection(version, name), tuned(TcpStream::connect(address)?));
    connection.complete_io(&mut socket)?;
    Ok(StreamOwned::new(connection, socket))
}

/// One that has sent nothing yet.
pub fn connection(version: &'static SupportedProtocolVersion, name: &str) -> ClientConnection {
    let mut roots = RootCertStore::empty();
    roots.add(AUTHORITY.der().into()).unwrap();
    let builder = ClientConfig::builder_with_provider(Tls::crypto());
    let builder = builder.with_protocol_versions(&[version]).unwrap();
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let name = name.to_owned().try_into().unwrap();
    ClientConnection::new(config.into(), name).unwrap()
}

/// The certificate that the other end has shown.
pub fn shown(stream: &ClientStream) -> Vec<u8> {
    stream.conn.peer_certificates().unwrap()[0].to_vec()
}

/// A client of any scheme. On `tcp` and `tls`, packets are framed as `u32be`.
pub enum Client {
    Plain(Peer),
    Tls(Box<ClientStream>),
    Wss(Box<WebSocket<ClientStream>>),
}

impl Client {
    #[track_caller]
    pub fn connect(url: &str) -> Self {
        let stream = || handshake(url.split('/').nth(2).unwrap().parse().unwrap(), "127.0.0.1");
        match &url[..3] {
            "tls" => Self::Tls(stream().unwrap().into()),
            "wss" => Self::Wss(tungstenite::client(url, stream().unwrap()).unwrap().0.into()),
            _ => Self::Plain(Peer::connect(url)),
        }
    }

    pub fn stream(&mut self) -> &mut ClientStream {
        match self {
            Self::Plain(_) => panic!("this client is not secure"),
            Self::Tls(stream) => stream,
            Self::Wss(socket) => socket.get_mut(),
        }
    }

    /// In one write, and so in as few records as will hold them.
    pub fn send_all(&mut self, packets: &[Vec<u8>]) {
        match self {
            Self::Plain(peer) => packets.iter().for_each(|packet| peer.send(packet)),
            Self::Tls(stream) => {
                let frame = |it: &Vec<u8>| [&(it.len() as u32).to_be_bytes()[..], it].concat();
                stream.write_all(&packets.iter().flat_map(frame).collect::<Vec<_>>()).unwrap();
                stream.flush().unwrap();
            }
            Self::Wss(socket) => {
                packets.iter().for_each(|packet| socket.write(packet.clone().into()).unwrap());
                socket.flush().unwrap();
            }
        }
    }

    pub fn receive(&mut self) -> Vec<u8> {
        match self {
            Self::Plain(peer) => peer.receive(),
            Self::Tls(stream) => {
                let mut length = [0; 4];
                stream.read_exact(&mut length).unwrap();
                let mut packet = vec![0; u32::from_be_bytes(length) as usize];
                stream.read_exact(&mut packet).unwrap();
                packet
            }
            Self::Wss(socket) => loop {
                if let tungstenite::Message::Binary(packet) = socket.read().unwrap() {
                    return packet.into();
                }
            },
        }
    }

    #[track_caller]
    pub fn echo_all(&mut self, packets: &[Vec<u8>]) {
        self.send_all(packets);
        packets.iter().for_each(|packet| assert!(self.receive() == *packet));
    }

    #[track_caller]
    pub fn echo(&mut self, packet: &str) {
        self.echo_all(&[packet.into()]);
    }
}

/// Tells `story` with each client, until the test's process ends.
pub fn serve(issued: &Issued, story: impl Fn(ServerStream) + Send + Sync + 'static) -> SocketAddr {
    let builder = ServerConfig::builder_with_provider(Tls::crypto());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let key = PrivateKeyDer::Pkcs8(issued.key.clone().into());
    let config = Arc::new(builder.with_single_cert(vec![issued.cert.clone().into()], key).unwrap());
    let (listener, story) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(story));
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten().map(tuned) {
            let mut connection = ServerConnection::new(config.clone()).unwrap();
            let story = story.clone();
            thread::spawn(move || {
                if connection.complete_io(&mut socket).is_ok() {
                    story(StreamOwned::new(connection, socket));
                }
            });
        }
    });
    address
}

/// The URL of a server of any scheme that echoes, and what keeps a plain one running.
pub fn echo_server(scheme: &str) -> (String, Option<Server>) {
    if let Some(&plain) = Transport::ALL.iter().find(|it| it.to_string() == scheme) {
        let server = Server::echo(plain);
        return (server.url.clone(), Some(server));
    }
    let address = serve(&LOCAL, if scheme == "tls" { echo_bytes } else { echo_messages });
    (format!("{scheme}://{address}"), None)
}

pub fn echo_bytes(mut stream: ServerStream) {
    let mut buffer = [0; 1 << 16];
    while let Ok(length @ 1..) = stream.read(&mut buffer)
        && stream.write_all(&buffer[..length]).and_then(|()| stream.flush()).is_ok()
    {}
}

fn echo_messages(stream: ServerStream) {
    let mut socket = tungstenite::accept(stream).unwrap();
    while let Ok(message) = socket.read()
        && (!message.is_binary() || socket.send(message).is_ok())
    {}
}

fn tuned(socket: TcpStream) -> TcpStream {
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}
