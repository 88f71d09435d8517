//! TCP and WebSocket in other people's captures, and the notes in a proxy's own.

use std::collections::BTreeMap;

use flate2::{Compress, Compression, FlushCompress};
use tollbridge::capture::{
    CaptureReader, CapturedPacket, Carrier, Encoder, Entry, PacketComment, Packets, SessionComment,
    Skipped,
};
use tollbridge::framing::LengthFormat;
use tollbridge::model::Direction::{self, FromClient, FromServer};
use tollbridge::model::{Framing, Transport};

use super::craft::ip;
use super::{CLIENT, SERVER, SERVER_6, START, capture, columns, digest, digested};
use crate::support::noise;

const FIN: u8 = 1;
const SYN: u8 = 2;
const RST: u8 = 4;
const ACK: u8 = 16;
const REQUEST: &[u8] = b"GET /play?name=Bob HTTP/1.1\r\nHost: a\r\nUPGRADE: WebSocket\r\n\r\n";
const RESPONSE: &[u8] = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n";

/// One end of a connection, with the sequence number of its next byte.
struct End(Direction, u32);

struct Found {
    packets: Vec<(Option<Direction>, Transport, Vec<u8>)>,
    skipped: BTreeMap<Skipped, u64>,
}

impl End {
    fn segment(&self, flags: u8, acknowledged: u32, data: &[u8]) -> Vec<u8> {
        let mut ends = [(CLIENT, 50_000u16), (SERVER, 7777)];
        ends.rotate_left(self.0 as usize);
        let ports = ends.map(|end| end.1.to_be_bytes());
        let numbers = [self.1, acknowledged].map(u32::to_be_bytes);
        let rest = [0x60, flags, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1];
        let tcp = [ports.as_flattened(), numbers.as_flattened(), &rest, data].concat();
        ip(ends[0].0, ends[1].0, 6, &tcp)
    }

    fn syn(&mut self) -> Vec<u8> {
        let segment = self.segment(if self.0 == FromClient { SYN } else { SYN | ACK }, 0, b"");
        self.1 = self.1.wrapping_add(1);
        segment
    }

    fn send(&mut self, data: impl AsRef<[u8]>) -> Vec<u8> {
        let segment = self.segment(0, 0, data.as_ref());
        self.1 = self.1.wrapping_add(data.as_ref().len() as u32);
        segment
    }
}

impl Found {
    fn text(&self) -> Vec<String> {
        self.packets.iter().map(|packet| String::from_utf8_lossy(&packet.2).into()).collect()
    }
}

fn ends() -> (End, End) {
    (End(FromClient, u32::MAX - 40), End(FromServer, 7))
}

fn walk(
    file: &[u8],
    framing: Framing,
    mut each: impl FnMut(&CapturedPacket),
) -> BTreeMap<Skipped, u64> {
    let (mut reader, mut packets) = (CaptureReader::open(file).unwrap(), Packets::new(framing));
    while let Ok(Some(frame)) = reader.next_frame() {
        packets.feed(&frame, &mut each);
    }
    packets.finish(each)
}

fn read(framing: Framing, segments: impl IntoIterator<Item = Vec<u8>>) -> Found {
    let mut packets = Vec::new();
    let each = |it: &CapturedPacket| packets.push((it.from, it.transport, it.data.to_vec()));
    let skipped = walk(&capture(segments), framing, each);
    Found { packets, skipped }
}

/// `first` has the FIN bit, the reserved bits and the opcode.
fn frame(first: u8, from: Direction, payload: &[u8]) -> Vec<u8> {
    let mut length = match payload.len() {
        short @ ..126 => vec![short as u8],
        medium @ ..65_536 => [&[126][..], &(medium as u16).to_be_bytes()].concat(),
        long => [&[127][..], &(long as u64).to_be_bytes()].concat(),
    };
    let mask: &[u8] = if from == FromClient { &[1, 2, 3, 4] } else { &[] };
    length[0] |= if mask.is_empty() { 0 } else { 0x80 };
    let masked = payload.iter().enumerate().map(|(at, byte)| byte ^ mask.get(at % 4).unwrap_or(&0));
    [&[first][..], &length, mask, &Vec::from_iter(masked)].concat()
}

fn deflated(compress: &mut Compress, message: &[u8]) -> Vec<u8> {
    let mut data = Vec::with_capacity(message.len() + 100);
    compress.compress_vec(message, &mut data, FlushCompress::Sync).unwrap();
    frame(0xc2, FromServer, data.strip_suffix(&[0, 0, 0xff, 0xff]).unwrap())
}

