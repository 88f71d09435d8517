//! What browsers send: requests for upgrades, sessions, files and the admin API.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Component;

use futures_util::FutureExt;
use hyper::header::{AUTHORIZATION, ORIGIN, SEC_WEBSOCKET_PROTOCOL};
use tollbridge::admin::{Search, access, impair_from};
use tollbridge::config;
use tollbridge::model::Secret;
use tollbridge::net::{Addresses, Origin};
use tollbridge::policy::{admits_origin, forwarded_client};
use tollbridge::relay::name_in_folder;
use tollbridge::transport::ReadStatus;
use tollbridge::transport::upgrade::UpgradeRequest;
use tollbridge::transport::wt::{self, http3};
use wtransport_proto::qpack;

use crate::text;

type Request = hyper::Request<()>;

/// A target, and a line of `name:value` for each header.
pub fn requests(input: &[u8]) {
    let mut lines = input.split(|&byte| byte == b'\n');
    let mut request = hyper::Request::get(lines.next().unwrap_or_default());
    for line in lines {
        let mut parts = line.splitn(2, |&byte| byte == b':');
        request =
            request.header(parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    }
    if let Ok(request) = request.body(()) {
        [upgrade, forwarded, origin, admin].iter().for_each(|check| check(&request));
    }
}

/// The answer echoes one of the subprotocols, if there were any.
fn upgrade(request: &Request) {
    let Ok(offer) = UpgradeRequest::of(request) else { return };
    match offer.accept(Some("chat")).headers().get(SEC_WEBSOCKET_PROTOCOL) {
        Some(echoed) => assert!(offer.subprotocols.iter().any(|it| it == echoed)),
        None => assert!(offer.subprotocols.is_empty()),
    }
}

/// Nothing that a client writes counts, whether it comes by itself or through a front end.
fn forwarded(request: &Request) {
    let trusted_proxies = [config::range("10.0.0.0/8").unwrap()].into_iter().collect();
    let mut addresses = Addresses { trusted_proxies, ..Addresses::default() };
    let [front, client] = [[10, 0, 0, 1], [192, 0, 2, 1]].map(|ip| SocketAddr::from((ip, 1)));
    for (name, appended) in [("x-forwarded-for", "192.0.2.1"), ("forwarded", "for=192.0.2.1")] {
        addresses.client_ip_header = Some(name.into());
        let said = || request.headers().get_all(name).into_iter().map(|it| it.as_bytes());
        assert_eq!(forwarded_client(&addresses, client, said()).client, client);
        let line = said().chain([appended.as_bytes()]).collect::<Vec<_>>().join(&b',');
        assert_eq!(forwarded_client(&addresses, front, [&line[..]].into_iter()).client, client);
        let believed = forwarded_client(&addresses, front, said()).client.ip();
        assert_eq!(believed, believed.to_canonical());
    }
}

fn origin(request: &Request) {
    let origin = request.headers().get(ORIGIN).and_then(|it| it.to_str().ok());
    let allowed = [Origin::Subdomains { scheme: "https://".into(), suffix: ".example.org".into() }];
    admits_origin(None, Ipv4Addr::LOCALHOST.into(), origin);
    if admits_origin(Some(&allowed), Ipv4Addr::LOCALHOST.into(), origin) {
        let url = origin.unwrap().to_ascii_lowercase().parse::<hyper::Uri>();
        assert!(url.ok().is_none_or(|url| url.host().unwrap().ends_with(".example.org")));
    }
}

fn admin(request: &Request) {
    let (local, headers) = (Ipv4Addr::LOCALHOST.into(), request.headers());
    assert!(access::check(None, [192, 0, 2, 1].into(), request).is_err());
    if access::check(None, local, request).is_ok() {
        assert!(!headers.contains_key("x-forwarded-for"));
    }
    if access::check(Some(&Secret("sesame".into())), local, request).is_ok() {
        assert!(headers[AUTHORIZATION].as_bytes().trim_ascii().ends_with(b"sesame"));
    }
}

/// A path, which stays inside its folder and names nothing hidden.
pub fn pages(input: &[u8]) {
    let path = text(input);
    for part in name_in_folder(&path).unwrap_or_default().components() {
        let Component::Normal(name) = part else { panic!("{path:?} leaves the folder") };
        assert!(name == ".well-known" || !name.as_encoded_bytes().starts_with(b"."));
    }
}

/// The query of a search, or the body that impairs a session. No problem in a refusal grows with it.
pub fn api(input: &[u8]) {
    let body = serde_json::from_slice(input).ok().and_then(|body| impair_from(body).err());
    for refusal in Search::new(&text(input)).err().into_iter().chain(body) {
        assert!(refusal.why.split(" | ").all(|problem| problem.len() < 1024), "{}", refusal.why);
    }
}

/// The input as frames and capsules, as a block of headers, and as a line of `name value` for each.
pub fn http3(input: &[u8]) {
    let mut stream = input;
    while let Some(body) = http3::read_frame(&mut stream, http3::DATA).now_or_never().unwrap() {
        assert!(input[..input.len() - stream.len()].ends_with(&body));
    }
    let end_in_pieces = |size| {
        let mut unread = Vec::new();
        input.chunks(size).find_map(|piece| {
            unread.extend(piece);
            wt::read_capsules(&mut unread)
        })
    };
    let end = end_in_pieces(usize::MAX);
    assert_eq!(end, end_in_pieces(3));
    if let Some(ReadStatus::Closed(Some(frame))) = end {
        assert!(frame.code.is_allowed() && frame.reason.len() <= 123);
    }
    let text = text(input);
    let written = qpack::Encoder::encode(text.lines().filter_map(|line| line.split_once(' ')));
    for headers in [input, &written].into_iter().flat_map(qpack::Decoder::decode) {
        // No header can pass for two.
        let Some(request) = wt::request_of(&headers) else { continue };
        let sent = headers.keys().filter(|name| !name.starts_with(':') || *name == ":authority");
        assert_eq!(request.headers().count(), sent.count());
    }
}
