//! Schemas as their users meet them: YAML and bytes in, and values or an error out.

mod carriers;
mod decoding;
mod encoding;
mod encodings;
mod examples;
mod layers;
mod properties;

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value as Json, json};

use crate::config::parse_schema;
use crate::decode::Protocol;
use crate::decode::schema::*;
use crate::model::Direction::{FromClient, FromServer};
use crate::model::{Decoded, Direction, Message, Value};

fn schema(text: &str) -> Arc<Schema> {
    Arc::new(parse_schema(text, Path::new("s.yaml")).unwrap_or_else(|why| panic!("{why}\n{text}")))
}

/// One with a single message, `M`, that has these fields and no id.
fn of_fields(fields: &str) -> Arc<Schema> {
    let types = "types: {pair: [a: u4, b: {type: u4, max: 9}]}";
    schema(&format!("protocol: p\n{types}\nmessages: {{M: {{fields: [{fields}]}}}}"))
}

/// Spaces are for the reader.
fn hex(text: &str) -> Vec<u8> {
    data_encoding::HEXLOWER.decode(text.replace(' ', "").as_bytes()).unwrap()
}

/// Also asserts that what decodes encodes to the same bytes.
#[track_caller]
fn decode(schema: &Arc<Schema>, from: Direction, bytes: &[u8]) -> Decoded {
    let data = Bytes::copy_from_slice(bytes);
    let decoded = crate::decode::decode(schema, &mut *schema.open(), from, &data);
    match &decoded.error {
        None => assert_eq!(schema.encode(from, &decoded).as_deref(), Ok(bytes), "{decoded:?}"),
        Some(error) => assert!(error.offset <= bytes.len() && !error.field.is_empty(), "{error}"),
    }
    *decoded
}

/// The messages of a packet that must decode, each as `{NAME: FIELDS}`.
#[track_caller]
fn messages(schema: &Arc<Schema>, from: Direction, bytes: &[u8]) -> Json {
    let decoded = decode(schema, from, bytes);
    assert_eq!(decoded.error, None);
    decoded.messages.iter().map(|Message { name, fields, .. }| json!({&**name: fields})).collect()
}

#[track_caller]
fn error(schema: &Arc<Schema>, from: Direction, bytes: &[u8]) -> String {
    decode(schema, from, bytes).error.expect("a malformed packet").to_string()
}

/// For a packet whose bytes may not be those that its values encode to.
fn read(schema: &Arc<Schema>, from: Direction, bytes: &[u8]) -> Decoded {
    *crate::decode::decode(schema, &mut *schema.open(), from, &Bytes::copy_from_slice(bytes))
}

fn names(decoded: &Decoded) -> Vec<&str> {
    decoded.messages.iter().map(|message| &*message.name).collect()
}

/// A client's packet after `change` is made to one of its messages, or after that is removed.
fn edited(
    schema: &Arc<Schema>,
    bytes: &[u8],
    index: usize,
    change: Option<(&str, Value)>,
) -> Result<Vec<u8>, String> {
    let (data, before) = (Bytes::copy_from_slice(bytes), read(schema, FromClient, bytes));
    assert_eq!(before.error, None);
    let mut after = before.clone();
    match change {
        Some((name, value)) => {
            after.messages[index].fields.0.iter_mut().find(|it| it.0 == name).unwrap().1 = value
        }
        None => drop(after.messages.drain(schema.removal(&before, index))),
    }
    let outcome = schema.edit(
        FromClient,
        crate::decode::Edit { data: &data, before: &before, after: &after, index },
    );
    let (data, read_back) = outcome?;
    assert_eq!(read_back.messages.len(), after.messages.len());
    assert_eq!(read_back.messages, read(schema, FromClient, &data).messages);
    Ok(data.into())
}

fn mistake(text: &str) -> String {
    parse_schema(&format!("protocol: p\n{text}"), Path::new("s.yaml")).err().expect(text).one_line()
}
