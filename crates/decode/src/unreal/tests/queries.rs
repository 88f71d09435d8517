//! The server queries of Unreal games.

use super::*;

const STATUS: Bytes = Bytes::from_static(b"\\ver\\1\\map\\\\ver\\\xe9\\queryid\\20.3\\final\\");
const UT3_QUERY: Bytes =
    Bytes::from_static(b"\xfe\xfd\0\0\0\0\x07\xff\xff\xff\xfe\xff\xff\xff\x01");
const UT3_CHALLENGE: Bytes = Bytes::from_static(b"\x09\0\0\0\x07-2\0");
const UT3_STATUS: Bytes =
    Bytes::from_static(b"\0\0\0\0\x07splitnum\0\x80\0map\0Deck\0\0\x01player_\0");

fn info(waves: &[u8]) -> Bytes {
    let start = bits().int(40, 0x80).int(32, 0).int(8, 0).int(32, 7_777).int(32, 0);
    let counts = start.line(&"n".repeat(70)).line("Deck").line("DM").int(32, 3).int(32, 8);
    counts.bytes(waves).int(32, 0).int(32, 512).line("2").int(16, 0).plain()
}

#[test]
fn gamespy_text_keeps_keys_that_repeat() {
    let mut talk = talk("gamespy", &[]);
    let reply = talk.json(FromServer, &STATUS);
    assert_eq!(reply["messages"][0]["fields"]["ver"], "1");
    assert_eq!(reply["pairs"][2], json!(["ver", "é"]));
    assert_eq!(json!([reply["query_id"], reply["part"], reply["final"]]), json!([20, 3, true]));

    let queries = talk.good(FromClient, &r"\Basic\\echo\hi\mine".into()).messages;
    let names: Vec<_> = queries.iter().map(|it| (&*it.name, it.known)).collect();
    assert_eq!(names, [("basic", true), ("echo", true), ("mine", false)]);
    assert!(talk.error(FromServer, &"\\".repeat(60_000).into()).ends_with("more than 1024"));
}

#[test]
fn gamespy_has_the_binary_form_of_ut3() {
    let fields = |from, data| talk("gamespy", &[]).json(from, &data)["messages"][0].take();
    assert_eq!(fields(FromServer, UT3_CHALLENGE)["fields"]["challenge"], -2);
    assert_eq!(fields(FromClient, UT3_QUERY)["fields"]["challenge"], -2);
    assert_eq!(fields(FromServer, UT3_STATUS), json!({"name": "reply", "fields": {"map": "Deck"}}));
}

#[test]
fn unreal2_info_has_waves_if_it_is_long_enough() {
    let fields = |data| talk("unreal2-query", &[]).json(FromServer, &data)["messages"][0].take();
    let (stock, waves) = (fields(info(&[])), fields(info(&[2, 0, 0, 0, 10, 0, 0, 0])));
    assert_eq!(stock["fields"]["name"], "n".repeat(70));
    assert_eq!(json!([stock["fields"]["wave"], stock["fields"]["flags"]]), json!([null, 512]));
    assert_eq!(json!([waves["fields"]["wave"], waves["fields"]["flags"]]), json!([2, 512]));
    talk("unreal2-query", &[("waves", "true")]).error(FromServer, &info(&[]));
}

#[test]
fn ut2003_is_asked_with_its_own_version_and_for_everything_at_once() {
    for (query, name) in [([0x78, 0, 0, 0, 0], "info"), ([0x78, 0, 0, 0, 3], "all")] {
        let query = Bytes::copy_from_slice(&query);
        assert_eq!(claims(&query), ["unreal2-query client"]);
        assert_eq!(talk("unreal2-query", &[]).good(FromClient, &query).messages[0].name, name);
    }
    let reply = [&[0x79], &info(&[])[1..]].concat();
    assert_eq!(claims(&reply.into()), ["unreal2-query server"]);
}

#[test]
fn auto_tells_queries_from_replies() {
    for query in [r"\status\".into(), UT3_QUERY, Bytes::from_static(b"\xfe\xfd\x09abcd")] {
        assert_eq!(claims(&query), ["gamespy client"]);
    }
    for reply in [STATUS, UT3_CHALLENGE, UT3_STATUS] {
        assert_eq!(claims(&reply), ["gamespy server"]);
    }
    assert_eq!(claims(&"y\0\0\0\x01".into()), ["unreal2-query client"]);
    assert_eq!(claims(&info(&[])), ["unreal2-query server"]);
    assert!(claims(&r"\some\path".into()).is_empty());
}

#[test]
fn damage_gives_errors_and_no_panic() {
    let replies = [STATUS, UT3_CHALLENGE, UT3_STATUS].map(|reply| (FromServer, reply));
    survives_damage("gamespy", &[], &[&replies[..], &[(FromClient, UT3_QUERY)]].concat());
    let rules = bits().int(32, 0x80).int(8, 1).line("key").line("value").plain();
    let players = bits().int(32, 0x80).int(8, 2).int(32, 1).line("Bo").bytes(&[1; 12]).plain();
    survives_damage("unreal2-query", &[], &[info(&[]), rules, players].map(|it| (FromServer, it)));
}
