//! Bots: ordinary UDP clients that chase gems and shoot, none too well, at neighbours.

use std::net::UdpSocket;
use std::time::Duration;

use super::protocol::{Input, MAX_DATAGRAM, Message, Point, Snapshot};

/// How long a bot waits for a datagram before it asks to join again.
pub const PATIENCE: Duration = Duration::from_secs(1);
const RANGE: f32 = 340.0;
/// The most that a bot turns in a tick, in 256ths of a turn.
const TURN: i8 = 14;

pub struct Character {
    name: &'static str,
    speed: u8,
    catchphrase: &'static str,
}

pub const CAST: &[Character] = &[
    Character { name: "Jitter", speed: 6, catchphrase: "sorry, am I early or late?" },
    Character { name: "Nagle", speed: 4, catchphrase: "I'm saving my shots for one big batch" },
    Character {
        name: "Datagram",
        speed: 6,
        catchphrase: "I'd tell a UDP joke, but you might not get it",
    },
    Character { name: "Checksum", speed: 5, catchphrase: "that score doesn't add up" },
    Character { name: "Loopback", speed: 5, catchphrase: "no place like 127.0.0.1" },
];

pub fn run(socket: &UdpSocket, character: &Character) {
    let mut seq = 0u16;
    let mut send = |message: Message| {
        seq = seq.wrapping_add(1);
        // A failed send is one more lost datagram.
        let _ = socket.send(&message.encode(seq));
    };
    let mut buffer = [0; MAX_DATAGRAM];
    let mut ticks_to_speak = fastrand::u16(30..600);
    loop {
        send(Message::Join { name: character.name.into() });
        let mut input = Input { speed: character.speed, ..Input::default() };
        while let Ok(len) = socket.recv(&mut buffer) {
            let Some(Message::Snapshot(seen)) = Message::decode(&buffer[..len]) else { continue };
            steer(&mut input, &seen);
            send(Message::Input(input));
            ticks_to_speak -= 1;
            if ticks_to_speak == 0 {
                send(Message::Say { text: character.catchphrase.into() });
                ticks_to_speak = fastrand::u16(1800..5400);
            }
        }
    }
}

fn steer(input: &mut Input, seen: &Snapshot) {
    let Some(me) = seen.ships.iter().find(|ship| ship.id == seen.you) else { return };
    // Each bot fancies its own third of the gems, which keeps them from flying as one flock.
    let fancied = seen.gems.iter().filter(|gem| gem.id % 3 == u16::from(me.id % 3));
    let gem = nearest(me.at, fancied.map(|gem| gem.at));
    let rivals = seen.ships.iter().filter(|ship| ship.id != me.id && ship.health > 0);
    let rival = nearest(me.at, rivals.map(|ship| ship.at)).filter(|at| me.at.distance(*at) < RANGE);

    let turn = |from: u8, to: Point| {
        let wanted = me.at.heading_to(to).wrapping_sub(from).cast_signed();
        from.wrapping_add_signed(wanted.clamp(-TURN, TURN))
    };
    input.thrust = gem.is_some();
    input.heading = gem.map_or(input.heading, |at| turn(input.heading, at));
    input.aim = rival.or(gem).map_or(input.aim, |at| turn(input.aim, at));
    input.fire = rival.is_some() && fastrand::u8(..18) == 0;
}

fn nearest(to: Point, among: impl Iterator<Item = Point>) -> Option<Point> {
    among.min_by(|a, b| to.distance(*a).total_cmp(&to.distance(*b)))
}
