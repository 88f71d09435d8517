//! Tells a download from a flood and from a reflection, by what the server sends back.
//!
//! All three are many small requests. A flood gets small replies or none. A reflection gets
//! replies that are far larger than its requests, and that say the same thing again and again. A
//! download gets large replies too, but each has content that the client has not had before.

use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};

use crate::model::{Bucket, Moment, Rate};

/// The IPv4 and UDP headers, which a forger has to send as well.
const HEADERS: i32 = 28;
/// Replies that are more than this many times the size of the requests are amplified. One
/// full-sized reply to a query is, and a 512-byte block for each acknowledgement is not.
const AMPLIFICATION: i32 = 16;
/// The bound on `balance`, in either direction.
const MAX_BALANCE: i32 = 64 << 10;
/// A reply of at least this size may be a block of a download, and a request of at most half of it
/// may acknowledge one.
const BLOCK: usize = 256;
/// No game's window is larger.
const MAX_UNACKNOWLEDGED: u16 = 16_384;

/// Reading a reply costs about a nanosecond a byte, so replies are read only once they are this
/// far ahead of the requests, or when blocks come faster than in ordinary play.
const READ_AT_DEBT: i32 = 16 << 10;
const READ_ABOVE: Rate = Rate::new(500.0, 100.0);

/// What a session's replies look like of late.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplyKind {
    /// Mostly content that the client has not had before.
    Download,
    /// In proportion to the requests.
    Ordinary,
    /// Far larger than the requests, and repeated.
    Amplified,
}

/// One session's recent requests and replies.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Replies {
    /// How many more reply bytes the requests so far allow before the replies count as amplified.
    balance: i32,
    unacknowledged: u16,
    blocks: Bucket,
    content: Option<Box<Content>>,
}

impl Replies {
    /// Records a request. Returns the factor by which the default packet rates are raised for it.
    pub fn note_request(&mut self, size: usize) -> u32 {
        self.balance = (self.balance + AMPLIFICATION * on_wire(size)).min(MAX_BALANCE);
        if size > BLOCK / 2 || self.unacknowledged == 0 {
            return 1;
        }
        self.unacknowledged -= 1;
        if self.is_download() { 50 } else { 5 }
    }

    /// `may_be_forged` says whether amplification matters for this client.
    pub fn classify(&mut self, reply: &[u8], may_be_forged: bool, now: Moment) -> ReplyKind {
        self.balance = (self.balance - on_wire(reply.len())).max(-MAX_BALANCE);
        let is_fast = reply.len() >= BLOCK && !self.blocks.take(1, READ_ABOVE, now);
        if is_fast || (may_be_forged && self.balance < -READ_AT_DEBT) {
            self.content
                .get_or_insert_with(|| Content::new(RandomState::new().hash_one(())))
                .read(reply);
        }
        match self.balance {
            _ if self.is_download() => ReplyKind::Download,
            0.. => ReplyKind::Ordinary,
            _ => ReplyKind::Amplified,
        }
    }

    /// Records a reply that is sent to the client, which may acknowledge it.
    pub fn note_sent(&mut self, size: usize) {
        if size >= BLOCK {
            self.unacknowledged = (self.unacknowledged + 1).min(MAX_UNACKNOWLEDGED);
        }
    }

    fn is_download(&self) -> bool {
        self.content.as_ref().is_some_and(|content| content.lead >= Content::DOWNLOAD_LEAD)
    }
}

fn on_wire(size: usize) -> i32 {
    HEADERS + size.min(usize::from(u16::MAX)) as i32
}

/// Estimates how much of the replies is new, from a sample of their 8-byte strings. Strings are
/// chosen by their hash and not by their position, so a reply that is shifted by an echo of the
/// request is still seen to repeat.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "i32", into = "i32")]
struct Content {
    /// Random, so that no request can be made to have its echo sampled.
    multiplier: u64,
    /// Part of the hash of each sampled string. It covers about the last 128 KiB.
    seen: [u16; Self::SLOTS],
    /// The new bytes, less half of all bytes.
    lead: i32,
}

/// Only the lead is saved, which keeps a download from being slowed while its content is learnt again.
impl From<i32> for Content {
    fn from(lead: i32) -> Self {
        Self { lead, ..*Self::new(RandomState::new().hash_one(())) }
    }
}

