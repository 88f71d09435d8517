//! Batches of datagrams with the local address of each.

use std::cell::RefCell;
use std::io;
use std::mem;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};

use arrayvec::ArrayVec;
use libc::{c_int, in_pktinfo, in6_pktinfo, iovec, mmsghdr, msghdr};
use socket2::{SockAddr, SockAddrStorage};

use super::{checked, get_option, set_option};

/// The most datagrams in one call.
pub const BATCH: usize = 32;

pub struct Datagram<'a> {
    pub data: &'a [u8],
    /// Never IPv6-mapped.
    pub peer: SocketAddr,
    /// Where it was sent to, on a socket that [`report_local_addresses`].
    pub local: Option<IpAddr>,
}

/// What one call of [`receive`] takes.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// At most [`BATCH`].
    pub most: usize,
    /// Otherwise broadcasts and multicasts are skipped, on a socket that [`report_local_addresses`].
    pub broadcasts: bool,
}

impl Wanted {
    pub const ALL: Self = Self { most: BATCH, broadcasts: true };
}

/// Room for the control messages of one datagram, aligned for their headers.
#[repr(C, align(8))]
struct Control([u8; 80]);

/// What the kernel fills in for one datagram. None is larger than `data`, so none is ever cut.
#[repr(C)]
struct Slot {
    vector: iovec,
    control: Control,
    peer: SockAddrStorage,
    data: [u8; 1 << 16],
}

/// Headers that point into their slots once and for all. The slots take up 2 MiB of addresses,
/// but only the pages that datagrams have reached take up memory.
struct Reader {
    headers: [mmsghdr; BATCH],
    slots: NonNull<Slot>,
}

thread_local! {
    static READER: RefCell<Reader> = RefCell::new(Reader::new());
}

impl Reader {
    fn new() -> Self {
        let slots = NonNull::from(Box::leak(Box::<[Slot; BATCH]>::new_zeroed())).cast::<Slot>();
        let headers = std::array::from_fn(|index| {
            let mut header = blank_header();
            // SAFETY: `index` is within the allocation, and all zeroes is a valid `Slot`.
            unsafe {
                let slot = slots.add(index).as_ptr();
                (*slot).vector =
                    iovec { iov_base: (&raw mut (*slot).data).cast(), iov_len: 1 << 16 };
                header.msg_hdr.msg_iov = &raw mut (*slot).vector;
                header.msg_hdr.msg_name = (&raw mut (*slot).peer).cast();
                header.msg_hdr.msg_control = (&raw mut (*slot).control).cast();
            }
            header.msg_hdr.msg_iovlen = 1;
            offer_room(&mut header.msg_hdr);
            header
        });
        Self { headers, slots }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // SAFETY: `new` leaked such a box, and only `headers` points into it.
        drop(unsafe { Box::from_raw(self.slots.cast::<[Slot; BATCH]>().as_ptr()) });
    }
}

/// Hands a batch of waiting datagrams to `each`, and says how many were read.
pub fn receive(
    socket: &UdpSocket,
    Wanted { most, broadcasts }: Wanted,
    mut each: impl FnMut(Datagram),
) -> io::Result<usize> {
    READER.with_borrow_mut(|Reader { headers, slots }| {
        let (fd, first) = (socket.as_raw_fd(), headers[..most].as_mut_ptr());
        // SAFETY: there are `most` headers, each offering no more room than its slot has.
        let count = checked(unsafe { libc::recvmmsg(fd, first, most as _, 0, ptr::null_mut()) })?;
        for (index, header) in headers[..count].iter_mut().enumerate() {
            // SAFETY: `index` is within the allocation, and nothing writes to it until the next
            // call, which the `RefCell` keeps out.
            let slot = unsafe { slots.add(index).as_ref() };
            // SAFETY: the storage is plain bytes, and the kernel wrote an address of that length.
            let peer = unsafe { SockAddr::new(ptr::read(&slot.peer), header.msg_hdr.msg_namelen) };
            // SAFETY: the kernel has just filled in this header's control messages.
            let (local, is_broadcast) = unsafe { local_address(&header.msg_hdr) };
            offer_room(&mut header.msg_hdr);
            if let Some(peer) = peer.as_socket().filter(|_| broadcasts || !is_broadcast) {
                let peer = unmapped(peer);
                each(Datagram { data: &slot.data[..header.msg_len as usize], peer, local });
            }
        }
        Ok(count)
    })
}

