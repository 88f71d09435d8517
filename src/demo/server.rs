//! The game server: it takes inputs as they come, and sends everyone the world 30 times a second.

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use super::protocol::{Input, MAX_DATAGRAM, Message, REFEREE, TICKS_PER_SECOND};
use super::world::World;

const TICK: Duration = Duration::from_nanos(1_000_000_000 / TICKS_PER_SECOND as u64);
/// A player who is silent for three seconds has left.
const SILENT_TICKS: u8 = 3 * TICKS_PER_SECOND;
const PROBE_TICKS: u32 = 10;
/// The state of the round is repeated this often, so a lost datagram does not matter.
const ROUND_TICKS: u32 = 5;

struct GameServer {
    ticks: u32,
    world: World,
    /// One for each ship, so `MAX_SHIPS` bounds it.
    peers: BTreeMap<SocketAddr, Peer>,
    /// Emptied after every datagram and every tick.
    outbox: Vec<(SocketAddr, Vec<u8>)>,
}

struct Peer {
    ship: u8,
    /// The key of its `Hello`. The page sends one, and the bots do not.
    key: Option<u32>,
    seq: u16,
    silent_ticks: u8,
}

pub fn run(socket: &UdpSocket) {
    let mut server = GameServer::new(fastrand::u64(..));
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

impl GameServer {
    fn new(seed: u64) -> Self {
        Self { ticks: 0, world: World::new(seed), peers: BTreeMap::new(), outbox: Vec::new() }
    }

    fn receive(&mut self, from: SocketAddr, datagram: &[u8]) {
        let Some(message) = Message::decode(datagram) else { return };
        match &message {
            Message::Join { name } => self.admit(from, name, None),
            Message::Hello { key, name } => self.admit(from, name, Some(*key)),
            _ => {}
        }
        let Some(peer) = self.peers.get_mut(&from) else { return };
        peer.silent_ticks = 0;
        let (ship, is_person) = (peer.ship, peer.key.is_some());
        match message {
            Message::Hello { name, .. } => *self.world.name_mut(ship) = name,
            Message::Input(input) => self.steer(ship, is_person, input),
            Message::Ping { token } => {
                self.outbox.push((from, peer.encode(&Message::Pong { token })))
            }
            Message::Say { text } => {
                let name = self.world.name_mut(ship).clone();
                self.broadcast(&Message::Chat { author: ship, name, text });
            }
            Message::Leave => {
                self.peers.remove(&from);
                self.world.leave(ship);
            }
            _ => {}
        }
    }

    /// Gives a new address the ship that has its key, or else a new ship if there is room.
    fn admit(&mut self, address: SocketAddr, name: &str, key: Option<u32>) {
        if self.peers.contains_key(&address) {
            return;
        }
        let moved = self.peers.extract_if(.., |_, peer| key.is_some() && peer.key == key).next();
        if let Some((_, peer)) = moved {
            self.peers.insert(address, peer);
        } else if let Some(ship) = self.world.join(name.into()) {
            let peer = Peer { ship, key, seq: 0, silent_ticks: 0 };
            self.peers.insert(address, peer);
        } else {
            self.outbox.push((address, Message::Full.encode(0)));
        }
    }

    /// The first person to play gets a new round, so that the bots have no head start.
    fn steer(&mut self, ship: u8, is_person: bool, input: Input) {
        let mut people = self.peers.values().filter(|peer| peer.key.is_some());
        if is_person && !people.any(|peer| self.world.is_playing(peer.ship)) {
            self.world.restart();
        }
        self.world.steer(ship, input);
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
        if self.ticks.is_multiple_of(ROUND_TICKS) {
            self.broadcast(&Message::Round(self.world.round()));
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

    use super::super::world::MAX_SHIPS;
    use super::*;

    fn client(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    fn hello(key: u32, name: &str) -> Vec<u8> {
        Message::Hello { key, name: name.into() }.encode(0)
    }

    fn names(server: &GameServer) -> Vec<String> {
        server.world.snapshot(0).ships.into_iter().map(|ship| ship.name).collect()
    }

    #[test]
    fn a_key_keeps_its_ship_at_a_new_address_and_under_a_new_name() {
        let mut server = GameServer::new(1);
        server.receive(client(1), &hello(7, "Ada"));
        server.receive(client(2), &hello(8, "Bob"));
        server.receive(client(3), &hello(7, "Ada"));
        assert_eq!(names(&server), ["Ada", "Bob"]);
        assert!(server.peers.keys().eq(&[client(2), client(3)]));

        server.receive(client(3), &hello(7, "Grace"));
        assert_eq!(names(&server), ["Grace", "Bob"]);
    }

    #[test]
    fn a_ship_goes_as_soon_as_its_player_leaves() {
        let mut server = GameServer::new(1);
        server.receive(client(1), &hello(7, "Ada"));
        server.receive(client(2), &hello(8, "Bob"));
        server.receive(client(1), &Message::Leave.encode(0));
        assert_eq!(names(&server), ["Bob"]);
    }

    #[test]
    fn only_the_first_person_to_play_restarts_the_round() {
        let mut server = GameServer::new(1);
        let mut play = |port, join: Vec<u8>| {
            server.receive(client(port), &join);
            server.receive(client(port), &Message::Input(Input::default()).encode(0));
            let countdown = server.world.round().countdown;
            (0..TICKS_PER_SECOND).for_each(|_| server.tick());
            countdown
        };
        assert_eq!(play(1, Message::Join { name: "Bot".into() }.encode(0)), 0);
        assert_eq!(play(2, hello(7, "Ada")), 3);
        assert_eq!(play(3, hello(8, "Bob")), 2);
    }

    #[test]
    fn a_full_arena_says_so_and_has_room_again_once_the_silent_have_left() {
        let mut server = GameServer::new(1);
        let join = Message::Join { name: "Ada".into() }.encode(0);
        (0..100).for_each(|port| server.receive(client(port), &join));
        assert_eq!(server.peers.len(), usize::from(MAX_SHIPS));
        assert_eq!(server.outbox.last(), Some(&(client(99), Message::Full.encode(0))));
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
        let (mut server, mut rng, mut checked) = (GameServer::new(1), Rng::with_seed(2), 0);
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..150)).map(|_| rng.char(..)).collect();
            let [speed, heading, aim, _] = rng.u32(..).to_le_bytes();
            let message = match rng.u8(..10) {
                0 => Message::Join { name: text },
                1 => Message::Say { text },
                2 => Message::Ping { token: rng.u32(..) },
                3 => Message::Snapshot(server.world.snapshot(0)),
                4 => Message::Hello { key: rng.u32(..24), name: text },
                5 if rng.bool() => Message::Leave,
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
