//! Who is on, and who was. Each session has a [`Card`] that it keeps up to date through its
//! [`Entry`], and that the admin API reads. The roster itself is locked only when a session
//! starts or ends, and when someone asks.

mod card;
mod entry;
mod ids;
mod samples;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

pub use card::{Asked, Card, Closed, LinkFigures, Order, Status, Totals};
pub use entry::{Entry, Facts};
pub use ids::SessionIds;
pub use samples::{Figures, Sample};
pub use watch::{Contents, Glimpse, Inbox, Ring};

/// What is kept of closed sessions.
const CLOSED: Size = Size { sessions: 10_000, bytes: 64 << 20 };
/// The part of that which players may fill. The rest, and whatever they leave free, is for fleeting
/// sessions, so that a flood of those pushes out no player.
const PLAYERS: Size = Size { sessions: CLOSED.sessions / 10 * 9, bytes: CLOSED.bytes / 10 * 9 };

#[derive(Default)]
pub struct Roster {
    pub ids: SessionIds,
    cards: Mutex<Cards>,
}

#[derive(Default)]
struct Cards {
    live: BTreeMap<u64, Arc<Card>>,
    closed: BTreeMap<u64, Arc<Card>>,
    players: Shelf,
    fleeting: Shelf,
}

/// The id and the size of closed sessions, in the order in which they closed.
#[derive(Default)]
struct Shelf {
    cards: VecDeque<(u64, usize)>,
    bytes: usize,
}

struct Size {
    sessions: usize,
    bytes: usize,
}

impl Roster {
    pub fn card(&self, id: u64) -> Option<Arc<Card>> {
        let cards = self.lock();
        cards.live.get(&id).or_else(|| cards.closed.get(&id)).cloned()
    }

    /// Some may have closed, and be sending their last packets.
    pub fn live(&self) -> Vec<Arc<Card>> {
        self.lock().live.values().cloned().collect()
    }

    pub fn all(&self) -> Vec<Arc<Card>> {
        let cards = self.lock();
        cards.closed.values().chain(cards.live.values()).cloned().collect()
    }

    fn add(&self, card: Arc<Card>) {
        self.lock().live.insert(card.id, card);
    }

    fn retire(&self, card: &Arc<Card>) {
        let (bytes, is_fleeting) = card.pack();
        let Cards { live, closed, players, fleeting } = &mut *self.lock();
        live.remove(&card.id);
        closed.insert(card.id, card.clone());
        if is_fleeting {
            fleeting.push(card.id, bytes)
        } else {
            players.push(card.id, bytes)
        }
        while let Some(id) = players.pop_beyond(&PLAYERS) {
            closed.remove(&id);
        }
        let free = Size {
            sessions: CLOSED.sessions - players.cards.len(),
            bytes: CLOSED.bytes - players.bytes,
        };
        while let Some(id) = fleeting.pop_beyond(&free) {
            closed.remove(&id);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Cards> {
        self.cards.lock()
    }
}

impl Shelf {
    fn push(&mut self, id: u64, bytes: usize) {
        self.cards.push_back((id, bytes));
        self.bytes += bytes;
    }

    /// The oldest, if the shelf holds more than `most`.
    fn pop_beyond(&mut self, most: &Size) -> Option<u64> {
        let is_over = self.cards.len() > most.sessions || self.bytes > most.bytes;
        let (id, bytes) = self.cards.pop_front_if(|_| is_over)?;
        self.bytes -= bytes;
        Some(id)
    }
}
