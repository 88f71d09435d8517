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
    let [host, join, stranger] = [(); 3].map(|()| Key::random());
    let server = |key: &Key, client: Option<&Key>| {
        key.server(client.map(Key::fingerprint), TransportConfig::default())
    };
    let client = |key: &Key| key.client(Trust::Key(host.fingerprint()), TransportConfig::default());
    assert_eq!(meet(server(&host, Some(&join)), client(&join)).await, Some(join.fingerprint()));
    assert_eq!(meet(server(&host, None), client(&stranger)).await, Some(stranger.fingerprint()));
    assert_eq!(meet(server(&host, Some(&join)), client(&stranger)).await, None);
    assert_eq!(meet(server(&stranger, Some(&join)), client(&join)).await, None);

    // A certificate is public, so showing one proves nothing.
    let posing_as =
        |key: &Key| Key(Arc::new(CertifiedKey::new(key.0.cert.clone(), stranger.0.key.clone())));
    assert_eq!(meet(server(&posing_as(&host), None), client(&join)).await, None);
    assert_eq!(meet(server(&host, None), client(&posing_as(&join))).await, None);
}

/// The value is from Python's `pbkdf2_hmac` and `openssl pkey -pubout`.
#[test]
fn a_token_always_gives_the_same_fingerprint() {
    let known = "f0076da4100e7ad1814464fb396f9602463e446258e93af921ee03acdcabc97a";
    let fingerprint = Key::from_token(&Secret("change-me".into())).fingerprint();
    assert_eq!(fingerprint.to_string(), known);
    assert_eq!(format!("{}:{}", &known[..2], &known[2..]).to_uppercase().parse(), Ok(fingerprint));
    assert!(known[2..].parse::<Fingerprint>().is_err());
}
