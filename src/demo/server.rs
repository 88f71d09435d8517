//! The game server: it takes inputs as they come, and sends everyone the world 30 times a second.

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use super::protocol::{MAX_DATAGRAM, Message, REFEREE};
use super::world::World;

const TICK: Duration = Duration::from_nanos(1_000_000_000 / 30);
/// A player who is silent for three seconds has left.
const SILENT_TICKS: u8 = 90;
const PROBE_TICKS: u32 = 10;

struct Server {
    ticks: u32,
    world: World,
    /// One for each ship, so bounded as ships are.
    peers: BTreeMap<SocketAddr, Peer>,
    /// Emptied after every datagram and every tick.
    outbox: Vec<(SocketAddr, Vec<u8>)>,
}

struct Peer {
    ship: u8,
    name: String,
    seq: u16,
    silent_ticks: u8,
}

pub fn run(socket: &UdpSocket) {
    let mut server = Server::new(fastrand::u64(..));
    let mut buffer = [0; MAX_DATAGRAM];
    let mut next_tick = Instant::now();
    loop {
        let now = Instant::now();
        if now >= next_tick {
            server.tick();
            // After a stall the game carries on, rather than racing to catch up.
            next_tick = (next_tick + TICK).max(now);
        } else if socket.set_read_timeout(Some(next_tick - now)).is_ok()
            && let Ok((len, from)) = socket.recv_from(&mut buffer)
        {
            server.receive(from, &buffer[..len]);
        }
        for (to, datagram) in server.outbox.drain(..) {
            // A failed send is one more lost datagram.
            let _ = socket.send_to(&datagram, to);
        }
    }
}

impl Server {
    fn new(seed: u64) -> Self {
        Self { ticks: 0, world: World::new(seed), peers: BTreeMap::new(), outbox: Vec::new() }
    }

    fn receive(&mut self, from: SocketAddr, datagram: &[u8]) {
        let Some(message) = Message::decode(datagram) else { return };
        let Some(peer) = self.peers.get_mut(&from) else {
            if let Message::Join { name } = message {
                self.admit(from, name);
            }
            return;
        };
        peer.silent_ticks = 0;
        match message {
            Message::Input(input) => self.world.steer(peer.ship, input),
            Message::Ping { token } => {
                self.outbox.push((from, peer.encode(&Message::Pong { token })))
            }
            Message::Say { text } => {
                let line = Message::Chat { author: peer.ship, name: peer.name.clone(), text };
                self.broadcast(&line);
            }
            _ => {}
        }
    }

    /// A full arena does not answer, and clients keep asking.
    fn admit(&mut self, address: SocketAddr, name: String) {
        let Some(ship) = self.world.join(name.clone()) else { return };
        self.peers.insert(address, Peer { ship, name, seq: 0, silent_ticks: 0 });
    }

    fn tick(&mut self) {
        for (_, peer) in self.peers.extract_if(.., |_, peer| peer.silent_ticks >= SILENT_TICKS) {
            self.world.leave(peer.ship);
        }
        if let Some(winner) = self.world.step() {
            let text = format!("{winner} wins the round!");
            self.broadcast(&Message::Chat { author: REFEREE, name: "Referee".into(), text });
        }
        self.ticks = self.ticks.wrapping_add(1);
        if self.ticks.is_multiple_of(PROBE_TICKS) {
            self.broadcast(&Message::Probe { token: self.ticks });
        }
        for (address, peer) in &mut self.peers {
            peer.silent_ticks += 1;
            let snapshot = Message::Snapshot(self.world.snapshot(peer.ship));
            self.outbox.push((*address, peer.encode(&snapshot)));
        }
    }

    fn broadcast(&mut self, message: &Message) {
        for (address, peer) in &mut self.peers {
            self.outbox.push((*address, peer.encode(message)));
        }
    }
}

impl Peer {
    fn encode(&mut self, message: &Message) -> Vec<u8> {
        self.seq = self.seq.wrapping_add(1);
        message.encode(self.seq)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::super::protocol::Input;
    use super::super::world::MAX_SHIPS;
    use super::*;

    fn client(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    #[test]
    fn a_full_arena_has_room_again_once_the_silent_have_left() {
        let mut server = Server::new(1);
        let join = Message::Join { name: "Ada".into() }.encode(0);
        (0..100).for_each(|port| server.receive(client(port), &join));
        assert_eq!(server.peers.len(), usize::from(MAX_SHIPS));
        for _ in 0..=SILENT_TICKS {
            server.receive(client(3), &Message::Ping { token: 0 }.encode(0));
            server.tick();
        }
        server.receive(client(99), &join);
        assert!(server.peers.keys().eq(&[client(3), client(99)]));
        assert_eq!(server.world.snapshot(0).ships.len(), 2);
    }

    #[test]
    fn whatever_arrives_the_server_sends_only_well_formed_datagrams() {
        let (mut server, mut rng, mut checked) = (Server::new(1), Rng::with_seed(2), 0);
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..150)).map(|_| rng.char(..)).collect();
            let [speed, heading, aim, _] = rng.u32(..).to_le_bytes();
            let message = match rng.u8(..8) {
                0 => Message::Join { name: text },
                1 => Message::Say { text },
                2 => Message::Ping { token: rng.u32(..) },
                3 => Message::Snapshot(server.world.snapshot(0)),
                _ => Message::Input(Input { speed, heading, aim, thrust: rng.bool(), fire: true }),
            };
            let mut datagram = message.encode(rng.u16(..));
            let at = rng.usize(..datagram.len());
            match rng.u8(..6) {
                0 => datagram.truncate(at),
                1 => datagram[at] = rng.u8(..),
                2 => datagram.push(rng.u8(..)),
                3 => rng.fill(&mut datagram[at..]),
                _ => {}
            }
            server.receive(client(rng.u16(..24)), &datagram);
            if rng.u8(..40) == 0 {
                server.tick();
            }
            for (_, sent) in server.outbox.drain(..) {
                assert!(sent.len() < MAX_DATAGRAM);
                assert_eq!(Message::decode(&sent).unwrap().encode(0)[2..], sent[2..]);
                checked += 1;
            }
        }
        assert!(checked > 1000, "only {checked} datagrams were sent");
    }
}
