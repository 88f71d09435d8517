//! The few things that go through Lua's C API. Most run for every packet, and as Lua under the
//! budget's hook they would cost more than a filter does. `dispatch.lua` describes their parts.
//!
//! A packet becomes a Lua string only if `on_packet` reads `packet.data`. So a filter that looks at
//! headers makes no garbage, and the collector has no cause to walk through every session's state.
//!
//! Lua calls the `extern` functions here in protected mode, with room for 20 more values on the
//! stack. It raises an error by jumping over their frames, so they own nothing. Unless they check a
//! value's type, they use calls that are safe on any.

use std::cell::Cell;
use std::ffi::{CStr, c_int};

use mlua::ffi::*;
use mlua::{
    Error, Function, IntoLua, IntoLuaMulti, Lua, RegistryKey, Result, Table, Value, Variadic,
};

use super::unpack::{self, Unpacked};
use crate::model::Direction;

thread_local! {
    /// The packet's bytes, while `on_packet` runs.
    static BYTES: Cell<Option<*const [u8]>> = const { Cell::new(None) };
}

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
            BYTES.set(Some(arguments.2));
            let status = lua_pcall(state, 1, 0, top + 1);
            BYTES.set(None);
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
        lua_geti(state, sessions, key);
        assign(state, fields, from_key, || lua_pushvalue(state, [client, server][from as usize]));
        assign(state, fields, len_key, || lua_pushinteger(state, data.len() as _));
        lua_pushvalue(state, data_key);
        lua_pushnil(state);
        lua_rawset(state, fields);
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

/// Makes `packet:unpack`, `packet:byte` and the `__index` of the packet's `fields`. Each does the usual
/// case, and calls the function in its place in `others` for the rest.
pub fn packet_readers(
    lua: &Lua,
    (packet, meta, fields, others): (Table, Table, Table, Variadic<Function>),
) -> Result<Variadic<Function>> {
    let readers = [packet_unpack as lua_CFunction, packet_byte, packet_index].into_iter();
    let make = |(it, other)| closure(lua, it, (other, &packet, &meta, &fields, "data", "__index"));
    readers.zip(others).map(make).collect()
}

unsafe extern "C-unwind" fn packet_unpack(state: *mut lua_State) -> c_int {
    let [format, position] = [2, 3];
    // SAFETY: the stack has room for a value from each option, and the module's rules cover the rest.
    unsafe {
        lua_settop(state, position);
        let push = |value| match value {
            Unpacked::Integer(it) => lua_pushinteger(state, it),
            Unpacked::Float(it) => lua_pushnumber(state, it),
            Unpacked::String(it) => drop(lua_pushlstring(state, it.as_ptr().cast(), it.len())),
        };
        if let Some((skipped, data)) = data_from(state, position)
            && let Some(format) = string_at(state, format)
            && lua_checkstack(state, unpack::LONGEST_FORMAT as c_int + 1) != 0
            && let Some(size) = unpack::unpack(format, data, push)
        {
            lua_pushinteger(state, (skipped + size + 1) as _);
            return lua_gettop(state) - position - 2;
        }
        call_other(state, position)
    }
}

unsafe extern "C-unwind" fn packet_byte(state: *mut lua_State) -> c_int {
    let [first, last] = [2, 3];
    // SAFETY: the module's rules cover it.
    unsafe {
        lua_settop(state, last);
        match data_from(state, first).filter(|_| lua_type(state, last) == LUA_TNIL) {
            Some((_, &[byte, ..])) => lua_pushinteger(state, byte.into()),
            _ => return call_other(state, last),
        }
    }
    1
}

unsafe extern "C-unwind" fn packet_index(state: *mut lua_State) -> c_int {
    let ([_, _, _, fields, data_key], key) = (upvalues(0), 2);
    // SAFETY: `BYTES` is set only while they are borrowed, and `fields` is a table.
    unsafe {
        let is_data = lua_rawequal(state, key, data_key) != 0;
        let Some(bytes) = BYTES.get().filter(|_| is_data) else { return call_other(state, key) };
        lua_pushlstring(state, bytes.cast(), bytes.len());
        lua_pushvalue(state, data_key);
        lua_pushvalue(state, -2);
        lua_rawset(state, fields);
    }
    1
}

/// If the first argument is the packet, and may be read, gives how many of its bytes come before the
/// argument `position`, and the rest of them. It leaves two values on the stack.
///
/// # Safety
/// Only for [`packet_readers`], which must be done with the bytes before they remove those values.
unsafe fn data_from<'a>(state: *mut lua_State, position: c_int) -> Option<(usize, &'a [u8])> {
    let [_, packet, meta, fields, data_key, index_key] = upvalues(0);
    // SAFETY: `meta` and `fields` are tables, the stack keeps the string alive, and `BYTES` is set
    // only while they are borrowed.
    unsafe {
        for (table, key) in [(meta, index_key), (fields, data_key)] {
            lua_pushvalue(state, key);
            lua_rawget(state, table);
        }
        let is_valid = lua_rawequal(state, 1, packet) != 0 && lua_rawequal(state, -2, fields) != 0;
        let data =
            string_at(state, -1).or(BYTES.get().map(|bytes| &*bytes)).filter(|_| is_valid)?;
        let is_given = lua_type(state, position) != LUA_TNIL;
        let skipped = match if is_given { lua_tointeger(state, position) } else { 1 } {
            from_end @ ..0 => data.len().checked_add_signed(from_end.try_into().ok()?)?,
            start => usize::try_from(start - 1).ok()?,
        };
        Some((skipped, data.get(skipped..)?))
    }
}

/// # Safety
/// The string must stay alive for as long as its bytes are used.
unsafe fn string_at<'a>(state: *mut lua_State, index: c_int) -> Option<&'a [u8]> {
    let mut len = 0;
    // SAFETY: a string has that many bytes, and the caller vouches for the rest.
    unsafe {
        let is_string = lua_type(state, index) == LUA_TSTRING;
        let first = is_string.then(|| lua_tolstring(state, index, &raw mut len))?;
        Some(std::slice::from_raw_parts(first.cast(), len))
    }
}

/// Hands the call and its first `arguments` to the first upvalue.
///
/// # Safety
/// As for the `extern` functions.
#[cold]
unsafe fn call_other(state: *mut lua_State, arguments: c_int) -> c_int {
    // SAFETY: the caller vouches for it.
    unsafe {
        lua_settop(state, arguments);
        lua_pushvalue(state, lua_upvalueindex(1));
        lua_insert(state, 1);
        lua_call(state, arguments, LUA_MULTRET);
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
