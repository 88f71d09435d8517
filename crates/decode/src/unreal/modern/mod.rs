//! Unreal Engine 4 and 5: a stateless handshake, then data packets, which may be encrypted.

mod exports;
mod framing;
mod handshake;
mod partial;
mod probe;

use bytes::Bytes;
use framing::{ModernLayout, PACKET_IDS};
use handshake::{FIRST_WITH_IDS, Handshake, HandshakeStep, NEWEST_VERSION, Prefix};
use partial::Partials;
use probe::{has_hello, hides_control_data, names_control_channel};
use tollbridge_model::Direction::{self, FromClient, FromServer};
use tollbridge_model::{DecodeError, Decoded, Fields, Name, Value};

use super::bunch::{Bunch, CONTROL_CHANNEL, DuplicateFilter};
use super::control;
use super::layouts::{AMBIGUOUS, Layouts};
use super::records::HeaderLayout;
use super::wire::{ahead, content};
use crate::reader::{Reader, Result};
use crate::{Decoder, Protocol, Settings, decode};

const MAX_MAGIC_BITS: u32 = 32;
/// The most bytes after the prefix in a handshake, including padding.
const MAX_HANDSHAKE_BYTES: usize = 96;
/// A packet whose id is at most this far past the expected one shows that the traffic is not
/// encrypted.
const NEAR: u64 = 16;
/// How many of the server's packets are tried under every layout while they may be encrypted.
const MAX_PROBES: u8 = 64;
const UNREAD_CONTROL: &str = "it has control data that cannot be read";

#[derive(Clone)]
pub struct Modern {
    generation: u8,
    /// If these two are `None`, they are detected from the handshake.
    magic_bits: Option<u32>,
    has_ids: Option<bool>,
    layouts: Layouts<ModernLayout>,
}

struct Connection {
    game: Modern,
    prefix: Prefix,
    /// The server has used `prefix`. Until then any handshake may correct it.
    is_prefix_sure: bool,
    body: Body,
    probes: u8,
    sides: [Side; 2],
}

/// What is known of the data packets.
#[derive(Clone, Copy, PartialEq)]
enum Body {
    Unknown,
    Plain,
    Encrypted,
}

#[derive(Default)]
struct Side {
    /// The next expected packet id, while it is unknown whether the body is encrypted.
    due: Option<u64>,
    repeats: DuplicateFilter,
    /// For other channels, and for the control channel, whose pieces must not be evicted by theirs.
    partials: [Partials; 2],
}

impl Modern {
    pub fn new(generation: u8, settings: &mut dyn Settings) -> Self {
        let magic_bits = settings.number("magic_bits", 0..=MAX_MAGIC_BITS.into());
        let version = settings.number("handshake_version", 0..=NEWEST_VERSION.into());
        let net_version = settings.number("net_version", 1..=255);
        let max_packet = settings.number("max_packet", 64..=65_535);
        Self {
            generation,
            magic_bits: magic_bits.map(|bits| bits as u32),
            has_ids: version.map(|version| version >= FIRST_WITH_IDS.into()),
            layouts: Layouts::new(ModernLayout::known(generation), |known| ModernLayout {
                net_version: net_version.unwrap_or(known.net_version),
                max_packet: max_packet.unwrap_or(known.max_packet),
            }),
        }
    }

    /// The prefix, among those that the settings allow, after which this is surely a handshake.
    fn find_handshake(&self, from: Direction, packet: &Reader) -> Option<(Prefix, Handshake)> {
        if packet.bytes_left() > MAX_HANDSHAKE_BYTES {
            return None;
        }
        let widths = self.magic_bits.map_or(0..=MAX_MAGIC_BITS, |bits| bits..=bits);
        let prefixes = widths
            .flat_map(|magic_bits| [true, false].map(|has_ids| Prefix { magic_bits, has_ids }));
        prefixes.filter(|it| self.has_ids.is_none_or(|ids| ids == it.has_ids)).find_map(|prefix| {
            let mut reader = packet.clone();
            reader.take_bits("prefix", prefix.bits()).ok()?;
            (reader.bit("is_handshake").ok()? && Handshake::may_be_handshake(&reader))
                .then_some(())?;
            let handshake = Handshake::read(from, prefix, reader).ok()?;
            let agrees = prefix.has_ids == (handshake.version >= FIRST_WITH_IDS);
            (agrees && handshake.is_unmistakable).then_some((prefix, handshake))
        })
    }
}

impl Protocol for Modern {
    fn name(&self) -> Name {
        Name::new_static(if self.generation == 4 { "unreal4" } else { "unreal5" })
    }

