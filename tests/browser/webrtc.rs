//! WebRTC's signalling and ICE. `interop/tests/webrtc.test.js` goes on from there with real clients.

use std::net::{SocketAddr, UdpSocket};

use ring::hmac;
use serde_json::{Value, json};

use super::page::{Heard, Page, SECRET, path_route};
use crate::support::Transport::Udp;
use crate::support::*;

const PASSWORD: &str = "the+clients+own+password";
const REQUEST: u16 = 0x0001;
const SUCCESS: u16 = 0x0101;

fn start(more: &str) -> Proxy {
    Proxy::run(&path_route(more).replace("ws://:0", "[ws://:0, rtc://:0]"), &[])
}

fn offer() -> String {
    let fingerprint = ["AB"; 32].join(":");
    format!(
        "v=0\r\no=- 1 1 IN IP4 0.0.0.0\r\ns=-\r\nt=0 0\r\n\
         m=application 9 UDP/DTLS/SCTP webrtc-datachannel\r\nc=IN IP4 0.0.0.0\r\na=mid:data\r\n\
         a=ice-ufrag:page\r\na=ice-pwd:{PASSWORD}\r\na=fingerprint:sha-256 {fingerprint}\r\n"
    )
}

/// A page that has been offered WebRTC, and the port.
fn admitted(proxy: &Proxy) -> (Page, u16) {
    let mut page = Page::introduced(proxy);
    assert!(matches!(page.hear(), Heard::Hello { .. }));
    let Heard::Offer(offer) = page.hear() else { panic!("`OFFER` does not follow `HELLO`") };
    (page, offer["webRtc"]["port"].as_u64().unwrap() as u16)
}

fn signal(page: &mut Page, body: Value) -> Value {
    page.frame(19, 7, body.to_string().as_bytes());
    let Heard::Sdp(7, answer) = page.hear() else { panic!("the offer has no answer") };
    answer
}

fn attributes<'a>(answer: &'a Value, name: &str) -> Vec<&'a str> {
    let (lines, start) = (answer["sdp"].as_str().unwrap().lines(), format!("a={name}:"));
    lines.filter_map(|line| line.strip_prefix(&start)).collect()
}

/// A STUN message with `USERNAME` and `MESSAGE-INTEGRITY`.
fn stun(kind: u16, id: &[u8], username: &str, password: &str) -> Vec<u8> {
    let padded = format!("{username:\0<0$}", username.len().next_multiple_of(4));
    let name = [&[0, 6, 0, username.len() as u8], padded.as_bytes()].concat();
    let length = (name.len() as u16 + 24).to_be_bytes();
    let signed = [&kind.to_be_bytes()[..], &length, b"\x21\x12\xa4\x42", id, &name].concat();
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, password.as_bytes());
    [&signed[..], &[0, 8, 0, 20], hmac::sign(&key, &signed).as_ref()].concat()
}

struct IceAgent {
    socket: UdpSocket,
    username: String,
    password: String,
}

impl IceAgent {
    fn new(answer: &Value, port: u16) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(SocketAddr::from(([127, 0, 0, 1], port))).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let username = format!("{}:page", attributes(answer, "ice-ufrag")[0]);
        Self { socket, username, password: attributes(answer, "ice-pwd")[0].into() }
    }

    fn check(&self, number: u8) {
        self.socket.send(&stun(REQUEST, &[number; 12], &self.username, &self.password)).unwrap();
    }

    fn receive(&self) -> Vec<u8> {
        let mut buffer = [0; 2048];
        let size = self.socket.recv(&mut buffer).unwrap();
        buffer[..size].into()
    }

    /// Checks an address that is not confirmed, and gives the id of the proxy's own check. Nothing
    /// else may have come.
    #[track_caller]
    fn be_checked(&self, number: u8) -> Vec<u8> {
        self.check(number);
        let (check, response) = (self.receive(), self.receive());
        assert_eq!((&check[..2], &response[..2]), (&[0, 1][..], &[1, 1][..]));
        assert_eq!(response[8..20], [number; 12]);
        check[8..20].into()
    }
}

#[test]
fn stun_that_is_not_authentic_gets_no_answer() {
    let proxy = start("");
    let (mut page, port) = admitted(&proxy);
    let agent = IceAgent::new(&signal(&mut page, json!({"sdp": offer()})), port);
    let (name, password) = (&*agent.username, &*agent.password);
    let whole = stun(REQUEST, &[1; 12], name, password);
    let wrong = [("000000000000:page", password), (&name[..13], password), (name, "guess")];
    let wrong = wrong.map(|(name, password)| stun(REQUEST, &[1; 12], name, password));
    let cut = (0..whole.len()).step_by(4).map(|length| whole[..length].to_vec());
    for datagram in wrong.into_iter().chain(cut).chain([vec![22; 100]]) {
        agent.socket.send(&datagram).unwrap();
    }
    agent.be_checked(2);
    assert_eq!(proxy.metric("panics_total"), 0);
}

