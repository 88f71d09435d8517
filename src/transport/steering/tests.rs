//! The kernel runs the program on real datagrams.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::*;
use crate::model::Transport;
use crate::transport::bind::{self, Stack};

const WORKERS: usize = 3;

struct Port {
    number: u16,
    sockets: Vec<UdpSocket>,
    steering: Steering,
}

#[derive(Debug, PartialEq)]
enum Fate {
    Other(usize),
    Player(usize),
    Dropped(BlockCause),
}

impl Port {
    fn open() -> Self {
        let any = "[::]:0".parse().unwrap();
        let (address, mut group) = bind::group(Transport::Udp, any, Stack::Dual, WORKERS).unwrap();
        let steering = Steering::take_from(&mut group, WORKERS).unwrap();
        Self {
            number: address.port(),
            sockets: group.into_iter().map(Into::into).collect(),
            steering,
        }
    }

    fn fate_of(&self, client: &UdpSocket) -> Fate {
        let drops = || self.steering.sinks.each_ref().map(|it| sys::dropped_datagrams(it).unwrap());
        let (before, deadline) = (drops(), Instant::now() + Duration::from_secs(60));
        let loopback = if address(client).is_ipv4() { "127.0.0.1" } else { "::1" };
        client.send_to(b"hello", (loopback, self.number)).unwrap();
        while Instant::now() < deadline {
            match self.sockets.iter().position(|it| it.recv(&mut [0; 8]).is_ok()) {
                Some(index @ ..WORKERS) => return Fate::Other(index),
                Some(index) => return Fate::Player(index - WORKERS),
                None => {}
            }
            let has_dropped = |&cause: &_| drops()[cause as usize] != before[cause as usize];
            if let Some(cause) = BlockCause::ALL.into_iter().find(has_dropped) {
                return Fate::Dropped(cause);
            }
        }
        panic!("the datagram has vanished");
    }

    fn flood_from(&self, client: SocketAddr) {
        (0..FLOOD).for_each(|_| self.steering.note_refusal(client));
    }

    fn update(&self, block: Option<Block>) -> [u32; 2] {
        self.steering.update(|_| block).unwrap()
    }
}

fn client(ip: &str) -> UdpSocket {
    UdpSocket::bind((ip, 0)).unwrap()
}

fn address(client: &UdpSocket) -> SocketAddr {
    client.local_addr().unwrap()
}

fn block(network: &str, port: Option<u16>, cause: BlockCause) -> Option<Block> {
    Some(Block { network: network.parse().unwrap(), port, cause })
}

#[test]
fn a_player_keeps_its_worker_and_changes_its_socket() {
    for ip in ["127.0.0.1", "127.200.3.4", "::1"] {
        let (port, clients) = (Port::open(), Vec::from_iter((0..90).map(|_| client(ip))));
        let worker_of = |client| match port.fate_of(client) {
            Fate::Other(worker) => worker,
            other => panic!("{other:?}"),
        };
        let workers: Vec<_> = clients.iter().map(worker_of).collect();
        assert!((0..WORKERS).all(|worker| workers.contains(&worker)), "{workers:?}");

        clients[10..].iter().for_each(|it| port.steering.add_player(address(it)));
        port.update(None);
        for (index, (client, worker)) in clients.iter().zip(workers).enumerate() {
            let socket = if index < 10 { Fate::Other } else { Fate::Player };
            assert_eq!(port.fate_of(client), socket(worker));
        }
    }
}

#[test]
fn a_player_is_one_until_its_last_session_ends() {
    let (port, client) = (Port::open(), client("127.0.0.1"));
    (0..2).for_each(|_| port.steering.add_player(address(&client)));
    for is_player in [true, false] {
        port.steering.remove_player(address(&client));
        port.update(None);
        assert_eq!(matches!(port.fate_of(&client), Fate::Player(_)), is_player);
    }
}

