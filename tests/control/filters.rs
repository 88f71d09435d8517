//! Packets that a script's message filter has to hold against.

use crate::support::Transport::Udp;
use crate::support::*;

const NO_INFO: &str = "function on_message(message, packet)
  if message.name == 'info_request' then packet:drop('no') end
end";
/// It lacks the final zero, which servers do not insist on.
const CUT_INFO: &[u8] = b"\xff\xff\xff\xffTSource Engine Query";
const PLAYERS: &[u8] = b"\xff\xff\xff\xffUabcd";

#[test]
fn what_does_not_decode_does_not_pass_a_message_filter() {
    let by_list = "function on_packet(packet) packet:drop('no') end";
    let cases = [
        ("decoder: a2s\nscripts: a.lua", NO_INFO),
        ("decoder: auto\nscripts: a.lua", NO_INFO),
        ("decoder: a2s\nscripts: [{file: a.lua, messages: [info_request]}]", by_list),
    ];
    for (keys, script) in cases {
        let server = Server::manual(Udp);
        let proxy = Proxy::run(&Proxy::config("udp://:0", &server.url, keys), &[("a.lua", script)]);
        let mut client = proxy.client();
        [CUT_INFO, PLAYERS].into_iter().for_each(|packet| client.send(packet));
        server.accept().expect(PLAYERS);
        proxy.await_metric("dropped_packets_total reason=malformed", 1);
        let line = proxy.await_log("cannot decode a packet");
        assert!(line["help"].as_str().unwrap().contains("`malformed: pass`"), "{line}");
    }
}

#[test]
fn a_query_of_another_game_does_not_hide_what_follows_from_a_filter_under_auto() {
    let script =
        "function on_message(m, packet) if m.name == 'JOIN' then packet:drop('no') end end";
    let server = Server::manual(Udp);
    let proxy = Proxy::scripted(Udp, &server, script, "decoder: auto");
    let query = b"\xff\xff\xff\xffgetstatus";
    let mut client = proxy.client();
    client.send(query);
    client.send(control_line(1, "JOIN"));
    client.send(query);
    let mut far = server.accept();
    far.expect(query);
    far.expect(query);

    let status = b"\xff\xff\xff\xffstatusResponse\n";
    far.send(status);
    client.expect(status);
    client.send("a Quake 3 netchan packet");
    far.expect("a Quake 3 netchan packet");
}

#[test]
fn what_does_not_decode_passes_where_no_filter_would_miss_it_or_the_route_says_so() {
    for keys in [
        "scripts: a.lua\nmalformed: pass",
        "scripts: [{file: a.lua, from: server}]",
        "scripts: [builtin:drop_duplicates, builtin:query_cache]",
    ] {
        let server = Server::manual(Udp);
        let config = Proxy::config("udp://:0", &server.url, &format!("decoder: a2s\n{keys}"));
        let proxy = Proxy::run(&config, &[("a.lua", NO_INFO)]);
        let mut client = proxy.client();
        client.send("a game's own packet");
        server.accept().expect("a game's own packet");
    }
}

#[test]
fn a_split_message_that_was_dropped_stays_refused_when_its_last_piece_is_resent() {
    fn enet(index: u8, byte: u8) -> Vec<u8> {
        let place = [0, 0, 0, 2, 0, 0, 0, index, 0, 0, 0, 2, 0, 0, 0, index];
        [&[0, 0, 0x88, 1, 0, 5 + index, 0, 5, 0, 1][..], &place, &[byte]].concat()
    }
    fn raknet(index: u8, byte: u8) -> Vec<u8> {
        vec![0x84, 0, 0, 0, 0x50, 0, 8, index, 0, 0, 0, 0, 0, 2, 0, 7, 0, 0, 0, index, byte]
    }
    let script = "function on_message(message, packet)
      if message.fields.pieces and message.fields.data:find('!') then packet:drop('no') end
    end";
    for (decoder, piece) in [("enet", enet as fn(u8, u8) -> Vec<u8>), ("raknet", raknet)] {
        let server = Server::manual(Udp);
        let proxy = Proxy::scripted(Udp, &server, script, &format!("decoder: {decoder}"));
        let (first, refused, allowed) = (piece(0, 0x86), piece(1, b'!'), piece(1, b'.'));
        let malformed = [&refused[..], &[0]].concat();
        let mut client = proxy.client();
        for packet in [&first, &refused, &refused, &malformed, &refused, &allowed] {
            client.send(packet);
        }
        let mut far = server.accept();
        far.expect(first);
        far.expect(allowed);
        proxy.await_metric("dropped_packets_total reason=no", 3);
    }
}
