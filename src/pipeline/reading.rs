//! The decoding stage, and what the session learns from it and from the kernel.

use super::{Pipeline, Target};
use crate::config::Fallback;
use crate::decode::Reading;
use crate::model::{
    Direction, Moment, Packet, PathFigures, Reason, SHORT_TEXT, Verdict, safe_text,
};

impl Pipeline {
    pub(super) fn read(
        &mut self,
        from: Direction,
        packet: &Packet,
        reading: &mut Reading,
        now: Moment,
    ) -> Verdict {
        let Some(observer) = &mut self.observer else { return Verdict::Pass };
        let flow = packet.server.filter(|_| matches!(self.target, Target::Many));
        *reading = observer.observe(
            from,
            packet,
            flow,
            &mut self.info.links.borrow_mut()[from as usize],
            now,
        );
        let Some((protocol, decoded)) = &reading.decoded else { return Verdict::Pass };

        let Some(error) = &decoded.error else {
            if decoded.signals.verified {
                self.seat.verify();
            }
            if let Some(name) = &decoded.signals.player {
                self.tag("name".into(), safe_text(name.as_bytes(), SHORT_TEXT));
            }
            return Verdict::Pass;
        };
        let reason = if error.wrong_direction { Reason::WrongDirection } else { Reason::Malformed };
        let usual = if protocol.is_strict() { Fallback::Drop } else { Fallback::Pass };
        let verdict = match self.rules.malformed.unwrap_or(usual) {
            Fallback::Pass if !error.wrong_direction => return Verdict::Pass,
            Fallback::Pass | Fallback::Drop => Verdict::Drop(reason),
            Fallback::Close => Verdict::Close(reason),
        };
        let error = self.rules.redact.error(error);
        self.rules.metrics.malformed(&self.info, from, &decoded.protocol, &error, now);
        verdict
    }

    /// Takes stock of the path to one sender, about once a second. `kernel` is for a TCP leg.
    pub fn sample_link(&mut self, from: Direction, kernel: Option<PathFigures>, now: Moment) {
        let quality = &mut self.info.links.borrow_mut()[from as usize];
        let series = &self.rules.metrics.links[from as usize];
        if let Some(mut figures) = kernel {
            figures.rtt += self.added_delay(from, now);
            let before = quality.kernel.replace(figures).map_or(0, |it| it.segments_resent);
            series.lost.inc_by(figures.segments_resent.saturating_sub(before).into());
        }
        quality.rtt().inspect(|rtt| series.rtt.observe(rtt.as_secs_f64()));
    }
}
