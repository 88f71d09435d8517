//! Gives each client an address of its own out of a `source` range.

use std::collections::hash_map::{Entry, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::IpNet;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};

use super::session_limiter::client_prefix;

/// The addresses in use, over all routes. Only a live session keeps an entry here.
#[derive(Default)]
pub struct SourceAllocator(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// Each client's address, and its number of leases.
    leased: HashMap<LeaseKey, (IpAddr, usize)>,
    /// How many clients use each address, which is one unless its range is full.
    taken: HashMap<IpAddr, usize>,
}

/// A range, and a client's IPv4 address or IPv6 /64.
type LeaseKey = (IpNet, IpAddr);

/// Keeps other clients off an address until it is dropped.
pub struct SourceLease {
    pub address: IpAddr,
    key: LeaseKey,
    sources: Arc<SourceAllocator>,
}

impl SourceAllocator {
    pub fn lease(self: &Arc<Self>, range: IpNet, client: IpAddr) -> SourceLease {
        self.lease_at(range, client, None)
    }

    /// `in_use` is the address that the client has had since an earlier process.
    pub fn lease_at(
        self: &Arc<Self>,
        range: IpNet,
        client: IpAddr,
        in_use: Option<IpAddr>,
    ) -> SourceLease {
        let key = (range, client_prefix(client));
        let (preferred, others) = candidates(key);
        let Table { leased, taken } = &mut *self.0.lock();
        let (address, leases) = leased.entry(key).or_insert_with(|| {
            let free = || [preferred].into_iter().chain(others).find(|it| !taken.contains_key(it));
            let address = in_use.or_else(free).unwrap_or(preferred);
            *taken.entry(address).or_default() += 1;
            (address, 0)
        });
        *leases += 1;
        SourceLease { address: *address, key, sources: self.clone() }
    }
}

impl Drop for SourceLease {
    fn drop(&mut self) {
        let Table { leased, taken } = &mut *self.sources.0.lock();
        let Entry::Occupied(mut key) = leased.entry(self.key) else { return };
        key.get_mut().1 -= 1;
        if key.get().1 == 0
            && let Entry::Occupied(mut sharers) = taken.entry(key.remove().0)
        {
            *sharers.get_mut() -= 1;
            if *sharers.get() == 0 {
                sharers.remove();
            }
        }
    }
}

/// The first and the last address that `range` gives out.
pub fn source_bounds(range: IpNet) -> [IpAddr; 2] {
    let usable = usable(range);
    [*usable.start(), *usable.end()].map(|number| address_in(range, number))
}

/// A client's preferred address, and the rest of the range from there on. Game servers keep bans by
/// these addresses, so the hash must never change.
fn candidates((range, client): LeaseKey) -> (IpAddr, impl Iterator<Item = IpAddr>) {
    let hash = digest(&SHA256, &number_of(client).to_be_bytes());
    let hash = u128::from_be_bytes(*hash.as_ref().first_chunk().expect("SHA-256 has 32 bytes"));
    let (first, last) = usable(range).into_inner();
    let preferred = first + hash % (last - first + 1);
    let others = (preferred..=last).skip(1).chain(first..preferred);
    (address_in(range, preferred), others.map(move |number| address_in(range, number)))
}

/// The addresses that may be leased. Both ends are left out, and so is 127.0.0.1, which servers
/// trust as their operator. A range of one or two addresses is used whole.
fn usable(range: IpNet) -> RangeInclusive<u128> {
    let (first, last) = (number_of(range.network()), number_of(range.broadcast()));
    if last - first < 2 {
        return first..=last;
    }
    let skipped = if address_in(range, first + 1) == Ipv4Addr::LOCALHOST { 2 } else { 1 };
    first + skipped..=last - 1
}

fn number_of(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

fn address_in(range: IpNet, number: u128) -> IpAddr {
    match range {
        IpNet::V4(_) => Ipv4Addr::from_bits(number as u32).into(),
        IpNet::V6(_) => Ipv6Addr::from_bits(number).into(),
    }
}