#[test]
fn the_handshake_goes_only_to_an_address_that_has_answered_the_proxys_check() {
    let proxy = start("");
    let (mut page, port) = admitted(&proxy);
    let named = UdpSocket::bind("127.0.0.1:0").unwrap();
    let candidate = format!(
        "a=candidate:1 1 udp 1 127.0.0.1 {} typ host\r\n",
        named.local_addr().unwrap().port()
    );
    let answer = signal(&mut page, json!({"sdp": offer() + &candidate}));
    let [own, victim] = [(); 2].map(|()| IceAgent::new(&answer, port));

    // A client that forges its source sees only the checks that go to its own address.
    let id = own.be_checked(1);
    victim.be_checked(2);
    victim.socket.send(&stun(SUCCESS, &id, "", PASSWORD)).unwrap();
    victim.be_checked(3);

    own.socket.send(&stun(SUCCESS, &id, "", PASSWORD)).unwrap();
    assert_eq!(own.receive()[0], 22, "a DTLS handshake");
    victim.be_checked(4);
    named.set_nonblocking(true).unwrap();
    assert!(named.recv(&mut [0]).is_err());
}

#[test]
fn the_candidates_are_the_stated_addresses_or_else_the_pages_host() {
    for (config, host, wanted) in [
        ("", json!(null), &["127.0.0.1 PORT"][..]),
        ("", json!("localhost"), &["127.0.0.1 PORT"]),
        // The listener has no IPv6.
        ("", json!("[::1]"), &["127.0.0.1 PORT"]),
        ("", json!("127.0.0.2"), &["127.0.0.2 PORT"]),
        ("", json!("a\r\nb"), &["127.0.0.1 PORT"]),
        (
            "rtc: {address: [127.0.0.3, '[::1]:5000']}",
            json!("127.0.0.2"),
            &["127.0.0.3 PORT", "::1 5000"],
        ),
    ] {
        let proxy = start(config);
        let (mut page, port) = admitted(&proxy);
        let answer = signal(&mut page, json!({"sdp": offer(), "host": host}));
        let place = |line: &str| line.split(' ').skip(4).take(2).collect::<Vec<_>>().join(" ");
        let found: Vec<_> = attributes(&answer, "candidate").into_iter().map(place).collect();
        assert_eq!(
            found,
            Vec::from_iter(wanted.iter().map(|it| it.replace("PORT", &port.to_string())))
        );
    }
}

#[test]
fn a_bad_offer_is_told_why_and_the_connection_goes_on() {
    let proxy = start("limits: {packet_size: 100}");
    for (body, why) in [
        (json!([]), "must be JSON"),
        (json!({"sdp": "hello"}), "not SDP"),
        (json!({"sdp": offer().replace("sha-256", "md5")}), "no SHA-256 fingerprint"),
        (json!({"sdp": offer().replace("a=ice-pwd", "a=other")}), "lacks"),
        (json!({"sdp": offer() + "m=audio 9 UDP/TLS/RTP/SAVPF 0\r\n"}), "no other media"),
        (json!({"sdp": offer() + "a=setup:active\r\n"}), "DTLS client's role"),
    ] {
        let (mut page, _) = admitted(&proxy);
        let error = signal(&mut page, body)["error"].as_str().unwrap().to_owned();
        assert!(error.starts_with("bad_request: ") && error.contains(why), "{error}");
        assert!(signal(&mut page, json!({"sdp": offer()}))["sdp"].is_string());
    }
    assert_eq!(proxy.metric("sessions_refused_total reason=bad_request"), 6);
}

#[test]
fn offers_are_limited_and_expire() {
    let proxy = start("limits: {handshake: 1s}");
    let (mut page, _) = admitted(&proxy);
    let answers = std::iter::repeat_with(|| signal(&mut page, json!({"sdp": offer()})));
    let refusal = answers.take(1000).find(|answer| answer["error"].is_string()).unwrap();
    assert!(refusal["error"].as_str().unwrap().starts_with("connect_rate: "));
    // Each offer has displaced the one before.
    proxy.await_metric("sessions_refused_total reason=handshake_timeout", 1);
    page.ping();
}

#[test]
fn a_client_without_its_ticket_gets_no_answer() {
    let server = Server::echo(Udp);
    let more = format!("tickets: {{secret: {SECRET}}}");
    let proxy = Proxy::route("[ws://:0, rtc://:0]", &format!("udp://{}", server.address), &more);
    let mut page = Page::introduced(&proxy);
    let answer = signal(&mut page, json!({"sdp": offer()}));
    assert_eq!(answer, json!({"error": "bad_request: the proxy has not offered WebRTC"}));
}
