//! `sessions`, `kick`, `ban` and `unban`

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::access::{TOKEN, guarded};
use super::{SCRIPT, join};
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

/// `#1` in the line is the id of the first session.
fn run(proxy: &Proxy, line: &str) -> Exit {
    let line = line.replace("#1", &proxy.id(1).to_string());
    let mut command = tollbridge(&proxy.folder, &line.split(' ').collect::<Vec<_>>());
    finish(command.env("TOLLBRIDGE_ADMIN", proxy.admin().to_string()).env("TZ", "EAST-2"))
}

#[track_caller]
fn says(proxy: &Proxy, line: &str) -> String {
    let exit = run(proxy, line);
    assert_eq!(exit.code, 0, "{line}: {}", exit.stderr);
    exit.stdout
}

#[track_caller]
fn assert_fails(exit: Exit, words: &str) {
    assert!(exit.code == 1 && exit.stderr.contains(words), "{exit:?}");
}

/// The cell of a table's first row, in the column with this heading.
fn cell<'a>(table: &'a str, heading: &str) -> &'a str {
    let (headings, rows) = table.split_once('\n').unwrap();
    rows[headings.find(heading).unwrap()..].split_whitespace().next().unwrap()
}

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
    for command in ["sessions", "kick 1", "ban", "unban 127.0.0.7"] {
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
