//! Reads `tls`: the certificate that a route presents, and the roots that it verifies servers with.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SigningKey};
use rustls::{ClientConfig, RootCertStore};

use super::acme::{self, Acme};
use super::endpoints::Endpoints;
use super::field::{Field, Section};
use super::file::{self, pem_text};
use super::problems::{ValueError, invalid};
use crate::model::Transport;
use crate::net::Server;

const EXAMPLE: &str = "tls: {cert: cert.pem, key: key.pem}";

/// A route's `tls`, ready for rustls. WebTransport takes its part from here too.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Tls(..)")]
pub struct Tls {
    /// Set if a listener is `wss` or `tls`. A `wt` listener has it only if it was written.
    pub identity: Option<Identity>,
    /// Verifies servers against `ca`, or else the system's roots. Set if the upstream is `wss`,
    /// `tls` or `wt`. It names no ALPN protocol: for QUIC, clone it and add one.
    pub client: Option<Arc<ClientConfig>>,
}

#[derive(Clone, Debug)]
pub struct Identity {
    /// The chain and its key, which match.
    pub key: Arc<CertifiedKey>,
    /// Set if the proxy obtains it from a CA.
    pub acme: Option<Arc<Acme>>,
}

/// The keys that can give a certificate.
#[derive(Clone, Copy, Default)]
struct IdentityKeys<'a> {
    cert: Option<Field<'a>>,
    key: Option<Field<'a>>,
    acme: Option<Field<'a>>,
}

impl Tls {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, as docs/reference/tls.md says"
    )]
    pub fn crypto() -> Arc<CryptoProvider> {
        Arc::new(rustls::crypto::ring::default_provider())
    }

    /// The settings for connecting to `server` without a route.
    pub fn toward(server: &Server) -> Result<Self, String> {
        let roots = is_verified((server.transport, server.secure)).then(system_roots).transpose();
        let roots = roots.map_err(|found| format!("{found}: name a file in SSL_CERT_FILE"))?;
        Ok(Self { identity: None, client: roots.map(client) })
    }
}

pub fn read(field: Option<Field<'_>>, endpoints: &Endpoints<'_>) -> Option<Tls> {
    let (keys, ca) = match field {
        None => Default::default(),
        Some(field) => field.table(EXAMPLE, |table| {
            let ca = table.get("ca");
            IdentityKeys::of(table).filter(|_| !table.has_typo_of("ca")).map(|keys| (keys, ca))
        })?,
    };
    let (identity, client) = (for_listeners(keys, endpoints), for_upstream(ca, endpoints));
    Some(Tls { identity: identity?, client: client? })
}

/// Reads a `tls` that may have only a certificate.
pub fn read_identity(field: Field<'_>) -> Option<Identity> {
    field.table(EXAMPLE, |table| {
        let keys = IdentityKeys::of(table)?;
        if keys.acme.is_none() {
            table.require("cert", "cert.pem")?;
        }
        keys.read()
    })
}

/// Reads PEM that has a chain and its key.
pub fn parse_identity(pem: &[u8]) -> Result<Arc<CertifiedKey>, ValueError> {
    let text = pem_text(pem);
    with_key(chain(&text)?, private_key(&text)?)
}

impl<'a> IdentityKeys<'a> {
    /// A misspelled key is reported as unknown, and not also as missing.
    fn of(table: &mut Section<'a>) -> Option<Self> {
        let [cert, key, acme] = ["cert", "key", "acme"].map(|name| table.get(name));
        let has_typo = ["cert", "key", "acme"].iter().any(|name| table.has_typo_of(name));
        (!has_typo).then_some(Self { cert, key, acme })
    }

    fn read(self) -> Option<Identity> {
        match (self.acme, self.cert.or(self.key)) {
            (None, _) => Some(Identity { key: identity(self.cert?, self.key)?, acme: None }),
            (Some(acme), None) => {
                acme::read(acme).map(|(key, acme)| Identity { key, acme: Some(acme.into()) })
            }
            (Some(_), Some(file)) => {
                let other = file.reader.wording("`acme`", "`--domain`");
                file.refuse_key(format!("this has no effect with {other}"), "remove one of them");
                None
            }
        }
    }
}

/// Reads the trusted certificates in the file that `field` names.
pub fn read_roots(field: Field<'_>) -> Option<RootCertStore> {
    from_pem(field, roots)
}

/// Reads root certificates from a file that is named on the command line.
pub fn roots_in(path: &Path) -> Result<RootCertStore, String> {
    file::parse(path, |bytes| roots(&pem_text(bytes)))
}

fn for_listeners(keys: IdentityKeys<'_>, endpoints: &Endpoints<'_>) -> Option<Option<Identity>> {
    let listens = endpoints.listens.as_ref()?;
    let secure = listens.iter().find(|(_, it)| it.secure).map(|&(field, _)| field);
    let has_effect = secure.is_some() || endpoints.listens_on(Transport::Wt)?;
    match (keys.cert.or(keys.acme), keys.key, secure) {
        (None, None, None) => return Some(None),
        (Some(field), ..) | (_, Some(field), _) if !has_effect => field.refuse_key(
            "a certificate has no effect without a secure listener",
            "remove it, or listen on `wss://` or `tls://`",
        ),
        (Some(_), ..) => return keys.read().map(Some),
        (None, Some(field), _) | (None, None, Some(field)) => {
            let example = field.reader.wording(EXAMPLE, "--cert cert.pem --key key.pem");
            let acme = field.reader.wording("tls: {acme: {domains: [NAME]}}", "--domain NAME");
            let help = format!(
                "name one and its key, as in `{example}`, or have the proxy obtain one with `{acme}`"
            );
            field.refuse("a secure listener needs a certificate", help);
        }
    }
    None
}

