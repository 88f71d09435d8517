//! What arrives on a socket that QUIC shares, told apart by its first byte as in RFC 9443.
//!
//! A frame is a byte for its kind, eight that name a circuit, and a payload. It is the same
//! whether it goes straight to the peer or to the rendezvous, which passes it on unchanged.

const DATA: u8 = 8;
const PROBE: u8 = 9;
const ECHO: u8 = 10;
/// Set in every QUIC packet, as long as we do not offer to have it greased.
const QUIC_BIT: u8 = 0x40;

/// Identifies the connection between one join and its host. The join picks it at random, and only
/// the two peers and the rendezvous know it, so nobody off the path can forge a frame.
pub type Circuit = [u8; 8];

/// Opaque to everyone but the peer that sends the probe.
pub type ProbeStamp = [u8; 12];

#[derive(Debug, PartialEq)]
pub enum DatagramKind<'a> {
    Stun,
    Quic,
    Frame(Circuit, CircuitFrame<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CircuitFrame<'a> {
    /// A QUIC packet between the peers.
    Data(&'a [u8]),
    /// Asks for an echo of these bytes.
    Probe(&'a ProbeStamp),
    Echo(&'a ProbeStamp),
}

impl<'a> DatagramKind<'a> {
    pub fn of(datagram: &'a [u8]) -> Option<Self> {
        let (&kind, rest) = datagram.split_first()?;
        match kind {
            0..=3 => return Some(Self::Stun),
            _ if kind & QUIC_BIT != 0 => return Some(Self::Quic),
            _ => {}
        }
        let (&circuit, payload) = rest.split_first_chunk()?;
        let frame = match kind {
            DATA => CircuitFrame::Data(payload),
            PROBE => CircuitFrame::Probe(payload.try_into().ok()?),
            ECHO => CircuitFrame::Echo(payload.try_into().ok()?),
            _ => return None,
        };
        Some(Self::Frame(circuit, frame))
    }
}

impl<'a> CircuitFrame<'a> {
    /// The header and the payload.
    pub fn parts(self, circuit: Circuit) -> ([u8; 9], &'a [u8]) {
        let (kind, payload) = match self {
            Self::Data(packet) => (DATA, packet),
            Self::Probe(stamp) => (PROBE, &stamp[..]),
            Self::Echo(stamp) => (ECHO, &stamp[..]),
        };
        let mut header = [kind; 9];
        header[1..].copy_from_slice(&circuit);
        (header, payload)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_keep_their_bytes() {
        let frames = [
            (CircuitFrame::Data(b"\xc0quic"), &b"\x08circuit!\xc0quic"[..]),
            (CircuitFrame::Probe(b"twelve bytes"), b"\x09circuit!twelve bytes"),
            (CircuitFrame::Echo(b"twelve bytes"), b"\x0acircuit!twelve bytes"),
        ];
        for (frame, wire) in frames {
            let (header, payload) = frame.parts(*b"circuit!");
            assert_eq!([&header, payload].concat(), wire);
            assert_eq!(DatagramKind::of(wire), Some(DatagramKind::Frame(*b"circuit!", frame)));
        }
    }

    #[test]
    fn the_first_byte_decides() {
        assert_eq!(DatagramKind::of(b"\x00\x01"), Some(DatagramKind::Stun));
        assert_eq!(DatagramKind::of(b"\x40"), Some(DatagramKind::Quic));
        assert_eq!(DatagramKind::of(b"\xc3"), Some(DatagramKind::Quic));
        for junk in [&b""[..], b"\x08short", b"\x09circuit!too short", b"\x0bcircuit!", b"\x80"] {
            assert_eq!(DatagramKind::of(junk), None);
        }
    }
}
