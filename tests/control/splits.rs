//! Packets in which a server could find a message that the decoder does not show to a filter.

use crate::support::Transport::Udp;
use crate::support::*;

const NO_BANG: &str = "function on_message(message, packet)
  local fields = message.fields
  if message.name == 'JOIN' or fields.pieces and fields.data:find('!') then packet:drop('no') end
end";

type Piece = fn(message: u16, index: u16, count: u16, data: &[u8]) -> Vec<u8>;
const PROTOCOLS: [(&str, Piece); 2] = [("enet", enet), ("raknet", raknet)];

/// Every piece of a message has the same size.
fn enet(message: u16, index: u16, count: u16, data: &[u8]) -> Vec<u8> {
    let (start, length) = (1 + message * count, data.len() as u16);
    let short = [start + index, start, length].map(u16::to_be_bytes);
    let [count, index, length] = [count, index, length].map(u32::from);
    let long = [count, index, count * length, index * length].map(u32::to_be_bytes);
    [&[0, 0, 0x88, 1], short.as_flattened(), long.as_flattened(), data].concat()
}

fn raknet(message: u16, index: u16, count: u16, data: &[u8]) -> Vec<u8> {
    let (bits, number) = (data.len() as u16 * 8, u32::from(message * count + index));
    let place = [0, count, message, 0, index].map(u16::to_be_bytes);
    let header = [&[0x84, 0, 0, 0, 0x50][..], &bits.to_be_bytes(), &number.to_le_bytes()[..3]];
    [&header.concat(), place.as_flattened(), data].concat()
}

struct Game {
    proxy: Proxy,
    client: Peer,
    far: Peer,
    _server: Server,
}

impl Game {
    fn start(decoder: &str, script: &str, first: &[u8]) -> Self {
        let server = Server::manual(Udp);
        let keys = format!("decoder: {decoder}\nlimits: {{packets_per_second: off}}");
        let proxy = Proxy::scripted(Udp, &server, script, &keys);
        let mut client = proxy.client();
        client.send(first);
        let mut far = server.accept();
        far.expect(first);
        Self { proxy, client, far, _server: server }
    }

    #[track_caller]
    fn passes(&mut self, packet: Vec<u8>) {
        self.client.send(&packet);
        self.far.expect(packet);
    }

    #[track_caller]
    fn drops(&mut self, packet: Vec<u8>, reason: &str) {
        let query = format!("dropped_packets_total reason={reason}");
        let before = self.proxy.metric(&query);
        self.client.send(packet);
        self.proxy.await_metric(&query, before + 1);
    }
}

#[test]
fn other_messages_do_not_push_a_split_message_past_a_filter() {
    for (decoder, piece) in PROTOCOLS {
        let mut game = Game::start(decoder, NO_BANG, &piece(0, 0, 2, b"\x86"));
        (1..64).for_each(|message| game.passes(piece(message, 0, 2, b"\x86")));
        game.drops(piece(64, 0, 2, b"\x86"), "malformed");
        game.proxy.await_log("beyond the bounds of reassembly");
        game.drops(piece(0, 1, 2, b"!"), "no");
        game.passes(piece(1, 1, 2, b"."));
        game.passes(piece(64, 0, 2, b"\x86"));
    }
}

#[test]
fn an_unreliable_message_that_was_given_up_cannot_be_completed_by_its_first_piece() {
    let unreliable = |message, index, data| {
        let mut packet = enet(message, index, 2, data);
        packet[2..6].copy_from_slice(&[12, 1, 0, 0]);
        packet
    };
    // The second flood is longer than the decoder's record of pieces.
    for others in [64, 1_100] {
        let mut game = Game::start("enet", NO_BANG, &unreliable(0, 1, b"!"));
        (1..=others).for_each(|message| game.passes(unreliable(message, 0, b"a")));
        game.drops(unreliable(0, 0, b"a"), "malformed");
        game.passes(unreliable(others, 1, b"."));
    }
}

#[test]
fn a_repeated_raknet_handshake_does_not_push_a_split_message_past_a_filter() {
    let magic = b"\0\xff\xff\0\xfe\xfe\xfe\xfe\xfd\xfd\xfd\xfd\x12\x34\x56\x78";
    let (address_and_mtu, guid) = (b"\x04\x80\xff\xff\xfe\x12\x34\x05\xd4", &[0; 8]);
    let shake_hands = |game: &mut Game| {
        game.passes([&[7][..], magic, address_and_mtu, guid].concat());
        let reply = [&[8][..], magic, guid, address_and_mtu, &[0]].concat();
        game.far.send(&reply);
        game.client.expect(reply);
    };
    let mut game = Game::start("raknet", NO_BANG, &raknet(0, 0, 2, b"\x86"));
    game.passes(raknet(1, 0, 2, b"\x86a"));
    game.passes(raknet(1, 1, 2, b"."));
    shake_hands(&mut game);
    game.drops(raknet(0, 1, 2, b"!"), "no");
    // A client that has reconnected uses a finished message's id again.
    game.passes(raknet(1, 0, 2, b"\x86b"));
    game.drops(raknet(1, 1, 2, b"!"), "no");
    // A server that did start afresh holds only the second piece.
    game.passes(raknet(0, 1, 2, b"."));
    shake_hands(&mut game);
    game.drops(raknet(0, 0, 2, b"\x86!"), "malformed");
}

