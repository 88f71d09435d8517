//! The keys `message`, `messages` and `groups`.

use std::collections::{HashMap, HashSet};

use super::scope::{FieldScope, List, Scope};
use super::{codings, fields, values};
use crate::config::field::{Field, Section};
use crate::config::tree::Value;
use crate::config::{scripts, units};
use crate::decode::schema::{
    self, BODY, Contents, Group, ID, Id, Kind, Layout, Length, Split, Text, UNKNOWN,
};
use crate::model::{Direction, Name};

const MESSAGES: &str = "{Chat: {id: 1, fields: [{text: {type: string, length: u8}}]}}";
/// What `contains` calls the packet's own messages.
const OUTERMOST: &str = "messages";
/// The `id` of a message that stands for all that are not listed.
const OTHER: &str = "other";

struct Reader<'s, 'a> {
    scope: &'s mut Scope<'a>,
    /// Those of the groups, in order.
    names: Vec<&'a str>,
    messages: HashSet<Name>,
}

/// The first group has the packet's own messages.
pub fn read<'a>(scope: &mut Scope<'a>, root: &mut Section<'a>) -> Vec<Group> {
    let (envelope, listed, groups) = (root.get("message"), root.get(OUTERMOST), root.get("groups"));
    let Some(listed) = listed else {
        let unused = [("message", envelope), ("groups", groups)].into_iter();
        for (key, field) in
            unused.filter_map(|(key, it)| Some((key, it?))).filter(|_| !root.has_typo_of(OUTERMOST))
        {
            let help = format!("remove it, or add `messages: {MESSAGES}`");
            field.refuse_key(format!("`{key}` has no effect without `messages`"), help);
        }
        return Vec::new();
    };
    let example = "groups: {commands: {message: {id: u16}, messages: ...}}";
    let inner =
        fields::limited(groups.and_then(|it| it.entries(example)).unwrap_or_default(), "groups");
    let names = [OUTERMOST].into_iter().chain(inner.iter().map(|&(name, _)| name)).collect();
    let mut reader = Reader { scope, names, messages: HashSet::new() };
    let mut groups = vec![reader.group(None, envelope, listed)];
    for &(name, field) in &inner {
        values::key(name, field, &[OUTERMOST]);
        groups.push(field.table("{message: {id: u16}, messages: ...}", |table| {
            let (envelope, listed) = (table.get("message"), table.require(OUTERMOST, MESSAGES));
            reader.group(Some(name), envelope, listed?)
        }));
    }
    let groups: Vec<_> = groups.into_iter().collect::<Option<_>>().unwrap_or_default();
    let places = [listed].into_iter().chain(inner.into_iter().map(|(_, field)| field));
    for (index, place) in places.take(groups.len()).enumerate() {
        if groups[index].repeat && leads_to(&groups, index, index, &mut HashSet::new()) {
            let help = "give the inner messages a group of their own";
            place.refuse_key("messages that repeat cannot be inside themselves", help);
        }
    }
    groups
}

fn leads_to(groups: &[Group], from: usize, to: usize, seen: &mut HashSet<usize>) -> bool {
    let mut inner = groups[from].layouts.iter().filter_map(|layout| Some(layout.contents?.group));
    inner.any(|group| group == to || (seen.insert(group) && leads_to(groups, group, to, seen)))
}

