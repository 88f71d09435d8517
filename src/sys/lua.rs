//! The few things that go through Lua's C API. Two of them run for every packet, and as Lua under
//! the budget's hook they would cost more than a filter does. `dispatch.lua` describes their parts.
//!
//! Lua calls the `extern` functions here in protected mode, with room for 20 more values on the
//! stack. It raises an error by jumping over their frames, so they own nothing. Unless they check a
//! value's type, they use calls that are safe on any.

use std::ffi::{CStr, c_int};

use mlua::ffi::*;
use mlua::{
    Error, Function, IntoLua, IntoLuaMulti, Lua, RegistryKey, Result, Table, Value, Variadic,
};

use crate::model::Direction;

/// Calls one script's `on_packet`.
pub struct PacketHook {
    lua: Lua,
    /// Only the registry has [`enter`], so nothing else can call it.
    enter: RegistryKey,
    /// Is handed what the hook throws, before the stack unwinds.
    record_error: RegistryKey,
}

/// The session's key, and the packet.
pub type PacketArguments<'a> = (i64, Direction, &'a [u8]);

/// Where the registry has the function of [`count_instructions`].
const TICK: &CStr = c"tick";

/// The upvalues of [`enter`] are these parts of `dispatch.lua`, and then these words, which Lua would
/// otherwise look up on every call.
#[rustfmt::skip]
const PARTS: [&str; 8] = [
    "fields", "sessions", "string_meta", "own_string", "hook", "packet", "stale_session", "refuse",
];
const WORDS: [&str; 6] = ["client", "server", "from", "len", "data", "__index"];

impl PacketHook {
    pub fn new(lua: &Lua, parts: &Table) -> Result<Self> {
        let record_error = lua.create_registry_value(parts.get::<Function>("record_error")?)?;
        let parts = PARTS.iter().map(|&name| parts.get(name));
        let words = WORDS.iter().map(|word| word.into_lua(lua));
        let upvalues: Variadic<Value> = parts.chain(words).collect::<Result<_>>()?;
        let enter = lua.create_registry_value(closure(lua, enter, upvalues)?)?;
        Ok(Self { lua: lua.clone(), enter, record_error })
    }

    pub fn call(&self, arguments: PacketArguments) -> Result<()> {
        // SAFETY: only the protected call can raise an error, `arguments` outlives it, and the
        // stack is left as it was found.
        let status = self.lua.exec_raw_lua(|lua| unsafe {
            let (state, top) = (lua.state(), lua_gettop(lua.state()));
            if lua_checkstack(state, 3) == 0 {
                return LUA_ERRMEM;
            }
            lua_rawgeti(state, LUA_REGISTRYINDEX, self.record_error.id().into());
            lua_rawgeti(state, LUA_REGISTRYINDEX, self.enter.id().into());
            lua_pushlightuserdata(state, (&raw const arguments).cast_mut().cast());
            let status = lua_pcall(state, 1, 0, top + 1);
            lua_settop(state, top);
            status
        });
        match status {
            LUA_OK => Ok(()),
            LUA_ERRMEM => Err(Error::MemoryError(String::new())),
            // Unless Lua had no room to call `record_error`, that has said more.
            _ => Err(Error::runtime("stack overflow")),
        }
    }
}

/// # Safety
/// Its one argument must point to [`PacketArguments`].
unsafe extern "C-unwind" fn enter(state: *mut lua_State) -> c_int {
    let [fields, sessions, string_meta, own_string, hook, packet, stale, refuse] = upvalues(0);
    let [client, server, from_key, len_key, data_key, index_key] = upvalues(PARTS.len());
    let [meta, first, second] = [2, 3, 4];
    // SAFETY: the caller vouches for the pointer, and the module's rules cover the rest.
    unsafe {
        let (key, from, data) = *lua_touserdata(state, 1).cast::<PacketArguments>();
        let len = data.len();
        lua_geti(state, sessions, key);
        assign(state, fields, from_key, || lua_pushvalue(state, [client, server][from as usize]));
        assign(state, fields, len_key, || lua_pushinteger(state, len as _));
        assign(state, fields, data_key, || lua_pushlstring(state, data.as_ptr().cast(), len));
        assign(state, meta, index_key, || lua_geti(state, meta, 2));
        assign(state, string_meta, index_key, || lua_pushvalue(state, own_string));

        lua_pushvalue(state, hook);
        lua_pushvalue(state, packet);
        lua_geti(state, meta, 1);
        lua_call(state, 2, 2);

        assign(state, meta, index_key, || lua_pushvalue(state, stale));
        if lua_type(state, first) != LUA_TNIL || lua_type(state, second) != LUA_TNIL {
            lua_pushvalue(state, refuse);
            lua_pushvalue(state, first);
            lua_call(state, 1, 0);
        }
    }
    0
}

