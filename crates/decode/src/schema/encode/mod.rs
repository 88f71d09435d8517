//! From a header and messages back to a packet's bytes. `fields` writes the values in them.

mod fields;

use std::mem;
use std::ops::Range;

use fields::{check_names, integer, string};
use tollbridge_model::{Decoded, Direction, Fields, Message, Name};

use super::bits::BitWriter;
use super::{BODY, ID, MAX_NESTING, MAX_VALUES, SEQ, check_range, path, too_deep, too_many_values};
use super::{
    Checksum, Coding, Contents, Coverage, Field, Group, Id, Integer, Layout, Length, Role, Schema,
    Slot,
};

type Result<T, E = EncodeError> = std::result::Result<T, E>;

pub const JOINED: &str = "a message that came in pieces cannot be changed";

/// The field's name is filled in as the error propagates.
struct EncodeError {
    field: Name,
    problem: String,
}

struct Walk<'a> {
    schema: &'a Schema,
    from: Direction,
    output: BitWriter,
    /// Those in `output`, which are zero until it is whole.
    checksums: Vec<(Checksum, Integer, Range<usize>)>,
    slots: Vec<i128>,
    /// The sizes that earlier fields should have had. See [`with_sizes`](Self::with_sizes).
    corrections: Vec<(Slot, u64)>,
    values_left: usize,
    depth: usize,
    /// A field extends to the end of the output, so nothing may be written after it.
    is_closed: bool,
}

pub fn packet(schema: &Schema, from: Direction, decoded: &Decoded) -> Result<Vec<u8>, String> {
    let (output, slots) = (BitWriter::new(schema.bit_order), vec![0; schema.slots]);
    let (checksums, corrections, depth, is_closed) = Default::default();
    let mut walk = Walk {
        schema,
        from,
        output,
        checksums,
        slots,
        corrections,
        values_left: MAX_VALUES,
        depth,
        is_closed,
    };
    walk.apart(|walk| walk.coded(&schema.coding, |walk| walk.packet(decoded)))
        .map_err(|EncodeError { field, problem }| format!("`{field:.200}`: {problem}"))
}

impl<'a> Walk<'a> {
    fn packet(&mut self, decoded: &Decoded) -> Result<()> {
        let (fields, header) = (&self.schema.header, self.header(decoded)?);
        self.with_sizes(fields, &mut |walk, sizes| {
            walk.fields(fields, &header, sizes)?;
            walk.body(decoded)
        })
    }

    fn body(&mut self, decoded: &Decoded) -> Result<()> {
        let (body, mut rest) = (decoded.extra.get(BODY), &decoded.messages[..]);
        let Some(group) = self.schema.messages_after(&self.slots) else {
            if let Some(message) = rest.first() {
                return Err(refusal(&message.name, "with this header, a packet has no messages"));
            }
            self.output.bytes(string(body).map_err(within(BODY))?);
            return Ok(());
        };
        if body.is_some() {
            return Err(refusal(BODY, "with this header, a packet has messages instead"));
        }
        let count = self.group(group, &mut rest)? + rest.len();
        match rest.first() {
            Some(stray) if group.named(&stray.name).is_none() => {
                Err(within(&stray.name)(no_such("message", group.names())))
            }
            _ if group.repeat || count == 1 => Ok(()),
            _ => Err(refusal("messages", format!("a packet has exactly one, not {count}"))),
        }
    }

    /// Returns the header's values, including those implied by the packet's standard fields and its
    /// message.
    fn header(&self, decoded: &Decoded) -> Result<Fields> {
        let mut values = decoded.extra.clone();
        values.0.retain(|(name, _)| name != BODY);
        for field in &self.schema.header {
            let implied = match field.role {
                _ if values.get(&field.name).is_some() => None,
                _ if field.name == SEQ => decoded.seq,
                Some(Role::Seq) => decoded.seq,
                Some(Role::Ack) => decoded.acks.first().copied(),
                _ => None,
            };
            values.0.extend(implied.map(|number| (field.name.clone(), number.into())));
        }
        if let Some(group @ Group { id: Id::Header(slot), .. }) = self.schema.groups.first()
            && let Some(field) = self.schema.header.iter().find(|it| it.slot == Some(*slot))
            && let Some(message) = decoded.messages.first()
        {
            let (id, _) = self.identify(group, message).map_err(within(&message.name))?;
            values.0.retain(|(name, _)| *name != field.name);
            values.0.push((field.name.clone(), id.into()));
        }
        Ok(values)
    }

