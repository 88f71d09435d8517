//! Takes a decoded packet through each script's `on_packet` and `on_message`.

use std::cell::RefMut;
use std::mem::take;
use std::ops::ControlFlow::{self, Break, Continue};

use bstr::BStr;

use super::contents::{Contents, Draft};
use super::program::{Dispatch, Hook, Program};
use super::{Effects, ScriptSession};
use crate::decode::Reading;
use crate::model::{Direction, Moment, Name, Packet, Verdict};

pub struct Visit<'a> {
    pub session: &'a ScriptSession,
    pub from: Direction,
    pub packet: &'a mut Packet,
    pub now: Moment,
    pub effects: &'a mut Option<Effects>,
}

impl Visit<'_> {
    /// Runs the scripts, and updates `reading` with their changes to the packet.
    pub fn run(mut self, reading: &mut Reading) -> Verdict {
        let (scripts, from) = (&*self.session.scripts, self.from);
        let Reading { duplicate, late, .. } = *reading;
        scripts.call.server.set(self.packet.server);
        scripts.call.contents.replace(reading.decoded.take().map(|(protocol, decoded)| {
            let (index, draft, table) = Default::default();
            Contents { from, protocol, decoded, duplicate, late, index, draft, table }
        }));
        let mut programs = scripts.programs.iter().filter(|it| it.from != Some(from.reverse()));
        let outcome = programs.try_for_each(|program| self.enter(program));
        reading.decoded = scripts.call.contents.take().map(|it| (it.protocol, it.decoded));
        outcome.break_value().unwrap_or(Verdict::Pass)
    }

    /// Makes all of one script's calls for this packet. They share one budget.
    fn enter(&mut self, program: &Program) -> ControlFlow<Verdict> {
        let (scripts, key) = (&*self.session.scripts, self.session.key);
        let sender = &scripts.senders[self.from as usize];
        scripts.sandbox.budget.refill(self.session.steps(self.now));
        self.contents().table = None;

        // Whether the script's `packet` has the right bytes already.
        let mut shown = false;
        if let Some(hook) = &program.on_packet
            && (program.messages.is_none() || self.next_message(program, 0).is_some())
        {
            let data = self.packet.data.clone();
            shown = self.call(program, hook, (key, self.from, &data[..]))?.is_some();
        }

        let Some(hook) = &program.on_message else { return Continue(()) };
        let mut next = 0;
        while self.contents().decoded.error.is_none()
            && let Some((index, name)) = self.next_message(program, next)
        {
            self.contents().index = index;
            let data = (!shown).then(|| self.packet.data.clone());
            let arguments = (key, &*name, sender, data.as_deref().map(BStr::new));
            let draft = self.call(program, hook, arguments)?;
            shown = draft.is_some();
            next = match draft {
                Some(Draft { replaced: true, .. }) => break,
                Some(Draft { dropped: Some(_), .. }) => index,
                _ => index + 1,
            };
        }
        Continue(())
    }

    /// The first message from `start` on that passes the script's `messages` setting.
    fn next_message(&self, program: &Program, start: usize) -> Option<(usize, Name)> {
        let contents = self.contents();
        let names = contents.decoded.messages.iter().map(|it| &it.name).enumerate();
        let (index, name) = names.skip(start).find(|(_, name)| program.wants(name))?;
        Some((index, name.clone()))
    }

    /// Calls a hook. Returns its edits to the packet, or `None` if it failed.
    fn call<A>(
        &mut self,
        program: &Program,
        hook: &Hook<impl Dispatch<A>>,
        arguments: A,
    ) -> ControlFlow<Verdict, Option<Draft>> {
        let session = self.session;
        let outcome =
            session.run_on_budget(program, hook, arguments, session.scripts.on_error, self.now);
        let Some(mut actions) = outcome else { return Continue(Some(Draft::default())) };
        let failed = actions.failed;
        if let Some(data) = actions.replacement.take() {
            self.contents().commit(&data);
            self.packet.data = data;
        }
        let draft = take(&mut self.contents().draft);
        if failed {
            self.contents().table = None;
        }
        match actions.settle(self.effects.get_or_insert_default()) {
            Verdict::Pass => Continue((!failed).then_some(draft)),
            verdict => Break(verdict),
        }
    }

    fn contents(&self) -> RefMut<'_, Contents> {
        self.session.scripts.call.contents()
    }
}
