//! Copies a `session.state` into another Lua state, for a reload.

use mlua::{Lua, Result, Table, Value};

/// Lua interns strings up to this length, so they need no check for duplicates.
const INTERNED: usize = 40;

/// Fills `copy`, in the state `new`, with the plain data in `original`, in the state `old`.
pub fn copy_state(old: &Lua, original: Table, new: &Lua, copy: Table) -> Result<()> {
    // The reload may be meant to fix a state that is full, and the copy needs a little room in it.
    let ceiling = old.set_memory_limit(0)?;
    let carried = StateCopier::new(old, new).and_then(|copier| copier.run(original, copy));
    old.set_memory_limit(ceiling)?;
    carried
}

/// Keeps its lists in Lua tables, because Rust can refer to only a limited number of Lua values.
struct StateCopier<'a> {
    new: &'a Lua,
    /// In the old state: the tables whose copies are still empty.
    waiting: Table,
    /// In the new state: the copy of each table and long string, by the original's address.
    copies: Table,
}

impl<'a> StateCopier<'a> {
    fn new(old: &Lua, new: &'a Lua) -> Result<Self> {
        Ok(Self { new, waiting: old.create_table()?, copies: new.create_table()? })
    }

    fn run(&self, root: Table, copy: Table) -> Result<()> {
        self.copies.raw_set(root.to_pointer().addr(), copy)?;
        self.waiting.raw_push(root)?;
        // Nothing leaves the list, so no original is collected and no address is used twice.
        for next in 1.. {
            let Some(original) = self.waiting.raw_get::<Option<Table>>(next)? else { break };
            let copy: Table = self.copies.raw_get(original.to_pointer().addr())?;
            original.for_each(|key: Value, value: Value| {
                if is_data(&key) && is_data(&value) {
                    copy.raw_set(self.copy(key)?, self.copy(value)?)?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn copy(&self, value: Value) -> Result<Value> {
        match &value {
            Value::String(text) => {
                let bytes = text.as_bytes();
                let copy = || self.new.create_string(&*bytes).map(Value::String);
                if bytes.len() <= INTERNED { copy() } else { self.once(&value, copy) }
            }
            Value::Table(table) => self.once(&value, || {
                self.waiting.raw_push(table)?;
                self.new.create_table().map(Value::Table)
            }),
            _ => Ok(value),
        }
    }

    fn once(&self, original: &Value, make: impl FnOnce() -> Result<Value>) -> Result<Value> {
        let address = original.to_pointer().addr();
        if let Some(copy) = self.copies.raw_get(address)? {
            return Ok(copy);
        }
        let copy = make()?;
        self.copies.raw_set(address, &copy)?;
        Ok(copy)
    }
}

pub(super) fn is_data(value: &Value) -> bool {
    use Value::{Boolean, Integer, Number, String, Table};
    matches!(value, Boolean(_) | Integer(_) | Number(_) | String(_) | Table(_))
}
