//! Tunes QUIC for game traffic: small buffers, and a congestion window that random loss cannot
//! close.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn::{TransportConfig, VarInt};
use quinn_proto::RttEstimator;

/// How many unidirectional streams may be open in each direction. HTTP/3 itself uses up to three.
pub const ONE_WAY_STREAMS: usize = 64;
/// A packet on a stream of its own is given up after this long.
pub const STREAM_TIMEOUT: Duration = Duration::from_secs(2);

const STREAM_WINDOW: u32 = 256 << 10;
/// quinn's datagram send buffer. The rest waits in the session's queue, which drops stale datagrams
/// first.
const DATAGRAM_BACKLOG: usize = 8 << 10;
const KEEP_ALIVE: Duration = Duration::from_secs(4);
const IDLE_TIMEOUT: VarInt = VarInt::from_u32(15_000);
/// At 2% loss Cubic settles near 10 KiB, which one burst of snapshots fills.
const MIN_WINDOW: u64 = 32 << 10;

/// The settings for a WebTransport session. A reverse tunnel, which carries many players, raises
/// the limits.
pub fn transport() -> TransportConfig {
    let mut config = TransportConfig::default();
    config
        // The request, and the ordered stream.
        .max_concurrent_bidi_streams(2_u8.into())
        .max_concurrent_uni_streams((ONE_WAY_STREAMS as u32).into())
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window((2 * STREAM_WINDOW).into())
        .send_window(STREAM_WINDOW.into())
        // A packet is of use only when it is whole, so streams are sent one after another.
        .send_fairness(false)
        .datagram_receive_buffer_size(Some(STREAM_WINDOW as usize))
        .datagram_send_buffer_size(DATAGRAM_BACKLOG)
        .keep_alive_interval(Some(KEEP_ALIVE))
        .max_idle_timeout(Some(IDLE_TIMEOUT.into()))
        .congestion_controller_factory(Arc::new(FlooredCubic));
    config
}

/// A game sends at its own pace whatever is lost, so a window below that pace would only delay
/// its packets. Above the floor this is Cubic, and transfers share a link fairly.
struct FlooredCubic;

struct Floored(Box<dyn Controller>);

impl ControllerFactory for FlooredCubic {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let mut cubic = CubicConfig::default();
        cubic.initial_window(MIN_WINDOW);
        Box::new(Floored(Arc::new(cubic).build(now, mtu)))
    }
}

impl Controller for Floored {
    fn window(&self) -> u64 {
        self.0.window().max(MIN_WINDOW)
    }

    fn initial_window(&self) -> u64 {
        MIN_WINDOW
    }

    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        self.0.on_ack(now, sent, bytes, idle, rtt);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.0.on_congestion_event(now, sent, persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.0.on_mtu_update(mtu);
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self(self.0.clone_box()))
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
