//! `routes`, `reload`, `sessions`, `kick`, `ban` and `unban`

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::access::{TOKEN, guarded};
use super::{SCRIPT, assert_fails, cell, join, run, says, says_json};
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

#[test]
fn sessions_are_listed_and_filtered() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    assert_eq!(says(&proxy, "sessions"), "no session matches\n");
    let _clients = [join(&proxy, 2, "name=Ann"), join(&proxy, 3, "name=Bob")];
    assert_eq!(says(&proxy, "kick #1"), format!("kicked session {}\n", proxy.id(1)));

    let live = says(&proxy, "sessions");
    assert_eq!(
        ["ID", "STATE", "TAGS"].map(|it| cell(&live, it)),
        [&proxy.id(2).to_string(), "live", "name=Bob"]
    );
    assert_eq!(live.lines().count(), 2);
    for filter in ["--tag name=ann", "--ip 127.0.0.2 --route game"] {
        assert_eq!(cell(&says(&proxy, &format!("sessions --all {filter}")), "STATE"), "kicked");
    }
    assert_eq!(says(&proxy, "sessions --all --route other"), "no session matches\n");
    assert!(says(&proxy, "sessions --all --limit 1").contains("and 1 more"));
    let listed: Value = serde_json::from_str(&says(&proxy, "sessions --all --json")).unwrap();
    assert_eq!(listed["sessions"][1]["tags"], json!({"name": "Ann"}));
}

#[test]
fn sessions_are_sorted_searched_and_paged() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let mut clients = ["Ann", "Bob", "Cy"].map(|name| join(&proxy, 1, &format!("name={name}")));
    [1, 1, 0].into_iter().for_each(|index| clients[index].send("bad"));
    for (nth, dropped) in [(1, 1), (2, 2)] {
        proxy.api().until(&format!("sessions/{nth}"), |it| it["dropped"]["client"] == dropped);
    }
    let names = |flags: &str| -> Vec<String> {
        let table = says(&proxy, &format!("sessions {flags}"));
        table.lines().filter_map(|line| Some(line.split_once("name=")?.1.into())).collect()
    };
    assert_eq!(names("--sort -dropped"), ["Bob", "Ann", "Cy"]);
    assert_eq!(names("--sort id"), ["Ann", "Bob", "Cy"]);
    assert_eq!(names("--search bO"), ["Bob"]);
    assert_eq!(names("--offset 1 --limit 1"), ["Bob"]);
    assert!(says(&proxy, "sessions --offset 1 --limit 1").contains("and 1 more"));
    assert_fails(run(&proxy, "sessions --sort age"), "`id`, `rtt`, `loss`");
    says(&proxy, "kick #1");
    assert_eq!(names("--closed"), ["Ann"]);
    assert_eq!(names("--since 1h").len(), 3);
    assert_eq!(names("--since 2h --until 1h").len(), 0);
}

#[test]
fn routes_are_listed_with_their_counts_and_script_errors() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let mut client = join(&proxy, 1, "");
    client.send("bad");
    proxy.await_metric("dropped_packets_total reason=rude", 1);
    let table = says(&proxy, "routes");
    assert_eq!(
        ["NAME", "UPSTREAM", "SESSIONS", "DROPPED", "SCRIPTS"].map(|it| cell(&table, it)),
        ["game", &server.url, "1", "1", "script.lua"]
    );
    client.send("fail");
    eventually("the error shows", || says(&proxy, "routes").contains("no such weapon"));
    assert_eq!(says_json(&proxy, "routes")["routes"][0]["commands"], false);
    assert_eq!(says_json(&proxy, "games"), json!({"games": []}));
}

#[test]
fn reload_says_what_needs_a_restart_and_why_it_failed() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    assert_eq!(says(&proxy, "reload"), "reloaded\n");
    assert_eq!(says_json(&proxy, "reload"), json!({"needs_restart": []}));
    let config = std::fs::read_to_string(proxy.folder.path().join("config.yaml")).unwrap();
    proxy.folder.write("config.yaml", &config.replace("workers: 2", "workers: 1"));
    assert_eq!(says(&proxy, "reload"), "reloaded, but these need a restart: workers\n");
    proxy.folder.write("script.lua", "function (");
    assert_fails(run(&proxy, "reload"), "script.lua:1");
    join(&proxy, 1, "");
}

