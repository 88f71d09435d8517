//! KCP as ikcp sends it, with no encryption or error correction around it.

mod stream;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use tollbridge_model::Direction::FromClient;
use tollbridge_model::{Decoded, Direction, Fields, Message, Name};

use self::stream::Stream;
use super::MAX_PARTS;
use crate::reader::{Reader, Result};
use crate::{Decoder, Protocol};

/// How many of a session's conversations are followed at once.
const MAX_CONVERSATIONS: usize = 4;
const TOO_MANY: &str = "too many of its sender's conversations have unfinished messages";

#[derive(Clone, Copy, Default)]
pub struct Kcp {
    /// A final segment that overtakes the previous one may be the end of a split message. If this is
    /// set, it is a `fragment` until the previous one arrives, since a schema would take it for a malformed message.
    pub shows_only_whole: bool,
}

#[derive(Default)]
struct Peers {
    settings: Kcp,
    /// The one that was last used comes last.
    conversations: Vec<Conversation>,
}

struct Conversation {
    conv: u32,
    /// By sender.
    streams: [Stream; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Command {
    Push,
    Ack,
    WindowProbe,
    WindowSize,
}

struct Segment {
    conv: u32,
    command: Command,
    /// How many more segments its message has.
    remaining: u8,
    window: u16,
    time: u32,
    sequence: u32,
    /// The sender has received every segment before this one.
    una: u32,
    data: Bytes,
}

impl Protocol for Kcp {
    fn name(&self) -> Name {
        Name::new_static("kcp")
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(Peers { settings: *self, ..Peers::default() })
    }

    fn starts_handshake(&self, data: &Bytes) -> bool {
        self.recognises(FromClient, data)
    }

    /// KCP has no handshake and no marker, so only a client's very first data counts.
    fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        let opens = |(segment, sequence): (&Segment, u32)| {
            (segment.command, segment.sequence, segment.una) == (Command::Push, sequence, 0)
                && segment.window > 0
                && !segment.data.is_empty()
        };
        from == FromClient && Segment::read_all(data).is_ok_and(|it| it.iter().zip(0..).all(opens))
    }
}

impl Decoder for Peers {
    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        self.conversations.iter_mut().for_each(|it| it.streams[from as usize].begin_packet());
        let segments = Segment::read_all(data)?;
        let Segment { conv, window, una, .. } = segments[segments.len() - 1];
        out.extra = Fields::default().with("conv", conv).with("window", window).with("una", una);
        let settings = self.settings;
        let Some(Conversation { streams, .. }) = self.conversation(conv) else {
            out.kind = Name::new_static("opaque");
            out.signals.unchecked = Some(TOO_MANY);
            return Ok(());
        };
        streams[from.reverse() as usize].acknowledge(una);
        let stream = &mut streams[from as usize];
        for segment in segments {
            note(stream, segment, settings, out);
        }
        for (pieces, data) in stream.join() {
            let fields = Fields::default().with("pieces", pieces).with("length", data.len() as u64);
            out.messages.push(Message::new("push", fields.with("data", data)));
        }
        out.signals.unchecked = stream.unchecked();
        Ok(())
    }

    fn awaits_pieces(&self) -> bool {
        self.conversations.iter().any(|it| it.streams[FromClient as usize].awaits_pieces())
    }

    fn retract(&mut self, from: Direction) {
        self.conversations.iter_mut().for_each(|it| it.streams[from as usize].retract());
    }
}

impl Peers {
    /// A new conversation may replace the oldest in which the client has no unfinished message.
    /// Those that the server has not answered go first, so a client cannot invent some to make the
    /// decoder forget its real one.
    fn conversation(&mut self, conv: u32) -> Option<&mut Conversation> {
        let all = &mut self.conversations;
        if let Some(known) = all.iter().position(|it| it.conv == conv) {
            all[known..].rotate_left(1);
            return all.last_mut();
        }
        if all.len() == MAX_CONVERSATIONS {
            let has_unanswered =
                all.iter().any(|it| !it.streams[FromClient as usize].is_answered());
            let may_go = |it: &Conversation| {
                let client = &it.streams[FromClient as usize];
                client.is_answered() != has_unanswered && !client.awaits_pieces()
            };
            all.remove(all.iter().position(may_go)?);
        }
        all.reserve_exact(1);
        all.push(Conversation { conv, streams: Default::default() });
        all.last_mut()
    }
}

fn note(stream: &mut Stream, segment: Segment, settings: Kcp, out: &mut Decoded) {
    let Segment { command, remaining, time, sequence, data, .. } = segment;
    let mut fields = Fields::default();
    let name = match command {
        Command::Push => {
            out.signals.ping = Some(time.into());
            let arrival = stream.add(sequence, remaining, &data, settings.shows_only_whole);
            fields = Fields::with_capacity(6).with("sequence", sequence).with("time", time);
            if arrival.is_piece {
                fields.put("remaining", remaining);
            }
            fields = fields.with("length", data.len() as u64).with("data", data);
            if arrival.is_resent {
                fields.put("resent", true);
            }
            if arrival.is_piece { "fragment" } else { "push" }
        }
        Command::Ack => {
            out.signals.pong = Some(time.into());
            fields = fields.with("acked_sequence", sequence).with("acked_time", time);
            "ack"
        }
        Command::WindowProbe => "window_probe",
        Command::WindowSize => "window_size",
    };
    out.messages.push(Message::new(name, fields));
}

impl Segment {
    /// Returns at least one segment. All are of one conversation.
    fn read_all(data: &Bytes) -> Result<Vec<Self>> {
        let (mut reader, mut segments) = (Reader::new(data), Vec::<Self>::new());
        loop {
            reader.check_limit("segments", segments.len(), MAX_PARTS)?;
            let (at, segment) = (reader.clone(), Self::read(&mut reader)?);
            if segments.first().is_some_and(|first| first.conv != segment.conv) {
                return Err(at.error("conv", "it differs from that of the first segment"));
            }
            segments.push(segment);
            if reader.is_empty() {
                return Ok(segments);
            }
        }
    }

    fn read(reader: &mut Reader) -> Result<Self> {
        let conv = reader.u32_le("conv")?;
        let at = reader.clone();
        let command = match reader.u8("command")? {
            81 => Command::Push,
            82 => Command::Ack,
            83 => Command::WindowProbe,
            84 => Command::WindowSize,
            other => return Err(at.error("command", format!("{other} is no KCP command"))),
        };
        let (remaining, window) = (reader.u8("remaining")?, reader.u16_le("window")?);
        let (time, sequence) = (reader.u32_le("time")?, reader.u32_le("sequence")?);
        let (una, length) = (reader.u32_le("una")?, reader.u32_le("length")?);
        let data = reader.bytes("data", length as usize)?;
        Ok(Self { conv, command, remaining, window, time, sequence, una, data })
    }
}
