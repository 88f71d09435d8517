//! A route's `lan`.

use super::field::Field;
use super::problems::{ValueError, invalid};
use super::{units, url};
use crate::model::{Setting, Transport};
use crate::net::{Host, Server};

/// A room is a /24, whose members have the addresses from .1 up.
pub const MAX_MEMBERS: usize = 200;
/// The hosts of `lan.servers` follow them.
pub const MAX_SERVERS: usize = 50;
const DEFAULT_MEMBERS: usize = 32;
const DEFAULT_ROOMS: usize = 1_000;
/// Each room takes a subnet, of which there are 65,536.
const MAX_ROOMS: usize = 50_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lan {
    pub members: usize,
    pub rooms: usize,
    pub rooms_per_ip: Setting<u64>,
    pub broadcasts_per_second: Setting<u64>,
    pub servers: Vec<Server>,
    /// The distinct hosts of the `servers`. Each has one address in every room.
    pub hosts: Vec<Host>,
}

impl Default for Lan {
    fn default() -> Self {
        let (rooms_per_ip, broadcasts_per_second, servers, hosts) = Default::default();
        let (members, rooms) = (DEFAULT_MEMBERS, DEFAULT_ROOMS);
        Self { members, rooms, rooms_per_ip, broadcasts_per_second, servers, hosts }
    }
}

impl Lan {
    /// The host with this index, if one of its servers has this transport and port.
    pub fn host_serving(&self, index: usize, transport: Transport, port: u16) -> Option<&Host> {
        let serves = |it: &&Server| it.transport == transport && it.ports.contains(&port);
        let mut servers = self.servers.iter().filter(serves);
        self.hosts.get(index).filter(|&host| servers.any(|it| it.host == *host))
    }
}

pub fn read(field: Field<'_>) -> Option<Lan> {
    field.table("lan: {members: 8}", |table| {
        let mut lan = Lan {
            members: table.parse("members", up_to(MAX_MEMBERS)).unwrap_or(DEFAULT_MEMBERS),
            rooms: table.parse("rooms", up_to(MAX_ROOMS)).unwrap_or(DEFAULT_ROOMS),
            rooms_per_ip: table.limit("rooms_per_ip", units::count),
            broadcasts_per_second: table.limit("broadcasts_per_second", units::count),
            ..Lan::default()
        };
        for item in table.get("servers").into_iter().flat_map(Field::items) {
            item.parse(|text| add_server(&mut lan, text));
        }
        Some(lan)
    })
}

fn up_to(most: usize) -> impl Fn(&str) -> Result<usize, ValueError> {
    move |text| match units::count(text).map(|count| count as usize) {
        Ok(count) if (1..=most).contains(&count) => Ok(count),
        _ => invalid("this is out of range", format!("write a number from 1 to {most}")),
    }
}

fn add_server(lan: &mut Lan, text: &str) -> Result<(), ValueError> {
    let server = url::server(text)?;
    if server.secure || server.transport.is_web() {
        return invalid("a server on a LAN speaks plain UDP or TCP", "write `udp://` or `tcp://`");
    }
    if !lan.hosts.contains(&server.host) {
        if lan.hosts.len() == MAX_SERVERS {
            return invalid("there are too many hosts", format!("list at most {MAX_SERVERS}"));
        }
        lan.hosts.push(server.host.clone());
    }
    lan.servers.push(server);
    Ok(())
}