#[test]
fn a_ban_keeps_its_name_through_a_crash_and_is_lifted_by_it() {
    let (server, state) = (Server::echo(Udp), Folder::with(&[]));
    let route = Proxy::config("ws://:0", &server.url, "scripts: script.lua\nclients: {shared: []}");
    let config = format!("{route}store: file://{}", state.path().display());
    let start = || Proxy::run(&config, &[("script.lua", SCRIPT)]);
    let proxy = start();
    let _client = join(&proxy, 7, "name=Bob+%26+Co");
    proxy.api().until("sessions/1", |it| it["tags"]["name"] == "Bob & Co");
    says(&proxy, "ban --session #1");
    assert_eq!(proxy.await_log("banned by an operator")["name"], "Bob & Co");
    says(&proxy, "ban 127.0.0.8 --name 'BOB & CO'");
    says(&proxy, "ban 127.0.0.10");
    says(&proxy, "ban 127.0.0.9 --name Eve\x1b[2J");
    eventually("the bans are saved", || {
        let log = std::fs::read(state.path().join("store.log")).unwrap();
        log.windows(4).any(|it| it == b"\nEve")
            && proxy.metrics().contains("\ntollbridge_store_pending_changes 0\n")
    });
    proxy.signal(Signal::KILL);
    drop(proxy);

    let proxy = start();
    let knock = |last| refusal(Dial::to(&proxy.url()).from([127, 0, 0, last]));
    assert_eq!(knock(7), "403 banned");
    let all = says(&proxy, "ban");
    assert!(cell(&all, "NAME") == "Bob" && all.contains("Eve_[2J"), "{all}");
    assert_eq!(says(&proxy, "ban --name 'bob & co'").lines().count(), 3);
    assert!(says(&proxy, "ban --name Bob").starts_with("no ban is for Bob"));
    assert_fails(run(&proxy, "unban --name Bob"), "no ban is for Bob");
    proxy.api().ask("DELETE bans").expect_error(400, "`name`");
    proxy.api().ask("DELETE bans?name=").expect_error(400, "`name`");
    for line in ["unban", "unban --name ''", "unban 127.0.0.9 --name Eve", "ban --name a --for 1h"]
    {
        assert_eq!(run(&proxy, line).code, 2, "{line}");
    }

    assert_eq!(
        says(&proxy, "unban --name 'bob & co'"),
        "lifted the ban of Bob & Co at 127.0.0.7\nlifted the ban of BOB & CO at 127.0.0.8\n"
    );
    let _back = [7, 8].map(|last| join(&proxy, last, ""));
    assert_eq!([9, 10].map(knock), ["403 banned"; 2]);
}

#[test]
fn at_a_local_time_a_session_has_the_figures_of_that_time() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let (mut bob, api) = (join(&proxy, 1, "name=Bob"), proxy.api());
    let local_time =
        || (jiff::Timestamp::now() + Duration::from_secs(7200)).strftime("%T").to_string();
    let calm = local_time();
    sleep(Duration::from_secs(8));
    bob.echo("back");
    let lagging = local_time();
    api.ask("DELETE sessions/1");

    let gap =
        |at| cell(&says(&proxy, &format!("sessions --tag name=Bob --at {at}")), "GAP").to_owned();
    assert_eq!(gap(&calm), "-");
    let seen = gap(&lagging);
    assert!(seen.strip_suffix('s').unwrap().parse::<f64>().unwrap() >= 8.0, "{seen}");
    assert!(
        says(&proxy, &format!("sessions #1 --at {lagging}"))
            .lines()
            .last()
            .unwrap()
            .contains(&seen)
    );
    assert_eq!(says(&proxy, "sessions --at 1h"), "no session matches\n");
    assert!(says(&proxy, "sessions #1 --at 1h").ends_with("no packets in this time\n"));
}

#[test]
fn what_a_player_wrote_stays_text() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let _client = join(&proxy, 1, "name=%3Cscript%3E%1B%5B2J%C2%9B%E2%80%AE%0A&%1B=x");
    for line in ["sessions", "sessions #1", "sessions --json", "sessions #1 --json"] {
        let text = says(&proxy, line);
        assert!(text.contains("<script>"), "{text}");
        assert!(text.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')), "{text:?}");
    }
}

