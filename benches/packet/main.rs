//! What a packet costs in a typical filter, in each decoder, and in a list.
//!
//! `cargo bench --bench packet` fails if the filter takes more than five times an empty hook that
//! is handed the packet, if a decoder takes more than three times that, or if a look-up in a list
//! of a million entries takes more than twice as long as in one of ten.

mod decoders;
mod lists;

use std::hint::black_box;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use mlua::{Function, HookTriggers, Lua, VmState};
use tollbridge::config::Script;
use tollbridge::decode::Reading;
use tollbridge::metrics::Metrics;
use tollbridge::model::{Direction, Fallback, Moment, Packet, SessionInfo, Transport, Verdict};
use tollbridge::script::{MEMORY, ScriptServices, Scripts, TICK};

const ROUNDS: usize = 101;
const CALLS_PER_ROUND: u32 = 20_000;
const MOST_RATIO: f64 = 5.0;
const MOST_DECODER_RATIO: f64 = 3.0;

const TYPICAL_FILTER: &str = include_str!("../filter.lua");

/// The same work with no host around it: no objects, no checks and no handler for errors.
const BARE_FILTER: &str = r#"
local unpack = string.unpack
return function(data, state)
  if #data > 1400 then return "oversize" end
  local kind, flags, sequence = unpack("<BBI2", data, 1)
  if kind == 255 and flags == 255 and sequence == 65535 then return "marker" end
  state.packets = (state.packets or 0) + 1
end
"#;

const EMPTY_HOOK: &str = "return function(packet, session) end";
const PACKET: [u8; 100] = [1; 100];

type Case = Box<dyn FnMut()>;

fn main() -> ExitCode {
    let lua = [
        ("empty hook, handed no new packet", through_mlua(EMPTY_HOOK, None)),
        ("empty hook, handed the packet", through_mlua(EMPTY_HOOK, Some(&PACKET))),
        ("the filter's work, without the host", through_mlua(BARE_FILTER, Some(&PACKET))),
        (
            "typical filter, through the host",
            through_the_host(TYPICAL_FILTER, &Arc::default(), vec![Packet::copy_of(&PACKET)]),
        ),
    ];
    let lists = lists::cases();
    let look_ups = lists.len();
    let mut cases: Vec<_> = lua.into_iter().chain(decoders::cases()).chain(lists).collect();
    // In turns, so that whatever else the machine does slows all alike.
    let round = |_| cases.iter_mut().map(|(_, case)| nanos(case)).collect::<Vec<_>>();
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let medians: Vec<_> =
        (0..cases.len()).map(|case| median(rounds.iter().map(|round| round[case]))).collect();
    for ((name, _), nanos) in cases.iter().zip(&medians) {
        println!("{name:40}{nanos:6.0} ns");
    }
    let (medians, look_ups) = medians.split_at(medians.len() - look_ups);
    let [call, empty, _, filter, ref decoders @ ..] = medians[..] else {
        unreachable!("see above")
    };
    let slowest = decoders.iter().copied().fold(0.0, f64::max) / empty;
    println!("filter / hook handed no new packet      {:6.2}", filter / call);
    println!(
        "filter / hook handed the packet         {:6.2} (at most {MOST_RATIO})",
        filter / empty
    );
    println!(
        "slowest decoder / that hook             {slowest:6.2} (at most {MOST_DECODER_RATIO})"
    );
    let growth = look_ups.chunks(2).map(|pair| pair[1] / pair[0]).fold(0.0, f64::max);
    println!("look-up in a million / in ten, at most  {growth:6.2} (at most 2)");
    if filter / empty <= MOST_RATIO && slowest <= MOST_DECODER_RATIO && growth <= 2.0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// `Function::call`, under the host's instruction hook and memory limit. The session is a table
/// made beforehand. The packet is a string, the cheapest form in which Lua can be handed one.
fn through_mlua(source: &str, packet: Option<&'static [u8]>) -> Case {
    let lua = Lua::new();
    let every_tick = HookTriggers::new().every_nth_instruction(TICK.into());
    lua.set_global_hook(every_tick, |_, _| Ok(VmState::Continue)).unwrap();
    lua.set_memory_limit(MEMORY).unwrap();
    let hook: Function = lua.load(source).eval().unwrap();
    let (unchanged, session) = (lua.create_table().unwrap(), lua.create_table().unwrap());
    Box::new(move || match packet {
        Some(data) => hook.call((lua.create_string(data).unwrap(), &session)).unwrap(),
        None => hook.call((&unchanged, &session)).unwrap(),
    })
}

/// As the pipeline calls it, with each of the packets in turn.
fn through_the_host(source: &str, shared: &Arc<ScriptServices>, mut packets: Vec<Packet>) -> Case {
    let script = Script::built_in("filter.lua", source.as_bytes());
    let metrics = Metrics::default().route("bench");
    let scripts = Scripts::load(&[script], Fallback::Drop, &metrics, shared).unwrap();
    let info = SessionInfo {
        id: 1,
        route: "bench".into(),
        transport: Transport::Udp,
        client: "192.0.2.1:5000".parse().unwrap(),
        local: "192.0.2.2:7777".parse().unwrap(),
        request: None,
        links: Default::default(),
        tags: Default::default(),
        room: Default::default(),
        claims: Default::default(),
    };
    let mut session = scripts.attach(Rc::new(info)).unwrap();
    let mut turns = (0..packets.len()).cycle();
    Box::new(move || {
        let (from, mut effects) = (Direction::FromClient, None);
        let verdict = session.on_packet(
            from,
            &mut packets[turns.next().unwrap()],
            &mut Reading::default(),
            Moment::START,
            &mut effects,
        );
        assert_eq!(verdict, Verdict::Pass);
        black_box(effects);
    })
}

fn nanos(call: &mut Case) -> f64 {
    let start = Instant::now();
    (0..CALLS_PER_ROUND).for_each(|_| call());
    start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS_PER_ROUND)
}

fn median(rounds: impl Iterator<Item = f64>) -> f64 {
    let mut rounds: Vec<_> = rounds.collect();
    rounds.sort_by(f64::total_cmp);
    rounds[rounds.len() / 2]
}
