//! A Lua state that has no access to the system, and whose work is charged to a [`StepBudget`].

use std::cell::RefCell;
use std::rc::Rc;

use mlua::state::{GcIncParams, GcMode};
use mlua::{Error, Function, IntoLuaMulti, Lua, LuaOptions, Result, StdLib, Table, Value};

use super::budget::{self, BudgetError, StepBudget, TICK};
use super::error::{self, HOST_CHUNK, LuaError, SourceFiles};
use super::{garbage, pattern};
use crate::sys::lua::count_instructions;

/// With these, a step of the collector handles about 800 objects, and comes once for each KiB that is
/// allocated. With Lua's defaults, a few packets pay for a whole cycle and are milliseconds late.
const COLLECTOR_STEP_LOG2: i32 = 10;
const COLLECTOR_SPEED: i32 = 12;

pub struct Sandbox {
    pub lua: Lua,
    pub budget: Rc<StepBudget>,
    /// The globals that every script gets a copy of.
    pub library: Table,
    /// Each script's globals and hooks, from which all of its data is reachable.
    pub roots: RefCell<Vec<Table>>,
    /// The first failure of the call in progress.
    failure: Rc<RefCell<Option<LuaError>>>,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let libraries =
            StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::UTF8 | StdLib::COROUTINE;
        let lua = Lua::new_with(libraries, LuaOptions::new())?;
        let pace =
            GcIncParams::default().step_size(COLLECTOR_STEP_LOG2).step_multiplier(COLLECTOR_SPEED);
        lua.gc_set_mode(GcMode::Incremental(pace));
        let budget = Rc::<StepBudget>::default();

        let host = pattern::functions(&lua, &budget)?;
        host.set("bytes_per_step", budget::BYTES_PER_STEP)?;
        host.set("charge", charge(&lua, budget.clone())?)?;
        host.set("caught", caught(&lua, budget.clone())?)?;
        let chunk = |source| lua.load(source).set_name(HOST_CHUNK);
        let library: Table = chunk(include_str!("sandbox.lua")).call(&host)?;
        chunk(include_str!("charged.lua")).call::<()>((&host, &library))?;

        let ticking = budget.clone();
        count_instructions::<TICK>(&lua, lua.create_function(move |_, ()| ticking.tick())?)?;
        lua.set_memory_limit(budget::MEMORY)?;
        Ok(Self { lua, budget, library, roots: RefCell::default(), failure: Rc::default() })
    }

    /// Calls a function of the host's, which passes what a script throws to [`Self::record_error`].
    pub fn run(
        &self,
        function: &Function,
        arguments: impl IntoLuaMulti,
        steps: u64,
    ) -> std::result::Result<(), LuaError> {
        self.budget.refill(steps);
        self.outcome(function.call(arguments))
    }

    /// The outcome of a call into Lua. A call may have failed even though its `result` is `Ok`.
    pub fn outcome(&self, result: Result<()>) -> std::result::Result<(), LuaError> {
        if result.is_ok() && self.failure.borrow().is_none() && self.budget.exhausted().is_none() {
            return Ok(());
        }
        Err(self.take_failure(result.err()))
    }

    #[cold]
    fn take_failure(&self, error: Option<Error>) -> LuaError {
        let recorded = self.failure.take();
        let thrown = error.map_or(Value::Nil, |error| Value::Error(error.into()));
        note_memory(&self.budget, &thrown);
        let Some(exhausted) = self.budget.exhausted() else {
            return recorded
                .unwrap_or_else(|| LuaError::thrown(&thrown, &SourceFiles::default(), None));
        };
        if exhausted == BudgetError::Memory {
            // Lua's string buffers give up without collecting first, so the next call would find
            // this one's garbage in its way. Scripts have no `__gc`, so this cannot fail.
            self.lua.gc_collect().ok();
        }
        LuaError::new(recorded.and_then(|failure| failure.place), exhausted)
    }

    /// Makes one script's error handler, which records the error and its line, and so fails the
    /// call.
    pub fn record_error(&self, sources: Rc<SourceFiles>) -> Result<Function> {
        let (budget, first) = (self.budget.clone(), self.failure.clone());
        self.lua.create_function(move |lua, thrown: Value| {
            note_memory(&budget, &thrown);
            let failure = LuaError::thrown(&thrown, &sources, sources.running(lua));
            first.borrow_mut().get_or_insert(failure);
            Ok(())
        })
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        garbage::discard(&mut self.lua, self.roots.get_mut());
    }
}

fn note_memory(budget: &StepBudget, thrown: &Value) {
    if error::is_out_of_memory(thrown) {
        budget.exhaust(BudgetError::Memory);
    }
}

/// Takes a float, so that a size made by multiplying cannot wrap around.
fn charge(lua: &Lua, budget: Rc<StepBudget>) -> Result<Function> {
    lua.create_function(move |_, steps: f64| budget.charge(steps as usize))
}

/// Filters the errors that `pcall` catches. An exhausted budget is thrown again, and an error from
/// Rust becomes a string.
fn caught(lua: &Lua, budget: Rc<StepBudget>) -> Result<Function> {
    lua.create_function(move |lua, thrown: Value| {
        note_memory(&budget, &thrown);
        budget.charge_crossing(0)?;
        match thrown {
            Value::Error(error) => lua.create_string(error::message(&error)).map(Value::String),
            other => Ok(other),
        }
    })
}
