//! The objects that a test file sees: `t`, a route and a client.

use std::cell::RefCell;
use std::net::SocketAddrV4;
use std::path::Path;
use std::rc::Rc;

use mlua::{Error, IntoLua, Lua, MetaMethod, Result, Table, UserData, UserDataMethods, Value};

use super::log::TestLog;
use super::simulation::Simulation;
use super::{compare, packets, settings};
use crate::config::parse_duration;
use crate::model::{Direction, Reason};
use crate::offline::Relayed;
use crate::script::arguments::{
    optional, receiver, string, unknown_field, wrong_type, wrong_value,
};
use crate::script::{key_text, message};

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

/// A method of a `T`. Each takes up to two arguments.
type Method<T> = (&'static str, fn(&Lua, &T, &Value, &Value) -> Result<Value>);

const CONTEXT: [Method<TestContext>; 4] = [
    ("route", |lua, context, keys, _| context.route(keys)?.into_lua(lua)),
    ("advance", |_, context, span, _| context.advance(span).map(|()| Value::Nil)),
    ("equal", |_, _, found, expected| compare::equal(found, expected).map(|()| Value::Nil)),
    ("fails", |_, context, body, text| context.fails(body, text).map(|()| Value::Nil)),
];
const ROUTE: [Method<LuaRoute>; 2] = [
    ("connect", |lua, route, client, _| route.connect(client)?.into_lua(lua)),
    ("reload", |_, route, keys, _| route.load(keys).map(|()| Value::Nil)),
];
const CLIENT: [Method<LuaClient>; 3] = [
    ("send", |lua, client, data, to| client.relay(lua, Direction::FromClient, data, to)),
    ("receive", |lua, client, data, from| client.relay(lua, Direction::FromServer, data, from)),
    ("close", |_, client, _, _| client.close().map(|()| Value::Nil)),
];
const CLIENT_FIELDS: [&str; 6] =
    ["refused", "closed", "server", "tags", "sent_to_client", "sent_to_server"];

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

    /// Runs an action that may call hooks, and fails the test at the calling line if a hook fails.
    fn run_action<T>(&self, action: impl FnOnce(&mut Simulation) -> Result<T>) -> Result<T> {
        let simulation = &mut *self.simulation.borrow_mut();
        let outcome = action(simulation).and_then(|value| simulation.settle().map(|()| value));
        self.log.check_scripts().map_err(Error::runtime).and(outcome)
    }
}

impl LuaRoute {
    fn load(&self, keys: &Value) -> Result<()> {
        let config = settings::config(&self.name, keys, &self.context.file)?;
        self.context.run_action(|simulation| simulation.load(&config))
    }

    fn connect(&self, client: &Value) -> Result<LuaClient> {
        let client = settings::client(client)?;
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

    fn close(&self) -> Result<()> {
        self.context.run_action(|simulation| {
            simulation.sessions[self.index].close(Reason::ClientClosed, simulation.now);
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
            "tags" => lua.create_table_from(session.tags.clone()).map(Value::Table),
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
        register(methods, "t", &CONTEXT, |_, _, name| {
            Err(unknown_field("test", name, &names(&CONTEXT)))
        });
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
        methods.add_function(name, move |lua, (this, first, second): (Value, Value, Value)| {
            method(lua, &*receiver::<T>(&this, object, name)?, &first, &second)
        });
    }
    methods.add_meta_method(MetaMethod::Index, move |lua, this, key: Value| {
        field(this, lua, &key_text(&key))
    });
}

fn names<T>(methods: &[Method<T>]) -> Vec<&'static str> {
    methods.iter().map(|&(name, _)| name).collect()
}
