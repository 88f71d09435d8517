//! What a real proxy captured.

use super::heard;
use crate::support::{Folder, Proxy, Server, Signal, Transport, each, finish, noise, tollbridge};

const SCRIPT: &str = "function on_packet(packet)
  if packet.data == 'cheat' then packet:drop('cheat') end
end";

#[test]
fn ten_clients_each_send_what_the_player_did() {
    each(Transport::ALL, |transport| {
        let (game, folder) = (Server::echo(transport), Folder::with(&[]));
        let dir = folder.path().join("captures");
        let more = format!("capture: {{dir: {}}}", dir.display());
        let mut proxy = Proxy::scripted(transport, &game, SCRIPT, &more);

        let (mut player, mut sent) = (proxy.client(), vec![b"cheat".to_vec()]);
        player.send(&sent[0]);
        for n in 0..8 {
            sent.push(noise(n, 1 + 150 * n));
            player.echo(&sent[n + 1]);
        }
        drop(player);
        proxy.signal(Signal::INT);
        proxy.wait();

        let server = Server::echo(transport);
        let arguments = ["replay", "captures", "--to", &server.url, "--clients", "10"];
        let exit = finish(&mut tollbridge(&folder, &arguments));
        assert_eq!(exit.code, 0, "{exit:?}");
        let bytes = 10 * sent.concat().len();
        // The server takes the framing off again, and would find no packets without it.
        let on_the_wire = bytes + if transport == Transport::Tcp { 90 * 4 } else { 0 };
        assert!(
            exit.stdout.contains(&format!("sent         90 packets, {on_the_wire} bytes")),
            "{exit:?}"
        );
        assert_eq!(heard(&server, bytes), vec![sent; 10]);
    });
}