#[test]
fn segments_in_any_order_with_any_overlap_give_the_stream_once() {
    for seed in 0..200 {
        let (stream, mut random) = (noise(seed, 2_000), fastrand::Rng::with_seed(seed as u64));
        let mut client = End(FromClient, u32::MAX - random.u32(..3_000));
        let syn = client.syn();
        let mut segments = Vec::new();
        for start in (0..stream.len()).step_by(50).chain((0..30).map(|n| n * 61)) {
            let data = &stream[start..stream.len().min(start + random.usize(50..200))];
            segments.push(End(FromClient, client.1.wrapping_add(start as u32)).send(data));
        }
        segments.push(syn.clone());
        random.shuffle(&mut segments);
        let found = read(Framing::Raw, [syn].into_iter().chain(segments));
        assert!(found.packets.iter().all(|it| (it.0, it.1) == (Some(FromClient), Transport::Tcp)));
        assert_eq!(Vec::from_iter(found.packets.into_iter().flat_map(|it| it.2)), stream, "{seed}");
        assert!(found.skipped.is_empty());
    }
}

#[test]
fn a_gap_is_given_up_once_acknowledged_or_outgrown_or_at_the_end() {
    let (mut client, mut server) = ends();
    let [a, _, c] = ["a", "b", "c"].map(|data| client.send(data));
    let (ack, reply) = (server.segment(ACK, client.1, b""), server.send("reply"));
    let found = read(Framing::Raw, [&a, &c, &ack, &reply].map(Vec::clone));
    assert_eq!(
        (found.text(), found.packets[0].0),
        (["a", "c", "reply"].map(Into::into).into(), None)
    );
    assert_eq!(found.skipped, [(Skipped::Gap, 1)].into());
    assert_eq!(read(Framing::Raw, [&a, &c, &reply].map(Vec::clone)).text(), ["a", "reply", "c"]);

    let flood = (0..80).map(|_| client.send([0; 60_000]));
    let found = read(Framing::Raw, [a].into_iter().chain(flood).chain([reply]));
    assert_eq!((found.packets.len(), &*found.packets[81].2), (82, &b"reply"[..]));
}

#[test]
fn ports_are_used_again_but_a_late_copy_is_not_new() {
    let (mut client, _) = ends();
    let mut segments = vec![client.syn(), client.send("one\nlast")];
    segments.extend([client.segment(FIN, 0, b""), segments[1].clone()]);
    let mut again = End(FromClient, client.1.wrapping_sub(5));
    segments.extend([again.syn(), again.send("two\nreset"), again.segment(RST, 0, b"why")]);
    segments.push(End(FromClient, 1 << 31).send("three\n"));
    let found = read(Framing::Line, segments);
    assert_eq!(found.text(), ["one", "last", "two", "reset", "three"]);
    assert!(found.skipped.is_empty());
}

#[test]
fn framed_messages_span_segments_and_are_found_again_after_a_loss() {
    let (mut client, _) = ends();
    let syn = client.syn();
    let [a, b, _, d, e] = ["\0", "\x02ab\0\x01c\0\x09", "lost", "tail!", "\0\x01e\0\x01f"]
        .map(|data| client.send(data));
    let found = read(Framing::U16BE, [syn, a, b, d.clone(), e.clone()]);
    assert_eq!(found.text(), ["ab", "c", "e", "f"]);
    assert_eq!(found.skipped, [(Skipped::Gap, 1), (Skipped::Unframed, 1)].into());
    assert_eq!(read(Framing::U16BE, [d, e]).text(), ["e", "f"]);
}

#[test]
fn a_websocket_gives_its_messages_wherever_it_is_cut() {
    let long = noise(1, 70_000);
    let frames = [(0x01, &b"he"[..]), (0x89, b"ping"), (0x80, b"llo"), (0x82, b""), (0x82, &long)];
    let stream =
        [REQUEST, &frames.map(|(first, it)| frame(first, FromClient, it)).concat()].concat();
    for size in [1, 2, 7, 1_400, 60_000] {
        let (mut client, mut server) = ends();
        let mut segments = Vec::from_iter(stream.chunks(size).map(|data| client.send(data)));
        let reply = [frame(0x82, FromServer, &long[..300]), frame(0x88, FromServer, b"")].concat();
        segments.extend([RESPONSE, &reply].concat().chunks(size).map(|data| server.send(data)));
        let mut seen = Vec::new();
        let skipped = walk(&capture(segments), Framing::U16BE, |it| {
            assert_eq!((it.transport, it.request.unwrap().path()), (Transport::Ws, "/play"));
            seen.push((it.from.unwrap(), it.text, digest(it.data)));
        });
        let expected = [
            (FromClient, true, digest(b"hello")),
            (FromClient, false, digest(b"")),
            (FromClient, false, digest(&long)),
            (FromServer, false, digest(&long[..300])),
        ];
        assert_eq!((seen, skipped.len()), (expected.into(), 0), "{size}");
    }
}

#[test]
fn scripts_get_a_websockets_messages() {
    let (mut client, mut server) = ends();
    let (up, down) = (frame(0x82, FromClient, b"up"), frame(0x82, FromServer, b"down"));
    let talk = [client.send(REQUEST), server.send(RESPONSE), client.send(up), server.send(down)];
    let expected = [format!("3 {}", digest(b"up")), format!("4 {}", digest(b"down"))];
    assert_eq!(columns(&digested(&capture(talk)), &["index", "reason"]), expected);
}

