//! The `log` module: a script's own lines, escaped, cut short and at a bounded rate.

use std::rc::Rc;
use std::sync::Arc;

use mlua::{Function, Lua, MultiValue, Result, Table, Value};
use tracing::Level;

use super::budget::{Budget, STEPS_PER_CROSSING};
use super::call::Call;
use super::failure::{MAX_TEXT, escape};
use crate::metrics::ScriptMetrics;

pub struct Logger {
    pub script: Arc<str>,
    pub metrics: Arc<ScriptMetrics>,
    pub call: Rc<Call>,
    pub budget: Rc<Budget>,
}

impl Logger {
    pub fn into_module(self, lua: &Lua) -> Result<Table> {
        let logger = Rc::new(self);
        // A macro, because tracing wants each level as a constant.
        macro_rules! at {
            ($level:expr) => {{
                let logger = logger.clone();
                lua.create_function(move |lua, values: MultiValue| {
                    logger.budget.charge(STEPS_PER_CROSSING * (1 + values.len()))?;
                    if tracing::enabled!($level)
                        && let Some(suppressed) =
                            logger.metrics.log_lines.admit(logger.call.now.get())
                    {
                        let line = join(lua, values)?;
                        let (script, info) = (&*logger.script, logger.call.session.borrow());
                        let (route, session) = info.as_ref().map(|it| (&*it.route, it.id)).unzip();
                        tracing::event!($level, route, script, session, suppressed, "{line}");
                    }
                    Ok(())
                })?
            }};
        }
        lua.create_table_from([
            ("debug", at!(Level::DEBUG)),
            ("info", at!(Level::INFO)),
            ("warn", at!(Level::WARN)),
            ("error", at!(Level::ERROR)),
        ])
    }
}

/// The values as `tostring` shows them, with spaces between.
fn join(lua: &Lua, values: impl IntoIterator<Item = Value>) -> Result<String> {
    let tostring: Function = lua.globals().get("tostring")?;
    let mut line = Vec::new();
    for (index, value) in values.into_iter().enumerate() {
        if line.len() > MAX_TEXT {
            break;
        }
        line.extend((index > 0).then_some(b' '));
        line.extend(tostring.call::<mlua::LuaString>(value)?.as_bytes().iter().take(MAX_TEXT + 1));
    }
    Ok(escape(&line))
}