#[test]
fn the_earliest_players_are_kept_when_the_program_is_full() {
    let (port, [first, last]) = (Port::open(), ["127.0.0.1"; 2].map(client));
    let others =
        (1..2 * MAX_PLAYERS as u16).map(|number| SocketAddr::from(([127, 9, 9, 9], number)));
    let players = [address(&first)].into_iter().chain(others).chain([address(&last)]);
    players.for_each(|it| port.steering.add_player(it));
    // The longest blocks that there are, and more of them than are kept.
    for number in 0..2 * MAX_BLOCKS as u16 {
        port.flood_from((IpAddr::from([0xfd00, 1, 1, 1, 1, 1, 1, number]), 1).into());
    }
    let own = |it: SocketAddr| Block {
        network: it.ip().into(),
        port: Some(1),
        cause: BlockCause::Banned,
    };
    port.steering.update(|it| Some(own(it))).unwrap();
    assert!(matches!(port.fate_of(&first), Fate::Player(_)));
    assert!(matches!(port.fate_of(&last), Fate::Other(_)));
}

#[test]
fn halving_keeps_the_newest_blocks_and_never_fewer_than_the_least() {
    let kept = |count: usize| newer_half(&Vec::from_iter(0..count)).to_vec();
    assert_eq!(kept(LEAST_BLOCKS + 1), Vec::from_iter(1..=LEAST_BLOCKS));
    assert_eq!(kept(MAX_BLOCKS), Vec::from_iter(MAX_BLOCKS / 2..MAX_BLOCKS));
}

#[test]
fn a_block_covers_its_network_and_port_and_nothing_else() {
    use BlockCause::{Banned, Denied};
    let clients = ["127.0.4.1", "127.0.4.1", "127.0.7.255", "127.0.8.0", "::1"].map(client);
    let port_of = |index: usize| Some(address(&clients[index]).port());
    for (block, covered) in [
        (block("127.0.4.0/22", None, Denied), &[0, 1, 2][..]),
        (block("127.0.4.1/32", None, Banned), &[0, 1]),
        (block("127.0.4.1/32", port_of(1), Banned), &[1]),
        (block("0.0.0.0/0", None, Denied), &[0, 1, 2, 3]),
        (block("::/0", None, Denied), &[4]),
        (block("::/64", None, Banned), &[4]),
        (block("::1/128", port_of(4), Banned), &[4]),
        (block("::2/127", None, Denied), &[]),
    ] {
        let (port, cause) = (Port::open(), block.unwrap().cause);
        port.flood_from(address(&clients[0]));
        port.update(block);
        let is_dropped = |&index: &usize| port.fate_of(&clients[index]) == Fate::Dropped(cause);
        assert_eq!(Vec::from_iter((0..clients.len()).filter(is_dropped)), covered, "{block:?}");
        assert_eq!(port.update(block)[cause as usize], covered.len() as u32);
    }
}

#[test]
fn a_block_lasts_only_while_there_is_a_flood_and_a_ban() {
    let (port, client) = (Port::open(), client("127.0.0.1"));
    let ban = block("127.0.0.1/32", None, BlockCause::Banned);
    let is_dropped = || matches!(port.fate_of(&client), Fate::Dropped(_));
    port.steering.note_refusal(address(&client));
    port.update(ban);
    assert!(!is_dropped());

    port.flood_from(address(&client));
    for counted in [0, 1, 1] {
        assert_eq!(port.update(ban), [0, counted]);
        assert!(is_dropped());
    }
    assert_eq!(port.update(None), [0, 1]);
    assert!(!is_dropped());

    port.flood_from(address(&client));
    assert_eq!([(); 3].map(|()| port.update(ban)), [[0; 2]; 3]);
    assert!(!is_dropped());
}

#[test]
fn a_broadcast_is_not_counted_as_a_drop() {
    let (port, [banned, other]) = (Port::open(), ["127.0.4.1", "127.0.0.1"].map(client));
    let ban = block("127.0.4.1/32", None, BlockCause::Banned);
    port.flood_from(address(&banned));
    port.update(ban);
    assert_eq!(port.fate_of(&banned), Fate::Dropped(BlockCause::Banned));
    other.set_broadcast(true).unwrap();
    other.send_to(b"anyone?", ("127.255.255.255", port.number)).unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while port.steering.sinks.iter().map(|it| sys::dropped_datagrams(it).unwrap()).sum::<u32>() < 4
    {
        assert!(Instant::now() < deadline, "every sink gets a copy");
    }
    assert_eq!(port.update(ban), [0, 1]);
}
