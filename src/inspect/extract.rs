//! Writes packets and their verdicts as pcapng, in the format that the proxy itself records, and
//! adds their decoding for Wireshark.

use std::net::SocketAddr;
use std::rc::Rc;

use hashlink::LruCache;

use super::flow_table::MAX_FLOWS;
use super::link_stats::for_server;
use super::{FlowClient, PacketReport};
use crate::capture::{
    CapturedPacket, Carrier, ContentsComment, Encoder, Entry, PacketComment, SessionComment,
};
use crate::framing::{self, Margins};
use crate::model::{Framing, Redact, Transport};

/// For each server, the next TCP sequence number in each direction.
type Streams = Vec<(SocketAddr, [u32; 2])>;

pub struct Extractor {
    redact: Redact,
    /// The framing of TCP streams that another program captured.
    framing: Framing,
    /// The flows whose session header has been written, once for each address of their client.
    flows: LruCache<(u64, SocketAddr), Streams>,
    /// How many truncated packets were left out, because the output would show them as complete.
    pub cut: u64,
}

impl Extractor {
    pub fn begin(out: &mut Vec<u8>, redact: Redact, framing: Framing) -> Self {
        Encoder(out).head();
        Self { redact, framing, flows: LruCache::new(MAX_FLOWS), cut: 0 }
    }

    pub fn add(&mut self, out: &mut Vec<u8>, packet: &CapturedPacket, report: &PacketReport) {
        if packet.is_cut() {
            self.cut += 1;
            return;
        }
        let PacketReport { client, from, stage, replaced, .. } = report;
        let key = (client.serial, client.info.client);
        let introduction = self.flows.get(&key).is_none().then(|| {
            self.flows.insert(key, Vec::new());
            client.introduction.clone().unwrap_or_else(|| Rc::new(self.introduce(client)))
        });
        let (payload, margins) = self.framed(packet);
        let carrier = if packet.transport == Transport::Udp {
            Carrier::Udp
        } else {
            let streams = self.flows.peek_mut(&key).expect("it has been introduced");
            let sent = for_server(streams, report.endpoints.server, || [1; 2]);
            Carrier::next_tcp(sent, *from, payload.len())
        };
        let note = PacketComment {
            replaced: *replaced,
            trigger: packet.note.as_ref().and_then(|it| it.trigger.clone()),
            ..PacketComment::new(client.info.id, *from, &report.verdict, *stage)
                .with_margins(margins)
        };
        let contents = ContentsComment {
            name: report.name.as_deref(),
            decoded: report.decoded.as_deref(),
            error: report.error.as_ref(),
            ..ContentsComment::default()
        };
        let entry = Entry {
            time: packet.time,
            source: packet.source,
            destination: packet.destination,
            carrier,
            payload: &payload,
            note: Some(&note),
            introduction: introduction.as_deref(),
        };
        Encoder(out).decoded_packet(&entry, &contents);
    }

    /// Returns the payload with its framing, and where that is.
    fn framed(&self, packet: &CapturedPacket) -> (Vec<u8>, Margins) {
        let mut payload = Vec::new();
        if packet.note.is_none()
            && packet.transport == Transport::Tcp
            && let Ok(margins) =
                framing::encode_with_margins(self.framing, packet.data, &mut payload)
        {
            return (payload, margins);
        }
        let [head, tail] = packet.framing.map(|part| part.len() as u8);
        let offset = packet.note.as_ref().map_or(0, |note| note.offset as u8);
        (packet.framed(), Margins { offset, head, tail })
    }

    fn introduce(&self, FlowClient { info, upstream, opened, .. }: &FlowClient) -> SessionComment {
        SessionComment::of(info, *upstream == Transport::Ws, opened.as_nanos() as u64, &self.redact)
    }
}