fn for_upstream(
    ca: Option<Field<'_>>,
    endpoints: &Endpoints<'_>,
) -> Option<Option<Arc<ClientConfig>>> {
    let (field, _) = endpoints.upstream.as_ref()?;
    let has_effect = endpoints.servers().is_some_and(|list| is_verified(list.scheme()));
    let roots = match (ca, has_effect) {
        (None, false) => return Some(None),
        (Some(ca), false) => {
            let help = "remove it, or name a `wss://` or `tls://` server";
            ca.refuse_key("`ca` has no effect without a secure upstream", help);
            return None;
        }
        (Some(ca), true) => from_pem(ca, roots)?,
        (None, true) => {
            let help = "install `ca-certificates`, or name a file in `tls.ca` or SSL_CERT_FILE";
            system_roots().map_err(|found| field.refuse(found, help)).ok()?
        }
    };
    Some(Some(client(roots)))
}

fn is_verified((transport, secure): super::Scheme) -> bool {
    secure || transport == Transport::Wt
}

/// Without `key`, the certificate's file holds both.
fn identity(cert: Field<'_>, key: Option<Field<'_>>) -> Option<Arc<CertifiedKey>> {
    let chain = from_pem(cert, chain);
    let key = key.or(chain.is_some().then_some(cert))?;
    from_pem(key, |text| {
        let key = private_key(text)?;
        chain.map(|chain| with_key(chain, key)).transpose()
    })?
}

fn with_key(
    chain: Vec<CertificateDer<'static>>,
    key: Arc<dyn SigningKey>,
) -> Result<Arc<CertifiedKey>, ValueError> {
    let identity = CertifiedKey::new(chain, key);
    if identity.keys_match().is_err() {
        let help = "give the key that it was made for, and put it first in its chain";
        return invalid("the certificate does not match the key", help);
    }
    Ok(identity.into())
}

/// Reads the file that `field` names.
fn from_pem<T>(field: Field<'_>, read: impl FnOnce(&str) -> Result<T, ValueError>) -> Option<T> {
    field.parse(|name| {
        let bytes = field.reader.file(name, file::MAX_SIZE);
        if bytes.is_err() && is_pasted(name) {
            return invalid("this is not a file's name", "save the PEM, and name its file");
        }
        // The quoted line hides what is under `key`, so the message has to name the file.
        let with_key = |error: ValueError| {
            let has_name = !name.is_empty() && !field.has_variable();
            if has_name { error.of(format_args!("{name:.200}")) } else { error }
        };
        bytes.and_then(|bytes| read(&pem_text(&bytes))).map_err(with_key)
    })
}

/// Whether a file's contents were pasted in place of its name. They may be a key, so no error
/// repeats them.
fn is_pasted(name: &str) -> bool {
    name.contains("-----") || name.len() >= 64 && !name.contains(['.', '-', '_'])
}

fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, ValueError> {
    let help = "give a PEM file, with a block that starts `-----BEGIN CERTIFICATE-----`";
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => invalid("there is no certificate in the file", help),
        Ok(all) => Ok(all),
        Err(_) => Err(unreadable(text, "the file is damaged or cut short", help)),
    }
}

fn chain(text: &str) -> Result<Vec<CertificateDer<'static>>, ValueError> {
    let chain = certificates(text)?;
    ParsedCertificate::try_from(&chain[0]).map_err(|_| {
        let help = "make one with `openssl req -x509 -addext subjectAltName=DNS:NAME`";
        ValueError::new("the first certificate is not X.509 version 3", help)
    })?;
    Ok(chain)
}

fn private_key(text: &str) -> Result<Arc<dyn SigningKey>, ValueError> {
    let help = "give `key` a PEM file with a PKCS#8, SEC1 or PKCS#1 key";
    let key = PrivateKeyDer::from_pem_slice(text.as_bytes())
        .map_err(|_| unreadable(text, "there is no private key in the file", help))?;
    any_supported_type(&key).map_err(|_| {
        let help = "use ECDSA on P-256 or P-384, Ed25519, or RSA with 2048 to 4096 bits";
        ValueError::new("the key is damaged, or of a kind that is not supported", help)
    })
}

/// The error for PEM that cannot be parsed, which may be because it has an encrypted key. PKCS#8
/// marks encryption in the block's label, and the older formats mark it in a header.
fn unreadable(text: &str, found: &str, help: &str) -> ValueError {
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        let help = "decrypt it: `openssl pkey -in FILE -out key.pem`";
        return ValueError::new("the key is encrypted", help);
    }
    ValueError::new(found, help)
}

fn roots(text: &str) -> Result<RootCertStore, ValueError> {
    let mut roots = RootCertStore::empty();
    certificates(text)?.into_iter().try_for_each(|it| roots.add(it)).map_err(|_| {
        ValueError::new("a certificate in the file cannot be read", "check it with `openssl x509`")
    })?;
    Ok(roots)
}

pub fn system_roots() -> Result<RootCertStore, String> {
    let (found, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let cause = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        return Err(format!("the system has no root certificates to verify servers with{cause}"));
    }
    Ok(roots)
}

pub fn client(roots: RootCertStore) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(Tls::crypto());
    let builder = builder.with_safe_default_protocol_versions().expect("ring has both versions");
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth())
}
