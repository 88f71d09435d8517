//! Finds text, and tells whether the bytes that no field explains look encrypted.

use std::ops::Range;

use super::evidence::Support;
use super::field::{Field, Meaning};
use super::group::{Group, Packet, histogram};

/// The shortest text at a fixed offset.
const MIN_FIELD_TEXT: usize = 5;
/// The lengths of text that are tried in a body. A short one needs more packets to stand out.
const BODY_TEXTS: [usize; 3] = [8, 16, 32];
const EXAMPLE_BYTES: usize = 40;
/// The share of byte values that [`is_text`] accepts.
const TEXT_CHANCE: f64 = 98.0 / 256.0;
/// Fewer bytes give too rough an estimate of their entropy.
const MIN_ENTROPY_BYTES: usize = 256;
const RANDOM_BITS: f64 = 7.7;

/// What follows the last field.
#[derive(Debug)]
pub struct Body {
    pub offset: usize,
    /// The packets that have a body.
    pub packets: usize,
    /// Bits for each byte, if there are enough bytes to tell.
    pub entropy: Option<f64>,
    /// The packets with text somewhere in their body, if chance does not explain them.
    pub text: Option<Support>,
}

/// The text that starts where `free` does. The field is as long as the shortest such text.
pub fn text_at(group: &Group, free: Range<usize>) -> Option<Field> {
    let texts = group.iter().map(|&packet| (packet, leading_text(packet, free.start)));
    let texts: Vec<_> = texts.filter(|(_, text)| is_wordy(text, MIN_FIELD_TEXT)).collect();
    let support = Support { agree: texts.len(), total: group.column(free.start).count() };
    let shortest = texts.iter().map(|it| it.1.len()).min()?;
    if !support.reaches(0.75) || !support.beats(TEXT_CHANCE.powi(shortest as i32)) {
        return None;
    }
    let example = texts.iter().find(|it| !it.0.is_secret);
    let example = example.map(|(_, text)| text[..text.len().min(EXAMPLE_BYTES)].to_vec());
    Some(Field::new(
        free.start..free.end.min(free.start + shortest),
        Meaning::Text(example),
        support,
    ))
}

impl Body {
    /// Returns `None` if no packet goes on past `offset`.
    pub fn of(group: &Group, offset: usize) -> Option<Self> {
        let bodies = group.iter().filter_map(|it| it.head.get(offset..));
        let bodies: Vec<_> = bodies.filter(|body| !body.is_empty()).collect();
        let longest = bodies.iter().map(|body| body.len()).max()?;
        let text = BODY_TEXTS.into_iter().find_map(|length| {
            let has_text =
                |body: &&[u8]| body.split(|&it| !is_text(it)).any(|it| is_wordy(it, length));
            let support = Support::count(bodies.iter().map(has_text));
            support.beats(longest as f64 * TEXT_CHANCE.powi(length as i32)).then_some(support)
        });
        Some(Self { offset, packets: bodies.len(), entropy: entropy(&bodies), text })
    }

    /// Encrypted bytes, well-compressed bytes and noise cannot be told apart.
    pub fn looks_encrypted(&self) -> bool {
        self.text.is_none() && self.entropy.is_some_and(|bits| bits >= RANDOM_BITS)
    }
}

/// The collision entropy, whose estimate, unlike Shannon's, is not low for a small sample.
fn entropy(bodies: &[&[u8]]) -> Option<f64> {
    let counts = histogram(bodies.iter().copied().flatten().copied());
    let total: usize = counts.iter().sum();
    let pairs = |count: usize| count as f64 * (count as f64 - 1.0);
    let collisions: f64 = counts.into_iter().map(pairs).sum();
    (total >= MIN_ENTROPY_BYTES).then(|| (pairs(total) / collisions).log2().min(8.0))
}

fn leading_text(packet: &Packet, offset: usize) -> &[u8] {
    let rest = packet.head.get(offset..).unwrap_or_default();
    rest.split(|&byte| !is_text(byte)).next().unwrap_or_default()
}

/// Whether a run of printable bytes is long enough, and not mostly punctuation.
fn is_wordy(run: &[u8], shortest: usize) -> bool {
    run.len() >= shortest
        && run.iter().filter(|it| it.is_ascii_alphanumeric()).count() * 2 >= run.len()
}

fn is_text(byte: u8) -> bool {
    matches!(byte, b' '..=b'~' | b'\t' | b'\r' | b'\n')
}
