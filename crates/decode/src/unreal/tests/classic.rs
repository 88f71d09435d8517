//! Unreal Engine 1 to 3.

use super::*;

const HELLO: &str = "HELLO REV=101 MINVER=432 VER=469";

fn packet(id: u64) -> Bits {
    bits().int(14, id)
}

impl Bits {
    fn ack(self, id: u64) -> Self {
        self.bit(true).int(14, id)
    }

    fn opening(self) -> Self {
        self.int(5, 0b10110).int(10, 0).int(10, 1).int(3, 1)
    }

    fn control(self, sequence: u64, data: &Self) -> Self {
        self.int(3, 0b100).int(10, 0).int(10, sequence).int(3, 1).data(512, data)
    }

    fn unreliable(self, channel: u64, data: &Self) -> Self {
        self.int(3, 0).bounded(1023, channel).data(512, data)
    }
}

fn opening(data: &Bits) -> Bytes {
    packet(0).opening().data(512, data).end()
}

fn say(sequence: u64, line: &str) -> Bytes {
    packet(sequence).control(sequence, &bits().line(line)).end()
}

#[test]
fn a_hello_has_the_outline_of_every_decoder() {
    let hello = opening(&bits().line(HELLO));
    assert_eq!(hello[..5], [0x00, 0x80, 0x05, 0x20, 0x80]);
    assert_eq!(
        talk("unreal1", &[]).json(FromClient, &hello),
        json!({
            "protocol": "unreal1", "kind": "data", "seq": 0, "acks": [],
            "messages": [{"name": "HELLO", "fields": {"REV": "101", "MINVER": "432", "VER": "469"}}],
            "bunches": [{"open": true, "reliable": true, "type": 1, "channel": 0, "sequence": 1,
                "bits": 272, "data": format!("{:x}", bits().line(HELLO).plain())}],
        })
    );
}

#[test]
fn acks_wrap_and_actor_data_stays_bits() {
    let actor = bits().int(3, 0b101);
    let data = packet(9).ack(16_383).ack(1).unreliable(511, &actor).ack(0).end();
    let decoded = talk("unreal2", &[]).good(FromServer, &data);
    assert_eq!((&decoded.acks[..], decoded.signals.ack), (&[16_383, 1, 0][..], Some(1)));
    assert_eq!(decoded.signals.sequence.map(|it| (it.number, it.modulus)), Some((9, 16_384)));
    assert_eq!(json!(decoded)["bunches"], json!([{"channel": 511, "bits": 3, "data": "05"}]));
}

#[test]
fn commands_ignore_case_and_the_peers_own_are_not_known() {
    let lines = ["netspeed  20000", "Uses pkg=\"My Map\" PKG=x gen=", "FAILURE no a=b", "Mine 1 2"];
    let data = packet(1).control(2, &lines.iter().fold(bits(), |bits, it| bits.line(it))).end();
    let messages = talk("unreal1", &[]).good(FromServer, &data).messages;
    assert_eq!(messages.iter().map(|it| it.known).collect::<Vec<_>>(), [true, true, true, false]);
    assert_eq!(
        json!(messages),
        json!([
            {"name": "NETSPEED", "fields": {"text": "20000"}},
            {"name": "USES", "fields": {"PKG": "My Map", "GEN": ""}},
            {"name": "FAILURE", "fields": {"text": "no a=b"}},
            {"name": "MINE", "fields": {"text": "1 2"}},
        ])
    );
}

#[test]
fn a_bunch_that_is_sent_again_gives_no_second_message() {
    let (mut talk, join) = (talk("unreal1", &[]), bits().line("JOIN"));
    talk.error(FromClient, &packet(1).control(3, &join).bit(true).end());
    assert_eq!(talk.good(FromClient, &packet(2).control(3, &join).end()).messages.len(), 1);
    let again = talk.json(FromClient, &packet(3).control(3, &join).end());
    assert_eq!((&again["messages"], &again["bunches"][0]["repeat"]), (&json!([]), &json!(true)));
    // Neither other words under the same number, nor the other side's, nor those of the next lap.
    assert_eq!(talk.good(FromClient, &say(3, "HAVE")).messages.len(), 1);
    assert_eq!(talk.good(FromServer, &say(3, "JOIN")).messages.len(), 1);
    for sequence in 4..2_100 {
        assert_eq!(talk.good(FromClient, &say(sequence, "JOIN")).messages.len(), 1);
    }
}

