use std::path::Path;
use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;

use super::{MAX_TICKET, Ticket, sign_ticket, verify_ticket};
use crate::config::{Config, SigningKey, Tickets};
use crate::model::Reason::{self, *};

const SECRET: &str = "0123456789abcdef0123456789abcdef";
const HS256: &str = r#"{"alg":"HS256"}"#;
const PUBLIC_KEY: &str = "-----BEGIN PUBLIC KEY----- MCowBQYDK2VwAyEAdSko04LNABv15VqExR3sMjp163SMIUeFQx3rKuf5frg= -----END PUBLIC KEY-----";
/// These two were signed by PyJWT 2.6.0.
const BY_SECRET: &str = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJleHAiOjIwMDAsImRzdCI6InVkcDovL2dhbWU6Nzc3NyIsImp0aSI6Im9uZSIsImF1ZCI6ImdhbWUiLCJzdWIiOiJcdTAwZTkifQ.wFOvtHv8bAUYqGsO7wxF98eMPirKeE-mprRbykqU4qw";
const BY_PRIVATE_KEY: &str = "eyJhbGciOiJFZERTQSIsInR5cCI6IkpXVCJ9.eyJleHAiOjIwMDAsImRzdCI6InVkcDovL2dhbWU6Nzc3NyIsImp0aSI6Im9uZSIsImF1ZCI6ImdhbWUiLCJzdWIiOiJcdTAwZTkifQ.zwKivyqXTtVHWHMBYLbGWiNedViKidJXpjZdkKGP8STs0RHu3qb0QmMM1PajNcRB7DzQOETRH61pjKX2gxIVDA";

fn key(name: &str, value: &str) -> Tickets {
    let route = json!({"listen": "ws://:1", "upstream": "ticket", "tickets": {name: value}});
    let config = Config::parse(&json!({"routes": {"game": route}}).to_string(), Path::new("t"));
    config.unwrap().routes.remove(0).tickets.unwrap()
}

fn verify(key: &Tickets, jwt: &str) -> Result<Ticket, Reason> {
    verify_ticket(key, jwt, "game", Duration::from_secs(1_000))
}

fn signed(secret: &[u8], header: &str, claims: &str) -> String {
    let text = [header, claims].map(|part| BASE64URL_NOPAD.encode(part.as_bytes())).join(".");
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), text.as_bytes());
    format!("{text}.{}", BASE64URL_NOPAD.encode(signature.as_ref()))
}

fn verify_signed(header: &str, claims: &str) -> Result<Ticket, Reason> {
    verify(&key("secret", SECRET), &signed(SECRET.as_bytes(), header, claims))
}

#[test]
fn tickets_from_pyjwt_pass_until_any_byte_is_changed() {
    for (key, jwt) in
        [(key("secret", SECRET), BY_SECRET), (key("public_key", PUBLIC_KEY), BY_PRIVATE_KEY)]
    {
        let Ticket { claims, id, expires, destination } = verify(&key, jwt).unwrap();
        assert!(claims.ends_with(r#""sub":"\u00e9"}"#), "{claims}");
        assert_eq!((id.as_deref(), expires.as_secs()), (Some("one"), 2_000));
        assert_eq!(destination, Some("udp://game:7777".parse().unwrap()));
        for at in 0..jwt.len() {
            let other = if &jwt[at..=at] == "A" { "B" } else { "A" };
            assert!(verify(&key, &[&jwt[..at], other, &jwt[at + 1..]].concat()).is_err());
            assert!(verify(&key, &jwt[..at]).is_err());
        }
    }
}

#[test]
fn our_own_tickets_pass() {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let public = Tickets::PublicKey(pair.public_key().as_ref().try_into().unwrap());
    let secret = SigningKey::from_secret(format!("\u{feff}{SECRET}\r\n").as_bytes()).unwrap();
    for (signing, key) in [(SigningKey::PrivateKey(pair), public), (secret, key("secret", SECRET))]
    {
        let ticket = verify(&key, &sign_ticket(&signing, &json!({"exp": 1_001}))).unwrap();
        assert_eq!(&*ticket.claims, r#"{"exp":1001}"#);
    }
}

#[test]
fn the_header_does_not_choose_the_algorithm() {
    let (secret, public) = (key("secret", SECRET), key("public_key", PUBLIC_KEY));
    let claims = r#"{"exp":2000}"#;
    let unsigned =
        [r#"{"alg":"none"}"#, claims, ""].map(|it| BASE64URL_NOPAD.encode(it.as_bytes())).join(".");
    let Tickets::PublicKey(raw) = public else { panic!() };
    for (key, jwt) in [
        (&secret, &*unsigned),
        (&public, &unsigned),
        (&secret, BY_PRIVATE_KEY),
        (&public, &signed(PUBLIC_KEY.as_bytes(), HS256, claims)),
        (&public, &signed(&raw, HS256, claims)),
        (&secret, &signed(SECRET.as_bytes(), r#"{"alg":"none"}"#, claims)),
        (&secret, &signed(b"another", HS256, r#"{"exp":1}"#)),
    ] {
        assert_eq!(verify(key, jwt), Err(TicketSignature), "{jwt}");
    }
}

#[test]
fn claims() {
    for (claims, expected) in [
        (r#"{"exp":1000.5,"nbf":1000,"aud":["a","game"]}"#, Ok(())),
        (r#"{"exp":1000}"#, Err(TicketExpired)),
        (r#"{"exp":-1}"#, Err(TicketExpired)),
        (r#"{"exp":2000,"nbf":1000.5}"#, Err(TicketEarly)),
        (r#"{"exp":2000,"aud":"Game"}"#, Err(TicketAudience)),
        (r#"{"exp":2000,"aud":[]}"#, Err(TicketAudience)),
        (r#"{"exp":2000,"aud":null}"#, Err(TicketAudience)),
        (r#"{"exp":2000,"jti":7}"#, Err(TicketMalformed)),
        (r#"{"exp":2000,"nbf":"3000"}"#, Err(TicketMalformed)),
        (r#"{"exp":"2000"}"#, Err(TicketMalformed)),
        (r#"{"exp":1e300}"#, Err(TicketMalformed)),
        ("{}", Err(TicketMalformed)),
        ("[2000]", Err(TicketMalformed)),
        (&format!(r#"{{"exp":2000,"a":{}}}"#, "[".repeat(2_000)), Err(TicketMalformed)),
        (&format!(r#"{{"exp":2000,"a":"{}"}}"#, "a".repeat(MAX_TICKET)), Err(TicketMalformed)),
    ] {
        assert_eq!(verify_signed(HS256, claims).map(drop), expected, "{claims}");
    }
    assert_eq!(
        verify_signed(r#"{"alg":"HS256","crit":["x"]}"#, r#"{"exp":2000}"#),
        Err(TicketMalformed)
    );
    for dst in [json!(7), json!("game:7"), json!("ws://game:7"), json!("udp://127.1:7")] {
        let ticket = verify_signed(HS256, &json!({"exp": 2_000, "dst": dst}).to_string());
        assert_eq!(ticket.unwrap().destination, None);
    }
}
