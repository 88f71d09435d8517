//! What data packets of all generations have in common: a header, and then acks and bunches.

use tollbridge_model::{Decoded, Direction};

use super::bunch::{Bunch, CONTROL_CHANNEL, DuplicateFilter};
use super::wire::newest;
use crate::reader::{Reader, Result};

const MAX_BUNCHES: usize = 256;

/// How one game writes its headers.
pub trait HeaderLayout: Copy + PartialEq {
    /// The settings that give this layout to one side's packets.
    fn settings(self, from: Direction) -> Vec<(&'static str, u64)>;

    /// Reads up to the first record. Returns the packet's id, and the number at which ids wrap.
    fn header(self, from: Direction, reader: &mut Reader, out: &mut Decoded) -> Result<(u64, u64)>;

    /// Reads the next record if it is an ack.
    fn ack(self, from: Direction, reader: &mut Reader) -> Result<Option<u64>>;

    fn bunch<'a>(self, from: Direction, reader: &mut Reader<'a>) -> Result<Bunch<'a>>;

    /// Returns whether the records end exactly where the packet does, and the bunches of the control
    /// channel up to the first error.
    fn probe<'a>(self, from: Direction, packet: &Reader<'a>) -> (bool, Vec<Bunch<'a>>) {
        let (mut reader, mut bunches, mut control) = (packet.clone(), 0, Vec::new());
        let mut read = || -> Result<bool> {
            self.header(from, &mut reader, &mut Decoded::default())?;
            while !reader.is_empty() && bunches < MAX_BUNCHES {
                if self.ack(from, &mut reader)?.is_none() {
                    let bunch = self.bunch(from, &mut reader)?;
                    control.extend((bunch.channel == CONTROL_CHANNEL).then_some(bunch));
                    bunches += 1;
                }
            }
            Ok(reader.is_empty())
        };
        (read() == Ok(true), control)
    }

    /// Reads a packet into `out`. Calls `unpack` with each bunch that is not a retransmission.
    fn read(
        self,
        from: Direction,
        packet: &Reader,
        repeats: &mut DuplicateFilter,
        out: &mut Decoded,
        mut unpack: impl FnMut(&mut Bunch, &mut Decoded) -> Result<()>,
    ) -> Result<()> {
        let (mut reader, mut bunches) = (packet.clone(), Vec::new());
        let (id, modulus) = self.header(from, &mut reader, out)?;
        out.count(id, modulus);
        let mut read_records = || {
            while !reader.is_empty() {
                if let Some(ack) = self.ack(from, &mut reader)? {
                    out.acks.push(ack);
                    continue;
                }
                let mut bunch = self.bunch(from, &mut reader)?;
                bunch.body.check_limit("bunches", bunches.len(), MAX_BUNCHES)?;
                let result =
                    if repeats.check(&mut bunch) { Ok(()) } else { unpack(&mut bunch, out) };
                bunches.push(bunch.fields.with("data", bunch.data).into());
                result?;
            }
            Ok(())
        };
        let result = read_records();
        out.signals.ack = newest(&out.acks, modulus);
        out.extra.put("bunches", bunches);
        result
    }
}
