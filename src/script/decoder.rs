//! A decoder that is written in Lua, for protocols that a schema cannot describe.

use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use bytes::Bytes;
use mlua::{Error, Function, Result, Table, Value};

use super::arguments::{boolean, integer, list, optional, options, wrong_type};
use super::budget::{STEPS_PER_CALL, STEPS_TO_LOAD};
use super::error::{self, HOST_CHUNK, LoadError, LuaError, escape, key_text};
use super::tables::TableReader;
use super::{Standalone, loaded};
use crate::config;
use crate::decode::{Decoder, Protocol};
use crate::metrics::{RouteMetrics, ScriptMetrics};
use crate::model::{DecodeError, Decoded, Direction, Moment, Name, plain_text};

/// Decoders are not told the time, and need it only to pace their log lines.
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Stores the results of `decode` in a table, because [`Standalone`] returns no values.
const CALLER: &str = "local decode, results = ...
    return function(...) results[1], results[2], results[3], results[4] = decode(...) end";

/// One worker's copy, in a Lua state of its own.
#[derive(Clone)]
pub struct LuaProtocol(Rc<LoadedDecoder>);

struct LoadedDecoder {
    name: Name,
    knows_handshake: bool,
    decode: Function,
    caller: Function,
    results: Table,
    route: Arc<str>,
    file: Arc<str>,
    metrics: Arc<ScriptMetrics>,
    lua: Standalone,
}

struct LuaDecoder {
    /// Made for the first packet, where running out of memory can be reported.
    state: Option<Table>,
    protocol: LuaProtocol,
}

impl LuaProtocol {
    pub fn load(
        file: &config::Script,
        route: &RouteMetrics,
    ) -> std::result::Result<Self, LoadError> {
        let named = |failure| LoadError { file: file.name.clone(), failure };
        let lua = Standalone::new(file, route).expect("the host's own Lua loads");
        lua.compile().and_then(|chunk| lua.run(&chunk, (), STEPS_TO_LOAD)).map_err(named)?;
        let loaded = LoadedDecoder::new(lua, file, route).map_err(|error| {
            named(LuaError::new(Some((file.name.clone(), 1)), error::message(&error)))
        })?;
        Ok(Self(Rc::new(loaded)))
    }
}

impl Protocol for LuaProtocol {
    fn name(&self) -> Name {
        self.0.name.clone()
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(LuaDecoder { state: None, protocol: self.clone() })
    }

    fn knows_handshake(&self) -> bool {
        self.0.knows_handshake
    }

    fn is_strict(&self) -> bool {
        true
    }
}

impl Decoder for LuaDecoder {
    fn decode(
        &mut self,
        from: Direction,
        data: &Bytes,
        out: &mut Decoded,
    ) -> std::result::Result<(), DecodeError> {
        let (loaded, now) = (&*self.protocol.0, Moment::START + EPOCH.elapsed());
        loaded.lua.end_loading(now);
        loaded.run(from, data, &mut self.state, out).unwrap_or_else(|failure| {
            loaded::report(&loaded.metrics, &loaded.route, &loaded.file, None, &failure, now);
            Err(DecodeError::new("packet", 0, "the decoder failed"))
        })
    }
}

impl LoadedDecoder {
    fn new(lua: Standalone, file: &config::Script, route: &RouteMetrics) -> Result<Self> {
        let Value::Function(decode) = lua.globals.raw_get("decode")? else {
            return Err(Error::runtime("define `decode(data, from, state)`, without `local`"));
        };
        let name = match lua.globals.raw_get("protocol")? {
            Value::String(name) => plain_text(&name.as_bytes()),
            Value::Nil => {
                let stem = std::path::Path::new(&*file.name).file_stem().unwrap_or_default();
                plain_text(stem.as_encoded_bytes())
            }
            other => return Err(wrong_type("`protocol`", "a string", &other)),
        };
        let handshake =
            optional(&lua.globals.raw_get("handshake")?, |it| boolean("`handshake`", it))?;
        let results = lua.lua().create_table_with_capacity(4, 0)?;
        Ok(Self {
            name: name.into(),
            knows_handshake: handshake.unwrap_or(false),
            caller: lua.lua().load(CALLER).set_name(HOST_CHUNK).call((&decode, &results))?,
            decode,
            results,
            route: route.name().clone(),
            file: file.name.clone(),
            metrics: route.script(&file.name),
            lua,
        })
    }

