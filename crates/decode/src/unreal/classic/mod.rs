//! Unreal Engine 1 to 3: a packet id, then acks and bunches up to the terminator.

mod framing;
mod text;

use bytes::Bytes;
use framing::ClassicLayout;
use tollbridge_model::Direction::{self, FromClient, FromServer};
use tollbridge_model::{Decoded, Message, Name};

use super::bunch::{CONTROL_CHANNEL, DuplicateFilter};
use super::control::{self, MAX_MESSAGES, MessageTable};
use super::layouts::{AMBIGUOUS, Layouts};
use super::records::HeaderLayout;
use super::wire::{Count, content};
use crate::reader::{Reader, Result};
use crate::{Decoder, Protocol, Settings};

/// Builds of the first generation have lower numbers than this, and most of the second higher.
const SECOND_GENERATION: i32 = 1_200;
/// The numbers of the messages with which games are known to open a binary control channel.
const BINARY_OPENINGS: [u8; 3] = [0, 26, 29];

/// What is known of a game. Each connection has a copy, to which it adds what it learns.
#[derive(Clone)]
pub struct Classic {
    generation: u8,
    layouts: Layouts<ClassicLayout>,
    /// If this is `None`, it is detected from the client's first bunch.
    control: Option<Control>,
    verify: bool,
    /// The correct response to the server's challenge.
    response: Option<i32>,
}

#[derive(Clone, Copy)]
enum Control {
    Text(Count),
    Binary(MessageTable),
}

struct Connection {
    game: Classic,
    repeats: [DuplicateFilter; 2],
}

impl Classic {
    pub fn new(generation: u8, settings: &mut dyn Settings) -> Self {
        let layouts = ClassicLayout::layouts(generation, settings);
        let control = if generation < 3 {
            Some(Control::Text(Count::Compact))
        } else {
            settings.word("control", &["text", "binary", "rising-storm-2"]).map(|word| match word {
                "text" => Control::Text(Count::Fixed),
                "binary" => Control::Binary(&[]),
                _ => Control::Binary(control::RISING_STORM_2),
            })
        };
        let verify = generation < 3 && settings.flag("verify").unwrap_or(true);
        Self { generation, layouts, control, verify, response: None }
    }

    /// Whether another layout that the server may use finds control data that `chosen` does not. A
    /// server acts on the bunches before an error, so a known command counts even if the packet
    /// does not fit.
    fn is_ambiguous(&self, chosen: ClassicLayout, from: Direction, packet: &Reader) -> bool {
        let is_command = |body: &Reader| {
            let count = if self.generation < 3 { Count::Compact } else { Count::Fixed };
            text::command(&mut body.clone(), count).is_ok_and(|message| message.known)
        };
        self.layouts.alternatives(from, chosen).any(|other| {
            let (fits, mut bunches) = other.probe(from, packet);
            bunches.retain(|it| !it.data.is_empty() && (fits || is_command(&it.body)));
            !bunches.is_empty() && {
                let (_, read) = chosen.probe(from, packet);
                bunches.iter().any(|bunch| read.iter().all(|it| it.data != bunch.data))
            }
        })
    }

    fn control(&mut self, from: Direction, mut body: Reader, out: &mut Decoded) -> Result<()> {
        if self.control.is_none() && hello(&body, Count::Fixed).is_some() {
            self.control = Some(Control::Text(Count::Fixed));
        }
        let count = match self.control.unwrap_or(Control::Binary(&[])) {
            Control::Text(count) => count,
            Control::Binary(table) => return control::read(table, from, body, out),
        };
        while !body.is_empty() {
            body.check_limit("messages", out.messages.len(), MAX_MESSAGES)?;
            let message = text::command(&mut body, count)?;
            self.follow_login(from, &message, out);
            out.messages.push(message);
        }
        Ok(())
    }

