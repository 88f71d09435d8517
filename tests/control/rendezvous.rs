//! The rendezvous, and visitors that no `host` or `join` would be. `interop` has the real ones.

use std::sync::Arc;

use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, Connection, ConnectionError, Endpoint, RecvStream, SendStream};
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use tollbridge::config::Tls;

use crate::support::*;

const TOKEN: &str = "0123456789abcdef0123456789abcdef";

struct Rendezvous {
    proxy: Proxy,
    authority: Authority,
}

impl Rendezvous {
    fn start() -> Self {
        let authority = Authority::named("ours");
        let issued = authority.issue("localhost");
        let tls = "{cert: cert.pem, key: key.pem}";
        let config = format!("rendezvous: {{listen: 127.0.0.1:0, token: {TOKEN}, tls: {tls}}}");
        let files = [("cert.pem", &*issued.cert_pem()), ("key.pem", &*issued.key_pem())];
        Self { proxy: Proxy::run(&config, &files), authority }
    }

    async fn visit(&self) -> Connection {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(self.authority.der().into()).unwrap();
        let Issued { cert, key } = Authority::named("any").issue("visitor");
        let tls = rustls::ClientConfig::builder_with_provider(Tls::crypto());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let mut tls =
            tls.with_client_auth_cert(vec![cert.into()], PrivateKeyDer::Pkcs8(key.into())).unwrap();
        tls.alpn_protocols = vec![b"tollbridge/1".into()];
        let config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));

        let open = self.proxy.await_log("rendezvous is open");
        let address = open["address"].as_str().unwrap().parse().unwrap();
        let endpoint = Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
        endpoint.connect_with(config, address, "localhost").unwrap().await.unwrap()
    }

    /// The first reply.
    async fn ask(&self, request: &str) -> Value {
        self.stay(request).await.0
    }

    /// The first reply, and the stream that keeps a host registered.
    async fn stay(&self, request: &str) -> (Value, (SendStream, RecvStream)) {
        let (mut send, mut receive) = self.visit().await.open_bi().await.unwrap();
        let mut length = u16::try_from(request.len()).unwrap().to_be_bytes();
        send.write_all(&[&length, request.as_bytes()].concat()).await.unwrap();
        receive.read_exact(&mut length).await.unwrap();
        let mut reply = vec![0; u16::from_be_bytes(length).into()];
        receive.read_exact(&mut reply).await.unwrap();
        (serde_json::from_slice(&reply).unwrap(), (send, receive))
    }
}

fn host(name: &str, transport: &str, map: &str) -> String {
    let game = json!({"name": name, "transport": transport, "players": 0, "tags": {"map": map}});
    json!({"host": {"token": TOKEN, "game": game}}).to_string()
}

#[tokio::test]
async fn a_request_that_cannot_be_read_is_refused_and_counted() {
    let rendezvous = Rendezvous::start();
    let requests = [
        String::new(),
        "list".into(),
        r#""dance""#.into(),
        "[".repeat(65_535),
        host("a/b", "udp", "dm1"),
        host("a", "ws", "dm1"),
        host("a", "udp", &"x".repeat(65)),
        host("a", "udp", "dm1").replace(r#"host":{"#, r#"host_by_invite":{"invite":"short","#),
    ];
    for request in &requests {
        let reply = rendezvous.ask(request).await;
        assert_eq!(reply, json!({"refused": "bad_request"}), "{request:.100}");
    }
    let refused = rendezvous.proxy.metric("rendezvous_refused_total reason=bad_request");
    assert_eq!(refused, requests.len() as u64);

    assert_eq!(rendezvous.ask(r#""list""#).await, "end");
    assert_eq!(rendezvous.ask(&host("a", "udp", "dm1")).await, "hosting");
}

#[tokio::test]
async fn the_operator_lists_the_hosted_games() {
    let rendezvous = Rendezvous::start();
    let (reply, _registered) = rendezvous.stay(&host("arena", "udp", "dm1")).await;
    assert_eq!(reply, "hosting");
    let Rendezvous { proxy, .. } = &rendezvous;
    let listed =
        finish(&mut tollbridge(&proxy.folder, &["games", "--admin", &proxy.admin().to_string()]));
    assert_eq!(
        listed.stdout,
        "NAME   TRANSPORT  PLAYERS  TAGS\narena  udp        0        map=dm1\n"
    );
}

#[tokio::test]
async fn a_visitor_that_never_finishes_its_request_is_let_go() {
    let rendezvous = Rendezvous::start();
    let visitor = rendezvous.visit().await;
    let (mut send, _receive) = visitor.open_bi().await.unwrap();
    send.write_all(b"\0\x06\"li").await.unwrap();
    let end = tokio::time::timeout(PATIENCE, visitor.closed()).await.expect("waited in vain");
    assert!(matches!(end, ConnectionError::ApplicationClosed(_)), "{end}");
}

#[tokio::test]
async fn a_host_that_does_not_ask_to_be_public_is_neither_listed_nor_joined() {
    let rendezvous = Rendezvous::start();
    let (reply, _registered) = rendezvous.stay(&host("party", "udp", "dm1")).await;
    assert_eq!(reply, "hosting");
    assert_eq!(rendezvous.ask(r#""list""#).await, "end");
    let circuit = [1; 8];
    for invite in [None, Some("0123456789abcdef")] {
        let join = json!({"name": "party", "circuit": circuit, "local": [], "invite": invite});
        let reply = rendezvous.ask(&json!({"join": join}).to_string()).await;
        assert_eq!(reply, json!({"refused": "name_unknown"}));
    }
    assert_eq!(rendezvous.proxy.await_log("host registered")["join"], "routes_only");
}

#[test]
fn a_host_logs_and_drops_a_reply_from_another_port() {
    let [game, other] = [(); 2].map(|()| std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
    game.set_read_timeout(Some(PATIENCE)).unwrap();
    let route = Proxy::config("udp://:0", "host://party", "");
    let config = format!("{route}rendezvous: {{listen: 127.0.0.1:0, token: {TOKEN}}}\n");
    let proxy = Proxy::run(&config, &[]);
    let (open, folder) = (proxy.await_log("rendezvous is open"), Folder::with(&[]));
    let url = format!("udp://{}", game.local_addr().unwrap());
    let mut command = tollbridge(&folder, &["host", &url, "--name", "party", "--token", TOKEN]);
    command.args(["--via", open["address"].as_str().unwrap()]);
    command.args(["--fingerprint", open["fingerprint"].as_str().unwrap()]);
    let host = Proxy::spawn(&mut command, folder);
    eventually("the game is registered", || host.stdout().contains("hosting party"));

    let mut client = proxy.client();
    client.send("hello");
    let (_, player) = game.recv_from(&mut [0; 8]).unwrap();
    other.send_to(b"stray", player).unwrap();
    host.await_log(&format!("dropped a datagram from {}", other.local_addr().unwrap()));
    // The socket is connected part of the way through these.
    for _ in 0..100 {
        game.send_to(b"state", player).unwrap();
        client.expect("state");
        client.send("move");
        assert_eq!(game.recv_from(&mut [0; 8]).unwrap(), (4, player));
    }
}
