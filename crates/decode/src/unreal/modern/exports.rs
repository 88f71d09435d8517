//! The paths that a server gives to object ids. They name the classes of the actors.

use tollbridge_model::{Fields, Value};

use crate::reader::{Reader, Result};
use crate::unreal::wire::Count;

const MAX_EXPORTS: usize = 256;
const MAX_DEPTH: usize = 16;
const HAS_PATH: u8 = 0x01;
const HAS_CHECKSUM: u8 = 0x04;

/// Adds the objects that have paths to those of the packet, each after the one that it is in.
pub fn read(reader: &mut Reader, exports: &mut Vec<Value>) -> Result<()> {
    if reader.bit("exports.format")? {
        // The layouts of properties, which mean nothing without the game's classes.
        reader.take_bits("exports", reader.bits_left())?;
        return Ok(());
    }
    for _ in 0..reader.u32_le("exports.count")? {
        object(reader, 0, exports)?;
    }
    Ok(())
}

fn object(reader: &mut Reader, depth: usize, exports: &mut Vec<Value>) -> Result<u64> {
    let id = reader.packed("export.id")?;
    let flags = if id == 0 { 0 } else { reader.u8("export.flags")? };
    if flags & HAS_PATH == 0 {
        return Ok(id);
    }
    reader.check_limit("export.outer", depth, MAX_DEPTH)?;
    let outer = object(reader, depth + 1, exports)?;
    reader.check_limit("exports", exports.len(), MAX_EXPORTS)?;
    let mut fields = Fields::with_capacity(4).with("id", id).with("outer", outer);
    fields.put("path", reader.string("export.path", Count::Fixed)?);
    if flags & HAS_CHECKSUM != 0 {
        fields.put("checksum", reader.u32_le("export.checksum")?);
    }
    exports.push(fields.into());
    Ok(id)
}
