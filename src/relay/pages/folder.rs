//! Serves a path from a `web` folder, and logs a file that exists but cannot be served.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use http_body_util::BodyExt;
use hyper::{HeaderMap, Request, StatusCode};
use percent_encoding::percent_decode_str;
use tokio::task::spawn_blocking;

use super::representation::Representation;
use super::{Body, Response, TEXT, boxed, file, full_response, not_found, report, set_header};

pub async fn serve(folder: PathBuf, path: &str, request: &Request<()>) -> hyper::Response<Body> {
    let Some(name) = name_in_folder(path) else { return boxed(not_found()) };
    let mut file = folder.join(name);
    if path.ends_with('/') {
        file.push("index.html");
    }
    let serve = async {
        let (file, headers) = (file.clone(), request.headers().clone());
        match spawn_blocking(move || find(&file, &headers)).await? {
            Ok(Some(representation)) => file::serve(representation, request).await,
            Err(error) if error.kind() != ErrorKind::IsADirectory => Err(error),
            Err(_) if !path.ends_with('/') => Ok(boxed(into_folder(request))),
            _ => Ok(boxed(not_found())),
        }
    };
    match serve.await {
        Ok(response) => {
            response.map(|body| body.inspect_err(move |error| report(&file, error)).boxed_unsync())
        }
        Err(error) => {
            report(&file, &error);
            boxed(failure(&error))
        }
    }
}

/// Returns `None` for a path with `..`, or one that names a hidden file such as `.git` or `.env`.
pub fn name_in_folder(path: &str) -> Option<PathBuf> {
    let path = percent_decode_str(path).decode_utf8().ok()?;
    let parts = path.split('/').filter(|part| !part.is_empty());
    parts.map(|part| (!part.starts_with('.') || part == ".well-known").then_some(part)).collect()
}

/// Symbolic links are followed wherever they lead, since only the operator can make one. A missing
/// file is not an error: errors but `IsADirectory` are what the operator has to fix. This blocks.
fn find(file: &Path, headers: &HeaderMap) -> io::Result<Option<Representation>> {
    use ErrorKind::*;
    let is_dangling = |path: &Path| path.is_symlink() && !path.exists();
    match file.metadata() {
        Ok(metadata) if metadata.is_dir() => Err(IsADirectory.into()),
        Ok(metadata) => Representation::choose(file, &metadata, headers).map(Some),
        Err(error) if error.kind() == NotFound => {
            let Some(link) = file.ancestors().find(|it| is_dangling(it)) else {
                return Ok(None);
            };
            let why = format!("the link to `{}` leads to nothing", link.read_link()?.display());
            Err(io::Error::other(why))
        }
        Err(error) if matches!(error.kind(), NotADirectory | InvalidFilename | InvalidInput) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Redirects to the path with a final slash, which a page's relative links need. The location is
/// relative, so it works behind any front end and cannot lead to another site.
fn into_folder(request: &Request<()>) -> Response {
    let last = request.uri().path().rsplit('/').next().unwrap_or_default();
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut response = full_response(StatusCode::FOUND, TEXT, "");
    set_header(&mut response, "location", &format!("./{last}/{query}"));
    response
}

fn failure(error: &io::Error) -> Response {
    if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::EIO)) {
        full_response(
            StatusCode::SERVICE_UNAVAILABLE,
            TEXT,
            "the file cannot be read for the moment\n",
        )
    } else {
        full_response(
            StatusCode::NOT_FOUND,
            TEXT,
            "the file cannot be served, and the log says why\n",
        )
    }
}
