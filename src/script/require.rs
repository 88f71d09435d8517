//! Finds and compiles the modules that a script requires. `dispatch.lua` runs them.

use std::io::ErrorKind;
use std::path::Path;
use std::rc::Rc;

use mlua::{Error, Function, Lua, Result, Table, Value};

use super::arguments::{name, wrong_value};
use super::call::CallContext;
use super::error::SourceFiles;
use super::source;
use crate::config;

const MAX_SIZE: usize = 1 << 20;
/// The cost of the system calls, and of remembering the path.
const STEPS_TO_OPEN: usize = 10_000;

/// A function from a module's name to its chunk, which has the script's `globals`.
pub fn compiler(
    lua: &Lua,
    call: &Rc<CallContext>,
    script: &config::Script,
    globals: &Table,
    sources: &Rc<SourceFiles>,
) -> Result<Function> {
    let (script, globals, sources) = (script.clone(), globals.clone(), sources.clone());
    call.function(lua, move |lua, call, module: Value| {
        call.check_loading("require")?;
        let module = name("a module's name", &module)?;
        let refuse = |why: &str| Error::runtime(format!("cannot require `{module}`: {why}"));
        let file = file_of(&module)?;
        let folder = script.folder.as_ref().ok_or_else(|| refuse("the script is not a file"))?;
        let shown = Path::new(&*script.name).with_file_name(&file).display().to_string();

        call.budget.charge(STEPS_TO_OPEN)?;
        let saved = script.files.read(&folder.join(file), MAX_SIZE).map_err(|error| {
            refuse(&match error.kind() {
                ErrorKind::NotFound => format!("there is no `{shown}`"),
                ErrorKind::FileTooLarge => format!("`{shown}` is over {} MiB", MAX_SIZE >> 20),
                _ => format!("`{shown}`: {error}"),
            })
        })?;
        call.budget.charge(saved.len())?;
        sources.add(&shown);
        source::compile(lua, &shown, &saved, &globals)
    })
}

/// The file of a module, relative to the script. A name cannot contain `..` or an absolute path.
fn file_of(module: &str) -> Result<String> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    if !module.split('.').all(|part| !part.is_empty() && part.chars().all(allowed)) {
        let wanted = "words with dots between, as `lib.util` is for lib/util.lua";
        return Err(wrong_value("a module's name", wanted, format_args!("`{module}`")));
    }
    Ok(module.replace('.', "/") + ".lua")
}
