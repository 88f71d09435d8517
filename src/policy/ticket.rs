//! Tickets: JSON Web Tokens (RFC 7519), signed with HS256 or EdDSA.

use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use ring::hmac;
use ring::signature::{ED25519, UnparsedPublicKey};
use serde_json::{Map, Value};

use crate::config::{SigningKey, Tickets};
use crate::model::Reason;
use crate::net::Destination;

/// The most bytes in a ticket.
pub const MAX_TICKET: usize = 4096;

type Object = Map<String, Value>;

/// What a valid ticket says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The JSON object, as it was signed.
    pub claims: Box<str>,
    /// `jti`, which makes the ticket single-use.
    pub id: Option<String>,
    /// `exp`, since the Unix epoch.
    pub expires: Duration,
    /// `dst`, if it is there and well-formed.
    pub destination: Option<Destination>,
}

/// The key alone decides the algorithm, and no JSON is parsed until the signature has been
/// verified.
pub fn verify_ticket(
    key: &Tickets,
    jwt: &str,
    route: &str,
    unix_now: Duration,
) -> Result<Ticket, Reason> {
    let (header, text) = signed_parts(key, jwt)?;
    let (header, claims) = (object(&header)?, object(&text)?);
    match (key, header.get("alg").and_then(Value::as_str)) {
        (Tickets::Secret(_), Some("HS256")) => {}
        // The second is the same algorithm, under its newer name.
        (Tickets::PublicKey(_), Some("EdDSA" | "Ed25519")) => {}
        _ => return Err(Reason::TicketSignature),
    }
    // `crit` lists extensions that must be understood, and none is supported.
    if header.contains_key("crit") {
        return Err(Reason::TicketMalformed);
    }
    let expires = claim(&claims, "exp", date)?.ok_or(Reason::TicketMalformed)?;
    let starts = claim(&claims, "nbf", date)?.unwrap_or_default();
    let id = claim(&claims, "jti", Value::as_str)?.map(Into::into);
    if unix_now >= expires {
        return Err(Reason::TicketExpired);
    }
    if unix_now < starts {
        return Err(Reason::TicketEarly);
    }
    if claims.get("aud").is_some_and(|audience| !names(audience, route)) {
        return Err(Reason::TicketAudience);
    }
    Ok(Ticket { claims: text.into(), id, expires, destination: destination(&claims) })
}

impl Ticket {
    /// Rebuilds a ticket that was already verified and spent, for another session of the same
    /// client.
    pub fn already_verified(claims: &str) -> Self {
        let destination = object(claims).ok().as_ref().and_then(destination);
        Self { claims: claims.into(), id: None, expires: Duration::MAX, destination }
    }
}

fn destination(claims: &Object) -> Option<Destination> {
    claims.get("dst")?.as_str()?.parse().ok()
}

pub fn sign_ticket(key: &SigningKey, claims: &Value) -> String {
    let algorithm = if matches!(key, SigningKey::Secret(_)) { "HS256" } else { "EdDSA" };
    let header = format!(r#"{{"alg":"{algorithm}","typ":"JWT"}}"#);
    let signed =
        [header, claims.to_string()].map(|part| BASE64URL_NOPAD.encode(part.as_bytes())).join(".");
    let signature: &dyn AsRef<[u8]> = match key {
        SigningKey::Secret(secret) => &hmac::sign(secret, signed.as_bytes()),
        SigningKey::PrivateKey(pair) => &pair.sign(signed.as_bytes()),
    };
    format!("{signed}.{}", BASE64URL_NOPAD.encode(signature.as_ref()))
}

/// The text of the header and of the claims, if the signature is good.
fn signed_parts(key: &Tickets, jwt: &str) -> Result<(String, String), Reason> {
    if jwt.len() > MAX_TICKET {
        return Err(Reason::TicketMalformed);
    }
    let (signed, signature) = jwt.rsplit_once('.').ok_or(Reason::TicketMalformed)?;
    let (header, claims) = signed.split_once('.').ok_or(Reason::TicketMalformed)?;
    let signature =
        BASE64URL_NOPAD.decode(signature.as_bytes()).map_err(|_| Reason::TicketSignature)?;
    let verified = match key {
        Tickets::Secret(secret) => hmac::verify(secret, signed.as_bytes(), &signature),
        Tickets::PublicKey(key) => {
            UnparsedPublicKey::new(&ED25519, key).verify(signed.as_bytes(), &signature)
        }
    };
    verified.map_err(|_| Reason::TicketSignature)?;
    let text = |part: &str| String::from_utf8(BASE64URL_NOPAD.decode(part.as_bytes()).ok()?).ok();
    text(header).zip(text(claims)).ok_or(Reason::TicketMalformed)
}

fn object(json: &str) -> Result<Object, Reason> {
    serde_json::from_str(json).map_err(|_| Reason::TicketMalformed)
}

/// A claim of the wrong type is not taken for a missing one, which would lift its restriction.
fn claim<'a, T>(
    claims: &'a Object,
    name: &str,
    read: fn(&'a Value) -> Option<T>,
) -> Result<Option<T>, Reason> {
    claims.get(name).map(|value| read(value).ok_or(Reason::TicketMalformed)).transpose()
}

fn date(seconds: &Value) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds.as_f64()?.max(0.0)).ok()
}

fn names(audience: &Value, route: &str) -> bool {
    audience == route || audience.as_array().is_some_and(|all| all.iter().any(|it| it == route))
}
