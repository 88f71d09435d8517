//! The file that holds the rendezvous' private key, so that its fingerprint outlives a restart.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use data_encoding::BASE64;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use tempfile::NamedTempFile;
use tracing::warn;

use super::keys::{KeyPair, random_secret};
use crate::config::Files;

const MAX_SIZE: usize = 64 << 10;

type Secret = PrivatePkcs8KeyDer<'static>;

/// The key that the rendezvous proves itself with.
pub struct ServiceKey {
    pub key: KeyPair,
    /// What it takes to write the key file again. A TLS certificate's key has none.
    pub secret: Option<Secret>,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyFileError {
    #[error("cannot read the rendezvous' key in {0}: {1}")]
    Read(PathBuf, io::Error),
    #[error(
        "{0} has no private key in PKCS#8 PEM for the rendezvous; restore the file, or delete it to get a new key and fingerprint"
    )]
    Invalid(PathBuf),
    #[error(
        "cannot save the rendezvous' key in {0}: {1}; set `rendezvous.key_file` to a path that is writable and outlives a restart"
    )]
    Write(PathBuf, io::Error),
}

impl ServiceKey {
    /// Returns `None` if the file does not exist.
    pub fn read(path: &Path) -> Result<Option<Self>, KeyFileError> {
        let pem = match Files::default().read(path, MAX_SIZE) {
            Ok(pem) => pem,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(KeyFileError::Read(path.into(), error)),
        };
        let stored = PrivatePkcs8KeyDer::from_pem_slice(&pem).ok().and_then(Self::new);
        stored.map(Some).ok_or_else(|| KeyFileError::Invalid(path.into()))
    }

    /// A missing file is written with the key that is `in_use`, or else with a new one.
    pub fn read_or_create(path: &Path, in_use: Option<&Secret>) -> Result<Self, KeyFileError> {
        if let Some(stored) = Self::read(path)? {
            return Ok(stored);
        }
        let secret = in_use.map_or_else(random_secret, Secret::clone_key);
        if let Err(error) = create(path, &secret) {
            // Another process may have made the file meanwhile.
            return Self::read(path)?.ok_or_else(|| KeyFileError::Write(path.into(), error));
        }
        if in_use.is_none() {
            warn!(
                file = %path.display(),
                "made a new key for the rendezvous: keep this file, and give hosts and players the new --fingerprint"
            );
        }
        Self::new(secret).ok_or_else(|| KeyFileError::Invalid(path.into()))
    }

    fn new(secret: Secret) -> Option<Self> {
        Some(Self { key: KeyPair::self_signed(secret.clone_key().into())?, secret: Some(secret) })
    }
}

/// The file appears whole or not at all, only its owner can read it, and it replaces no other.
fn create(path: &Path, secret: &PrivatePkcs8KeyDer) -> io::Result<()> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = NamedTempFile::new_in(folder).map_err(|error| error.kind())?;
    writeln!(file, "-----BEGIN PRIVATE KEY-----")?;
    for line in secret.secret_pkcs8_der().chunks(48) {
        writeln!(file, "{}", BASE64.encode(line))?;
    }
    writeln!(file, "-----END PRIVATE KEY-----")?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    fs::File::open(folder)?.sync_all()
}