    fn identify(&self, group: &'a Group, message: &Message) -> Result<(u64, &'a Layout)> {
        let layout = group.named(&message.name).ok_or_else(|| no_such("message", group.names()))?;
        let id = match layout.id {
            Some(id) => id,
            None => {
                let shown = layout.fields.iter().filter(|it| it.is_shown()).map(|it| &*it.name);
                check_names(&message.fields, [ID].into_iter().chain(shown))?;
                let id = integer(message.fields.get(ID)).map_err(within(ID))?;
                check_range(id, &Integer::Varint.range(), "").map_err(|it| refusal(ID, it))?;
                id as u64
            }
        };
        match group.find(id, self.from).filter(|other| other.name != message.name) {
            Some(other) => {
                let sender = self.from.sender();
                Err(format!("from the {sender}, the id {id} means `{}`", other.name).into())
            }
            None => Ok((id, layout)),
        }
    }

    /// Takes the group's messages from the start of `rest`, and says how many there were.
    fn group(&mut self, group: &'a Group, rest: &mut &[Message]) -> Result<usize> {
        if self.depth == MAX_NESTING {
            return Err(too_deep().into());
        }
        self.depth += 1;
        let mut count = 0;
        self.coded(&group.coding, |walk| {
            let mut last = None;
            while let Some((message, later)) = rest.split_first()
                && group.named(&message.name).is_some()
                && (group.repeat || count == 0)
            {
                (*rest, last, count) = (later, Some((message, walk.output.position())), count + 1);
                walk.message(group, message, rest).map_err(within(&message.name))?;
            }
            match last {
                Some((message, start))
                    if group.repeat && walk.output.since(start).is_finished() =>
                {
                    Err(refusal(
                        &message.name,
                        "at the end of the packet it would be taken for padding",
                    ))
                }
                _ => Ok(()),
            }
        })?;
        self.depth -= 1;
        self.is_closed |= group.repeat;
        Ok(count)
    }

    fn message(
        &mut self,
        group: &'a Group,
        message: &Message,
        rest: &mut &[Message],
    ) -> Result<()> {
        if self.is_closed {
            return Err("the message before it takes the rest of the packet".into());
        }
        self.spend(1)?;
        let (id, layout) = self.identify(group, message)?;
        match group.id {
            Id::Prefix(integer) => self.prefix(integer, id.into(), "").map_err(within(ID))?,
            Id::Header(slot) if self.slots[slot] != id.into() => {
                return Err("this header has no place for its id".into());
            }
            _ => {}
        }
        let without_id =
            || Fields(message.fields.0.iter().filter(|it| it.0 != ID).cloned().collect());
        let values = if layout.id.is_some() { &message.fields } else { &without_id() };
        let mut write = |walk: &mut Self| {
            walk.record(&layout.fields, values)?;
            layout.contents.map_or(Ok(()), |contents| walk.contents(contents, rest))
        };
        let Some(length) = group.length else { return write(self) };
        let bytes = self.apart(write)?;
        self.prefix(length, bytes.len() as i128, " bytes")?;
        self.bytes(&bytes)
    }

    fn contents(
        &mut self,
        Contents { group, split }: Contents,
        rest: &mut &[Message],
    ) -> Result<()> {
        let group = &self.schema.groups[group];
        if split.is_some() {
            let is_whole = rest.first().is_some_and(|it| group.named(&it.name).is_some());
            return if is_whole { Err(JOINED.into()) } else { Ok(()) };
        }
        match self.group(group, rest)? {
            0 if !group.repeat => {
                Err(format!("it needs {}", one_of("a message after it", group.names())).into())
            }
            _ => Ok(()),
        }
    }

