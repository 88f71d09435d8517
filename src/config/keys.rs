//! The keys that tickets are signed and checked with.

use std::path::Path;

use data_encoding::BASE64;
use ring::hmac;
use ring::signature::Ed25519KeyPair;

use super::field::Field;
use super::file::{self, pem_text};
use super::problems::{ValueError, invalid};
use super::tree::Value;

/// As long as the hash, which RFC 7518 requires of an HS256 key.
const MIN_SECRET: usize = 32;
const PEM: &str = "-----BEGIN ";
const EXAMPLE: &str = "tickets: {public_key: tickets.pub}";
/// The DER that comes before the 32 bytes of every Ed25519 public key (RFC 8410).
const ED25519_PUBLIC: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// The key that a route verifies tickets with. `Debug` does not show the secret.
#[derive(Clone, Debug)]
pub enum Tickets {
    /// HS256
    Secret(hmac::Key),
    /// EdDSA
    PublicKey([u8; 32]),
}

/// The key that tickets are signed with.
pub enum SigningKey {
    Secret(hmac::Key),
    PrivateKey(Ed25519KeyPair),
}

impl SigningKey {
    pub fn from_secret(bytes: &[u8]) -> Result<Self, String> {
        secret(bytes).map(Self::Secret).map_err(|error| error.to_string())
    }

    pub fn from_secret_file(path: &Path) -> Result<Self, String> {
        file::parse(path, |bytes| {
            // A secret need not be text, but if it is, it may be in any editor's encoding.
            let (text, error) = file::decode(bytes);
            secret(if error.is_none() { text.as_bytes() } else { bytes }).map(Self::Secret)
        })
    }

    pub fn from_private_key_file(path: &Path) -> Result<Self, String> {
        file::parse(path, |bytes| private_key(&pem_text(bytes)).map(Self::PrivateKey))
    }
}

pub fn read(field: Field<'_>) -> Option<Tickets> {
    let written = field.entries(EXAMPLE)?.len();
    field.table(EXAMPLE, |table| match (table.get("secret"), table.get("public_key")) {
        (Some(field), None) => read_secret(field).map(Tickets::Secret),
        (None, Some(field)) => read_public_key(field).map(Tickets::PublicKey),
        // A misspelled key is reported as unknown, and not also as missing.
        (None, None) if written > 0 => None,
        _ => {
            let help = "give it `secret` for HS256, or `public_key` for EdDSA";
            field.refuse_key("`tickets` needs exactly one key", help);
            None
        }
    })
}

fn read_secret(field: Field<'_>) -> Option<hmac::Key> {
    field.parse(|text| match field.value() {
        Value::Text(_) => secret(text.as_bytes()),
        // YAML has parsed it as another type, so its exact text is lost.
        _ => invalid("the secret is not text", "put quotes around it"),
    })
}

fn read_public_key(field: Field<'_>) -> Option<[u8; 32]> {
    field.parse(|text| match text.contains(PEM) {
        true => public_key(text),
        false => public_key(&pem_text(&field.reader.file(text, file::MAX_SIZE)?)),
    })
}

/// A byte order mark and trailing line endings come from the editor, and are not part of the
/// secret.
fn secret(bytes: &[u8]) -> Result<hmac::Key, ValueError> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let (bytes, blank) = bytes.split_at(bytes.trim_ascii_end().len());
    let help = "make one with `openssl rand -hex 32`";
    // Anyone who has seen a public key could sign with it, if it served as a secret.
    if bytes.trim_ascii_start().starts_with(PEM.as_bytes()) {
        return invalid("this is a PEM key, not a shared secret", help);
    }
    if bytes.len() < MIN_SECRET {
        return invalid(format!("the secret is shorter than {MIN_SECRET} bytes"), help);
    }
    // The signer may or may not have trimmed the white space, and a wrong guess would refuse every
    // ticket.
    if blank.first().is_some_and(|byte| !b"\r\n".contains(byte)) {
        return invalid(
            "the secret ends in a space",
            "remove it, here and where tickets are signed",
        );
    }
    Ok(hmac::Key::new(hmac::HMAC_SHA256, bytes))
}

fn public_key(text: &str) -> Result<[u8; 32], ValueError> {
    let help = "make one with `openssl genpkey -algorithm ed25519 -out tickets.key` \
                and `openssl pkey -in tickets.key -pubout`";
    if text.contains("PRIVATE KEY-----") {
        let help = "give the proxy only the public half: `openssl pkey -in FILE -pubout`";
        return invalid("this is a private key", help);
    }
    let key =
        pem(text, "PUBLIC KEY").and_then(|der| der.strip_prefix(ED25519_PUBLIC)?.try_into().ok());
    key.ok_or_else(|| ValueError::new("this is not an Ed25519 public key in PEM", help))
}

fn private_key(text: &str) -> Result<Ed25519KeyPair, ValueError> {
    // OpenSSL leaves out the public half, so there is nothing to check the private one against.
    let key = pem(text, "PRIVATE KEY").map(|der| Ed25519KeyPair::from_pkcs8_maybe_unchecked(&der));
    key.and_then(Result::ok).ok_or_else(|| {
        let found = "this is not an unencrypted Ed25519 private key in PKCS#8 PEM";
        ValueError::new(found, "make one with `openssl genpkey -algorithm ed25519`")
    })
}

/// The bytes of the first block with this label. YAML may have folded its lines into one.
fn pem(text: &str, label: &str) -> Option<Vec<u8>> {
    let (_, rest) = text.split_once(&format!("{PEM}{label}-----"))?;
    let (body, _) = rest.split_once(&format!("-----END {label}-----"))?;
    BASE64.decode(body.split_whitespace().collect::<String>().as_bytes()).ok()
}