#[test]
fn only_the_answer_to_a_real_challenge_verifies() {
    let verifies = |from, challenge: i32, response: i32| {
        let mut talk = talk("unreal1", &[]);
        talk.good(from, &say(1, &format!("CHALLENGE VER=469 CHALLENGE={challenge} STATS=0")));
        let login =
            say(2, &format!("LOGIN RESPONSE={response} URL=Index.unr?LAN?name=Anon?team=1"));
        let signals = talk.good(FromClient, &login).signals;
        assert_eq!(signals.player.unwrap(), "Anon");
        signals.verified || talk.good(FromServer, &say(2, "WELCOME LEVEL=x")).signals.verified
    };
    // 0xffffff13 ^ 0x93fe92ce ^ 0xffffffff ^ 0xffff0000
    assert!(verifies(FromServer, -1, 0x6c01_9222));
    assert!(!verifies(FromServer, -1, 0x6c01_9223));
    assert!(!verifies(FromClient, -1, 0x6c01_9222));
    assert!(!verifies(FromServer, 0, -1_812_032_818));

    assert!(talk("unreal2", &[]).0.knows_handshake());
    assert!(!talk("unreal2", &[("verify", "false")]).0.knows_handshake());
    assert!(!talk("unreal3", &[]).0.knows_handshake());
}

#[test]
fn limits_are_per_game() {
    let limits =
        [("packet_id_limit", "32768"), ("channel_limit", "1024"), ("sequence_limit", "4096")];
    let header = bits().int(15, 20_000).int(3, 0b100).int(10, 511).int(12, 3_000).int(3, 2);
    let decoded = talk("unreal2", &limits).json(FromServer, &header.data(512, &bits()).end());
    assert_eq!(decoded["seq"], 20_000);
    assert_eq!(decoded["bunches"][0]["sequence"], 3_000);
}

#[test]
fn limits_are_worked_out_from_the_traffic() {
    let mut random = fastrand::Rng::with_seed(2);
    for sizes in [[512, 512], [768, 768], [2_048, 1_500], [1_500, 1_500], [2_048, 2_048]] {
        for prefix in [&b""[..], b"abc"] {
            let start = |id| bits().bytes(prefix).int(14, id);
            let first = start(0).opening().data(sizes[0], &bits().bytes(&[29, 1])).end();
            assert_eq!(claims(&first), ["unreal3 client"]);
            let mut talk = talk("unreal3", &[]);
            talk.good(FromClient, &first);
            for (id, from) in (1..200).zip(Direction::BOTH.into_iter().cycle()) {
                let size = sizes[from as usize];
                let data = Bits((0..random.u64(..size * 7)).map(|_| random.bool()).collect());
                let packet = start(id).ack(id).int(3, 0).int(10, 5).data(size, &data).end();
                let decoded = talk.json(from, &packet);
                assert_eq!(decoded["bunches"][0]["data"], format!("{:x}", data.plain()));
            }
        }
    }
    let header = bits().int(15, 0).int(5, 0b10110).int(10, 0).int(12, 1).int(3, 1);
    let vanguard = header.data(512, &bits().line("HELLO VER=3000")).end();
    assert_eq!(claims(&vanguard), ["unreal2 client"]);
}

#[test]
fn an_error_names_the_limit_that_would_read_the_packet() {
    let data = packet(0).opening().data(2_048, &bits().bytes(&[29, 1])).end();
    for (from, key) in [(FromClient, "max_packet"), (FromServer, "server_max_packet")] {
        let error = talk("unreal3", &[("max_packet", "512")]).error(from, &data);
        assert!(error.ends_with(&format!("; `{key}: 2048` would read it")), "{error}");
    }
}

