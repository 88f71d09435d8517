//! Decoded packets, `on_message`, and changes to messages.

use super::*;
use crate::decode::{self, Decoder, Handle, Protocol};
use crate::model::{DecodeError, Decoded, Fields, Message, Name, Value};

/// Each message is a letter and a digit, which is both its `n` and its `deep.list.1`.
struct Pairs;

impl Protocol for Pairs {
    fn name(&self) -> Name {
        "pairs".into()
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(Self)
    }

    fn encode(&self, _: Direction, decoded: &Decoded) -> Result<Vec<u8>, String> {
        let pair = |message: &Message| match message.fields.get("n") {
            Some(Value::Unsigned(n @ 0..=9)) => Ok(format!("{}{n}", message.name)),
            _ => Err("`n` must be a digit".to_owned()),
        };
        decoded.messages.iter().map(pair).collect::<Result<String, _>>().map(Into::into)
    }
}

impl Decoder for Pairs {
    fn decode(&mut self, _: Direction, data: &Bytes, out: &mut Decoded) -> Result<(), DecodeError> {
        (out.seq, out.acks) = (Some(3), vec![u64::MAX]);
        out.extra.put("raw", data.clone());
        for (index, pair) in data.chunks(2).enumerate() {
            let &[letter, digit @ b'0'..=b'9'] = pair else {
                return Err(DecodeError::new("n", index * 2 + 1, "no digit"));
            };
            let deep = Fields::default().with("list", vec![Value::from(digit - b'0')]);
            let fields = Fields::default().with("n", digit - b'0').with("deep", deep);
            out.messages.push(Message::unknown(char::from(letter).to_string(), fields));
        }
        Ok(())
    }
}

impl Rig {
    /// The bytes that pass, or the reason why none do.
    fn judge(&mut self, data: &str) -> Result<String, String> {
        let (from, mut packet) = (Direction::FromClient, Packet::copy_of(data.as_bytes()));
        let read = |data: &Bytes| decode::decode(&Pairs, &mut Pairs, from, data);
        let decoded = Some((Rc::new(Handle::Local(Box::new(Pairs))), read(&packet.data)));
        let reading = &mut Reading { decoded, duplicate: true, ..Reading::default() };
        let verdict = self.pass_read(from, &mut packet, reading);
        assert_eq!(reading.decoded.as_ref().unwrap().1, read(&packet.data));
        match verdict {
            Verdict::Pass => Ok(String::from_utf8(packet.data.into()).unwrap()),
            Verdict::Drop(reason) | Verdict::Answer(reason) | Verdict::Close(reason) => {
                Err(reason.to_string())
            }
        }
    }

    #[track_caller]
    fn turns(&mut self, data: &str, into: &str) {
        assert_eq!(self.judge(data), Ok(into.into()), "{}", self.log.text());
    }

    /// What `TRACE` has seen since this was last asked.
    fn trace(&mut self) -> String {
        let seen: Vec<_> = self
            .effects
            .sends
            .drain(..)
            .map(|(_, seen)| String::from_utf8_lossy(&seen).into_owned())
            .collect();
        seen.join(" ")
    }
}

const TRACE: &str = "function on_packet(p, s) s:send_to_client('[' .. p.data .. ']') end
    function on_message(m, p, s) s:send_to_client(m.name .. m.fields.n) end";

fn on_message(body: &str) -> String {
    format!("function on_message(message, packet, session)\n{body}\nend")
}

