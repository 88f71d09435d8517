//! The top-level key `http`: the origins that scripts may call.

use std::sync::Arc;

use rustls::ClientConfig;

use super::field::Field;
use super::problems::ValueError;
use super::{origin, tls};
use crate::net::Origin;

const EXAMPLE: &str = "[https://api.example.org]";

#[derive(Clone, Debug, Default)]
pub struct HttpSettings {
    /// Origins, in lower case and without a default port.
    pub allow: Vec<Arc<str>>,
    /// Set if any of them is `https`.
    pub tls: Option<Arc<ClientConfig>>,
}

pub fn read(field: Field<'_>) -> Option<HttpSettings> {
    field.table(&format!("{{allow: {EXAMPLE}}}"), |table| {
        let allow = table.require("allow", EXAMPLE).and_then(|it| it.list(|it| it.parse(entry)));
        let ca = table.get("ca");
        let allow = allow?;
        let roots = match (ca, allow.iter().any(|origin| origin.starts_with("https:"))) {
            (None, false) => return Some(HttpSettings { allow, tls: None }),
            (Some(ca), _) => tls::read_roots(ca)?,
            (None, true) => {
                let help = "install the system's CA certificates, or give `ca` a PEM file";
                tls::system_roots().map_err(|why| field.refuse_key(why, help)).ok()?
            }
        };
        Some(HttpSettings { allow, tls: Some(tls::client(roots)) })
    })
}

fn entry(text: &str) -> Result<Arc<str>, ValueError> {
    match origin::parse(text) {
        Ok(Origin::Exact(it)) if it.starts_with("http://") || it.starts_with("https://") => Ok(it.into()),
        // The path of a webhook's URL is a secret.
        _ => Err(ValueError::new(
            "this is not one HTTP origin",
            "write a scheme, a host and perhaps a port, with no path, as in `https://api.example.org`",
        )
        .without_value()),
    }
}
