//! A WebTransport port, which the processes before and after an upgrade share.
//!
//! QUIC connections cannot move, so each process keeps those that it has accepted. Only the newest
//! reads the port. A connection id starts with its process's generation, by which the newest passes
//! datagrams on to the others over Unix sockets. All of them send on the port itself.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};
use socket2::SockRef;
use tokio::io::ReadBuf;

/// What may wait for an earlier process. The kernel caps it at `net.core.wmem_max`.
const FORWARD_BUFFER: usize = 4 << 20;

#[derive(Debug, Default)]
pub struct QuicPort {
    pub generation: u8,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    input: Input,
    /// Sockets to the earlier processes that still have connections, by their generation.
    earlier: Vec<(u8, UnixDatagram)>,
    reader: Option<Waker>,
}

#[derive(Debug, Default)]
enum Input {
    #[default]
    Paused,
    Port,
    Forwarded(tokio::net::UnixDatagram),
}

/// The socket of a port's endpoint.
#[derive(Debug)]
pub(super) struct PortSocket {
    pub port: Arc<QuicPort>,
    pub socket: Arc<dyn AsyncUdpSocket>,
}

impl QuicPort {
    /// A port that follows the `earlier` processes, of which the last has just had it.
    pub fn after(earlier: Vec<(u8, UnixDatagram)>) -> Self {
        let last = earlier.last().map_or(u8::MAX, |(generation, _)| *generation);
        let mut candidates = (1..=u8::MAX).map(|step| last.wrapping_add(step));
        let generation =
            candidates.find(|it| earlier.iter().all(|(taken, _)| taken != it)).unwrap_or(0);
        Self { generation, state: State { earlier, ..State::default() }.into() }
    }

    /// Returns the sockets on which the next process forwards datagrams to this one and to earlier
    /// ones, and the socket on which this one receives them.
    pub fn offer(&self) -> io::Result<(Vec<(u8, OwnedFd)>, UnixDatagram)> {
        let (theirs, ours) = UnixDatagram::pair()?;
        [&theirs, &ours].iter().try_for_each(|socket| socket.set_nonblocking(true))?;
        SockRef::from(&theirs).set_send_buffer_size(FORWARD_BUFFER)?;
        let mut state = self.state.lock();
        state.earlier.retain(|(_, socket)| is_open(socket.send(&[])));
        let earlier =
            state.earlier.iter().map(|(generation, it)| Ok((*generation, it.try_clone()?.into())));
        Ok((
            earlier.chain([Ok((self.generation, theirs.into()))]).collect::<io::Result<_>>()?,
            ours,
        ))
    }

    pub fn start_reading(&self) {
        self.set_input(Input::Port);
    }

    /// From now on, takes its datagrams from the end that [`offer`](Self::offer) returned.
    pub fn retire(&self, forwarded: UnixDatagram) {
        self.set_input(
            tokio::net::UnixDatagram::from_std(forwarded).map_or(Input::Paused, Input::Forwarded),
        );
    }

    fn set_input(&self, input: Input) {
        let mut state = self.state.lock();
        state.input = input;
        state.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl State {
    /// Returns whether the datagrams were for an earlier process. Only a packet with a short header
    /// can be, since a handshake that an upgrade interrupts starts again.
    fn forward(&mut self, datagrams: &[u8], meta: &RecvMeta) -> bool {
        let &[..0x80, generation, ..] = datagrams else { return false };
        let Some(index) = self.earlier.iter().position(|(its, _)| *its == generation) else {
            return false;
        };
        let mut message =
            serde_json::to_vec(&(meta.addr, meta.dst_ip)).expect("addresses are text");
        message.push(b'\n');
        let mut send = |datagram| self.earlier[index].1.send(&[&message[..], datagram].concat());
        if !datagrams.chunks(meta.stride.max(1)).map(&mut send).all(is_open) {
            self.earlier.remove(index);
        }
        true
    }
}

/// Whether a process is still there, given the result of sending to it.
fn is_open(sent: io::Result<usize>) -> bool {
    !sent.is_err_and(|it| {
        matches!(it.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotConnected)
    })
}

/// Moves the datagram of a forwarded message to the start of its buffer.
fn unwrap(message: &mut [u8]) -> Option<RecvMeta> {
    let end = message.iter().position(|&byte| byte == b'\n')?;
    let (addr, dst_ip): (SocketAddr, Option<IpAddr>) =
        serde_json::from_slice(&message[..end]).ok()?;
    message.copy_within(end + 1.., 0);
    let len = message.len() - end - 1;
    Some(RecvMeta { addr, len, stride: len, ecn: None, dst_ip })
}

impl AsyncUdpSocket for PortSocket {
    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.port.state.lock();
        if !state.reader.as_ref().is_some_and(|known| known.will_wake(cx.waker())) {
            state.reader = Some(cx.waker().clone());
        }
        match &state.input {
            Input::Paused => Poll::Pending,
            Input::Port => {
                let count = ready!(self.socket.poll_recv(cx, buffers, meta))?;
                for (buffer, meta) in buffers.iter().zip(&mut meta[..count]) {
                    if state.forward(&buffer[..meta.len], meta) {
                        meta.len = 0;
                    }
                }
                Poll::Ready(Ok(count))
            }
            Input::Forwarded(socket) => {
                let mut message = ReadBuf::new(&mut buffers[0]);
                ready!(socket.poll_recv(cx, &mut message))?;
                meta[0] = unwrap(message.filled_mut()).unwrap_or_default();
                Poll::Ready(Ok(1))
            }
        }
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.socket.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.socket.try_send(transmit)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.socket.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.socket.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.socket.may_fragment()
    }
}