    fn open(&self) -> Box<dyn Decoder> {
        let has_ids = self.has_ids.unwrap_or(self.generation == 5);
        Box::new(Connection {
            game: self.clone(),
            prefix: Prefix { magic_bits: self.magic_bits.unwrap_or(0), has_ids },
            is_prefix_sure: false,
            body: Body::Unknown,
            probes: 0,
            sides: Default::default(),
        })
    }

    fn starts_handshake(&self, data: &Bytes) -> bool {
        self.recognises(FromClient, data)
    }

    fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        let Ok(packet) = content(data) else { return false };
        if let Some((_, handshake)) = self.find_handshake(from, &packet) {
            return (handshake.version == 0) == (self.generation == 4);
        }
        let is_hello = |decoded: Decoded| match &decoded.messages[..] {
            [only] => only.name == "Hello" && decoded.error.is_none(),
            _ => false,
        };
        from == FromClient && is_hello(*decode(self, &mut *self.open(), from, data))
    }

    fn knows_handshake(&self) -> bool {
        true
    }
}

impl Decoder for Connection {
    fn save(&self) -> Vec<Option<u64>> {
        let Self { game, prefix, is_prefix_sure, body, .. } = self;
        let (magic_bits, has_ids) = (prefix.magic_bits.into(), prefix.has_ids.into());
        [game.layouts.save(), magic_bits, has_ids, (*is_prefix_sure).into(), *body as u64]
            .map(Some)
            .into()
    }

    fn restore(&mut self, saved: &[Option<u64>]) {
        let &[Some(layouts), Some(magic_bits), Some(has_ids), Some(is_sure), Some(body), ..] =
            saved
        else {
            return;
        };
        self.game.layouts.restore(layouts);
        let magic_bits = self.game.magic_bits.unwrap_or(magic_bits as u32);
        self.prefix = Prefix { magic_bits, has_ids: self.game.has_ids.unwrap_or(has_ids == 1) };
        self.is_prefix_sure |= is_sure == 1;
        self.body = [Body::Plain, Body::Encrypted]
            .into_iter()
            .find(|&it| it as u64 == body)
            .unwrap_or(self.body);
    }

    fn awaits_pieces(&self) -> bool {
        !self.sides[FromClient as usize].partials[1].is_empty()
    }

    fn retract(&mut self, from: Direction) {
        self.sides[from as usize].repeats.retract();
        self.sides[from as usize].partials.iter_mut().for_each(Partials::retract);
    }

    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        self.sides[from as usize].partials.iter_mut().for_each(Partials::begin_packet);
        let mut reader = content(data)?;
        if !self.is_prefix_sure
            && let Some((prefix, _)) = self.game.find_handshake(from, &reader)
        {
            (self.prefix, self.is_prefix_sure) = (prefix, from == FromServer);
        }
        out.extra = Fields::with_capacity(8);
        if self.prefix.read(&mut reader, &mut out.extra)? {
            self.sides[from as usize].repeats.settle(true);
            return self.handshake(from, reader, out);
        }
        let prefix_fields = out.extra.0.len();
        if self.body != Body::Encrypted {
            let result = self.data(from, reader.clone(), out);
            let stands =
                self.body == Body::Plain || (result.is_ok() && self.is_plaintext(from, out));
            let (side, is_read) = (&mut self.sides[from as usize], stands && result.is_ok());
            side.repeats.settle(is_read);
            if !is_read {
                side.partials.iter_mut().for_each(Partials::retract);
            }
            if stands {
                out.signals.unchecked = out.signals.unchecked.or(side.partials[1].unchecked());
                if from == FromServer && result.is_ok() {
                    self.note_server_packet(out);
                }
                return result;
            }
        }
        out.extra.0.truncate(prefix_fields);
        (out.kind, out.seq) = (Name::new_static("opaque"), None);
        (out.acks, out.messages, out.signals) = Default::default();
        // The server may be able to read a packet that the decoder treats as encrypted.
        if (from, self.body, self.is_prefix_sure) == (FromClient, Body::Unknown, true)
            && self.game.layouts.possible().any(|it| names_control_channel(it, from, &reader))
        {
            out.signals.unchecked = Some(UNREAD_CONTROL);
        }
        Ok(())
    }
}

impl Connection {
    fn handshake(&mut self, from: Direction, reader: Reader, out: &mut Decoded) -> Result<()> {
        out.kind = Name::new_static("handshake");
        let handshake = Handshake::read(from, self.prefix, reader)?;
        if let (HandshakeStep::Ack, &[a, b, c, d, ..]) = (handshake.step, &handshake.cookie[..]) {
            // The server acks only the echo of the cookie that it sent to this address.
            (out.signals.verified, self.is_prefix_sure) = (true, true);
            // Each side takes its first packet id from the cookie.
            for (side, seed) in [(FromServer, [a, b]), (FromClient, [c, d])] {
                let first = u64::from(u16::from_le_bytes(seed)) % PACKET_IDS;
                self.sides[side as usize].due = Some(first);
            }
        }
        out.messages.push(handshake.into_message());
        Ok(())
    }

