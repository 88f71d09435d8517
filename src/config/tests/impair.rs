//! `impair`, link traces, `redact` and the admin token.

use std::time::Duration;

use super::*;
use crate::model::{Conditions, Direction};

const ENDS: &str = "listen: ws://:1 | upstream: udp://game:7";
const TRACE: &str = include_str!("version-1.csv");

#[test]
fn every_condition_is_read_in_its_units() {
    let keys = "delay: 50ms, jitter: 0.5s, loss: 2.5%, burst: 3, duplicate: 1%, reorder: 100%";
    let impair =
        format!("impair: {{client: {{{keys}, rate: 512kbit/s}}, server: {{rate: 1KiB}}, seed: 0}}");
    let impair = route(&format!("{ENDS} | {impair}")).impair.unwrap();
    let (delay, jitter) = (Duration::from_millis(50), Duration::from_millis(500));
    let (loss, burst, duplicate, reorder, rate) = (0.025, 3.0, 0.01, 1.0, Some(64_000));
    let client = Conditions {
        delay,
        jitter,
        loss,
        burst,
        duplicate,
        reorder,
        rate,
        ..Conditions::default()
    };
    let server = Conditions { rate: Some(1024), ..Conditions::default() };
    assert_eq!(*impair, crate::model::Impair::steady([client, server], Some(0)));
}

#[test]
fn a_wrong_condition_says_what_would_work() {
    for (written, says) in [
        ("{client: {delay: 50}}", "write `50ms`"),
        ("{client: {delay: 2m}}", "at most `60s`"),
        ("{client: {loss: 0.05}}", "`0%` to `100%`"),
        ("{client: {loss: 101%}}", "`0%` to `100%`"),
        ("{client: {burst: 0}}", "from 1 to 1000"),
        ("{client: {rate: 0}}", "`512kbit`"),
        ("{client: {los: 1%}}", "did you mean `loss`?"),
        ("{delay: 1s}", "the choices are `client`, `server`, `seed`, `trace`"),
        ("{trace: none.csv}", "there is no `none.csv`"),
    ] {
        assert_problem(parse(&with_route(&format!("{ENDS} | impair: {written}"))), "5:", says);
    }
}

#[test]
fn a_script_or_a_request_can_name_no_file_and_read_no_variable() {
    let one = |key: &str, value| Param::Map(vec![(key.into(), value)]);
    let refusal = |settings| impair_from(&settings).unwrap_err();
    assert!(
        refusal(one("trace", Param::Text("Cargo.toml".into()))).contains("unknown key `trace`")
    );
    let delay = one("client", one("delay", Param::Text("${DELAY:-1s}".into())));
    assert!(refusal(delay).starts_with("impair.client.delay: this is not a duration"));
}

#[test]
fn a_trace_of_version_1_reads_and_writes_back() {
    let steps = trace::read(TRACE.as_bytes()).unwrap();
    let impair = crate::model::Impair { steps: steps.clone(), seed: None };
    let (outage, until) = impair.at(Direction::FromClient, Duration::from_secs(13));
    assert_eq!((outage.loss, until), (1.0, Some(Duration::from_millis(14_250))));
    let mut written = Vec::new();
    write_trace(&mut written, [&steps[0], &steps[1]]).unwrap();
    assert_eq!(String::from_utf8(written).unwrap(), TRACE);
}

#[test]
fn a_trace_reads_the_same_as_spreadsheets_save_it() {
    let padded = TRACE.replacen('\n', ",,,,,\n", 1);
    let quoted = padded.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\"")));
    let quoted: String = quoted.collect();
    for text in [
        format!("\u{feff}{}\r\n,,,,,\r\n", padded.replace('\n', "\r\n")),
        padded.replace(',', ";").replace('.', ","),
        padded.replace(',', "\t"),
        quoted.replace(',', ";"),
        quoted.replace(',', "\t"),
        quoted,
        TRACE.to_uppercase().replace(',', ", "),
        TRACE
            .replace(",client", ",\"a note, quoted\",client")
            .replace(",server", ",,server")
            .replace(",sender", ",note,sender"),
        TRACE.lines().map(|line| Vec::from_iter(line.rsplit(',')).join(",") + "\n").collect(),
    ] {
        assert_eq!(trace::read(text.as_bytes()).unwrap(), trace::read(TRACE.as_bytes()).unwrap());
    }
}

#[test]
fn a_wrong_trace_names_its_line() {
    for (right, wrong, says) in [
        ("# tollbridge", "#", "not a link trace"),
        ("trace 1", "trace 2", "later version"),
        ("delay_ms", "delay", "does not name its columns"),
        ("12.250", "soon", "line 5: `seconds` is wrong"),
        ("14.250", "1", "line 7: `seconds` is wrong; write each sender's rows in order"),
        ("12.5", "NaN", "line 7: `loss_percent` is wrong; write a number from 0 to 100"),
        ("13.000,server", "13.000,player", "line 6: `sender` is wrong"),
        ("12.250", "\"12,250\"", "line 5: `seconds` has a `,`"),
        ("jitter_ms", "jitter_ms,delay_ms", "does not name its columns"),
        ("2.5,", "", "line 3: the row has 5 values"),
        ("15.000,server", "15.000,client", "a stall that never ends"),
    ] {
        let error = trace::read(TRACE.replace(right, wrong).as_bytes()).unwrap_err().to_string();
        assert!(error.contains(says), "{error}");
    }
}

#[test]
fn a_trace_is_not_guessed_at() {
    let refusal = |text: &str| trace::read(text.as_bytes()).unwrap_err().to_string();
    let thousands = TRACE.replace(',', "\t").replace("14.250", "1,425");
    assert!(refusal(&thousands).contains("line 7: `seconds` has a `,`"));
    assert!(refusal(&String::from_iter(TRACE.split_inclusive('\n').take(2))).contains("no rows"));
}

#[test]
fn redact_replaces_the_usual_names() {
    assert!(route(ENDS).redact.covers("Password"));
    let own = route(&format!("{ENDS} | redact: PIN")).redact;
    assert!(own.covers("pin") && !own.covers("password"));
}

#[test]
fn the_admin_token_is_never_shown_and_an_empty_one_is_none() {
    let with = |token| parse(&format!("admin: {{token: '{token}'}}\n{MINIMAL}"));
    let config = with("${SECRET}").unwrap();
    assert!(!format!("{config:?}").contains("hunter2"));
    assert_eq!(config.admin_token, Some(Secret("hunter2".into())));
    assert_eq!(with("${EMPTY}").unwrap().admin_token, None);
    assert_problem(with("hunter2 zq"), "1:", "cannot be sent in a header");
    assert!(!with("hunter2 zq").unwrap_err().to_string().contains("zq"));
}

#[test]
fn a_refusal_names_twenty_problems_and_cuts_their_keys() {
    let entry = |number| (format!("{number:04}{}", "x".repeat(1000)), Param::Integer(1));
    let refusal = impair_from(&Param::Map((0..100).map(entry).collect())).unwrap_err();
    let problems: Vec<_> = refusal.split(" | ").collect();
    assert_eq!(problems[20..], ["and 80 more"]);
    assert!(problems[0].contains(&format!("unknown key `0000{}`", "x".repeat(60))), "{refusal}");
}
