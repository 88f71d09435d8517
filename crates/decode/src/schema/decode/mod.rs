//! From a packet's bytes to its header and messages. `fields` reads the values in them.

mod fields;

use std::borrow::Cow;

use bytes::Bytes;
use tollbridge_model::{DecodeError, Decoded, Direction, Message, Name, Value};

use super::bits::BitReader;
use super::{
    BODY, Coding, Contents, Group, ID, Id, Length, MAX_NESTING, MAX_VALUES, SEQ, Schema, Split,
};
use super::{path, too_deep, too_many_values};
use crate::splits::{Piece, Splits};

/// Boxed, so that success is cheap to return. The field's name is filled in on the way out.
type Result<T> = std::result::Result<T, Box<DecodeError>>;

/// Joins split messages, by their channel and id.
pub type Joiner = Splits<(u8, u64)>;

/// What one packet may still cost, whatever it holds.
pub struct Budget {
    values: usize,
    /// Those that are decompressed, or that a checksum covers.
    bytes: usize,
}

/// Reads the packet itself, or bytes that were decompressed or joined.
struct Walk<'a, 'p> {
    data: &'a Bytes,
    input: BitReader<'a>,
    /// A field has consumed the rest of the input, so the remaining bits do not start a message.
    is_closed: bool,
    packet: &'a mut Packet<'p>,
}

/// What the walks of one packet share.
struct Packet<'p> {
    schema: &'p Schema,
    from: Direction,
    slots: Vec<i128>,
    depth: usize,
    budget: &'p mut Budget,
    joiner: &'p mut Option<Box<Joiner>>,
    out: &'p mut Decoded,
}

/// What follows bytes that have a length, and whether those have taken the rest.
type Outer<'a> = (BitReader<'a>, bool);

impl Budget {
    /// A client cannot make its packets much dearer than their size. A server is trusted with more.
    pub fn for_packet(from: Direction, size: usize) -> Self {
        let base = if from == Direction::FromClient { 64 << 10 } else { 16 << 20 };
        Self { values: MAX_VALUES, bytes: base + 64 * size }
    }
}

pub fn packet(
    schema: &Schema,
    from: Direction,
    data: &Bytes,
    out: &mut Decoded,
    joiner: &mut Option<Box<Joiner>>,
    budget: &mut Budget,
) -> Result<()> {
    let packet =
        &mut Packet { schema, from, slots: vec![0; schema.slots], depth: 0, budget, joiner, out };
    Walk::new(data, packet).coded(&schema.coding, |walk| walk.header_and_body()).map_err(
        |mut error| {
            error.field =
                Some(error.field).filter(|it| !it.is_empty()).unwrap_or(Name::new_static("packet"));
            error
        },
    )
}

impl<'a, 'p> Walk<'a, 'p> {
    fn new(data: &'a Bytes, packet: &'a mut Packet<'p>) -> Self {
        Self {
            data,
            input: BitReader::new(data, packet.schema.bit_order),
            is_closed: false,
            packet,
        }
    }

    fn header_and_body(&mut self) -> Result<()> {
        let schema = self.packet.schema;
        self.spend(schema.header.len()).map_err(within("header"))?;
        for field in &schema.header {
            match self.field(field).map_err(within(&field.name))? {
                Some(Value::Unsigned(seq)) if field.name == SEQ => self.packet.out.seq = Some(seq),
                Some(value) => self.packet.out.extra.0.push((field.name.clone(), value)),
                None => {}
            }
        }
        if let Some(group) = schema.messages_after(&self.packet.slots) {
            return self.group(group, "", true);
        }
        let body = self.rest().map_err(within(BODY))?;
        let body = self.share(body);
        self.packet.out.kind = Name::new_static("opaque");
        self.packet.out.extra.put(BODY, body);
        Ok(())
    }

