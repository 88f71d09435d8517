//! What the kernel knows of a TCP connection.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use super::{get_option, set_option};
use crate::model::{Delivery, PathStats};

/// Has `bind` take an address and no port, so that one port can serve toward many servers.
pub fn choose_port_on_connect(socket: &impl AsRawFd) -> io::Result<()> {
    set_option(socket, libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1)
}

/// Whether the connection is alive, and has bytes that the peer has yet to acknowledge.
pub fn tcp_is_delivering(stream: &impl AsRawFd) -> io::Result<bool> {
    const TCP_CLOSE: u8 = 7;
    let info = tcp_info(stream)?;
    Ok(info.tcpi_state != TCP_CLOSE && (info.tcpi_unacked > 0 || info.tcpi_notsent_bytes > 0))
}

pub fn tcp_delivery(stream: &impl AsRawFd) -> io::Result<Delivery> {
    const TCP_ESTABLISHED: u8 = 1;
    let info = tcp_info(stream)?;
    Ok(Delivery {
        acknowledged: info.tcpi_bytes_acked,
        is_pending: info.tcpi_unacked > 0 || info.tcpi_notsent_bytes > 0,
        has_left: info.tcpi_state != TCP_ESTABLISHED,
    })
}

pub fn tcp_path_stats(stream: &impl AsRawFd) -> io::Result<PathStats> {
    let info = tcp_info(stream)?;
    Ok(PathStats {
        rtt: Duration::from_micros(info.tcpi_rtt.into()),
        rtt_deviation: Some(Duration::from_micros(info.tcpi_rttvar.into())),
        // Before the first sample the minimum is all ones.
        least_rtt: Some(Duration::from_micros(info.tcpi_min_rtt.min(info.tcpi_rtt).into())),
        segments_sent: info.tcpi_data_segs_out,
        segments_resent: info.tcpi_total_retrans,
    })
}

fn tcp_info(stream: &impl AsRawFd) -> io::Result<libc::tcp_info> {
    // SAFETY: it is all integers.
    unsafe { get_option(stream, libc::IPPROTO_TCP, libc::TCP_INFO) }
}
