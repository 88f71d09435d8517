//! Bots: ordinary UDP clients that chase gems and shoot at nearby ships. One of them cheats.

use std::net::UdpSocket;
use std::time::Duration;

use super::protocol::{self, Input, MAX_DATAGRAM, Message, Point, Snapshot};

/// How long a bot waits for a datagram before it asks to join again.
pub const REJOIN_TIMEOUT: Duration = Duration::from_secs(1);
const RANGE: f32 = 340.0;
/// The most that a bot turns in a tick, in 256ths of a turn.
const TURN: i8 = 14;
const TICKS_PER_SECOND: u32 = protocol::TICKS_PER_SECOND as u32;

pub struct BotProfile {
    name: &'static str,
    speed: u8,
    /// An honest bot says this occasionally, and the cheat floods the chat with it.
    catchphrase: &'static str,
    cheats: bool,
}

const fn honest(name: &'static str, speed: u8, catchphrase: &'static str) -> BotProfile {
    BotProfile { name, speed, catchphrase, cheats: false }
}

pub const PROFILES: &[BotProfile] = &[
    honest("Jitter", 6, "sorry, am I early or late?"),
    honest("Nagle", 4, "I'm saving my shots for one big batch"),
    honest("Datagram", 6, "I'd tell a UDP joke, but you might not get it"),
    honest("Loopback", 5, "no place like 127.0.0.1"),
    BotProfile { name: "Mallory", speed: 60, catchphrase: "too slow, noob", cheats: true },
];

pub fn run(socket: &UdpSocket, profile: &BotProfile) {
    let mut seq = 0u16;
    let mut send = |message: Message| {
        seq = seq.wrapping_add(1);
        // A failed send is one more lost datagram.
        let _ = socket.send(&message.encode(seq));
    };
    let mut buffer = [0; MAX_DATAGRAM];
    let (mut ticks, mut speak_at) = (0u32, fastrand::u32(1..if profile.cheats { 5 } else { 20 }));
    loop {
        send(Message::Join { name: profile.name.into() });
        let mut input = Input { speed: profile.speed, ..Input::default() };
        while let Ok(len) = socket.recv(&mut buffer) {
            match Message::decode(&buffer[..len]) {
                Some(Message::Snapshot(seen)) => steer(&mut input, &seen),
                Some(Message::Probe { token }) => {
                    send(Message::Echo { token });
                    continue;
                }
                _ => continue,
            }
            // A cheat rests for one second in three. At the top speed it would win most rounds.
            input.thrust &= !profile.cheats || ticks / TICKS_PER_SECOND % 3 < 2;
            send(Message::Input(input));
            ticks = ticks.wrapping_add(1);
            if ticks.is_multiple_of(TICKS_PER_SECOND) {
                send(Message::Ping { token: ticks });
            }
            if ticks / TICKS_PER_SECOND == speak_at {
                let times = if profile.cheats { 20 } else { 1 };
                (0..times).for_each(|_| send(Message::Say { text: profile.catchphrase.into() }));
                speak_at += fastrand::u32(60..180);
            }
        }
    }
}

fn steer(input: &mut Input, seen: &Snapshot) {
    let Some(me) = seen.ships.iter().find(|ship| ship.id == seen.you) else { return };
    // Each bot chases its own third of the gems, so that the bots do not fly as one flock.
    let targets = seen.gems.iter().filter(|gem| gem.id % 3 == u16::from(me.id % 3));
    let gem = nearest(me.at, targets.map(|gem| gem.at));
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
