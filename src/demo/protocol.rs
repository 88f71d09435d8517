//! The game's wire format. `web/demo/protocol.js` is the browser's side of it.
//!
//! A datagram is a `u16` sequence number, a `u8` message id and that message's fields, all
//! little-endian. A string is a `u8` length and UTF-8; an array is a `u8` count and its items.

use bytes::{Buf, BufMut};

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

const JOIN: u8 = 1;
const INPUT: u8 = 2;
const SAY: u8 = 3;
const PING: u8 = 4;
const ECHO: u8 = 5;
const HELLO: u8 = 6;
const LEAVE: u8 = 7;
const SNAPSHOT: u8 = 129;
const CHAT: u8 = 130;
const PONG: u8 = 131;
const PROBE: u8 = 132;
const FULL: u8 = 133;
const ROUND: u8 = 134;
const NOTICE: u8 = 135;

/// Clients send those before `Snapshot`, the filter sends `Notice`, and the server sends the rest.
///
/// `Hello` is a `Join` with a random key. Sent again, it renames that key's ship and moves it to
/// the sender's address. `Notice` tells a player which of the filter's rules changed or dropped
/// their packet.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Join { name: String },
    Input(Input),
    Say { text: String },
    Ping { token: u32 },
    Echo { token: u32 },
    Hello { key: u32, name: String },
    Leave,
    Snapshot(Snapshot),
    Chat { author: u8, name: String, text: String },
    Pong { token: u32 },
    Probe { token: u32 },
    Full,
    Round(Round),
    Notice { rule: String, text: String },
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
        match self {
            Self::Join { name } => {
                out.put_u8(JOIN);
                put_string(&mut out, name, MAX_NAME);
            }
            Self::Input(Input { speed, heading, aim, thrust, fire }) => {
                out.extend([INPUT, *speed, *heading, *aim, u8::from(*thrust), u8::from(*fire)]);
            }
            Self::Say { text } => {
                out.put_u8(SAY);
                put_string(&mut out, text, MAX_TEXT);
            }
            Self::Ping { token } => put_token(&mut out, PING, *token),
            Self::Echo { token } => put_token(&mut out, ECHO, *token),
            Self::Hello { key, name } => {
                put_token(&mut out, HELLO, *key);
                put_string(&mut out, name, MAX_NAME);
            }
            Self::Leave => out.put_u8(LEAVE),
            Self::Snapshot(Snapshot { you, ships, shots, gems }) => {
                out.extend([SNAPSHOT, *you]);
                put_array(&mut out, ships, put_ship);
                put_array(&mut out, shots, put_item);
                put_array(&mut out, gems, put_item);
            }
            Self::Chat { author, name, text } => {
                out.extend([CHAT, *author]);
                put_string(&mut out, name, MAX_NAME);
                put_string(&mut out, text, MAX_TEXT);
            }
            Self::Pong { token } => put_token(&mut out, PONG, *token),
            Self::Probe { token } => put_token(&mut out, PROBE, *token),
            Self::Full => out.put_u8(FULL),
            Self::Round(Round { goal, countdown, winner }) => {
                out.extend([ROUND, *goal, *countdown, *winner]);
            }
            Self::Notice { rule, text } => {
                out.put_u8(NOTICE);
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
        let message = match from.u8()? {
            JOIN => Self::Join { name: from.string(MAX_NAME)? },
            INPUT => Self::Input(Input {
                speed: from.u8()?,
                heading: from.u8()?,
                aim: from.u8()?,
                thrust: from.u8()? != 0,
                fire: from.u8()? != 0,
            }),
            SAY => Self::Say { text: from.string(MAX_TEXT)? },
            PING => Self::Ping { token: from.u32()? },
            ECHO => Self::Echo { token: from.u32()? },
            HELLO => Self::Hello { key: from.u32()?, name: from.string(MAX_NAME)? },
            LEAVE => Self::Leave,
            SNAPSHOT => Self::Snapshot(Snapshot {
                you: from.u8()?,
                ships: from.array(Reader::ship)?,
                shots: from.array(Reader::item)?,
                gems: from.array(Reader::item)?,
            }),
            CHAT => Self::Chat {
                author: from.u8()?,
                name: from.string(MAX_NAME)?,
                text: from.string(MAX_TEXT)?,
            },
            PONG => Self::Pong { token: from.u32()? },
            PROBE => Self::Probe { token: from.u32()? },
            FULL => Self::Full,
            ROUND => {
                Self::Round(Round { goal: from.u8()?, countdown: from.u8()?, winner: from.u8()? })
            }
            NOTICE => Self::Notice { rule: from.string(MAX_NAME)?, text: from.string(MAX_TEXT)? },
            _ => return None,
        };
        from.0.is_empty().then_some(message)
    }
}

fn put_token(out: &mut Vec<u8>, id: u8, token: u32) {
    out.put_u8(id);
    out.put_u32_le(token);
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
