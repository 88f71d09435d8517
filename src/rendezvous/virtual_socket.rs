//! A QUIC endpoint on a virtual socket, so that QUIC can share a UDP socket with other traffic.

use std::io::{self, IoSliceMut};
use std::net::{Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, iter};

use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, Endpoint, ServerConfig, TokioRuntime, UdpPoller};
use tokio::sync::mpsc::{self, Receiver, Sender};

use crate::transport::bind::unmapped;
use crate::transport::quic::endpoint_config;
use crate::transport::udp::Datagram;

/// How many packets wait for an endpoint. Any more are lost.
const BACKLOG: usize = 512;
/// No QUIC packet of ours is larger.
pub const LARGEST: usize = 1452;

/// Passes received packets to an endpoint.
pub struct PacketSender(Sender<QueuedPacket>);

/// A packet's data, and the rest of what quinn is told about it.
type QueuedPacket = (Box<[u8]>, RecvMeta);

struct VirtualSocket<F> {
    packets: Mutex<Receiver<QueuedPacket>>,
    send: F,
}

/// A datagram that finds no room is dropped, so there is never anything to wait for.
#[derive(Debug)]
struct AlwaysWritable;

/// Creates an endpoint, which calls `send` with each outgoing datagram.
pub fn endpoint(
    server: Option<ServerConfig>,
    send: impl Fn(Datagram) + Send + Sync + 'static,
) -> (Endpoint, PacketSender) {
    let (quic_input, packets) = mpsc::channel(BACKLOG);
    let virtual_socket = Arc::new(VirtualSocket { packets: packets.into(), send });
    let mut config = endpoint_config(0);
    config.grease_quic_bit(false);
    let endpoint =
        Endpoint::new_with_abstract_socket(config, server, virtual_socket, Arc::new(TokioRuntime));
    (endpoint.expect("a virtual socket has an address"), PacketSender(quic_input))
}

impl PacketSender {
    pub fn push(&self, Datagram { data, peer, local }: Datagram) {
        if data.len() <= LARGEST
            && let Ok(room) = self.0.try_reserve()
        {
            let (addr, len) = (mapped(peer), data.len());
            room.send((data.into(), RecvMeta { addr, len, stride: len, ecn: None, dst_ip: local }));
        }
    }
}

impl<F: Fn(Datagram) + Send + Sync + 'static> AsyncUdpSocket for VirtualSocket<F> {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn try_send(&self, packet: &Transmit) -> io::Result<()> {
        let (data, peer, local) = (packet.contents, unmapped(packet.destination), packet.src_ip);
        (self.send)(Datagram { data, peer, local });
        Ok(())
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let (mut packets, mut count) = (self.packets.lock(), 0);
        for (buffer, slot) in iter::zip(buffers, metas) {
            let Poll::Ready(Some((data, meta))) = packets.poll_recv(cx) else { break };
            buffer[..data.len()].copy_from_slice(&data);
            *slot = meta;
            count += 1;
        }
        if count == 0 { Poll::Pending } else { Poll::Ready(Ok(count)) }
    }

    /// An endpoint on IPv6 reaches both families, and expects IPv4 addresses to be mapped.
    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok((Ipv6Addr::UNSPECIFIED, 0).into())
    }
}

impl<F> fmt::Debug for VirtualSocket<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("VirtualSocket")
    }
}

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

fn mapped(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(v4) => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
        SocketAddr::V6(_) => address,
    }
}