#[test]
fn addresses_are_banned_listed_and_let_back_in() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let mut client = join(&proxy, 7, "");
    assert_fails(run(&proxy, "ban --session #1"), "`clients.shared`");
    assert!(run(&proxy, "ban --session Bob").stderr.contains("a session's id is a number"));
    let said = says(&proxy, "ban --session #1 --force --for 2d --reason aimbot");
    assert!(said.starts_with("banned 127.0.0.7 until 2") && said.ends_with("closed 1 session\n"));
    assert_eq!(client.close_frame().1, "banned");
    assert_eq!(proxy.await_log("banned by an operator")["seconds"], 2.0 * 86_400.0);
    let listed = says(&proxy, "ban");
    assert_eq!(["ADDRESS", "REASON"].map(|it| cell(&listed, it)), ["127.0.0.7", "aimbot"]);

    assert!(says(&proxy, "ban 2001:db8::1 --json").contains(r#""address":"2001:db8::/64""#));
    assert_eq!(says(&proxy, "unban 2001:db8::/64"), "lifted the ban of 2001:db8::/64\n");
    assert_eq!(says(&proxy, "unban 127.0.0.7 --json"), "{\"unbanned\":\"127.0.0.7\"}\n");
    assert_eq!(says(&proxy, "ban"), "no address is banned\n");
    assert_fails(run(&proxy, "unban 127.0.0.7"), "is not banned");
    assert_eq!(run(&proxy, "ban --for 1h").code, 2);
}

#[test]
fn a_shorter_ban_says_that_the_longer_one_holds() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let ban = |seconds: u32| {
        proxy.api().send("POST bans", json!({"address": "127.0.0.7", "seconds": seconds})).json()
    };
    let (week, shorter) = (ban(604_800), ban(600));
    assert_eq!([&week["changed"], &shorter["changed"]], [true, false]);
    assert_eq!(shorter["until"], week["until"]);
    let said = says(&proxy, "ban 127.0.0.7 --for 10m");
    assert!(said.starts_with("nothing changed: 127.0.0.7 is already banned until 2"), "{said}");
    assert!(says(&proxy, "ban 127.0.0.7 --for 30d").starts_with("banned 127.0.0.7"));
}

#[test]
fn names_and_reasons_stay_as_they_were_typed() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let (mut client, api) = (join(&proxy, 1, ""), proxy.api());
    client.echo("name is O’Neil");
    api.until("sessions/1", |it| it["tags"]["name"] == "O’Neil");
    assert!(says(&proxy, "sessions --tag name=o’neil").contains("name=O’Neil"));

    let reason = r#"Читер — “speed hack”, "हिन्दी" \o/ "#.repeat(4) + "end";
    let ban =
        |reason: &str| api.send("POST bans", json!({"address": "127.0.0.7", "reason": reason}));
    ban(&"x".repeat(513)).expect_error(400, "at most 512 bytes");
    assert_eq!(ban(&reason).json()["reason"], reason);
    assert!(says(&proxy, "ban").contains(&reason));
    assert_eq!(proxy.await_log("banned by an operator")["reason"], reason);
}

#[test]
fn each_failure_has_its_own_words() {
    let (server, dead) = (Server::echo(Udp), DeadPort::new(Tcp));
    let proxy = guarded(&server);
    let mut client = join(&proxy, 1, "");
    for command in [
        "sessions",
        "kick 1",
        "ban",
        "unban 127.0.0.7",
        "call game x",
        "store set a 1",
        "capture --file a --write b",
    ] {
        let nobody = dead.url.trim_start_matches("tcp://");
        assert_fails(run(&proxy, &format!("{command} --admin {nobody}")), "no answer from a proxy");
        assert_fails(run(&proxy, command), "set TOLLBRIDGE_ADMIN_TOKEN");
        assert_fails(run(&proxy, &format!("{command} --token wrong")), "the token is not");
    }
    assert_fails(run(&proxy, &format!("sessions 9 --token {TOKEN}")), "there is no session 9");

    let admin = proxy.admin().to_string();
    let id = proxy.id(1).to_string();
    let mut kick = tollbridge(&proxy.folder, &["kick", "9", &id, "--json", "--admin", &admin]);
    let exit = finish(kick.env("TOLLBRIDGE_ADMIN_TOKEN", TOKEN));
    assert_eq!(exit.stdout, format!("{{\"kicked\":[{id}]}}\n"));
    assert_fails(exit, "there is no session 9");
    assert_eq!(client.close_frame().1, "kicked");
}