    /// `container` names the message that has the group, if one does. `is_last` says that nothing
    /// else is in the input.
    fn group(&mut self, group: &Group, container: &str, is_last: bool) -> Result<()> {
        if self.packet.depth == MAX_NESTING {
            return Err(within("message")(at(self.input.offset())(too_deep())));
        }
        self.packet.depth += 1;
        self.coded(&group.coding, |walk| {
            if !group.repeat {
                return walk.message(group, container, is_last || !group.coding.is_plain());
            }
            while !walk.input.is_finished() {
                walk.message(group, container, false)?;
            }
            Ok(())
        })?;
        self.packet.depth -= 1;
        self.is_closed |= group.repeat;
        Ok(())
    }

    fn message(&mut self, group: &Group, container: &str, is_last: bool) -> Result<()> {
        let (offset, from) = (self.input.offset(), self.packet.from);
        let in_prefix = |key| move |error| within(container)(within(key)(error));
        let id = self.id(group.id).map_err(in_prefix("message.id"))?;
        let outer = group.length.map(|length| self.enter(Length::Prefix(length)));
        let outer = outer.transpose().map_err(in_prefix("message.length"))?;
        let Some(layout) = group.find(id, from) else {
            let error = at(offset)(format!("no message has the id {id}"));
            return Err(in_prefix("message.id")(error));
        };
        let name = &layout.name;
        let mut fields = self.record(&layout.fields).map_err(within(name))?;
        if layout.id.is_none() {
            fields.0.insert(0, (Name::new_static(ID), id.into()));
        }
        if layout.contents.is_none() {
            self.leave(outer, is_last).map_err(within(name))?;
        }
        self.packet.out.messages.push(Message { name: name.clone(), fields, known: true });
        if layout.from == Some(from.reverse()) {
            let problem = format!("only the {} may send it", from.reverse().sender());
            let malformed = DecodeError::new(name.clone(), offset, problem);
            return Err(DecodeError { wrong_direction: true, ..malformed }.into());
        }
        let Some(Contents { group, split }) = layout.contents else { return Ok(()) };
        let inner = &self.packet.schema.groups[group];
        match split {
            None => self.group(inner, name, is_last || outer.is_some())?,
            Some(split) => {
                let whole = self.join(split).map_err(at(offset)).map_err(within(name))?;
                whole.map_or(Ok(()), |it| {
                    self.read_apart(&it, offset, |walk| walk.group(inner, name, true))
                })?;
            }
        }
        self.leave(outer, is_last).map_err(within(name))
    }

    fn id(&mut self, id: Id) -> Result<u64> {
        self.spend(1)?;
        Ok(match id {
            Id::Prefix(integer) => self.integer(integer)? as u64,
            Id::Header(slot) => self.packet.slots[slot] as u64,
            Id::Implied => 0,
        })
    }

    /// Takes the piece that the last message has, and gives the whole if this has completed it.
    fn join(&mut self, split: Split) -> std::result::Result<Option<Bytes>, String> {
        let Packet { slots, joiner, out, budget, .. } = &mut *self.packet;
        let (index, count) = (slots[split.index], slots[split.count]);
        let place =
            u32::try_from(index).ok().zip(u32::try_from(count).ok()).filter(|_| index < count);
        let (index, count) =
            place.ok_or_else(|| format!("there is no piece {index} among {count}"))?;
        let Some(Value::Bytes(data)) = out.messages.last().and_then(|it| it.fields.get(BODY))
        else {
            return Ok(None);
        };
        let (message, joiner) =
            ((out.signals.channel, slots[split.id] as u64), joiner.get_or_insert_default());
        joiner.set_id_count(split.ids);
        joiner.count_frame();
        let whole = joiner.add(Piece {
            message,
            index,
            count,
            layout: 0,
            number: 0,
            may_be_lost: true,
            data,
        });
        budget.bytes += whole.as_ref().map_or(0, Bytes::len);
        Ok(whole)
    }

