#![no_main]

use tollbridge::capture::{Captured, Packets, Reader};
use tollbridge::config::Framing;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for framing in [Framing::Raw, Framing::U16Be, Framing::Varint, Framing::Line] {
        let (Ok(mut reader), mut packets) = (Reader::open(input), Packets::new(framing)) else {
            return;
        };
        let check = |packet: &Captured| assert!(packet.data.len() <= packet.length);
        while let Ok(Some(frame)) = reader.next_frame() {
            packets.feed(&frame, check);
        }
        packets.finish(check);
    }
});
