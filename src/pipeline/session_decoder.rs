//! Decodes a session's packets, and measures its two links by what they say.

use std::net::SocketAddr;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::link_estimator::LinkEstimator;
use super::sequence_window::SequenceOrder;
use crate::decode::{Conversation, Reading, SavedConversation, Selection};
use crate::metrics::{LinkMetrics, MessageCounter};
use crate::model::{Direction, Moment, Packet, Quality};

/// How many of a `prefix` session's servers are decoded for at once.
pub const MAX_DECODED_FLOWS: usize = 16;

/// A route's decoders, as one worker has them.
pub struct Decoding {
    pub selection: Rc<Selection>,
    pub message_counter: MessageCounter,
    /// After a reload, a session keeps its decoder's state if this is unchanged.
    pub fingerprint: Option<u64>,
}

pub struct SessionDecoder {
    decoding: Rc<Decoding>,
    links: [LinkMetrics; 2],
    flows: Vec<DecodedFlow>,
    most_flows: usize,
    /// The index of the last packet's flow, if that packet was decoded.
    last: Option<usize>,
    /// A server has gone on with a connection whose handshake came before this session.
    is_resumed: bool,
}

/// The traffic between the client and one server.
struct DecodedFlow {
    server: Option<SocketAddr>,
    /// The client is a room's member, and is the game's server in this flow.
    is_reversed: bool,
    packets: u64,
    conversation: Conversation,
    estimator: LinkEstimator,
}

#[derive(Serialize, Deserialize)]
pub struct SavedFlow {
    server: Option<SocketAddr>,
    is_reversed: bool,
    packets: u64,
    conversation: SavedConversation,
}

impl SessionDecoder {
    pub fn new(decoding: Rc<Decoding>, links: [LinkMetrics; 2], most_flows: usize) -> Box<Self> {
        let (flows, last, is_resumed) = Default::default();
        Box::new(Self { decoding, links, flows, most_flows, last, is_resumed })
    }

    pub fn save(&self) -> Vec<SavedFlow> {
        let save = |&DecodedFlow { server, is_reversed, packets, ref conversation, .. }| {
            SavedFlow { server, is_reversed, packets, conversation: conversation.save() }
        };
        self.flows.iter().map(save).collect()
    }

    pub fn restore(&mut self, saved: Vec<SavedFlow>) {
        let restore = |SavedFlow { server, is_reversed, packets, conversation }| {
            let conversation = Conversation::restore(self.decoding.selection.clone(), conversation);
            DecodedFlow {
                server,
                is_reversed,
                packets,
                conversation,
                estimator: LinkEstimator::default(),
            }
        };
        self.flows = saved.into_iter().take(self.most_flows).map(restore).collect();
    }

    pub fn can_go_on_under(&self, decoding: &Decoding) -> bool {
        decoding.fingerprint.is_some() && decoding.fingerprint == self.decoding.fingerprint
    }

    /// Whether a handshake is what verifies this client, so that time alone does not.
    pub fn awaits_handshake(&self) -> bool {
        let in_use = self.flows.iter().filter_map(|flow| flow.conversation.protocol());
        let named = self.decoding.selection.named().iter().map(|it| &**it);
        !self.is_resumed && named.chain(in_use).any(|it| it.knows_handshake())
    }

