//! A Lua expression that selects packets. It runs in a script's sandbox and budget, and can change
//! nothing.

use std::net::SocketAddr;
use std::rc::Rc;

use mlua::{Function, Lua, Result, Table, Value};

use super::arguments::unknown_field;
use super::budget::STEPS_PER_CALL;
use super::error::{self, HOST_CHUNK, key_text};
use super::packet::nil_if_short;
use super::{Standalone, session, tables};
use crate::config;
use crate::metrics::RouteMetrics;
use crate::model::{DecodeError, Decoded, Direction, Moment, SessionInfo, Verdict};

const ARGUMENTS: &[&str] = &["packet", "session", "message", "verdict", "reason"];
#[rustfmt::skip]
const PACKET: &[&str] = &[
    "from", "len", "data", "server_ip", "server_port", "decoded", "error", "duplicate", "late",
    "seq_modulus", "byte", "unpack",
];

pub struct Expression {
    /// Described in `expression.lua`.
    attempt: Function,
    packet_meta: Table,
    session_meta: Table,
    host: Standalone,
}

/// A packet and its verdict, as an expression sees them.
pub struct ExpressionInput<'a> {
    pub session: &'a Rc<SessionInfo>,
    pub from: Direction,
    pub data: &'a [u8],
    pub server: SocketAddr,
    pub decoded: Option<&'a Decoded>,
    pub error: Option<&'a DecodeError>,
    pub duplicate: bool,
    pub late: bool,
    pub verdict: &'a Verdict,
}

impl Expression {
    pub fn new(text: &str, metrics: &RouteMetrics) -> std::result::Result<Self, String> {
        let source = format!("local {} = ...; return {text}", ARGUMENTS.join(", "));
        let file = config::Script::built_in("expression", source.as_bytes());
        if text.trim().is_empty() {
            return Err("the expression is empty".into());
        }
        let host = Standalone::new(&file, metrics).expect("the host's own Lua loads");
        let chunk = host.compile().map_err(|failure| failure.text)?;
        Ok(Self::with_chunk(chunk, text.contains("message"), host).expect("a new state has room"))
    }

    fn with_chunk(chunk: Function, by_message: bool, host: Standalone) -> Result<Self> {
        let lua = host.lua();
        // A misspelt name would otherwise be nil, and would silently select nothing.
        host.globals.set_metatable(Some(strict_metatable(lua, "filter", ARGUMENTS)?))?;
        let driver = lua.load(include_str!("expression.lua")).set_name(HOST_CHUNK);
        let attempt = driver.call((chunk, &host.globals, by_message, nil_if_short(lua)?))?;
        let packet_meta = strict_metatable(lua, "packet", PACKET)?;
        let session_meta = session::fields_metatable(lua, &host.call)?;
        host.end_loading(Moment::START);
        Ok(Self { attempt, packet_meta, session_meta, host })
    }

    /// Whether the expression is true for any of the packet's messages. If it is true for none and
    /// raised errors, the first of them is returned.
    pub fn holds(&self, subject: &ExpressionInput) -> std::result::Result<bool, String> {
        let full_message = |error| error::message(&error);
        let (lua, call) = (self.host.lua(), &self.host.call);
        let outcome = lua.create_table().map_err(full_message)?;
        let (packet, session) = self.objects(subject).map_err(full_message)?;
        let (verdict, reason) = subject.verdict.words();

        call.session.replace(Some(subject.session.clone()));
        let arguments = (&outcome, packet, session, verdict, reason);
        let ran = self.host.run(&self.attempt, arguments, STEPS_PER_CALL);
        call.discard_actions();
        ran.map_err(|failure| failure.text)?;
        outcome.raw_get("holds").map_err(full_message)
    }

    fn objects(&self, subject: &ExpressionInput) -> Result<(Table, Table)> {
        let lua = self.host.lua();
        let packet = lua.create_table_with_capacity(0, PACKET.len())?;
        packet.raw_set("from", subject.from.sender())?;
        packet.raw_set("len", subject.data.len())?;
        packet.raw_set("data", bstr::BStr::new(subject.data))?;
        packet.raw_set("server_ip", subject.server.ip().to_string())?;
        packet.raw_set("server_port", subject.server.port())?;
        packet
            .raw_set("decoded", subject.decoded.map(|it| tables::outline(lua, it)).transpose()?)?;
        packet.raw_set("error", subject.error.map(|it| tables::error(lua, it)).transpose()?)?;
        packet.raw_set("duplicate", subject.duplicate)?;
        packet.raw_set("late", subject.late)?;
        packet.raw_set("seq_modulus", subject.decoded.and_then(tables::seq_modulus))?;
        packet.set_metatable(Some(self.packet_meta.clone()))?;
        let session = lua.create_table()?;
        session.set_metatable(Some(self.session_meta.clone()))?;
        Ok((packet, session))
    }
}

/// Makes a metatable that raises an error when a missing key is read, unless it is one of `names`.
fn strict_metatable(lua: &Lua, object: &'static str, names: &'static [&str]) -> Result<Table> {
    let index = lua.create_function(move |_, (_, key): (Value, Value)| match key_text(&key) {
        name if names.contains(&&*name) => Ok(Value::Nil),
        name => Err(unknown_field(object, &name, names)),
    })?;
    lua.create_table_from([("__index", index)])
}
