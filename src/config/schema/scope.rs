//! The names that a field may use: those of types, of earlier fields and of the header's.

use std::collections::BTreeSet;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use hashlink::LinkedHashMap;
use protox::prost_reflect::DescriptorPool;

use super::{fields, kinds, values};
use crate::config::field::Field;
use crate::config::problems::ValueError;
use crate::decode::schema::{self, Endian, Id, Kind, Length, MAX_VALUES, Slot};
use crate::model::Name;

const MAX_DEPTH: usize = 16;

pub struct Scope<'a> {
    pub endian: Endian,
    pub has_carrier: bool,
    /// The inner option is `None` if the files are wrong.
    pub protos: Option<Option<DescriptorPool>>,
    types: LinkedHashMap<&'a str, Type<'a>>,
    /// How many types are being read, one inside the other.
    nesting: usize,
    /// The header's fields so far. A type that the header uses can refer only to earlier fields.
    header: List<'a>,
    slots: usize,
    pub field_names: BTreeSet<Name>,
}

/// A type is read when it is first used.
enum Type<'a> {
    Unread(Field<'a>),
    BeingRead,
    Read(Arc<[schema::Field]>, ValueShape),
    Wrong,
}

/// The fields of a header, a type or a message, as far as they have been read.
#[derive(Default)]
pub struct List<'a> {
    pub place: FieldScope,
    pub fields: Vec<schema::Field>,
    /// The names of invalid fields. A reference to one is not reported as a second error.
    pub wrong: Vec<&'a str>,
    pub shape: ValueShape,
}

/// What is needed to check that a value can be nested in another.
#[derive(Clone, Copy, Default)]
pub struct ValueShape {
    pub least_bits: usize,
    /// The value may extend to the end of the input.
    pub is_open: bool,
    pub depth: usize,
}

#[derive(Clone, Copy, PartialEq, Default)]
pub enum FieldScope {
    #[default]
    Header,
    Type,
    Message,
}

impl<'a> Scope<'a> {
    pub fn new(endian: Endian, types: Option<Field<'a>>) -> Self {
        let example = "types: {vec2: [{x: f32}, {y: f32}]}";
        let entries = types.and_then(|field| field.entries(example)).unwrap_or_default();
        let entries = fields::limited(entries, "types");
        for &(name, field) in &entries {
            values::key(name, field, kinds::is_built_in(name).then_some(name).as_slice());
        }
        let types = entries.into_iter().map(|(name, field)| (name, Type::Unread(field))).collect();
        Self {
            endian,
            has_carrier: false,
            protos: None,
            types,
            nesting: 0,
            header: List::default(),
            slots: 0,
            field_names: BTreeSet::new(),
        }
    }

    pub fn read_header(&mut self, header: Option<Field<'a>>) {
        for (name, field) in header.map(fields::entries).unwrap_or_default() {
            // A type has to find the header here, so it is read before the header is taken out.
            self.read_type(&fields::type_name(field).unwrap_or_default());
            self.in_header(|scope, list| fields::add(scope, list, (name, field)));
        }
    }

