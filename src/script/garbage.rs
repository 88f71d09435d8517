//! Frees discarded Lua states in small steps. Closing a state frees all of its objects in one call,
//! which would stop a worker from forwarding for as long as the state is large.

use std::cell::RefCell;

use mlua::{Lua, Table};

/// A state that uses fewer bytes than this is quick to close.
const SMALL_STATE: usize = 256 << 10;
/// The cycle that is under way may have marked the scripts' data already. The next one frees it.
const COLLECTOR_CYCLES: u8 = 2;

thread_local! {
    /// `None` on a thread that closes each state as it is dropped.
    static DISCARDED: RefCell<Option<Vec<DiscardedState>>> = const { RefCell::new(None) };
}

struct DiscardedState {
    lua: Lua,
    cycles_left: u8,
}

/// From now on, the Lua states that this thread drops wait for [`free_garbage_step`].
pub fn defer_garbage() {
    DISCARDED.set(Some(Vec::new()));
}

/// Frees a small part of the states that this thread has dropped. Returns false if none is left.
pub fn free_garbage_step() -> bool {
    DISCARDED.with_borrow_mut(|states| {
        let Some(states) = states else { return false };
        let Some(DiscardedState { lua, cycles_left }) = states.last_mut() else { return false };
        if *cycles_left == 0 || lua.used_memory() < SMALL_STATE {
            states.pop();
        } else if lua.gc_step().unwrap_or(true) {
            *cycles_left -= 1;
        }
        true
    })
}

/// Keeps the state open if this thread defers its garbage. `roots` are the tables from which the
/// scripts' data is reachable. The host's functions refer to them, so they have to be emptied.
pub(super) fn discard(lua: &mut Lua, roots: &[Table]) {
    let _ = DISCARDED.try_with(|states| {
        let Some(states) = &mut *states.borrow_mut() else { return };
        roots.iter().for_each(|root| drop(root.clear()));
        lua.expire_registry_values();
        // Lua starts a sweep by freeing, in one step, all objects newer than the newest live one.
        let _ = lua.set_memory_limit(0);
        let _ = lua.create_table().and_then(|newest| lua.globals().raw_set("newest", newest));
        // mlua runs a full collection when the first handle is dropped, but not for a clone.
        let first = std::mem::replace(lua, lua.clone());
        states.push(DiscardedState { lua: first, cycles_left: COLLECTOR_CYCLES });
    });
}
