//! Messages between the two processes. Each is a length in four bytes and JSON, and may come with
//! sockets.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use super::message::Message;

/// More than the session of a room's member has.
const MAX_SOCKETS: usize = 16;
const CONTROL_SIZE: usize = rustix::cmsg_space!(ScmRights(MAX_SOCKETS));
/// How much longer the other process may take for each byte that it has been sent since it last
/// spoke. Scripts' state can make a session large.
const TIME_PER_BYTE: Duration = Duration::from_micros(1);
/// A message of this size may not fit in the socket's buffer.
const LARGE: usize = 64 << 10;

/// Any thread may send, and one may receive.
pub struct Channel {
    socket: UnixStream,
    /// Held while a message is sent.
    timeout: Mutex<Option<Duration>>,
    unanswered: AtomicU32,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, timeout: Mutex::default(), unanswered: AtomicU32::new(0) }
    }

    /// How long each later call may go without progress.
    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        *self.timeout.lock() = timeout;
        self.apply(timeout)
    }

    fn apply(&self, timeout: Option<Duration>) -> io::Result<()> {
        let timeout = timeout.map(|it| it + TIME_PER_BYTE * self.unanswered.load(Relaxed));
        self.socket.set_read_timeout(timeout)?;
        self.socket.set_write_timeout(timeout)
    }

    pub fn is_sending(&self) -> bool {
        self.timeout.is_locked()
    }

    /// After an error nothing more can be sent, since a message may have been cut short.
    pub fn send(&self, message: &Message, sockets: &[BorrowedFd]) -> io::Result<()> {
        let mut frame = vec![0; 4];
        serde_json::to_writer(&mut frame, message)?;
        let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !sockets.is_empty() && !control.push(SendAncillaryMessage::ScmRights(sockets)) {
            return Err(io::Error::other("a message has too many sockets"));
        }
        let timeout = self.timeout.lock();
        self.unanswered.fetch_add(length, Relaxed);
        if frame.len() >= LARGE {
            self.apply(*timeout)?;
        }
        let first = retry_on_intr(|| {
            sendmsg(&self.socket, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)
        });
        let sent = first
            .map_err(io::Error::from)
            .and_then(|sent| (&self.socket).write_all(&frame[sent..]));
        sent.inspect_err(|_| self.close())
    }

    pub fn receive(&self) -> io::Result<(Message, Vec<OwnedFd>)> {
        if self.unanswered.load(Relaxed) > 0 {
            self.apply(*self.timeout.lock())?;
            self.unanswered.store(0, Relaxed);
        }
        let (mut length, mut space) = ([0; 4], [MaybeUninit::uninit(); CONTROL_SIZE]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let first = retry_on_intr(|| {
            recvmsg(
                &self.socket,
                &mut [IoSliceMut::new(&mut length)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        if first.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        (&self.socket).read_exact(&mut length[first.bytes..])?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        (&self.socket).read_exact(&mut body)?;
        let rights = control.drain().filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(sockets) => Some(sockets),
            _ => None,
        });
        Ok((serde_json::from_slice(&body).map_err(io::Error::other)?, rights.flatten().collect()))
    }

    /// Tells the other process that nothing more will be sent.
    pub fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }
}