/// `table[key] = value`
///
/// # Safety
/// As for the `extern` functions, and `push_value` must push one value.
unsafe fn assign<T>(state: *mut lua_State, table: c_int, key: c_int, push_value: impl Fn() -> T) {
    // SAFETY: the caller vouches for it.
    unsafe {
        lua_pushvalue(state, key);
        push_value();
        lua_settable(state, table);
    }
}

/// Makes `packet:unpack` from `reaches`, `string.unpack` and the function for all other cases.
pub fn packet_unpack(lua: &Lua, parts: (Table, Function, Function)) -> Result<Function> {
    let stock = parts.1.info();
    assert!(stock.what == "C" && stock.num_upvalues == 0, "`unpack` lends it its own frame");
    closure(lua, unpack, (parts.0, parts.1, parts.2, "data"))
}

/// # Safety
/// Its second upvalue must be a C function that has none of its own.
unsafe extern "C-unwind" fn unpack(state: *mut lua_State) -> c_int {
    let [reaches, stock, checked, data_key] = upvalues(0);
    let [packet, format, position, reach, data] = [1, 2, 3, 4, 5];
    // SAFETY: the caller vouches for the function, and the module's rules cover the rest.
    unsafe {
        lua_settop(state, position);
        let is_given = lua_type(state, position) != LUA_TNIL;
        let start = if is_given { lua_tointeger(state, position) } else { 1 };
        let fetch = |table, key| {
            lua_pushvalue(state, key);
            lua_gettable(state, table)
        };
        if fetch(reaches, format) == LUA_TNUMBER
            && start >= 1
            && fetch(packet, data_key) == LUA_TSTRING
            && start.saturating_add(lua_tointeger(state, reach)) <= lua_rawlen(state, data) as _
            && let Some(stock) = lua_tocfunction(state, stock)
        {
            lua_copy(state, format, 1);
            lua_copy(state, data, 2);
            lua_settop(state, position);
            return stock(state);
        }
        lua_settop(state, position);
        lua_pushvalue(state, checked);
        lua_insert(state, 1);
        lua_call(state, 3, LUA_MULTRET);
        lua_gettop(state)
    }
}

/// Has `tick` called after `EVERY` so many instructions. If it throws, so does the code that it
/// interrupted, and it is then called before each instruction until it succeeds. So nothing runs
/// on once it has failed, not even a `__close`.
///
/// mlua's own hook throws from the frame of the function that it interrupts, and overwrites that
/// one's locals, which a closure may still hold.
pub fn count_instructions<const EVERY: u16>(lua: &Lua, tick: Function) -> Result<()> {
    lua.set_named_registry_value(&TICK.to_string_lossy(), tick)?;
    // SAFETY: it leaves the stack alone.
    unsafe {
        lua.exec_raw((), |it| lua_sethook(it, Some(hook::<EVERY>), LUA_MASKCOUNT, EVERY.into()))
    }
}

unsafe extern "C-unwind" fn hook<const EVERY: u16>(state: *mut lua_State, _: *mut lua_Debug) {
    // SAFETY: the module's rules cover it.
    unsafe {
        lua_getfield(state, LUA_REGISTRYINDEX, TICK.as_ptr());
        let has_failed = lua_pcall(state, 0, 0, 0) != LUA_OK;
        let count = if has_failed { 1 } else { EVERY.into() };
        // Setting it walks the whole call stack.
        if lua_gethookcount(state) != count {
            lua_sethook(state, Some(hook::<EVERY>), LUA_MASKCOUNT, count);
        }
        if has_failed {
            lua_error(state);
        }
    }
}

fn closure(lua: &Lua, function: lua_CFunction, parts: impl IntoLuaMulti) -> Result<Function> {
    // SAFETY: the stack holds just the parts, which become the upvalues.
    unsafe { lua.exec_raw(parts, |state| lua_pushcclosure(state, function, lua_gettop(state))) }
}

fn upvalues<const N: usize>(skipped: usize) -> [c_int; N] {
    std::array::from_fn(|index| lua_upvalueindex((skipped + index) as c_int + 1))
}
