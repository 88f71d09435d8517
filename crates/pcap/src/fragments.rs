//! Reassembles IP fragments, which may arrive in any order.

use std::net::IpAddr;
use std::time::Duration;

use hashlink::LinkedHashMap;
use pnet::packet::ip::IpNextHeaderProtocol as Protocol;

use super::ip::{FragmentHeader, Payload};

/// The most incomplete datagrams that are held, which is up to 16 MiB. The least recently active is evicted.
const MAX_PENDING: usize = 256;
const LARGEST: usize = 65_535;
/// The same as Linux's. IP ids are reused, and a new datagram must not be joined to old fragments.
const REASSEMBLY_TIMEOUT: Duration = Duration::from_secs(30);
/// The unit of fragment offsets, in bytes.
const BLOCK: usize = 8;

#[derive(Default)]
pub struct Fragments {
    pending: LinkedHashMap<(IpAddr, IpAddr, u32), Partial>,
    joined: Vec<u8>,
    /// The number of fragments that did not end up in a complete datagram.
    pub unjoined: u64,
}

struct Partial {
    began: Duration,
    /// The protocol in the first fragment. That of the others is ignored.
    protocol: Protocol,
    data: Vec<u8>,
    present: Vec<bool>,
    /// Known from the last fragment.
    length: Option<usize>,
    /// The offset of the first byte that the capture truncated.
    cut: usize,
    fragments: u64,
}

impl Fragments {
    /// Adds a fragment, and returns the datagram if it is now complete.
    pub fn add(
        &mut self,
        piece: Payload,
        place: FragmentHeader,
        time: Duration,
    ) -> Option<Payload<'_>> {
        self.unjoined += 1;
        let fits = place.offset + piece.length <= LARGEST;
        if !fits || !(place.is_last || piece.length.is_multiple_of(BLOCK)) {
            return None;
        }
        let Payload { source, destination, .. } = piece;
        let key = (source, destination, place.id);
        let earlier =
            self.pending.remove(&key).filter(|it| time.abs_diff(it.began) <= REASSEMBLY_TIMEOUT);
        let mut partial = earlier.unwrap_or_else(|| Partial::new(piece.protocol, time));
        partial.add(piece, place);
        let Some(length) = partial.whole_length() else {
            self.pending.insert(key, partial);
            if self.pending.len() > MAX_PENDING {
                self.pending.pop_front();
            }
            return None;
        };
        self.unjoined -= partial.fragments;
        self.joined = partial.data;
        let (protocol, data) = (partial.protocol, &self.joined[..length.min(partial.cut)]);
        Some(Payload { source, destination, protocol, length, data, fragment: None })
    }
}

impl Partial {
    fn new(protocol: Protocol, began: Duration) -> Self {
        let (data, present, length, fragments) = Default::default();
        Self { began, protocol, data, present, length, cut: LARGEST, fragments }
    }

    /// Where fragments overlap, the later one wins.
    fn add(&mut self, piece: Payload, place: FragmentHeader) {
        let (start, end) = (place.offset, place.offset + piece.length);
        if end > self.data.len() {
            self.data.resize(end, 0);
            self.present.resize(end.div_ceil(BLOCK), false);
        }
        self.data[start..][..piece.data.len()].copy_from_slice(piece.data);
        self.present[start / BLOCK..end.div_ceil(BLOCK)].fill(true);
        if piece.data.len() < piece.length {
            self.cut = self.cut.min(start + piece.data.len());
        }
        if start == 0 {
            self.protocol = piece.protocol;
        }
        if place.is_last {
            self.length.get_or_insert(end);
        }
        self.fragments += 1;
    }

    fn whole_length(&self) -> Option<usize> {
        self.length.filter(|length| !self.present[..length.div_ceil(BLOCK)].contains(&false))
    }
}
