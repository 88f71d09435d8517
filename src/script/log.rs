//! The `log` module: a script's own lines, escaped, cut short and at a bounded rate.

use std::rc::Rc;
use std::sync::Arc;

use mlua::{Function, Lua, MultiValue, Result, Table, Value};
use tracing::Level;

use super::budget::STEPS_PER_CROSSING;
use super::call::CallContext;
use super::error::{MAX_TEXT, escape};
use crate::metrics::ScriptMetrics;
use crate::model::Throttle;

pub struct Logger {
    script: Arc<str>,
    metrics: Arc<ScriptMetrics>,
    call: Rc<CallContext>,
    /// Limits the lines of the top level, which is not given the time.
    lines_to_load: Throttle,
}

impl Logger {
    pub fn new(script: Arc<str>, metrics: Arc<ScriptMetrics>, call: Rc<CallContext>) -> Self {
        Self { script, metrics, call, lines_to_load: ScriptMetrics::log_throttle() }
    }

    pub fn into_module(self, lua: &Lua) -> Result<Table> {
        let logger = Rc::new(self);
        // A macro, because tracing wants each level as a constant.
        macro_rules! at {
            ($level:expr) => {{
                let logger = logger.clone();
                lua.create_function(move |lua, values: MultiValue| {
                    logger.call.budget.charge(STEPS_PER_CROSSING * (1 + values.len()))?;
                    if tracing::enabled!($level)
                        && let Some(suppressed) = logger.admit()
                    {
                        let line = join(lua, values)?;
                        let (script, info) = (&*logger.script, logger.call.session.borrow());
                        let (route, session) = (&*logger.call.route, info.as_ref().map(|it| it.id));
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

    fn admit(&self) -> Option<Option<u64>> {
        let lines =
            if self.call.is_loading() { &self.lines_to_load } else { &self.metrics.log_lines };
        lines.admit(self.call.now.get())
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
