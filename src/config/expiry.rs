//! When the proxy's own certificates are valid.

use std::ops::Range;

use rustls::sign::CertifiedKey;

use super::{Config, RendezvousKey};

impl Config {
    /// The Unix time at which each route's certificate expires. An empty name means the rendezvous.
    pub fn certificate_expiries(&self) -> impl Iterator<Item = (&str, i64)> {
        let routes = self.routes.iter().map(|route| (&*route.name, route.tls.identity.as_ref()));
        let rendezvous = self.rendezvous.iter().map(|it| match &it.key {
            RendezvousKey::Tls(identity) => ("", Some(identity)),
            RendezvousKey::File(_) => ("", None),
        });
        routes.chain(rendezvous).filter_map(|(name, identity)| {
            let issued =
                identity.filter(|it| it.acme.as_ref().is_none_or(|acme| acme.is_issued))?;
            Some((name, validity(&issued.key)?.end))
        })
    }
}

/// In Unix time. A chain is valid while all of its certificates are.
pub fn validity(chain: &CertifiedKey) -> Option<Range<i64>> {
    let parsed = chain.cert.iter().filter_map(|der| x509_parser::parse_x509_certificate(der).ok());
    let spans =
        parsed.map(|(_, it)| it.validity.not_before.timestamp()..it.validity.not_after.timestamp());
    spans.reduce(|a, b| a.start.max(b.start)..a.end.min(b.end))
}
