//! The rules: collect gems, shoot other ships to spill theirs, and be first to the winning score.

use std::collections::BTreeMap;
use std::f32::consts::TAU;

use fastrand::Rng;

use super::protocol::{Input, Item, Point, REFEREE, Round, Ship, Snapshot, TICKS_PER_SECOND};

// Together these three keep a snapshot inside one datagram.
pub const MAX_SHIPS: u8 = 16;
const MAX_SHOTS: usize = 64;
const MAX_GEMS: usize = 40;

const WIDTH: f32 = 960.0;
const HEIGHT: f32 = 720.0;
const SHIP_RADIUS: f32 = 20.0;
const GEM_REACH: f32 = 32.0;
const FRESH_GEMS: usize = 12;
/// The mean time between fresh gems.
const GEM_TICKS: u8 = 10;
const SPILLED_GEMS: u8 = 3;
const SHOT_SPEED: f32 = 20.0;
const HEALTH: u8 = 3;
const BOUNTY: u8 = 2;
const WINNING_SCORE: u8 = 50;
const RELOAD_TICKS: u8 = 9;
const RESPAWN_TICKS: u8 = 40;
const RESTART_TICKS: u8 = 3 * TICKS_PER_SECOND;
const INTERMISSION_TICKS: u8 = 5 * TICKS_PER_SECOND;

#[derive(Default)]
pub struct World {
    players: BTreeMap<u8, Player>,
    /// Each with its heading.
    shots: Vec<(Item, u8)>,
    gems: Vec<Item>,
    last_item: u16,
    /// Ticks until the next round. Nothing moves until then.
    countdown: u8,
    /// The ship that has won, until the next round starts.
    winner: Option<u8>,
    rng: Rng,
}

#[derive(Default)]
struct Player {
    ship: Ship,
    /// The ship enters the arena with its first input. Until then its player only watches.
    input: Option<Input>,
    /// Ticks until the ship can fire, or until it comes back if it is wrecked.
    wait: u8,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), ..Self::default() }
    }

    /// Returns the new ship's id, or `None` if the arena is full.
    pub fn join(&mut self, name: String) -> Option<u8> {
        let id = (0..MAX_SHIPS).find(|id| !self.players.contains_key(id))?;
        let ship = Ship { id, name, at: random_point(&mut self.rng), ..Ship::default() };
        self.players.insert(id, Player { ship, ..Player::default() });
        Some(id)
    }

    pub fn leave(&mut self, id: u8) {
        self.players.remove(&id);
        self.winner.take_if(|winner| *winner == id);
    }

    pub fn name_mut(&mut self, id: u8) -> &mut String {
        &mut self.players.get_mut(&id).expect("each peer has a ship").ship.name
    }

    pub fn is_playing(&self, id: u8) -> bool {
        self.players.get(&id).is_some_and(|player| player.input.is_some())
    }

    /// Accepts any speed, because catching cheats is the filter's job.
    pub fn steer(&mut self, id: u8, input: Input) {
        let Some(player) = self.players.get_mut(&id) else { return };
        (player.ship.speed, player.ship.aim) = (input.speed, input.aim);
        if player.input.replace(input).is_none() {
            player.ship.health = HEALTH;
        }
    }

    /// Abandons the round, and counts down to a new one.
    pub fn restart(&mut self) {
        self.reset();
        self.countdown = RESTART_TICKS;
    }

    /// Advances one tick, and returns the winner's name if that ended a round.
    pub fn step(&mut self) -> Option<String> {
        if self.countdown > 0 {
            self.countdown -= 1;
            if self.countdown == 0 {
                self.reset();
            }
            return None;
        }
        self.move_ships();
        self.move_shots();
        if self.gems.len() < FRESH_GEMS && self.rng.u8(..GEM_TICKS) == 0 {
            let at = random_point(&mut self.rng);
            self.gems.push(item(&mut self.last_item, REFEREE, at));
        }
        let winner = self.players.values().find(|player| player.ship.score >= WINNING_SCORE)?;
        (self.winner, self.countdown) = (Some(winner.ship.id), INTERMISSION_TICKS);
        self.shots.clear();
        Some(winner.ship.name.clone())
    }

    pub fn round(&self) -> Round {
        Round {
            goal: WINNING_SCORE,
            countdown: self.countdown.div_ceil(TICKS_PER_SECOND),
            winner: self.winner.unwrap_or(REFEREE),
        }
    }

    pub fn snapshot(&self, you: u8) -> Snapshot {
        Snapshot {
            you,
            ships: self.players.values().map(|player| player.ship.clone()).collect(),
            shots: self.shots.iter().map(|(shot, _)| *shot).collect(),
            gems: self.gems.clone(),
        }
    }

    fn reset(&mut self) {
        self.winner = None;
        self.shots.clear();
        for Player { ship, input, wait } in self.players.values_mut() {
            (ship.score, ship.health, *wait) = (0, input.map_or(0, |_| HEALTH), 0);
        }
    }

    fn move_ships(&mut self) {
        for Player { ship, input, wait } in self.players.values_mut() {
            let Some(input) = input else { continue };
            *wait = wait.saturating_sub(1);
            if ship.health == 0 {
                if *wait == 0 {
                    (ship.health, ship.at) = (HEALTH, random_point(&mut self.rng));
                }
                continue;
            }
            if input.thrust {
                ship.at = ship.at.moved(input.heading, input.speed.into()).clamped();
            }
            if input.fire && *wait == 0 && self.shots.len() < MAX_SHOTS {
                self.shots.push((item(&mut self.last_item, ship.id, ship.at), input.aim));
                *wait = RELOAD_TICKS;
            }
            let taken = self.gems.extract_if(.., |gem| gem.at.distance(ship.at) < GEM_REACH);
            ship.score = ship.score.saturating_add(taken.count() as u8);
        }
    }

    fn move_shots(&mut self) {
        for (mut shot, heading) in std::mem::take(&mut self.shots) {
            shot.at = shot.at.moved(heading, SHOT_SPEED);
            let inside = (0.0..WIDTH).contains(&shot.at.x) && (0.0..HEIGHT).contains(&shot.at.y);
            if inside && !self.strike(shot) {
                self.shots.push((shot, heading));
            }
        }
    }

    /// Whether the shot hit a ship.
    fn strike(&mut self, shot: Item) -> bool {
        let struck = self.players.values_mut().find(|Player { ship, .. }| {
            ship.id != shot.owner && ship.health > 0 && ship.at.distance(shot.at) < SHIP_RADIUS
        });
        let Some(Player { ship, wait, .. }) = struck else { return false };
        ship.health -= 1;
        if ship.health > 0 {
            return true;
        }
        *wait = RESPAWN_TICKS;
        let spilled = ship.score.min(SPILLED_GEMS);
        ship.score -= spilled;
        for _ in 0..usize::from(spilled).min(MAX_GEMS - self.gems.len()) {
            let at = ship.at.moved(self.rng.u8(..), self.rng.u8(30..90).into()).clamped();
            self.gems.push(item(&mut self.last_item, ship.id, at));
        }
        if let Some(shooter) = self.players.get_mut(&shot.owner) {
            shooter.ship.score = shooter.ship.score.saturating_add(BOUNTY);
        }
        true
    }
}

