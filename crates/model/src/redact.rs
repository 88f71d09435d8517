//! Masks secrets in what is shown of a session. Scripts and servers still get the real values.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bstr::ByteSlice;
use serde_json::Value as Json;

use super::room::is_room_secret;
use super::{DecodeError, Decoded, Fields, Request, Value};

const MASK: &str = "***";
/// One of these stands between a name and its value in text.
const SIGNS: &[u8] = b"=\\:";

/// The names whose values are secret, in any letter case.
#[derive(Clone, Debug)]
pub struct Redact(Arc<[String]>);

impl Default for Redact {
    fn default() -> Self {
        Self::new(["password", "token", "ticket", "resume"].map(String::from))
    }
}

impl Redact {
    pub fn new(names: impl IntoIterator<Item = String>) -> Self {
        Self(names.into_iter().map(|name| name.to_ascii_lowercase()).collect())
    }

    pub fn covers(&self, name: &str) -> bool {
        self.0.iter().any(|secret| secret.eq_ignore_ascii_case(name))
    }

    /// Masks the value of a query key, a header, a claim or a tag.
    pub fn value<'a>(&self, name: &str, value: &'a str) -> Cow<'a, str> {
        if self.covers(name) { MASK.into() } else { self.text(value) }
    }

    /// Masks a request's query. It is re-encoded, because a key can be encoded in many ways.
    pub fn query(&self, request: &Request) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        for (key, value) in request.query() {
            query.append_pair(&self.text(&key), &self.value(&key, &value));
        }
        query.finish()
    }

    /// Masks a ticket's JSON object, at any depth. A room's secret is masked whatever the names are.
    pub fn claims(&self, json: &str) -> Json {
        let mut claims = self.json(serde_json::from_str(json).unwrap_or_default());
        if claims["room"].as_str().is_some_and(is_room_secret) {
            claims["room"] = MASK.into();
        }
        claims
    }

    fn json(&self, value: Json) -> Json {
        let member = |(name, value): (String, Json)| {
            let value = if self.covers(&name) { MASK.into() } else { self.json(value) };
            (name, value)
        };
        match value {
            Json::Object(members) => members.into_iter().map(member).collect(),
            Json::Array(items) => items.into_iter().map(|item| self.json(item)).collect(),
            Json::String(text) => self.text(&text).into(),
            other => other,
        }
    }

    /// Masks options that games embed in text: `map?Password=x` in Unreal, `\password\x` in Quake.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let (mut masked, mut done) = (String::new(), 0);
        for secret in self.secrets_in(text.as_bytes()) {
            masked.extend([&text[done..secret.start], MASK]);
            done = secret.end;
        }
        if masked.is_empty() { text.into() } else { (masked + &text[done..]).into() }
    }

    /// Whether a packet's raw bytes contain an option that [`text`](Self::text) would mask, in
    /// single bytes or in UTF-16.
    pub fn shows_in(&self, bytes: &[u8]) -> bool {
        let has_one = |text: &[u8]| !self.secrets_in(text).is_empty();
        let without_zeros = || Vec::from_iter(bytes.iter().copied().filter(|&byte| byte != 0));
        bytes.find_byteset(SIGNS).is_some()
            && (has_one(bytes) || (bytes.contains(&0) && has_one(&without_zeros())))
    }

    /// As [`shows_in`](Self::shows_in), for text that need not start on a byte boundary, as in
    /// Unreal.
    pub fn shows_at_any_bit(&self, bytes: &[u8]) -> bool {
        let pairs = || bytes.iter().zip(bytes.iter().skip(1).chain([&0]));
        !self.0.is_empty()
            && (0..8).any(|shift| {
                let shifted = |(&low, &high)| (u16::from_le_bytes([low, high]) >> shift) as u8;
                self.shows_in(&pairs().map(shifted).collect::<Vec<_>>())
            })
    }

    /// Masks fields at any depth, and returns whether it masked any. If so, the packet's bytes hold
    /// a secret too, however it is encoded.
    pub fn decoded(&self, decoded: &mut Decoded) -> bool {
        let unread = decoded.signals.unread_fields.iter().flat_map(|names| &**names);
        let may_hide_one = { unread }.any(|name| self.covers(name));
        let values = decoded.messages.iter_mut().flat_map(|message| &mut message.fields.0);
        for (_, value) in values.filter(|it| may_hide_one && matches!(it.1, Value::Bytes(_))) {
            *value = MASK.into();
        }
        let messages = decoded.messages.iter_mut().map(|message| &mut message.fields);
        let is_in_message = messages.fold(may_hide_one, |any, fields| any | self.fields(fields));
        if is_in_message {
            // A decoder may list the bytes that the messages came from, as Unreal's does.
            decoded.extra.0.iter_mut().for_each(|(_, value)| mask_bytes(value));
        }
        is_in_message | self.fields(&mut decoded.extra)
    }

    /// Masks a decoder's error, which may quote the value that it rejects.
    pub fn error(&self, error: &DecodeError) -> DecodeError {
        let is_secret = error.field.split(['.', '[']).any(|step| self.covers(step));
        let problem = if is_secret { MASK.into() } else { (*self.text(&error.problem)).into() };
        DecodeError { problem, ..error.clone() }
    }

    fn fields(&self, fields: &mut Fields) -> bool {
        fields.0.iter_mut().fold(false, |any, (name, value)| {
            let is_secret = self.covers(name);
            if is_secret {
                *value = MASK.into();
            }
            any | is_secret | self.within(value)
        })
    }

    /// The value of an entry of a map, as protobuf and MessagePack have them, if its key is a secret's.
    fn secret_of_entry<'a>(&self, entry: &'a mut Value) -> Option<&'a mut Value> {
        let (key, value) = match entry {
            Value::List(pair) => match &mut pair[..] {
                [key, value] => (key, value),
                _ => return None,
            },
            Value::Map(Fields(pair)) => match &mut pair[..] {
                [(name, key), (_, value)] if name == "key" => (key, value),
                _ => return None,
            },
            _ => return None,
        };
        matches!(key, Value::Text(name) if self.covers(name)).then_some(value)
    }

    fn within(&self, value: &mut Value) -> bool {
        if let Some(secret) = self.secret_of_entry(value) {
            *secret = MASK.into();
            return true;
        }
        *value = match value {
            Value::Map(fields) => return self.fields(fields),
            Value::List(items) => return items.iter_mut().fold(false, |a, it| a | self.within(it)),
            Value::Bytes(bytes) if self.shows_in(bytes) => MASK.into(),
            Value::Text(text) if self.shows_in(text.as_bytes()) => (*self.text(text)).into(),
            _ => return false,
        };
        true
    }

    /// Returns sorted ranges that do not overlap. Each starts and ends beside an ASCII character,
    /// or at the end of the text.
    fn secrets_in(&self, text: &[u8]) -> Vec<Range<usize>> {
        let (mut found, mut next) = (Vec::new(), 0);
        while let Some(sign) = text[next..].find_byteset(SIGNS).map(|at| next + at) {
            next = sign + 1;
            let is_json = text[sign] == b':';
            let before = if is_json {
                text[..sign].trim_ascii_end().strip_suffix(b"\"")
            } else {
                Some(&text[..sign])
            };
            let ends_here = |name: &String| {
                let split =
                    before.and_then(|it| it.split_at_checked(it.len().checked_sub(name.len())?));
                split.is_some_and(|(rest, end)| {
                    end.eq_ignore_ascii_case(name.as_bytes())
                        && !rest.last().is_some_and(u8::is_ascii_alphanumeric)
                })
            };
            if self.0.iter().any(ends_here) {
                let value = match text[sign] {
                    b'=' => up_to(text, next, b"?&\r\n\0"),
                    b'\\' => up_to(text, next, b"\\\r\n\0"),
                    _ => json_value(text, next),
                };
                next = value.end;
                found.extend((!value.is_empty()).then_some(value));
            }
        }
        found
    }
}

