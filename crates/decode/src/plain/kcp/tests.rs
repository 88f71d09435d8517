use std::collections::{BTreeMap, VecDeque};

use serde_json::json;
use tollbridge_model::Value;

use super::stream::{NO_START, OUT_OF_WINDOW};
use super::*;
use crate::plain::testing::{FromServer, Talk, survives_damage, taken_for};
use crate::splits::CONFLICT;

fn segment(command: u8, remaining: u8, sequence: u32, una: u32, data: &[u8]) -> Vec<u8> {
    let numbers = [1_000, sequence, una, data.len() as u32].map(u32::to_le_bytes);
    [&[7, 0, 0, 0, command, remaining, 128, 0], numbers.as_flattened(), data].concat()
}

fn push(sequence: u32, remaining: u8, data: &[u8]) -> Vec<u8> {
    segment(81, remaining, sequence, 0, data)
}

/// A decoder on a route with a filter.
#[derive(Default)]
struct Filter(Peers);

impl Filter {
    /// Returns the whole messages that the filter sees.
    fn send(&mut self, packet: Vec<u8>) -> std::result::Result<Vec<Bytes>, &'static str> {
        let decoded = crate::decode(&Kcp::default(), &mut self.0, FromClient, &packet.into());
        if let Some(why) = decoded.signals.unchecked {
            self.0.retract(FromClient);
            return Err(why);
        }
        let data = |message: &Message| match message.fields.get("data") {
            Some(Value::Bytes(data)) if message.name == "push" => Some(data.clone()),
            _ => None,
        };
        Ok(decoded.messages.iter().filter_map(data).collect())
    }

    fn acknowledge(&mut self, una: u32) {
        crate::decode(
            &Kcp::default(),
            &mut self.0,
            FromServer,
            &segment(82, 0, 0, una, b"").into(),
        );
    }
}

#[test]
fn segments_are_named_and_time_the_link() {
    let mut talk = Talk::new("kcp", &[]);
    assert_eq!(talk.read(FromClient, &push(0, 0, b"hi")).signals.ping, Some(1_000));
    assert_eq!(talk.read(FromServer, &segment(82, 0, 0, 1, b"")).signals.pong, Some(1_000));
    assert_eq!(
        talk.last(FromClient, &push(0, 0, b"hi")),
        json!({"is": "push", "sequence": 0, "time": 1000, "length": 2, "data": "6869", "resent": true})
    );
    assert_eq!(talk.last(FromClient, &push(1, 1, b"a"))["is"], "fragment");
    assert_eq!(
        talk.last(FromClient, &push(2, 0, b"b")),
        json!({"is": "push", "pieces": 2, "length": 2, "data": "6162"})
    );
    assert_eq!(talk.last(FromClient, &push(2, 0, b"b"))["is"], "fragment");
    let error = talk.error(FromClient, &segment(9, 0, 0, 0, b""));
    assert_eq!(error, "`command` at byte 4: 9 is no KCP command");
}

#[test]
fn only_a_clients_first_data_is_recognised() {
    assert_eq!(taken_for(&push(0, 0, b"hi")), "kcp client");
    for other in [push(1, 0, b"hi"), push(0, 0, b""), [push(0, 0, b"hi"), vec![0]].concat()] {
        assert_eq!(taken_for(&other), "");
    }
    survives_damage("kcp", &[[push(0, 1, b"a"), push(1, 0, b"b")].concat()]);
}

#[test]
fn a_retracted_piece_completes_its_message_again() {
    let mut filter = Filter::default();
    assert_eq!(filter.send(push(1, 0, b"b")), Ok(vec!["b".into()]));
    for _ in 0..2 {
        assert_eq!(filter.send(push(0, 1, b"a")), Ok(vec!["ab".into()]));
        filter.0.retract(FromClient);
    }
}

#[test]
fn pieces_that_a_receiver_would_join_differently_are_unchecked() {
    let mut filter = Filter::default();
    assert_eq!(filter.send(push(5, 1, b"a")), Ok(vec![]));
    assert_eq!(filter.send(push(6, 0, b"b")), Err(NO_START));
    filter.acknowledge(6);
    assert_eq!(filter.send(push(5, 1, b"!")), Err(CONFLICT));
    assert_eq!(filter.send(push(6, 1, b"!")), Err(CONFLICT));
    assert_eq!(filter.send(push(5 + 2_048, 0, b"!")), Err(OUT_OF_WINDOW));
    assert_eq!(filter.send(push(6, 0, b"b")), Ok(vec!["ab".into()]));
}

#[test]
fn invented_conversations_do_not_displace_the_real_one() {
    let mut filter = Filter::default();
    filter.send(push(0, 0, b"a")).unwrap();
    filter.acknowledge(1);
    for conv in 10..20 {
        let _ = filter.send([&[conv], &push(0, conv % 2, b"x")[1..]].concat());
    }
    assert_eq!(filter.send(push(0, 1, b"a")), Err(CONFLICT));
}

#[test]
fn a_filter_sees_every_message_before_the_receiver_gets_it() {
    let (mut filter, mut random) = (Filter::default(), fastrand::Rng::with_seed(1));
    let pieces = (0..1_500).flat_map(|_| (0..random.u8(1..6)).rev()).collect::<Vec<_>>();
    let mut unsent = (0_u32..).zip(pieces).peekable();
    let (mut unacked, mut buffer, mut una) = (VecDeque::new(), BTreeMap::new(), 0);
    let (mut shown, mut message, mut delivered) = (Vec::new(), Vec::new(), 0);
    for _ in 0..200_000 {
        unacked.extend(std::iter::from_fn(|| unsent.next_if(|it| it.0 < una + 512)));
        let Some((sequence, remaining)) = unacked.pop_front() else { break };
        let packet = push(sequence, remaining, &sequence.to_le_bytes());
        let Some(Ok(messages)) = (random.u8(..5) > 0).then(|| filter.send(packet)) else {
            unacked.push_back((sequence, remaining));
            continue;
        };
        shown.extend(messages);
        buffer.insert(sequence, remaining);
        while let Some(remaining) = buffer.remove(&una) {
            message.extend(una.to_le_bytes());
            una += 1;
            if remaining == 0 {
                assert!(shown.contains(&std::mem::take(&mut message).into()), "before {una}");
                delivered += 1;
            }
        }
        filter.acknowledge(una);
    }
    assert_eq!(delivered, 1_500);
}
