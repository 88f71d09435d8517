//! What the two processes say. `mod.rs` has the order.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::Storage;
use crate::metrics::SavedGauge;
use crate::plan::PortIdentity;
use crate::policy::SavedLockouts;
use crate::registry::SavedRecord;
use crate::relay::handover::{Refusals, Transfer};
use crate::script::SavedLimiter;
use crate::servers::SavedServer;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// It comes with the two sockets that lead to the supervisor, and with the admin port's if there is one.
    Offer(Offer),
    /// Its sockets follow.
    Port(PortIdentity, SocketAddr),
    /// A socket of the preceding `Port`. With a generation, it forwards QUIC packets to the older
    /// process of that generation.
    Socket(Option<u8>),
    Offered,
    Store(#[serde(with = "crate::model::base64")] Vec<u8>),
    Record(Box<SavedRecord>),
    Limiter(SavedLimiter),
    Lockouts(SavedLockouts),
    /// These two have the name of a route.
    Servers(Arc<str>, Vec<SavedServer>),
    Gauges(Arc<str>, Vec<SavedGauge>),
    /// For the worker with this index.
    Transfer(usize, Transfer),
    Paused,
    Commit,
    Released,

    Ready,
    Restored(Refusals),
    Started(Started),
    /// Why the new process gives up. Every version has to be able to read this.
    Failed(String),
}

/// What the old process has that the new one's config may ask for too.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub workers: usize,
    /// How many configs have been compiled.
    pub generations: u64,
    pub sessions: usize,
    pub store: StoreIdentity,
    /// The admin port, as the config has it.
    pub admin: Option<SocketAddr>,
    pub rendezvous: Option<SocketAddr>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoreIdentity {
    Memory,
    Folder(PathBuf),
    Redis(String),
}

#[derive(Serialize, Deserialize)]
pub struct Started {
    pub version: String,
    pub pid: u32,
    /// The config keys whose new values have not taken effect.
    pub needs_restart: Vec<String>,
}

impl StoreIdentity {
    pub fn of(storage: Option<&Storage>) -> Self {
        match storage {
            None => Self::Memory,
            Some(Storage::Folder(path)) => {
                Self::Folder(path.canonicalize().unwrap_or(path.clone()))
            }
            Some(Storage::Redis(redis)) => Self::Redis(redis.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::Message;

    /// If this fails, the format has changed. Raise `VERSION`, and record a new hand-over.
    #[test]
    fn a_recorded_hand_over_is_read_whole() {
        let recorded = include_str!("handover-1.jsonl");
        assert_eq!(crate::upgrade::VERSION, "1");
        assert_eq!(recorded.matches(r#"{"session":"#).count(), 6);
        for line in recorded.lines() {
            let message: Message = serde_json::from_str(line).unwrap();
            let written = serde_json::to_string(&message).unwrap();
            let [written, read] = [&written, line].map(|it| it.parse::<Value>().unwrap());
            assert_eq!(written, read);
        }
    }
}
