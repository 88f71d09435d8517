//! What the proxy says of a packet in its comment. `docs/reference/capture.md` has the format.
//!
//! A comment is `key=value` pairs with a space between them. In a value, `%`, the space and whatever
//! is not printable ASCII are percent-encoded. A reader skips the keys that it does not know.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::net::SocketAddr;
use std::rc::Rc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use tollbridge_model::{Direction, Redact, Request, SessionInfo, Stage};

const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// A packet's first comment: `session=12 from=client verdict=drop reason=too%20fast`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PacketComment<'a> {
    pub session: u64,
    pub from: Direction,
    /// `pass`, `drop`, `answer` or `close`.
    pub verdict: Cow<'a, str>,
    pub reason: Option<Cow<'a, str>>,
    /// Left out for the pipeline.
    pub stage: Stage,
    pub replaced: bool,
    /// How many bytes at the start of a TCP payload, and at its end, are framing.
    pub framing: [usize; 2],
    /// The packet is too large for one frame, and goes on in the sender's next.
    pub more: bool,
    /// Why a triggered capture was asked for, on the newest packet at that time, or the next.
    pub trigger: Option<Cow<'a, str>>,
}

/// The second comment of a session's first packet in each file: what scripts know of its client.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SessionComment {
    pub route: String,
    /// The client's, as a scheme.
    pub transport: String,
    /// The server is a WebSocket one, so that its stream is of messages though it has no framing.
    pub to_websocket: bool,
    /// The address of ours that the client reached.
    pub local: String,
    /// Nanoseconds since the Unix epoch. With its id, this tells a session from any other run's.
    pub opened: u64,
    /// The request's path and query, with what `redact` names masked.
    pub target: Option<String>,
    pub origin: Option<String>,
    /// The JSON object of the client's ticket, masked likewise.
    pub claims: Option<String>,
}

/// Tells a recorded session from all others, even in a capture whose ids repeat.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SessionKey {
    /// Its id and its time of opening, which stay the same when its client resumes.
    Opened(u64, u64),
    /// Its id and its client, if the introduction is missing.
    Client(u64, SocketAddr),
}

impl<'a> PacketComment<'a> {
    pub fn key(&self, introduction: Option<&Rc<SessionComment>>, client: SocketAddr) -> SessionKey {
        match introduction {
            Some(introduction) => SessionKey::Opened(self.session, introduction.opened),
            None => SessionKey::Client(self.session, client),
        }
    }

    /// Nothing for a comment that is someone else's.
    pub fn parse(comment: &'a str) -> Option<Self> {
        let get = |key| value(comment, key);
        let count = |key| get(key).map_or(Some(0), |count| count.parse().ok());
        let (from, stage) = (get("from")?, get("stage"));
        Some(Self {
            session: get("session")?.parse().ok()?,
            from: Direction::BOTH.into_iter().find(|it| it.sender() == from)?,
            verdict: get("verdict")?,
            reason: get("reason"),
            stage: stage.map_or(Some(Stage::Pipeline), |name| {
                Stage::ALL.into_iter().find(|it| it.name() == name)
            })?,
            replaced: get("replaced").is_some(),
            framing: [count("head")?, count("tail")?],
            more: get("more").is_some(),
            trigger: get("trigger"),
        })
    }

    /// What the notes of that session, and no others, begin with.
    pub fn start(session: u64) -> String {
        format!("session={session} ")
    }
}

impl fmt::Display for PacketComment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "session={} from={} verdict={}", self.session, self.from.sender(), self.verdict)?;
        pair(f, "reason", self.reason.as_deref())?;
        pair(f, "stage", (self.stage != Stage::Pipeline).then(|| self.stage.name()))?;
        pair(f, "replaced", self.replaced.then_some("yes"))?;
        for (key, count) in ["head", "tail"].into_iter().zip(self.framing).filter(|it| it.1 > 0) {
            write!(f, " {key}={count}")?;
        }
        pair(f, "trigger", self.trigger.as_deref())?;
        pair(f, "more", self.more.then_some("yes"))
    }
}

impl SessionComment {
    pub fn of(session: &SessionInfo, to_websocket: bool, opened: u64, redact: &Redact) -> Self {
        let request = session.request.as_ref();
        let target = |request: &Request| match (redact.text(request.path()), redact.query(request))
        {
            (path, query) if query.is_empty() => path.into(),
            (path, query) => format!("{path}?{query}"),
        };
        let origin = request.and_then(Request::origin);
        Self {
            route: session.route.to_string(),
            transport: session.transport.to_string(),
            to_websocket,
            local: session.local.to_string(),
            opened,
            target: request.map(target),
            origin: origin.map(|origin| redact.value("origin", origin).into()),
            claims: session.claims.get().map(|claims| redact.claims(claims).to_string()),
        }
    }

    pub fn parse(comment: &str) -> Option<Self> {
        let get = |key| value(comment, key).map(Cow::into_owned);
        Some(Self {
            opened: get("opened")?.parse().ok()?,
            route: get("route")?,
            transport: get("transport")?,
            to_websocket: get("upstream").is_some_and(|scheme| scheme == "ws"),
            local: get("local")?,
            target: get("target"),
            origin: get("origin"),
            claims: get("claims"),
        })
    }
}

impl fmt::Display for SessionComment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { opened, route, transport, local, .. } = self;
        write!(f, "opened={opened} route={route} transport={transport}")?;
        pair(f, "upstream", self.to_websocket.then_some("ws"))?;
        pair(f, "local", Some(local))?;
        pair(f, "target", self.target.as_deref())?;
        pair(f, "origin", self.origin.as_deref())?;
        pair(f, "claims", self.claims.as_deref())
    }
}

fn pair(out: &mut impl Write, key: &str, value: Option<&str>) -> fmt::Result {
    value.map_or(Ok(()), |value| write!(out, " {key}={}", utf8_percent_encode(value, ENCODED)))
}

fn value<'a>(comment: &'a str, key: &str) -> Option<Cow<'a, str>> {
    let found = comment.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
    found.map(|value| percent_decode_str(value).decode_utf8_lossy())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_reads_back_whatever_its_reason() {
        let text = "session=7 from=server verdict=drop reason=a%20b%25=c stage=queue head=2";
        let note = PacketComment::parse(text).unwrap();
        assert_eq!((note.reason.as_deref(), note.stage), (Some("a b%=c"), Stage::Queue));
        assert_eq!(note.to_string(), text);
        assert_eq!(PacketComment::parse(&format!("{text} later=1")), Some(note));
        assert_eq!(PacketComment::parse("Bob lagged here"), None);
    }

    #[test]
    fn an_introduction_keeps_a_client_from_adding_keys() {
        let target = Some("/a b claims={} é%41".into());
        let introduction = SessionComment { opened: 1, target, ..SessionComment::default() };
        assert_eq!(SessionComment::parse(&introduction.to_string()), Some(introduction));
    }
}
