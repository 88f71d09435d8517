//! `crypto`: digests, secrets and their encodings. All take and give strings of bytes.

use std::rc::Rc;

use data_encoding::{BASE64, BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER, HEXLOWER_PERMISSIVE};
use mlua::{BorrowedBytes, Error, Lua, LuaString, Result, Table, Value};
use ring::digest::{SHA256, digest};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;

use crate::script::arguments::{integer, string};
use crate::script::call::CallContext;

type Conversion = fn(&[u8]) -> Option<Vec<u8>>;

const CONVERSIONS: [(&str, Conversion); 5] = [
    ("sha256", |data| Some(digest(&SHA256, data).as_ref().into())),
    ("to_hex", |data| Some(HEXLOWER.encode(data).into())),
    ("from_hex", |text| HEXLOWER_PERMISSIVE.decode(text).ok()),
    ("to_base64", |data| Some(BASE64.encode(data).into())),
    ("from_base64", from_base64),
];

pub fn module(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    let module = lua.create_table_from([
        ("hmac_sha256", call.function(lua, hmac_sha256)?),
        ("equal", call.function(lua, equal)?),
        ("random", call.function(lua, random)?),
        ("crc32", call.function(lua, crc32)?),
    ])?;
    for (name, convert) in CONVERSIONS {
        let function = call.function(lua, move |lua, call, data: Value| {
            let converted = convert(&charged_bytes(call, "the data", &data)?);
            converted.map(|bytes| lua.create_string(bytes)).transpose()
        })?;
        module.set(name, function)?;
    }
    Ok(module)
}

fn hmac_sha256(
    lua: &Lua,
    call: &Rc<CallContext>,
    (key, data): (Value, Value),
) -> Result<LuaString> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &charged_bytes(call, "the key", &key)?);
    lua.create_string(hmac::sign(&key, &charged_bytes(call, "the data", &data)?))
}

/// Compares digests, so that strings of different lengths take no short cut.
fn equal(_: &Lua, call: &Rc<CallContext>, (a, b): (Value, Value)) -> Result<bool> {
    let hash =
        |side| charged_bytes(call, "what is compared", side).map(|bytes| digest(&SHA256, &bytes));
    Ok(hash(&a)?.as_ref().ct_eq(hash(&b)?.as_ref()).into())
}

fn random(lua: &Lua, call: &Rc<CallContext>, count: Value) -> Result<LuaString> {
    let count = integer("the number of bytes", &count, 0..=i64::MAX)? as usize;
    call.budget.charge_slow_bytes(count)?;
    let mut bytes = vec![0; count];
    let failed = |_| Error::runtime("the system has no random bytes to give");
    SystemRandom::new().fill(&mut bytes).map_err(failed)?;
    lua.create_string(bytes)
}

fn crc32(_: &Lua, call: &Rc<CallContext>, data: Value) -> Result<u32> {
    Ok(crc32fast::hash(&charged_bytes(call, "the data", &data)?))
}

/// In either alphabet, padded or not.
fn from_base64(text: &[u8]) -> Option<Vec<u8>> {
    let bare = text.strip_suffix(b"==").or(text.strip_suffix(b"=")).unwrap_or(text);
    BASE64_NOPAD.decode(bare).or_else(|_| BASE64URL_NOPAD.decode(bare)).ok()
}

fn charged_bytes(call: &CallContext, what: &str, value: &Value) -> Result<BorrowedBytes> {
    let bytes = string(what, value)?;
    call.budget.charge_slow_bytes(bytes.len())?;
    Ok(bytes)
}
