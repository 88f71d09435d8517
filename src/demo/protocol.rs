//! The game's wire format. `web/demo/protocol.js` is the browser's side of it.
//!
//! A datagram is a `u16` sequence number, a `u8` message id and that message's fields, all
//! little-endian. A string is a `u8` length and UTF-8; an array is a `u8` count and its items.

use bytes::{Buf, BufMut};
use strum::{EnumDiscriminants, FromRepr};

/// The server sends a snapshot at every tick.
pub const TICKS_PER_SECOND: u8 = 30;
/// No datagram is longer, so none is fragmented.
pub const MAX_DATAGRAM: usize = 1200;
/// In bytes.
pub const MAX_NAME: usize = 16;
/// In bytes.
pub const MAX_TEXT: usize = 120;
/// The author of the server's own chat lines. No ship has this id.
pub const REFEREE: u8 = u8::MAX;

/// Clients send those before `Snapshot`, the filter sends `Notice`, and the server sends the rest.
///
/// `Hello` is a `Join` with a random key. Sent again, it renames that key's ship and moves it to
/// the sender's address. `Notice` tells a player which of the filter's rules changed or dropped
/// their packet.
#[derive(Clone, Debug, PartialEq, EnumDiscriminants)]
#[strum_discriminants(name(MessageId), derive(FromRepr))]
#[repr(u8)]
pub enum Message {
    Join { name: String } = 1,
    Input(Input) = 2,
    Say { text: String } = 3,
    Ping { token: u32 } = 4,
    Echo { token: u32 } = 5,
    Hello { key: u32, name: String } = 6,
    Leave = 7,
    Snapshot(Snapshot) = 129,
    Chat { author: u8, name: String, text: String } = 130,
    Pong { token: u32 } = 131,
    Probe { token: u32 } = 132,
    Full = 133,
    Round(Round) = 134,
    Notice { rule: String, text: String } = 135,
}

/// Angles are in 256ths of a turn, clockwise from the right.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Input {
    /// Units a tick, while `thrust` is on.
    pub speed: u8,
    pub heading: u8,
    pub aim: u8,
    pub thrust: bool,
    pub fire: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// The id of the receiver's ship.
    pub you: u8,
    pub ships: Vec<Ship>,
    pub shots: Vec<Item>,
    pub gems: Vec<Item>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ship {
    pub id: u8,
    pub at: Point,
    pub aim: u8,
    /// The speed of the last input to reach the server.
    pub speed: u8,
    /// Zero before its player's first input, and while it waits to respawn.
    pub health: u8,
    pub score: u8,
    pub name: String,
}

/// A shot or a gem. `owner` is the ship that fired or spilled it, or else the referee.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Item {
    pub id: u16,
    pub owner: u8,
    pub at: Point,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Round {
    /// The score that wins.
    pub goal: u8,
    /// Seconds until the next round starts, or zero while one is being played.
    pub countdown: u8,
    /// During a countdown, the ship that has just won. Otherwise the referee.
    pub winner: u8,
}

/// Sent as two `u16`, in whole units.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub x: f32,
    pub y: f32,
}

impl Message {
    pub fn encode(&self, seq: u16) -> Vec<u8> {
        let mut out = seq.to_le_bytes().to_vec();
        out.put_u8(MessageId::from(self) as u8);
        match self {
            Self::Leave | Self::Full => {}
            Self::Join { name } => put_string(&mut out, name, MAX_NAME),
            Self::Input(Input { speed, heading, aim, thrust, fire }) => {
                out.extend([*speed, *heading, *aim, u8::from(*thrust), u8::from(*fire)]);
            }
            Self::Say { text } => put_string(&mut out, text, MAX_TEXT),
            Self::Ping { token } | Self::Pong { token } => out.put_u32_le(*token),
            Self::Probe { token } | Self::Echo { token } => out.put_u32_le(*token),
            Self::Hello { key, name } => {
                out.put_u32_le(*key);
                put_string(&mut out, name, MAX_NAME);
            }
            Self::Snapshot(Snapshot { you, ships, shots, gems }) => {
                out.put_u8(*you);
                put_array(&mut out, ships, put_ship);
                put_array(&mut out, shots, put_item);
                put_array(&mut out, gems, put_item);
            }
            Self::Chat { author, name, text } => {
                out.put_u8(*author);
                put_string(&mut out, name, MAX_NAME);
                put_string(&mut out, text, MAX_TEXT);
            }
            Self::Round(round) => out.extend([round.goal, round.countdown, round.winner]),
            Self::Notice { rule, text } => {
                put_string(&mut out, rule, MAX_NAME);
                put_string(&mut out, text, MAX_TEXT);
            }
        }
        out
    }