    /// The outer error is the decoder's fault, and the inner one the packet's.
    fn run(
        &self,
        from: Direction,
        data: &Bytes,
        state: &mut Option<Table>,
        out: &mut Decoded,
    ) -> std::result::Result<std::result::Result<(), DecodeError>, LuaError> {
        let placed = |failure: LuaError| LuaError {
            place: failure.place.or_else(|| self.lua.definition(&self.decode)),
            ..failure
        };
        let from_lua =
            |error| placed(LuaError::new(None, escape(error::message(&error).as_bytes())));
        let state = match state {
            Some(state) => state,
            None => state.insert(self.lua.lua().create_table().map_err(from_lua)?),
        };
        let arguments = (bstr::BStr::new(data), from.sender(), &*state);
        self.lua.run(&self.caller, arguments, STEPS_PER_CALL).map_err(placed)?;
        self.take_results(out).map_err(from_lua)
    }

    fn take_results(&self, out: &mut Decoded) -> Result<std::result::Result<(), DecodeError>> {
        let reader = &mut TableReader::new(self.lua.budget());
        let result = |index: u8| self.results.raw_get::<Value>(index);
        match (result(1)?, result(2)?) {
            (Value::Table(packet), _) => {
                // A table has no order, so a partial result would be arbitrary. `out` gets all or
                // nothing.
                *out = read_packet(reader, &packet, out.clone())?;
                Ok(Ok(()))
            }
            (Value::Nil, problem @ Value::String(_)) => {
                let field = optional(&result(3)?, |field| reader.name("the field", field))?;
                let offset = optional(&result(4)?, |it| integer("the offset", it, 0..=i64::MAX))?;
                let (field, offset) = (field.unwrap_or("packet".into()), offset.unwrap_or(0));
                let problem = reader.name("the problem", &problem)?;
                let [field, problem] = [field, problem].map(|text| escape(text.as_bytes()));
                Ok(Err(DecodeError::new(field, offset as usize, problem)))
            }
            (other, _) => {
                Err(wrong_type("what `decode` returns", "a table, or nil and a problem", &other))
            }
        }
    }
}

fn read_packet(reader: &mut TableReader, packet: &Table, mut out: Decoded) -> Result<Decoded> {
    packet.for_each(|key: Value, value: Value| {
        match &*key_text(&key) {
            "kind" => out.kind = reader.name("`kind`", &value)?,
            "seq" => out.seq = Some(reader.unsigned("`seq`", &value)?),
            "acks" => out.acks = list("`acks`", &value, |ack| reader.unsigned("an ack", ack))?,
            "messages" => out.messages = list("`messages`", &value, |it| reader.message(it))?,
            "signals" => {}
            "protocol" => return Err(Error::runtime("`protocol` is a global, not a packet's key")),
            _ => reader.entry(&mut out.extra, &key, &value)?,
        }
        Ok(())
    })?;
    out.extra.0.sort_by(|(one, _), (other, _)| one.cmp(other));
    out.signals.ack = out.acks.last().copied();
    optional(&packet.raw_get("signals")?, |signals| read_signals(reader, signals, &mut out))?;
    Ok(out)
}

fn read_signals(reader: &mut TableReader, signals: &Value, out: &mut Decoded) -> Result<()> {
    if !signals.is_table() {
        return Err(wrong_type("`signals`", "a table", signals));
    }
    let keys = ["modulus", "ping", "pong", "verified", "disconnect", "player"];
    let [modulus, ping, pong, verified, disconnect, player] =
        options("`signals` table", signals, keys)?;
    let modulus = optional(&modulus, |modulus| integer("`modulus`", modulus, 2..=i64::MAX))?;
    if let (Some(number), Some(modulus)) = (out.seq, modulus.map(i64::cast_unsigned)) {
        if number >= modulus {
            return Err(Error::runtime(format!("`seq` must be below {modulus}, not {number}")));
        }
        out.count(number, modulus);
    }
    out.signals.ping = optional(&ping, |ping| reader.unsigned("`ping`", ping))?;
    out.signals.pong = optional(&pong, |pong| reader.unsigned("`pong`", pong))?;
    out.signals.verified = optional(&verified, |it| boolean("`verified`", it))?.unwrap_or(false);
    out.signals.disconnect =
        optional(&disconnect, |it| boolean("`disconnect`", it))?.unwrap_or(false);
    out.signals.player = optional(&player, |player| reader.name("`player`", player))?;
    Ok(())
}
