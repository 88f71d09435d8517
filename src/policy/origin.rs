//! Which pages may open a WebSocket. Only browsers are honest about their origin, so this keeps
//! other sites out, and is no defence against a program.

use std::net::IpAddr;

use crate::net::Origin;

/// `listener` is the address that the listener is bound to.
pub fn admits_origin(allowed: Option<&[Origin]>, listener: IpAddr, origin: Option<&str>) -> bool {
    let origin = origin.map(str::to_ascii_lowercase);
    let origin = origin.as_deref();
    match allowed {
        Some(allowed) => allowed.iter().any(|entry| matches(entry, origin)),
        // Any site that its user visits could otherwise reach a proxy on a developer's machine.
        None => !listener.is_loopback() || origin.is_none_or(is_loopback),
    }
}

fn matches(entry: &Origin, origin: Option<&str>) -> bool {
    match entry {
        Origin::Any => true,
        Origin::Absent => origin.is_none(),
        Origin::Exact(exact) => origin == Some(exact),
        Origin::Subdomains { scheme, suffix } => {
            origin.and_then(|origin| origin.strip_prefix(scheme)?.strip_suffix(suffix)).is_some_and(
                |labels| !labels.is_empty() && !labels.contains(['/', ':', '@', '?', '#']),
            )
        }
    }
}

fn is_loopback(origin: &str) -> bool {
    let Some((_, authority)) = origin.split_once("://") else { return false };
    let host = match authority.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => authority.split(':').next(),
    };
    host.is_some_and(|host| {
        host == "localhost"
            || host.ends_with(".localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
    const PUBLIC: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

    #[test]
    fn a_loopback_listener_takes_local_pages_and_programs() {
        for local in
            ["http://localhost:8000", "http://127.0.0.2", "https://[::1]:1", "http://A.localhost"]
        {
            assert!(admits_origin(None, LOOPBACK, Some(local)), "{local}");
        }
        assert!(admits_origin(None, LOOPBACK, None));
        for other in [
            "https://example.org",
            "http://localhost.example.org",
            "http://127.0.0.1.example.org",
            "null",
            "",
        ] {
            assert!(!admits_origin(None, LOOPBACK, Some(other)), "{other}");
            assert!(admits_origin(None, PUBLIC, Some(other)), "{other}");
        }
    }

    #[test]
    fn a_list_takes_what_it_names_and_no_more() {
        let list = [
            Origin::Exact("https://example.org".into()),
            Origin::Subdomains { scheme: "https://".into(), suffix: ".example.net".into() },
        ];
        let admits = |origin| admits_origin(Some(&list), PUBLIC, origin);
        assert!(admits(Some("https://Example.org")) && admits(Some("https://a.b.example.net")));
        for other in [
            "http://example.org",
            "https://example.org:8443",
            "https://example.net",
            "https://aexample.net",
        ] {
            assert!(!admits(Some(other)), "{other}");
        }
        assert!(!admits(None));
        assert!(admits_origin(Some(&[Origin::Absent]), PUBLIC, None));
        assert!(admits_origin(Some(&[Origin::Any]), LOOPBACK, Some("null")));
    }
}