    /// `server` tells a session's flows apart, where it has several. `is_reversed` is asked once
    /// for each flow. `quality` is the sender's.
    pub fn decode(
        &mut self,
        from: Direction,
        packet: &Packet,
        server: Option<SocketAddr>,
        is_reversed: impl FnOnce(&Selection) -> bool,
        quality: &mut Quality,
        now: Moment,
    ) -> Reading {
        let index = self.flow_to(server, is_reversed);
        self.last = None;
        // One flow must stay free of pieces, as that is the one that a new server displaces.
        let awaits_pieces = |flow: &&DecodedFlow| flow.conversation.awaits_pieces();
        let is_last_free = self.flows.len() == self.most_flows
            && self.flows.iter().filter(awaits_pieces).count() == self.most_flows - 1
            && !self.flows[index].conversation.awaits_pieces();
        let flow = &mut self.flows[index];
        flow.packets += 1;
        let (role, is_reversed) = (flow.role(from), flow.is_reversed);
        let decoded = flow.conversation.decode(role, &packet.data);
        let mut reading = Reading { decoded, is_reversed, ..Reading::default() };
        let Some((_, decoded)) = &mut reading.decoded else { return reading };
        if is_last_free && flow.conversation.awaits_pieces() {
            decoded.signals.unchecked = Some("too many servers have unfinished split messages");
        }
        if decoded.error.is_none() {
            self.last = Some(index);
            self.is_resumed |= decoded.signals.resumed;
            self.decoding.message_counter.count(role, decoded);
        }
        let link = &self.links[from as usize];
        match flow.estimator.measure(role, decoded, quality, now) {
            Some(SequenceOrder::Newest { lost: lost @ 1.. }) => link.lost.inc_by(lost),
            Some(SequenceOrder::Late) => {
                reading.late = true;
                link.reordered.inc();
            }
            Some(SequenceOrder::Duplicate) => {
                reading.duplicate = true;
                link.duplicates.inc();
            }
            _ => {}
        }
        reading
    }

    /// Notes a packet that the limits dropped before it was decoded, so that it is not taken for lost.
    pub fn note_unread(&mut self, from: Direction, server: Option<SocketAddr>) {
        if let Some(flow) = self.flows.iter_mut().find(|flow| flow.server == server) {
            flow.estimator.note_unread(flow.role(from));
        }
    }

    /// See [`Conversation::is_unconfirmed`].
    pub fn is_unconfirmed(&self) -> bool {
        self.last.is_some_and(|index| self.flows[index].conversation.is_unconfirmed())
    }

    /// Tells the decoder that the last packet was not forwarded.
    pub fn retract(&mut self, from: Direction) {
        if let Some(flow) = self.last.take().map(|index| &mut self.flows[index]) {
            flow.conversation.retract(flow.role(from));
        }
    }

    /// If there are too many flows, the one with the fewest packets is forgotten, so that a server
    /// browser's queries never displace a game.
    /// One with an unfinished message goes last, or the rest of that would pass unseen.
    fn flow_to(
        &mut self,
        server: Option<SocketAddr>,
        is_reversed: impl FnOnce(&Selection) -> bool,
    ) -> usize {
        if let Some(known) = self.flows.iter().position(|flow| flow.server == server) {
            return known;
        }
        if self.flows.len() == self.most_flows {
            let worth = |flow: &DecodedFlow| (flow.conversation.awaits_pieces(), flow.packets);
            let quietest =
                (0..self.most_flows).min_by_key(|&index| worth(&self.flows[index])).unwrap_or(0);
            self.flows.remove(quietest).retire(&self.links);
        }
        let conversation = Conversation::new(self.decoding.selection.clone());
        self.flows.reserve_exact(1);
        let (estimator, is_reversed) =
            (LinkEstimator::default(), is_reversed(&self.decoding.selection));
        self.flows.push(DecodedFlow { server, is_reversed, packets: 0, conversation, estimator });
        self.flows.len() - 1
    }
}

impl Drop for SessionDecoder {
    fn drop(&mut self) {
        self.flows.drain(..).for_each(|flow| flow.retire(&self.links));
    }
}

impl DecodedFlow {
    /// The side of the game that a sender plays.
    fn role(&self, from: Direction) -> Direction {
        if self.is_reversed { from.reverse() } else { from }
    }

    /// Counts the packets that are still missing as lost.
    fn retire(self, links: &[LinkMetrics; 2]) {
        for (role, holes) in Direction::BOTH.into_iter().zip(self.estimator.holes()) {
            links[self.role(role) as usize].lost.inc_by(holes);
        }
    }
}