fn item(last_id: &mut u16, owner: u8, at: Point) -> Item {
    *last_id = last_id.wrapping_add(1);
    Item { id: *last_id, owner, at }
}

fn random_point(rng: &mut Rng) -> Point {
    Point { x: (0.05 + 0.9 * rng.f32()) * WIDTH, y: (0.05 + 0.9 * rng.f32()) * HEIGHT }
}

impl Point {
    pub fn distance(self, other: Self) -> f32 {
        (other.x - self.x).hypot(other.y - self.y)
    }

    pub fn heading_to(self, other: Self) -> u8 {
        // Casts through a signed integer, so that negative angles wrap.
        ((other.y - self.y).atan2(other.x - self.x) / TAU * 256.0).round() as i16 as u8
    }

    fn moved(self, heading: u8, distance: f32) -> Self {
        let (sin, cos) = (f32::from(heading) / 256.0 * TAU).sin_cos();
        Self { x: self.x + cos * distance, y: self.y + sin * distance }
    }

    fn clamped(self) -> Self {
        Self {
            x: self.x.clamp(SHIP_RADIUS, WIDTH - SHIP_RADIUS),
            y: self.y.clamp(SHIP_RADIUS, HEIGHT - SHIP_RADIUS),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::protocol::{MAX_DATAGRAM, MAX_NAME, Message};
    use super::*;

    #[test]
    fn the_fullest_snapshot_fits_a_datagram() {
        let mut world = World::new(1);
        while world.join("n".repeat(MAX_NAME)).is_some() {}
        let thing = item(&mut 0, 0, Point::default());
        (world.shots, world.gems) = (vec![(thing, 0); MAX_SHOTS], vec![thing; MAX_GEMS]);
        assert!(Message::Snapshot(world.snapshot(0)).encode(0).len() < MAX_DATAGRAM);
    }

    #[test]
    fn a_wreck_spills_gems_and_its_bounty_can_win_the_round() {
        let mut world = World::new(1);
        for (name, x) in [("hunter", 100.0), ("prey", 400.0)] {
            let id = world.join(name.into()).unwrap();
            world.steer(id, Input::default());
            let ship = &mut world.players.get_mut(&id).unwrap().ship;
            (ship.at, ship.score) = (Point { x, y: 300.0 }, WINNING_SCORE - BOUNTY);
        }
        world.steer(0, Input { fire: true, ..Input::default() });
        assert_eq!((0..60).find_map(|_| world.step()).as_deref(), Some("hunter"));
        let seen = world.snapshot(0);
        assert_eq!((seen.ships[0].score, seen.ships[1].health), (WINNING_SCORE, 0));
        assert_eq!(
            seen.gems.iter().filter(|gem| gem.owner == 1).count(),
            usize::from(SPILLED_GEMS)
        );
    }

    #[test]
    fn the_result_stands_through_the_intermission_and_then_scores_start_from_zero() {
        let mut world = World::new(1);
        let id = world.join("Ada".into()).unwrap();
        world.steer(id, Input { speed: 9, thrust: true, ..Input::default() });
        world.players.get_mut(&id).unwrap().ship.score = WINNING_SCORE;
        assert_eq!(world.step().as_deref(), Some("Ada"));
        assert_eq!(world.round(), Round { goal: WINNING_SCORE, countdown: 5, winner: id });

        let result = world.snapshot(id);
        for _ in 0..INTERMISSION_TICKS {
            assert_eq!(world.snapshot(id), result);
            assert_eq!(world.step(), None);
        }
        assert_eq!(world.round(), Round { goal: WINNING_SCORE, countdown: 0, winner: REFEREE });
        assert_eq!(world.snapshot(id).ships[0].score, 0);
    }

    #[test]
    fn a_ship_stays_out_of_the_arena_until_its_first_input() {
        let mut world = World::new(1);
        let id = world.join("Ada".into()).unwrap();
        world.restart();
        for _ in 0..2 * RESTART_TICKS {
            world.step();
            assert_eq!(world.snapshot(id).ships[0].health, 0);
        }
        world.steer(id, Input::default());
        assert_eq!(world.snapshot(id).ships[0].health, HEALTH);
    }
}
