//! What the store reads back: its log on disk, and records in Redis.

use std::fs;

use bstr::BStr;
use mlua::{Function, Lua};
use tollbridge::model::{Moment, WallClock};
use tollbridge::store::record::{Name, Record};
use tollbridge::store::{Ban, OpenError, Store};

use crate::{lines, scratch};

/// Stores a record as anyone could, and then has a proxy read it and write over it.
const ROUND: &str = r#"
    local empty_redis, merge = ...
    KEYS = { "tollbridge:1:head" }
    local function call(...) ARGV = { ... } return merge() end
    return function(name, record)
      local ours = "2 0 9000 9000 sa"
      for verb, argument in pairs { put = ours, claim = "9999999 " .. ours, refund = "sa", spend = "1 1" } do
        redis = empty_redis()
        call("join", "1000", "epoch")
        redis.call("SET", "tollbridge:1:" .. name, record)
        call("scan", "1000", "0")
        assert(call("round", "1000", "epoch", "proxy", "1", "0", verb, name, argument))
      end
    end
"#;

thread_local! {
    static MERGE: (Lua, Function) = {
        let lua = Lua::new();
        let parts = [
            include_str!("../../src/store/fleet/tests/redis.lua"),
            include_str!("../../src/store/fleet/merge.lua"),
        ];
        let [redis, merge] = parts.map(|source| lua.load(source).into_function().unwrap());
        let round = lua.load(ROUND).call((redis, merge)).unwrap();
        (lua, round)
    };
}

/// The input is a log as it is or, after a zero byte, the bodies of records, a line each, which are
/// given their checksums. A log that opens still does when it is cut short.
pub fn journal(input: &[u8]) {
    let Some(bodies) = input.strip_prefix(&[0]) else { return drop(open(input)) };
    let mut log = b"tollbridge store 1\n".to_vec();
    for body in bodies.split(|&byte| byte == b'\n') {
        let length = (body.len() as u32).to_be_bytes();
        let sums = [&length, body].map(|it| crc32fast::hash(it).to_be_bytes());
        log.extend([&length, sums.as_flattened(), body].concat());
    }
    if open(&log).is_ok() {
        open(&log[..crc32fast::hash(input) as usize % log.len()]).unwrap();
    }
}

/// Opening writes the log anew, and that one has the same bans.
fn open(log: &[u8]) -> Result<(), OpenError> {
    let folder = scratch();
    fs::write(folder.path().join("store.log"), log).unwrap();
    let bans = || -> Result<Vec<Ban>, OpenError> {
        let store = Store::open(folder.path(), WallClock::default(), Moment::START)?;
        Ok(store.bans(Moment::START).collect())
    };
    assert_eq!(bans()?, bans().unwrap());
    Ok(())
}

/// A name and, on a second line, a record. Each has one form that is written, and neither can stop
/// the script that runs in Redis.
pub fn redis(input: &[u8]) {
    let [name, record] = lines(input);
    if let Some(decoded) = Name::decode(name) {
        assert_eq!(decoded.encode(), name);
    }
    if let Some(written) = Record::decode(record).map(|it| it.encode()) {
        assert_eq!(Record::decode(&written).unwrap().encode(), written);
    }
    // These keys are the script's own, and no proxy names a record so.
    if matches!(name, b"head" | b"feed" | b"proxy:proxy") {
        return;
    }
    MERGE.with(|(_, merge)| merge.call::<()>((BStr::new(name), BStr::new(record))).unwrap());
}
