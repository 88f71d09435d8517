//! As much of HTTP/3 (RFC 9114) as one WebTransport session needs: numbers, frames and settings.

use std::collections::HashMap;

use quinn::{Connection, SendStream};
use tokio::io::{AsyncRead, AsyncReadExt};
use wtransport_proto::bytes::{BytesReader, BytesWriter};
use wtransport_proto::qpack;
use wtransport_proto::varint::VarInt;

use crate::transport::upgrade::MAX_HEAD;

pub const CONTROL_STREAM: u64 = 0x00;
/// Closing one of these is an error: the control stream, and QPACK's two.
pub const CRITICAL_STREAMS: [u64; 3] = [CONTROL_STREAM, 0x02, 0x03];
pub const TWO_WAY_STREAM: u64 = 0x41;
pub const ONE_WAY_STREAM: u64 = 0x54;

pub const DATA: u64 = 0x00;
pub const HEADERS: u64 = 0x01;
pub const SETTINGS: u64 = 0x04;

pub const NO_ERROR: u32 = 0x100;
pub const CANCELLED: u32 = 0x10c;
pub const ERRORS: std::ops::RangeInclusive<u64> = 0x101..=0x202;

/// Extended CONNECT, datagrams, and WebTransport as two generations of its draft ask for it.
const OUR_SETTINGS: [u64; 8] = [0x08, 1, 0x33, 1, 0x2b60_3742, 1, 0xc671_706a, 1];

pub type Headers = HashMap<String, String>;

/// The stream has to stay open for as long as the connection.
pub async fn send_settings(quic: &Connection) -> Option<SendStream> {
    let mut control = quic.open_uni().await.ok()?;
    let settings = [numbers(&[CONTROL_STREAM]), frame(SETTINGS, &numbers(&OUR_SETTINGS))];
    control.write_all(&settings.concat()).await.ok()?;
    Some(control)
}

pub async fn send_headers(stream: &mut SendStream, headers: &[(&str, &str)]) -> Option<()> {
    let encoded = qpack::Encoder::encode(headers.iter().copied());
    stream.write_all(&frame(HEADERS, &encoded)).await.ok()
}

pub async fn read_headers(stream: &mut (impl AsyncRead + Unpin)) -> Option<Headers> {
    qpack::Decoder::decode(read_frame(stream, HEADERS).await?).ok()
}

/// Reads the body of the next frame of this kind, and skips other frames.
pub async fn read_frame(stream: &mut (impl AsyncRead + Unpin), wanted: u64) -> Option<Vec<u8>> {
    loop {
        let (kind, length) = (read_number(stream).await?, read_number(stream).await?);
        let mut body = vec![0; usize::try_from(length).ok().filter(|&it| it <= MAX_HEAD)?];
        stream.read_exact(&mut body).await.ok()?;
        if kind == wanted {
            return Some(body);
        }
        tokio::task::coop::consume_budget().await;
    }
}

pub async fn read_number(stream: &mut (impl AsyncRead + Unpin)) -> Option<u64> {
    let mut bytes = [0; VarInt::MAX_SIZE];
    stream.read_exact(&mut bytes[..1]).await.ok()?;
    let size = VarInt::parse_size(bytes[0]);
    stream.read_exact(&mut bytes[1..size]).await.ok()?;
    take_number(&mut &bytes[..])
}

pub fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    bytes.get_varint().map(VarInt::into_inner)
}

/// Capsules (RFC 9297) have this shape too.
pub fn frame(kind: u64, body: &[u8]) -> Vec<u8> {
    [&numbers(&[kind, body.len() as u64]), body].concat()
}

pub fn numbers(numbers: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &number in numbers {
        let number = number.try_into().expect("types, lengths and stream IDs fit in 62 bits");
        bytes.put_varint(number).expect("a vector grows");
    }
    bytes
}
