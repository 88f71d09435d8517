//! A route's `clients`, and the top-level `lists` that it can name.

use super::field::Field;
use super::problems::{ValueError, invalid};
use super::ranges;
use crate::model::is_name;
use crate::net::{ClientSet, Clients, ListFile};

const LISTS: &str = "lists: {vips: vips.txt}";

/// The files are not read here, because a reload must not depend on what they hold at that moment.
pub fn read_lists(field: Field<'_>) -> Option<Vec<ListFile>> {
    let list = |(name, field): (&str, Field<'_>)| {
        if !is_name(name) {
            let help = "use 1 to 64 ASCII letters, digits, `_`, `.` and `-`";
            field.refuse_key("this cannot be a list's name", help);
        }
        let path = field.parse(|path| field.reader.path(path)).unwrap_or_default();
        ListFile { name: name.into(), path }
    };
    Some(field.entries(LISTS)?.into_iter().map(list).collect())
}

pub fn read(field: Field<'_>, lists: &[ListFile]) -> Option<Clients> {
    field.table("{shared: [10.0.0.0/8]}", |table| {
        let entry = |item: Field<'_>| item.parse(|text| entry(text, lists));
        let help = "list addresses and ranges, or leave it out to allow everyone";
        let allow = table.get("allow").and_then(|field| field.filled_list(help, entry));
        let deny = table.get("deny").and_then(|field| field.list(entry)).unwrap_or_default();
        let shared = table.get("shared").and_then(|field| field.list(|it| it.parse(ranges::range)));
        Some(Clients {
            allow: allow.map(join),
            deny: join(deny),
            shared: shared.map_or_else(|| Clients::default().shared, FromIterator::from_iter),
        })
    })
}

enum ClientEntry {
    Range(ipnet::IpNet),
    List(ListFile),
}

fn entry(text: &str, lists: &[ListFile]) -> Result<ClientEntry, ValueError> {
    let Some((_, name)) = text.split_once(':').filter(|it| it.0.eq_ignore_ascii_case("list"))
    else {
        return ranges::range(text).map(ClientEntry::Range);
    };
    let (name, known) = (name.trim(), Vec::from_iter(lists.iter().map(|list| &*list.name)));
    match lists.iter().find(|list| &*list.name == name) {
        Some(list) => Ok(ClientEntry::List(list.clone())),
        None if lists.is_empty() => {
            invalid("unknown list", format!("name its file at the top level, as in `{LISTS}`"))
        }
        None => Err(ValueError::unknown("unknown list", name, &known)),
    }
}

fn join(entries: Vec<ClientEntry>) -> ClientSet {
    let (mut ranges, mut lists) = (Vec::new(), Vec::new());
    for entry in entries {
        match entry {
            ClientEntry::Range(range) => ranges.push(range),
            ClientEntry::List(list) => lists.push(list),
        }
    }
    ClientSet { ranges: ranges.into_iter().collect(), lists }
}
