//! The comments that the proxy attaches to captured packets. `docs/reference/capture.md` has the
//! format.
//!
//! A comment is a list of `key=value` pairs, separated by spaces. In a value, `%`, spaces and
//! anything but printable ASCII are percent-encoded. A reader skips unknown keys.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::net::SocketAddr;
use std::rc::Rc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use tollbridge_model::framing::Margins;
use tollbridge_model::{Direction, Redact, Request, RoomId, SessionInfo, Stage, Verdict};

const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// A packet's first comment: `session=12 from=client verdict=drop reason=too%20fast`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PacketComment<'a> {
    pub session: u64,
    pub from: Direction,
    /// `pass`, `drop`, `answer` or `close`.
    pub verdict: Cow<'a, str>,
    pub reason: Option<Cow<'a, str>>,
    /// Omitted from the comment if it is the pipeline.
    pub stage: Stage,
    pub replaced: bool,
    /// How many bytes at the start of a TCP payload, and at its end, are framing.
    pub framing: [usize; 2],
    /// How many of the packet's own bytes come before the first part of its framing.
    pub offset: usize,
    /// The packet is too large for one frame, and continues in the sender's next frame.
    pub more: bool,
    /// The reason for a triggered capture. It is set on the session's latest packet at the time of
    /// the trigger, or else on the next one.
    pub trigger: Option<Cow<'a, str>>,
}

/// What scripts know about a session's client. It is the second comment on the session's first
/// packet in each file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SessionComment {
    pub route: String,
    /// The client's transport, as a URL scheme.
    pub transport: String,
    /// The server uses WebSocket, so its stream consists of messages even without framing.
    pub to_websocket: bool,
    /// The local address that the client connected to.
    pub local: String,
    /// When the session opened, in nanoseconds since the Unix epoch. Together with the id, this
    /// identifies a session across restarts.
    pub opened: u64,
    /// Which of the proxy's configs the session is under. It changes with each reload.
    pub generation: u64,
    /// The request's path and query, with the values that `redact` names masked.
    pub target: Option<String>,
    pub origin: Option<String>,
    /// The claims of the client's ticket as a JSON object, masked in the same way.
    pub claims: Option<String>,
    /// In a room, whose addresses the packets have: the room, and the client's own address.
    pub room: Option<(RoomId, SocketAddr)>,
}

/// Identifies a recorded session, even in a capture in which ids repeat.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SessionKey {
    /// The session's id and opening time, which do not change when its client resumes.
    Opened(u64, u64),
    /// The session's id and client address. Used if the capture lacks the [`SessionComment`].
    Client(u64, SocketAddr),
}

impl<'a> PacketComment<'a> {
    pub fn new(session: u64, from: Direction, verdict: &'a Verdict, stage: Stage) -> Self {
        let (verdict, reason) = verdict.words();
        let (verdict, reason) = (verdict.into(), reason.map(Into::into));
        let (replaced, framing, offset, more, trigger) = Default::default();
        Self { session, from, verdict, reason, stage, replaced, framing, offset, more, trigger }
    }

    #[must_use]
    pub fn with_margins(self, Margins { offset, head, tail }: Margins) -> Self {
        Self { framing: [head.into(), tail.into()], offset: offset.into(), ..self }
    }

    pub fn key(&self, introduction: Option<&Rc<SessionComment>>, client: SocketAddr) -> SessionKey {
        match introduction {
            Some(introduction) => SessionKey::Opened(self.session, introduction.opened),
            None => SessionKey::Client(self.session, client),
        }
    }

    /// Returns `None` for a comment that the proxy did not write.
    pub fn parse(comment: &'a str) -> Option<Self> {
        let get = |key| value(comment, key);
        let count = |key| get(key).map_or(Some(0), |count| count.parse().ok());
        let (from, stage) = (get("from")?, get("stage"));
        Some(Self {
            session: get("session")?.parse().ok()?,
            from: Direction::BOTH.into_iter().find(|it| it.sender() == from)?,
            verdict: get("verdict")?,
            reason: get("reason"),
            stage: stage.map_or(Some(Stage::Pipeline), |name| name.parse::<Stage>().ok())?,
            replaced: get("replaced").is_some(),
            framing: [count("head")?, count("tail")?],
            offset: count("offset")?,
            more: get("more").is_some(),
            trigger: get("trigger"),
        })
    }

    /// Returns the prefix that only this session's packet comments have.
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
        let counts =
            [("offset", self.offset), ("head", self.framing[0]), ("tail", self.framing[1])];
        for (key, count) in counts.into_iter().filter(|it| it.1 > 0) {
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
            generation: 0,
            target: request.map(target),
            origin: origin.map(|origin| redact.value("origin", origin).into()),
            claims: session.claims.get().map(|claims| redact.claims(claims).to_string()),
            room: session.room.get().map(|address| (address.room, session.client)),
        }
    }

    pub fn parse(comment: &str) -> Option<Self> {
        let get = |key| value(comment, key).map(Cow::into_owned);
        Some(Self {
            opened: get("opened")?.parse().ok()?,
            generation: get("config").map_or(Some(0), |number| number.parse().ok())?,
            route: get("route")?,
            transport: get("transport")?,
            to_websocket: get("upstream").is_some_and(|scheme| scheme == "ws"),
            local: get("local")?,
            target: get("target"),
            origin: get("origin"),
            claims: get("claims"),
            room: get("room").and_then(|id| Some((id.parse().ok()?, get("client")?.parse().ok()?))),
        })
    }
}

impl fmt::Display for SessionComment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { opened, route, transport, local, .. } = self;
        write!(f, "opened={opened} route={route} transport={transport}")?;
        pair(f, "upstream", self.to_websocket.then_some("ws"))?;
        pair(f, "local", Some(local))?;
        if self.generation > 0 {
            write!(f, " config={}", self.generation)?;
        }
        if let Some((room, client)) = self.room {
            write!(f, " room={room} client={client}")?;
        }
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
