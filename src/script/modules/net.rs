//! `net`: sets of addresses, and what counts as one client.

use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;
use mlua::{Error, Lua, Result, Table, UserData, UserDataMethods, Value};

use crate::config;
use crate::model::AddressSet;
use crate::script::arguments::{list, receiver, string};
use crate::script::call::CallContext;
use crate::script::error::key_text;

/// This cost also bounds the memory of sets, which Lua's limit does not cover.
const STEPS_PER_RANGE: usize = 50;
/// The length of an IPv6 address that ends in an IPv4 one.
const LONGEST_ADDRESS: usize = 45;

struct Set {
    call: Rc<CallContext>,
    addresses: AddressSet,
}

pub fn module(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    lua.create_table_from([("set", call.function(lua, set)?), ("key", call.function(lua, key)?)])
}

fn set(_: &Lua, call: &Rc<CallContext>, entries: Value) -> Result<Set> {
    call.check_loading("net.set")?;
    let ranges = list("a set's ranges", &entries, |entry| {
        let text = string("an address or range", entry)?;
        call.budget.charge(STEPS_PER_RANGE + text.len())?;
        config::range(&String::from_utf8_lossy(&text))
            .map_err(|fault| Error::runtime(format!("`{}`: {fault}", key_text(entry))))
    })?;
    Ok(Set { call: call.clone(), addresses: ranges.into_iter().collect() })
}

impl UserData for Set {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_function("contains", |_, (set, ip): (Value, Value)| {
            let set = receiver::<Self>(&set, "set", "contains")?;
            set.call.budget.charge_crossing(0)?;
            Ok(address(&ip)?.is_some_and(|ip| set.addresses.contains(ip)))
        });
    }
}

/// Maps an IPv6 address to its /64, because one client can use any address in it.
fn key(_: &Lua, _: &Rc<CallContext>, ip: Value) -> Result<Option<String>> {
    Ok(address(&ip)?.map(|ip| match ip {
        IpAddr::V4(_) => ip.to_string(),
        IpAddr::V6(_) => IpNet::new_assert(ip, 64).trunc().to_string(),
    }))
}

/// The text may be a client's, so it is no error if it is not an address.
fn address(value: &Value) -> Result<Option<IpAddr>> {
    let text = string("an address", value)?;
    let short = Some(&*text).filter(|text| text.len() <= LONGEST_ADDRESS);
    let ip = short.and_then(|text| str::from_utf8(text).ok()?.parse::<IpAddr>().ok());
    Ok(ip.map(|ip| ip.to_canonical()))
}
