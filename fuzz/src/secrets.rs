//! Secrets are never shown, and tickets say only what was signed.

use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use ring::hmac;
use serde_json::Value as Json;
use serde_yaml::Value as Yaml;
use tollbridge::config::Tickets;
use tollbridge::model::{Redact, Request, SHORT_TEXT, plain_text, safe_text};
use tollbridge::policy::verify_ticket;

use crate::config::{SECRET, confined, parse, shown};
use crate::{lines, text};

/// The input is a config, with `§` where a secret is. That is hidden if it is on a line of its own
/// behind `secret:`, however broken the rest is, and wherever YAML takes it for a secret's value.
pub fn masking(input: &[u8]) {
    let text = confined(&text(input));
    let Some((before, after)) = text.split_once('§').filter(|_| !text.contains("qz")) else {
        return;
    };
    let text = [before, SECRET, after].concat();
    let Err(problems) = parse(&text, &[]) else { return };
    if shown(&problems).contains(SECRET) {
        let line = before.rsplit('\n').next().unwrap_or_default();
        assert!(line.trim_start_matches(' ') != "secret: ", "{problems}");
        assert!(!serde_yaml::from_str(&text).is_ok_and(|it| has_secret(&it)), "{problems}");
    }
}

fn has_secret(value: &Yaml) -> bool {
    let is_secret = |(key, value): (&Yaml, &Yaml)| match (key.as_str(), value) {
        (Some("secret" | "token" | "password"), Yaml::String(text)) => text.contains(SECRET),
        (Some("with"), _) => format!("{value:?}").contains(SECRET),
        _ => has_secret(value),
    };
    match value {
        Yaml::Mapping(entries) => entries.iter().any(is_secret),
        Yaml::Sequence(items) => items.iter().any(has_secret),
        _ => false,
    }
}

/// The input is what stands before a secret and, on a second line, after it.
pub fn redaction(input: &[u8]) {
    let ([before, after], redact) = (lines(input).map(text), Redact::default());
    if before.contains("qz") || after.contains("qz") {
        return;
    }
    for secret in [format!("?Password={SECRET}"), format!("\\password\\{SECRET}")] {
        let text = [&*before, &secret, &after].concat();
        assert!(redact.shows_in(text.as_bytes()));
        for shown in
            [redact.text(&text).into(), redact.claims(&Json::from(&*text).to_string()).to_string()]
        {
            assert!(!shown.contains(SECRET), "{text:?} is shown as {shown:?}");
        }
    }
    let request = Request::new(&format!("/?{before}&t%6Fken={SECRET}{after}"), [("", ""); 0]);
    assert!(!redact.query(&request).contains(SECRET));
    let claims = format!(r#"{before}"token":"{SECRET}"{after}"#);
    assert!(!redact.claims(&claims).to_string().contains(SECRET));
    assert!(redact.shows_at_any_bit(input) >= redact.shows_in(input));
    let (plain, safe) = (plain_text(input), safe_text(input, SHORT_TEXT));
    assert!(plain.len() <= 64 && !plain.contains(|it: char| it.is_control() || it == '"'));
    assert!(safe.len() <= SHORT_TEXT && !safe.contains(char::is_control));
    assert_eq!(safe_text(safe.as_bytes(), SHORT_TEXT), safe);
}

/// The input is a ticket that nobody signed, and also a header and a line of claims to sign.
pub fn tickets(input: &[u8]) {
    const NOW: Duration = Duration::from_secs(1_800_000_000);
    let key = hmac::Key::new(hmac::HMAC_SHA256, &[7; 32]);
    let verify = |jwt: &str| verify_ticket(&Tickets::Secret(key.clone()), jwt, "game", NOW);
    assert!(verify(&text(input)).is_err());

    let [header, claims] = lines(input);
    let signed = [header, claims].map(|part| BASE64URL_NOPAD.encode(part)).join(".");
    let signature = BASE64URL_NOPAD.encode(hmac::sign(&key, signed.as_bytes()).as_ref());
    let jwt = format!("{signed}.{signature}");
    let Ok(ticket) = verify(&jwt) else { return };
    assert_eq!(ticket.claims.as_bytes(), claims);
    assert!(ticket.expires > NOW);
    assert_eq!(serde_json::from_slice::<Json>(header).unwrap()["alg"], "HS256");
    assert!(verify(&jwt[..jwt.len() - 1]).is_err());
}