    /// Gives `read` the header as the list that it may refer to.
    pub fn in_header<T>(&mut self, read: impl FnOnce(&mut Self, &mut List<'a>) -> T) -> T {
        let mut list = mem::take(&mut self.header);
        let value = read(self, &mut list);
        self.header = list;
        value
    }

    /// Undoes [`in_header`](Self::in_header) for the time of `read`, if `list` is the header.
    pub fn beside<T>(&mut self, list: &mut List<'a>, read: impl FnOnce(&mut Self) -> T) -> T {
        if list.place != FieldScope::Header {
            return read(self);
        }
        mem::swap(&mut self.header, list);
        let value = read(self);
        mem::swap(&mut self.header, list);
        value
    }

    pub fn has_type(&self, name: &str) -> bool {
        self.types.contains_key(name)
    }

    /// Checks the types that nothing uses, and gives the header, the number of slots and the names of all fields.
    pub fn finish(mut self) -> (Vec<schema::Field>, usize, Arc<[Name]>) {
        let names: Vec<_> = self.types.keys().copied().collect();
        names.into_iter().for_each(|name| self.read_type(name));
        for message in self.protos.iter().flatten().flat_map(DescriptorPool::all_messages) {
            self.field_names.extend(message.fields().map(|field| field.name().into()));
        }
        (self.header.fields, self.slots, self.field_names.into_iter().collect())
    }

    pub fn list(&mut self, place: FieldScope, field: Field<'a>) -> List<'a> {
        let mut list = List { place, ..List::default() };
        for entry in fields::entries(field) {
            fields::add(self, &mut list, entry);
        }
        list
    }

    fn read_type(&mut self, name: &str) {
        let Some(&Type::Unread(field)) = self.types.get(name) else { return };
        self.types[name] = Type::BeingRead;
        let problems = field.reader.problems.borrow().len();
        self.nesting += 1;
        let list = (self.nesting <= MAX_DEPTH).then(|| self.list(FieldScope::Type, field));
        self.nesting -= 1;
        let list = list.filter(|list| list.shape.depth < MAX_DEPTH);
        if list.is_none() {
            let help = format!("nest at most {MAX_DEPTH} levels");
            field.refuse_key("types are nested too deeply", help);
        }
        self.types[name] = match list {
            Some(List { fields, shape, wrong, .. })
                if wrong.is_empty() && field.reader.problems.borrow().len() == problems =>
            {
                Type::Read(fields.into(), ValueShape { depth: shape.depth + 1, ..shape })
            }
            _ => Type::Wrong,
        };
    }

    /// The type `name`, which is written at `field`.
    pub fn record(&mut self, name: &str, field: Field<'a>) -> Option<(Kind, ValueShape)> {
        self.read_type(name);
        match self.types.get(name) {
            Some(Type::Read(fields, shape)) => return Some((Kind::Record(fields.clone()), *shape)),
            Some(Type::BeingRead) => field.refuse(
                "a type cannot contain itself",
                "write out each level as a type of its own, or use a Lua decoder",
            ),
            Some(_) => {}
            None => {
                let known = self.types.keys().copied().chain(kinds::COMMON).chain(kinds::RARE);
                field.report(field.reader.unknown("unknown type", name, known));
            }
        }
        None
    }

    /// Reads a `length` or a `count`. `words` are the keywords that are also valid here.
    pub fn length(
        &mut self,
        list: &mut List<'a>,
        field: Field<'a>,
        words: &[&str],
    ) -> Option<Length> {
        let text = field.parse(|text| Ok(text.to_owned()))?;
        let is_type = values::integer_type(&text, self.endian).is_some();
        match &*text {
            _ if values::name(&text).is_err() => values::integer(field, &(0..=MAX_VALUES as i128))
                .map(|it| Length::Fixed(it as usize)),
            _ if is_type => {
                field.parse(|text| values::unsigned(text, self.endian)).map(Length::Prefix)
            }
            _ if text.eq_ignore_ascii_case("rest") => Some(Length::Rest),
            name => {
                let (slot, source) = refer(&mut self.slots, [list], name, field, words)?;
                if !matches!(source, Kind::Integer(integer, _) if !integer.is_signed()) {
                    field.refuse("this field is no size", "name an unsigned integer");
                }
                Some(Length::Field(slot))
            }
        }
    }

    /// The `id` of `message`.
    pub fn id(&mut self, field: Field<'a>) -> Option<Id> {
        let text = field.parse(|text| Ok(text.to_owned()))?;
        if values::integer_type(&text, self.endian).is_some() {
            return field.parse(|text| values::unsigned(text, self.endian)).map(Id::Prefix);
        }
        let words = ["u8", "u16", "varint"];
        let (slot, source) = refer(&mut self.slots, [&mut self.header], &text, field, &words)?;
        if !matches!(source, Kind::Integer(integer, _) if !integer.is_signed()) {
            field.refuse("this field is no id", "name a plain unsigned integer");
            return None;
        }
        Some(Id::Header(slot))
    }

    /// The ids that messages may have, if they have any.
    pub fn ids(&self, id: Id) -> Option<RangeInclusive<i128>> {
        let slot = match id {
            Id::Prefix(integer) => return Some(integer.range()),
            Id::Header(slot) => slot,
            Id::Implied => return None,
        };
        let field = self.header.fields.iter().find(|it| it.slot == Some(slot))?;
        if let Kind::Integer(_, range) = &field.kind { Some(range.clone()) } else { None }
    }

    /// The field `name` of this list, or else of the header.
    pub fn earlier<'l>(
        &'l mut self,
        list: &'l mut List<'a>,
        name: &str,
        at: Field<'a>,
    ) -> Option<(Slot, &'l Kind)> {
        refer(&mut self.slots, [list, &mut self.header], name, at, &[])
    }

    /// The unsigned integer that `field` names, and its largest value.
    pub fn number(&mut self, list: &mut List<'a>, field: Field<'a>) -> Option<(Slot, u64)> {
        let name = field.parse(|text| Ok(text.to_owned()))?;
        let (slot, source) = self.earlier(list, &name, field)?;
        match source {
            Kind::Integer(integer, range) if !integer.is_signed() => {
                Some((slot, *range.end() as u64))
            }
            _ => {
                field.refuse("this field is no number", "name an unsigned integer");
                None
            }
        }
    }
}

/// Finds the field `name` in the first list that has it, and gives it one of the `slots`.
fn refer<'l, const N: usize>(
    slots: &mut usize,
    lists: [&'l mut List<'_>; N],
    name: &str,
    at: Field<'_>,
    words: &[&str],
) -> Option<(Slot, &'l Kind)> {
    if lists.iter().any(|list| list.wrong.contains(&name)) {
        return None;
    }
    let mut known = words.to_vec();
    for field in lists.into_iter().flat_map(|list| &mut list.fields).filter(|it| it.is_shown()) {
        if field.name != name {
            known.push(&field.name);
        } else if field.count.is_some() {
            at.refuse("this field is an array", "name one with a single value");
            return None;
        } else {
            let slot = field.slot.get_or_insert_with(|| mem::replace(slots, *slots + 1));
            return Some((*slot, &field.kind));
        }
    }
    let found = format!("no earlier field here is named `{name:.64}`");
    at.report(match known.is_empty() {
        true => ValueError::new(found, "put that field before this one"),
        false => at.reader.unknown(found, name, known),
    });
    None
}
