//! A schema's packets as the messages of ENet, RakNet or KCP.
//!
//! The carrier's own messages stay in the decoded packet. One that has a payload is followed by the
//! schema's messages, and has the field `payload` in place of its data.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tollbridge_model::{DecodeError, Decoded, Direction, Fields, Message, Value};

use super::decode::{self, Budget};
use super::{SEQ, Schema, encode};
use crate::plain::{enet::Enet, kcp::Kcp, raknet::RakNet};
use crate::{Edit, SharedProtocol};

pub const CARRIERS: [(&str, CarrierKind); 3] =
    [("enet", CarrierKind::Enet), ("raknet", CarrierKind::RakNet), ("kcp", CarrierKind::Kcp)];

const PAYLOAD: &str = "payload";
/// RakNet's id for a timestamp, and the timestamp.
const RAKNET_TIMESTAMP: usize = 9;

pub struct Carrier {
    pub kind: CarrierKind,
    pub protocol: SharedProtocol,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CarrierKind {
    Enet,
    RakNet,
    Kcp,
}

impl CarrierKind {
    /// Has `read` decode each payload in the carrier's `packet`, and adds what it finds to that.
    pub(super) fn unpack(
        self,
        data: &Bytes,
        packet: &mut Decoded,
        mut read: impl FnMut(&Bytes, &mut Decoded) -> Result<(), Box<DecodeError>>,
    ) -> Result<(), Box<DecodeError>> {
        if packet.kind == "opaque" {
            packet.signals.unchecked = Some("its carrier has compressed or encrypted it");
        }
        for mut message in std::mem::take(&mut packet.messages) {
            match self.take_payload(&mut message, data) {
                Some(payload) => add_payload(&mut packet.messages, message, payload, &mut read)?,
                None => packet.messages.push(message),
            }
        }
        Ok(())
    }

    /// Also gives where the payload is in the packet, unless it was joined from pieces.
    fn take_payload(self, message: &mut Message, packet: &Bytes) -> Option<(Bytes, Option<usize>)> {
        let names: &[&str] = match self {
            Self::Enet => &["reliable", "unreliable", "unsequenced"],
            Self::RakNet => &["user"],
            Self::Kcp => &["push"],
        };
        let fields = Some(&mut message.fields).filter(|_| names.contains(&&*message.name))?;
        let position = fields.0.iter().position(|(name, _)| name == "data")?;
        let (_, Value::Bytes(data)) = fields.0.remove(position) else { return None };
        let start = data.as_ptr().addr().wrapping_sub(packet.as_ptr().addr());
        let offset = (fields.get("pieces").is_none() && start <= packet.len()).then_some(start);
        if self != Self::RakNet {
            return Some((data, offset));
        }
        // A game's own messages start with RakNet's id.
        let id = number(fields, "id")? as u8;
        Some(([&[id], &data[..]].concat().into(), offset.and_then(|it| it.checked_sub(1))))
    }

    /// Writes a payload's new length into what comes before it.
    fn set_length(self, before: &mut [u8], fields: &Fields, length: usize) -> Option<()> {
        let has = |name| usize::from(fields.get(name).is_some());
        let (bytes, gap): (Vec<u8>, _) = match self {
            Self::Enet => (u16::try_from(length).ok()?.to_be_bytes().into(), 0),
            Self::Kcp => (u32::try_from(length).ok()?.to_le_bytes().into(), 0),
            Self::RakNet => {
                let timestamp = RAKNET_TIMESTAMP * has("timestamp");
                let numbers =
                    3 * (has("reliable_number") + has("sequencing_index") + has("ordering_index"));
                let bits = u16::try_from(8 * (timestamp + length)).ok()?;
                (bits.to_be_bytes().into(), numbers + has("channel") + timestamp)
            }
        };
        let start = before.len().checked_sub(gap + bytes.len())?;
        before[start..][..bytes.len()].copy_from_slice(&bytes);
        Some(())
    }
}

impl Carrier {
    pub fn new(kind: CarrierKind) -> Self {
        let protocol: SharedProtocol = match kind {
            CarrierKind::Enet => Arc::new(Enet { checksum: None }),
            CarrierKind::RakNet => Arc::new(RakNet),
            CarrierKind::Kcp => Arc::new(Kcp { shows_only_whole: true }),
        };
        Self { kind, protocol }
    }

    /// As [`Schema::removal`]. A payload with no message left is sent empty, so that the carrier's
    /// numbers have no gap. RakNet has no empty message.
    pub(super) fn removal(
        &self,
        schema: &Schema,
        messages: &[Message],
        index: usize,
    ) -> Option<Range<usize>> {
        let (outer, inner) = payload_around(messages, index);
        if !inner.contains(&index) {
            return Some(index..inner.end);
        }
        number(facts(outer)?, "offset")?;
        let Range { start, end } = schema.removal(&messages[inner.clone()], index - inner.start)?;
        let takes_carrier = self.kind == CarrierKind::RakNet && end - start == inner.len();
        Some(inner.start + start - usize::from(takes_carrier)..inner.start + end)
    }

