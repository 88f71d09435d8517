//! What a typical filter costs for each packet, against the least that calling Lua can cost.
//!
//! `cargo bench --bench script` fails if the filter takes more than five times an empty hook.

use std::hint::black_box;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use mlua::{Function, HookTriggers, Lua, VmState};
use tollbridge::config::{Fallback, Script};
use tollbridge::metrics::Metrics;
use tollbridge::model::{Direction, Moment, Packet, SessionInfo, Transport, Verdict};
use tollbridge::script::{Effects, MEMORY, Scripts, TICK};

const ROUNDS: usize = 101;
const CALLS_PER_ROUND: u32 = 20_000;
const MOST_RATIO: f64 = 5.0;

const TYPICAL_FILTER: &str = r#"
function on_packet(packet, session)
  if packet.len > 1400 then return packet:drop("oversize") end
  local kind, flags, sequence = packet:unpack("<BBI2", 1)
  if kind == 255 and flags == 255 and sequence == 65535 then return packet:drop("marker") end
  local state = session.state
  state.packets = (state.packets or 0) + 1
end
"#;

fn main() -> ExitCode {
    let (mut empty, mut filter) = (empty_hook(), typical_filter());
    // In turns, so that whatever else the machine does slows both alike.
    let (empty, filter) = (0..ROUNDS).map(|_| (nanos(&mut empty), nanos(&mut filter))).unzip();
    let (empty, filter) = (median(empty), median(filter));
    println!("empty hook, through mlua        {empty:6.0} ns");
    println!("typical filter, through the host{filter:6.0} ns");
    println!("ratio                           {:6.2} (at most {MOST_RATIO})", filter / empty);
    if filter / empty <= MOST_RATIO { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Under the host's instruction hook and memory limit. Its two arguments are made beforehand.
fn empty_hook() -> impl FnMut() {
    let lua = Lua::new();
    let every_tick = HookTriggers::new().every_nth_instruction(TICK);
    lua.set_global_hook(every_tick, |_, _| Ok(VmState::Continue)).unwrap();
    lua.set_memory_limit(MEMORY).unwrap();
    let hook: Function = lua.load("function(packet, session) end").eval().unwrap();
    let (packet, session) = (lua.create_table().unwrap(), lua.create_table().unwrap());
    move || {
        let _alive = &lua;
        hook.call::<()>((&packet, &session)).unwrap();
    }
}

/// As the pipeline calls it, on a packet of 100 bytes.
fn typical_filter() -> impl FnMut() {
    let script = Script::built_in("filter.lua", TYPICAL_FILTER.as_bytes());
    let metrics = Metrics::default().route("bench");
    let scripts = Scripts::load(&[script], Fallback::Drop, &metrics, &Arc::default()).unwrap();
    let info = SessionInfo {
        id: 1,
        route: "bench".into(),
        transport: Transport::Udp,
        client: "192.0.2.1:5000".parse().unwrap(),
        local: "192.0.2.2:7777".parse().unwrap(),
        request: None,
        claims: Default::default(),
    };
    let mut session = scripts.attach(Rc::new(info)).unwrap();
    let mut packet = Packet::copy_of(&[1; 100]);
    move || {
        let (from, mut effects) = (Direction::FromClient, Effects::default());
        let verdict = session.on_packet(from, &mut packet, Moment::START, &mut effects);
        assert_eq!(verdict, Verdict::Pass);
        black_box(effects);
    }
}

fn nanos(call: &mut impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..CALLS_PER_ROUND).for_each(|_| call());
    start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS_PER_ROUND)
}

fn median(mut rounds: Vec<f64>) -> f64 {
    rounds.sort_by(f64::total_cmp);
    rounds[rounds.len() / 2]
}
