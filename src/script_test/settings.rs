//! Reads the tables that describe a test's routes and clients.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use mlua::{Error, Result, Value};
use serde_json::{Value as Json, json};

use super::simulation::TestList;
use crate::config::{Config, to_yaml};
use crate::model::{Request, Transport};
use crate::net::Listener;
use crate::script::StepBudget;
use crate::script::arguments::{integer, optional, options, string, wrong_type, wrong_value};
use crate::script::json::JsonReader;

const CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const BOUND_PORT: u16 = 7777;
const UPSTREAM: &str = "udp://192.0.2.100:7777";
const LISTEN: [&str; 3] = ["ws://0.0.0.0:8348", "udp://0.0.0.0:8349", "tcp://0.0.0.0:8350"];
/// These keys of a test's route belong to the config's top level.
const TOP_LEVEL: [&str; 1] = ["http"];

/// A client as a test describes it.
pub struct ClientSettings {
    pub ip: IpAddr,
    pub port: Option<u16>,
    pub listen_port: Option<u16>,
    pub transport: Option<Transport>,
    /// `None` if the test gave no path, query, headers or origin.
    pub upgrade: Option<Upgrade>,
    pub claims: Option<String>,
    /// The secret of the room to join, and the UDP port that the member binds and sends from.
    pub room: Option<String>,
    pub bind: u16,
}

#[derive(Default)]
pub struct Upgrade {
    path: Option<String>,
    query: Vec<(String, String)>,
    headers: Vec<(String, String)>,
}

impl Upgrade {
    pub fn request(self, listener: &Listener) -> Request {
        let path =
            self.path.unwrap_or_else(|| format!("/{}", listener.path.trim_start_matches('/')));
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(self.query).finish();
        Request::new(&format!("{path}?{query}"), self.headers)
    }
}

/// Parses the route as if it were a config beside the test file, so that it gets the same checks.
pub fn config(
    name: &str,
    settings: &Value,
    test_file: &Path,
    lists: &[TestList],
    budget: &StepBudget,
) -> Result<Config> {
    let Json::Object(mut route) = to_json("a route", settings, budget)? else {
        return Err(wrong_type("a route", "a table of its config keys", settings));
    };
    let upstream = route.entry("upstream").or_insert(UPSTREAM.into()).as_str();
    let is_mode = |word: &str| !word.contains(':') && !word.eq_ignore_ascii_case("script");
    let needs_websocket = upstream.is_some_and(is_mode) || route.contains_key("tickets");
    route.entry("listen").or_insert(if needs_websocket { json!(LISTEN[0]) } else { json!(LISTEN) });

    let mut config = json!({"admin": "off"});
    for key in TOP_LEVEL {
        route.remove(key).into_iter().for_each(|value| config[key] = value);
    }
    config["lists"] = lists.iter().map(|it| (&*it.list.file.name, &*it.list.file.name)).collect();
    config["routes"] = json!({name: route});
    blank_empty_tables(&mut config);
    Config::parse(&to_yaml(&config), &test_file.with_file_name("(route)"))
        .map_err(|problems| Error::runtime(format!("the route is wrong\n{problems}")))
}

pub fn client(settings: &Value, budget: &StepBudget) -> Result<ClientSettings> {
    let names = [
        "ip",
        "port",
        "listen_port",
        "transport",
        "claims",
        "room",
        "bind",
        "path",
        "query",
        "headers",
        "origin",
    ];
    let [ip, port, listen_port, transport, claims, room, bind, request @ ..] =
        optional(settings, |settings| options("client", settings, names))?
            .unwrap_or([const { Value::Nil }; 11]);
    let number = |what, port| optional(port, |port| Ok(integer(what, port, 1..=65_535)? as u16));
    let has_request = request.iter().any(|part| !part.is_nil());
    Ok(ClientSettings {
        ip: optional(&ip, address)?.unwrap_or(CLIENT.into()),
        port: number("`port`", &port)?,
        listen_port: number("`listen_port`", &listen_port)?,
        room: optional(&room, |room| text("`room`", room))?,
        bind: number("`bind`", &bind)?.unwrap_or(BOUND_PORT),
        transport: optional(&transport, scheme)?,
        upgrade: has_request.then(|| upgrade(&request)).transpose()?,
        claims: optional(&claims, |claims| match to_json("`claims`", claims, budget)? {
            object @ Json::Object(_) => Ok(object.to_string()),
            _ => Err(wrong_type("`claims`", "a table of names and values", claims)),
        })?,
    })
}

fn address(ip: &Value) -> Result<IpAddr> {
    let ip = text("`ip`", ip)?;
    let wrong = |_| wrong_value("`ip`", "an IP address", format_args!("{ip:?}"));
    ip.parse().map(|ip: IpAddr| ip.to_canonical()).map_err(wrong)
}

fn scheme(transport: &Value) -> Result<Transport> {
    let word = text("`transport`", transport)?;
    let known = [Transport::Ws, Transport::Udp, Transport::Tcp, Transport::Wt, Transport::Rtc];
    (known.into_iter().find(|transport| transport.scheme() == word)).ok_or_else(|| {
        wrong_value("`transport`", "ws, udp, tcp, wt or rtc", format_args!("{word:?}"))
    })
}

fn upgrade([path, query, headers, origin]: &[Value; 4]) -> Result<Upgrade> {
    let path = optional(path, |path| text("`path`", path))?;
    if path.as_ref().is_some_and(|path| !path.starts_with('/') || path.contains('?')) {
        return Err(Error::runtime("`path` starts with a slash, and leaves the query to `query`"));
    }
    let mut headers = pairs("`headers`", headers)?;
    headers.extend(optional(origin, |origin| Ok(("origin".into(), text("`origin`", origin)?)))?);
    if headers.iter().any(|(name, value)| name.contains([':', '\n']) || value.contains('\n')) {
        return Err(Error::runtime("a header cannot have a line break, nor its name a colon"));
    }
    Ok(Upgrade { path, query: pairs("`query`", query)?, headers })
}

pub fn pairs(what: &str, table: &Value) -> Result<Vec<(String, String)>> {
    let (names, values) = (format!("a name in {what}"), format!("a value in {what}"));
    let pair = |(name, value)| Ok((text(&names, &name)?, text(&values, &value)?));
    match table {
        Value::Nil => Ok(Vec::new()),
        Value::Table(table) => table.pairs().map(|entry| entry.and_then(pair)).collect(),
        other => Err(wrong_type(what, "a table", other)),
    }
}

pub fn text(what: &str, value: &Value) -> Result<String> {
    String::from_utf8(string(what, value)?.to_vec())
        .map_err(|_| wrong_value(what, "UTF-8 text", "other bytes"))
}

fn to_json(what: &str, value: &Value, budget: &StepBudget) -> Result<Json> {
    JsonReader { what, budget, is_strict: true }.read(value)
}

/// Replaces `{}` with null, which a config accepts as either an empty list or an empty map. Values
/// under `with` are left alone: they cannot be null, and reach the script as `{}` either way.
fn blank_empty_tables(json: &mut Json) {
    match json {
        Json::Object(map) if map.is_empty() => *json = Json::Null,
        Json::Object(map) => {
            let own = map.iter_mut().filter(|(key, _)| *key != "with");
            own.for_each(|(_, value)| blank_empty_tables(value));
        }
        Json::Array(items) => items.iter_mut().for_each(blank_empty_tables),
        _ => {}
    }
}