/// Undoes a dual-stack socket's `::ffff:a.b.c.d`, so that rules and logs see an IPv4 address.
pub fn unmapped(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// Sends up to [`BATCH`] datagrams, each to its address or to the connected one, and says how
/// many went. Each starts with `preamble`. An error is about the first.
pub fn send<'a>(
    socket: &UdpSocket,
    from: Option<IpAddr>,
    preamble: &[u8],
    datagrams: impl Iterator<Item = (&'a [u8], Option<SocketAddr>)>,
) -> io::Result<usize> {
    let mut datagrams = datagrams.take(BATCH).peekable();
    let Some(first) = datagrams.next() else { return Ok(0) };
    if from.is_none() && preamble.is_empty() && datagrams.peek().is_none() {
        // The usual case in a game, and the plain calls are the cheapest.
        let (data, to) = first;
        return to.map_or_else(|| socket.send(data), |to| socket.send_to(data, to)).map(|_| 1);
    }

    let mut control = Control([0; _]);
    let control_length = from.map_or(0, |from| write_local_address(&mut control, from));
    let vector =
        |data: &[u8]| iovec { iov_base: data.as_ptr().cast_mut().cast(), iov_len: data.len() };
    let mut parts = ArrayVec::<_, BATCH>::new();
    for (data, to) in std::iter::once(first).chain(datagrams) {
        parts.push(([preamble, data].map(vector), to.map(SockAddr::from)));
    }
    let mut headers = ArrayVec::<_, BATCH>::new();
    for (vectors, to) in &parts {
        let vectors = &vectors[usize::from(preamble.is_empty())..];
        let mut header = blank_header();
        let message = &mut header.msg_hdr;
        (message.msg_iov, message.msg_iovlen) = (vectors.as_ptr().cast_mut(), vectors.len() as _);
        message.msg_control = (&raw const control).cast_mut().cast();
        message.msg_controllen = control_length as _;
        if let Some(to) = to {
            (message.msg_name, message.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len());
        }
        headers.push(header);
    }
    let (first, count) = (headers.as_mut_ptr(), headers.len());
    // SAFETY: all that the headers point to outlives the call, and the kernel only reads it.
    checked(unsafe { libc::sendmmsg(socket.as_raw_fd(), first, count as _, 0) })
}

/// Has [`receive`] tell which of a wildcard socket's addresses each datagram was sent to.
pub fn report_local_addresses(socket: &impl AsRawFd, is_ipv6: bool) -> io::Result<()> {
    if is_ipv6 {
        set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, 1)?;
    }
    // A dual-stack socket wants this too: for a broadcast, only it names an address to answer from.
    set_option(socket, libc::IPPROTO_IP, libc::IP_PKTINFO, 1)
}

/// Has a socket that is not connected keep the ICMP errors for its datagrams, for [`take_bounce`].
pub fn report_bounces(socket: &impl AsRawFd, is_ipv6: bool, on: bool) -> io::Result<()> {
    if is_ipv6 {
        set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVERR, on.into())?;
    }
    set_option(socket, libc::IPPROTO_IP, libc::IP_RECVERR, on.into())
}

/// The oldest error in the socket's queue, and where its datagram was going.
pub fn take_bounce(socket: &UdpSocket) -> io::Result<(io::Error, Option<SocketAddr>)> {
    let (mut control, mut to) = (Control([0; _]), SockAddrStorage::zeroed());
    let mut message = blank_header().msg_hdr;
    (message.msg_name, message.msg_control) = ((&raw mut to).cast(), (&raw mut control).cast());
    offer_room(&mut message);
    let fd = socket.as_raw_fd();
    // SAFETY: the header offers no more room than `to` and `control` have, and none for data.
    checked(unsafe { libc::recvmsg(fd, &raw mut message, libc::MSG_ERRQUEUE) } as _)?;
    // SAFETY: the kernel wrote an address of that length. The socket has asked for no other
    // control message than the error, which `Control` has room for.
    let (to, error) = unsafe {
        let data =
            NonNull::new(libc::CMSG_FIRSTHDR(&message)).map(|it| libc::CMSG_DATA(it.as_ptr()));
        let error = data.map(|data| data.cast::<libc::sock_extended_err>().read_unaligned());
        (SockAddr::new(to, message.msg_namelen), error)
    };
    let code = error.map_or(libc::EHOSTUNREACH, |error| error.ee_errno as _);
    Ok((io::Error::from_raw_os_error(code), to.as_socket().map(unmapped)))
}

