//! A filter that looks each packet's text up in a list. Half of the look-ups find an entry.

use std::net::Ipv4Addr;
use std::sync::Arc;

use tollbridge::lists::Lists;
use tollbridge::model::Packet;
use tollbridge::net::ListFile;
use tollbridge::script::ScriptServices;

use crate::{Case, through_the_host};

const FILTER: &str = "local list = lists.a function on_packet(packet) list:has(packet.data) end";
/// So many texts are looked up in turn that the cache does not keep what they find.
const TEXTS: u32 = 500_000;

/// For each kind of entry, a list of ten and then one of a million.
pub fn cases() -> Vec<(&'static str, Case)> {
    let name = |number| format!("Player_{number:08x}");
    let address = |number| Ipv4Addr::from_bits(number << 4).to_string();
    vec![
        ("look-up in 10 names", case(10, name, "")),
        ("look-up in 1,000,000 names", case(1_000_000, name, "")),
        ("look-up in 10 addresses", case(10, address, "")),
        ("look-up in 1,000,000 addresses", case(1_000_000, address, "")),
        ("look-up in 10 ranges", case(10, address, "/28")),
        ("look-up in 1,000,000 ranges", case(1_000_000, address, "/28")),
    ]
}

fn case(entries: usize, text: fn(u32) -> String, suffix: &str) -> Case {
    let mut random = fastrand::Rng::with_seed(1);
    let listed: Vec<_> = (0..entries).map(|_| random.u32(..)).collect();
    let lines: String = listed.iter().map(|&number| text(number) + suffix + "\n").collect();
    let list = Lists::default().set(&ListFile { name: "a".into(), path: "a".into() }, &lines);
    let number = |_| if random.bool() { listed[random.usize(..entries)] } else { random.u32(..) };
    let packets = (0..TEXTS).map(number).map(|it| Packet::copy_of(text(it).as_bytes())).collect();
    let services = ScriptServices { lists: vec![list], ..ScriptServices::default() };
    through_the_host(FILTER, &Arc::new(services), packets)
}
