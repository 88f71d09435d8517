//! What one call into Lua may spend. A step is one Lua instruction, or about as much work in C.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

pub const STEPS_PER_CALL: u64 = 250_000;
/// The budget of a script's top level, which may build large tables.
pub const STEPS_TO_LOAD: u64 = 25_000_000;
/// The most bytes that one Lua state may use.
pub const MEMORY: usize = 128 << 20;
/// How many bytes can be copied or scanned for a step.
pub const BYTES_PER_STEP: usize = 16;
/// What it costs to cross from Lua into Rust and back.
pub const STEPS_PER_CROSSING: usize = 10;
/// How many instructions run between two calls of [`StepBudget::tick`].
pub const TICK: u16 = 100;

/// Operators cannot be charged by size: `..` on huge strings is one instruction. So a call also
/// ends at this much CPU time for each step that it was given, many times what a step should take.
const NANOS_PER_STEP: u64 = 200;

thread_local! {
    static SPENT: Cell<u64> = const { Cell::new(0) };
}

/// How many steps all scripts and Lua decoders have spent on this thread.
pub fn steps_spent() -> u64 {
    SPENT.get()
}

#[derive(Clone, Default)]
pub struct StepBudget {
    given: Cell<u64>,
    left: Cell<u64>,
    stopwatch: Cell<Stopwatch>,
    exhausted: Cell<Option<BudgetError>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BudgetError {
    #[error("over the budget of {0} steps; look for an endless loop or a slow pattern")]
    Steps(u64),
    #[error("over the budget of {0:?} of CPU time; look for work on huge values")]
    Time(Duration),
    #[error(
        "over the {} MiB of memory that a route's scripts may use; look for a table or string that \
         keeps growing",
        MEMORY >> 20
    )]
    Memory,
}

/// Times a call. It starts with no clock, then reads a cheap one, and only then the CPU clock, so
/// that short calls pay for neither. Only CPU time ends a call, because a busy machine is not the
/// script's fault.
#[derive(Clone, Copy, Default)]
enum Stopwatch {
    #[default]
    Unticked,
    Ticked,
    Wall(Instant),
    Cpu(Instant, Duration),
}

impl StepBudget {
    pub fn refill(&self, steps: u64) {
        self.given.set(steps);
        self.left.set(steps);
        self.stopwatch.set(Stopwatch::Unticked);
        self.exhausted.set(None);
    }

    /// Runs `work` and then restores the budget, even if `work` has refilled it.
    pub fn without_charge<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = self.clone();
        let outcome = work();
        self.given.swap(&before.given);
        self.left.swap(&before.left);
        self.stopwatch.swap(&before.stopwatch);
        self.exhausted.swap(&before.exhausted);
        outcome
    }

    pub fn left(&self) -> u64 {
        self.left.get()
    }

    /// Why the budget has run out, if it has. Every charge then fails until the next refill.
    pub fn exhausted(&self) -> Option<BudgetError> {
        self.exhausted.get()
    }

    /// Whether the call ran out of steps or time. Running out of memory is not one call's fault.
    pub fn has_run_long(&self) -> bool {
        matches!(self.exhausted(), Some(BudgetError::Steps(_) | BudgetError::Time(_)))
    }

    pub fn exhaust(&self, cause: BudgetError) -> mlua::Error {
        let first = self.exhausted.get().unwrap_or(cause);
        self.exhausted.set(Some(first));
        let left = self.left.replace(0);
        SPENT.set(SPENT.get() + if first == BudgetError::Memory { 0 } else { left });
        mlua::Error::external(first)
    }

    pub fn charge(&self, steps: usize) -> mlua::Result<()> {
        match self.left.get().saturating_sub(steps as u64) {
            0 => return Err(self.exhaust(BudgetError::Steps(self.given.get()))),
            left => self.left.set(left),
        }
        SPENT.set(SPENT.get() + steps as u64);
        Ok(())
    }

    pub fn charge_bytes(&self, bytes: usize) -> mlua::Result<()> {
        self.charge(bytes / BYTES_PER_STEP)
    }

    /// For hashing and encoding, which are slower than copying and have whole blocks to finish.
    pub fn charge_slow_bytes(&self, bytes: usize) -> mlua::Result<()> {
        self.charge(32 + bytes / (BYTES_PER_STEP / 4))
    }

    /// Charges for a call from Lua into a Rust function that handles this many bytes.
    pub fn charge_crossing(&self, bytes: usize) -> mlua::Result<()> {
        self.charge(STEPS_PER_CROSSING + bytes / BYTES_PER_STEP)
    }

    pub fn tick(&self) -> mlua::Result<()> {
        self.charge(TICK.into())?;
        let allowed = Duration::from_nanos(self.given.get() * NANOS_PER_STEP);
        self.stopwatch.set(match self.stopwatch.get() {
            Stopwatch::Unticked => Stopwatch::Ticked,
            Stopwatch::Ticked => Stopwatch::Wall(Instant::now()),
            Stopwatch::Wall(start) if start.elapsed() > allowed / 16 => {
                Stopwatch::Cpu(start, cpu_time())
            }
            Stopwatch::Cpu(start, used)
                if start.elapsed() > allowed && cpu_time().saturating_sub(used) > allowed =>
            {
                return Err(self.exhaust(BudgetError::Time(allowed)));
            }
            running => running,
        });
        Ok(())
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
