//! Sets of numbers and of addresses, held as sorted ranges and looked up by binary search.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::IpNet;

/// How many ranges share an entry of the index.
const BLOCK: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IntervalSet<T> {
    /// Each is its first and last number. They are in order, and none overlaps another.
    ranges: Arc<[(T, T)]>,
    /// Where each block of ranges but the first begins. Even for a million ranges this stays in the
    /// CPU's cache, so a search waits for memory only within one block.
    index: Arc<[T]>,
}

/// An IPv4 address inside an IPv6 one counts as IPv6, so callers unwrap it first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressSet {
    ipv4: IntervalSet<u32>,
    ipv6: IntervalSet<u128>,
}

impl<T: Copy + Ord> IntervalSet<T> {
    #[inline]
    pub fn contains(&self, number: T) -> bool {
        self.reaches(number, number)
    }

    /// Whether a range starts at or before `start`, and ends at or after `end`.
    #[inline]
    fn reaches(&self, start: T, end: T) -> bool {
        let offset = BLOCK * self.index.partition_point(|&first| first <= start);
        let block = &self.ranges[offset..self.ranges.len().min(offset + BLOCK)];
        let started = block.partition_point(|&(first, _)| first <= start);
        block[..started].last().is_some_and(|&(_, last)| end <= last)
    }

    fn union(&self, other: &Self) -> Self {
        self.ranges.iter().chain(&*other.ranges).map(|&(first, last)| first..=last).collect()
    }
}

impl<T: Copy + Ord> FromIterator<RangeInclusive<T>> for IntervalSet<T> {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<T>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().map(RangeInclusive::into_inner).collect();
        // Unlike the unstable sort, this one only merges the two ordered halves of a union.
        ranges.sort();
        ranges.dedup_by(|later, earlier| {
            let overlaps = later.0 <= earlier.1;
            if overlaps {
                earlier.1 = earlier.1.max(later.1);
            }
            overlaps
        });
        let index = ranges.iter().step_by(BLOCK).skip(1).map(|&(first, _)| first).collect();
        Self { ranges: ranges.into(), index }
    }
}

impl AddressSet {
    #[inline]
    pub fn contains(&self, ip: IpAddr) -> bool {
        self.reaches(ip, ip)
    }

    /// Whether one of its ranges has the whole network.
    pub fn covers(&self, network: IpNet) -> bool {
        self.reaches(network.network(), network.broadcast())
    }

    pub fn overlaps(&self, network: IpNet) -> bool {
        self.reaches(network.broadcast(), network.network())
    }

    #[inline]
    fn reaches(&self, start: IpAddr, end: IpAddr) -> bool {
        match (start, end) {
            (IpAddr::V4(start), IpAddr::V4(end)) => self.ipv4.reaches(start.into(), end.into()),
            (IpAddr::V6(start), IpAddr::V6(end)) => self.ipv6.reaches(start.into(), end.into()),
            _ => false,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.range_count() == 0
    }

    /// Ranges that overlap count as one.
    #[inline]
    pub fn range_count(&self) -> usize {
        self.ipv4.ranges.len() + self.ipv6.ranges.len()
    }

    pub fn union(&self, other: &Self) -> Self {
        Self { ipv4: self.ipv4.union(&other.ipv4), ipv6: self.ipv6.union(&other.ipv6) }
    }
}

impl FromIterator<IpNet> for AddressSet {
    fn from_iter<I: IntoIterator<Item = IpNet>>(ranges: I) -> Self {
        let (mut ipv4, mut ipv6) = (Vec::new(), Vec::new());
        for range in ranges {
            match range {
                IpNet::V4(it) => ipv4.push(it.network().to_bits()..=it.broadcast().to_bits()),
                IpNet::V6(it) => ipv6.push(it.network().to_bits()..=it.broadcast().to_bits()),
            }
        }
        Self { ipv4: ipv4.into_iter().collect(), ipv6: ipv6.into_iter().collect() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_set_has_what_any_of_its_ranges_has(ends in vec(any::<(u8, u8)>(), 0..12)) {
            let ranges = || ends.iter().map(|&(first, more)| first..=first.saturating_add(more / 4));
            let set: IntervalSet<u8> = ranges().collect();
            for number in 0..=u8::MAX {
                prop_assert_eq!(set.contains(number), ranges().any(|it| it.contains(&number)));
            }
        }
    }

    #[test]
    fn every_range_is_found_wherever_the_blocks_end() {
        for count in 0..=3 * BLOCK + 1 {
            let set: IntervalSet<usize> = (0..count).map(|it| 4 * it + 1..=4 * it + 2).collect();
            for number in 0..4 * count + 4 {
                assert_eq!(set.contains(number), number < 4 * count && matches!(number % 4, 1 | 2));
            }
        }
    }

    #[test]
    fn a_network_is_covered_overlapped_or_apart() {
        let set: AddressSet =
            ["10.0.0.0/8", "192.0.2.7/32"].iter().map(|it| it.parse().unwrap()).collect();
        for (network, covers, overlaps) in [
            ("10.0.0.0/8", true, true),
            ("10.255.0.0/16", true, true),
            ("10.0.0.0/7", false, true),
            ("192.0.2.0/24", false, true),
            ("192.0.2.8/29", false, false),
            ("8.0.0.0/7", false, false),
            ("::/0", false, false),
        ] {
            let network = network.parse().unwrap();
            assert_eq!(
                (set.covers(network), set.overlaps(network)),
                (covers, overlaps),
                "{network}"
            );
        }
    }

    #[test]
    fn the_two_families_are_kept_apart() {
        let ranges = ["10.1.0.0/16", "10.0.0.0/8", "255.255.255.255/32", "::/127", "ff00::/8"];
        let set: AddressSet = ranges.iter().map(|it| it.parse().unwrap()).collect();
        let has = |ip: &str| set.contains(ip.parse().unwrap());
        assert!(
            ["10.0.0.0", "10.255.255.255", "255.255.255.255", "::1", "ffff::"].into_iter().all(has)
        );
        assert!(!["9.255.255.255", "11.0.0.0", "0.0.0.1", "::2", "::a00:1"].into_iter().any(has));
    }
}
