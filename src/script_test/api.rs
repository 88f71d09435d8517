//! The objects that a test file sees: `t`, a route and a client.

use std::cell::RefCell;
use std::net::SocketAddrV4;
use std::path::Path;
use std::rc::Rc;

use mlua::{Error, IntoLua, Lua, MetaMethod, Result, Table, UserData, UserDataMethods, Value};

use super::log::Log;
use super::world::World;
use super::{compare, packets, settings};
use crate::config::parse_duration;
use crate::model::{Direction, Reason};
use crate::offline::Relayed;
use crate::script::arguments::{
    optional, receiver, string, unknown_field, wrong_type, wrong_value,
};
use crate::script::{key_text, message};

/// What a test is handed as `t`.
#[derive(Clone)]
pub struct Bench {
    pub world: Rc<RefCell<World>>,
    pub log: Log,
    pub file: Rc<Path>,
}

struct Route {
    bench: Bench,
    name: String,
}

struct Client {
    bench: Bench,
    index: usize,
}

/// A method of a `T`. Each takes up to two arguments.
type Method<T> = (&'static str, fn(&Lua, &T, &Value, &Value) -> Result<Value>);

const BENCH: [Method<Bench>; 4] = [
    ("route", |lua, bench, keys, _| bench.route(keys)?.into_lua(lua)),
    ("advance", |_, bench, span, _| bench.advance(span).map(|()| Value::Nil)),
    ("equal", |_, _, found, expected| compare::equal(found, expected).map(|()| Value::Nil)),
    ("fails", |_, bench, body, text| bench.fails(body, text).map(|()| Value::Nil)),
];
const ROUTE: [Method<Route>; 2] = [
    ("connect", |lua, route, caller, _| route.connect(caller)?.into_lua(lua)),
    ("reload", |_, route, keys, _| route.load(keys).map(|()| Value::Nil)),
];
const CLIENT: [Method<Client>; 3] = [
    ("send", |lua, client, data, to| client.relay(lua, Direction::FromClient, data, to)),
    ("receive", |lua, client, data, from| client.relay(lua, Direction::FromServer, data, from)),
    ("close", |_, client, _, _| client.close().map(|()| Value::Nil)),
];
const CLIENT_FIELDS: [&str; 6] =
    ["refused", "closed", "server", "tags", "sent_to_client", "sent_to_server"];

impl Bench {
    fn route(&self, keys: &Value) -> Result<Route> {
        let route = Route { bench: self.clone(), name: self.world.borrow().next_route_name() };
        route.load(keys).map(|()| route)
    }

    fn advance(&self, span: &Value) -> Result<()> {
        let span = settings::text("a duration such as \"1s\"", span)?;
        let span = parse_duration(&span).map_err(Error::runtime)?;
        self.act(|world| world.advance(span))
    }

    fn fails(&self, body: &Value, text: &Value) -> Result<()> {
        let body =
            body.as_function().ok_or_else(|| wrong_type("what fails", "a function", body))?;
        let text = settings::text("the text of the error", text)?;
        let outcome = body.call::<()>(()).map_err(|error| message(&error));
        // Running out of steps is never the error that was meant.
        self.world.borrow().budget.charge(0)?;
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

    /// Does something that may run hooks, and stops the test at this line if one fails.
    fn act<T>(&self, action: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        let world = &mut *self.world.borrow_mut();
        let outcome = action(world).and_then(|value| world.settle().map(|()| value));
        self.log.check_scripts().map_err(Error::runtime).and(outcome)
    }
}

impl Route {
    fn load(&self, keys: &Value) -> Result<()> {
        let config = settings::config(&self.name, keys, &self.bench.file)?;
        self.bench.act(|world| world.load(&config))
    }

    fn connect(&self, caller: &Value) -> Result<Client> {
        let caller = settings::caller(caller)?;
        let index = self.bench.act(|world| world.connect(&self.name, caller))?;
        Ok(Client { bench: self.bench.clone(), index })
    }
}

impl Client {
    fn relay(&self, lua: &Lua, from: Direction, data: &Value, server: &Value) -> Result<Value> {
        let (data, server) = (self.bytes(from, data)?, optional(server, server_address)?);
        let Relayed { verdict, data, delay, reading } = self.bench.act(|world| {
            world.budget.charge_bytes(data.len())?;
            world.sessions[self.index].relay(from, &data, server, world.now).map_err(Error::runtime)
        })?;
        let (verdict, reason) = verdict.words();
        let result = lua.create_table_from([("verdict", Some(verdict)), ("reason", reason)])?;
        result.set("data", data.as_deref().map(bstr::BStr::new))?;
        result.set("delay", delay.map(|delay| delay.as_nanos() as f64 / 1e6))?;
        packets::describe(lua, &result, &reading, &self.bench.world.borrow().budget)?;
        Ok(Value::Table(result))
    }

    fn bytes(&self, from: Direction, packet: &Value) -> Result<Vec<u8>> {
        let Value::Table(packet) = packet else { return Ok(string("a packet", packet)?.to_vec()) };
        let world = self.bench.world.borrow();
        packets::encode(world.protocols(self.index), from, packet, &world.budget)
    }

    fn close(&self) -> Result<()> {
        self.bench.act(|world| {
            world.sessions[self.index].close(Reason::ClientClosed, world.now);
            Ok(())
        })
    }

    fn field(&self, lua: &Lua, name: &str) -> Result<Value> {
        let world = self.bench.world.borrow();
        let session = &world.sessions[self.index];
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

impl UserData for Bench {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        offer(methods, "t", &BENCH, |_, _, name| Err(unknown_field("test", name, &names(&BENCH))));
    }
}

impl UserData for Route {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        let unknown = |_: &_, _: &_, name: &str| Err(unknown_field("route", name, &names(&ROUTE)));
        offer(methods, "route", &ROUTE, unknown);
    }
}

impl UserData for Client {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        offer(methods, "client", &CLIENT, Self::field);
    }
}

/// Any other name goes to `field`, so that a misspelt one is an error and does not equal nil.
fn offer<T: 'static>(
    methods: &mut impl UserDataMethods<T>,
    object: &'static str,
    offered: &[Method<T>],
    field: fn(&T, &Lua, &str) -> Result<Value>,
) {
    for &(name, method) in offered {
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
