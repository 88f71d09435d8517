//! The comment that carries a packet's decoding to Wireshark's plugin, as in
//! `name=Bob protocol=arena kind=data .seq=7 message=Input .speed=50 .at.x=3`.
//! `docs/reference/capture.md` has the format.

use std::fmt::{self, Display, Write};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tollbridge_model::{DecodeError, Decoded, Fields, Value, is_safe_character};

/// With `=` encoded too, no text from a packet reads as a pair.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'=');

/// No field is begun beyond this many bytes, and no message beyond the next. With the limits on
/// one pair, that keeps a comment within the 64 KiB of a pcapng option.
const FIELDS_END: usize = 32 << 10;
const MESSAGES_END: usize = 56 << 10;
/// In bytes, before percent-encoding.
const MAX_NAME: usize = 256;
const MAX_VALUE: usize = 1024;

/// A packet's last comment. The caller has masked its secrets.
#[derive(Clone, Copy, Default)]
pub struct ContentsComment<'a> {
    /// The player's name.
    pub name: Option<&'a str>,
    pub decoded: Option<&'a Decoded>,
    pub error: Option<&'a DecodeError>,
    /// The payload holds a secret, and is left out of the frame.
    pub redacted: bool,
    /// How many packets a live capture left out just before this one.
    pub missed: u64,
}

#[derive(Default)]
struct Pairs {
    text: String,
    /// The path of the value that is being written, such as `.ships[0].name`.
    path: String,
    is_cut: bool,
}

/// Takes text up to a limit, and spells out the characters that could act on a display.
struct SafeText {
    text: String,
    limit: usize,
}

impl ContentsComment<'_> {
    /// Returns `None` if there is nothing to say.
    pub(super) fn text(&self) -> Option<String> {
        let mut pairs = Pairs::default();
        self.name.inspect(|name| pairs.put("name", name));
        if self.redacted {
            pairs.put("redacted", "yes");
        }
        if self.missed > 0 {
            pairs.put("missed", self.missed);
        }
        self.error.inspect(|error| pairs.put("error", error));
        self.decoded.inspect(|decoded| pairs.decoded(decoded));
        if pairs.is_cut {
            pairs.put("cut", "yes");
        }
        Some(pairs.text).filter(|text| !text.is_empty())
    }
}

impl Pairs {
    fn decoded(&mut self, decoded: &Decoded) {
        self.put("protocol", &decoded.protocol);
        self.put("kind", &decoded.kind);
        decoded.seq.inspect(|&seq| self.step(".seq", &seq.into()));
        for (index, &ack) in decoded.acks.iter().enumerate() {
            self.step(format_args!(".acks[{index}]"), &ack.into());
        }
        self.fields(&decoded.extra);
        for message in &decoded.messages {
            if self.is_beyond(MESSAGES_END) {
                break;
            }
            self.put("message", &message.name);
            self.fields(&message.fields);
        }
    }

    fn fields(&mut self, fields: &Fields) {
        for (name, value) in &fields.0 {
            self.step(format_args!(".{name}"), value);
        }
    }

    /// Writes a value that is one `step` further down the path.
    fn step(&mut self, step: impl Display, value: &Value) {
        if self.is_beyond(FIELDS_END) {
            return;
        }
        let parent = self.path.len();
        self.path += &SafeText::of(step, MAX_NAME);
        if self.path.len() <= MAX_NAME {
            self.value(value);
        } else {
            self.is_cut = true;
        }
        self.path.truncate(parent);
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Map(fields) if fields.0.is_empty() => self.leaf("{}"),
            Value::Map(fields) => self.fields(fields),
            Value::List(items) if items.is_empty() => self.leaf("[]"),
            Value::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.step(format_args!("[{index}]"), item);
                }
            }
            Value::Bool(truth) => self.leaf(truth),
            Value::Signed(number) => self.leaf(number),
            Value::Unsigned(number) => self.leaf(number),
            // Most floats were 32 bits on the wire, and would show spurious digits as 64.
            Value::Float(number) if f64::from(*number as f32) == *number => {
                self.leaf(format_args!("{:?}", *number as f32))
            }
            Value::Float(number) => self.leaf(format_args!("{number:?}")),
            Value::Text(text) => self.leaf(text),
            Value::Bytes(bytes) => self.leaf(format_args!("{bytes:x}")),
            Value::Null => self.leaf("null"),
        }
    }

    fn leaf(&mut self, value: impl Display) {
        let path = std::mem::take(&mut self.path);
        self.put(&path, value);
        self.path = path;
    }

    fn put(&mut self, key: &str, value: impl Display) {
        if !self.text.is_empty() {
            self.text.push(' ');
        }
        self.text.extend(utf8_percent_encode(key, ENCODED));
        self.text.push('=');
        self.text.extend(utf8_percent_encode(&SafeText::of(value, MAX_VALUE), ENCODED));
    }

    /// If it is, whatever the caller was about to write is missing from the comment.
    fn is_beyond(&mut self, end: usize) -> bool {
        let is_beyond = self.text.len() > end;
        self.is_cut |= is_beyond;
        is_beyond
    }
}

impl SafeText {
    /// Text that is cut ends in `…`.
    fn of(value: impl Display, limit: usize) -> String {
        let mut safe = Self { text: String::new(), limit };
        if write!(safe, "{value}").is_err() {
            safe.text.push('…');
        }
        safe.text
    }
}

impl Write for SafeText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.text.len() >= self.limit {
                return Err(fmt::Error);
            } else if is_safe_character(character) {
                self.text.push(character);
            } else {
                self.text.extend(character.escape_default());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tollbridge_model::Message;

    use super::*;

    fn comment(messages: Vec<Message>) -> String {
        let (protocol, kind) = ("arena".into(), "data".into());
        let decoded = Decoded { protocol, kind, seq: Some(7), messages, ..Decoded::default() };
        ContentsComment { decoded: Some(&decoded), ..Default::default() }.text().unwrap()
    }

    #[test]
    fn fields_are_named_by_their_paths() {
        let ship = Fields::default().with("x", 0.1_f32).with("shots", Vec::new());
        let fields = Fields::default().with("ships", vec![Value::from(ship)]).with("you", -1);
        assert_eq!(
            comment(vec![Message::new("Snapshot", fields)]),
            "protocol=arena kind=data .seq=7 message=Snapshot .ships[0].x=0.1 .ships[0].shots=[] .you=-1"
        );
        assert_eq!(ContentsComment::default().text(), None);
    }

    #[test]
    fn text_from_a_packet_adds_no_pair() {
        let fields = Fields::from_iter([("a name=x", "\0\n\u{202e} message=Login%")]);
        let text = comment(vec![Message::unknown("é verdict=drop", fields)]);
        let wanted =
            r"message=%C3%A9%20verdict%3Ddrop .a%20name%3Dx=\u{0}\n\u{202e}%20message%3DLogin%25";
        assert!(text.ends_with(wanted), "{text}");
    }

    #[test]
    fn the_largest_decoding_fits_in_an_option() {
        let long = "é".repeat(2000);
        let fields = Fields::from_iter([(&long[..250], &*long), (&*long, "")]);
        let text = comment(vec![Message::unknown(&*long, fields); 100]);
        assert!(text.len() <= u16::MAX.into() && text.ends_with(" cut=yes"), "{}", text.len());
    }
}
