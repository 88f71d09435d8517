use quinn::Endpoint;

use super::*;

/// Whom the server takes its client for, if both accept the handshake.
async fn meet(server: quinn::ServerConfig, client: quinn::ClientConfig) -> Option<Fingerprint> {
    let loopback = "127.0.0.1:0".parse().unwrap();
    let (server, caller) = (Endpoint::server(server, loopback), Endpoint::client(loopback));
    let (server, caller) = (server.unwrap(), caller.unwrap());
    let calling = caller.connect_with(client, server.local_addr().unwrap(), "host").unwrap();
    let (called, answered) = tokio::join!(calling, async { server.accept().await.unwrap().await });
    called.ok().and(Fingerprint::of_peer(&answered.ok()?))
}

#[tokio::test]
async fn each_peer_accepts_only_the_key_that_it_was_told_of() {
    let [host, join, unconfirmed_host] = [(); 3].map(|()| Key::random());
    let server = |key: &Key, client: Option<&Key>| {
        key.server(client.map(Key::fingerprint), TransportConfig::default())
    };
    let client = |key: &Key| key.client(Trust::Key(host.fingerprint()), TransportConfig::default());
    assert_eq!(meet(server(&host, Some(&join)), client(&join)).await, Some(join.fingerprint()));
    assert_eq!(
        meet(server(&host, None), client(&unconfirmed_host)).await,
        Some(unconfirmed_host.fingerprint())
    );
    assert_eq!(meet(server(&host, Some(&join)), client(&unconfirmed_host)).await, None);
    assert_eq!(meet(server(&unconfirmed_host, Some(&join)), client(&join)).await, None);

    // A certificate is public, so showing one proves nothing.
    let posing_as = |key: &Key| {
        Key(Arc::new(CertifiedKey::new(key.0.cert.clone(), unconfirmed_host.0.key.clone())))
    };
    assert_eq!(meet(server(&posing_as(&host), None), client(&join)).await, None);
    assert_eq!(meet(server(&host, None), client(&posing_as(&join))).await, None);
}

#[test]
fn a_fingerprint_is_read_in_any_spelling() {
    let fingerprint = Key::random().fingerprint();
    let known = fingerprint.to_string();
    assert_eq!(format!("{}:{}", &known[..2], &known[2..]).to_uppercase().parse(), Ok(fingerprint));
    assert!(known[2..].parse::<Fingerprint>().is_err());
}
