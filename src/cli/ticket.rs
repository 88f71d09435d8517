//! `tollbridge ticket`

use std::env;
use std::error::Error;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use data_encoding::BASE64URL_NOPAD;
use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};

use super::{CommandResult, say};
use crate::config::{self, Param, SigningKey};
use crate::net::Destination;
use crate::policy::{MAX_TICKET, sign_ticket};

const SECRET_VARIABLE: &str = "TOLLBRIDGE_TICKET_SECRET";
/// Claims that have a flag of their own.
const FLAGGED: [(&str, &str); 4] =
    [("exp", "--ttl"), ("dst", "--dst"), ("jti", "--single-use"), ("aud", "--route")];

#[derive(clap::Args)]
#[command(after_help = "With neither file, the secret is read from TOLLBRIDGE_TICKET_SECRET.

Examples:
  tollbridge ticket --secret-file secret.txt --single-use --claim sub=alice
  tollbridge ticket --private-key tickets.key --dst udp://game.example.org:7777 --ttl 30s")]
pub struct Args {
    /// How long the ticket can be used to connect
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = ttl)]
    ttl: Duration,
    /// The udp:// or tcp:// server, for a route with `upstream: ticket`
    #[arg(long, value_name = "URL")]
    dst: Option<Destination>,
    /// Let it open one session only
    #[arg(long)]
    single_use: bool,
    /// Let it work on this route only
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// A claim that scripts read as session.claims.KEY. May be repeated
    #[arg(long = "claim", value_name = "KEY=VALUE", value_parser = claim)]
    claims: Vec<(String, Value)>,
    /// Sign with HS256 and the secret in this file
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Sign with EdDSA and this Ed25519 key, in PKCS#8 PEM
    #[arg(long, value_name = "FILE", conflicts_with = "secret_file")]
    private_key: Option<PathBuf>,
}

pub fn run(args: Args) -> CommandResult {
    let key = key(&args)?;
    let expires = SystemTime::UNIX_EPOCH.elapsed()? + args.ttl;
    let mut claims = json!({"exp": expires.as_secs()});
    let id = args.single_use.then(random_id).transpose()?;
    let flagged = [("dst", args.dst.map(|it| it.to_string())), ("jti", id), ("aud", args.route)];
    let flagged = flagged.into_iter().filter_map(|(name, text)| Some((name.into(), text?.into())));
    for (name, value) in flagged.chain(args.claims) {
        if !std::mem::replace(&mut claims[&name], value).is_null() {
            return Err(format!("the claim `{name}` is given twice").into());
        }
    }
    let ticket = sign_ticket(&key, &claims);
    if ticket.len() > MAX_TICKET {
        return Err(format!("the claims are too long for a ticket of {MAX_TICKET} bytes").into());
    }
    say(ticket);
    Ok(())
}

/// No flag takes the secret itself, since anyone on the machine can read a command line.
fn key(args: &Args) -> Result<SigningKey, String> {
    match (&args.private_key, &args.secret_file, env::var_os(SECRET_VARIABLE)) {
        (Some(path), ..) => SigningKey::from_private_key_file(path),
        (_, Some(path), _) => SigningKey::from_secret_file(path),
        (.., Some(secret)) => SigningKey::from_secret(secret.as_bytes())
            .map_err(|why| format!("{SECRET_VARIABLE}: {why}")),
        _ => {
            Err(format!("there is no key; give --secret-file, --private-key or {SECRET_VARIABLE}"))
        }
    }
}

/// Returns 128 random bits as URL-safe text.
pub fn random_id() -> Result<String, Box<dyn Error>> {
    let bytes = generate::<[u8; 16]>(&SystemRandom::new());
    Ok(BASE64URL_NOPAD.encode(&bytes.map_err(|_| "the system has no randomness")?.expose()))
}

fn ttl(text: &str) -> Result<Duration, String> {
    let ttl = config::parse_duration(text)?;
    if ttl.as_secs() == 0 { Err("write at least `1s`".into()) } else { Ok(ttl) }
}

fn claim(pair: &str) -> Result<(String, Value), String> {
    let (name, text) =
        pair.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write KEY=VALUE")?;
    if let Some((_, flag)) = FLAGGED.iter().find(|(claim, _)| *claim == name) {
        return Err(format!("`{name}` is set with {flag}"));
    }
    let value = match (name, Param::typed(text)) {
        // The JWT standard defines these as strings, and other libraries enforce that.
        ("sub" | "iss", _) => text.into(),
        (_, Param::Integer(value)) => value.into(),
        (_, Param::Number(value)) if value.is_finite() => value.into(),
        ("nbf" | "iat", _) => return Err(format!("`{name}` is a number of seconds since 1970")),
        (_, Param::Boolean(value)) => value.into(),
        _ => text.into(),
    };
    Ok((name.into(), value))
}
