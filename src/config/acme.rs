//! Reads `tls.acme`. The certificate is read from the file in which the proxy keeps it, so a new one
//! causes a reload as any other file does.

use std::io::ErrorKind::{FileTooLarge, NotADirectory, NotFound};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use data_encoding::HEXLOWER;
use hyper::Uri;
use ring::digest::{SHA256, digest};
use rustls::ClientConfig;
use rustls::client::verify_server_name;
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

use super::field::Field;
use super::problems::{ValueError, invalid};
use super::{Config, RendezvousKey, file, tls, url, validity};
use crate::net::Host;

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
/// A hidden folder is never served by `web`.
const FOLDER: &str = ".acme";
/// What Let's Encrypt puts in one certificate.
const MAX_DOMAINS: usize = 100;

#[derive(Clone, derive_more::Debug)]
#[debug("Acme({domains:?})")]
pub struct Acme {
    /// Sorted, and never empty.
    pub domains: Vec<String>,
    pub email: Option<String>,
    pub directory: Uri,
    /// Verifies the CA's own server.
    pub client: Arc<ClientConfig>,
    /// Holds the key and the chain. Each CA has a folder, and each set of domains a file in it.
    pub file: PathBuf,
    /// False until the file has a certificate. An earlier or a self-signed one is presented meanwhile.
    pub is_issued: bool,
}

impl Config {
    /// The certificates that the proxy has to obtain. Routes may name the same one.
    pub fn acme(&self) -> impl Iterator<Item = &Acme> {
        let rendezvous = self.rendezvous.iter().filter_map(|it| match &it.key {
            RendezvousKey::Tls(identity) => Some(identity),
            RendezvousKey::File(_) => None,
        });
        let routes = self.routes.iter().filter_map(|route| route.tls.identity.as_ref());
        routes.chain(rendezvous).filter_map(|identity| identity.acme.as_deref())
    }
}

pub fn read(field: Field<'_>) -> Option<(Arc<CertifiedKey>, Acme)> {
    field.table("acme: {domains: [play.example.org]}", |table| {
        let help = "name the host that players connect to, as in `play.example.org`";
        let listed = table.require("domains", "[play.example.org]");
        let domains = listed.and_then(|it| it.filled_list(help, |it| it.parse(domain)));
        let email = table.parse("email", email);
        let directory =
            table.parse("directory", directory).unwrap_or(Uri::from_static(LETS_ENCRYPT));
        let folder = table.parse("dir", |name| field.reader.folder(name));
        let roots = match table.get("ca") {
            Some(ca) => tls::read_roots(ca)?,
            None => {
                let help = "install the system's CA certificates, or give `ca` a PEM file";
                tls::system_roots().map_err(|why| field.refuse_key(why, help)).ok()?
            }
        };
        let mut domains = domains?;
        domains.sort();
        domains.dedup();
        if domains.len() > MAX_DOMAINS {
            listed?.refuse_key("there are too many domains", format!("name at most {MAX_DOMAINS}"));
        }
        let folder = folder.map_or_else(|| field.reader.state_path(FOLDER), |it| it.join(FOLDER));
        let ca = unique_name(directory.host()?, &directory.to_string());
        let file = folder.join(ca).join(unique_name(&domains[0], &domains.join(" ")) + ".pem");
        // A file that is damaged is replaced, as one that is missing is.
        let stored = match field.reader.files.read(&file, file::MAX_SIZE) {
            Ok(pem) => tls::parse_identity(&pem).ok(),
            Err(error) if is_missing(&error) => None,
            Err(error) => {
                let why = format!("cannot read {}: {error}", file.display());
                field.refuse_key(why, "check the file's permissions");
                return None;
            }
        };
        let (is_issued, client) = (stored.is_some(), tls::client(roots));
        let key = stored.or_else(|| closest_stored(&folder, &domains));
        let key = key.unwrap_or_else(|| self_signed(&domains));
        Some((key, Acme { domains, email, directory, client, file, is_issued }))
    })
}

/// Whether an error in reading a stored file means that a new one has to be made.
pub fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), NotFound | NotADirectory | FileTooLarge)
}

/// The valid certificate in `folder` that has the most of `domains`. After a change to the names or
/// the CA, the proxy presents it until the new one is issued.
fn closest_stored(folder: &Path, domains: &[String]) -> Option<Arc<CertifiedKey>> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let files = entries(folder.into()).flat_map(|ca| entries(ca.path()));
    let stored = files.filter_map(|it| tls::parse_identity(&fs::read(it.path()).ok()?).ok());
    let now = jiff::Timestamp::now().as_second();
    let ranked = stored.filter_map(|key| {
        let end = validity(&key).filter(|it| it.contains(&now))?.end;
        let parsed = ParsedCertificate::try_from(key.end_entity_cert().ok()?).ok()?;
        let names = domains.iter().filter_map(|it| it.as_str().try_into().ok());
        let covered = names.filter(|name| verify_server_name(&parsed, name).is_ok()).count();
        (covered > 0).then(|| ((covered, end), key.clone()))
    });
    ranked.max_by_key(|(rank, _)| *rank).map(|(_, key)| key)
}

fn domain(text: &str) -> Result<String, ValueError> {
    if text.contains('*') {
        return invalid("a wildcard cannot be proved on port 443", "list each name, or use `cert`");
    }
    if text.contains(['/', ':']) {
        return invalid("this is more than a name", "write it with no scheme and no port");
    }
    match url::host(text)? {
        Host::Name(name) => Ok(name.trim_end_matches('.').to_ascii_lowercase()),
        Host::Address(_) => invalid("this is an address", "write a DNS name that leads to it"),
    }
}

fn email(text: &str) -> Result<String, ValueError> {
    match text.split_once('@') {
        Some(_) if !text.contains([' ', ',', '?']) => Ok(text.into()),
        _ => invalid("this is not an e-mail address", "write one, or leave it out"),
    }
}

fn directory(text: &str) -> Result<Uri, ValueError> {
    let url = text.parse().ok().filter(|url: &Uri| url.scheme_str() == Some("https"));
    url.ok_or_else(|| {
        ValueError::new("this is not an HTTPS URL", format!("write one like `{LETS_ENCRYPT}`"))
    })
}

/// A file name that people can tell by `label`, and that differs for each `whole`.
fn unique_name(label: &str, whole: &str) -> String {
    format!("{label:.200}-{}", HEXLOWER.encode(&digest(&SHA256, whole.as_bytes()).as_ref()[..4]))
}

fn self_signed(domains: &[String]) -> Arc<CertifiedKey> {
    let made = rcgen::generate_simple_self_signed(domains).expect("host names are ASCII");
    let pem = made.signing_key.serialize_pem() + &made.cert.pem();
    tls::parse_identity(pem.as_bytes()).expect("it has just been made")
}
