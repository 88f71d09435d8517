//! Games behind NAT: the rendezvous in a public proxy, and the `host` and `join` that meet there.
//! `docs/guides/hosting.md` is the guide.
//!
//! Each of the three has one UDP socket, since a NAT opens a hole for one socket only. `frame`
//! classifies what arrives on it, and QUIC gets its packets through a `virtual_socket`. A peer
//! speaks the `protocol` with the rendezvous on one QUIC connection. A join and its host have
//! another QUIC connection inside frames, which is unaffected by whether those are relayed or
//! direct.

mod frame;
mod key_file;
mod keys;
mod peer;
mod protocol;
mod service;
mod virtual_socket;

pub use frame::DatagramKind;
pub(crate) use key_file::{KeyFileError, ServiceKey};
pub use keys::Fingerprint;
pub(crate) use keys::{Trust, random};
pub(crate) use peer::{
    HostedGame, Join, JoinEvent, LocalPort, PeerEndpoint, PeerError, PeerRoute, games, host,
    resolve,
};
pub use protocol::{Reply, Request};
pub(crate) use service::Rendezvous;
pub use service::stun;
