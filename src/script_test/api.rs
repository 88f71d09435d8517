//! The objects that a test file sees: `t`, a route and a client.

use std::cell::RefCell;
use std::net::SocketAddrV4;
use std::path::Path;
use std::rc::Rc;

use mlua::{
    Error, IntoLua, Lua, MetaMethod, Result, Table, UserData, UserDataMethods, Value, Variadic,
};

use super::log::TestLog;
use super::simulation::Simulation;
use super::{compare, packets, settings};
use crate::config::parse_duration;
use crate::model::{Direction, Packet, Reason};
use crate::net::ListFile;
use crate::offline::Relayed;
use crate::script::arguments::{
    list, name, optional, options, receiver, seconds, string, unknown_field, wrong_type,
    wrong_value,
};
use crate::script::modules::store::stored_value;
use crate::script::{json, key_text, message};
use crate::servers::ServerReport;
use crate::store;

/// The `t` argument of a test.
#[derive(Clone)]
pub struct TestContext {
    pub simulation: Rc<RefCell<Simulation>>,
    pub log: TestLog,
    pub file: Rc<Path>,
}

struct LuaRoute {
    context: TestContext,
    name: String,
}

struct LuaClient {
    context: TestContext,
    index: usize,
}

/// A method of a `T`. Its arguments are padded with nil, so that there are at least three.
type Method<T> = (&'static str, fn(&Lua, &T, &[Value]) -> Result<Value>);

const CONTEXT: [Method<TestContext>; 9] = [
    ("route", |lua, t, it| t.route(&it[0])?.into_lua(lua)),
    ("advance", |_, t, it| t.advance(&it[0]).map(nothing)),
    ("equal", |_, _, it| compare::equal(&it[0], &it[1]).map(nothing)),
    ("fails", |_, t, it| t.fails(&it[0], &it[1]).map(nothing)),
    ("store_get", |lua, t, it| t.store_get(&it[0])?.into_lua(lua)),
    ("store_set", |_, t, it| t.store_set(&it[0], &it[1], &it[2]).map(nothing)),
    ("list", |_, t, it| t.set_list(&it[0], &it[1]).map(nothing)),
    ("http", |_, t, it| t.http(&it[0], &it[1]).map(nothing)),
    ("restart", |_, t, it| t.restart(&it[0]).map(nothing)),
];
const ROUTE: [Method<LuaRoute>; 4] = [
    ("connect", |lua, route, it| route.connect(&it[0])?.into_lua(lua)),
    ("reload", |_, route, it| route.load(&it[0]).map(nothing)),
    ("probe", |_, route, it| route.probe(&it[0]).map(nothing)),
    ("call", |lua, route, it| json::to_lua(lua, &route.call(&it[0], &it[1..])?)),
];
const CLIENT: [Method<LuaClient>; 4] = [
    ("send", |lua, client, it| client.relay(lua, Direction::FromClient, &it[0], &it[1])),
    ("receive", |lua, client, it| client.relay(lua, Direction::FromServer, &it[0], &it[1])),
    ("close", |_, client, _| client.close(Reason::ClientClosed).map(nothing)),
    ("kick", |_, client, _| client.close(Reason::Kicked).map(nothing)),
];
const HTTP_REQUESTS: &str = "http_requests";
const CLIENT_FIELDS: [&str; 8] = [
    "refused",
    "closed",
    "server",
    "tags",
    "sent_to_client",
    "sent_to_server",
    "room_ip",
    "received",
];

impl TestContext {
    fn route(&self, keys: &Value) -> Result<LuaRoute> {
        let route =
            LuaRoute { context: self.clone(), name: self.simulation.borrow().next_route_name() };
        route.load(keys).map(|()| route)
    }

    fn advance(&self, span: &Value) -> Result<()> {
        let span = settings::text("a duration such as \"1s\"", span)?;
        let span = parse_duration(&span).map_err(Error::runtime)?;
        self.run_action(|simulation| simulation.advance(span))
    }

    fn fails(&self, body: &Value, text: &Value) -> Result<()> {
        let body =
            body.as_function().ok_or_else(|| wrong_type("what fails", "a function", body))?;
        let text = settings::text("the text of the error", text)?;
        let outcome = body.call::<()>(()).map_err(|error| message(&error));
        // Exhausting the step budget never counts as the expected error.
        self.simulation.borrow().budget.charge(0)?;
        let found = match outcome.as_ref().map_err(|it| it.split("\nstack traceback").next()) {
            Err(Some(error)) if error.contains(&text) => return Ok(()),
            Err(error) => compare::quote(error.unwrap_or_default().as_bytes()),
            Ok(()) => "no error".into(),
        };
        let expected = format!("an error with {}", compare::quote(text.as_bytes()));
        Err(Error::runtime(format!(
            "not the error that was expected\nexpected: {expected}\nfound:    {found}"
        )))
    }

    fn store_get(&self, key: &Value) -> Result<Option<store::Value>> {
        let simulation = self.simulation.borrow();
        Ok(simulation.shared.store.get(&string("a key", key)?, simulation.now))
    }

    fn store_set(&self, key: &Value, value: &Value, ttl: &Value) -> Result<()> {
        let (key, value) = (string("a key", key)?, optional(value, stored_value)?);
        let (ttl, simulation) =
            (optional(ttl, |it| seconds("an expiry", it))?, self.simulation.borrow());
        simulation.shared.store.set(&key, value, ttl, simulation.now).map_err(Error::runtime)
    }

    fn set_list(&self, list_name: &Value, entries: &Value) -> Result<()> {
        let name = name("a list's name", list_name)?;
        let lines = list("a list's entries", entries, |it| {
            let line = settings::text("an entry", it)?;
            self.simulation.borrow().budget.charge(line.len()).map(|()| line)
        })?;
        let file = ListFile { path: self.file.with_file_name(&name), name: name.into() };
        self.run_action(|simulation| simulation.set_list(&file, lines.join("\n")))
    }

    fn http(&self, url: &Value, answer: &Value) -> Result<()> {
        let simulation = self.simulation.borrow();
        // The answer is kept outside Lua's memory, so this charge bounds it.
        let body = answer.as_table().and_then(|it| it.raw_get::<mlua::LuaString>("body").ok());
        simulation.budget.charge(10_000 + body.map_or(0, |body| body.as_bytes().len()))?;
        simulation.http.add_answer(url, answer)
    }

    fn restart(&self, how: &Value) -> Result<()> {
        let is_crash = match optional(how, |how| settings::text("a restart's kind", how))? {
            Some(kind) if kind != "crash" => {
                return Err(wrong_value(
                    "a restart's kind",
                    "\"crash\" or nil",
                    format_args!("{kind:?}"),
                ));
            }
            kind => kind.is_some(),
        };
        self.run_action(|simulation| simulation.restart(is_crash))
    }

    fn field(&self, lua: &Lua, name: &str) -> Result<Value> {
        match name {
            HTTP_REQUESTS => self.simulation.borrow().http.requests(lua)?.into_lua(lua),
            _ => {
                Err(unknown_field("test", name, &[&names(&CONTEXT)[..], &[HTTP_REQUESTS]].concat()))
            }
        }
    }

    /// Runs an action that may call hooks, and fails the test at the calling line if a hook fails.
    fn run_action<T>(&self, action: impl FnOnce(&mut Simulation) -> Result<T>) -> Result<T> {
        let simulation = &mut *self.simulation.borrow_mut();
        let outcome = action(simulation).and_then(|value| simulation.settle().map(|()| value));
        self.log.check_scripts().map_err(Error::runtime).and(outcome)
    }
}

impl LuaRoute {
    fn load(&self, keys: &Value) -> Result<()> {
        self.context.run_action(|simulation| {
            let Simulation { lists, budget, .. } = simulation;
            let config = settings::config(&self.name, keys, &self.context.file, lists, budget)?;
            simulation.load(config)
        })
    }

    /// A command that is unknown or is refused raises an error, with the text that the API gives.
    fn call(&self, name: &Value, arguments: &[Value]) -> Result<serde_json::Value> {
        let words = arguments.iter().take_while(|it| !it.is_nil());
        let words: Vec<_> =
            words.map(|it| settings::text("an argument", it)).collect::<Result<_>>()?;
        let name = settings::text("a command's name", name)?;
        let outcome =
            self.context.run_action(|simulation| simulation.call(&self.name, &name, &words));
        outcome?.map_err(Error::runtime)
    }

    /// `answer` is what the servers say of themselves, or false if they are down.
    fn probe(&self, answer: &Value) -> Result<()> {
        let report = match answer {
            Value::Boolean(false) => None,
            Value::Table(said) => {
                options("probe", answer, ["name", "map", "players", "max_players", "details"])?;
                Some(ServerReport {
                    name: said.get("name")?,
                    map: said.get("map")?,
                    players: said.get("players")?,
                    max_players: said.get("max_players")?,
                    details: said.get::<Option<_>>("details")?.unwrap_or_default(),
                })
            }
            other => return Err(wrong_type("a probe's answer", "a table or false", other)),
        };
        self.context.simulation.borrow().probe(&self.name, report)
    }

    fn connect(&self, client: &Value) -> Result<LuaClient> {
        let client = settings::client(client, &self.context.simulation.borrow().budget)?;
        let index = self.context.run_action(|simulation| simulation.connect(&self.name, client))?;
        Ok(LuaClient { context: self.context.clone(), index })
    }
}

impl LuaClient {
    fn relay(&self, lua: &Lua, from: Direction, data: &Value, server: &Value) -> Result<Value> {
        let (data, server) = (self.bytes(from, data)?, optional(server, server_address)?);
        let Relayed { verdict, data, delay, reading } = self.context.run_action(|simulation| {
            simulation.budget.charge_bytes(data.len())?;
            simulation.sessions[self.index]
                .relay(from, &data, server, simulation.now)
                .map_err(Error::runtime)
        })?;
        let (verdict, reason) = verdict.words();
        let result = lua.create_table_from([("verdict", Some(verdict)), ("reason", reason)])?;
        result.set("data", data.as_deref().map(bstr::BStr::new))?;
        result.set("delay", delay.map(|delay| delay.as_nanos() as f64 / 1e6))?;
        packets::describe(lua, &result, &reading, &self.context.simulation.borrow().budget)?;
        Ok(Value::Table(result))
    }

    fn bytes(&self, from: Direction, packet: &Value) -> Result<Vec<u8>> {
        let Value::Table(packet) = packet else { return Ok(string("a packet", packet)?.to_vec()) };
        let simulation = self.context.simulation.borrow();
        packets::encode(simulation.protocols(self.index), from, packet, &simulation.budget)
    }

    fn close(&self, reason: Reason) -> Result<()> {
        self.context.run_action(|simulation| {
            simulation.sessions[self.index].close(reason, simulation.now);
            Ok(())
        })
    }

    fn field(&self, lua: &Lua, name: &str) -> Result<Value> {
        let simulation = self.context.simulation.borrow();
        let session = &simulation.sessions[self.index];
        let sent = |from: Direction| -> Result<Table> {
            lua.create_sequence_from(session.sent[from as usize].iter().map(bstr::BStr::new))
        };
        match name {
            "refused" => session.refused.as_ref().map(Reason::label).into_lua(lua),
            "closed" => session.closed.as_ref().map(Reason::label).into_lua(lua),
            "server" => session.server.as_ref().map(ToString::to_string).into_lua(lua),
            "room_ip" => session.info.room.get().map(|it| it.ip.to_string()).into_lua(lua),
            "received" => {
                let describe = |packet: &Packet| {
                    let table = lua.create_table_from([("data", bstr::BStr::new(&packet.data))])?;
                    table.set("from", packet.server.map(|it| it.to_string())).map(|()| table)
                };
                let received = simulation.received[self.index].iter().map(describe);
                received.collect::<Result<Vec<_>>>()?.into_lua(lua)
            }
            "tags" => lua.create_table_from(session.tags.iter()).map(Value::Table),
            "sent_to_client" => sent(Direction::FromServer).map(Value::Table),
            "sent_to_server" => sent(Direction::FromClient).map(Value::Table),
            _ => {
                Err(unknown_field("client", name, &[&CLIENT_FIELDS[..], &names(&CLIENT)].concat()))
            }
        }
    }
}

fn server_address(server: &Value) -> Result<SocketAddrV4> {
    let text = settings::text("a server", server)?;
    let wanted = "an IPv4 address and a port";
    text.parse().map_err(|_| wrong_value("a server", wanted, format_args!("{text:?}")))
}

impl UserData for TestContext {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        register(methods, "t", &CONTEXT, Self::field);
    }
}

impl UserData for LuaRoute {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        let unknown = |_: &_, _: &_, name: &str| Err(unknown_field("route", name, &names(&ROUTE)));
        register(methods, "route", &ROUTE, unknown);
    }
}

impl UserData for LuaClient {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        register(methods, "client", &CLIENT, Self::field);
    }
}

/// Other names go to `field`, so that a misspelt name raises an error instead of reading as nil.
fn register<T: 'static>(
    methods: &mut impl UserDataMethods<T>,
    object: &'static str,
    table: &[Method<T>],
    field: fn(&T, &Lua, &str) -> Result<Value>,
) {
    for &(name, method) in table {
        methods.add_function(name, move |lua, (this, mut arguments): (Value, Variadic<Value>)| {
            arguments.extend([const { Value::Nil }; 3]);
            method(lua, &*receiver::<T>(&this, object, name)?, &arguments)
        });
    }
    methods.add_meta_method(MetaMethod::Index, move |lua, this, key: Value| {
        field(this, lua, &key_text(&key))
    });
}

fn nothing((): ()) -> Value {
    Value::Nil
}

fn names<T>(methods: &[Method<T>]) -> Vec<&'static str> {
    methods.iter().map(|&(name, _)| name).collect()
}
