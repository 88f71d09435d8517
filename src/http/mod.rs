//! The HTTP requests that scripts make. A script's request is checked against `http.allow` and
//! handed to an [`HttpService`]: the real `client`, or the canned answers of a script test.

mod client;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub use client::{CONNECTIONS_PER_ORIGIN, HttpClient, fetch};
use hyper::Uri;
use rustls::ClientConfig;
use tokio::sync::oneshot;

use crate::config::HttpSettings;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
pub const MAX_TIMEOUT: Duration = Duration::from_secs(10);
/// For the URL, the headers and the body together.
pub const MAX_REQUEST: usize = 64 << 10;
const MAX_RESPONSE_HEAD: usize = 16 << 10;
const MAX_RESPONSE_BODY: usize = 128 << 10;

pub type HttpResult = Result<hyper::Response<Bytes>, HttpError>;

/// A request to an origin that is allowed.
pub struct HttpRequest {
    pub origin: Arc<str>,
    /// `None` for plain HTTP.
    pub tls: Option<Arc<ClientConfig>>,
    pub message: hyper::Request<Bytes>,
    pub timeout: Duration,
    pub class: RequestClass,
}

/// Each class of an origin's requests has limits of its own, so that none can crowd out another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RequestClass {
    /// A client with a connection waits for the response.
    Connected,
    /// A UDP client waits, whose address may be forged.
    Forgeable,
    /// Nobody waits, so only the log tells of a failure.
    Background,
}

pub trait HttpService: Send + Sync {
    /// Returns at once. The receiver is answered within the request's timeout.
    fn start(&self, request: HttpRequest) -> Result<oneshot::Receiver<HttpResult>, HttpError>;
}

/// Why a request has no response. No text has the URL's path or query, which may be a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum HttpError {
    #[error("no response within {0:?}")]
    Timeout(Duration),
    #[error("too many requests to this origin are under way")]
    Busy,
    #[error("the response's body is over {} KiB", MAX_RESPONSE_BODY >> 10)]
    TooLarge,
    #[error("only a running proxy makes requests")]
    Offline,
    #[error("{0}")]
    Failed(String),
}

impl HttpSettings {
    /// The origin of `url` and its TLS settings, or why scripts may not call it.
    pub fn check(&self, url: &Uri) -> Result<(Arc<str>, Option<Arc<ClientConfig>>), String> {
        let origin = origin_of(url)?;
        let Some(allowed) = self.allow.iter().find(|allowed| ***allowed == *origin) else {
            return Err(format!("`{origin:.200}` is not in the config's `http.allow`"));
        };
        Ok((allowed.clone(), self.tls.clone().filter(|_| origin.starts_with("https:"))))
    }
}

/// The scheme, the host and the port of a URL, in lower case and without a default port.
pub fn origin_of(url: &Uri) -> Result<String, &'static str> {
    let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority())
    else {
        return Err("the URL must start with `http://` or `https://`");
    };
    if authority.as_str().contains('@') {
        return Err("the URL cannot have a user or a password; send an `authorization` header");
    }
    let authority = authority.as_str().to_ascii_lowercase();
    let default_port = if scheme == "http" { ":80" } else { ":443" };
    Ok(format!("{scheme}://{}", authority.strip_suffix(default_port).unwrap_or(&authority)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_allowed_origin_passes_however_the_url_is_spelt() {
        let allow = ["https://api.example.org", "http://[::1]:8080"].map(Arc::from).into();
        let settings = HttpSettings { allow, tls: None };
        let passes = |url: &str| url.parse().is_ok_and(|url| settings.check(&url).is_ok());
        for url in
            ["https://api.example.org", "HTTPS://API.example.org:443/a?b", "http://[::1]:8080/"]
        {
            assert!(passes(url), "{url}");
        }
        for url in [
            "http://api.example.org/",
            "https://api.example.org:444/",
            "https://api.example.org:80/",
            "https://api.example.org.evil.test/",
            "https://api.example.org@evil.test/",
            "https://evil.test@api.example.org/",
            "https://evil.test/https://api.example.org",
            "https://evil.test#@api.example.org",
            "https://evil.test\\@api.example.org",
            "//api.example.org/",
            "api.example.org:443",
            "ftp://api.example.org/",
            "http://[::1]/",
        ] {
            assert!(!passes(url), "{url}");
        }
    }
}