#[test]
fn the_third_generation_has_text_or_binary_control() {
    let mut early = talk("unreal3", &[]);
    let hello = early.json(FromClient, &opening(&bits().string("HELLO P=1 VER=3")));
    assert_eq!(hello["messages"][0]["fields"], json!({"P": "1", "VER": "3"}));
    let challenge = packet(0).control(1, &bits().string("CHALLENGE")).end();
    assert_eq!(early.good(FromServer, &challenge).messages[0].name, "CHALLENGE");

    assert_eq!(
        talk("unreal3", &[]).json(FromClient, &opening(&bits().bytes(&[26, 1])))["messages"],
        json!([{"name": "Control", "fields": {"type": 26, "data": "01"}}])
    );

    let name = |control, data: Bits| {
        let decoded = talk("unreal3", &[("control", control)]).any(FromClient, &opening(&data));
        decoded.messages.first().map(|message| message.name.to_string())
    };
    assert_eq!(name("text", bits().string("HELLO")).unwrap(), "HELLO");
    assert_ne!(name("binary", bits().string("HELLO")), Some("HELLO".into()));
    assert_eq!(name("text", bits().bytes(&[26, 1])), None);

    let settings = [
        ("control", "rising-storm-2"),
        ("max_packet", "2048"),
        ("server_max_packet", "512"),
        ("prefix_bytes", "3"),
    ];
    let (mut talk, start) = (talk("unreal3", &settings), bits().bytes(b"abc").int(14, 0));
    let login =
        bits().int(8, 4).int(32, 80_000).int(8, 5).string("0").string("?Name=Bo").int(64, 7);
    let decoded = talk.good(FromClient, &start.clone().opening().data(2_048, &login).end());
    assert_eq!(json!(decoded.messages[0]), json!({"name": "Netspeed", "fields": {"rate": 80_000}}));
    assert_eq!(decoded.signals.player.unwrap(), "Bo");
    let failure = start.control(1, &bits().int(8, 6).string("full")).end();
    assert_eq!(talk.json(FromServer, &failure)["messages"][0]["fields"]["text"], "full");
}

#[test]
fn auto_goes_by_what_the_hello_says() {
    let of_line = |line| claims(&opening(&bits().line(line)));
    assert_eq!(of_line(HELLO), ["unreal1 client"]);
    assert_eq!(of_line("HELLO MINVER=432 VER=4690"), ["unreal2 client"]);
    assert_eq!(of_line("HELLO REVISION=0 MINVER=1 VER=1065 STEAMID=7"), ["unreal2 client"]);
    assert_eq!(claims(&opening(&bits().string("HELLO P=1 VER=3"))), ["unreal3 client"]);
    assert_eq!(claims(&opening(&bits().bytes(&[29, 1]))), ["unreal3 client"]);
    assert!(of_line("GOODBYE VER=469").is_empty() && claims(&packet(1).end()).is_empty());
}

#[test]
fn faults_have_their_field_and_byte() {
    let error = |data: Bytes| talk("unreal1", &[]).error(FromClient, &data);
    assert_eq!(error(Bytes::from_static(&[1, 0])), "`terminator` at byte 1: it is missing");
    assert_eq!(
        error(packet(0).opening().int(12, 4_000).end()),
        "`bunch.data` at byte 6: the packet ends too soon"
    );
    assert_eq!(
        error(opening(&bits().bytes(b"\x3fJOIN"))),
        "`command` at byte 6: the string is longer than its room"
    );
    let crowd = (0..300).fold(packet(0), |packet, _| packet.unreliable(1, &bits()));
    assert!(error(crowd.end()).ends_with("there are more than 256"));
    assert!(error(opening(&bits().bytes(&[0; 65]))).ends_with("there are more than 64"));
}

#[test]
fn damage_gives_errors_and_no_panic() {
    let actor = packet(3).ack(1).unreliable(5, &bits().int(21, 77)).end();
    let text = [
        (FromClient, opening(&bits().line(HELLO))),
        (FromServer, say(1, "CHALLENGE CHALLENGE=5 PKG=\"a b\"")),
        (FromClient, say(2, "LOGIN RESPONSE=1 URL=a?Name=b")),
        (FromServer, actor.clone()),
    ];
    survives_damage("unreal1", &[], &text);
    survives_damage("unreal2", &[("channel_limit", "2"), ("max_packet", "65535")], &text);
    let login = opening(&bits().int(8, 5).string("0").string("?Name=Bo").int(64, 7));
    let binary = [(FromClient, login), (FromServer, actor)];
    survives_damage("unreal3", &[], &binary);
    survives_damage("unreal3", &[("control", "rising-storm-2")], &binary);
}

#[test]
fn an_honest_hello_is_checked_under_every_size() {
    for max_packet in [512, 1_024, 2_048, 4_096, 768, 1_500, 1_400, 1_280, 1_200] {
        for name in ["unreal1", "unreal2", "unreal3"] {
            for length in 0..200 {
                let text = format!("{HELLO} {}", "x".repeat(length));
                let line =
                    if name == "unreal3" { bits().string(&text) } else { bits().line(&text) };
                let hello = packet(0).opening().data(max_packet, &line).end();
                let decoded = talk(name, &[]).good(FromClient, &hello);
                assert_eq!(decoded.signals.unchecked, None, "{name} {max_packet} {length}");
            }
        }
    }
}
