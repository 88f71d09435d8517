mod disk;
mod memory;
mod transfer;

use std::net::IpAddr;

use super::*;
use crate::model::Reason;

fn at(seconds: u64) -> Moment {
    Moment::START + secs(seconds)
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn bytes(bytes: &[u8]) -> Option<Value> {
    Some(Value::Bytes(bytes.into()))
}