/// How many datagrams the kernel has dropped at the socket, nearly always for want of room.
pub fn dropped_datagrams(socket: &UdpSocket) -> io::Result<u32> {
    const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;
    // SAFETY: it is all integers.
    let counts: [u32; DROPS + 1] =
        unsafe { get_option(socket, libc::SOL_SOCKET, libc::SO_MEMINFO) }?;
    Ok(counts[DROPS])
}

/// Has a classic BPF program choose each datagram's socket, by its index in the `SO_REUSEPORT` group
/// that `socket` is in. It replaces the group's earlier program, and needs no privileges.
pub fn steer(socket: &impl AsRawFd, program: &[libc::sock_filter]) -> io::Result<()> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    let (fd, name) = (socket.as_raw_fd(), libc::SO_ATTACH_REUSEPORT_CBPF);
    let (value, size) = ((&raw const program).cast(), size_of_val(&program) as _);
    // SAFETY: the kernel only copies the instructions, which outlive the call.
    checked(unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, name, value, size) }).map(drop)
}

/// Gives the address to answer from, and whether the datagram was a broadcast or a multicast.
///
/// # Safety
/// `message` must hold control messages as the kernel wrote them.
unsafe fn local_address(message: &msghdr) -> (Option<IpAddr>, bool) {
    let mut found = None;
    // SAFETY: the macros stay within `msg_controllen`, and each kind of message has its own type
    // of data. `Control` has room for both kinds, so neither is cut.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(message);
        while let Some(header) = next.as_ref() {
            let data = libc::CMSG_DATA(next);
            match (header.cmsg_level, header.cmsg_type) {
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    let info = data.cast::<in_pktinfo>().read_unaligned();
                    let (local, sent_to) = (info.ipi_spec_dst.s_addr, info.ipi_addr.s_addr);
                    return (Some(local.to_ne_bytes().into()), local != sent_to);
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    found =
                        Some(data.cast::<in6_pktinfo>().read_unaligned().ipi6_addr.s6_addr.into());
                }
                _ => {}
            }
            next = libc::CMSG_NXTHDR(message, next);
        }
    }
    let is_multicast = found.is_some_and(|address: IpAddr| address.is_multicast());
    (found.filter(|_| !is_multicast), is_multicast)
}

/// Writes the control message that picks a datagram's source address, and gives its length.
fn write_local_address(control: &mut Control, from: IpAddr) -> usize {
    match from {
        IpAddr::V4(from) => {
            let ipi_spec_dst = libc::in_addr { s_addr: u32::from_ne_bytes(from.octets()) };
            let data = in_pktinfo { ipi_ifindex: 0, ipi_spec_dst, ipi_addr: ipi_spec_dst };
            control.write(libc::IPPROTO_IP, libc::IP_PKTINFO, data)
        }
        IpAddr::V6(from) => {
            let ipi6_addr = libc::in6_addr { s6_addr: from.octets() };
            let data = in6_pktinfo { ipi6_addr, ipi6_ifindex: 0 };
            control.write(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, data)
        }
    }
}

impl Control {
    /// Writes one message, and gives its length.
    fn write<T>(&mut self, level: c_int, kind: c_int, data: T) -> usize {
        // SAFETY: it only does arithmetic.
        let end = unsafe { libc::CMSG_SPACE(size_of::<T>() as _) } as usize;
        let header = self.0[..end].as_mut_ptr().cast::<libc::cmsghdr>();
        // SAFETY: the slice is aligned for the header, and has room for it, the data and padding.
        unsafe {
            ((*header).cmsg_level, (*header).cmsg_type) = (level, kind);
            (*header).cmsg_len = libc::CMSG_LEN(size_of::<T>() as _) as _;
            libc::CMSG_DATA(header).cast::<T>().write_unaligned(data);
        }
        end
    }
}

fn blank_header() -> mmsghdr {
    // SAFETY: it is integers and pointers, for which zero is valid. Its padding fields differ
    // between C libraries, so it cannot be written out.
    unsafe { mem::zeroed() }
}

/// The kernel overwrites these lengths with how much it used.
fn offer_room(message: &mut msghdr) {
    message.msg_namelen = size_of::<SockAddrStorage>() as _;
    message.msg_controllen = size_of::<Control>() as _;
}
