//! Chooses which of a route's decoders reads each packet.

use std::rc::Rc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tollbridge_model::{Decoded, Direction, Name};

use super::{Decoder, Handle, automatic, decode};

/// `auto` gives up after this many packets that no protocol recognises.
const MAX_UNRECOGNISED: u16 = 256;

/// A route's `decoder`, as one worker has it.
pub struct Selection {
    /// Those that the operator named, in order, and then those of `auto`.
    protocols: Vec<Rc<Handle>>,
    named: usize,
}

/// The state of decoding between one client and one server.
pub struct Conversation {
    selection: Rc<Selection>,
    /// One for each protocol, which is opened when it is first tried.
    decoders: Vec<Option<Box<dyn Decoder>>>,
    /// The protocol of the last packet that decoded.
    current: Option<usize>,
    /// The protocol that the server was last seen to speak.
    server: Option<usize>,
    /// The protocols of `auto` that have read a packet.
    found: Vec<usize>,
    unrecognised: u16,
}

/// What a conversation has learnt, by the protocols' names.
#[derive(Serialize, Deserialize)]
pub struct SavedConversation {
    decoders: Vec<(Name, Vec<Option<u64>>)>,
    current: Option<Name>,
    server: Option<Name>,
    found: Vec<Name>,
}

impl Selection {
    pub fn new(named: Vec<Handle>, auto: bool) -> Rc<Self> {
        let (count, automatic) = (named.len(), if auto { automatic() } else { Vec::new() });
        let protocols = named.into_iter().chain(automatic.into_iter().map(Handle::Shared));
        Rc::new(Self { protocols: protocols.map(Rc::new).collect(), named: count })
    }

    /// Whether any protocol recognises this packet from this side.
    pub fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        self.protocols.iter().any(|protocol| protocol.recognises(from, data))
    }

    /// See [`Protocol::starts_handshake`](super::Protocol::starts_handshake).
    pub fn starts_handshake(&self, data: &Bytes) -> bool {
        self.protocols.iter().any(|protocol| protocol.starts_handshake(data))
    }

    /// The protocols that the operator named.
    pub fn named(&self) -> &[Rc<Handle>] {
        &self.protocols[..self.named]
    }
}

impl Conversation {
    pub fn new(selection: Rc<Selection>) -> Self {
        Self {
            decoders: selection.protocols.iter().map(|_| None).collect(),
            selection,
            current: None,
            server: None,
            found: Vec::new(),
            unrecognised: 0,
        }
    }

    pub fn save(&self) -> SavedConversation {
        let name = |index: usize| self.selection.protocols[index].name();
        let opened = self.decoders.iter().enumerate();
        SavedConversation {
            decoders: opened
                .filter_map(|(index, it)| Some((name(index), it.as_ref()?.save())))
                .collect(),
            current: self.current.map(name),
            server: self.server.map(name),
            found: self.found.iter().copied().map(name).collect(),
        }
    }

    /// Leaves out the protocols that `selection` does not have.
    pub fn restore(selection: Rc<Selection>, saved: SavedConversation) -> Self {
        let (mut restored, protocols) = (Self::new(selection.clone()), &selection.protocols);
        let index = |name: Name| protocols.iter().position(|protocol| protocol.name() == name);
        for (name, state) in saved.decoders {
            let Some(index) = index(name) else { continue };
            restored.decoders[index].insert(protocols[index].open()).restore(&state);
        }
        (restored.current, restored.server) =
            (saved.current.and_then(index), saved.server.and_then(index));
        restored.found =
            saved.found.into_iter().filter_map(index).filter(|&it| it >= selection.named).collect();
        restored
    }

    /// The protocol of the last packet that decoded.
    pub fn protocol(&self) -> Option<&Handle> {
        self.current.map(|index| &*self.selection.protocols[index])
    }

    /// Whether the last packet's protocol has been seen only from the client, and not from the
    /// server.
    pub fn is_unconfirmed(&self) -> bool {
        self.current.is_some_and(|index| index >= self.selection.named)
            && self.current != self.server
    }

    /// See [`Decoder::awaits_pieces`].
    pub fn awaits_pieces(&self) -> bool {
        self.decoders.iter().flatten().any(|decoder| decoder.awaits_pieces())
    }

    /// See [`Decoder::retract`].
    pub fn retract(&mut self, from: Direction) {
        if let Some(decoder) = self.current.and_then(|index| self.decoders[index].as_mut()) {
            decoder.retract(from);
        }
    }

    /// Tries the server's protocol and that of the last packet, then those that recognise this
    /// packet, then the named ones in order, then those that `auto` found earlier. If none can
    /// decode it, the error is that of the first. Only `auto` returns `None`, for a packet of some
    /// other protocol.
    pub fn decode(&mut self, from: Direction, data: &Bytes) -> Option<(Rc<Handle>, Box<Decoded>)> {
        if self.current.is_none() && self.selection.named == 0 {
            self.unrecognised = self.unrecognised.saturating_add(1);
            if self.unrecognised > MAX_UNRECOGNISED {
                return None;
            }
        }
        let Self { selection, decoders, current, server, found, .. } = self;
        let (protocols, last) = (&selection.protocols, *current);
        let first = [*server, last.filter(|_| last != *server)];
        let is_sure =
            |&index: &usize| protocols.len() > 1 && protocols[index].recognises(from, data);
        let sure = (0..protocols.len()).filter(is_sure);
        let known = (0..selection.named).chain(found.iter().copied());
        let others = sure.chain(known.filter(|index| !is_sure(index)));
        let others = others.filter(|&it| !first.contains(&Some(it)));

        let mut outcome = None;
        for index in first.into_iter().flatten().chain(others) {
            let protocol = &**protocols[index];
            let decoder = decoders[index].get_or_insert_with(|| protocol.open());
            let decoded = decode(protocol, &mut **decoder, from, data);
            if decoded.error.is_none() {
                outcome = Some((index, decoded));
                break;
            }
            if outcome.is_none() && (index < selection.named || !protocol.is_foreign(data)) {
                outcome = Some((index, decoded));
            }
        }
        let (index, decoded) = outcome?;
        if decoded.error.is_none() && last != Some(index) {
            *current = Some(index);
            if index >= selection.named && !found.contains(&index) {
                found.push(index);
            }
        }
        // Any bytes can decode as an opaque packet, so that is no evidence for choosing a protocol.
        if from == Direction::FromServer
            && decoded.error.is_none()
            && (decoded.kind != "opaque" || selection.named + found.len() == 1)
        {
            *server = Some(index);
        }
        Some((protocols[index].clone(), decoded))
    }
}
