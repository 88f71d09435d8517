//! WebRTC: one unordered, unreliable data channel for each client, all on one UDP port.
//!
//! `sdp` reads a client's offer and writes the answer. `listener` then finds the client's link by
//! the `ice` checks that it sends, and passes on its datagrams. The `link` runs them through the
//! DTLS of its `channel`, and then through `sctp`.

mod channel;
mod ice;
mod link;
mod listener;
mod sctp;
mod sdp;
mod window;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};

pub use channel::DataChannel;
pub use ice::{IceCredentials, StunMessage};
pub(crate) use link::RtcLink;
pub(crate) use listener::RtcListener;
use rtc_dtls::crypto_provider::{RTCCryptoProvider, default_provider};
pub use sctp::SctpStream;
pub use sdp::{MAX_OFFER, SdpOffer};

/// The libraries tell their peers apart by address. Each here has one peer, wherever that is.
const PEER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

static CRYPTO: LazyLock<Arc<dyn RTCCryptoProvider>> =
    LazyLock::new(|| default_provider().expect("ring is built in"));
