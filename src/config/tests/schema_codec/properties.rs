//! Random schemas, with random values and random packets. Every seed is fixed.

use fastrand::Rng;

use super::*;
use crate::model::Fields;

const SCHEMAS: u64 = 400;

#[test]
fn values_and_bytes_survive_the_round_trip() {
    let (mut written, mut read) = (0, 0);
    for seed in 0..SCHEMAS {
        let mut rng = Rng::with_seed(seed);
        let text = random_schema(&mut rng);
        let schema = schema(&text);
        for _ in 0..10 {
            let packet = Values { rng: &mut rng, slots: vec![0; schema.slots] }.packet(&schema);
            let bytes = match schema.encode(FromClient, &packet) {
                Err(why) if why.contains("takes the rest") => continue,
                bytes => bytes.unwrap_or_else(|why| panic!("{why}\n{text}\n{packet:?}")),
            };
            let found = decode(&schema, FromClient, &bytes);
            assert_eq!(
                (found.error, found.extra, found.messages),
                (None, packet.extra, packet.messages),
                "{text}"
            );
            written += 1;
            for _ in 0..10 {
                let damaged = damage(&mut rng, bytes.clone());
                read += u64::from(decode(&schema, FromClient, &damaged).error.is_none());
            }
        }
    }
    assert!(written > SCHEMAS * 8 && read > SCHEMAS * 20, "{written} written, {read} read");
}

fn damage(rng: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    let at = rng.usize(..bytes.len());
    match rng.u8(..5) {
        0 => bytes.truncate(at),
        1 => bytes.insert(at, rng.u8(..)),
        2 => bytes[at] = pick(rng, &[0, 0x7f, 0x80, 0xff]),
        3 => *bytes.last_mut().unwrap() ^= 1 << rng.u8(..8),
        _ => bytes[at] ^= 1 << rng.u8(..8),
    }
    bytes
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn random_schema(rng: &mut Rng) -> String {
    let orders = format!(
        "endian: {}\nbit_order: {}",
        pick(rng, &["little", "big"]),
        pick(rng, &["lsb", "msb"])
    );
    let (inner, outer) = (random_fields(rng, &[]), random_fields(rng, &["inner"]));
    let header = random_fields(rng, &["inner"]);
    let id = pick(rng, &["u2", "u8", "u13", "varint"]);
    let more = pick(rng, &["", ", length: u19", ", length: varint", ", if: flag"]);
    let mut text = format!(
        "protocol: p\n{orders}\ntypes: {{inner: [{inner}], outer: [{outer}]}}\nheader: [flag: bool, {header}]
message: {{id: {id}, repeat: {}{more}}}\nmessages:\n",
        rng.bool()
    );
    for id in 1..4 {
        let fields = random_fields(rng, &["inner", "outer"]);
        let rest = ["{type: bytes, length: rest}", "{type: i11, count: rest}"];
        let last = if rng.u8(..5) == 0 { pick(rng, &rest) } else { "bool" };
        text += &format!("  M{id}: {{id: {id}, fields: [{fields}, last: {last}]}}\n");
    }
    text
}

fn random_fields(rng: &mut Rng, types: &[&str]) -> String {
    let mut fields = vec!["n: u2".to_owned()];
    for index in 0..rng.u8(..6) {
        let count =
            pick(rng, &["", "", "", ", count: 2", ", count: u3", ", count: varint", ", count: n"]);
        let (width, string) = (rng.u8(1..=64), pick(rng, &["string", "bytes"]));
        let kind = match rng.u8(..10) {
            0 => format!("u{width}{count}"),
            1 => format!("i{width}, endian: {}{count}", pick(rng, &["little", "big"])),
            2 => format!("{}{count}", pick(rng, &["varint", "zigzag", "bool", "f32", "f64"])),
            3 => format!("{string}, length: {}{count}", pick(rng, &["3", "u5", "varint", "nul"])),
            4 => format!("{string}, length: n"),
            5 => format!(
                "{}{count}",
                pick(rng, &["i3, enum: {a: -4, b: 2}", "i9, min: -5, max: 200"])
            ),
            6 => pick(rng, &["align", "pad3", "u5, const: 17", "string, length: nul, const: hi"])
                .into(),
            _ if types.is_empty() => "f32".into(),
            _ => format!("{}{count}", pick(rng, types)),
        };
        let condition = pick(rng, &["", "", "", ", if: flag", ", if: not flag", ", if: n >= 2"]);
        fields.push(format!("f{index}: {{type: {kind}{condition}}}"));
    }
    fields.join(", ")
}

struct Values<'a> {
    rng: &'a mut Rng,
    slots: Vec<i128>,
}

impl Values<'_> {
    fn packet(&mut self, schema: &Schema) -> Decoded {
        let mut packet = Decoded { extra: self.record(&schema.header), ..Decoded::default() };
        let Some(Group { layouts, repeat, .. }) = schema.messages_after(&self.slots) else {
            packet.extra.put(BODY, Bytes::from_static(b"opaque"));
            return packet;
        };
        for _ in 0..if *repeat { self.rng.u8(..4) } else { 1 } {
            let listed = Vec::from_iter(layouts.iter().filter(|it| it.id.is_some()));
            let Layout { name, fields, .. } = pick(self.rng, &listed);
            packet.messages.push(Message {
                name: name.clone(),
                fields: self.record(fields),
                known: true,
            });
        }
        packet
    }

    fn record(&mut self, fields: &[Field]) -> Fields {
        let mut values = Fields::default();
        for field in fields {
            if field.is_shown() && holds(&field.condition, &self.slots) {
                let value = match field.count {
                    Some(count) => {
                        Value::List((0..self.size(count)).map(|_| self.item(field)).collect())
                    }
                    None => self.item(field),
                };
                values.0.push((field.name.clone(), value));
            }
        }
        values
    }

    fn item(&mut self, field: &Field) -> Value {
        let (value, number) = match &field.kind {
            Kind::Bool => {
                let bit = self.rng.bool();
                (bit.into(), bit.into())
            }
            Kind::Integer(integer, range) => {
                let any = self.rng.i128(range.clone());
                let number = pick(self.rng, &[*range.start(), *range.end(), any, any >> 40]);
                (integer.value(number), number)
            }
            Kind::Enum(_, names) => (names[self.rng.usize(..names.len())].1.clone().into(), 0),
            Kind::Float(_) => (((self.rng.f32() - 0.5) * 1e9).into(), 0),
            Kind::String(Text { is_utf8, length, .. }) => {
                let size = self.size(length.unwrap_or(Length::Rest));
                let text: String = (0..size).map(|_| self.rng.alphanumeric()).collect();
                (if *is_utf8 { text.into() } else { Bytes::from(text).into() }, 0)
            }
            Kind::Record(fields) => (self.record(fields).into(), 0),
            _ => unreachable!("padding is not shown, and these schemas have no other kind"),
        };
        if let Some(slot) = field.slot {
            self.slots[slot] = number;
        }
        value
    }

    fn size(&mut self, length: Length) -> usize {
        match length {
            Length::Fixed(size) => size,
            Length::Field(slot) => self.slots[slot] as usize,
            Length::Prefix(_) | Length::Rest => self.rng.usize(..4),
        }
    }
}