impl<'a> Reader<'_, 'a> {
    /// The packet's own group has no `name`.
    fn group(
        &mut self,
        name: Option<&str>,
        envelope: Option<Field<'a>>,
        listed: Field<'a>,
    ) -> Option<Group> {
        let envelope =
            envelope.map_or(Some(Group::default()), |it| self.envelope(it, name.is_none()));
        let entries = listed.entries(&format!("messages: {MESSAGES}"))?;
        if entries.is_empty() {
            let help = "add one, or remove `messages` to leave the body opaque";
            listed.refuse_key("there are no messages", help);
        }
        let unknown: Name = name.map_or(UNKNOWN.into(), |name| format!("{UNKNOWN}_{name}").into());
        let (id, mut taken) = (envelope.as_ref().map(|it| it.id), HashMap::new());
        let mut layouts = Vec::new();
        for (name, field) in entries {
            let Some(layout) =
                self.layout(id, values::key(name, field, &[UNKNOWN, &unknown]), field)
            else {
                continue;
            };
            let senders =
                Direction::BOTH.into_iter().filter(|it| layout.from != Some(it.reverse()));
            let rivals: Vec<_> =
                senders.filter_map(|it| taken.insert((layout.id, it.sender()), name)).collect();
            if let Some(rival) = rivals.first() {
                let help = match id {
                    Some(Id::Implied) => "add `message: {id: u8}`, and give each an `id`",
                    _ => "give each its own `id`, or a different `from`",
                };
                field.refuse_key(format!("this cannot be told from `{rival}`"), help);
            } else if !self.messages.insert(layout.name.clone()) {
                field.refuse_key("another group has a message of this name", "give each its own");
            }
            layouts.push(layout);
        }
        let envelope = envelope?;
        if envelope.length.is_some()
            && !layouts.iter().any(|it| it.id.is_none() && it.from.is_none())
        {
            layouts.push(Layout {
                name: unknown,
                id: None,
                from: None,
                fields: vec![body()],
                contents: None,
            });
        }
        layouts.sort_by_key(|layout| layout.id);
        Some(Group { layouts, ..envelope })
    }

    /// Reads the key `message`, which describes what is around every message's fields.
    fn envelope(&mut self, field: Field<'a>, is_outermost: bool) -> Option<Group> {
        let scope = &mut *self.scope;
        field.table("message: {id: u8}", |table| {
            let coding = scope.in_header(|scope, header| codings::of_section(scope, header, table));
            let id = match table.get("id") {
                None if !coding.is_plain() => Some(Id::Implied),
                _ => table.require("id", "u8").and_then(|field| scope.id(field)),
            };
            let endian = scope.endian;
            let length = table.parse("length", |text| values::unsigned(text, endian));
            let repeat = table.get("repeat").filter(|it| it.parse(units::boolean) == Some(true));
            if let (Some(repeat), Some(Id::Header(_) | Id::Implied)) = (repeat, id) {
                let help = "give `id` a type, such as `u8`, so that each message has its own";
                repeat.refuse_key("the header has the id of only one message", help);
            }
            let condition = is_outermost.then(|| table.get("if")).flatten();
            let condition = condition.and_then(|it| scope.condition(&mut List::default(), it));
            Some(Group {
                id: id?,
                length,
                repeat: repeat.is_some(),
                condition,
                coding,
                layouts: Vec::new(),
            })
        })
    }

    /// `format` is `None` if `message` is invalid.
    fn layout(
        &mut self,
        format: Option<Id>,
        name: Option<Name>,
        field: Field<'a>,
    ) -> Option<Layout> {
        field.table("{id: 1, fields: [{x: u8}]}", |table| {
            let id = match format.map(|format| self.scope.ids(format)) {
                Some(Some(ids)) => table.require("id", "1").and_then(|it| match it.value() {
                    Value::Text(word) if word.eq_ignore_ascii_case(OTHER) => Some(None),
                    _ => values::integer(it, &ids).map(|id| Some(id as u64)),
                }),
                Some(None) => match table.get("id") {
                    Some(id) => {
                        let help = "say how it is sent, as in `message: {id: u8}`";
                        id.refuse_key("an `id` has no place in the packet", help);
                        None
                    }
                    None => Some(Some(0)),
                },
                None => table.get("id").and(None),
            };
            let from =
                table.get("from").map_or(Some(None), |it| it.parse(scripts::sender).map(Some));
            let (listed, contains, split) =
                (table.get("fields"), table.get("contains"), table.get("split"));
            let empty = || List { place: FieldScope::Message, ..List::default() };
            let mut list = listed.map_or_else(empty, |it| self.scope.list(FieldScope::Message, it));
            if let (None, Some(split)) = (contains, split) {
                split.refuse_key(
                    "`split` has no effect without `contains`",
                    "name the group that the pieces make up",
                );
            }
            let contents = contains.and_then(|it| self.contents(&mut list, it, split));
            let has_body =
                split.is_some() || (id == Some(None) && listed.is_none() && contains.is_none());
            let added = [(ID, id == Some(None)), (BODY, has_body)]
                .into_iter()
                .filter(|&(_, is_added)| is_added);
            for (added, _) in
                added.filter(|&(name, _)| list.fields.iter().any(|it| it.name == name))
            {
                field.refuse_key(
                    format!("this message has a field `{added}` by itself"),
                    "rename yours",
                );
            }
            list.fields.extend(has_body.then(body));
            Some(Layout { name: name?, id: id?, from: from?, fields: list.fields, contents })
        })
    }

    fn contents(
        &mut self,
        list: &mut List<'a>,
        contains: Field<'a>,
        split: Option<Field<'a>>,
    ) -> Option<Contents> {
        if list.shape.is_open {
            contains
                .refuse_key("the message's last field takes the rest", "give that field a size");
        }
        let group = contains.parse(|name| {
            let unknown =
                || contains.reader.unknown("unknown group", name, self.names.iter().copied());
            self.names.iter().position(|it| *it == name).ok_or_else(unknown)
        });
        let split = split.and_then(|field| {
            field.table("split: {id: number, index: piece, count: pieces}", |table| {
                let [id, index, count] = ["id", "index", "count"].map(|key| {
                    table.require(key, "FIELD").and_then(|it| self.scope.number(list, it))
                });
                Some(Split {
                    id: id?.0,
                    ids: id?.1.saturating_add(1),
                    index: index?.0,
                    count: count?.0,
                })
            })
        });
        Some(Contents { group: group?, split })
    }
}

/// The rest of a message, as it is.
fn body() -> schema::Field {
    let text = Text { is_utf8: false, length: Some(Length::Rest), sizes: 0..=i128::MAX };
    schema::Field::new(BODY.into(), Kind::String(text))
}