#[test]
fn a_message_too_large_to_check_is_stopped_only_where_a_filter_would_miss_it() {
    let data = [0x86; 8_000];
    for (decoder, piece) in PROTOCOLS {
        let start = |script| {
            let mut game = Game::start(decoder, script, &piece(0, 0, 200, &data));
            (1..130).for_each(|index| game.passes(piece(0, index, 200, &data)));
            game
        };
        start(NO_BANG).drops(piece(0, 130, 200, &data), "malformed");
        let mut unfiltered = start("function on_packet() end");
        (130..200).for_each(|index| unfiltered.passes(piece(0, index, 200, &data)));
    }
}

#[test]
fn a_servers_download_passes_a_filter_and_pushes_out_nothing_of_the_clients() {
    for (decoder, piece) in PROTOCOLS {
        let mut game = Game::start(decoder, NO_BANG, &piece(0, 0, 2, b"\x86"));
        for message in 0..100 {
            game.far.send(piece(message, 0, 2, b"\x86"));
            game.client.expect(piece(message, 0, 2, b"\x86"));
        }
        game.drops(piece(0, 1, 2, b"!"), "no");
    }
}

#[test]
fn enet_fragments_are_checked_as_the_server_places_them() {
    let mut game = Game::start("enet", NO_BANG, &enet(0, 0, 2, b"a"));
    let edited = |byte: &[u8], position: usize, value| {
        let mut packet = enet(0, 1, 2, byte);
        packet[position] = value;
        packet
    };
    let (sequence, count, offset) = (5, 13, 25);
    game.drops(edited(b"!", sequence, 1), "no");
    game.drops(edited(b".", offset, 0), "malformed");
    game.drops(edited(b".", count, 3), "malformed");
    game.drops(enet(0, 0, 2, b"!"), "malformed");
    game.passes(enet(0, 1, 2, b"."));
    game.passes(enet(0, 1, 2, b"."));
}

#[test]
fn an_unreal_packet_that_fits_two_layouts_does_not_hide_a_command() {
    // With a `max_packet` of 512 it has two actors' bunches, and with 1024 it has a `JOIN`.
    let both = b"\x01\0\x0a\x08\0\x0a\xb0\x61\0\x02\x20\x40\x60\x40\x81\
        \xd2\x53\x92\x13\0\x0a\x70\x02\0\0\0\0\0\0\0\0\0\x40";
    let mut game = Game::start("unreal1", NO_BANG, &control_line(0, "HELLO VER=469"));
    game.drops(both.into(), "malformed");
    game.passes(control_line(1, "NETSPEED 2600"));

    let hello = control_line(0, "HELLO VER=469");
    Game::start("{name: unreal1, max_packet: 512}", NO_BANG, &hello).passes(both.into());
    let mut game = Game::start("{name: unreal1, max_packet: 1024}", NO_BANG, &[0, 0x40]);
    game.drops(both.into(), "no");
}

#[test]
fn other_servers_do_not_push_a_split_message_past_a_filter() {
    let servers: Vec<_> = (0..20).map(|_| Server::echo(Udp)).collect();
    let allow: Vec<_> = servers.iter().map(|server| &server.url).collect();
    let keys = format!("decoder: enet\nscripts: a.lua\nallow: {allow:?}");
    let proxy = Proxy::run(&Proxy::config("ws://:0", "prefix", &keys), &[("a.lua", NO_BANG)]);
    let to = |server: &Server, packet: &[u8]| {
        [&[127, 0, 0, 1][..], &server.address.port().to_be_bytes(), packet].concat()
    };
    let (mut client, ping) = (proxy.client(), [0, 0, 5, 255, 0, 1]);
    client.echo(to(&servers[0], &enet(0, 0, 2, b"a")));
    for server in &servers[1..] {
        (0..3).for_each(|_| client.echo(to(server, &ping)));
    }
    client.send(to(&servers[0], &enet(0, 1, 2, b"!")));
    proxy.await_metric("dropped_packets_total reason=no", 1);

    servers[1..].iter().for_each(|server| client.send(to(server, &enet(0, 0, 2, b"a"))));
    proxy.await_metric("dropped_packets_total reason=malformed", 5);
}
