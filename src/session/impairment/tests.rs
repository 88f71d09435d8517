use super::*;
use crate::model::Step;

const CLIENT: Direction = Direction::FromClient;
const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Sends 100-byte packets, one every 10 ms, and gives the number and age of each that arrives.
fn arrivals(settings: Impair, lossy: bool, count: u32) -> Vec<(u32, Duration)> {
    let mut link = Impairment::new(Arc::new(settings));
    let sent_at = |number: u32| Moment::START + ms(10) * number;
    let mut arrived = Vec::new();
    for number in 0..=count {
        let now = sent_at(if number < count { number } else { u32::MAX });
        while let Some(due) = link.directions[0].line.due().filter(|&due| due <= now) {
            let data = link.directions[0].line.pop(due).unwrap().data;
            let number = u32::from_be_bytes(data[..4].try_into().unwrap());
            arrived.push((number, due - sent_at(number)));
        }
        let _ = link.admit(CLIENT, Packet::new(number.to_be_bytes().repeat(25)), lossy, now);
    }
    arrived
}

fn steady(conditions: Conditions) -> Impair {
    Impair::steady([conditions, Conditions::default()], Some(7))
}

fn numbers(arrivals: &[(u32, Duration)]) -> Vec<u32> {
    arrivals.iter().map(|&(number, _)| number).collect()
}

#[test]
fn loss_has_its_share_and_its_bursts_their_length() {
    for (loss, burst, run) in [(0.1, 0.0, 1.11), (0.1, 5.0, 5.0), (0.8, 2.0, 4.0)] {
        let link = Conditions { loss, burst, ..Conditions::default() };
        let arrived = numbers(&arrivals(steady(link), true, 100_000));
        let lost = 100_000.0 - arrived.len() as f64;
        let runs = arrived.windows(2).filter(|pair| pair[1] > pair[0] + 1).count() as f64;
        assert!((lost / 100_000.0 - loss).abs() < 0.01, "{lost} lost of {loss}");
        assert!((lost / runs / run - 1.0).abs() < 0.08, "{runs} runs of {burst}");
    }
}

#[test]
fn a_seed_repeats_the_losses_whatever_else_is_set() {
    let link = Conditions { loss: 0.3, ..Conditions::default() };
    let lost = |settings| numbers(&arrivals(settings, true, 200));
    assert_eq!(lost(steady(link)), lost(steady(Conditions { jitter: ms(5), ..link })));
    assert_ne!(lost(steady(link)), lost(Impair { seed: Some(8), ..steady(link) }));
}

#[test]
fn jitter_spreads_the_delay_and_keeps_the_order() {
    let link = Conditions { delay: ms(50), jitter: ms(20), ..Conditions::default() };
    let arrived = arrivals(steady(link), true, 1000);
    let ages = || arrived.iter().map(|&(_, age)| age);
    assert!(numbers(&arrived).into_iter().eq(0..1000));
    assert!((ms(30)..ms(35)).contains(&ages().min().unwrap()));
    assert!((ms(65)..=ms(70)).contains(&ages().max().unwrap()));
}

#[test]
fn packets_are_doubled_and_overtaken_in_their_shares() {
    let doubled = Conditions { duplicate: 0.1, ..Conditions::default() };
    assert!((10_900..11_100).contains(&arrivals(steady(doubled), true, 10_000).len()));
    let shuffled = Conditions { reorder: 0.05, ..Conditions::default() };
    let mut arrived = numbers(&arrivals(steady(shuffled), true, 10_000));
    assert!((400..560).contains(&arrived.windows(2).filter(|it| it[0] > it[1]).count()));
    arrived.sort_unstable();
    assert!(arrived.into_iter().eq(0..10_000));
}

#[test]
fn every_fault_makes_a_stream_late_and_leaves_it_whole_and_in_order() {
    let clean = Conditions::default();
    for (link, worst) in [
        (Conditions { rate: Some(5_000), ..clean }, ms(10_010)..ms(10_011)),
        (Conditions { jitter: ms(40), ..clean }, ms(35)..ms(41)),
        (Conditions { loss: 0.1, ..clean }, ms(200)..ms(6_201)),
        (Conditions { loss: 0.1, burst: 5.0, reorder: 0.3, ..clean }, ms(200)..ms(6_451)),
        (Conditions { reorder: 0.1, ..clean }, ms(10)..ms(251)),
    ] {
        let arrived = arrivals(steady(link), false, 1000);
        assert!(numbers(&arrived).into_iter().eq(0..1000), "{link:?}");
        let longest = arrived.iter().map(|&(_, age)| age).max().unwrap();
        assert!(worst.contains(&longest), "{longest:?} under {link:?}");
    }
}

#[test]
fn a_gap_in_a_trace_loses_datagrams_unless_it_is_a_stall_and_holds_a_stream() {
    let trace = |conditions| {
        let steps = [Step { at: ms(20), conditions }, Step { at: ms(40), ..Step::default() }];
        Impair { steps: [steps.into(), [].into()], seed: None }
    };
    let outage = Conditions { loss: 1.0, ..Conditions::default() };
    let stall = Conditions { stalled: true, ..Conditions::default() };
    let held = [(0, ms(0)), (1, ms(0)), (2, ms(20)), (3, ms(10)), (4, ms(0))];
    assert_eq!(numbers(&arrivals(trace(outage), true, 5)), [0, 1, 4]);
    assert_eq!(arrivals(trace(outage), false, 5), held);
    assert_eq!(arrivals(trace(stall), true, 5), held);
}
