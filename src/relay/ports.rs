//! The sockets of each port. A reload keeps them and an upgrade passes them on, because changing an
//! `SO_REUSEPORT` group would move UDP clients between workers.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use socket2::Socket;

use super::{StartError, explain};
use crate::model::Transport;
use crate::plan::{Port, PortIdentity};
use crate::sys;
use crate::transport::bind::{self, BoundSocket};
use crate::transport::steering::Steering;
use crate::transport::wt::QuicPort;

/// A port whose sockets the workers have.
#[derive(Clone)]
pub struct OpenPort {
    pub identity: PortIdentity,
    /// As it was bound, so its number is never 0.
    pub address: SocketAddr,
    descriptors: Vec<RawFd>,
    pub quic: Option<Arc<QuicPort>>,
    pub steering: Option<Arc<Steering>>,
}

/// A port with the sockets of its [`bind::group`].
pub struct PortSockets {
    pub identity: PortIdentity,
    pub address: SocketAddr,
    pub sockets: Vec<OwnedFd>,
    /// See [`QuicPort::after`].
    pub forwarders: Vec<(u8, OwnedFd)>,
}

impl OpenPort {
    /// It must be called on the thread that reloads, with a port of the current config.
    pub fn duplicate(&self) -> io::Result<PortSockets> {
        let sockets = self
            .descriptors
            .iter()
            .copied()
            .map(sys::duplicate_listener)
            .collect::<io::Result<_>>()?;
        Ok(PortSockets {
            identity: self.identity.clone(),
            address: self.address,
            sockets,
            forwarders: Vec::new(),
        })
    }
}

impl PortSockets {
    /// `taken` are the transport and the address of each port that this proxy has.
    pub(super) fn bind(
        port: &Port,
        workers: usize,
        taken: &[(Transport, SocketAddr)],
    ) -> Result<Self, StartError> {
        let Port { transport, address, stack, ref owner, .. } = *port;
        let is_ours = |(kind, own): &(Transport, SocketAddr)| {
            kind.carrier() == transport.carrier() && own.port() == address.port()
        };
        let refuse = |cause: io::Error| {
            StartError::Bind {
            owner: format!("route `{owner}`"),
            url: format!("{}://{address}", transport.url_scheme(port.tls.is_some())),
            why: match cause.kind() {
                io::ErrorKind::AddrInUse if taken.iter().any(is_ours) => {
                    "this proxy has the port on another address or for another scheme, and changing that takes a restart".into()
                }
                _ => explain(&cause),
            },
        }
        };
        let (address, sockets) = bind::group(transport, address, stack, workers).map_err(refuse)?;
        let sockets = sockets.into_iter().map(OwnedFd::from).collect();
        Ok(Self { identity: port.identity(), address, sockets, forwarders: Vec::new() })
    }

    /// Returns each worker's part too.
    pub(super) fn share(self, workers: usize) -> (OpenPort, Vec<BoundSocket>) {
        let Self { identity, address, sockets, forwarders } = self;
        let forwarders =
            forwarders.into_iter().map(|(generation, socket)| (generation, socket.into()));
        let quic = (identity.kind == Transport::Wt)
            .then(|| Arc::new(QuicPort::after(forwarders.collect())));
        let descriptors = sockets.iter().map(AsRawFd::as_raw_fd).collect();
        let mut group = sockets.into_iter().map(Socket::from).collect();
        let steering = Steering::take_from(&mut group, workers).map(Arc::new);
        let parts = match &steering {
            Some(steering) => BoundSocket::share_steered(group, steering),
            None => BoundSocket::share(identity.kind, group, quic.clone(), workers),
        };
        (OpenPort { identity, address, descriptors, quic, steering }, parts)
    }
}
