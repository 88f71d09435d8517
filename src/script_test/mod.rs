//! Runs script tests. `docs/reference/script-tests.md` is what they are promised.
//!
//! A test file calls `api`, which turns its `settings` into routes and drives them in a `world`:
//! the live pipeline, with a made-up clock and no sockets.

mod api;
mod compare;
mod junit;
mod log;
mod packets;
mod settings;
mod world;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use mlua::{Error, Function, Value};

use crate::config::{Files, Script};
use crate::metrics::Metrics;
use crate::script::arguments::{string, wrong_type};
use crate::script::{Standalone, escape};
pub use junit::junit;
use log::Log;
use world::World;

/// For a file's top level, and again for each test.
const STEPS: u64 = 50_000_000;
const MAX_FILE: usize = 1 << 20;
const MAX_TESTS: usize = 10_000;
/// What a failure outside any test is listed as.
const WHOLE_FILE: &str = "(the file)";

/// How one test went.
pub struct Report {
    pub file: PathBuf,
    pub name: String,
    pub took: Duration,
    pub failure: Option<String>,
    /// The last lines that were logged.
    pub log: Vec<String>,
}

/// Each test by its name, with its place in the file.
type Tests = HashMap<String, (usize, Function)>;

/// A test file, with its top level run.
struct Suite {
    tests: Tests,
    state: Standalone,
}

/// Reports on each of a file's tests as it ends or, if there is none to run, on the file.
pub fn run(path: &Path, mut report: impl FnMut(Report)) {
    let mut listed = None;
    let loading = observe(path, WHOLE_FILE, |_| {
        let file = read(path)?;
        let names = Suite::load(&file)?.names();
        if names.is_empty() {
            let example = "test(\"name\", function(t) ... end)";
            return Err(format!("{}: there are no tests; add `{example}`", file.name));
        }
        listed = Some((file, names));
        Ok(())
    });
    let Some((file, names)) = listed else { return report(loading) };
    for name in names {
        report(observe(path, &name, |log| Suite::load(&file)?.run(&name, path, log)));
    }
}

fn observe(file: &Path, name: &str, work: impl FnOnce(&Log) -> Result<(), String>) -> Report {
    let (start, log) = (Instant::now(), Log::default());
    let failure = log.capture(|| work(&log)).err();
    Report {
        file: file.into(),
        name: name.into(),
        took: start.elapsed(),
        failure,
        log: log.lines(),
    }
}

fn read(path: &Path) -> Result<Script, String> {
    let name = path.display().to_string();
    let source = Files::default().read(path, MAX_FILE);
    let source = source.map_err(|error| match error.kind() {
        ErrorKind::FileTooLarge => format!("{name}: the file is over {} MiB", MAX_FILE >> 20),
        _ => format!("{name}: cannot read the file: {error}"),
    })?;
    Ok(Script { folder: path.parent().map(Into::into), ..Script::built_in(&name, &source) })
}

impl Suite {
    fn load(file: &Script) -> Result<Self, String> {
        let state =
            Standalone::new(file, &Metrics::default().route("")).expect("the host's own Lua loads");
        let declared = Rc::new(RefCell::new(Some(Tests::new())));
        let tests = declared.clone();
        let test = move |_: &_, (name, body)| declare(tests.borrow_mut().as_mut(), &name, body);
        (state.lua().create_function(test).and_then(|test| state.globals.set("test", test)))
            .expect("a new state has room");
        let loaded = state.load(STEPS);
        let tests = declared.take().unwrap_or_default();
        loaded.map(|()| Self { tests, state })
    }

    fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.tests.keys().cloned().collect();
        names.sort_by_key(|name| self.tests[name].0);
        names
    }

    /// Goes by name, because tests declared in a loop over `pairs` come in a new order each time.
    fn run(&self, name: &str, path: &Path, log: &Log) -> Result<(), String> {
        let gone = || format!("{}: this test was gone when the file ran again", path.display());
        let (_, body) = self.tests.get(name).ok_or_else(gone)?;
        let world = Rc::new(RefCell::new(World::new(self.state.budget().clone())));
        let bench = api::Bench { world: world.clone(), log: log.clone(), file: path.into() };
        self.state.call(body, bench, STEPS)?;
        world.borrow_mut().shut_down();
        // It may be from `on_close` just now, or the test may have caught it.
        log.check_scripts()
    }
}

/// `tests` is gone once the top level has run.
fn declare(tests: Option<&mut Tests>, name: &Value, body: Value) -> mlua::Result<()> {
    let tests = tests.ok_or_else(|| Error::runtime("a test cannot be inside another"))?;
    let name = escape(&string("a test's name", name)?);
    let Value::Function(body) = body else { return Err(wrong_type("a test", "a function", &body)) };
    if tests.contains_key(&name) {
        return Err(Error::runtime(format!("there is already a test named `{name}`")));
    }
    if tests.len() == MAX_TESTS {
        return Err(Error::runtime(format!("a file may have {MAX_TESTS} tests")));
    }
    tests.insert(name, (tests.len(), body));
    Ok(())
}
