//! A schema as a [`Protocol`], by itself or on its carrier.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tollbridge_model::Direction::FromClient;
use tollbridge_model::{Decoded, Direction, Message, Name};

use super::decode::{self, Joiner};
use super::{Schema, carrier, encode};
use crate::{Decoder, Edit, Protocol, is_dtls, read_back, reader};

struct SchemaDecoder {
    schema: Arc<Schema>,
    carrier: Option<Box<dyn Decoder>>,
    /// By sender, once that has sent a piece of a split message.
    joiners: [Option<Box<Joiner>>; 2],
}

impl Protocol for Arc<Schema> {
    fn name(&self) -> Name {
        self.name.clone()
    }

    fn open(&self) -> Box<dyn Decoder> {
        let carrier = self.carrier.as_ref().map(|it| it.protocol.open());
        Box::new(SchemaDecoder { schema: self.clone(), carrier, joiners: Default::default() })
    }

    fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        self.carrier.as_ref().is_some_and(|it| it.protocol.recognises(from, data))
    }

    fn is_foreign(&self, data: &[u8]) -> bool {
        self.carrier.as_ref().map_or_else(|| is_dtls(data), |it| it.protocol.is_foreign(data))
    }

    fn starts_handshake(&self, data: &Bytes) -> bool {
        self.carrier.as_ref().is_some_and(|it| it.protocol.starts_handshake(data))
    }

    fn knows_handshake(&self) -> bool {
        self.carrier.as_ref().is_some_and(|it| it.protocol.knows_handshake())
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn encode(&self, from: Direction, decoded: &Decoded) -> Result<Vec<u8>, String> {
        match &self.carrier {
            Some(it) => {
                Err(format!("a packet of `{}` has to be given as bytes", it.protocol.name()))
            }
            None => encode::packet(self, from, decoded),
        }
    }

    fn edit(&self, from: Direction, edit: Edit) -> Result<(Bytes, Box<Decoded>), String> {
        match &self.carrier {
            Some(carrier) => carrier.edit(self, from, edit),
            None => Ok(read_back(self, from, encode::packet(self, from, edit.after)?)),
        }
    }

    fn removal(&self, Decoded { messages, .. }: &Decoded, index: usize) -> Range<usize> {
        let removed = match &self.carrier {
            Some(carrier) => carrier.removal(self, messages, index),
            None => Schema::removal(self, messages, index),
        };
        removed.unwrap_or(0..messages.len())
    }
}

impl Decoder for SchemaDecoder {
    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> reader::Result<()> {
        let (schema, joiner) = (&*self.schema, &mut self.joiners[from as usize]);
        joiner.iter_mut().for_each(|it| it.begin_packet());
        let mut budget = decode::Budget::for_packet(from, data.len());
        let mut read = |data: &Bytes, out: &mut Decoded| {
            decode::packet(schema, from, data, out, joiner, &mut budget)
        };
        let outcome = match schema.carrier.as_ref().zip(self.carrier.as_mut()) {
            Some((carrier::Carrier { kind, .. }, decoder)) => {
                decoder.decode(from, data, out)?;
                kind.unpack(data, out, read)
            }
            None => read(data, out),
        };
        out.signals.unchecked =
            out.signals.unchecked.or(joiner.as_ref().and_then(|it| it.unchecked()));
        let is_carriers_piece = |it: &Message| self.carrier.is_some() && it.name == "fragment";
        if outcome.is_err()
            || out.messages.iter().any(is_carriers_piece)
            || (joiner.is_some() && schema.has_piece(&out.messages))
        {
            out.signals.unread_fields = Some(schema.field_names.clone());
        }
        outcome.map_err(|malformed| {
            self.retract(from);
            // A malformed message does not count as a ping or a pong.
            (out.signals.ping, out.signals.pong) = (None, None);
            *malformed
        })
    }

    fn retract(&mut self, from: Direction) {
        self.carrier.iter_mut().for_each(|carrier| carrier.retract(from));
        self.joiners[from as usize].iter_mut().for_each(|joiner| joiner.retract());
    }

    fn awaits_pieces(&self) -> bool {
        self.carrier.as_ref().is_some_and(|carrier| carrier.awaits_pieces())
            || self.joiners[FromClient as usize].as_ref().is_some_and(|it| it.awaits_pieces())
    }

    fn save(&self) -> Vec<Option<u64>> {
        self.carrier.as_ref().map(|carrier| carrier.save()).unwrap_or_default()
    }

    fn restore(&mut self, saved: &[Option<u64>]) {
        self.carrier.iter_mut().for_each(|carrier| carrier.restore(saved));
    }
}
