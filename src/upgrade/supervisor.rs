//! The process that was started first stays after an upgrade, to stand for those that follow it.
//!
//! A container, systemd and a shell all know the proxy by that process's id. So it passes their
//! signals on, and exits when the proxy does. Two sockets join it to the later processes.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net;

use rustix::process::{WaitOptions, wait};
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};

/// What the serving process writes just before it exits with status 0.
const SUCCESS: u8 = b'0';

/// What a signal asks for.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum ControlSignal {
    Stop = b'T',
    Reload = b'H',
    Upgrade = b'U',
}

pub struct Supervisor {
    signals: UnixStream,
    liveness: UnixStream,
}

/// A later process's ends of the supervisor's sockets.
pub struct SupervisorLink {
    /// Only the process that serves has this, so its end shows that the proxy has ended.
    signals: Option<UnixStream>,
    /// Every process has this. Nothing is written on it.
    liveness: UnixStream,
}

impl Supervisor {
    pub fn new() -> io::Result<(Self, SupervisorLink)> {
        let ((signals, their_signals), (liveness, their_liveness)) =
            (UnixStream::pair()?, UnixStream::pair()?);
        Ok((
            Self { signals, liveness },
            SupervisorLink { signals: Some(their_signals), liveness: their_liveness },
        ))
    }

    /// Passes signals on until every other process has ended. Returns whether the last one to serve
    /// has done so without an error.
    pub async fn run(mut self, mut next_signal: impl AsyncFnMut() -> ControlSignal) -> bool {
        let status = loop {
            tokio::select! {
                signal = next_signal() => drop(self.signals.write_u8(signal as u8).await),
                status = self.signals.read_u8() => break status,
            }
        };
        let _ = SockRef::from(&self.liveness).shutdown(Shutdown::Write);
        let _ = self.liveness.read_u8().await;
        status.is_ok_and(|status| status == SUCCESS)
    }

    /// Collects the processes that end. In a container, those whose parent has gone become this
    /// one's too. Never returns.
    pub async fn reap() -> ! {
        if let Ok(mut ended) = signal(SignalKind::child()) {
            loop {
                while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
                ended.recv().await;
            }
        }
        std::future::pending().await
    }
}

impl SupervisorLink {
    pub(super) fn of((signals, liveness): (OwnedFd, OwnedFd)) -> io::Result<Self> {
        let register = |socket: OwnedFd| UnixStream::from_std(net::UnixStream::from(socket));
        Ok(Self { signals: Some(register(signals)?), liveness: register(liveness)? })
    }

    pub fn duplicate(&self) -> io::Result<Vec<OwnedFd>> {
        self.signals
            .iter()
            .chain([&self.liveness])
            .map(|it| it.as_fd().try_clone_to_owned())
            .collect()
    }

    /// Returns `None` once the supervisor has been killed.
    pub async fn next_signal(&mut self) -> Option<ControlSignal> {
        loop {
            let byte = self.signals.as_mut()?.read_u8().await.ok()?;
            let known = [ControlSignal::Stop, ControlSignal::Reload, ControlSignal::Upgrade]
                .into_iter()
                .find(|&it| it as u8 == byte);
            if known.is_some() {
                return known;
            }
        }
    }

    pub async fn report_success(&mut self) {
        if let Some(signals) = &mut self.signals {
            let _ = signals.write_u8(SUCCESS).await;
        }
    }

    /// For a process that has handed over.
    pub fn retire(&mut self) {
        self.signals = None;
    }

    /// Waits until the process that serves has ended, or the supervisor.
    pub async fn proxy_has_ended(&mut self) {
        let _ = self.liveness.read_u8().await;
    }
}
