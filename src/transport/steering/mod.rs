//! Has the kernel sort a UDP port's datagrams, so that a flood cannot fill the players' buffers.
//!
//! The port is one `SO_REUSEPORT` group, and a [`program`] chooses each datagram's socket. Every worker
//! has one socket for players and one for all others. Blocked sources go to a sink, which drops and
//! counts whatever it gets.

mod program;
#[cfg(test)]
mod tests;

use std::io;
use std::mem::take;
use std::net::{SocketAddr, UdpSocket};

use hashlink::{LinkedHashMap, LinkedHashSet};
use ipnet::IpNet;
use parking_lot::Mutex;
use socket2::{SockFilter, Socket};

use crate::model::Reason;
use crate::sys;

/// A program has at most 4,096 instructions: about one for each player, and five for each block.
const MAX_PLAYERS: usize = 3_000;
const MAX_BLOCKS: usize = 128;
/// So many blocks are kept even if they take the room of players.
const LEAST_BLOCKS: usize = 16;
/// One for each [`BlockCause`], and a last one that the program never chooses. Every socket gets a
/// copy of a broadcast, so the last one's count is how many of the others' drops are such copies.
const SINKS: usize = 3;
/// This many refusals between two updates are a flood. Fewer are left to the workers, which log
/// their addresses and see at once when a ban is lifted.
const FLOOD: usize = 32;

/// Sources whose datagrams the kernel drops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub network: IpNet,
    pub port: Option<u16>,
    pub cause: BlockCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BlockCause {
    Denied,
    Banned,
}

/// The order of a port's sockets: the workers' for others, theirs for players, and the sinks.
#[derive(Clone, Copy)]
pub struct Layout {
    pub workers: usize,
}

/// What all workers share of a port.
pub struct Steering {
    layout: Layout,
    sinks: [UdpSocket; SINKS],
    pending: Mutex<PendingChanges>,
    applied: Mutex<Applied>,
}

/// What workers have noted for the next update.
#[derive(Default)]
struct PendingChanges {
    /// How many sessions each player has, the earliest player first.
    players: LinkedHashMap<SocketAddr, usize>,
    is_applied: bool,
    refused: LinkedHashSet<SocketAddr>,
    refusals: usize,
}

#[derive(Default)]
struct Applied {
    /// Each with the client that it was made for, the oldest first.
    blocks: LinkedHashMap<Block, SocketAddr>,
    /// How many drops have been reported for each [`BlockCause`]. The counts wrap.
    counters: [u32; 2],
    is_flooded: bool,
}

impl BlockCause {
    pub const ALL: [Self; 2] = [Self::Denied, Self::Banned];
}

impl From<BlockCause> for Reason {
    fn from(cause: BlockCause) -> Self {
        match cause {
            BlockCause::Denied => Self::ClientDenied,
            BlockCause::Banned => Self::Banned,
        }
    }
}

impl Layout {
    pub fn sockets(self) -> usize {
        2 * self.workers + SINKS
    }

    fn sink(self, cause: BlockCause) -> usize {
        2 * self.workers + cause as usize
    }
}

/// Adds the sockets that steering needs to a group that has one for each worker. Where the system
/// cannot steer, it leaves the group as it is.
pub fn extend_group(
    group: &mut Vec<Socket>,
    join: impl Fn() -> io::Result<(SocketAddr, Socket)>,
) -> io::Result<()> {
    let layout = Layout { workers: group.len() };
    let players = (0..layout.workers).map(|_| {
        let (address, socket) = join()?;
        // Every socket of the group gets a copy of a broadcast, and this is how it tells one.
        sys::report_local_addresses(&socket, address.is_ipv6()).map(|()| socket)
    });
    let players: Vec<_> = players.collect::<io::Result<_>>()?;
    // Some sandboxes accept any option and ignore it. A kernel refuses an empty program.
    let steer = |program: &[_]| sys::steer(&group[0], program).is_ok();
    if steer(&[]) || !steer(&program::compile(layout, &[], &[])) {
        return Ok(());
    }
    group.extend(players);
    for _ in 0..SINKS {
        let (_, sink) = join()?;
        sink.attach_filter(&[SockFilter::new(libc::BPF_RET as u16, 0, 0, 0)])?;
        group.push(sink);
    }
    Ok(())
}

