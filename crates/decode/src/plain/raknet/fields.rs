//! The kinds of field that RakNet's own messages are made of.

use std::net::{IpAddr, SocketAddr};

use tollbridge_model::{Fields, Value};

use crate::reader::{Reader, Result};

const MAGIC: &[u8] = b"\x00\xff\xff\x00\xfe\xfe\xfe\xfe\xfd\xfd\xfd\xfd\x12\x34\x56\x78";
/// Builds list 10 or 20.
const MAX_ADDRESSES: usize = 256;

pub enum RakNetField {
    Magic,
    Guid,
    Flag(&'static str),
    U8(&'static str),
    U16(&'static str),
    Time(&'static str),
    Address(&'static str),
    /// Addresses up to this many bytes before the end of the message. Their number varies by build.
    Addresses(&'static str, usize),
    /// The application's own bytes, to the end.
    Data,
}

pub fn read(reader: &mut Reader, layout: &[RakNetField], fields: &mut Fields) -> Result<()> {
    for field in layout {
        match *field {
            RakNetField::Magic => {
                let at = reader.clone();
                if reader.bytes("magic", MAGIC.len())? != MAGIC {
                    return Err(at.error("magic", "it is not RakNet's"));
                }
            }
            RakNetField::Guid => fields.put("guid", reader.bytes("guid", 8)?),
            RakNetField::Flag(name) => fields.put(name, reader.u8(name)? != 0),
            RakNetField::U8(name) => fields.put(name, reader.u8(name)?),
            RakNetField::U16(name) => fields.put(name, reader.u16_be(name)?),
            RakNetField::Time(name) => fields.put(name, reader.u64_be(name)?),
            RakNetField::Address(name) => fields.put(name, address(reader, name)?),
            RakNetField::Addresses(name, tail) => {
                let mut addresses = Vec::new();
                while reader.bytes_left() > tail {
                    reader.check_limit(name, addresses.len(), MAX_ADDRESSES)?;
                    addresses.push(address(reader, name)?);
                }
                fields.put(name, addresses);
            }
            RakNetField::Data => fields.put("data", reader.rest()),
        }
    }
    Ok(())
}

fn address(reader: &mut Reader, field: &str) -> Result<Value> {
    let at = reader.clone();
    let address = match reader.u8(field)? {
        4 => {
            let ip = IpAddr::V4((!reader.u32_be(field)?).into());
            SocketAddr::new(ip, reader.u16_be(field)?)
        }
        // The sender's own `sockaddr_in6`.
        6 => {
            let (_family, port) = (reader.u16_be(field)?, reader.u16_be(field)?);
            let _flow = reader.u32_be(field)?;
            let ip = u128::from(reader.u64_be(field)?) << 64 | u128::from(reader.u64_be(field)?);
            let _scope = reader.u32_be(field)?;
            SocketAddr::new(IpAddr::V6(ip.into()), port)
        }
        version => return Err(at.error(field, format!("{version} is no IP version"))),
    };
    Ok(address.to_string().into())
}
