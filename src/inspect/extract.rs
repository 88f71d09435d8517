//! Packets with their verdicts, as a capture of the proxy's own kind.

use std::net::SocketAddr;
use std::rc::Rc;

use hashlink::LruCache;

use super::flows::FLOWS;
use super::gauge::for_server;
use super::{Client, Finding};
use crate::capture::{Captured, Carrier, Encoder, Entry, Introduction, Note};
use crate::framing;
use crate::model::{Framing, Redact, Transport};

/// By server, the bytes that TCP has carried each way.
type Streams = Vec<(SocketAddr, [u32; 2])>;

pub struct Extract {
    redact: Redact,
    /// Of other programs' TCP streams.
    framing: Framing,
    /// The flows that have been introduced, at each address that their client has had.
    flows: LruCache<(u64, SocketAddr), Streams>,
    /// How many packets were left out, because they would have looked whole.
    pub cut: u64,
}

impl Extract {
    pub fn begin(out: &mut Vec<u8>, redact: Redact, framing: Framing) -> Self {
        Encoder(out).head();
        Self { redact, framing, flows: LruCache::new(FLOWS), cut: 0 }
    }

    pub fn add(&mut self, out: &mut Vec<u8>, packet: &Captured, finding: &Finding) {
        if packet.is_cut() {
            self.cut += 1;
            return;
        }
        let Finding { client, from, stage, replaced, .. } = finding;
        let key = (client.serial, client.info.client);
        let introduction = self.flows.get(&key).is_none().then(|| {
            self.flows.insert(key, Vec::new());
            client.introduction.clone().unwrap_or_else(|| Rc::new(self.introduce(client)))
        });
        let (payload, framing) = self.framed(packet);
        let carrier = if packet.transport == Transport::Udp {
            Carrier::Udp
        } else {
            let streams = self.flows.peek_mut(&key).expect("it has been introduced");
            let sent = for_server(streams, finding.ends.server, || [1; 2]);
            let (sequence, acknowledged) = (sent[*from as usize], sent[from.reverse() as usize]);
            sent[*from as usize] = sequence.wrapping_add(payload.len() as u32);
            Carrier::Tcp { sequence, acknowledged }
        };
        let (verdict, reason) = finding.verdict.words();
        let note = Note {
            session: client.info.id,
            from: *from,
            verdict: verdict.into(),
            reason: reason.map(Into::into),
            stage: *stage,
            replaced: *replaced,
            framing,
            more: false,
            trigger: packet.note.as_ref().and_then(|it| it.trigger.clone()),
        };
        Encoder(out).packet(&Entry {
            time: packet.time,
            source: packet.source,
            destination: packet.destination,
            carrier,
            payload: &payload,
            note: Some(&note),
            introduction: introduction.as_deref(),
        });
    }

    /// The payload as it was in its stream, and how many bytes at either end of it are framing.
    fn framed(&self, packet: &Captured) -> (Vec<u8>, [usize; 2]) {
        let mut payload = Vec::new();
        if packet.note.is_none()
            && packet.transport == Transport::Tcp
            && let Ok(margins) = framing::enclose(self.framing, packet.data, &mut payload)
        {
            return (payload, margins.map(usize::from));
        }
        let [head, tail] = packet.framing;
        ([head, packet.data, tail].concat(), [head.len(), tail.len()])
    }

    fn introduce(&self, Client { info, upstream, opened, .. }: &Client) -> Introduction {
        Introduction::of(info, *upstream == Transport::Ws, opened.as_nanos() as u64, &self.redact)
    }
}
