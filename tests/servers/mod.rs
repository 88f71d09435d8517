//! A route's servers: their health, where their list comes from, waking them, and Minecraft.

mod discovery;
mod health;
mod minecraft;
mod waiting;

use serde_json::Value;

use crate::support::Proxy;

/// Waits until this field of each of the proxy's servers is as wanted.
#[track_caller]
fn await_servers(proxy: &Proxy, field: &str, wanted: Value) -> Value {
    let column = |answer: &Value| {
        answer["servers"].as_array().unwrap().iter().map(|it| it[field].clone()).collect::<Value>()
    };
    proxy.api().until("servers", |answer| column(answer) == wanted)["servers"].clone()
}