    /// Encodes the one payload that has changed, and puts it in the place of the old one. Only that
    /// is read back, since a new decoder could not join what the packet's other parts complete.
    pub(super) fn edit(
        &self,
        schema: &Schema,
        from: Direction,
        edit: Edit,
    ) -> Result<(Bytes, Box<Decoded>), String> {
        let (Edit { data, before, after, index }, name) = (edit, self.protocol.name());
        let (outer, inner) = payload_around(&before.messages, index);
        let left = inner.len().checked_sub(before.messages.len() - after.messages.len());
        let (Some(payload), Some(left), true) = (facts(outer), left, inner.contains(&index)) else {
            return Err(format!("a message of `{name}` itself cannot be changed or removed"));
        };
        if before.extra.get("checksum").is_some() {
            return Err(format!("the checksum of `{name}` cannot be made right again"));
        }
        let place = number(payload, "offset").zip(number(payload, "length"));
        let (start, length) = place.ok_or(encode::JOINED)?;
        let mut packet = Decoded {
            messages: after.messages[inner.start..][..left].into(),
            ..Decoded::default()
        };
        if let Some(Value::Map(header)) = payload.get("header") {
            packet.extra = header.clone();
            packet.extra.0.retain(|(name, _)| schema.header.iter().any(|it| it.name == *name));
        }
        let new = Bytes::from(if left == 0 {
            Vec::new()
        } else {
            encode::packet(schema, from, &packet)?
        });
        let mut bytes = [&data[..start], &new, &data[start + length..]].concat();
        let fitted = self.kind.set_length(&mut bytes[..start], &outer.fields, new.len());
        fitted.ok_or_else(|| format!("it is too large for `{name}`"))?;

        let (mut edited, mut outer, mut messages) =
            (Box::new(before.clone()), outer.clone(), Vec::new());
        outer.fields.0.retain(|(name, _)| name != PAYLOAD);
        set(&mut outer.fields, "length", |_| new.len());
        set(&mut outer.fields, "bits", |bits| 8 * (bits.div_ceil(8) + new.len() - length));
        let budget = &mut Budget::for_packet(from, new.len());
        let read =
            |data: &_, out: &mut _| decode::packet(schema, from, data, out, &mut None, budget);
        edited.error =
            add_payload(&mut messages, outer, (new.clone(), Some(start)), read).err().map(|it| *it);
        let mut later = inner.end;
        while let Some(message) = edited.messages.get_mut(later) {
            later += 1 + carried(message);
            if let Some((_, Value::Map(facts))) =
                message.fields.0.iter_mut().find(|it| it.0 == PAYLOAD)
            {
                set(facts, "offset", |offset| offset + new.len() - length);
            }
        }
        edited.messages.splice(inner.start - 1..inner.end, messages);
        Ok((bytes.into(), edited))
    }
}

/// Adds the carrier's `message`, and after it those that `read` finds in its payload.
fn add_payload(
    messages: &mut Vec<Message>,
    mut message: Message,
    (payload, offset): (Bytes, Option<usize>),
    read: impl FnOnce(&Bytes, &mut Decoded) -> Result<(), Box<DecodeError>>,
) -> Result<(), Box<DecodeError>> {
    let mut inner = Decoded::default();
    inner.signals.channel = number(&message.fields, "channel").unwrap_or(0) as u8;
    let outcome = if payload.is_empty() { Ok(()) } else { read(&payload, &mut inner) };
    inner.extra.0.extend(inner.seq.map(|seq| (SEQ.into(), seq.into())));
    let mut facts = Fields::default()
        .with("length", payload.len() as u64)
        .with("messages", inner.messages.len() as u64)
        .with("header", inner.extra);
    offset.inspect(|&offset| facts.put("offset", offset as u64));
    message.fields.put(PAYLOAD, facts);
    messages.extend([message].into_iter().chain(inner.messages));
    outcome.map_err(|error| {
        DecodeError { offset: offset.map_or(0, |start| start + error.offset), ..*error }.into()
    })
}

fn facts(message: &Message) -> Option<&Fields> {
    if let Some(Value::Map(facts)) = message.fields.get(PAYLOAD) { Some(facts) } else { None }
}

/// How many of the following messages a carrier's message has in its payload.
fn carried(message: &Message) -> usize {
    facts(message).and_then(|it| number(it, "messages")).unwrap_or(0)
}

/// Changes a number, if it is there.
fn set(fields: &mut Fields, name: &str, change: impl FnOnce(usize) -> usize) {
    if let Some((_, Value::Unsigned(number))) = fields.0.iter_mut().find(|it| it.0 == name) {
        *number = change(*number as usize) as u64;
    }
}

/// The carrier's message that is at `index` or carries the one there, and those that it carries.
fn payload_around(messages: &[Message], index: usize) -> (&Message, Range<usize>) {
    let mut at = 0;
    loop {
        let carried = carried(&messages[at]);
        if index <= at + carried {
            return (&messages[at], at + 1..at + 1 + carried);
        }
        at += 1 + carried;
    }
}

fn number(fields: &Fields, name: &str) -> Option<usize> {
    match fields.get(name)? {
        &Value::Unsigned(number) => number.try_into().ok(),
        _ => None,
    }
}
