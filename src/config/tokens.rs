//! Token files, in websockify's format: `TOKEN: HOST:PORT` on each line.

use std::collections::HashMap;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ring::digest::{SHA256, digest};

use super::field::Field;
use super::problems::Fault;
use super::{Destination, Files, file, url};
use crate::model::Transport;

/// For all of a route's files together.
const MAX_SIZE: usize = 16 << 20;
const MAX_FILES: usize = 10_000;
const FORM: &str = "write `TOKEN: HOST:PORT` or `TOKEN: udp://HOST:PORT`";

/// Tokens are held as hashes, so the time that a look-up takes says nothing about any of them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Tokens(Arc<HashMap<[u8; 32], Destination>>);

impl Tokens {
    pub fn find(&self, token: &str) -> Option<&Destination> {
        self.0.get(&hash(token))
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokens({})", self.0.len())
    }
}

fn hash(token: &str) -> [u8; 32] {
    digest(&SHA256, token.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

pub fn read(field: Field<'_>) -> Option<Tokens> {
    let reader = field.reader;
    field.parse(|name| {
        let source = reader.path(name)?;
        let (mut tokens, mut size) = (HashMap::new(), 0);
        for path in paths(reader.files, &source)? {
            let bytes = file::read(reader.files, &path, MAX_SIZE)
                .map_err(|fault| reader.explain_missing(fault, &path))
                .map_err(|fault| if path == source { fault } else { fault.of(path.display()) })?;
            size += bytes.len();
            if size > MAX_SIZE {
                let help = format!("keep them to {}MiB together", MAX_SIZE >> 20);
                return Err(Fault::new("the token files are too large", help));
            }
            add_lines(&mut tokens, &bytes, &path)?;
        }
        Ok(Tokens(Arc::new(tokens)))
    })
}

fn paths(files: &Files, source: &Path) -> Result<Vec<PathBuf>, Fault> {
    if !source.is_dir() {
        return Ok(vec![source.into()]);
    }
    let mut paths = files.list(source).map_err(|error| {
        Fault::new(format!("cannot read the folder: {error}"), "check its permissions")
    })?;
    // Kubernetes keeps its workings in hidden folders, and an editor's backup would keep a token
    // alive after it was removed.
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        !name.starts_with(b".") && !name.ends_with(b"~") && path.is_file()
    });
    if paths.len() > MAX_FILES {
        let help = format!("keep it to {MAX_FILES}; one file can hold many tokens");
        return Err(Fault::new("the folder has too many files", help));
    }
    Ok(paths)
}

/// As in websockify, the last line for a token wins.
fn add_lines(
    tokens: &mut HashMap<[u8; 32], Destination>,
    bytes: &[u8],
    path: &Path,
) -> Result<(), Fault> {
    let on_line = |fault: Fault, number| fault.of(format_args!("{}:{number}", path.display()));
    let text = file::decode(bytes).map_err(|(fault, offset)| match offset {
        Some(offset) => on_line(fault, bytes[..offset].split(|&byte| byte == b'\n').count()),
        None => fault.of(path.display()),
    })?;
    for (line, number) in file::normalise(&text).lines().zip(1..) {
        // Files that were joined end to end have their byte order marks in the middle.
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() && !line.starts_with('#') {
            let (token, server) = entry(line).map_err(|fault| on_line(fault.discreet(), number))?;
            tokens.insert(hash(token), server);
        }
    }
    Ok(())
}

fn entry(line: &str) -> Result<(&str, Destination), Fault> {
    let mut colons = line.match_indices(':').map(|(at, _)| (&line[..at], &line[at + 1..]));
    let (token, target) =
        colons.find(|(_, rest)| rest.starts_with(char::is_whitespace)).ok_or_else(|| {
            Fault::new("the line has no `:` with a space and a server after it", FORM)
        })?;
    let (token, target) = (token.trim_end(), target.trim_start());
    if token.is_empty() {
        return Err(Fault::new("the token is missing", FORM));
    }
    if target.contains(char::is_whitespace) {
        let help = "end the line after the port; a comment needs a line of its own";
        return Err(Fault::new("the server has a space in it", help));
    }
    if target.contains("://") {
        return Ok((token, url::destination(target)?));
    }
    let (host, port) = target.rsplit_once(':').unwrap_or((target, ""));
    let port = url::number(port).filter(|&port| port > 0);
    let port = port.ok_or_else(|| Fault::new("the server has no port from 1 to 65535", FORM))?;
    Ok((token, Destination { transport: Transport::Tcp, host: url::host(host)?, port }))
}
