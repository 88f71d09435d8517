//! RakNet's own messages: those that stand alone in a datagram, and those in frames.

use tollbridge_model::Direction::{FromClient, FromServer};
use tollbridge_model::{Direction, Fields, Message};

use super::fields::RakNetField::{Address, Addresses, Data, Flag, Guid, Magic, Time, U8, U16};
use super::fields::{RakNetField, read};
use crate::reader::{Reader, Result};

pub const OPEN_REQUEST_1: u8 = 0x05;
const TIMESTAMP: u8 = 0x1b;
const IP_AND_UDP_HEADERS: usize = 28;

/// Either peer may send out of band, and the one that sends first is treated as the client.
pub fn offline_sender(id: u8) -> Option<Direction> {
    match id {
        0x01 | 0x02 | 0x05 | 0x07 | 0x0d => Some(FromClient),
        0x06 | 0x08 | 0x12 | 0x14 | 0x17 | 0x19 | 0x1a | 0x1c => Some(FromServer),
        _ => None,
    }
}

pub fn offline(reader: &mut Reader) -> Result<Message> {
    let at = reader.clone();
    let id = reader.u8("id")?;
    let mut fields = Fields::with_capacity(5).with("id", id);
    let (name, layout): (_, &[RakNetField]) = match id {
        0x01 | 0x02 => ("unconnected_ping", &[Time("time"), Magic, Guid]),
        0x1c => ("unconnected_pong", &[Time("ping_time"), Guid, Magic, Data]),
        OPEN_REQUEST_1 => {
            fields.put("mtu", (at.bytes_left() + IP_AND_UDP_HEADERS) as u64);
            ("open_request_1", &[Magic, U8("version")])
        }
        0x06 => {
            read(reader, &[Magic, Guid, Flag("security")], &mut fields)?;
            if fields.get("security") == Some(&true.into()) {
                fields.put("cookie", reader.u32_be("cookie")?);
                reader.take("public_key", reader.bytes_left().saturating_sub(2))?;
            }
            ("open_reply_1", &[U16("mtu")])
        }
        0x07 => {
            read(reader, &[Magic], &mut fields)?;
            // Only the size shows whether there is a cookie. Without one, an address, the MTU and
            // the guid remain.
            if !matches!(reader.bytes_left(), 0..=17 | 39) {
                fields.put("cookie", reader.u32_be("cookie")?);
                let has_challenge = reader.u8("challenge")? != 0;
                reader.take("challenge", if has_challenge { 64 } else { 0 })?;
            }
            ("open_request_2", &[Address("address"), U16("mtu"), Guid])
        }
        0x08 => ("open_reply_2", &[Magic, Guid, Address("address"), U16("mtu"), Flag("security")]),
        0x0d => {
            read(reader, &[Guid, Magic], &mut fields)?;
            let sub_id = reader.u8("sub_id")?;
            fields.put("sub_id", sub_id);
            out_of_band(sub_id)
        }
        0x12 => ("already_connected", &[Magic, Guid]),
        0x14 => ("server_full", &[Magic, Guid]),
        0x17 => ("banned", &[Magic, Guid]),
        0x19 => ("wrong_version", &[U8("version"), Magic, Guid]),
        0x1a => ("connected_recently", &[Magic, Guid]),
        _ => return Err(at.error("id", format!("{id:#04x} is no offline message of RakNet"))),
    };
    read(reader, layout, &mut fields)?;
    Ok(Message::new(name, fields))
}

fn out_of_band(sub_id: u8) -> (&'static str, &'static [RakNetField]) {
    match sub_id {
        0x00 => ("nat_probe", &[U16("attempt")]),
        0x01 => ("nat_probe_reply", &[U16("attempt"), U16("port")]),
        0x0a => ("nat_ping", &[U16("port")]),
        0x0b => ("nat_pong", &[U16("port"), U16("seen_port")]),
        0x1d => ("advertise_system", &[Data]),
        _ => ("out_of_band", &[Data]),
    }
}

/// Adds the message's fields to `fields`, which are its frame's.
pub fn connected(reader: &mut Reader, mut fields: Fields) -> Result<Message> {
    let mut id = reader.u8("id")?;
    if id == TIMESTAMP {
        fields.put("timestamp", reader.u64_be("timestamp")?);
        id = reader.u8("id")?;
    }
    fields.put("id", id);
    let (name, layout): (_, &[RakNetField]) = match id {
        0x00 => ("ping", &[Time("time")]),
        0x03 => ("pong", &[Time("ping_time"), Time("time")]),
        0x04 => ("detect_lost_connection", &[]),
        // The password that follows is left out, so that it reaches no log.
        0x09 => ("connection_request", &[Guid, Time("time"), Flag("security")]),
        0x10 => {
            read(reader, &[Address("address"), U16("system_index")], &mut fields)?;
            ("connection_accepted", &[Addresses("addresses", 16), Time("ping_time"), Time("time")])
        }
        0x13 => (
            "new_connection",
            &[Address("address"), Addresses("addresses", 16), Time("ping_time"), Time("time")],
        ),
        0x15 => ("disconnect", &[]),
        0x18 => ("wrong_password", &[Guid]),
        0x3a => ("nat_request", &[Guid]),
        0x3b => {
            let peer = [U16("attempt"), Address("address"), Addresses("addresses", 9), Guid];
            read(reader, &peer, &mut fields)?;
            fields.put("requester", reader.u8("requester")? & 0x80 != 0);
            ("nat_connect_at", &[])
        }
        0x3c if reader.bytes_left() > 2 => ("nat_recent_port", &[U16("attempt"), U16("port")]),
        0x3c => ("nat_recent_port", &[U16("attempt")]),
        0x3d => ("nat_ready", &[]),
        0x3e => ("nat_target_not_connected", &[Guid]),
        0x3f => ("nat_target_silent", &[Guid, U16("attempt")]),
        0x40 => ("nat_target_lost", &[Guid, U16("attempt")]),
        0x41 => ("nat_in_progress", &[Guid]),
        0x7c => ("nat_addresses_request", &[]),
        0x7d => ("nat_addresses", &[U8("count"), Addresses("addresses", 0)]),
        0x86.. => ("user", &[Data]),
        _ => ("unknown", &[Data]),
    };
    read(reader, layout, &mut fields)?;
    Ok(Message::new(name, fields))
}
