//! Runs script tests, as `docs/reference/script-tests.md` describes them.
//!
//! A test file calls `api`, which turns its `settings` into routes and drives them in a
//! `simulation`: the live pipeline, with a simulated clock and no sockets.

mod api;
mod compare;
mod http;
mod junit;
mod log;
mod packets;
mod settings;
mod simulation;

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
use log::TestLog;
use simulation::Simulation;

/// The step budget for a file's top level, and again for each test.
const STEPS: u64 = 50_000_000;
const MAX_FILE: usize = 1 << 20;
const MAX_TESTS: usize = 10_000;
/// The test name under which a failure outside any test is reported.
const WHOLE_FILE: &str = "(the file)";

/// How one test went.
pub struct TestResult {
    pub file: PathBuf,
    pub name: String,
    pub took: Duration,
    pub failure: Option<String>,
    /// The last lines that were logged.
    pub log: Vec<String>,
}

/// Each test's position in the file and its function, by name.
type Tests = HashMap<String, (usize, Function)>;

/// A test file whose top level has run.
struct Suite {
    tests: Tests,
    state: Standalone,
}

/// Reports each test as it ends. If the file fails to load or has no tests, reports that instead.
pub fn run(path: &Path, mut report: impl FnMut(TestResult)) {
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

fn observe(
    file: &Path,
    name: &str,
    work: impl FnOnce(&TestLog) -> Result<(), String>,
) -> TestResult {
    let (start, log) = (Instant::now(), TestLog::default());
    let failure = log.capture(|| work(&log)).err();
    let (took, log) = (start.elapsed(), log.lines());
    TestResult { file: file.into(), name: name.into(), took, failure, log }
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

    /// Finds the test by name, because a loop over `pairs` declares tests in a new order each time.
    fn run(&self, name: &str, path: &Path, log: &TestLog) -> Result<(), String> {
        let gone = || format!("{}: this test was gone when the file ran again", path.display());
        let (_, body) = self.tests.get(name).ok_or_else(gone)?;
        let simulation = Rc::new(RefCell::new(Simulation::new(self.state.budget().clone())));
        let (log, file) = (log.clone(), path.into());
        let context = api::TestContext { simulation: simulation.clone(), log: log.clone(), file };
        self.state.call(body, context, STEPS)?;
        simulation.borrow_mut().shut_down();
        // A hook may have failed in `on_close` just now, or the test may have caught its error.
        log.check_scripts()
    }
}

/// Implements `test(name, body)`. `tests` is `None` once the top level has run.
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
