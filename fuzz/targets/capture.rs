#![no_main]

use tollbridge::capture::{Datagrams, Reader};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (Ok(mut reader), mut datagrams) = (Reader::open(input), Datagrams::default()) else {
        return;
    };
    while let Ok(Some(frame)) = reader.next_frame() {
        datagrams.find(&frame).inspect(|datagram| assert!(datagram.data.len() <= datagram.length));
    }
});