fn mask_bytes(value: &mut Value) {
    match value {
        Value::Bytes(_) => *value = MASK.into(),
        Value::List(items) => items.iter_mut().for_each(mask_bytes),
        Value::Map(fields) => fields.0.iter_mut().for_each(|(_, it)| mask_bytes(it)),
        _ => {}
    }
}

fn up_to(text: &[u8], start: usize, ends: &[u8]) -> Range<usize> {
    start..text[start..].find_byteset(ends).map_or(text.len(), |at| start + at)
}

/// The contents of the string that comes next, or the number or word. An array or an object is taken
/// to go on to the end of the text.
fn json_value(text: &[u8], from: usize) -> Range<usize> {
    let start = text.len() - text[from..].trim_ascii_start().len();
    match text.get(start) {
        Some(b'"') => {}
        Some(b'[' | b'{') => return start..text.len(),
        _ => return up_to(text, start, b",}]\r\n\0"),
    }
    let mut is_escaped = false;
    let length = text[start + 1..].iter().position(|&byte| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    });
    start + 1..length.map_or(text.len(), |it| start + 1 + it)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Message;

    #[test]
    fn secrets_nested_in_text_are_masked() {
        for (text, shown) in [
            ("Deck?Name=Bob?Password=a b?team=1", "Deck?Name=Bob?Password=***?team=1"),
            ("/play?ticket=é.é&resume=k", "/play?ticket=***&resume=***"),
            (r"\name\Bob\password\a=b\rate\1", r"\name\Bob\password\***\rate\1"),
            (
                r#"{"password": "a\"b","token":12,"name":"token"}"#,
                r#"{"password": "***","token":***,"name":"token"}"#,
            ),
            (r#"{"password" : "a", "token": ["b", "c"]}"#, r#"{"password" : "***", "token": ***"#),
            ("password: hint", "password: hint"),
            ("g_password=x", "g_password=***"),
            ("subtoken=1&token=&name=token", "subtoken=1&token=&name=token"),
        ] {
            assert_eq!(Redact::default().text(text), shown);
        }
    }

    #[test]
    fn the_largest_message_can_be_all_secrets() {
        let [text, shown] = ["token=a&", "token=***&"].map(|it| it.repeat(1 << 19));
        assert!(Redact::default().text(&text) == shown);
    }

    #[test]
    fn a_query_and_claims_are_masked_however_they_are_spelt() {
        let request = Request::new("/a?%54oken=x&name=B%C3%B6", [("", ""); 0]);
        assert_eq!(Redact::default().query(&request), "Token=***&name=B%C3%B6");
        let claims = Redact::default().claims(r#"{"a":[{"\u0074oken":1},"x?password=y",2]}"#);
        assert_eq!(claims.to_string(), r#"{"a":[{"token":"***"},"x?password=***",2]}"#);
    }

    #[test]
    fn the_bytes_that_a_secret_came_from_are_masked_in_any_encoding() {
        let wide = Vec::from_iter("m?Name=Ж?Password=x".encode_utf16().flat_map(u16::to_le_bytes));
        assert!(Redact::default().shows_in(&wide));

        let login = |token: Value, data: Value| Decoded {
            messages: vec![Message::new("Login", Fields::default().with("token", token))],
            extra: Fields::default()
                .with("bunches", vec![Value::from(Fields::default().with("data", data))]),
            ..Decoded::default()
        };
        let mut decoded = login("x".into(), bytes::Bytes::from_static(b"\x01x").into());
        assert!(Redact::default().decoded(&mut decoded));
        assert_eq!(decoded, login(MASK.into(), MASK.into()));
    }

    #[test]
    fn fields_are_masked_at_any_depth() {
        let login = |pin: Value, url| {
            let user = Value::List(vec![Fields::default().with("PIN", pin).into()]);
            let fields = Fields::default().with("users", user).with("url", url).with("team", 1);
            Decoded { messages: vec![Message::new("Login", fields)], ..Decoded::default() }
        };
        let mut decoded = login(1234.into(), "a?pin=1");
        assert!(!Redact::default().decoded(&mut decoded));
        assert!(Redact::new(["Pin".into()]).decoded(&mut decoded));
        assert_eq!(decoded, login(MASK.into(), "a?pin=***"));
    }
}