#[test]
fn other_http_is_a_plain_stream() {
    let (mut client, mut server) = ends();
    let (get, no) = ("GET / HTTP/1.1\r\n\r\n", "HTTP/1.1 403 Forbidden\r\n\r\n");
    assert_eq!(read(Framing::Raw, [client.send(get), server.send(no)]).text(), [get, no]);
    assert_eq!(read(Framing::Raw, [client.send(REQUEST), server.send(no)]).text(), [no]);
    assert_eq!(read(Framing::Raw, [client.send("GE")]).text(), ["GE"]);
}

#[test]
fn compressed_messages_are_inflated_until_one_is_lost() {
    let ((_, mut server), mut compress) = (ends(), Compress::new(Compression::best(), false));
    let message = "the same again, ".repeat(500);
    let mut segments = vec![server.send(RESPONSE)];
    segments.extend((0..4).map(|_| server.send(deflated(&mut compress, message.as_bytes()))));
    segments.push(server.send(frame(0x82, FromServer, b"plain")));
    segments.remove(3);
    let found = read(Framing::Raw, segments);
    assert_eq!(found.text(), [&message, &message, "plain"]);
    assert_eq!(found.skipped, [(Skipped::Gap, 1), (Skipped::Compressed, 1)].into());
}

#[test]
fn a_message_over_the_limit_costs_only_itself() {
    let ((_, mut server), huge) = (ends(), vec![0; (16 << 20) + 1]);
    let bomb = deflated(&mut Compress::new(Compression::fast(), false), &huge);
    let [huge, small] = [&huge[..], b"small"].map(|it| frame(0x82, FromServer, it));
    let stream = [RESPONSE, &huge, &bomb, &small].concat();
    let found = read(Framing::Raw, stream.chunks(60_000).map(|data| server.send(data)));
    assert_eq!(found.text(), ["small"]);
    assert_eq!(found.skipped, [(Skipped::Oversized, 2)].into());
}

#[test]
fn damaged_streams_panic_nothing() {
    let ((mut client, mut server), mut found) = (ends(), 0);
    let mut compress = Compress::new(Compression::fast(), false);
    let mut talk = vec![client.syn(), server.syn(), client.send(REQUEST), server.send(RESPONSE)];
    for n in 0..4 {
        talk.push(client.send(frame([0x02, 0x80][n % 2], FromClient, &noise(n, 60 * n))));
        talk.push(server.send(deflated(&mut compress, b"again and again")));
        talk.push(server.segment(ACK, client.1, b""));
    }
    talk.push(client.segment(FIN, 0, b""));
    for seed in 0..5_000 {
        let (mut talk, mut random) = (talk.clone(), fastrand::Rng::with_seed(seed));
        for _ in 0..6 {
            let [one, other] = [(); 2].map(|()| random.usize(..talk.len()));
            let at = random.usize(20..=talk[one].len());
            match random.u8(..4) {
                0 => talk.swap(one, other),
                1 => talk[one].truncate(at),
                _ => talk[one].iter_mut().skip(at).take(1).for_each(|it| *it = random.u8(..)),
            }
        }
        let framing = [Framing::Raw, Framing::VARINT, Framing::Line][seed as usize % 3];
        walk(&capture(talk), framing, |it| {
            assert!(it.data.len() <= it.length, "{seed}");
            found += 1;
        });
    }
    assert!(found > 5_000, "only {found} packets were left to find");
}

#[test]
fn a_noted_frame_is_one_packet_without_its_framing() {
    let (mut file, long) = (Vec::new(), noise(2, 200_000));
    let note = PacketComment::parse("session=4 from=client verdict=pass head=2 tail=1").unwrap();
    let introduction = SessionComment { route: "game".into(), ..Default::default() };
    let (source, destination) = (CLIENT.parse().unwrap(), SERVER_6.parse().unwrap());
    Encoder(&mut file).head();
    for (n, data) in [&b"GET /"[..], &long, b"cut off"].into_iter().enumerate() {
        Encoder(&mut file).packet(&Entry {
            time: START,
            source,
            destination,
            carrier: Carrier::Tcp { sequence: 1, acknowledged: 1 },
            payload: &[b"<<", data, b">"].concat(),
            note: Some(&note),
            introduction: (n == 0).then_some(&introduction),
        });
    }
    let mut seen = Vec::new();
    let skipped = walk(&file[..file.len() - 9], Framing::prefix(LengthFormat::U32Le), |it| {
        assert_eq!((it.source, it.destination, it.from), (source, destination, Some(FromClient)));
        assert_eq!((it.framing, it.note.as_ref()), ([&b"<<"[..], b">"], Some(&note)));
        assert_eq!(it.introduction.unwrap().route, "game");
        seen.push(digest(it.data));
    });
    assert_eq!((seen, skipped.len()), (vec![digest(b"GET /"), digest(&long)], 0));
}
