//! The stateless handshake of Unreal Engine 4 and 5, and the prefix that every packet has.

use bytes::Bytes;
use tollbridge_model::Direction::{self, FromClient, FromServer};
use tollbridge_model::{DecodeError, Fields, Message};

use crate::reader::{Reader, Result};

/// From this version of the handshake on, the prefix has a session id and a client id.
pub const FIRST_WITH_IDS: u8 = 3;
pub const NEWEST_VERSION: u8 = 4;
const COOKIE_BYTES: usize = 20;

/// What comes before the bit that tells a handshake from data.
#[derive(Clone, Copy)]
pub struct Prefix {
    pub magic_bits: u32,
    pub has_ids: bool,
}

impl Prefix {
    /// Whether a handshake follows.
    pub fn read(self, reader: &mut Reader, fields: &mut Fields) -> Result<bool> {
        if self.magic_bits > 0 {
            fields.put("magic", reader.bits("magic", self.magic_bits)?);
        }
        if self.has_ids {
            fields.put("session_id", reader.bits("session_id", 2)?);
            fields.put("client_id", reader.bits("client_id", 3)?);
        }
        reader.bit("is_handshake")
    }

    pub fn bits(self) -> usize {
        self.magic_bits as usize + if self.has_ids { 5 } else { 0 }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum HandshakeStep {
    Initial,
    Challenge,
    Response,
    Ack,
    RestartRequest,
    RestartResponse,
    Upgrade,
}

/// In the order of their numbers.
const STEPS: [(HandshakeStep, &str, Direction); 7] = [
    (HandshakeStep::Initial, "HandshakeInitial", FromClient),
    (HandshakeStep::Challenge, "HandshakeChallenge", FromServer),
    (HandshakeStep::Response, "HandshakeResponse", FromClient),
    (HandshakeStep::Ack, "HandshakeAck", FromServer),
    (HandshakeStep::RestartRequest, "HandshakeRestartRequest", FromServer),
    (HandshakeStep::RestartResponse, "HandshakeRestartResponse", FromClient),
    (HandshakeStep::Upgrade, "HandshakeUpgrade", FromServer),
];

pub struct Handshake {
    pub step: HandshakeStep,
    pub version: u8,
    /// Empty in the steps that have none.
    pub cookie: Bytes,
    /// Its values are so particular that nothing else would have them by chance.
    pub is_unmistakable: bool,
    fields: Fields,
}

impl Handshake {
    /// Reads what follows the prefix. The first version has no number, and shows by its length,
    /// which the random padding of a later one may happen to give too.
    pub fn read(from: Direction, prefix: Prefix, mut reader: Reader) -> Result<Self> {
        let start = reader.clone();
        let may_be_first =
            !prefix.has_ids && matches!(reader.bits_left(), 1 | 193 | 194 | 226 | 354 | 386);
        let handshake = match Self::versioned(&mut reader) {
            Ok(handshake) if handshake.is_unmistakable => handshake,
            _ if may_be_first => Self::unversioned(from, &mut start.clone())?,
            other => other?,
        };
        let (_, name, sender) = STEPS[handshake.step as usize];
        if sender != from {
            let problem = format!("only the {} sends {name}", sender.sender());
            let error = start.error("handshake.type", problem);
            return Err(DecodeError { wrong_direction: true, ..error });
        }
        Ok(handshake)
    }

    /// A cheap check that rules out most packets that are not handshakes.
    pub fn may_be_handshake(reader: &Reader) -> bool {
        let version = reader.clone().bits("version", 17).map(|bits| (bits >> 9) as u8);
        reader.bits_left() == 226 || version.is_ok_and(|it| (1..=NEWEST_VERSION).contains(&it))
    }

    pub fn into_message(self) -> Message {
        Message::new(STEPS[self.step as usize].1, self.fields)
    }

    fn unversioned(from: Direction, reader: &mut Reader) -> Result<Self> {
        let bits = reader.bits_left();
        let restart = bits != 193 && reader.bit("restart")?;
        let mut fields = Fields::with_capacity(6).with("restart", restart).with("version", 0_u8);
        if reader.is_empty() {
            let (step, cookie) = (HandshakeStep::RestartRequest, Bytes::new());
            return Ok(Self { step, version: 0, cookie, is_unmistakable: false, fields });
        }
        let (timestamp, cookie) = secret(reader, matches!(bits, 226 | 386), &mut fields)?;
        let step = match from {
            _ if !reader.is_empty() => HandshakeStep::RestartResponse,
            FromClient if timestamp == 0.0 => HandshakeStep::Initial,
            FromClient => HandshakeStep::Response,
            FromServer if timestamp < 0.0 => HandshakeStep::Ack,
            FromServer => HandshakeStep::Challenge,
        };
        if step == HandshakeStep::RestartResponse {
            fields.put("earlier_cookie", reader.rest());
        }
        // A challenge and its response are random bits that look the same in both directions.
        let is_unmistakable = matches!(step, HandshakeStep::Initial | HandshakeStep::Ack)
            && bits == 226
            && fits(step, timestamp, &cookie);
        Ok(Self { step, version: 0, cookie, is_unmistakable, fields })
    }

    fn versioned(reader: &mut Reader) -> Result<Self> {
        let restart = reader.bit("restart")?;
        let (min_version, version) = (reader.u8("min_version")?, reader.u8("version")?);
        let Some(&(step, ..)) = STEPS.get(usize::from(reader.clone().u8("handshake.type")?)) else {
            return Err(reader.error("handshake.type", "there is no such step"));
        };
        reader.u8("handshake.type")?;
        let mut fields = Fields::with_capacity(11).with("restart", restart);
        fields.put("min_version", min_version);
        fields.put("version", version);
        fields.put("sent_count", reader.u8("sent_count")?);
        if version >= 2 {
            fields.put("network_version", reader.u32_le("network_version")?);
        }
        if version >= 4 {
            fields.put("features", reader.u16_le("features")?);
        }
        let (mut cookie, mut is_unmistakable) = (Bytes::new(), false);
        if !matches!(step, HandshakeStep::RestartRequest | HandshakeStep::Upgrade) {
            let timestamp;
            (timestamp, cookie) = secret(reader, true, &mut fields)?;
            is_unmistakable = fits(step, timestamp, &cookie);
        }
        if step == HandshakeStep::RestartResponse {
            fields.put("earlier_cookie", reader.bytes("earlier_cookie", COOKIE_BYTES)?);
        }
        let padding = reader.bits_left();
        fields.put("padding_bits", padding as u64);
        is_unmistakable &= (min_version.max(1)..=NEWEST_VERSION).contains(&version)
            && padding.is_multiple_of(8)
            && (64..=128).contains(&padding);
        Ok(Self { step, version, cookie, is_unmistakable, fields })
    }
}

/// The timestamp, and the cookie that the server made from it.
fn secret(reader: &mut Reader, is_double: bool, fields: &mut Fields) -> Result<(f64, Bytes)> {
    fields.put("secret_id", reader.bits("secret_id", 1)?);
    let timestamp = if is_double {
        f64::from_bits(reader.u64_le("timestamp")?)
    } else {
        f32::from_bits(reader.u32_le("timestamp")?).into()
    };
    let cookie = reader.bytes("cookie", COOKIE_BYTES)?;
    fields.put("timestamp", timestamp);
    fields.put("cookie", cookie.clone());
    Ok((timestamp, cookie))
}

/// Whether these are the values of that step. A timestamp is the seconds that a server has run.
fn fits(step: HandshakeStep, timestamp: f64, cookie: &[u8]) -> bool {
    match step {
        HandshakeStep::Initial => timestamp == 0.0 && cookie == [0; COOKIE_BYTES],
        HandshakeStep::Ack => timestamp == -1.0,
        _ => (1e-6..1e10).contains(&timestamp),
    }
}
