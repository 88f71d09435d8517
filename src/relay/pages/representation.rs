//! Chooses how a file is sent to one client: as it is, compressed, or from a `.br` or `.gz` file.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hyper::{HeaderMap, header};
use mime_guess::{Mime, mime};

use super::coding::{self, ContentCoding};
use super::report;

/// What engines export with `.br` or `.gz` added, and expect the browser to decode. Any other such
/// file, as a `.tar.gz`, is wanted as it is.
const EXPORTS: [&str; 9] = ["css", "data", "html", "js", "json", "mem", "mjs", "pck", "wasm"];
const ARCHIVES: [&str; 6] = ["br", "gz", "pk3", "pk4", "unityweb", "zip"];
/// The times that an HTTP date can hold. `ServeFile` panics on any other.
const HTTP_DATES: std::ops::Range<i64> = 0..253_402_300_800;

pub struct Representation {
    /// The file to read.
    pub path: PathBuf,
    pub size: u64,
    pub media_type: Mime,
    pub kind: Encoding,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    /// The named file, as it is.
    Identity,
    /// The named file, to be compressed as it is sent.
    CompressOnSend,
    /// A compressed copy that lies beside the named file.
    Precompressed(ContentCoding),
    /// The named file, such as `game.wasm.br`, in a coding that the client accepts.
    StoredEncoded(ContentCoding),
    /// The same, for a client that does not accept it. Browsers accept Brotli only on secure origins.
    DecodeOnSend(ContentCoding),
}

impl Representation {
    /// This blocks.
    pub fn choose(path: &Path, metadata: &Metadata, headers: &HeaderMap) -> io::Result<Self> {
        let (file, size) = (open(path, metadata)?, metadata.len());
        let inner = path.with_extension("");
        let stored =
            ContentCoding::ALL.into_iter().find(|it| has_extension(path, &[it.extension()]));
        if let Some(coding) = stored.filter(|_| has_extension(&inner, &EXPORTS)) {
            let kind = if coding.is_accepted(headers) {
                Encoding::StoredEncoded
            } else {
                Encoding::DecodeOnSend
            };
            let (path, media_type) = (path.into(), media_type(&inner));
            return Ok(Self { path, size, media_type, kind: kind(coding) });
        }

        let (media_type, kind) = (media_type(path), Encoding::Identity);
        let named = Self { path: path.into(), size, media_type, kind };
        // A range counts the bytes of the file itself.
        if headers.contains_key(header::RANGE) {
            return Ok(named);
        }
        let mut accepted =
            ContentCoding::ALL.into_iter().filter(|coding| coding.is_accepted(headers));
        if let Some(copy) = accepted.find_map(|coding| named.precompressed(coding, metadata)) {
            return Ok(copy);
        }
        let compress = ContentCoding::Gzip.is_accepted(headers)
            && !named.is_compressed_format()
            && coding::compresses(&file, size)?;
        Ok(if compress { Self { kind: Encoding::CompressOnSend, ..named } } else { named })
    }

    /// A copy that is older than the file is of an earlier build. Only whole seconds count, since
    /// some compressors give the copy the file's time without its fraction.
    fn precompressed(&self, coding: ContentCoding, original: &Metadata) -> Option<Self> {
        let path = self.path.with_added_extension(coding.extension());
        let metadata = path.metadata().ok().filter(|copy| copy.mtime() >= original.mtime())?;
        open(&path, &metadata).inspect_err(|error| report(&path, error)).ok()?;
        let (media_type, kind) = (self.media_type.clone(), Encoding::Precompressed(coding));
        Some(Self { path, size: metadata.len(), media_type, kind })
    }

    fn is_compressed_format(&self) -> bool {
        let is_media = [mime::IMAGE, mime::AUDIO, mime::VIDEO].contains(&self.media_type.type_());
        is_media && self.media_type != mime::IMAGE_SVG || has_extension(&self.path, &ARCHIVES)
    }
}

fn open(path: &Path, metadata: &Metadata) -> io::Result<File> {
    // Opening a pipe would wait for ever.
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if !HTTP_DATES.contains(&metadata.mtime()) {
        return Err(io::Error::other("its modification time is before 1970 or after 9999"));
    }
    File::open(path)
}

fn media_type(path: &Path) -> Mime {
    mime_guess::from_path(path).first_or_octet_stream()
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let is_listed = |found: &OsStr| extensions.iter().any(|it| found.eq_ignore_ascii_case(it));
    path.extension().is_some_and(is_listed)
}