impl Steering {
    /// Takes the sinks from the end of a group, if it is steered.
    pub fn take_from(group: &mut Vec<Socket>, workers: usize) -> Option<Self> {
        let layout = Layout { workers };
        let sinks = (group.len() == layout.sockets()).then(|| group.split_off(2 * workers))?;
        let sinks = <[_; SINKS]>::try_from(sinks).ok()?.map(UdpSocket::from);
        let counters = count_drops(&sinks).unwrap_or_default();
        let applied = Mutex::new(Applied { counters, ..Applied::default() });
        Some(Self { layout, sinks, pending: Mutex::default(), applied })
    }

    pub fn add_player(&self, peer: SocketAddr) {
        let PendingChanges { players, is_applied, .. } = &mut *self.pending.lock();
        let sessions = players.get(&peer).copied().unwrap_or(0);
        players.replace(peer, sessions + 1);
        *is_applied &= sessions > 0;
    }

    pub fn remove_player(&self, peer: SocketAddr) {
        let PendingChanges { players, is_applied, .. } = &mut *self.pending.lock();
        match players.get_mut(&peer) {
            Some(sessions @ 2..) => *sessions -= 1,
            _ => *is_applied &= players.remove(&peer).is_none(),
        }
    }

    /// Notes a client that was refused as banned or denied.
    pub fn note_refusal(&self, peer: SocketAddr) {
        let mut pending = self.pending.lock();
        pending.refusals += 1;
        if pending.refused.len() < MAX_BLOCKS {
            pending.refused.insert(peer);
        }
    }

    /// Brings the kernel's program up to date, and returns how many more datagrams it has dropped
    /// for each [`BlockCause`]. `block_for` gives the sources around a client that are refused now.
    pub fn update(&self, block_for: impl Fn(SocketAddr) -> Option<Block>) -> io::Result<[u32; 2]> {
        let mut pending = self.pending.lock();
        let (refused, is_flood) =
            (take(&mut pending.refused), take(&mut pending.refusals) >= FLOOD);
        let is_applied = std::mem::replace(&mut pending.is_applied, true);
        drop(pending);

        let applied = &mut *self.applied.lock();
        let earlier = applied.blocks.values().copied().filter(|_| applied.is_flooded);
        let clients = earlier.chain(refused.into_iter().filter(|_| is_flood));
        let mut blocks: LinkedHashMap<_, _> =
            clients.filter_map(|it| Some((block_for(it)?, it))).collect();
        while blocks.len() > MAX_BLOCKS {
            blocks.pop_front();
        }
        let is_counting = !(blocks.is_empty() && applied.blocks.is_empty());
        if !is_applied || !blocks.keys().eq(applied.blocks.keys()) {
            self.attach(&Vec::from_iter(blocks.keys().copied()))
                .inspect_err(|_| self.pending.lock().is_applied = false)?;
        }
        let drops = if is_counting { self.take_drops(&mut applied.counters)? } else { [0; 2] };
        (applied.blocks, applied.is_flooded) = (blocks, is_flood || drops != [0; 2]);
        Ok(drops)
    }

    /// `net.core.optmem_max` limits the program's size too. Until it fits, the oldest blocks are left
    /// to the workers, and then the latest players are left out.
    fn attach(&self, mut blocks: &[Block]) -> io::Result<()> {
        let mut players =
            Vec::from_iter(self.pending.lock().players.keys().copied().take(MAX_PLAYERS));
        loop {
            match sys::steer(&self.sinks[0], &program::compile(self.layout, blocks, &players)) {
                Err(_) if blocks.len() > LEAST_BLOCKS => blocks = newer_half(blocks),
                Err(_) if !players.is_empty() => players.truncate(players.len() * 7 / 8),
                outcome => return outcome,
            }
        }
    }

    fn take_drops(&self, reported: &mut [u32; 2]) -> io::Result<[u32; 2]> {
        let counts = count_drops(&self.sinks)?;
        Ok(std::array::from_fn(|cause| {
            // A count falls behind for a moment while a broadcast has reached only some of the sinks.
            let more =
                counts[cause].wrapping_sub(reported[cause]).cast_signed().max(0).cast_unsigned();
            reported[cause] = reported[cause].wrapping_add(more);
            more
        }))
    }
}

/// Takes more than [`LEAST_BLOCKS`], and returns at least that many.
fn newer_half<T>(blocks: &[T]) -> &[T] {
    &blocks[blocks.len() - (blocks.len() / 2).max(LEAST_BLOCKS)..]
}

/// By [`BlockCause`], without the copies of broadcasts.
fn count_drops(sinks: &[UdpSocket; SINKS]) -> io::Result<[u32; 2]> {
    let [denied, banned, broadcasts] = sinks.each_ref().map(sys::dropped_datagrams);
    let broadcasts = broadcasts?;
    Ok([denied?, banned?].map(|count| count.wrapping_sub(broadcasts)))
}
