//! What a session shows of its packets: to its capture, and to whoever inspects it.

use super::Session;
use crate::decode::Reading;
use crate::model::{Direction, Moment, Packet, PacketEvent, Reason, Stage, Verdict};
use crate::pipeline::strip_prefix;

impl Session {
    /// Whether anyone wants to see packets. If not, none is cloned for them.
    pub(super) fn is_watched(&self) -> bool {
        self.route.tray.is_some() || self.entry.is_watched()
    }

    fn witness(&mut self, sighting: &PacketEvent) {
        self.record(sighting);
        self.entry.witness(sighting, &self.route.plan.rules.redact);
    }

    /// Writes out what a triggered capture has kept, if a script has asked for that.
    pub(super) fn follow_trigger(&mut self, now: Moment) {
        if let Some(reason) = self.pipeline.take_trigger() {
            self.trigger_capture(reason, now);
        }
    }

    /// Every packet that reaches the pipeline.
    pub(super) fn note_arrival(&mut self, from: Direction, size: usize) {
        self.entry.note_arrival(from, size);
    }

    /// Every packet that is not forwarded.
    pub(super) fn note_drop(&mut self, from: Direction, reason: &Reason) {
        self.entry.note_drop(from, reason);
    }

    pub(super) fn show_judged(
        &mut self,
        from: Direction,
        mut arrived: Packet,
        judged: &Packet,
        verdict: &Verdict,
        reading: &Reading,
        now: Moment,
    ) {
        let prefix = self.shape().prefix;
        let is_port_message = *verdict == Verdict::Drop(Reason::PortMessage);
        if prefix > 0 && from == Direction::FromClient && !is_port_message {
            let _ = strip_prefix(&mut arrived);
        }
        let sent = judged.data.get(if from == Direction::FromServer { prefix } else { 0 }..);
        let replaced = *verdict == Verdict::Pass && sent != Some(&arrived.data);
        // The reading has followed the scripts' changes, and would not fit these bytes.
        let decoded = reading.decoded.as_ref().filter(|_| !replaced);
        self.witness(&PacketEvent {
            from,
            data: &arrived.data,
            server: self.pipeline.server().or(arrived.server),
            stage: Stage::Pipeline,
            verdict,
            replaced,
            decoded: decoded.map(|(_, decoded)| &**decoded),
            now,
        });
    }

    pub(super) fn show(
        &mut self,
        from: Direction,
        packet: &Packet,
        stage: Stage,
        verdict: &Verdict,
        now: Moment,
    ) {
        if !self.is_watched() {
            return;
        }
        // A prefix comes off a client's packet as it is judged, and goes onto a server's as it passes.
        let has_prefix = match (from, stage) {
            (Direction::FromClient, _) => stage == Stage::Link,
            (Direction::FromServer, Stage::Script) => *verdict == Verdict::Pass,
            (Direction::FromServer, _) => stage == Stage::Queue,
        };
        let mut bare = packet.clone();
        if has_prefix && self.shape().prefix > 0 {
            let _ = strip_prefix(&mut bare);
        }
        let (data, server) = (&bare.data, self.pipeline.server().or(bare.server));
        let (replaced, decoded) = (false, None);
        self.witness(&PacketEvent { from, data, server, stage, verdict, replaced, decoded, now });
    }
}
