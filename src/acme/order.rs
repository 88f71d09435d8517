//! One order of a certificate, from the account to the saved file.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use hyper::header::RETRY_AFTER;
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, ChallengeType, HttpClient,
    Identifier, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, DistinguishedName, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::ClientConfig;
use tokio::time::timeout;

use super::listener::listen;
use super::schedule::{Attempts, renewal_time};
use super::{Request, read_stored, save, unix_time};
use crate::config::Acme;
use crate::http::{fetch, origin_of};
use crate::net::Dns;
use crate::transport::acme_challenge::Challenge;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const ORDER_TIMEOUT: Duration = Duration::from_secs(300);
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));
const ACCOUNT_FILE: &str = "account.json";
const UNKNOWN_ACCOUNT: &str = "urn:ietf:params:acme:error:accountDoesNotExist";

type BoxError = Box<dyn Error + Send + Sync>;

pub struct OrderError {
    pub why: String,
    /// Only then can the attempt have counted toward the CA's limits.
    pub has_reached_ca: bool,
    /// How many seconds the CA has asked us to wait.
    pub retry_after: i64,
}

/// Makes the library's requests with the proxy's own HTTP client.
#[derive(Clone)]
struct CaClient {
    tls: Arc<ClientConfig>,
    dns: Arc<Dns>,
    /// The longest `Retry-After` of any error so far, or -1 until the CA has answered at all.
    retry_after: Arc<AtomicI64>,
}

pub async fn renew(
    request: &Request,
    attempts: &Attempts,
    record: &Path,
) -> Result<(), OrderError> {
    let Request { acme, has_tls_listener } = request;
    let (dns, retry_after) = (Arc::default(), AtomicI64::new(-1).into());
    let client = CaClient { tls: acme.client.clone(), dns, retry_after };
    let unwritable = |error| {
        let folder = record.parent().unwrap_or(record).display();
        format!(
            "cannot write in {folder}: {error}; set `tls.acme.dir` to a folder that is writable and outlives a restart"
        )
    };
    let attempt = async {
        // This counts an order that a crash cuts short. It also shows that the certificate can be
        // saved, since a CA issues only a few for the same names in a week.
        let cut_short = OrderError { why: String::new(), has_reached_ca: true, retry_after: 0 };
        attempts.after(&cut_short, unix_time()).save(record).map_err(unwritable)?;
        let _listener = (!has_tls_listener).then(listen).transpose()?;
        let pem = obtain(acme, &client).await?;
        let due = renewal_time(pem.as_bytes()).ok_or("the CA's certificate cannot be used")?;
        if due <= unix_time() {
            return Err(
                "the new certificate is already due for renewal; check this host's date".into()
            );
        }
        Ok::<_, BoxError>(save(&acme.file, pem.as_bytes()).map_err(unwritable)?)
    };
    let outcome = timeout(ORDER_TIMEOUT, attempt).await;
    outcome.unwrap_or_else(|_| Err("the CA did not finish the order".into())).map_err(|error| {
        let retry_after = client.retry_after.load(Relaxed);
        OrderError { why: error.to_string(), has_reached_ca: retry_after >= 0, retry_after }
    })
}

/// Returns a new key and its chain, in PEM.
async fn obtain(acme: &Acme, client: &CaClient) -> Result<String, BoxError> {
    let names: Vec<_> = acme.domains.iter().cloned().map(Identifier::Dns).collect();
    let wanted = NewOrder::new(&names);
    let mut order = match account(acme, client).await?.new_order(&wanted).await {
        Err(instant_acme::Error::Api(it)) if it.r#type.as_deref() == Some(UNKNOWN_ACCOUNT) => {
            register(acme, client).await?.new_order(&wanted).await?
        }
        order => order?,
    };
    prove_names(&mut order).await?;

    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    let mut params = CertificateParams::new(acme.domains.clone())?;
    params.distinguished_name = DistinguishedName::new();
    order.finalize_csr(params.serialize_request(&key)?.der()).await?;
    Ok(key.serialize_pem() + &order.poll_certificate(&POLLING).await?)
}