    /// Has `read` read the rest of the input, as it was before it was coded.
    fn coded<T>(
        &mut self,
        coding: &Coding,
        read: impl FnOnce(&mut Walk) -> Result<T>,
    ) -> Result<T> {
        if coding.is_plain() {
            return read(self);
        }
        let (offset, compressed) = (self.input.offset(), coding.compression(&self.packet.slots));
        let size = compressed.and_then(|it| it.size).map(|size| self.length(size)).transpose()?;
        let mut bytes = self.rest()?.into_owned();
        coding.xor(&mut bytes);
        if let Some(compressed) = compressed {
            let left = &mut self.packet.budget.bytes;
            let spare = left.checked_sub(compressed.format.overhead(&bytes));
            *left = spare.ok_or("it costs more than this packet has left").map_err(at(offset))?;
            bytes = compressed.format.decompress(&bytes, *left).map_err(at(offset))?;
            *left -= bytes.len();
        }
        if let Some(size) = size.filter(|&size| size != bytes.len()) {
            return Err(at(offset)(format!(
                "it decompresses to {} bytes, not {size}",
                bytes.len()
            )));
        }
        self.read_apart(&bytes.into(), offset, read)
    }

    /// Reads bytes that are not the packet's own. An error has the `offset` of what they came from.
    fn read_apart<T>(
        &mut self,
        data: &Bytes,
        offset: usize,
        read: impl FnOnce(&mut Walk) -> Result<T>,
    ) -> Result<T> {
        read(&mut Walk::new(data, self.packet))
            .map_err(|error| DecodeError { offset, ..*error }.into())
    }

    /// Narrows the input to bytes of this length.
    fn enter(&mut self, length: Length) -> Result<Outer<'a>> {
        let offset = self.input.offset();
        let length = self.length(length)?;
        let inner = self.input.take(length).map_err(at(offset))?;
        Ok((std::mem::replace(&mut self.input, inner), std::mem::take(&mut self.is_closed)))
    }

    /// Checks that nothing is left over, and undoes [`enter`](Self::enter).
    fn leave(&mut self, outer: Option<Outer<'a>>, is_last: bool) -> Result<()> {
        if let Some(outer) = outer {
            self.finish()?;
            (self.input, self.is_closed) = outer;
        }
        if is_last || self.is_closed { self.finish() } else { Ok(()) }
    }

    fn rest(&mut self) -> Result<Cow<'a, [u8]>> {
        let (offset, length) = (self.input.offset(), self.length(Length::Rest)?);
        let bytes = self.input.bytes(length).map_err(at(offset))?;
        self.finish().map(|()| bytes)
    }

    fn finish(&self) -> Result<()> {
        let problem = match self.input.bytes_left() {
            _ if self.input.is_finished() => return Ok(()),
            0 => "the bits that fill up its last byte are not zero".into(),
            1 => "1 byte is left over".into(),
            bytes => format!("{bytes} bytes are left over"),
        };
        Err(at(self.input.offset())(problem))
    }

    fn spend(&mut self, values: usize) -> Result<()> {
        let left = self.packet.budget.values.checked_sub(values);
        self.packet.budget.values =
            left.ok_or_else(too_many_values).map_err(at(self.input.offset()))?;
        Ok(())
    }

    fn share(&self, bytes: Cow<'_, [u8]>) -> Bytes {
        match bytes {
            Cow::Borrowed(part) => self.data.slice_ref(part),
            Cow::Owned(copy) => copy.into(),
        }
    }
}

fn at<P: Into<Name>>(offset: usize) -> impl FnOnce(P) -> Box<DecodeError> {
    move |problem| DecodeError::new("", offset, problem).into()
}

fn within(name: &str) -> impl FnOnce(Box<DecodeError>) -> Box<DecodeError> {
    move |mut malformed| {
        malformed.field = path(name, &malformed.field);
        malformed
    }
}