    /// Whether a packet that parses is really unencrypted. An encrypted one sometimes parses by
    /// chance, so it takes a control message or the expected id to show that the connection is not
    /// encrypted.
    fn is_plaintext(&mut self, from: Direction, out: &Decoded) -> bool {
        let (due, id) = (&mut self.sides[from as usize].due, out.seq.unwrap_or_default());
        let is_due = due.is_some_and(|due| ahead(id, due, PACKET_IDS) < NEAR);
        if is_due || out.messages.iter().any(|message| message.name != control::UNLISTED) {
            self.body = Body::Plain;
            return true;
        }
        if self.is_prefix_sure {
            return false;
        }
        // The handshake was missed, so consecutive ids are the only evidence.
        *due = Some((id + 1) % PACKET_IDS);
        true
    }

    fn note_server_packet(&mut self, out: &Decoded) {
        self.is_prefix_sure |= self.body == Body::Plain;
        if out.messages.iter().any(|message| message.name == "EncryptionAck") {
            self.body = Body::Encrypted;
        }
    }

    fn data(&mut self, from: Direction, mut packet: Reader, out: &mut Decoded) -> Result<()> {
        let reader = &packet.take_bits("terminator", packet.bits_left().saturating_sub(1))?;
        if !packet.clone().bit("terminator")? {
            return Err(packet.error("terminator", "the inner one is missing"));
        }
        let fits = |framing: ModernLayout| framing.probe(from, reader).0;
        let is_hello = |framing| from == FromClient && has_hello(framing, reader);
        let layouts = &mut self.game.layouts;
        let is_reply = |it| names_control_channel(it, from, reader) && fits(it);
        let is_probed = from == FromServer && self.probes < MAX_PROBES;
        self.probes += u8::from(is_probed);
        // Encrypted data would fit one of many layouts too often, so at first it takes a `Hello`,
        // or the server's answer to one.
        let framing = match self.body {
            Body::Plain => layouts.choose(from, fits),
            _ if is_probed && layouts.possible().any(is_reply) => layouts.choose(from, is_reply),
            _ => layouts.choose(from, is_hello),
        };
        let (Side { repeats, partials, .. }, mut exports) =
            (&mut self.sides[from as usize], vec![]);
        let result = framing.read(from, reader, repeats, out, |bunch, out| {
            unpack(from, bunch, partials, &mut exports, out)
        });
        if !exports.is_empty() {
            out.extra.put("exports", exports);
        }
        let Err(error) = result else {
            let mut others = layouts.alternatives(from, framing);
            let is_ambiguous = others.any(|other| hides_control_data(framing, other, reader));
            out.signals.unchecked = is_ambiguous.then_some(AMBIGUOUS);
            return Ok(());
        };
        let explained = match self.body {
            Body::Plain => layouts.explain(from, framing, &error, fits),
            _ => layouts.explain(from, framing, &error, is_hello),
        };
        if explained.is_some() {
            self.body = Body::Plain;
        }
        Err(explained.unwrap_or(error))
    }
}

/// Reads a bunch's exports, joins it with its other pieces, and reads its control messages.
fn unpack(
    from: Direction,
    bunch: &mut Bunch,
    partials: &mut [Partials; 2],
    exports: &mut Vec<Value>,
    out: &mut Decoded,
) -> Result<()> {
    let (mut body, is_control) = (bunch.body.clone(), bunch.channel == CONTROL_CHANNEL);
    if bunch.flags.has_exports {
        exports::read(&mut body, exports)?;
    }
    let Some(marks) = bunch.flags.partial else {
        let messages = is_control.then(|| control::read(control::MODERN, from, body, out));
        return messages.unwrap_or(Ok(()));
    };
    // A piece with exports takes a position in the sequence, but adds no data.
    let bits = if bunch.flags.has_exports { 0 } else { body.bits_left() };
    if !marks.is_final && !bits.is_multiple_of(8) {
        return Err(body.error("bunch.data", "only the final piece may end within a byte"));
    }
    let packet = out.seq.unwrap_or_default();
    let Some((data, bits)) = partials[usize::from(is_control)].add(packet, bunch, marks, bits)
    else {
        return Ok(());
    };
    bunch.fields.put("joined_bits", bits as u64);
    bunch.fields.put("joined", data.clone());
    if !is_control {
        return Ok(());
    }
    // The invalid byte may have come in another packet, so the error points at the final piece.
    let whole = Reader::new(&data).take_bits("joined", bits)?;
    control::read(control::MODERN, from, whole, out)
        .map_err(|error| DecodeError { offset: body.bit_position() / 8, ..error })
}