async fn account(acme: &Acme, client: &CaClient) -> Result<Account, BoxError> {
    let stored = read_stored(&acme.file.with_file_name(ACCOUNT_FILE))?;
    let Ok(credentials) = serde_json::from_slice(&stored) else {
        return register(acme, client).await;
    };
    Ok(Account::builder_with_http(Box::new(client.clone())).from_credentials(credentials).await?)
}

async fn register(acme: &Acme, client: &CaClient) -> Result<Account, BoxError> {
    let email = acme.email.as_ref().map(|email| format!("mailto:{email}"));
    let contact = Vec::from_iter(email.as_deref());
    let new = NewAccount {
        contact: &contact,
        terms_of_service_agreed: true,
        only_return_existing: false,
    };
    let builder = Account::builder_with_http(Box::new(client.clone()));
    let (account, credentials) = builder.create(&new, acme.directory.to_string(), None).await?;
    save(&acme.file.with_file_name(ACCOUNT_FILE), &serde_json::to_vec(&credentials)?)?;
    Ok(account)
}

async fn prove_names(order: &mut Order) -> Result<(), BoxError> {
    let Err(error) = answer_challenges(order).await else { return Ok(()) };
    // A challenge can fail before its request is answered, or later. Only its own state names the domain.
    Err(failed_challenge(order).await.map_or(error, Into::into))
}

async fn answer_challenges(order: &mut Order) -> Result<(), BoxError> {
    let (mut authorizations, mut challenges) = (order.authorizations(), Vec::new());
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        if authorization.status == AuthorizationStatus::Pending {
            let offered = authorization.challenge(ChallengeType::TlsAlpn01);
            let mut offered = offered.ok_or("the CA does not offer the challenge `tls-alpn-01`")?;
            let (name, proof) = (offered.identifier().to_string(), offered.key_authorization());
            challenges.push(Challenge::new(name, proof.digest().as_ref())?);
            offered.set_ready().await?;
        }
    }
    match order.poll_ready(&POLLING).await? {
        OrderStatus::Ready => Ok(()),
        _ => Err("the CA did not validate the names".into()),
    }
}

async fn failed_challenge(order: &mut Order) -> Option<String> {
    let mut authorizations = order.authorizations();
    loop {
        let mut authorization = authorizations.next().await?.ok()?;
        let state = authorization.refresh().await.ok()?;
        if let Some(problem) = state.challenges.iter().find_map(|it| it.error.as_ref()) {
            let (name, why) = (state.identifier(), problem.detail.as_deref().unwrap_or_default());
            return Some(format!(
                "the CA did not find this proxy at {name} on TCP port 443: {why}"
            ));
        }
    }
}

impl HttpClient for CaClient {
    fn request(
        &self,
        request: hyper::Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, instant_acme::Error>> {
        let client = self.clone();
        Box::pin(async move { client.send(request).await.map_err(instant_acme::Error::Other) })
    }
}

impl CaClient {
    async fn send(
        &self,
        request: hyper::Request<BodyWrapper<Bytes>>,
    ) -> Result<BytesResponse, BoxError> {
        let ((head, body), tls) = (request.into_parts(), Some(self.tls.clone()));
        let origin = origin_of(&head.uri)?;
        let request = hyper::Request::from_parts(head, body.collect().await?.to_bytes());
        let response = timeout(REQUEST_TIMEOUT, fetch(&origin, tls, request, &self.dns)).await;
        let response = response.unwrap_or_else(|_| Err("no answer".into()));
        let response = response.map_err(|why| format!("{origin}: {why}"))?;
        let asked = response.headers().get(RETRY_AFTER).filter(|_| !response.status().is_success());
        let wait = asked.and_then(|it| wait_for(it.to_str().ok()?));
        self.retry_after.fetch_max(wait.unwrap_or(0).max(0), Relaxed);
        Ok(response.map(Full::new).into())
    }
}

/// `Retry-After` has a number of seconds or a date.
fn wait_for(retry_after: &str) -> Option<i64> {
    let date = || jiff::fmt::rfc2822::parse(retry_after).ok();
    retry_after.parse().ok().or_else(|| Some(date()?.timestamp().as_second() - unix_time()))
}
