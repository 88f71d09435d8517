//! Access control for the API and the inspector.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hyper::header::{AUTHORIZATION, HOST, HeaderValue, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Request, StatusCode};
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use super::reply::ApiError;
use crate::model::Secret;

/// Substrings of the header names that reverse proxies and tunnels add.
const FORWARDING: [&str; 6] =
    ["forwarded", "real-ip", "client-ip", "connecting-ip", "x-original-", "x-envoy-"];

pub fn check<B>(
    token: Option<&Secret>,
    peer: IpAddr,
    request: &Request<B>,
) -> Result<(), ApiError> {
    match token {
        Some(token) => check_token(token, request.headers())
            .map_err(|why| ApiError::new(StatusCode::UNAUTHORIZED, why)),
        None => check_locality(peer, request).map_err(|why| {
            let why = format!("{why}; without `admin.token`, only this machine itself is served");
            ApiError::new(StatusCode::FORBIDDEN, why)
        }),
    }
}

fn check_token(Secret(token): &Secret, headers: &HeaderMap) -> Result<(), &'static str> {
    let given = headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
    let (_, given) = given
        .and_then(|value| value.split_at_checked("Bearer ".len()))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
        .ok_or("this needs `Authorization: Bearer` with the proxy's `admin.token`")?;
    // Compares hashes, so that timing does not reveal even the token's length.
    let [given, token] = [given, token.as_bytes()].map(|it| digest(&SHA256, it.trim_ascii()));
    bool::from(given.as_ref().ct_eq(token.as_ref())).then_some(()).ok_or("the token is wrong")
}

/// Checks more than the address, since a local reverse proxy or a web page also uses loopback.
fn check_locality<B>(peer: IpAddr, request: &Request<B>) -> Result<(), String> {
    let (peer, headers) = (peer.to_canonical(), request.headers());
    if peer != Ipv4Addr::LOCALHOST && peer != Ipv6Addr::LOCALHOST {
        return Err(format!("the request comes from {peer}, and not from 127.0.0.1 or ::1"));
    }
    let is_forwarding = |name: &str| name == "via" || FORWARDING.iter().any(|it| name.contains(it));
    if let Some(name) = headers.keys().find(|name| is_forwarding(name.as_str())) {
        return Err(format!("the request was forwarded, as its `{name}` header shows"));
    }
    let host = match headers.get_all(HOST).iter().collect::<Vec<_>>()[..] {
        [host] if is_local(host) => host.as_bytes(),
        _ => return Err("the `Host` is not localhost or a loopback address".into()),
    };
    let own = [b"http://", host].concat();
    if headers.get_all(ORIGIN).iter().any(|it| !it.as_bytes().eq_ignore_ascii_case(&own)) {
        return Err("the `Origin` is not the inspector's".into());
    }
    // Browsers leave `Origin` out of simple requests. A link to the page itself is harmless.
    let is_foreign = |site: &HeaderValue| site != "same-origin" && site != "none";
    if request.uri().path() != "/" && headers.get_all("sec-fetch-site").iter().any(is_foreign) {
        return Err("another site's page made the request, as `Sec-Fetch-Site` shows".into());
    }
    Ok(())
}

/// Accepts any port, because a tunnel may use a different one.
fn is_local(host: &HeaderValue) -> bool {
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let name = authority.host();
    let is_loopback =
        name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    !host.as_bytes().contains(&b'@') && (is_loopback || name.eq_ignore_ascii_case("localhost"))
}