impl From<Content> for i32 {
    fn from(content: Content) -> Self {
        content.lead
    }
}

impl Content {
    /// One string in so many is sampled, and stands for so many bytes.
    const SAMPLING: u64 = 128;
    const SLOTS: usize = 1_024;
    const DOWNLOAD_LEAD: i32 = 24 << 10;
    const MAX_LEAD: i32 = 2 * Self::DOWNLOAD_LEAD;

    fn new(seed: u64) -> Box<Self> {
        Box::new(Self { multiplier: seed | 1, seen: [0; Self::SLOTS], lead: 0 })
    }

    fn read(&mut self, reply: &[u8]) {
        let (mut string, mut new) = (0_u64, 0);
        for &byte in reply {
            string = string << 8 | u64::from(byte);
            let hash = (string ^ string >> 32).wrapping_mul(self.multiplier);
            if hash < u64::MAX / Self::SAMPLING {
                let (slot, mark) = ((hash >> 44) as usize % Self::SLOTS, (hash >> 28) as u16);
                new += i32::from(std::mem::replace(&mut self.seen[slot], mark) != mark);
            }
        }
        let gain = new * Self::SAMPLING as i32 - on_wire(reply.len()) / 2;
        self.lead = (self.lead + gain).clamp(0, Self::MAX_LEAD);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Moment = Moment::START;

    fn noise(random: &mut fastrand::Rng, size: usize) -> Vec<u8> {
        std::iter::repeat_with(|| random.u8(..)).take(size).collect()
    }

    fn seeded(random: &mut fastrand::Rng) -> Replies {
        Replies { content: Some(Content::new(random.u64(..))), ..Replies::default() }
    }

    /// The kind of each reply to 400 requests of `size`.
    fn kinds(
        replies: &mut Replies,
        size: usize,
        mut answer: impl FnMut() -> Vec<Vec<u8>>,
    ) -> Vec<ReplyKind> {
        let mut exchange = |_| {
            replies.note_request(size);
            answer().iter().map(|it| replies.classify(it, true, NOW)).collect::<Vec<_>>()
        };
        (0..400).flat_map(&mut exchange).collect()
    }

    #[test]
    fn a_status_reply_is_amplified_whatever_it_echoes_and_however_it_is_split() {
        let mut random = fastrand::Rng::with_seed(1);
        for parts in [1, 12] {
            let status: Vec<_> = (0..parts).map(|_| noise(&mut random, 1_300)).collect();
            let mut replies = seeded(&mut random);
            let answer = || {
                let length = random.usize(..16);
                let echo = noise(&mut random, length);
                status.iter().map(|part| [&echo[..], part].concat()).collect()
            };
            let kinds = kinds(&mut replies, 24, answer);
            assert!(kinds.iter().all(|&kind| kind == ReplyKind::Amplified));
        }
    }

    #[test]
    fn new_content_is_a_download_until_it_starts_to_repeat() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut replies = seeded(&mut random);
        let window = || (0..8).map(|_| noise(&mut random, 1_400)).collect();
        let download = kinds(&mut replies, 10, window);
        assert_eq!(download[..16], [ReplyKind::Amplified; 16]);
        assert!(download[100..].iter().all(|&kind| kind == ReplyKind::Download));

        for status in [noise(&mut random, 1_400), vec![b'x'; 1_400]] {
            let reflection = kinds(&mut replies, 10, || vec![status.clone()]);
            assert!(reflection[70..].iter().all(|&kind| kind == ReplyKind::Amplified));
        }
    }

    #[test]
    fn replies_in_proportion_are_ordinary_though_they_repeat() {
        let kinds = kinds(&mut Replies::default(), 1, || vec![vec![0; 375]]);
        assert!(kinds.iter().all(|&kind| kind == ReplyKind::Ordinary));
    }

    #[test]
    fn each_block_that_is_sent_speeds_up_one_small_request() {
        let mut replies = Replies::default();
        replies.note_sent(BLOCK - 1);
        assert_eq!(replies.note_request(10), 1);
        replies.note_sent(BLOCK);
        assert_eq!([BLOCK, 10, 10].map(|size| replies.note_request(size)), [1, 5, 1]);
    }
}
