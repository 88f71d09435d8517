//! What is wrapped around a game's packets, and the demo's own.

use std::net::SocketAddr;

use bytes::Bytes;
use serde_json::json;
use strum::VariantArray;
use tollbridge::demo::protocol::Message;
use tollbridge::framing::{Deframer, FrameError, LengthField, LengthFormat, encode};
use tollbridge::model::{Arrival, Framing, Game, Packet, Transport};
use tollbridge::net::ProxyVersion;
use tollbridge::pipeline::read_path;
use tollbridge::rendezvous::{DatagramKind, Reply, Request, stun};
use tollbridge::transport::mux::{self, MuxFrame};
use tollbridge::transport::prefix;
use tollbridge::transport::proxy_header::{self, HeaderParseError};

use crate::text;

/// A byte for the largest packet, one for the size of a read, and a stream. It has the same packets
/// however it is split, and they can be framed again. The two bytes also choose an offset and an
/// adjustment.
pub fn framing(input: &[u8]) {
    let &[most, step, ref stream @ ..] = input else { return };
    let (most, step) = (usize::from(most) + 1, usize::from(step) + 1);
    let (offset, adjust) = (most as u8 % 4, step as i16 % 16 - 8);
    let lengths = LengthFormat::VARIANTS.iter().flat_map(|&format| {
        [Framing::prefix(format), Framing::Length(LengthField { format, offset, adjust })]
    });
    for framing in lengths.chain([Framing::Raw, Framing::Line, Framing::Minecraft]) {
        let (arrivals, ending) = unframe(framing, most, stream.chunks(step));
        let (mut framed, mut packets) = (Vec::new(), Vec::new());
        for arrival in &arrivals {
            let Arrival::Packet(packet) = arrival else { continue };
            assert!(packet.data.len() <= most);
            encode(framing, &packet.data, &mut framed).unwrap();
            packets.push(Arrival::Packet(packet.clone()));
        }
        if framing.is_raw() {
            assert_eq!(framed, stream);
        } else {
            assert_eq!(unframe(framing, most, [stream]), (arrivals, ending));
            assert_eq!(unframe(framing, most, [&framed[..]]), (packets, Ok(())));
        }
    }
}

fn unframe<'a>(
    framing: Framing,
    most: usize,
    reads: impl IntoIterator<Item = &'a [u8]>,
) -> (Vec<Arrival>, Result<(), FrameError>) {
    let (mut decoder, mut arrivals) = (Deframer::new(framing, most), Vec::new());
    let ending = reads.into_iter().try_for_each(|read| {
        assert!(decoder.size() <= 2 * most + 16);
        decoder.feed(read, &mut arrivals)
    });
    decoder.finish(&mut arrivals);
    (arrivals, ending)
}

/// The input as a path, and as a packet with a prefix.
pub fn addressing(input: &[u8]) {
    for server in read_path(&text(input)).unwrap_or_default() {
        assert_ne!(server.port, 0);
        let path = format!("/{}/{}/{}", server.transport, server.host, server.port);
        assert_eq!(read_path(&path), Some(vec![server]));
    }
    let mut packet = Packet::copy_of(input);
    prefix::strip(&mut packet);
    if packet.server.is_some() {
        prefix::add(&mut packet);
    }
    assert_eq!(packet.data, input);
}

pub fn mux(input: &[u8]) {
    match MuxFrame::parse(Bytes::copy_from_slice(input)) {
        Some(MuxFrame::Data(socket, data)) => {
            assert_eq!(MuxFrame::data(socket, &data, true).data, input)
        }
        Some(MuxFrame::Open(_, open)) => assert_eq!(open.host, input[mux::HEADER + 4..]),
        Some(_) => assert!(input.len() >= mux::HEADER),
        // Any body will do for type 0, which is `DATA`.
        None => assert!(input.len() < mux::HEADER || input[0] != 0),
    }
}

/// A header that arrives in pieces is waited for, and its client can be passed on.
pub fn proxy_header(input: &[u8]) {
    let Ok(header) = proxy_header::parse(input) else { return };
    for end in 1..header.length {
        assert!(
            matches!(proxy_header::parse(&input[..end]), Err(HeaderParseError::Short)),
            "at {end}"
        );
    }
    let Some(client) = header.client else { return };
    for version in [ProxyVersion::V1, ProxyVersion::V2] {
        let written =
            proxy_header::write(version, Transport::Tcp, client, ([127, 0, 0, 1], 1).into());
        let again = proxy_header::parse(&written).ok().unwrap();
        assert_eq!((again.length, again.client), (written.len(), Some(client)));
    }
}

/// A datagram, a message, or a host's game. An answer is little longer than its request.
pub fn rendezvous(input: &[u8]) {
    if let Some(DatagramKind::Frame(circuit, frame)) = DatagramKind::of(input) {
        let (header, payload) = frame.parts(circuit);
        assert_eq!([&header, payload].concat(), input);
    }
    let senders: [SocketAddr; 2] = [([192, 0, 2, 1], 1).into(), ([0x2001; 8], 1).into()];
    for answer in senders.into_iter().filter_map(|sender| stun::answer(input, sender)) {
        assert_eq!(DatagramKind::of(input), Some(DatagramKind::Stun));
        assert!(answer.len() <= input.len() + 24);
        assert_eq!(usize::from(u16::from_be_bytes([answer[2], answer[3]])), answer.len() - 20);
        assert_eq!(answer[4..20], input[4..20]);
        assert_eq!(stun::answer(&answer, senders[0]), None);
    }
    if let Ok(request) = serde_json::from_slice::<Request>(input) {
        serde_json::from_value::<Request>(json!(request)).unwrap();
    }
    if let Ok(reply) = serde_json::from_slice::<Reply>(input) {
        serde_json::from_value::<Reply>(json!(reply)).unwrap();
    }
    if let Some(game) = serde_json::from_slice::<Game>(input).ok().filter(|it| it.check().is_ok()) {
        // It has to fit behind a 16-bit length.
        assert!(serde_json::to_vec(&game).unwrap().len() < 1 << 15);
    }
}

pub fn demo(input: &[u8]) {
    if let Some(message) = Message::decode(input) {
        let written = message.encode(0);
        assert_eq!(written.len(), input.len());
        assert_eq!(Message::decode(&written), Some(message));
    }
}
