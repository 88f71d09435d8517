//! Keeps a client's SCTP packets within a window of sequence numbers (TSNs). The library walks every
//! TSN that an acknowledgement names, and remembers each that arrives after a gap. Left to it, one
//! packet could cost a worker a second, and one client could hold 18 MB.

/// How far past a cumulative acknowledgement a chunk may be, or may acknowledge.
const WINDOW: u16 = 4096;
const COMMON_HEADER: usize = 12;
const DATA: u8 = 0;
const SACK: u8 = 3;

#[derive(Default)]
pub(super) struct TsnWindow {
    /// The cumulative TSN of our latest acknowledgement.
    acknowledged: Option<u32>,
}

impl TsnWindow {
    pub fn note_sent(&mut self, packet: &[u8]) {
        let sack = chunks(packet).find(|&(kind, _)| kind == SACK);
        self.acknowledged = sack.and_then(|(_, value)| tsn(value)).or(self.acknowledged);
    }

    /// A packet that is not admitted is treated as lost.
    pub fn admits(&self, packet: &[u8]) -> bool {
        let mut has_sack = false;
        chunks(packet).all(|(kind, value)| match (kind, tsn(value).zip(self.acknowledged)) {
            (DATA, Some((tsn, acknowledged))) => {
                tsn.wrapping_sub(acknowledged).cast_signed() <= WINDOW.into()
            }
            (SACK, _) => !std::mem::replace(&mut has_sack, true) && has_orderly_gaps(value),
            _ => true,
        })
    }
}

/// Whether the gap blocks of a SACK ascend, without overlap, to no more than the window.
fn has_orderly_gaps(sack: &[u8]) -> bool {
    let Some((&[.., high, low, _, _], blocks)) = sack.split_first_chunk::<12>() else {
        return false;
    };
    let mut blocks = blocks.as_chunks().0.iter().take(u16::from_be_bytes([high, low]).into());
    let mut covered = 0;
    blocks.all(|&[a, b, c, d]| {
        let (start, end) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
        std::mem::replace(&mut covered, end) < start && start <= end && end <= WINDOW
    })
}

/// The type and the value of each chunk. The library refuses a packet with a wrong length in it.
fn chunks(packet: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut rest = packet.get(COMMON_HEADER..).unwrap_or_default();
    std::iter::from_fn(move || {
        let &[kind, _, high, low] = rest.first_chunk()?;
        let length = usize::from(u16::from_be_bytes([high, low]));
        let value = rest.get(4..length)?;
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, value))
    })
}

fn tsn(value: &[u8]) -> Option<u32> {
    value.first_chunk().copied().map(u32::from_be_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packet(chunks: &[(u8, Vec<u8>)]) -> Vec<u8> {
        let mut packet = vec![0; COMMON_HEADER];
        for (kind, value) in chunks {
            packet
                .extend([&[*kind, 0], &(value.len() as u16 + 4).to_be_bytes(), &**value].concat());
            packet.resize(packet.len().next_multiple_of(4), 0);
        }
        packet
    }

    fn sack(cumulative: u32, gaps: &[[u16; 2]]) -> (u8, Vec<u8>) {
        let fields = [0, 0, gaps.len() as u16, 0].into_iter().chain(gaps.concat());
        (
            SACK,
            cumulative.to_be_bytes().into_iter().chain(fields.flat_map(u16::to_be_bytes)).collect(),
        )
    }

    #[test]
    fn an_acknowledgement_names_each_tsn_of_the_window_at_most_once() {
        let admits = |chunks: &[_]| TsnWindow::default().admits(&packet(chunks));
        assert!(admits(&[sack(7, &[])]) && admits(&[sack(7, &[[2, 2], [4, WINDOW]])]));
        for gaps in [&[[2, WINDOW + 1]][..], &[[2, 9], [9, 9]], &[[2, 9], [10, 1], [2, 9]]] {
            assert!(!admits(&[sack(7, gaps)]), "{gaps:?}");
        }
        assert!(!admits(&[sack(7, &[[2, 9]]), sack(7, &[[2, 9]])]));
    }

    #[test]
    fn data_is_admitted_up_to_a_window_past_our_acknowledgement() {
        let (mut window, start) = (TsnWindow::default(), u32::MAX - 5);
        window.note_sent(&packet(&[sack(start, &[])]));
        let data =
            |ahead| (DATA, [&start.wrapping_add_signed(ahead).to_be_bytes()[..], &[0; 9]].concat());
        assert!(window.admits(&packet(&[data(-1), data(1), data(WINDOW.into())])));
        assert!(!window.admits(&packet(&[data(1), data(i32::from(WINDOW) + 1)])));
    }
}
