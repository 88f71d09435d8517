//! Takes a decoded packet through each script's `on_packet` and `on_message`.

use std::cell::RefMut;
use std::mem::take;
use std::ops::ControlFlow::{self, Break, Continue};

use bstr::BStr;

use super::decoded_packet::{DecodedPacket, PendingEdits};
use super::loaded::{Dispatch, Hook, LoadedScript};
use super::{Effects, ScriptSession};
use crate::decode::Reading;
use crate::model::{Direction, Moment, Name, Packet, Reason, Verdict};

pub struct DecodedPacketHooks<'a> {
    pub session: &'a ScriptSession,
    pub from: Direction,
    pub packet: &'a mut Packet,
    pub now: Moment,
    pub effects: &'a mut Option<Effects>,
}

impl DecodedPacketHooks<'_> {
    /// Runs the scripts, and updates `reading` with their changes to the packet.
    pub fn run(mut self, reading: &mut Reading) -> Verdict {
        let (scripts, from) = (&*self.session.scripts, self.from);
        let Reading { duplicate, late, is_reversed, .. } = *reading;
        let role = if is_reversed { from.reverse() } else { from };
        scripts.call.server.set(self.packet.server);
        scripts.call.contents.replace(reading.decoded.take().map(|(protocol, decoded)| {
            let ((index, edits, table), data) = (Default::default(), self.packet.data.clone());
            DecodedPacket {
                from,
                role,
                protocol,
                decoded,
                data,
                duplicate,
                late,
                index,
                edits,
                table,
            }
        }));
        let mut chain = scripts.chain.iter().filter(|it| it.from != Some(from.reverse()));
        let outcome = chain.try_for_each(|script| self.enter(script));
        reading.decoded = scripts.call.contents.take().map(|it| (it.protocol, it.decoded));
        outcome.break_value().unwrap_or(Verdict::Pass)
    }

    /// Makes all of one script's calls for this packet. They share one budget.
    fn enter(&mut self, script: &LoadedScript) -> ControlFlow<Verdict> {
        let (scripts, key) = (&*self.session.scripts, self.session.key);
        let sender = &scripts.senders[self.from as usize];
        scripts.sandbox.budget.refill(self.session.steps(self.now));
        self.contents().table = None;

        if let Some(hook) = &script.on_packet
            && (script.messages.is_none() || self.next_message(script, 0).is_some())
        {
            let data = self.packet.data.clone();
            self.call(script, hook, (key, self.from, &data[..]))?;
        }

        let Some(hook) = &script.on_message else { return Continue(()) };
        let mut next = 0;
        // Whether the script's `packet` has the right bytes already.
        let mut shown = false;
        while self.contents().decoded.error.is_none()
            && let Some((index, name)) = self.next_message(script, next)
        {
            self.contents().index = index;
            let data = (!shown).then(|| self.packet.data.clone());
            let arguments = (key, &*name, sender, data.as_deref().map(BStr::new));
            let later = self.contents().decoded.messages.len() - index - 1;
            let edits = self.call(script, hook, arguments)?;
            shown = edits.is_some();
            next = match edits {
                Some(PendingEdits { is_refusal: true, hides_messages: true, .. }) if later > 0 => {
                    return Break(Verdict::Drop(Reason::Malformed));
                }
                Some(PendingEdits { is_refusal: true, .. }) => {
                    self.contents().decoded.messages.len().saturating_sub(later)
                }
                Some(PendingEdits { replaced: true, .. }) => break,
                Some(PendingEdits { dropped: Some((_, first)), .. }) => first,
                _ => index + 1,
            };
        }
        Continue(())
    }

    /// The first message from `start` on that passes the script's `messages` setting.
    fn next_message(&self, script: &LoadedScript, start: usize) -> Option<(usize, Name)> {
        let contents = self.contents();
        let names = contents.decoded.messages.iter().map(|it| &it.name).enumerate();
        let (index, name) = names.skip(start).find(|(_, name)| script.wants(name))?;
        Some((index, name.clone()))
    }

    /// Calls a hook. Returns its edits to the packet, or `None` if it failed.
    fn call<A>(
        &mut self,
        script: &LoadedScript,
        hook: &Hook<impl Dispatch<A>>,
        arguments: A,
    ) -> ControlFlow<Verdict, Option<PendingEdits>> {
        let session = self.session;
        let outcome = session.run(script, hook, arguments, session.scripts.on_error, self.now);
        let Some(mut actions) = outcome else { return Continue(Some(PendingEdits::default())) };
        let failed = actions.failed;
        if let Some(data) = actions.replacement.take() {
            self.contents().commit(&data);
            self.packet.data = data;
        }
        let edits = take(&mut self.contents().edits);
        if failed {
            self.contents().table = None;
        }
        match actions.merge_into(self.effects.get_or_insert_default()) {
            Verdict::Pass => Continue((!failed).then_some(edits)),
            verdict => Break(verdict),
        }
    }

    fn contents(&self) -> RefMut<'_, DecodedPacket> {
        self.session.scripts.call.contents()
    }
}
