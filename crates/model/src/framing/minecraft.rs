//! Finds the frames with which a Minecraft connection opens, in either direction.
//!
//! A frame is a varint length, a packet id and a body. The handshake, the status, a login's start
//! and a refusal all have the id 0. Any other frame may turn on compression or encryption, so it is
//! the last that can be found.

/// A client's handshake, status request and ping.
const MAX_FRAMES: u8 = 3;
/// A length has at most 21 bits.
const LONGEST_LENGTH: usize = 3;

pub enum Opening {
    Incomplete,
    /// Its size includes its length.
    Frame {
        size: usize,
        is_last: bool,
    },
    /// These bytes are the ping of clients before 1.7, its answer, or another protocol.
    Unframed,
}

impl Opening {
    /// Reads the start of `bytes`, which follow this many `frames`.
    pub fn of(bytes: &[u8], frames: u8) -> Self {
        // As a server does, this takes the old ping to arrive in one piece.
        if frames == 0 && matches!(bytes, [0xfe] | [0xfe, 1] | [0xfe, 1, 0xfa, ..] | [0xff, 0, ..])
        {
            return Self::Unframed;
        }
        let Some(last) = bytes.iter().take(LONGEST_LENGTH).position(|&byte| byte < 0x80) else {
            return if bytes.len() < LONGEST_LENGTH { Self::Incomplete } else { Self::Unframed };
        };
        let length =
            bytes[..=last].iter().rfold(0, |high, low| high << 7 | usize::from(low & 0x7f));
        match bytes.get(last + 1..last + 1 + length) {
            None => Self::Incomplete,
            Some(frame) => Self::Frame {
                size: last + 1 + length,
                is_last: frame.first() != Some(&0) || frames + 1 == MAX_FRAMES,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Arrival;
    use crate::framing::{Deframer, Framing};

    fn packets(max: usize, reads: &[&[u8]]) -> Vec<Vec<u8>> {
        let (mut deframer, mut out) = (Deframer::new(Framing::Minecraft, max), Vec::new());
        reads.iter().for_each(|read| deframer.feed(read, &mut out).unwrap());
        deframer.finish(&mut out);
        let data = |arrival| match arrival {
            Arrival::Packet(packet) => packet.data.to_vec(),
            other => panic!("{other:?}"),
        };
        out.into_iter().map(data).collect()
    }

    #[test]
    fn frames_are_found_wherever_the_stream_is_cut_until_one_may_start_encryption() {
        let frames: [&[u8]; 3] = [b"\x03\0hi", b"\x04\0bob", b"\x03\x01ky"];
        let stream = [&frames.concat()[..], b"\x7f\xff\xff\xff\xff"].concat();
        for cut in 0..stream.len() {
            let found = packets(64, &[&stream[..cut], &stream[cut..]]);
            assert_eq!(found[..3], frames);
            assert_eq!(found.concat(), stream);
        }
        assert_eq!(
            packets(64, &[b"\x02\x03\x40\x7f", b"\x05"]),
            [&b"\x02\x03\x40"[..], b"\x7f", b"\x05"]
        );
    }

    #[test]
    fn the_old_ping_and_its_answer_are_not_waited_on() {
        for old in [&b"\xfe"[..], b"\xfe\x01", b"\xfe\x01\xfa\0\x0b", b"\xff\0\x23\0\xa7"] {
            assert_eq!(packets(64, &[old, b"\x7f"]), [old, b"\x7f"]);
        }
    }

    #[test]
    fn no_byte_is_lost_to_a_frame_that_is_too_large_or_cut_short() {
        let large = [&[100, 0][..], &[7; 99], b"rest"].concat();
        assert_eq!(packets(64, &[&large]), [&large[..64], &large[64..]]);
        assert_eq!(packets(64, &[&large[..9]]), [&large[..9]]);
    }
}
