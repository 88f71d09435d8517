//! A session's live packets.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::{SCRIPT, items, join};
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

fn watch(api: &Api, id: u64) -> Value {
    api.get(&format!("sessions/{id}/packets"))
}

#[test]
fn packets_are_shown_from_the_first_request_on() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "limits: {packets_per_second: off}");
    let (mut client, api) = (join(&proxy, 1, ""), proxy.api());
    assert_eq!(watch(&api, 1), json!({"next": 0, "missed": 0, "packets": []}));
    client.send("bad");
    client.echo([7; 5000]);

    let mut answer = api.get("sessions/1/packets?after=0");
    assert!(answer["packets"][0]["time"].take().is_string());
    let dropped = json!({
        "index": 1, "time": null, "from": "client", "len": 3, "server": server.address,
        "stage": "pipeline", "verdict": "drop", "reason": "rude", "replaced": false,
        "data": "626164", "redacted": false, "decoded": null, "error": null, "room_port": null,
    });
    assert_eq!((&answer["packets"][0], &answer["next"]), (&dropped, &json!(3)));
    let long = &api.get("sessions/1/packets?after=2")["packets"][0];
    assert_eq!((&long["from"], &long["len"]), (&json!("server"), &json!(5000)));
    assert_eq!(long["data"], "07".repeat(4096));

    (0..600).for_each(|_| client.send("bad"));
    let flooded = api.until("sessions/1/packets?after=3", |it| it["next"] == 603);
    assert_eq!((items(&flooded["packets"]).len(), &flooded["missed"]), (512, &json!(88)));
}

#[test]
fn only_so_many_are_watched_and_only_while_someone_asks() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let (mut clients, api) = ([(); 17].map(|()| join(&proxy, 1, "")), proxy.api());
    (1..=16).for_each(|id| drop(watch(&api, id)));
    clients[0].echo("seen");
    assert_eq!(watch(&api, 1)["next"], 2);
    api.ask("GET sessions/17/packets").expect_error(409, "16 other sessions");

    sleep(Duration::from_secs(6));
    clients[0].echo("unseen");
    watch(&api, 17);
    assert_eq!(watch(&api, 1), json!({"next": 2, "missed": 0, "packets": []}));
}

#[test]
fn an_unreal_login_is_decoded_without_its_password_however_often_it_is_sent() {
    each(["decoder: unreal1", ""], |decoder| {
        let server = Server::manual(Udp);
        let proxy = Proxy::between(Ws, &server, decoder);
        let (mut client, api) = (proxy.client(), proxy.api());
        watch(&api, 1);
        let login = control_line(1, "LOGIN RESPONSE=1 URL=Index.unr?Name=Ada?Password=sesame");
        for packet in [&control_line(0, "HELLO REV=101 MINVER=432 VER=469"), &login, &login] {
            client.send(packet);
        }
        let answer = api.until("sessions/1/packets", |it| it["next"] == 3);
        let [hello, login, again] = items(&answer["packets"]) else { panic!("{answer}") };
        assert_eq!(hello["decoded"]["messages"][0]["name"], "HELLO");
        assert!(hello["data"].is_string() && login.to_string().contains("Name=Ada?Password=***"));
        for packet in [login, again] {
            assert!(packet["data"].is_null() && packet["redacted"] == true, "{packet}");
        }
        assert!(!answer.to_string().contains("sesame"));
    });
}

#[test]
fn a_secret_field_is_masked_even_in_a_packet_that_never_reached_the_decoder() {
    let schema = "protocol: pin\nendian: little\nmessage: {id: u8}
messages: {Login: {id: 1, fields: [{team: u8}, {password: u8}]}}";
    each(["", "impair: {client: {loss: 100%}}"], |more| {
        let server = Server::manual(Udp);
        let config = Proxy::config("ws://:0", &server.url, &format!("decoder: pin.yaml\n{more}"));
        let proxy = Proxy::run(&config, &[("pin.yaml", schema)]);
        let (mut client, api) = (proxy.client(), proxy.api());
        watch(&api, 1);
        client.send([1, 2, 42]);
        api.until("sessions/1/packets", |it| it["next"] == 1);
        let body = api.ask("GET sessions/1/packets").body;
        assert!(body.contains(r#"{"team":2,"password":"***"}"#), "{body}");
        assert!(body.contains(r#""data":null,"redacted":true"#), "{body}");
    });
}
