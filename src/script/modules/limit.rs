//! `limit`: named rate limiters. A handle has the settings, and [`LimiterBuckets`] has the tokens.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use mlua::{Error, Lua, Result, Table, UserData, UserDataMethods, Value};
use ring::digest::{SHA256, digest};

use crate::model::Moment;
use crate::script::arguments::{
    integer, name, number, optional, options, plain, receiver, wrong_type, wrong_value,
};
use crate::script::call::CallContext;
use crate::script::limiters::{LimiterBuckets, LimiterSettings};

/// For one route.
const MAX_LIMITERS: usize = 64;
/// A longer key is kept as its digest.
const MAX_KEY: usize = 64;
/// A bucket counts in whole nanoseconds, in 64 bits.
const MAX_RATE: f64 = 1e9;
const MAX_SECONDS_TO_FILL: f64 = 1e9;
/// For the hashing and the lock.
const STEPS_TO_TAKE: usize = 30;

type Method = fn(&LimiterBuckets, &[u8], u64, LimiterSettings, Moment) -> bool;

struct Limiter {
    call: Rc<CallContext>,
    name: String,
    /// Whether the script asked for `scope = "fleet"`, even if there is no fleet.
    is_fleet: bool,
    limits: LimiterSettings,
    /// Looked up at first use, so that loading a script changes nothing.
    buckets: OnceCell<Arc<LimiterBuckets>>,
}

pub fn module(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    let declared = RefCell::new(HashMap::new());
    let new = call.function(lua, move |_, call, settings: Value| {
        let (limiter, mut declared) = (Limiter::new(call, &settings)?, declared.borrow_mut());
        if declared.len() == MAX_LIMITERS && !declared.contains_key(&limiter.name) {
            return Err(Error::runtime(format!("a route may have {MAX_LIMITERS} limiters")));
        }
        let wanted = (limiter.limits, limiter.is_fleet);
        if *declared.entry(limiter.name.clone()).or_insert(wanted) != wanted {
            return Err(Error::runtime(format!(
                "the route already has a limiter `{}`, with another rate, burst or scope; rename one",
                limiter.name
            )));
        }
        Ok(limiter)
    })?;
    lua.create_table_from([("new", new)])
}

impl Limiter {
    fn new(call: &Rc<CallContext>, settings: &Value) -> Result<Self> {
        call.check_loading("limit.new")?;
        let [named, rate, burst, scope] =
            options("limiter", settings, ["name", "rate", "burst", "scope"])?;
        let (name, rate) = (name("a limiter's `name`", &named)?, number("`rate`", &rate)?);
        let burst = optional(&burst, |burst| number("`burst`", burst))?.unwrap_or(rate.max(1.0));
        if rate <= 0.0 || rate > MAX_RATE {
            return Err(wrong_value("`rate`", "above 0 and at most 1e9", rate));
        }
        if burst < 1.0 || burst / rate > MAX_SECONDS_TO_FILL {
            return Err(wrong_value("`burst`", "from 1 to 1e9 times `rate`", burst));
        }
        let is_fleet = match optional(&scope, |scope| plain("`scope`", scope))?.as_deref() {
            None | Some("process") => false,
            Some("fleet") => true,
            Some(other) => return Err(wrong_value("`scope`", "\"process\" or \"fleet\"", other)),
        };
        let limits =
            LimiterSettings { rate, burst, is_shared: is_fleet && call.shared.store.is_shared() };
        Ok(Self { call: call.clone(), name, is_fleet, limits, buckets: OnceCell::new() })
    }

    fn apply(&self, name: &str, method: Method, key: &Value, amount: &Value) -> Result<bool> {
        let now = self.call.now_in_hook(name)?;
        let Self { call, name, limits, buckets, .. } = self;
        call.budget.charge(STEPS_TO_TAKE)?;
        let amount = optional(amount, |amount| integer("an amount", amount, 0..=i64::MAX))?;
        let buckets = buckets.get_or_init(|| call.shared.limiters.open(&call.route, name, now));
        let apply = |key: &[u8]| Ok(method(buckets, key, amount.unwrap_or(1) as u64, *limits, now));
        match key {
            Value::Nil => apply(b""),
            Value::Integer(_) | Value::Number(_) => apply(plain("a key", key)?.as_bytes()),
            Value::String(key) => match &*key.as_bytes() {
                short if short.len() <= MAX_KEY => apply(short),
                long => {
                    call.budget.charge_slow_bytes(long.len())?;
                    apply(digest(&SHA256, long).as_ref())
                }
            },
            other => Err(wrong_type("a key", "a string or a number", other)),
        }
    }
}

impl UserData for Limiter {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_function("take", |_, (limiter, key, amount): (Value, Value, Value)| {
            receiver::<Self>(&limiter, "limiter", "take")?.apply(
                "limiter:take",
                LimiterBuckets::take,
                &key,
                &amount,
            )
        });
        methods.add_function("has", |_, (limiter, key, amount): (Value, Value, Value)| {
            receiver::<Self>(&limiter, "limiter", "has")?.apply(
                "limiter:has",
                LimiterBuckets::has,
                &key,
                &amount,
            )
        });
    }
}
