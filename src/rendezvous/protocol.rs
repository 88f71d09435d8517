//! What peers and the rendezvous tell each other: JSON, each message behind a 16-bit length.
//!
//! A peer opens one stream, sends a [`Request`], and gets a [`Reply`]. After that a host sends its
//! number of players whenever it changes, and a join sends whether it found a direct route. For
//! each join, the rendezvous opens a stream on the host's reverse tunnel, sends a
//! [`PeerIntroduction`], and gets the host's [`Consent`].

use std::net::SocketAddr;
use std::time::Duration;

use quinn::{TransportConfig, VarInt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoStaticStr};
use thiserror::Error;
use tokio::io::AsyncReadExt;

use super::frame::Circuit;
use super::keys::Fingerprint;
use crate::model::{Game, GameName, Invite, Transport};
use crate::transport::quic::tuning;
use crate::transport::reverse_tunnel::{BiStream, LARGE_PACKETS};

/// How long anyone waits for a handshake or an answer.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How many of its own addresses a peer offers, and how many of the other's it tries.
pub const LOCAL_ADDRESSES: usize = 4;
/// Both ends ping at this pace, which keeps a NAT's mapping alive too.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// After this, and the wait for one more ping, a peer or the rendezvous is taken for dead.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Unless the game is `public`, only routes reach it.
    Host {
        token: String,
        game: Game,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        public: bool,
    },
    /// This is a request of its own so that a rendezvous that cannot check invites refuses it.
    /// It would ignore a field that it does not know, and let everyone join.
    HostByInvite {
        token: String,
        game: Game,
        invite: Invite,
    },
    Join {
        name: GameName,
        circuit: Circuit,
        local: Vec<SocketAddr>,
        #[serde(skip_serializing_if = "Option::is_none")]
        invite: Option<Invite>,
    },
    List,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Hosting,
    Joined {
        transport: Transport,
        host: PeerIntroduction,
    },
    /// One reply for each listed game, followed by `End`.
    Game(Game),
    End,
    Refused(RendezvousRefusal),
}

/// One peer, as the rendezvous describes it to the other.
#[derive(Clone, Serialize, Deserialize)]
pub struct PeerIntroduction {
    pub circuit: Circuit,
    pub key: Fingerprint,
    /// The peer's public address, as the rendezvous sees it.
    pub address: SocketAddr,
    /// The local addresses that the peer claims. They are sent only if both peers have the same
    /// public address.
    pub local: Option<Vec<SocketAddr>>,
}

/// The host's reply to an introduction, which is `None` if it is full. It lists the host's local
/// addresses if the introduction had the join's.
pub type Consent = Option<Vec<SocketAddr>>;

/// A refusal has the same name on the wire and in the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, EnumIter, IntoStaticStr, Error)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum RendezvousRefusal {
    #[error("the rendezvous refused the token")]
    TokenUnknown,
    #[error("another host has this name; a dead one's is free within 15 s")]
    NameTaken,
    /// Also sent for a private game without the right invite, so that its existence is not
    /// revealed.
    #[error(
        "no game has this name, or the invite does not fit: give the `--invite` code that its `host` printed, or none if that runs with `--public`"
    )]
    NameUnknown,
    #[error("the rendezvous has as many hosts as it takes, in all or from this address")]
    HostLimit,
    #[error("the rendezvous has as many joins as it takes, in all or from this address")]
    JoinLimit,
    #[error("the host takes no more players")]
    HostFull,
    #[error("the host does not answer")]
    HostSilent,
    #[error("the rendezvous does not allow `join`")]
    JoinDenied,
    #[error("this address is banned")]
    Banned,
    #[error("the rendezvous cannot read the request")]
    BadRequest,
}

pub struct ControlStream(pub BiStream);

impl ControlStream {
    pub async fn send<T: Serialize>(&mut self, message: &T) -> Option<()> {
        let json = serde_json::to_vec(message).expect("keys are strings");
        let length = u16::try_from(json.len()).ok()?.to_be_bytes();
        self.0.0.write_all(&[&length[..], &json].concat()).await.ok()
    }

    /// Returns `None` if the stream has ended or the message is invalid. This is not cancel-safe.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut json = vec![0; self.0.1.read_u16().await.ok()?.into()];
        self.0.1.read_exact(&mut json).await.ok()?;
        serde_json::from_slice(&json).ok()
    }
}

/// QUIC settings that let the other end open `streams` streams, and send `unread` bytes ahead.
pub fn transport(streams: u32, unread: VarInt, silence: Duration) -> TransportConfig {
    let mut config = tuning::transport();
    config
        .max_concurrent_bidi_streams(streams.into())
        .max_concurrent_uni_streams(LARGE_PACKETS.into())
        .receive_window(unread)
        .send_window(2 << 20)
        .send_fairness(true)
        .keep_alive_interval(Some(KEEP_ALIVE))
        .max_idle_timeout(silence.try_into().ok());
    config
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn the_manual_has_every_refusal_in_the_same_words() {
        for refusal in RendezvousRefusal::iter() {
            let row = format!("| {refusal} | `{}` |", <&str>::from(refusal));
            assert_eq!(json!(refusal), <&str>::from(refusal));
            assert!(include_str!("../../docs/reference/hosting.md").contains(&row), "{row}");
        }
    }

    /// Peers of one release meet at a rendezvous of another.
    #[test]
    fn messages_keep_their_form() {
        fn survives<T: Serialize + DeserializeOwned>(message: serde_json::Value) {
            assert_eq!(json!(serde_json::from_value::<T>(message.clone()).unwrap()), message);
        }
        let game = json!({"name": "a", "transport": "udp", "players": 1, "tags": {"map": "dm1"}});
        let (circuit, key, local) = ([1; 8], [2; 32], ["192.168.1.2:4000"]);
        let host =
            json!({"circuit": circuit, "key": key, "address": "192.0.2.1:1", "local": local});
        survives::<Request>(json!({"host": {"token": "t", "game": game}}));
        survives::<Request>(json!({"join": {"name": "a", "circuit": circuit, "local": local}}));
        let invite = "0123456789abcdef";
        survives::<Request>(json!({"host": {"token": "t", "game": game, "public": true}}));
        survives::<Request>(
            json!({"host_by_invite": {"token": "t", "game": game, "invite": invite}}),
        );
        survives::<Request>(
            json!({"join": {"name": "a", "circuit": circuit, "local": local, "invite": invite}}),
        );
        survives::<Request>(json!("list"));
        survives::<Reply>(json!("hosting"));
        survives::<Reply>(json!({"joined": {"transport": "tcp", "host": host}}));
        survives::<Reply>(json!({"game": game}));
        survives::<Reply>(json!("end"));
        survives::<Reply>(json!({"refused": "name_taken"}));
    }
}
