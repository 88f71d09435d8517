//! Captures IP packets live from a network interface.

use std::io::{self, ErrorKind};
use std::os::fd::IntoRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use pnet::datalink::{self, Channel, DataLinkReceiver, NetworkInterface};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use socket2::{Domain, SockFilter, Socket, Type};

use super::source::ReadMonitor;
use super::{Frame, SourceError, link};

/// With receive offload, packets can be far larger than the MTU.
const MAX_PACKET: usize = 256 << 10;
/// The size of the socket's receive buffer. The kernel grants up to `net.core.rmem_max`.
const BACKLOG: usize = 32 << 20;
/// If another thread handles a signal, the blocked read notices only after this long.
const READ_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Sniffer {
    name: String,
    receiver: Box<dyn DataLinkReceiver>,
    is_over: Arc<AtomicBool>,
    packet: Vec<u8>,
    frames: u64,
}

impl Sniffer {
    pub fn open(name: &str) -> Result<Self, SourceError> {
        let interfaces = datalink::interfaces();
        let Some(interface) = interfaces.iter().find(|it| it.name == name) else {
            let names: Vec<_> = interfaces.iter().map(|it| it.name.as_str()).collect();
            let names = names.join(", ");
            return Err(SourceError(format!("there is no interface {name:?}; there are: {names}")));
        };
        if !interface.is_up() {
            return Err(SourceError(format!("cannot sniff on {name}: it is down")));
        }
        let is_over = Arc::default();
        let receiver = end_on_signal(&is_over).and_then(|()| listen(interface));
        let receiver = receiver.map_err(|cause| failure(name, &cause))?;
        Ok(Self { name: name.into(), receiver, is_over, packet: Vec::new(), frames: 0 })
    }

    pub fn next_frame(&mut self, monitor: &ReadMonitor) -> Result<Option<Frame<'_>>, SourceError> {
        while !self.is_over.load(Ordering::Relaxed) && monitor.may_read() {
            match self.receiver.next() {
                Ok(packet) => packet.clone_into(&mut self.packet),
                Err(it) if matches!(it.kind(), ErrorKind::TimedOut | ErrorKind::Interrupted) => {
                    continue;
                }
                Err(cause) => {
                    self.is_over.store(true, Ordering::Relaxed);
                    return Err(failure(&self.name, &cause));
                }
            }
            self.frames += 1;
            monitor.read.update(|read| read + self.packet.len() as u64);
            return Ok(Some(Frame {
                number: self.frames,
                time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
                link_type: link::RAW_IP,
                data: &self.packet,
                cut: 0,
                options: Default::default(),
            }));
        }
        Ok(None)
    }
}

/// A second signal ends the process.
fn end_on_signal(is_over: &Arc<AtomicBool>) -> io::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, is_over.clone())?;
        flag::register(signal, is_over.clone())?;
    }
    Ok(())
}

/// Opens a datagram packet socket, on which the kernel strips any kind of link-layer header.
fn listen(interface: &NetworkInterface) -> io::Result<Box<dyn DataLinkReceiver>> {
    let socket = Socket::new(Domain::PACKET, Type::DGRAM, None)?;
    socket.attach_filter(&filter(interface.is_loopback()))?;
    socket.set_recv_buffer_size(BACKLOG)?;
    let config = datalink::Config {
        socket_fd: Some(socket.into_raw_fd()),
        read_buffer_size: MAX_PACKET,
        read_timeout: Some(READ_TIMEOUT),
        promiscuous: false,
        ..Default::default()
    };
    match datalink::channel(interface, config)? {
        Channel::Ethernet(_, receiver) => Ok(receiver),
        _ => Err(ErrorKind::Unsupported.into()),
    }
}

/// Builds a BPF filter that accepts only IP. On loopback each packet is seen both leaving and
/// arriving, so the outgoing copy is dropped.
fn filter(is_loopback: bool) -> Vec<SockFilter> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, SKF_AD_OFF};
    let load =
        |field| SockFilter::new((BPF_LD | BPF_ABS) as u16, 0, 0, (SKF_AD_OFF + field) as u32);
    let skip_if = |value, count| SockFilter::new((BPF_JMP | BPF_JEQ) as u16, count, 0, value);
    let keep = |bytes| SockFilter::new(BPF_RET as u16, 0, 0, bytes);

    let mut program = Vec::new();
    if is_loopback {
        program.extend([load(libc::SKF_AD_PKTTYPE), skip_if(libc::PACKET_OUTGOING.into(), 3)]);
    }
    program.extend([
        load(libc::SKF_AD_PROTOCOL),
        skip_if(libc::ETH_P_IP as u32, 2),
        skip_if(libc::ETH_P_IPV6 as u32, 1),
        keep(0),
        keep(u32::MAX),
    ]);
    program
}

fn failure(name: &str, cause: &io::Error) -> SourceError {
    SourceError(match cause.kind() {
        ErrorKind::PermissionDenied => format!(
            "cannot sniff on {name} without CAP_NET_RAW. Run this as root, or grant it with \
             `sudo setcap cap_net_raw+ep \"$(command -v tollbridge)\"`, or in a container with \
             `--user 0 --cap-add NET_RAW`"
        ),
        _ => format!("cannot sniff on {name}: {cause}"),
    })
}
