//! How good the path between the proxy and one side of a session is.

use std::time::Duration;

/// `None` is what cannot be measured on this session, or has not been yet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quality {
    /// From the proxy to this side and back, smoothed.
    pub rtt: Option<Duration>,
    /// How much one round trip differs from the one before, smoothed.
    pub jitter: Option<Duration>,
    /// The share of packets lost, from 0 to 1, over the whole session.
    pub loss: Option<f64>,
    /// Packets that came after a later one.
    pub reordered: Option<u64>,
    pub duplicates: Option<u64>,
    /// The longest wait between two packets from this side.
    pub longest_gap: Option<Duration>,
}
