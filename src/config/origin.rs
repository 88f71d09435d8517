//! The entries of `origins`, brought into the form that browsers send.

use super::problems::{ValueError, invalid};
use super::{ranges, url};
use crate::net::Origin;

const HELP: &str = "write one like `https://example.org` or `https://*.example.org`, `none` or `*`";

pub fn parse(text: &str) -> Result<Origin, ValueError> {
    let text = text.to_ascii_lowercase();
    let (scheme, rest) = match (&*text, text.split_once("://")) {
        ("*", _) => return Ok(Origin::Any),
        ("none", _) => return Ok(Origin::Absent),
        ("null", _) => return Ok(Origin::Exact(text)),
        (_, Some(parts)) => parts,
        (_, None) => {
            return Err(ValueError::new("an origin needs a scheme", HELP)
                .write(format!("https://{text:.80}")));
        }
    };
    check_scheme(scheme)?;
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if !matches!(path, "" | "/") {
        let error = ValueError::new("an origin has no path", "end it after the host or port");
        return Err(error.write(format!("{scheme}://{authority:.80}")));
    }
    let (host, port) = url::split_port(authority)?;
    let port = match (scheme, port.map(url::port).transpose()?) {
        (_, None) | ("http", Some(80)) | ("https", Some(443)) => String::new(),
        (_, Some(port)) => format!(":{port}"),
    };
    Ok(match ranges::suffix(host)? {
        Some(suffix) => {
            Origin::Subdomains { scheme: format!("{scheme}://"), suffix: suffix + &port }
        }
        None => Origin::Exact(format!("{scheme}://{}{port}", url::host(host)?)),
    })
}

/// Apps and browser extensions have their own schemes, so most schemes are accepted.
fn check_scheme(scheme: &str) -> Result<(), ValueError> {
    let plain = scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    match scheme {
        "ws" | "wss" => invalid("an origin is the page's address, not the socket's", HELP),
        "file" => invalid("a page opened from a file has the origin `null`", "write `null`"),
        _ if scheme.is_empty() || !plain => invalid("this is not an origin", HELP),
        _ => Ok(()),
    }
}