    /// Only the response to a challenge shows that the client receives the server's packets. Packet
    /// ids start at 0, so acks can be guessed, and a challenge of 0 can be answered from a forged
    /// address.
    fn follow_login(&mut self, from: Direction, message: &Message, out: &mut Decoded) {
        match (from, message.name.as_str()) {
            (FromServer, "CHALLENGE") if self.verify => {
                let challenge = text::number(message, "CHALLENGE").filter(|&it| it != 0);
                self.response = challenge.map(response);
            }
            (FromClient, "LOGIN") => {
                out.signals.player = control::player(message.fields.get("URL"));
                out.signals.verified |=
                    self.response.is_some() && self.response == text::number(message, "RESPONSE");
            }
            _ => {}
        }
    }
}

fn hello(body: &Reader, count: Count) -> Option<Message> {
    text::command(&mut body.clone(), count).ok().filter(|message| message.name == "HELLO")
}

impl Protocol for Classic {
    fn name(&self) -> Name {
        Name::new_static(["unreal1", "unreal2", "unreal3"][usize::from(self.generation) - 1])
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(Connection { game: self.clone(), repeats: Default::default() })
    }

    fn starts_handshake(&self, data: &Bytes) -> bool {
        self.recognises(FromClient, data)
    }

    fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        let Ok(packet) = content(data) else { return false };
        let opening = || self.layouts.possible().find_map(|framing| framing.opening(&packet));
        let Some(mut body) = (from == FromClient).then(opening).flatten() else { return false };
        if let Some(hello) = hello(&body, Count::Fixed) {
            return self.generation == 3 && hello.fields.get("VER").is_some();
        }
        let Some(hello) = hello(&body, Count::Compact) else {
            let opens = body.u8("type").is_ok_and(|number| BINARY_OPENINGS.contains(&number));
            return self.generation == 3 && opens;
        };
        text::number(&hello, "VER").is_some_and(|version| {
            let is_second = version >= SECOND_GENERATION || hello.fields.get("STEAMID").is_some();
            self.generation == 1 + u8::from(is_second)
        })
    }

    fn knows_handshake(&self) -> bool {
        self.verify
    }
}

impl Decoder for Connection {
    fn save(&self) -> Vec<Option<u64>> {
        let Classic { layouts, control, response, .. } = &self.game;
        let is_text = matches!(control, Some(Control::Text(_)));
        vec![
            Some(layouts.save()),
            response.map(|it| it.cast_unsigned().into()),
            Some(is_text.into()),
        ]
    }

    fn restore(&mut self, saved: &[Option<u64>]) {
        let (game, &[Some(layouts), response, is_text, ..]) = (&mut self.game, saved) else {
            return;
        };
        game.layouts.restore(layouts);
        game.response = response.map(|it| (it as u32).cast_signed());
        game.control = game.control.or((is_text == Some(1)).then_some(Control::Text(Count::Fixed)));
    }

    fn retract(&mut self, from: Direction) {
        self.repeats[from as usize].retract();
    }

    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        let (game, repeats, packet) =
            (&mut self.game, &mut self.repeats[from as usize], &content(data)?);
        let fits = |framing: ClassicLayout| framing.probe(from, packet).0;
        let framing = game.layouts.choose(from, fits);
        let result = framing.read(from, packet, repeats, out, |bunch, out| match bunch.channel {
            CONTROL_CHANNEL => game.control(from, bunch.body.clone(), out),
            _ => Ok(()),
        });
        repeats.settle(result.is_ok());
        result.map_err(|it| game.layouts.explain(from, framing, &it, fits).unwrap_or(it))?;
        out.signals.unchecked = game.is_ambiguous(framing, from, packet).then_some(AMBIGUOUS);
        Ok(())
    }
}

fn response(challenge: i32) -> i32 {
    challenge.wrapping_mul(237)
        ^ 0x93fe_92ce_u32.cast_signed()
        ^ (challenge >> 16)
        ^ (challenge << 16)
}
