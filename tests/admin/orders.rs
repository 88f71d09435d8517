//! Kicking and impairing one session.

use std::time::{Duration, Instant};

use serde_json::json;

use super::join;
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

#[test]
fn a_kick_ends_an_idle_session_and_no_other() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "limits: {idle: off}");
    let (mut kicked, mut other, api) = (join(&proxy, 1, ""), join(&proxy, 1, ""), proxy.api());
    api.until("sessions/1", |it| it["packets"]["server"] == 1);
    assert_eq!(api.ask("DELETE sessions/1").status, 204);
    assert_eq!(kicked.close_frame().1, "kicked");
    other.echo("still here");
    assert_eq!(proxy.await_log("kicked a session")["session"], proxy.id(1));
    api.ask("DELETE sessions/1").expect_error(409, &format!("session {} has closed", proxy.id(1)));
    api.send("PUT sessions/1/impair", json!({})).expect_error(409, "has closed");
}

#[test]
fn orders_reach_a_session_that_is_still_connecting() {
    let mute = Server::manual(Tcp);
    let proxy =
        Proxy::route("ws://:0", &format!("ws://{}", mute.address), "limits: {handshake: 1h}");
    let (url, api) = (proxy.url(), proxy.api());
    let client = std::thread::spawn(move || refusal(Dial::to(&url)));
    let _far = mute.accept();
    assert_eq!(api.send("PUT sessions/1/impair", json!({"client": {"loss": "1%"}})).status, 204);
    assert_eq!(api.ask("DELETE sessions/1").status, 204);
    assert!(client.join().unwrap().ends_with("kicked"));
}

#[test]
fn an_impairment_is_measured_as_set_and_can_be_lifted() {
    let server = Server::echo(Udp);
    let more = "decoder: counted.yaml\nlimits: {packets_per_second: off}";
    let schema = ("counted.yaml", include_str!("../lua/counted.yaml"));
    let proxy = Proxy::run(&Proxy::config("ws://:0", &server.url, more), &[schema]);
    let (mut client, api) = (proxy.client(), proxy.api());
    client.echo([0, 0]);

    let delay =
        json!({"client": {"delay": "50ms"}, "server": {"delay": "20ms", "rate": "512kbit"}});
    assert_eq!(api.send("PUT sessions/1/impair", delay.clone()).status, 204);
    assert_eq!(api.get("sessions/1")["impair"], delay);
    let sent = Instant::now();
    client.echo([1, 0]);
    assert!(sent.elapsed() >= Duration::from_millis(70));
    api.until("sessions/1", |it| it["link"]["client"]["rtt"].as_f64() >= Some(0.07));

    // The figure is the larger of this and TCP's retransmissions, which a busy machine causes.
    let loss = json!({"client": {"loss": "50%"}, "server": {}, "seed": 1});
    assert_eq!(api.send("PUT sessions/1/impair", loss.clone()).status, 204);
    let count = |it: &serde_json::Value, key| it[key]["client"].as_u64().unwrap();
    // The echoes come in batches, so that they cannot overflow the proxy's socket.
    for number in 2..1000 {
        client.send([number as u8, 0]);
        if number % 100 == 0 {
            let returned = || proxy.metric("packets_total from=server");
            let lost = || proxy.metric("dropped_packets_total reason=impaired");
            eventually("the batch is through", || returned() + lost() == number + 1);
        }
    }
    let session = api.until("sessions/1", |it| count(it, "packets") + count(it, "dropped") == 1000);
    assert_eq!((&session["impair"], &session["drops"][0]["reason"]), (&loss, &json!("impaired")));
    let measured = session["link"]["client"]["loss"].as_f64().unwrap();
    let lost = count(&session, "dropped") as f64 / 1000.0;
    assert!((lost - 0.5).abs() < 0.05 && (measured - lost).abs() < 0.005, "{lost} {measured}");

    assert_eq!(api.ask("DELETE sessions/1/impair").status, 204);
    assert!(api.get("sessions/1")["impair"].is_null());
    proxy.await_log("impaired a session");
    proxy.await_log("its route's link again");
}

#[test]
fn a_wrong_impairment_changes_nothing_and_none_names_a_file() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let (_client, api) = (join(&proxy, 1, ""), proxy.api());
    for (body, words) in [
        (json!({"client": {"delay": 50}}), "needs a unit"),
        (json!({"client": {"loss": "200%"}}), "percentage"),
        (json!({"trace": "config.yaml"}), "trace"),
    ] {
        api.send("PUT sessions/1/impair", body).expect_error(400, words);
    }
    assert!(api.get("sessions/1")["impair"].is_null());
}

#[test]
fn the_answer_says_what_holds_when_a_lift_or_an_empty_impairment_would_mislead() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "impair: {client: {delay: 1ms}}");
    let (_client, api) = (join(&proxy, 1, ""), proxy.api());
    let routes = json!({"impair": {"client": {"delay": "1ms"}, "server": {}}});
    let lift = || api.ask("DELETE sessions/1/impair");
    assert_eq!((lift().status, lift().json()), (200, routes.clone()));

    for empty in [json!({}), json!({"client": {}, "server": {"delay": "0ms"}, "seed": 1})] {
        assert_eq!(api.send("PUT sessions/1/impair", empty).json(), json!({"impair": null}));
        assert!(api.get("sessions/1")["impair"].is_null());
        assert_eq!(lift().json(), routes);
    }
    assert!(proxy.logged("impaired a session").is_empty());
}
