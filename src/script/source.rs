//! Compiles the file of a script or of a module.

use mlua::chunk::ChunkMode;
use mlua::{Error, Function, Lua, Result, Table};

use super::error::{chunk_name, message};

pub fn compile(lua: &Lua, file: &str, saved: &[u8], globals: &Table) -> Result<Function> {
    let name = chunk_name(file);
    let text = text(saved).map_err(|why| Error::runtime(format!("{}:1: {why}", &name[1..])))?;
    let chunk = lua.load(text).set_name(name).set_mode(ChunkMode::Text);
    chunk.set_environment(globals.clone()).into_function().map_err(reword)
}

/// Rewords the two errors of Lua's parser that do not name their cause.
fn reword(error: Error) -> Error {
    match message(&error) {
        text if text.starts_with("C stack overflow") => {
            Error::runtime("the code is nested too deeply; Lua takes nearly 200 levels")
        }
        text if text.contains(" near '<\\") => Error::runtime(format!(
            "{text}; outside strings and comments, write plain ASCII: no curly quotes or no-break spaces"
        )),
        _ => error,
    }
}

/// Skips a byte order mark and a `#!` line, and keeps the line numbers.
fn text(saved: &[u8]) -> std::result::Result<&[u8], &'static str> {
    let text = saved.strip_prefix(b"\xef\xbb\xbf").unwrap_or(saved);
    let text = match text {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..] => {
            return Err("the file is in UTF-16 or is not text; save it as UTF-8");
        }
        [0x1b, ..] => return Err("the file is compiled Lua; give the source instead"),
        [b'#', b'!', ..] => &text[text.iter().take_while(|c| !b"\r\n".contains(c)).count()..],
        _ => text,
    };
    Ok(text)
}
