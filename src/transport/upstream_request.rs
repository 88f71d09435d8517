//! Decides which parts of a client's request go to a WebSocket or WebTransport server, and which
//! parts of the server's response go back.

use std::borrow::Cow;

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::url_path::has_parent_segment;
use super::{mux, upgrade};
use crate::model::{Reason, Request, SessionInfo, Transport};
use crate::net::{Listener, Server};

/// The query keys that are meant for the proxy.
const OWN_KEYS: [&str; 4] = ["ticket", "token", "resume", mux::QUERY_KEY];

/// These describe one connection, or a body, which is never forwarded.
const HOP_BY_HOP: [&str; 13] = [
    "alt-svc",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
const HOP_BY_HOP_PREFIXES: [&str; 3] = ["proxy", "sec-websocket-", "sec-webtransport-"];

/// Web frameworks take these for the client's address, or for the request's path.
const FORGEABLE: [&str; 12] = [
    "cf-connecting-ip",
    "client-ip",
    "fastly-client-ip",
    "forwarded",
    "forwarded-for",
    "true-client-ip",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-envoy-external-address",
    "x-forwarded",
    "x-real-ip",
    "x-rewrite-url",
];
const FORGEABLE_PREFIXES: [&str; 2] = ["x-envoy-original-", "x-original-"];

/// A server's status and headers.
pub type UpstreamResponse = hyper::Response<()>;

/// The default asks for the server's URL as it is written, with no further headers.
#[derive(Default)]
pub struct UpstreamRequest {
    /// The client's path under the listener's. It is empty, or starts with one slash.
    path: String,
    /// The client's `key=value` pairs, as it encoded them.
    query: Vec<String>,
    /// The client's `Host`, if the server is to get that in place of its own.
    host: Option<String>,
    /// Whether this forwards a client's own request, which the server may refuse for that client
    /// alone.
    pub is_forwarded: bool,
    pub(super) headers: HeaderMap,
    pub(super) subprotocols: Vec<String>,
}

impl UpstreamRequest {
    pub fn offering(subprotocols: &[String]) -> Self {
        Self { subprotocols: subprotocols.into(), ..Self::default() }
    }

    pub fn for_client(
        session: &SessionInfo,
        listener: &Listener,
        preserve_host: bool,
    ) -> Result<Self, Reason> {
        let mut forwarded = match &session.request {
            Some(request) => Self::forwarding(request, listener, preserve_host)?,
            None => Self::default(),
        };
        // Send only the client's address, since any earlier entries in the header could be forged.
        let client = session.client.ip().to_string();
        forwarded.set("x-forwarded-for", &client);
        forwarded.set("x-real-ip", &client);
        Ok(forwarded)
    }

    fn forwarding(
        request: &Request,
        listener: &Listener,
        preserve_host: bool,
    ) -> Result<Self, Reason> {
        let all: HeaderMap = request.headers().filter_map(parse_header).collect();
        let is_multiplexed = request.query_value(mux::QUERY_KEY).is_some();
        let path = match request.path().strip_prefix(&listener.path).unwrap_or_default() {
            // These clients have no way to leave the slash out.
            "/" if listener.path.is_empty() || is_multiplexed => "",
            path if has_parent_segment(path) => return Err(Reason::BadPath),
            path => path,
        };
        let pairs = request.raw_query().split('&').filter(|pair| !pair.is_empty());
        let offered = upgrade::list(&all, header::SEC_WEBSOCKET_PROTOCOL);
        let is_trusted = |name: &str| {
            // CGI, and frameworks modelled on it, read an underscore as a hyphen.
            !FORGEABLE.contains(&name)
                && !FORGEABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                && !name.contains('_')
                && (request.is_from_trusted_proxy || !name.starts_with("x-forwarded-"))
        };
        let headers = end_to_end(&all).filter(|(name, _)| is_trusted(name.as_str()));
        let mut forwarded = Self {
            // A URL parser takes what follows two slashes for a host.
            path: path
                .get(..1)
                .map_or(String::new(), |_| format!("/{}", path.trim_start_matches(['/', '\\']))),
            query: pairs.map(Into::into).collect(),
            host: request.header("host").filter(|_| preserve_host).map(Into::into),
            is_forwarded: true,
            headers: headers.collect(),
            subprotocols: offered.filter(|_| !is_multiplexed).map(Into::into).collect(),
        };
        forwarded.withhold(&OWN_KEYS);
        let is_secure = listener.secure || listener.transport == Transport::Wt;
        let scheme = if is_secure { "https" } else { "http" };
        for (name, value) in
            [("x-forwarded-proto", Some(scheme)), ("x-forwarded-host", request.header("host"))]
        {
            if let Some(value) = value.filter(|_| !forwarded.headers.contains_key(name)) {
                forwarded.set(name, value);
            }
        }
        Ok(forwarded)
    }

    /// Removes these query keys, and each header that is a URL with one of them: a front end may
    /// repeat the request's URL in a header of any name.
    pub fn withhold(&mut self, keys: &[&str]) {
        let is_secret = |pair: &str| keys.contains(&&*key_of(pair));
        self.query.retain(|pair| !is_secret(pair));
        let has_secret = |value: &HeaderValue| {
            String::from_utf8_lossy(value.as_bytes()).split_once('?').is_some_and(|(url, query)| {
                let scheme = url.split_once("://").map(|(scheme, _)| scheme);
                let is_url = url.starts_with('/')
                    || scheme.is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_alphabetic()));
                is_url && query.split('&').any(is_secret)
            })
        };
        let secret = self.headers.iter().filter(|(_, value)| has_secret(value));
        for name in secret.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.headers.remove(name);
        }
    }

    fn set(&mut self, name: &'static str, value: &str) {
        if let Ok(value) = HeaderValue::from_str(value) {
            self.headers.insert(name, value);
        }
    }

    /// The path and query to ask `server` for. A key in the server's URL cannot be overridden.
    pub fn target(&self, server: &Server) -> String {
        let (base, fixed) = server.target.split_once('?').unwrap_or((&server.target, ""));
        let base = if self.path.is_empty() { base } else { base.trim_end_matches('/') };
        let fixed: Vec<_> = fixed.split('&').filter(|pair| !pair.is_empty()).collect();
        let is_new = |pair: &&str| fixed.iter().all(|known| key_of(known) != key_of(pair));
        let added = self.query.iter().map(String::as_str).filter(is_new);
        let query = fixed.iter().copied().chain(added).collect::<Vec<_>>().join("&");
        format!("{base}{}{}{query}", self.path, if query.is_empty() { "" } else { "?" })
    }

    pub(super) fn authority(&self, server: &Server, port: u16) -> String {
        self.host.clone().unwrap_or_else(|| format!("{}:{port}", server.host))
    }

    /// Whether the response turns down this one client, and says nothing of the server's health.
    pub fn is_denied_by(&self, response: &UpstreamResponse) -> bool {
        self.is_forwarded && (300..500).contains(&response.status().as_u16())
    }
}

/// The headers that a proxy passes on (RFC 9110, section 7.6.1).
pub fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    let options: Vec<_> = upgrade::list(headers, header::CONNECTION).collect();
    let is_for_one_hop = move |name: &str| {
        HOP_BY_HOP.contains(&name)
            || HOP_BY_HOP_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || options.iter().any(|option| option.eq_ignore_ascii_case(name))
    };
    let passed = headers.iter().filter(move |(name, _)| !is_for_one_hop(name.as_str()));
    passed.map(|(name, value)| (name.clone(), value.clone()))
}

pub(super) fn parse_header((name, value): (&str, &str)) -> Option<(HeaderName, HeaderValue)> {
    Some((name.try_into().ok()?, HeaderValue::from_bytes(value.as_bytes()).ok()?))
}

fn key_of(pair: &str) -> Cow<'_, str> {
    form_urlencoded::parse(pair.as_bytes()).next().unwrap_or_default().0
}
