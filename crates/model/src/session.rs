//! Who a session's client is, and how it arrived.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use super::{Quality, RoomAddress, Tags};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Ws,
    Udp,
    Tcp,
    /// WebTransport.
    Wt,
    /// A WebRTC data channel, which only a listener can have.
    Rtc,
}

impl Transport {
    pub fn scheme(self) -> &'static str {
        self.into()
    }

    /// The scheme of a URL, which also says whether TLS lies underneath.
    pub fn url_scheme(self, secure: bool) -> &'static str {
        match (self, secure) {
            (Self::Ws, true) => "wss",
            (Self::Tcp, true) => "tls",
            _ => self.scheme(),
        }
    }

    /// The transport underneath this one: UDP or TCP.
    pub fn carrier(self) -> Self {
        match self {
            Self::Ws | Self::Tcp => Self::Tcp,
            Self::Udp | Self::Wt | Self::Rtc => Self::Udp,
        }
    }

    /// Whether its clients come with a request, and so with a path, a query and an origin.
    #[inline]
    pub fn is_web(self) -> bool {
        matches!(self, Self::Ws | Self::Wt | Self::Rtc)
    }
}

/// What is known of a session. IPv4 addresses are never in their IPv6-mapped form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionInfo {
    /// Counts up, from a number that is different in each run.
    pub id: u64,
    pub route: Arc<str>,
    pub transport: Transport,
    pub client: SocketAddr,
    /// The local address that the client connected to.
    pub local: SocketAddr,
    /// Only a WebSocket, WebTransport or WebRTC client has one.
    pub request: Option<Request>,
    /// The JSON object in the client's ticket, set once that has been verified.
    #[serde(with = "once")]
    pub claims: OnceLock<Box<str>>,
    /// The quality of the link to each sender, by direction. The pipeline updates it for scripts to
    /// read.
    pub links: RefCell<[Quality; 2]>,
    pub tags: RefCell<Tags>,
    /// Set on a `lan` route, before any script sees the session.
    pub room: Cell<Option<RoomAddress>>,
}

/// A WebSocket client's upgrade request. It is kept as long as the session, so it is kept small.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    target: Box<str>,
    /// A line of `name:value` for each header. HTTP allows no line break in either.
    headers: Box<str>,
    /// Whether its `X-Forwarded-*` headers are trusted.
    pub is_from_trusted_proxy: bool,
}

impl Request {
    /// `target` is the path with its query, as it was sent.
    pub fn new(
        target: &str,
        headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Self {
        let mut lines = String::new();
        for (name, value) in headers {
            lines.extend([&name.as_ref().to_ascii_lowercase(), ":", value.as_ref(), "\n"]);
        }
        Self { target: target.into(), headers: lines.into(), is_from_trusted_proxy: false }
    }

    /// Returns the path, still percent-encoded.
    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// Returns the query without its `?`, still percent-encoded.
    pub fn raw_query(&self) -> &str {
        self.target.split_once('?').map_or("", |(_, query)| query)
    }

    /// The query's keys and values, decoded, in the order sent.
    pub fn query(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.raw_query().as_bytes())
    }

    /// Returns the first value of `key`.
    pub fn query_value(&self, key: &str) -> Option<String> {
        self.query().find_map(|(name, value)| (name == key).then(|| value.into_owned()))
    }

    /// Names are in lower case, and may repeat.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.lines().filter_map(|line| line.split_once(':'))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers().find_map(|(key, value)| (key == name).then_some(value))
    }

    /// The memory that the request uses, in bytes.
    pub fn size(&self) -> usize {
        self.target.len() + self.headers.len()
    }

    /// A page that was opened from a file says `null` on a WebSocket, and `file://` on WebTransport.
    pub fn origin(&self) -> Option<&str> {
        self.header("origin").map(|origin| if origin == "file://" { "null" } else { origin })
    }
}

/// A value that is set once, as an optional one.
mod once {
    use std::sync::OnceLock;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(value: &OnceLock<Box<str>>, to: S) -> Result<S::Ok, S::Error> {
        value.get().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<OnceLock<Box<str>>, D::Error> {
        Ok(Option::<Box<str>>::deserialize(from)?.map(OnceLock::from).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_gives_back_its_parts() {
        let request =
            Request::new("/a%20b?name=Bob+B%C3%B6&x", [("Origin", "http://a:1"), ("X", "")]);
        assert_eq!(request.path(), "/a%20b");
        let query: Vec<_> = request.query().into_owned().collect();
        assert_eq!(query, [("name".into(), "Bob Bö".into()), ("x".into(), String::new())]);
        assert_eq!(request.origin(), Some("http://a:1"));
        assert_eq!(request.header("x"), Some(""));
        assert_eq!(request.header("cookie"), None);
    }

    #[test]
    fn a_file_has_one_origin_on_every_transport() {
        for said in ["null", "file://"] {
            assert_eq!(Request::new("/", [("Origin", said)]).origin(), Some("null"));
        }
    }
}