#[test]
fn a_packet_shows_its_outline_and_only_while_it_has_one() {
    let mut rig = Rig::on_packet(
        "local d = packet.decoded
        if packet.data == 'plain' then
          assert(d == nil and packet.error == nil and packet.duplicate == false) return
        end
        assert(d == packet.decoded and d.protocol == 'pairs' and d.kind == 'data' and d.seq == 3)
        assert(d.acks[1] == -1 and d.raw == 'a1b2' and #d.messages == 2)
        assert(d.messages[2].name == 'b' and d.messages[2].fields.deep.list[1] == 2)
        assert(packet.error == nil and packet.duplicate and not packet.late)",
    );
    rig.turns("a1b2", "a1b2");
    rig.passes("plain");
}

#[test]
fn a_malformed_packet_has_an_error_and_no_calls_for_messages() {
    let checks = "function on_packet(p) local e = p.error
        assert(e.field == 'n' and e.offset == 3 and e.problem == 'no digit')
        assert(#p.decoded.messages == 1) end";
    let mut rig = Rig::new(&[checks, TRACE]);
    rig.turns("a1b", "a1b");
    assert_eq!(rig.trace(), "[a1b]");
}

#[test]
fn changes_to_the_tables_reach_nobody() {
    let vandal = on_message("message.fields.n = 9 packet.decoded.messages[1].name = 'z'");
    let checks = "function on_packet(p) assert(p.decoded.messages[1].name == 'a') end";
    let mut rig = Rig::new(&[&vandal, checks, TRACE]);
    rig.turns("a1b2", "a1b2");
    assert_eq!(rig.trace(), "[a1b2] a1 b2");
}

#[test]
fn a_script_gets_only_the_messages_that_it_names() {
    let only = config::Script { messages: Some(vec!["b".into()]), ..script("a", TRACE.as_bytes()) };
    let mut rig = Rig::of(&[only], Fallback::Drop);
    rig.turns("a1b2c3b4", "a1b2c3b4");
    rig.turns("a1", "a1");
    rig.passes("unknown");
    assert_eq!(rig.trace(), "[a1b2c3b4] b2 b4");
}

#[test]
fn set_and_drop_show_at_once_and_to_later_scripts() {
    let edits = on_message(
        "if message.name == 'a' then message:drop('no_a') message:drop() assert(message.fields.n) end
        if message.name == 'b' and message.fields.n == 2 then
          assert(packet.decoded.raw == 'b2c4')
          message:set('n', 7)
          assert(message.fields.deep.list[1] == 7 and packet.data == 'b7c4' and packet.len == 4)
          assert(packet.decoded.raw == 'b7c4')
        end",
    );
    let mut rig = Rig::new(&[&edits, TRACE]);
    rig.turns("a1a3b2c4", "b7c4");
    assert_eq!(rig.trace(), "[b7c4] b7 c4");
    assert_eq!(rig.effects.dropped_messages, vec![(Direction::FromClient, word("no_a")); 2]);
    assert_eq!(rig.judge("a1a2"), Err("no_a".into()));
    assert_eq!(rig.trace(), "");
}

#[test]
fn a_close_after_a_drop_holds_even_if_the_message_was_the_packets_only_one() {
    let script =
        on_message("if message.name == 'a' then message:drop() session:close('cheat') end");
    for packet in ["a1b2", "a1"] {
        assert_eq!(
            Rig::new(&[&script]).judge(packet),
            Rig::new(&[&on_message("session:close('cheat')")]).judge(packet)
        );
    }
}

#[test]
fn a_wrong_change_is_an_error_at_its_line() {
    for (body, expected) in [
        ("message:set('n', 10)", "message:set: `n` must be a digit"),
        ("message:set('depe', 1)", "a message has no `depe`; did you mean `deep`?"),
        ("message:set('deep.lists', 1)", "the message has no `deep.lists`; did you mean `list`?"),
        ("message:set('deep.list.0', 1)", "the message has no `deep.list.0`; the list has 1"),
        ("message:set('n.x', 1)", "the message has no `n.x`"),
        ("message:set('n')", "a field's value must be a string, a number"),
        ("local t = {} t[1] = t message:set('n', t)", "tables are nested over 16 deep"),
        ("message:drop() message:set('n', 1)", "message:set: the message has been dropped"),
        ("packet:replace('c1') message:drop()", "message:drop cannot follow packet:replace"),
        ("message.set('n', 1)", "write message:set(...), with a colon"),
        ("message.name = 'b'", "a message's fields cannot be assigned"),
        ("print(message.feilds)", "a message has no `feilds`"),
    ] {
        let mut rig = Rig::new(&[&on_message(body)]);
        assert_eq!(rig.judge("a1b2"), Err("script_error".into()), "{body}");
        rig.logged(&format!("1.lua:2: {expected}"));
    }
}

#[test]
fn a_kept_message_is_an_error() {
    let keeps = "function on_message(m) kept = m end function on_tick() kept:drop() end";
    let mut rig = Rig::new(&[keeps]);
    rig.turns("a1", "a1");
    rig.tick().unwrap();
    rig.logged("this message was kept from another call");
}

#[test]
fn only_the_failing_calls_changes_are_discarded() {
    let body = "if message.name == 'c' then assert(packet.data == 'a0b2c3') end
        message:set('n', 0)
        if message.name == 'b' then message:drop() error('no') end";
    let mut rig = Rig::of(&numbered(&[&on_message(body)]), Fallback::Pass);
    rig.turns("a1b2c3", "a0b2c0");
    assert_eq!(rig.effects.dropped_messages, []);
}

#[test]
fn replaced_bytes_are_decoded_afresh() {
    let early = format!("{TRACE} function on_packet(p) p:replace('x8y9') end");
    let mut rig = Rig::new(&[&early]);
    rig.turns("a1", "x8y9");
    assert_eq!(rig.trace(), "x8 y9");

    let late = on_message("message:set('n', 0) packet:replace(packet.data .. 'z5')");
    let mut rig = Rig::new(&[&late, TRACE]);
    rig.turns("a1b2", "a0b2z5");
    assert_eq!(rig.trace(), "[a0b2z5] a0 b2 z5");
}

#[test]
fn one_budget_covers_a_packet_even_across_failures() {
    for body in ["for _ = 1, 100000 do end", "for _ = 1, 100000 do end error('no')"] {
        let script = on_message(body);
        let mut rig = Rig::of(&numbered(&[&script, &script]), Fallback::Pass);
        rig.turns("a1a1", "a1a1");
        assert_eq!(rig.judge("a1a1a1"), Err("script_error".into()));
    }
}

#[test]
fn tables_are_paid_for_by_size_and_only_when_read() {
    let large = "a1".repeat(10_000);
    Rig::on_packet("").turns(&large, &large);
    let mut rig = Rig::on_packet("local _ = packet.decoded");
    assert_eq!(rig.judge(&large), Err("script_error".into()));
    rig.logged("1.lua:2: over the budget of 250000 steps");
}

#[test]
fn link_figures_are_fresh_and_nil_until_measured() {
    let mut rig = Rig::on_packet(
        "local link = session.link
        assert(next(link.client) == nil and link.server.loss == nil)
        session:send_to_client(tostring(link.server.rtt or 'none'))",
    );
    rig.passes("");
    rig.session.info.links.borrow_mut()[1].note_round_trip(Duration::from_millis(40));
    rig.passes("");
    assert_eq!(rig.trace(), "none 0.04");
}
