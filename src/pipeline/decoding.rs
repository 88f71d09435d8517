//! The pipeline's decoding stage, and the link figures that come from the kernel.

use std::net::SocketAddr;

use super::Pipeline;
use crate::decode::Reading;
use crate::model::{
    DecodeError, Direction, Fallback, Moment, Packet, PathStats, Reason, SHORT_TEXT, Tags, Verdict,
    safe_text,
};

const FILTERED: &str = "it is dropped because a script filters messages and cannot check it; \
    give the route a decoder that reads it, or `malformed: pass` to forward it unchecked";

const UNCHECKED: &str = "it is dropped because a script filters messages and might miss one; \
    `malformed: pass` forwards it unchecked";

impl Pipeline {
    pub(super) fn decode(
        &mut self,
        from: Direction,
        packet: &Packet,
        reading: &mut Reading,
        now: Moment,
    ) -> Verdict {
        let flow = self.flow_of(packet);
        let Some(decoder) = &mut self.decoder else { return Verdict::Pass };
        let mut links = self.info.links.borrow_mut();
        let is_reversed =
            |decoders: &_| self.room.as_ref().is_some_and(|it| it.is_hosting(packet, decoders));
        *reading = decoder.decode(from, packet, flow, is_reversed, &mut links[from as usize], now);
        drop(links);
        // One query could make `auto` choose a decoder to which the real game is all opaque.
        let is_unconfirmed = from == Direction::FromClient && decoder.is_unconfirmed();
        let known = reading.decoded.as_ref().filter(|(protocol, decoded)| {
            !is_unconfirmed || decoded.kind != "opaque" || protocol.recognises(from, &packet.data)
        });
        let Some((protocol, decoded)) = known else {
            if !self.filters_messages(from) {
                return Verdict::Pass;
            }
            let error = DecodeError::new("packet", 0, "no decoder knows it");
            return self.handle_malformed(from, "auto", false, &error, now);
        };
        if let Some(error) = &decoded.error {
            let is_strict = protocol.is_strict();
            return self.handle_malformed(from, &decoded.protocol, is_strict, error, now);
        }
        // A server is trusted not to hide messages, and its downloads may be of any size.
        if let Some(why) = decoded.signals.unchecked
            && from == Direction::FromClient
            && self.rules.malformed != Some(Fallback::Pass)
            && self.filters_messages(from)
        {
            // Even under `malformed: close`: loss can bring an honest client here, and it resends.
            let (error, metrics) = (DecodeError::new("packet", 0, why), &self.rules.metrics);
            metrics.malformed(&self.info, from, &decoded.protocol, &error, Some(UNCHECKED), now);
            return Verdict::Drop(Reason::Malformed);
        }
        if decoded.signals.verified {
            self.permit.verify();
        }
        if let Some(name) = &decoded.signals.player {
            self.tag(Tags::NAME, &safe_text(name.as_bytes(), SHORT_TEXT), now);
        }
        Verdict::Pass
    }

    /// What tells a session's flows apart, where it has several servers.
    pub(super) fn flow_of(&self, packet: &Packet) -> Option<SocketAddr> {
        packet.server.filter(|_| self.target.is_many())
    }

    fn filters_messages(&self, from: Direction) -> bool {
        self.scripts.as_ref().is_some_and(|scripts| scripts.filters_messages(from))
    }

    /// The receiver may act on a packet that the decoder cannot read. So where a script filters
    /// messages, such a packet passes only if the route says so.
    fn handle_malformed(
        &self,
        from: Direction,
        protocol: &str,
        is_strict: bool,
        error: &DecodeError,
        now: Moment,
    ) -> Verdict {
        let (fallback, help) = match self.rules.malformed {
            Some(fallback) => (fallback, None),
            None if is_strict || error.wrong_direction => (Fallback::Drop, None),
            None if self.filters_messages(from) => (Fallback::Drop, Some(FILTERED)),
            None => (Fallback::Pass, None),
        };
        let reason = if error.wrong_direction { Reason::WrongDirection } else { Reason::Malformed };
        let verdict = match fallback {
            Fallback::Pass if !error.wrong_direction => return Verdict::Pass,
            Fallback::Pass | Fallback::Drop => Verdict::Drop(reason),
            Fallback::Close => Verdict::Close(reason),
        };
        let error = self.rules.redact.error(error);
        self.rules.metrics.malformed(&self.info, from, protocol, &error, help, now);
        verdict
    }

    /// Samples the link to one side, about once a second. `kernel` is for TCP and QUIC.
    pub fn sample_link(&mut self, from: Direction, kernel: Option<PathStats>) {
        let quality = &mut self.info.links.borrow_mut()[from as usize];
        let series = &self.rules.metrics.links[from as usize];
        if let Some(figures) = kernel {
            series.lost.inc_by(quality.note_path(figures).into());
        }
        quality.rtt().inspect(|rtt| series.rtt.observe(rtt.as_secs_f64()));
    }
}
