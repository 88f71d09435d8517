//! A room, through an upgrade of the binary.

use std::net::Ipv4Addr;

use super::member::*;

const SECRET: &str = "0123456789abcdef0123";
const KEYS: [&str; 2] = ["8d1f0c6b2a9e4d37", "8d1f0c6b2a9e4d38"];

#[test]
fn members_resume_with_their_addresses_and_a_newcomer_gets_another() {
    let proxy = start("");
    let join =
        |serial, key| Member::admitted(knock(&proxy, SECRET, Ipv4Addr::UNSPECIFIED, (serial, key)));
    let before = KEYS.map(|key| join(1, key)).map(|member| (member.ip, member));
    assert_eq!(proxy.upgrade()["sessions"], 2);

    let newcomer = Member::join(&proxy, SECRET);
    let [mut guest, mut host] = [KEYS[1], KEYS[0]].map(|key| join(2, key));
    assert_eq!([host.ip, guest.ip], [before[0].0, before[1].0]);
    assert!(![host.ip, guest.ip].contains(&newcomer.ip));
    guest.send(PORT, host.at(PORT), "still there?");
    host.expect(PORT, guest.at(PORT), "still there?");
}