    /// Returns `None` unless the datagram is exactly one message.
    pub fn decode(datagram: &[u8]) -> Option<Self> {
        // The sequence number is for measuring loss. The server and the bots have no use for it.
        let mut from = Reader(datagram.get(size_of::<u16>()..)?);
        let message = match MessageId::from_repr(from.u8()?)? {
            MessageId::Join => Self::Join { name: from.string(MAX_NAME)? },
            MessageId::Input => Self::Input(Input {
                speed: from.u8()?,
                heading: from.u8()?,
                aim: from.u8()?,
                thrust: from.u8()? != 0,
                fire: from.u8()? != 0,
            }),
            MessageId::Say => Self::Say { text: from.string(MAX_TEXT)? },
            MessageId::Ping => Self::Ping { token: from.u32()? },
            MessageId::Echo => Self::Echo { token: from.u32()? },
            MessageId::Hello => Self::Hello { key: from.u32()?, name: from.string(MAX_NAME)? },
            MessageId::Leave => Self::Leave,
            MessageId::Snapshot => Self::Snapshot(Snapshot {
                you: from.u8()?,
                ships: from.array(Reader::ship)?,
                shots: from.array(Reader::item)?,
                gems: from.array(Reader::item)?,
            }),
            MessageId::Chat => Self::Chat {
                author: from.u8()?,
                name: from.string(MAX_NAME)?,
                text: from.string(MAX_TEXT)?,
            },
            MessageId::Pong => Self::Pong { token: from.u32()? },
            MessageId::Probe => Self::Probe { token: from.u32()? },
            MessageId::Full => Self::Full,
            MessageId::Round => {
                Self::Round(Round { goal: from.u8()?, countdown: from.u8()?, winner: from.u8()? })
            }
            MessageId::Notice => {
                Self::Notice { rule: from.string(MAX_NAME)?, text: from.string(MAX_TEXT)? }
            }
        };
        from.0.is_empty().then_some(message)
    }
}

fn put_string(out: &mut Vec<u8>, text: &str, max: usize) {
    put_array(out, &text.as_bytes()[..text.floor_char_boundary(max)], |out, byte| out.push(*byte));
}

fn put_array<T>(out: &mut Vec<u8>, items: &[T], put: fn(&mut Vec<u8>, &T)) {
    out.put_u8(items.len().try_into().expect("every array has a bound below 256"));
    items.iter().for_each(|item| put(out, item));
}

fn put_point(out: &mut Vec<u8>, point: Point) {
    out.put_u16_le(point.x.round() as u16);
    out.put_u16_le(point.y.round() as u16);
}

fn put_ship(out: &mut Vec<u8>, ship: &Ship) {
    out.put_u8(ship.id);
    put_point(out, ship.at);
    out.extend([ship.aim, ship.speed, ship.health, ship.score]);
    put_string(out, &ship.name, MAX_NAME);
}

fn put_item(out: &mut Vec<u8>, item: &Item) {
    out.put_u16_le(item.id);
    out.put_u8(item.owner);
    put_point(out, item.at);
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn u8(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }

    fn u16(&mut self) -> Option<u16> {
        self.0.try_get_u16_le().ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.0.try_get_u32_le().ok()
    }

    fn string(&mut self, max: usize) -> Option<String> {
        String::from_utf8(self.array(Self::u8)?).ok().filter(|text| text.len() <= max)
    }

    fn array<T>(&mut self, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u8()?).map(|_| item(self)).collect()
    }

    fn point(&mut self) -> Option<Point> {
        Some(Point { x: self.u16()?.into(), y: self.u16()?.into() })
    }

    fn ship(&mut self) -> Option<Ship> {
        Some(Ship {
            id: self.u8()?,
            at: self.point()?,
            aim: self.u8()?,
            speed: self.u8()?,
            health: self.u8()?,
            score: self.u8()?,
            name: self.string(MAX_NAME)?,
        })
    }

    fn item(&mut self) -> Option<Item> {
        Some(Item { id: self.u16()?, owner: self.u8()?, at: self.point()? })
    }
}
