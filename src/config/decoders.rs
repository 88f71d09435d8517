//! Reads a route's `decoder`, and checks the keys that need one.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use super::field::{Field, Section};
use super::problems::{ConfigSource, ValueError, invalid};
use super::tree::Value;
use super::{Decoder, Decoders, file, schema, scripts};
use crate::decode::schema::Schema;
use crate::decode::{self, BUILT_IN, Defaults, Settings};
use crate::model::Framing;

const AUTO: &str = "auto";
const EXAMPLE: &str = "{name: unreal5, magic_bits: 4}";

/// What the route's other keys need to know of `decoder`.
#[derive(Default)]
pub struct RouteDecoding {
    /// `None` if the key is missing or invalid.
    pub decoders: Option<Decoders>,
    is_written: bool,
    /// Empty unless every decoder is a schema, so that every message is known by name.
    schemas: Vec<Arc<Schema>>,
}

/// The entries that have been read so far.
#[derive(Default)]
struct List {
    named: Vec<Decoder>,
    schemas: Vec<Arc<Schema>>,
    auto: bool,
    fingerprint: DefaultHasher,
}

/// The keys beside a decoder's `name`, which the decoder reads as its settings.
struct Written<'a, 'b> {
    table: &'b mut Section<'a>,
    values: Vec<Option<u64>>,
}

impl RouteDecoding {
    pub fn read(field: Option<Field<'_>>) -> Self {
        let Some(field) = field else { return Self::default() };
        let mut list = List::default();
        let help = "name a protocol or a file, or write `auto`";
        let is_right = field.filled_list(help, |entry| list.add(entry)).is_some();
        let List { named, mut schemas, auto, fingerprint } = list;
        if !is_right || auto || schemas.len() < named.len() {
            schemas.clear();
        }
        let decoders = Decoders { named, auto, fingerprint: fingerprint.finish() };
        Self { decoders: is_right.then_some(decoders), is_written: true, schemas }
    }

    /// The route's framing, given its `framing` key and what was read from it. The `minecraft`
    /// decoder brings its own.
    pub fn framing(
        &self,
        key: Option<Field<'_>>,
        written: Option<Option<Framing>>,
    ) -> Option<Option<Framing>> {
        let is_minecraft =
            |it: &Decoder| matches!(it, Decoder::Native(it) if it.name() == "minecraft");
        if !self.decoders.iter().flat_map(|it| &it.named).any(is_minecraft) {
            return written;
        }
        if let Some(key) =
            key.filter(|_| written.flatten().is_some_and(|it| it != Framing::Minecraft))
        {
            key.refuse(
                "an encrypted Minecraft stream would not pass this framing",
                "remove `framing`",
            );
        }
        Some(Some(Framing::Minecraft))
    }

    /// Reports an error at `field` if the route has no decoder, which `key` needs.
    pub fn require(&self, key: &str, field: Field<'_>) {
        if !self.is_written {
            let found = format!("`{key}` has no effect without a decoder");
            field.refuse_key(found, "remove it, or give the route a `decoder`");
        }
    }

    /// Reads a script's `messages`.
    pub fn messages(&self, field: Field<'_>) -> Option<Vec<String>> {
        self.require("messages", field);
        let help = "list the messages that the script is for, or leave it out for all";
        let names = || self.schemas.iter().flat_map(|it| it.message_names());
        let known: HashSet<_> = names().collect();
        let message = |name: &str| {
            if self.schemas.is_empty() || known.contains(name) {
                Ok(name.into())
            } else if known.is_empty() {
                invalid("the schema has no messages", "remove `messages`")
            } else {
                Err(field.reader.unknown("unknown message", name, names()))
            }
        };
        field.filled_list(help, |item| item.parse(message))
    }
}

impl List {
    fn add(&mut self, entry: Field<'_>) -> Option<()> {
        if !matches!(entry.value(), Value::Map(_)) {
            return self.add_named(entry, &mut Defaults);
        }
        entry.table(EXAMPLE, |table| {
            let mut settings = Written { table, values: Vec::new() };
            let name = settings.table.require("name", "unreal5");
            let added = name.and_then(|name| self.add_named(name, &mut settings));
            settings.values.hash(&mut self.fingerprint);
            if added.is_none() {
                // If the decoder is unknown, so are its settings.
                settings.table.ignore_unknown_keys();
            }
            added
        })
    }

    fn add_named(&mut self, field: Field<'_>, settings: &mut dyn Settings) -> Option<()> {
        let name = field.parse(|name| Ok(name.to_ascii_lowercase()))?;
        name.hash(&mut self.fingerprint);
        match Path::new(&name).extension().and_then(|it| it.to_str()) {
            Some("lua") => {
                let script = scripts::load(field)?;
                script.source.hash(&mut self.fingerprint);
                self.named.push(Decoder::Lua(script));
            }
            Some("yaml" | "yml" | "json") => self.add_schema(field)?,
            _ if name == AUTO => self.auto = true,
            _ => {
                let protocol = field.parse(|_| {
                    decode::built_in(&name, settings).ok_or_else(|| unknown(&name, field))
                })?;
                self.named.push(Decoder::Native(protocol));
            }
        }
        Some(())
    }

    fn add_schema(&mut self, field: Field<'_>) -> Option<()> {
        let reader = field.reader;
        let path = field.parse(|name| {
            reader.file(name, file::MAX_SIZE)?.hash(&mut self.fingerprint);
            reader.path(name)
        })?;
        let schema = schema::load(&path, reader.env, reader.files);
        let schema = Arc::new(schema.map_err(|problems| field.report_file(problems)).ok()?);
        schema.descriptors.hash(&mut self.fingerprint);
        self.named.push(Decoder::Native(Arc::new(schema.clone())));
        self.schemas.push(schema);
        Some(())
    }
}

fn unknown(name: &str, field: Field<'_>) -> ValueError {
    if name.contains(',') && matches!(field.reader.source, ConfigSource::Flags(_)) {
        return ValueError::new("unknown decoder", "put a list in brackets, as in `[a2s, quake3]`");
    }
    if name.contains(['.', '/']) {
        let help = "name a schema that ends in `.yaml`, `.yml` or `.json`, or a `.lua` file";
        return ValueError::new("this kind of file is no decoder", help);
    }
    let known: Vec<_> = BUILT_IN.iter().map(|&(name, _)| name).chain([AUTO]).collect();
    ValueError::unknown("unknown decoder", name, &known)
}

impl Settings for Written<'_, '_> {
    fn get(
        &mut self,
        key: &'static str,
        parse: &dyn Fn(&str) -> Result<u64, String>,
    ) -> Option<u64> {
        let wrong = |help| ValueError::new(format!("`{key}` cannot have this value"), help);
        let value = self.table.parse(key, |text| parse(text).map_err(wrong));
        self.values.push(value);
        value
    }
}
