//! Token files, in websockify's format: `TOKEN: HOST:PORT` on each line.
//!
//! Other programs write these files while the proxy runs. So an invalid line is skipped, and the
//! files are reloaded separately from the config.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use ring::digest::{SHA256, digest};

use super::field::Field;
use super::problems::{ValueError, invalid};
use super::{FileStamp, Files, file, url};
use crate::model::Transport;
use crate::net::Destination;

/// The size limit for all of a route's token files together.
const MAX_SIZE: usize = 16 << 20;
const MAX_FILES: usize = 10_000;
/// The most skipped lines that are described. All are counted.
const MAX_MESSAGES: usize = 10;
const FORM: &str = "write `TOKEN: HOST:PORT` or `TOKEN: udp://HOST:PORT`";

/// A route's tokens. Every clone sees a reload.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Tokens({})", self.table().servers.len())]
pub struct Tokens {
    /// A file or a folder.
    source: PathBuf,
    table: Arc<RwLock<Arc<TokenTable>>>,
}

#[derive(Default)]
struct TokenTable {
    /// Tokens are held as hashes, so the time that a look-up takes says nothing about any of them.
    servers: HashMap<[u8; 32], Destination>,
    skipped: SkippedTokens,
    files: Files,
}

/// The lines and files that were left out. No message has a token in it.
#[derive(Clone, Debug, Default)]
pub struct SkippedTokens {
    pub count: usize,
    pub messages: Vec<String>,
}

impl Tokens {
    pub fn find(&self, token: &str) -> Option<Destination> {
        self.table().servers.get(&hash(token)).cloned()
    }

    pub fn skipped(&self) -> SkippedTokens {
        self.table().skipped.clone()
    }

    /// Returns the paths that have changed since they were read, with their new stamps.
    pub fn changes(&self) -> Vec<(PathBuf, FileStamp)> {
        self.table().files.changes()
    }

    /// Reads the files again. A source that has been removed has no tokens. After an error the
    /// earlier tokens stay.
    pub fn reload(&self) -> Result<(), String> {
        let files = Files::default();
        // The stamp is taken first, so a source that returns meanwhile counts as a change.
        let watched = files.split_off(std::slice::from_ref(&self.source));
        let table = if matches!(self.source.try_exists(), Ok(false)) {
            let mut table = TokenTable { files: watched, ..TokenTable::default() };
            let error = ValueError::new("this is gone, and its tokens with it", "put it back");
            table.skipped.add(|| error.of(self.source.display()));
            table
        } else {
            TokenTable::load(&files, &self.source)
                .map_err(|it| it.of(self.source.display()).to_string())?
        };
        // The old table is freed after the lock is released.
        let old = std::mem::replace(&mut *self.table.write(), Arc::new(table));
        drop(old);
        Ok(())
    }

    fn table(&self) -> Arc<TokenTable> {
        self.table.read().clone()
    }
}

impl PartialEq for Tokens {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Tokens {}

pub fn read(field: Field<'_>) -> Option<Tokens> {
    let reader = field.reader;
    field.parse(|name| {
        let source = reader.path(name)?;
        let table = TokenTable::load(reader.files, &source)
            .map_err(|error| reader.explain_missing(error, &source))?;
        Ok(Tokens { source, table: Arc::new(RwLock::new(Arc::new(table))) })
    })
}

impl TokenTable {
    fn load(files: &Files, source: &Path) -> Result<Self, ValueError> {
        let (mut table, mut size) = (Self::default(), 0);
        let mut paths = paths(files, source)?;
        for path in &paths {
            let bytes = match files.read(path, MAX_SIZE) {
                Ok(bytes) => bytes,
                Err(error) if path == source => return Err(file::unreadable(&error, MAX_SIZE)),
                Err(cause) => {
                    let error = file::unreadable(&cause, MAX_SIZE).of(path.display());
                    match cause.kind() {
                        // It was removed after the folder was listed.
                        ErrorKind::NotFound => {}
                        ErrorKind::PermissionDenied | ErrorKind::FileTooLarge => {
                            table.skipped.add(|| error)
                        }
                        _ => return Err(error),
                    }
                    continue;
                }
            };
            size += bytes.len();
            if size > MAX_SIZE {
                let help = format!("keep them to {}MiB together", MAX_SIZE >> 20);
                return invalid("the token files are too large", help);
            }
            table.add_lines(&bytes, path);
        }
        paths.push(source.into());
        table.files = files.split_off(&paths);
        Ok(table)
    }

    /// As in websockify, the last line for a token wins.
    fn add_lines(&mut self, bytes: &[u8], path: &Path) {
        let (text, bad_encoding) = file::decode(bytes);
        let place = |number: usize| format!("{}:{number}", path.display());
        for (line, number) in file::normalise(&text).lines().zip(1..) {
            // Concatenated files have byte order marks in the middle.
            let line = line.trim_start_matches('\u{feff}').trim();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let damage =
                bad_encoding.as_ref().filter(|_| line.contains(char::REPLACEMENT_CHARACTER));
            match damage.map_or_else(|| entry(line), |(error, _)| Err(error.clone())) {
                Ok((token, server)) => drop(self.servers.insert(hash(token), server)),
                Err(error) => self.skipped.add(|| error.without_value().of(place(number))),
            }
        }
    }
}

impl SkippedTokens {
    fn add(&mut self, error: impl FnOnce() -> ValueError) {
        self.count += 1;
        if self.messages.len() < MAX_MESSAGES {
            self.messages.push(error().to_string());
        }
    }
}

fn hash(token: &str) -> [u8; 32] {
    digest(&SHA256, token.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

fn paths(files: &Files, source: &Path) -> Result<Vec<PathBuf>, ValueError> {
    if !source.is_dir() {
        return Ok(vec![source.into()]);
    }
    let mut paths = files.list(source).map_err(|error| {
        ValueError::new(format!("cannot read the folder: {error}"), "check its permissions")
    })?;
    // Skips hidden entries, which Kubernetes uses internally, and editors' backups, which would
    // keep a removed token valid.
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        !name.starts_with(b".") && !name.ends_with(b"~") && path.is_file()
    });
    if paths.len() > MAX_FILES {
        let help = format!("keep it to {MAX_FILES}; one file can hold many tokens");
        return invalid("the folder has too many files", help);
    }
    Ok(paths)
}

fn entry(line: &str) -> Result<(&str, Destination), ValueError> {
    let mut colons = line.match_indices(':').map(|(at, _)| (&line[..at], &line[at + 1..]));
    let Some((token, target)) = colons.find(|(_, it)| it.starts_with(char::is_whitespace)) else {
        return invalid("the line has no `:` with a space and a server after it", FORM);
    };
    let (token, target) = (token.trim_end(), target.trim_start());
    if token.is_empty() {
        return invalid("the token is missing", FORM);
    }
    if target.contains(char::is_whitespace) {
        let help = "end the line after the port; a comment needs a line of its own";
        return invalid("the server has a space in it", help);
    }
    if target.contains("://") {
        return Ok((token, url::destination(target)?));
    }
    let (host, port) = target.rsplit_once(':').unwrap_or((target, ""));
    let port = url::number(port).filter(|&port| port > 0);
    let port =
        port.ok_or_else(|| ValueError::new("the server has no port from 1 to 65535", FORM))?;
    Ok((token, Destination { transport: Transport::Tcp, host: url::host(host)?, port }))
}
