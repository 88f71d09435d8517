use super::*;

const FRAMED: [Framing; 7] = {
    use LengthFormat::*;
    [
        Framing::U16BE,
        field(U16Le, 0, -2),
        Framing::prefix(U24Be),
        Framing::U32BE,
        Framing::prefix(U64Le),
        Framing::VARINT,
        Framing::Line,
    ]
};

const fn field(format: LengthFormat, offset: u8, adjust: i16) -> Framing {
    Framing::Length(LengthField { format, offset, adjust })
}

fn encoded(framing: Framing, payloads: &[&[u8]]) -> Vec<u8> {
    let mut out = Vec::new();
    payloads.iter().for_each(|payload| encode(framing, payload, &mut out).unwrap());
    out
}

fn decoded(framing: Framing, max: usize, pieces: &[&[u8]]) -> Result<Vec<Arrival>, FrameError> {
    let (mut decoder, mut out) = (Deframer::new(framing, max), Vec::new());
    pieces.iter().try_for_each(|piece| decoder.feed(piece, &mut out))?;
    decoder.finish(&mut out);
    Ok(out)
}

fn packet(data: &[u8]) -> Arrival {
    Arrival::Packet(Packet::copy_of(data))
}

#[test]
fn lengths_are_written_as_named() {
    let head = |framing, bytes| encoded(framing, &[&[0; 300]])[..bytes].to_vec();
    assert_eq!(head(Framing::U16BE, 2), [1, 44]);
    assert_eq!(head(Framing::prefix(LengthFormat::U16Le), 2), [44, 1]);
    assert_eq!(head(Framing::U32BE, 4), [0, 0, 1, 44]);
    assert_eq!(head(Framing::prefix(LengthFormat::U32Le), 4), [44, 1, 0, 0]);
    assert_eq!(head(Framing::VARINT, 2), [0xac, 0x02]);
}

#[test]
fn a_stream_may_be_cut_anywhere_and_an_oversized_packet_costs_only_itself() {
    let (fits, too_long) = ([b'x'; 200], [b'y'; 201]);
    for framing in FRAMED {
        let stream = encoded(framing, &[b"a", b"", &fits, &too_long, b"z\r", b""]);
        let skipped = Arrival::Skipped(Reason::Oversized);
        let expected =
            [packet(b"a"), packet(b""), packet(&fits), skipped, packet(b"z\r"), packet(b"")];
        for cut in 0..=stream.len() {
            let (head, tail) = stream.split_at(cut);
            assert_eq!(decoded(framing, 200, &[head, tail]).unwrap(), expected, "{framing:?}");
        }
        let bytes: Vec<_> = stream.chunks(1).collect();
        assert_eq!(decoded(framing, 200, &bytes).unwrap(), expected, "{framing:?}");
    }
}

#[test]
fn raw_bytes_are_cut_to_size_and_never_skipped() {
    assert_eq!(decoded(Framing::Raw, 2, &[b"abc"]).unwrap(), [packet(b"ab"), packet(b"c")]);
}

#[test]
fn the_end_of_a_stream_completes_a_line_but_not_a_length() {
    assert_eq!(decoded(Framing::Line, 9, &[b"a\nb"]).unwrap(), [packet(b"a"), packet(b"b")]);
    for cut_off in [&b"\0"[..], b"\0\x02", b"\0\x02a"] {
        let arrivals = decoded(Framing::U16BE, 9, &[cut_off]).unwrap();
        assert_eq!(arrivals, [Arrival::Skipped(Reason::ProtocolError)]);
    }
}

#[test]
fn a_varint_over_32_bits_is_an_error() {
    for stream in [&[0x80; 6][..], &[0xff, 0xff, 0xff, 0xff, 0x1f]] {
        assert!(decoded(Framing::VARINT, 9, &[stream]).is_err());
    }
}

#[test]
fn what_a_framing_cannot_carry_is_refused_whole() {
    let mut out = Vec::new();
    assert_eq!(
        encode(Framing::prefix(LengthFormat::U16Le), &[0; 65_536], &mut out),
        Err(Reason::Oversized)
    );
    assert_eq!(encode(Framing::Line, b"a\nb", &mut out), Err(Reason::Unframeable));
    assert_eq!(out, b"");
    assert_eq!(encoded(Framing::Line, &[b"a\n", b"b"]), b"a\nb\n");
}

#[test]
fn noise_never_makes_the_decoder_hold_more_than_a_packet() {
    let mut random = fastrand::Rng::with_seed(1);
    for framing in FRAMED.repeat(200) {
        let mut decoder = Deframer::new(framing, 40);
        for _ in 0..20 {
            let byte = |_| [0, 0, 0, 1, b'\n', 39, 0x80, 0xff][random.usize(..8)];
            let noise: Vec<u8> = (0..30).map(byte).collect();
            if decoder.feed(&noise, &mut Vec::new()).is_err() {
                break;
            }
            assert!(decoder.held.len() <= 40);
        }
    }
}

#[test]
fn a_field_may_be_anywhere_and_count_anything() {
    use LengthFormat::*;
    for (framing, frame) in [
        (field(U16Le, 0, -2), &b"\x06\0abcd"[..]),
        (field(U8, 1, 0), b"a\x03bcd"),
        (field(U24Be, 2, -5), b"ab\0\0\x07cd"),
        (field(U24Le, 0, 3), b"\x01\0\0abcd"),
        (field(U64Be, 4, 0), b"abcd\0\0\0\0\0\0\0\0"),
        (field(Varint, 1, -200), b"a\xcb\x01bcd"),
    ] {
        assert_eq!(encoded(framing, &[b"abcd"]), frame);
        let stream = frame.repeat(2);
        for cut in 0..stream.len() {
            let (mut deframer, mut out) = (Deframer::new(framing, 4), Vec::new());
            deframer.feed(&stream[..cut], &mut out).unwrap();
            let saved = serde_json::to_string(&deframer).unwrap();
            let mut deframer: Deframer = serde_json::from_str(&saved).unwrap();
            deframer.feed(&stream[cut..], &mut out).unwrap();
            assert_eq!(out, [packet(b"abcd"), packet(b"abcd")], "{framing:?}");
        }
        let skipped = [(); 2].map(|()| Arrival::Skipped(Reason::Oversized));
        assert_eq!(decoded(framing, 3, &[&stream]).unwrap(), skipped);
    }
    assert_eq!(check(field(U8, 2, 0), b"a"), Err(Reason::Unframeable));
    assert_eq!(check(field(U8, 0, 2), b"a"), Err(Reason::Unframeable));
    assert_eq!(check(field(U8, 0, -1), &[0; 255]), Err(Reason::Oversized));
}

#[test]
fn a_broken_frame_gives_the_length_that_was_read() {
    let error = |framing, stream: &[u8]| {
        let mut deframer = Deframer::new(framing, 9);
        let _ = deframer.feed(stream, &mut Vec::new());
        deframer.finish(&mut Vec::new());
        deframer.take_error().unwrap()
    };
    let openttd = field(LengthFormat::U16Le, 0, -2);
    assert_eq!(error(openttd, b"\x01\0"), FrameError::TooShort { length: 1, least: 2 });
    assert_eq!(error(openttd, b"\0\x01"), FrameError::Oversized { length: 256, most: 9 });
    assert_eq!(error(openttd, b"\x05\0a"), FrameError::Truncated { length: 5, missing: 2 });
    let wide = field(LengthFormat::U64Be, 0, 1);
    assert_eq!(error(wide, &[0xff; 8]), FrameError::TooLong { length: u64::MAX });
}
