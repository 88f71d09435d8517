//! Writes the findings as a schema to start from.
//!
//! The schema has no `const`, `min` or `max`. A proxy drops what breaks such a rule, and one
//! capture cannot show that the next player will keep it.

use std::ops::Range;

use super::Findings;
use super::field::{Field, Meaning, Role};
use super::integer::{Endian, Integer};
use super::layout::Layout;
use super::text::{counted, describe, sizes};
use crate::model::Direction;

/// A schema allows 1,024 fields in a list. What does not fit is left to the body.
const MAX_LINES: usize = 1_000;
/// One in this many packets may be too short for a field, and so malformed.
const TOLERATED: usize = 200;
const BODY: &str = "body: {type: bytes, length: rest}";

/// The fields of one message. Those of its kinds have conditions, since a role cannot be in a type.
#[derive(Default)]
struct FieldList {
    lines: Vec<String>,
    /// The fields that picked the current kind, with their values.
    path: Vec<(String, u8)>,
    /// The roles on the way to the current kind. A packet has one field for each.
    roles: Vec<Role>,
    /// The packets that are too short for the fields.
    malformed: usize,
}

impl Findings {
    pub fn schema(&self) -> String {
        let mut schema = format!(
            "# A starting point from `tollbridge inspect --survey`, for {}.\n\
             # Each comment gives the evidence for its field. Names end in the field's offset.\n",
            self.service
        );
        if let Some(Some(fit)) = &self.framing {
            schema += &format!("# It needs the route's `framing: {}`.\n", fit.rule);
        }
        schema += "protocol: surveyed\n";
        let sides = [("Client", Direction::FromClient), ("Server", Direction::FromServer)];
        let sides = sides.map(|(name, from)| (name, from.sender(), &self.layouts[from as usize]));
        if !self.starts_with_id() {
            schema += "messages:\n";
            for (name, from, layout) in sides {
                schema += &message(name, &[("from", from)], layout, 0);
            }
            return schema;
        }
        schema += "message: {id: u8}\nmessages:\n";
        for (name, from, layout) in sides {
            for (id, kind) in &layout.kinds {
                let keys = [("id", &*format!("0x{id:02x}")), ("from", from)];
                schema += &message(&format!("{name}_{id:02x}"), &keys, kind, 1);
            }
            schema += &format!("  {name}_other: {{id: other, from: {from}}}\n");
        }
        schema
    }

    /// Whether the first byte of every packet picks its kind, and does nothing else.
    fn starts_with_id(&self) -> bool {
        self.layouts.iter().all(|layout| {
            let is_id = matches!(&*layout.fields, [it] if it.bytes.start == 0 && it.role.is_none());
            is_id && !layout.kinds.is_empty() && layout.sizes.first() > Some(&0)
        })
    }
}

fn message(name: &str, keys: &[(&str, &str)], layout: &Layout, start: usize) -> String {
    let mut list = FieldList::default();
    list.add_layout(layout, start);
    list.lines.truncate(MAX_LINES);
    let body = layout.body.as_ref().map(|it| format!("  # {}", describe(it))).unwrap_or_default();
    let mut text = format!("  {name}:  # {}\n", sizes(layout));
    if list.malformed > 0 {
        text += &format!(
            "    # Too short for these fields: {}.\n",
            counted(list.malformed as u64, "packet")
        );
    }
    text.extend(keys.iter().map(|(key, value)| format!("    {key}: {value}\n")));
    text += "    fields:\n";
    text.extend(list.lines.iter().map(|line| format!("      {line}\n")));
    text + &format!("      - {BODY}{body}\n")
}

impl FieldList {
    fn add_layout(&mut self, layout: &Layout, start: usize) {
        let (limit, mut offset) = (limit(layout), start);
        let mut last = None;
        for field in layout.fields.iter().take_while(|it| it.bytes.end <= limit) {
            if offset < field.bytes.start {
                self.add("unknown", offset, vec![bytes_type(offset..field.bytes.start)], "");
            }
            last = Some((self.add_field(field), &field.meaning));
            offset = field.bytes.end;
        }
        self.malformed += layout.sizes.partition_point(|&size| size < offset);
        let Some((name, Meaning::Kind)) = last else { return };
        let roles = self.roles.len();
        for (value, kind) in layout.kinds.iter().filter(|it| !it.1.fields.is_empty()) {
            self.lines.push(format!("# {name} is 0x{value:02x} in {}", sizes(kind)));
            self.path.push((name.clone(), *value));
            self.add_layout(kind, offset);
            self.path.pop();
            self.roles.truncate(roles);
        }
    }

    /// Returns the field's name.
    fn add_field(&mut self, field: &Field) -> String {
        let (offset, integer) = (field.bytes.start, field.integer());
        let mut keys = vec![integer.map_or_else(|| bytes_type(field.bytes.clone()), integer_type)];
        let role = field.role.filter(|role| !self.roles.contains(role));
        self.roles.extend(role);
        keys.extend(role.map(|role| format!("role: {}", <&str>::from(role))));
        if role == Some(Role::Channel) && !matches!(field.meaning, Meaning::Channel) {
            self.lines.push("# As a channel, this keeps other packets out of the sequence.".into());
        }
        let stem = match role {
            Some(role @ (Role::Seq | Role::Ack)) => role.into(),
            _ => <&str>::from(&field.meaning),
        };
        let name = self.add(
            stem,
            offset,
            keys,
            &format!("  # {field}; {} {}", field.support, field.unit()),
        );
        if let Some(Integer { bits: bits @ ..8, .. }) = integer {
            self.add("unknown", offset, vec![format!("type: u{}", 8 - bits)], "");
        }
        name
    }

    fn add(&mut self, stem: &str, offset: usize, mut keys: Vec<String>, comment: &str) -> String {
        let kinds = self.path.iter().map(|(_, value)| format!("k{value:02x}_"));
        let name = format!("{}{stem}_{offset}", String::from_iter(kinds));
        if !self.path.is_empty() {
            let tests = self.path.iter().map(|(name, value)| format!("{name} == 0x{value:02x}"));
            keys.push(format!("if: {}", Vec::from_iter(tests).join(" and ")));
        }
        self.lines.push(format!("- {name}: {{{}}}{comment}", keys.join(", ")));
        name
    }
}

/// Where the fields must end for nearly every packet to hold them. The sequence number is kept
/// even if it lies beyond, with the fields that lead to it.
fn limit(layout: &Layout) -> usize {
    let is_number = |field: &Field| field.role == Some(Role::Seq);
    let is_needed = |field: &&Field| match field.meaning {
        Meaning::Kind => layout.kinds.iter().any(|(_, kind)| kind.has(&is_number)),
        _ => is_number(field),
    };
    let needed = layout.fields.iter().rfind(is_needed).map_or(0, |field| field.bytes.end);
    needed.max(layout.sizes.get(layout.sizes.len() / TOLERATED).copied().unwrap_or(0))
}

fn integer_type(integer: Integer) -> String {
    let is_big = integer.endian == Endian::Big && integer.width() > 1;
    format!("type: u{}{}", integer.bits, if is_big { ", endian: big" } else { "" })
}

fn bytes_type(bytes: Range<usize>) -> String {
    match bytes.len() {
        1 => "type: u8".into(),
        length => format!("type: bytes, length: {length}"),
    }
}
