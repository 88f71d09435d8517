//! The expiry times of the proxy's own certificates.

use rustls::sign::CertifiedKey;
use yasna::tags::TAG_UTCTIME;
use yasna::{ASN1Result, BERReader, Tag};

use super::{Config, RendezvousKey};

impl Config {
    /// The Unix time at which each route's certificate expires. An empty name means the rendezvous.
    pub fn certificate_expiries(&self) -> impl Iterator<Item = (&str, i64)> {
        let routes = self.routes.iter().map(|route| (&*route.name, route.tls.identity.as_ref()));
        let rendezvous = self.rendezvous.iter().map(|it| match &it.key {
            RendezvousKey::Tls(identity) => ("", Some(identity)),
            RendezvousKey::File(_) => ("", None),
        });
        routes.chain(rendezvous).filter_map(|(name, it)| Some((name, expiry(it?)?)))
    }
}

/// A chain is valid until the first of its certificates expires.
fn expiry(identity: &CertifiedKey) -> Option<i64> {
    identity.cert.iter().filter_map(|certificate| not_after(certificate).ok()).min()
}

/// The layout is that of RFC 5280, section 4.1.
fn not_after(certificate: &[u8]) -> ASN1Result<i64> {
    let signed = elements(certificate)?.into_iter().next().unwrap_or_default();
    let fields = elements(&signed)?;
    let is_version = |field: &&Vec<u8>| {
        yasna::parse_der(field, |it| it.read_tagged_der())
            .is_ok_and(|it| it.tag() == Tag::context(0))
    };
    // The serial number, the algorithm and the issuer come before the validity.
    let validity = fields.iter().skip_while(is_version).nth(3).cloned().unwrap_or_default();
    yasna::parse_der(&validity, |reader| {
        reader.read_sequence(|times| unix_time(times.next()).and_then(|_| unix_time(times.next())))
    })
}

fn elements(sequence: &[u8]) -> ASN1Result<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|element| element.read_der()))
}

fn unix_time(reader: BERReader<'_, '_>) -> ASN1Result<i64> {
    Ok(match reader.lookahead_tag()? {
        TAG_UTCTIME => reader.read_utctime()?.datetime().unix_timestamp(),
        _ => reader.read_generalized_time()?.datetime().unix_timestamp(),
    })
}
