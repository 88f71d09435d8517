//! Finds what a path names in a `web` folder, and nothing outside it.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use hyper::{Request, StatusCode};
use percent_encoding::percent_decode_str;

use super::{Response, file, not_found, set, text};
use crate::relay::lobby::Place;

enum Found {
    File(File, Metadata),
    Folder,
}

pub async fn serve<B>(
    folder: &Path,
    path: &str,
    request: &Request<B>,
    place: &Rc<Place>,
) -> Response {
    let Some(mut name) = name_in_folder(path) else { return not_found() };
    if path.ends_with('/') {
        name.push("index.html");
    }
    let (folder, wanted) = (folder.to_owned(), name.clone());
    match tokio::task::spawn_blocking(move || open(&folder, &wanted))
        .await
        .unwrap_or_else(|it| Err(it.into()))
    {
        Ok(Found::File(file, metadata)) => file::serve(file, &metadata, &name, request, place),
        Ok(Found::Folder) if !path.ends_with('/') => into_folder(request),
        Err(error)
            if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::EIO)) =>
        {
            text(StatusCode::SERVICE_UNAVAILABLE, "the file cannot be read for the moment\n")
        }
        _ => not_found(),
    }
}

/// Nothing for a path that climbs, or that names a hidden file such as `.git` or `.env`.
pub fn name_in_folder(path: &str) -> Option<PathBuf> {
    let path = percent_decode_str(path).decode_utf8().ok()?;
    let parts = path.split('/').filter(|part| !part.is_empty());
    parts.map(|part| (!part.starts_with('.') || part == ".well-known").then_some(part)).collect()
}

/// Symbolic links are followed as long as they stay inside.
fn open(folder: &Path, name: &Path) -> io::Result<Found> {
    let folder = folder.canonicalize()?;
    let path = folder.join(name).canonicalize()?;
    match path.metadata()? {
        _ if !path.starts_with(folder) => Err(ErrorKind::NotFound.into()),
        kind if kind.is_dir() => Ok(Found::Folder),
        // Opening a pipe would wait for ever.
        kind if !kind.is_file() => Err(ErrorKind::NotFound.into()),
        _ => File::open(path)
            .and_then(|file| Ok((file.metadata()?, file)))
            .map(|(metadata, file)| Found::File(file, metadata)),
    }
}

/// A page's own links need the final slash. The address is relative, so it holds behind any front
/// end, and can lead to no other site.
fn into_folder<B>(request: &Request<B>) -> Response {
    let last = request.uri().path().rsplit('/').next().unwrap_or_default();
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut response = text(StatusCode::FOUND, "");
    set(&mut response, "location", &format!("./{last}/{query}"));
    response
}