    /// Writes what `write` does as the rest of the output, coded.
    fn coded(
        &mut self,
        coding: &Coding,
        write: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if coding.is_plain() {
            return write(self);
        }
        let compressed = coding.compression(&self.slots);
        let mut bytes = self.apart(write)?;
        if let Some(compressed) = compressed {
            compressed.size.map_or(Ok(()), |size| self.size(size, bytes.len()))?;
            bytes = compressed.format.compress(&bytes);
        }
        coding.xor(&mut bytes);
        self.is_closed = true;
        self.bytes(&bytes)
    }

    /// Gives what `write` writes, with its checksums, instead of adding it to the output.
    fn apart(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<u8>> {
        let new = || BitWriter::new(self.schema.bit_order);
        let (output, mut field) = (new(), new());
        let outer = (
            mem::replace(&mut self.output, output),
            mem::take(&mut self.checksums),
            mem::take(&mut self.is_closed),
        );
        write(self)?;
        let (mut bytes, mut checksums) =
            (mem::take(&mut self.output.bytes), mem::take(&mut self.checksums));
        (self.output, self.checksums, self.is_closed) = outer;
        // Each is worked out after those that it covers.
        checksums.sort_by_key(|(checksum, _, place)| match checksum.coverage {
            Coverage::Before => (0, place.start),
            Coverage::After => (1, usize::MAX - place.start),
            Coverage::All => (2, 0),
        });
        for (checksum, integer, place) in checksums {
            field.truncate(0);
            field.integer(integer, checksum.of(&bytes, place.clone()).into());
            bytes[place].copy_from_slice(&field.bytes);
        }
        Ok(bytes)
    }

    /// The size of coded bytes is known only once they are written, which is after the field that has
    /// it. So if one of `fields` turns out wrong, `write` is called again with what it has to be.
    fn with_sizes(&mut self, fields: &[Field], write: &mut Writer<'_, 'a>) -> Result<()> {
        let (position, checksums, is_closed) =
            (self.output.position(), self.checksums.len(), self.is_closed);
        let wrong = |walk: &mut Self| -> Vec<_> {
            walk.corrections
                .extract_if(.., |(slot, _)| fields.iter().any(|it| it.slot == Some(*slot)))
                .collect()
        };
        write(self, &[])?;
        let sizes = wrong(self);
        if sizes.is_empty() {
            return Ok(());
        }
        self.output.truncate(position);
        self.checksums.truncate(checksums);
        self.is_closed = is_closed;
        write(self, &sizes)?;
        wrong(self)
            .is_empty()
            .then_some(())
            .ok_or("a field cannot give the size that it has to".into())
    }

    /// As [`length`](Self::length), for a size that is not known in advance.
    fn size(&mut self, length: Length, actual: usize) -> Result<()> {
        match length {
            Length::Field(slot) if self.slots[slot] != actual as i128 => {
                self.corrections.push((slot, actual as u64));
                Ok(())
            }
            _ => self.length(length, actual, " bytes"),
        }
    }

    fn spend(&mut self, values: usize) -> Result<()> {
        self.values_left = self.values_left.checked_sub(values).ok_or_else(too_many_values)?;
        Ok(())
    }
}

type Writer<'w, 'a> = dyn FnMut(&mut Walk<'a>, &[(Slot, u64)]) -> Result<()> + 'w;

fn no_such<'a>(what: &str, known: impl Iterator<Item = &'a str>) -> EncodeError {
    format!("there is {}", one_of(&format!("no such {what}"), known)).into()
}

fn one_of<'a>(what: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.map(|name| format!("`{name}`")).collect();
    if known.is_empty() {
        what.into()
    } else {
        format!("{what}; the choices are {}", known.join(", "))
    }
}

fn refusal(field: &str, problem: impl Into<String>) -> EncodeError {
    EncodeError { field: field.into(), problem: problem.into() }
}

fn within(name: &str) -> impl FnOnce(EncodeError) -> EncodeError {
    move |EncodeError { field, problem }| EncodeError { field: path(name, &field), problem }
}

impl<P: Into<String>> From<P> for EncodeError {
    fn from(problem: P) -> Self {
        refusal("", problem)
    }
}
