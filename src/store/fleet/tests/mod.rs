//! Proxies in one process, on a made-up clock, and the real `merge.lua` on a made-up Redis.

mod merging;
mod reading;

use std::cell::Cell;
use std::sync::Mutex;

use mlua::{Lua, Table};

use super::connection::MergeScript;
use super::*;
use crate::model::{Reason, WallClock};
use crate::store::Value;

const CLIENT: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));

thread_local!(static NOW: Cell<Moment> = const { Cell::new(Moment::START) });

fn now() -> Moment {
    NOW.get()
}

fn pass(seconds: u64) {
    NOW.set(now() + Duration::from_secs(seconds));
}

struct FakeRedis {
    lua: Lua,
    loses_next_reply: bool,
}

impl FakeRedis {
    fn empty() -> Self {
        let lua = Lua::new();
        let redis: Table = lua.load(include_str!("redis.lua")).eval().unwrap();
        lua.globals().set("redis", redis).unwrap();
        lua.globals().set("KEYS", [connection::HEAD]).unwrap();
        Self { lua, loses_next_reply: false }
    }
}

impl MergeScript for FakeRedis {
    fn merge(&mut self, arguments: Vec<Vec<u8>>) -> Result<redis::Value, RedisError> {
        let arguments = arguments.iter().map(|it| self.lua.create_string(it).unwrap());
        self.lua.globals().set("ARGV", Vec::from_iter(arguments)).unwrap();
        let reply = to_reply(self.lua.load(include_str!("../merge.lua")).eval().unwrap());
        if std::mem::take(&mut self.loses_next_reply) {
            Err(RedisError::Timeout)
        } else {
            Ok(reply)
        }
    }
}

fn to_reply(value: mlua::Value) -> redis::Value {
    match value {
        mlua::Value::Integer(number) => redis::Value::Int(number),
        mlua::Value::Number(number) => panic!("Dragonfly would send {number} as a float"),
        mlua::Value::String(text) => redis::Value::BulkString(text.as_bytes().to_vec()),
        mlua::Value::Table(items) => {
            redis::Value::Array(items.sequence_values().map(|it| to_reply(it.unwrap())).collect())
        }
        _ => redis::Value::Nil,
    }
}

struct Host {
    store: Store,
    expelled: Mutex<Vec<IpAddr>>,
}

impl FleetMember for Host {
    fn store(&self) -> &Store {
        &self.store
    }

    fn close_sessions_of(&self, client: IpAddr) {
        self.expelled.lock().unwrap().push(client);
    }

    fn set_redis_addresses(&self, _: &[SocketAddr]) {}

    fn take_usage(&self, _: usize) -> Vec<LimiterUsage> {
        Vec::new()
    }
}

struct Proxy {
    host: Arc<Host>,
    replica: Replica,
}

impl Proxy {
    fn new() -> Self {
        let store = Store::shared(WallClock::default());
        store.calendar.set(Moment::START, Duration::from_secs(1_800_000_000));
        let shared = store.fleet.clone().unwrap();
        let host = Arc::new(Host { store, expelled: Mutex::default() });
        Self { replica: Replica::new(host.clone(), shared, now), host }
    }

    fn sync(&mut self, redis: &mut FakeRedis) {
        loop {
            match self.replica.round(redis, &[]).unwrap() {
                Progress::InSync => return,
                Progress::Behind => {}
                Progress::Lost => self.replica.catch_up(redis).unwrap(),
            }
        }
    }

    fn ban(&self, seconds: u64) {
        self.host.store.ban(CLIENT, Duration::from_secs(seconds), &(&Reason::Kicked).into(), now());
    }

    fn unban(&self) {
        assert!(self.host.store.unban(CLIENT, now()));
    }

    fn banned_for(&self) -> Option<u64> {
        let store = &self.host.store;
        store.ban_of(CLIENT, now()).map(|ban| (ban.ends - store.calendar.unix(now())).as_secs())
    }

    fn set(&self, value: Option<i64>, ttl: Option<u64>) {
        let (value, ttl) = (value.map(Value::Integer), ttl.map(Duration::from_secs));
        self.host.store.set(b"k", value, ttl, now()).unwrap();
    }

    fn incr(&self, by: i64, ttl: Option<u64>) {
        self.host.store.incr(b"k", by, ttl.map(Duration::from_secs), now()).unwrap();
    }

    fn get(&self) -> Option<i64> {
        let Value::Integer(number) = self.host.store.get(b"k", now())? else { panic!() };
        Some(number)
    }
}
