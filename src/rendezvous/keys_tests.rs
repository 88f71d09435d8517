use quinn::Endpoint;

use super::*;

/// Whom the server takes its client for, if both accept the handshake.
async fn handle_introduction(
    server: quinn::ServerConfig,
    client: quinn::ClientConfig,
) -> Option<Fingerprint> {
    let loopback = "127.0.0.1:0".parse().unwrap();
    let (server, source) = (Endpoint::server(server, loopback), Endpoint::client(loopback));
    let (server, source) = (server.unwrap(), source.unwrap());
    let calling = source.connect_with(client, server.local_addr().unwrap(), "host").unwrap();
    let (called, answered) = tokio::join!(calling, async { server.accept().await.unwrap().await });
    called.ok().and(Fingerprint::of_peer(&answered.ok()?))
}

#[tokio::test]
async fn each_peer_accepts_only_the_key_that_it_was_told_of() {
    let [host, join, stranger] = [(); 3].map(|()| KeyPair::random());
    let server = |key: &KeyPair, client: Option<&KeyPair>| {
        key.server(client.map(KeyPair::fingerprint), TransportConfig::default())
    };
    let client =
        |key: &KeyPair| key.client(Trust::Key(host.fingerprint()), TransportConfig::default());
    assert_eq!(
        handle_introduction(server(&host, Some(&join)), client(&join)).await,
        Some(join.fingerprint())
    );
    assert_eq!(
        handle_introduction(server(&host, None), client(&stranger)).await,
        Some(stranger.fingerprint())
    );
    assert_eq!(handle_introduction(server(&host, Some(&join)), client(&stranger)).await, None);
    assert_eq!(handle_introduction(server(&stranger, Some(&join)), client(&join)).await, None);

    // A certificate is public, so showing one proves nothing.
    let posing_as = |key: &KeyPair| {
        KeyPair(Arc::new(CertifiedKey::new(key.0.cert.clone(), stranger.0.key.clone())))
    };
    assert_eq!(handle_introduction(server(&posing_as(&host), None), client(&join)).await, None);
    assert_eq!(handle_introduction(server(&host, None), client(&posing_as(&join))).await, None);
}

#[test]
fn a_fingerprint_is_read_in_any_spelling() {
    let fingerprint = KeyPair::random().fingerprint();
    let known = fingerprint.to_string();
    assert_eq!(format!("{}:{}", &known[..2], &known[2..]).to_uppercase().parse(), Ok(fingerprint));
    assert!(known[2..].parse::<Fingerprint>().is_err());
}
