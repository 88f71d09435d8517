//! Obtains and renews certificates (RFC 8555). Each has a task that waits until its `schedule` says
//! so, places an `order`, and saves the result. The config's reload then takes it from the file.

mod listener;
mod order;
mod schedule;

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use schedule::Attempts;
use tempfile::NamedTempFile;
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tracing::{error, info};

use crate::config::{Acme, Config, is_missing};
use crate::metrics::{AcmeMetrics, Metrics};
use crate::model::safe_text;

/// The date is read again this often, as it may be set while a timer runs.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
const AFTER_READ_ERROR: Duration = Duration::from_secs(60);
const LONGEST_ERROR: usize = 600;

/// Orders take turns, since they may share an account, a name or port 443.
static ORDERING: Mutex<()> = Mutex::const_new(());

/// The certificates of the running config, by their files. A task ends when its entry is removed.
#[derive(Default)]
pub struct Certificates(HashMap<PathBuf, watch::Sender<Request>>);

#[derive(Clone)]
struct Request {
    acme: Acme,
    /// Whether the CA's connection will come to one of the config's listeners.
    has_tls_listener: bool,
}

impl Certificates {
    pub fn reconfigure(&mut self, config: &Config, metrics: &Arc<Metrics>) {
        let has_tls_listener =
            config.routes.iter().flat_map(|it| &it.listeners).any(|it| it.secure);
        self.0.retain(|file, _| config.acme().any(|acme| acme.file == *file));
        for acme in config.acme() {
            let request = Request { acme: acme.clone(), has_tls_listener };
            let task = self.0.entry(acme.file.clone()).or_insert_with(|| {
                let (sender, requests) = watch::channel(request.clone());
                spawn_local(keep_valid(requests, metrics.acme(&acme.domains.join(","))));
                sender
            });
            task.send_replace(request);
        }
    }
}

async fn keep_valid(mut requests: watch::Receiver<Request>, metrics: AcmeMetrics) {
    let record = requests.borrow().acme.file.with_extension("attempts");
    let mut attempts = Attempts::after_restart(&record);
    metrics.set_failing(attempts.failures > 0);
    if attempts.not_before > unix_time() {
        let wait = seconds(attempts.not_before - unix_time());
        info!(
            domains = metrics.domains,
            ?wait,
            "the last order of a certificate failed, so the next has to wait"
        );
    }
    loop {
        let request = requests.borrow_and_update().clone();
        let due = match read_stored(&request.acme.file) {
            Ok(pem) => schedule::renewal_time(&pem).unwrap_or(0),
            Err(error) => {
                error!(domains = metrics.domains, "cannot read the stored certificate: {error}");
                match timeout(AFTER_READ_ERROR, requests.changed()).await {
                    Ok(Err(_removed)) => return,
                    _ => continue,
                }
            }
        };
        // Someone has put a good certificate in place since the last failure.
        if due > unix_time() && attempts.failures > 0 {
            attempts = Attempts::default();
            metrics.set_failing(false);
            let _ = attempts.save(&record);
        }
        let due = due.max(attempts.not_before);
        let wait = seconds(due - unix_time()).min(LONGEST_SLEEP);
        if !wait.is_zero() {
            match timeout(wait, requests.changed()).await {
                Ok(Err(_removed)) => return,
                _ => continue,
            }
        }
        let _turn = ORDERING.lock().await;
        // A reload may have come during the orders ahead of this one.
        match requests.has_changed() {
            Ok(false) => {}
            Ok(true) => continue,
            Err(_removed) => return,
        }
        info!(domains = metrics.domains, directory = %request.acme.directory, "ordering a certificate");
        let outcome = order::renew(&request, &attempts, &record).await;
        metrics.count_order(outcome.is_ok());
        attempts = match outcome {
            Ok(()) => {
                info!(domains = metrics.domains, file = %request.acme.file.display(), "obtained a certificate");
                Attempts::default()
            }
            Err(failure) => {
                let attempts = attempts.after(&failure, unix_time());
                let (retry_in, why) = (seconds(attempts.not_before - unix_time()), &failure.why);
                error!(
                    domains = metrics.domains,
                    ?retry_in,
                    "cannot obtain a certificate: {}",
                    safe_text(why.as_bytes(), LONGEST_ERROR)
                );
                attempts
            }
        };
        let _ = attempts.save(&record);
    }
}

/// A missing file is empty.
fn read_stored(path: &Path) -> io::Result<Vec<u8>> {
    std::fs::read(path)
        .or_else(|error| if is_missing(&error) { Ok(Vec::new()) } else { Err(error) })
}

/// The file appears whole or not at all, and only its owner can read it.
fn save(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().expect("each CA has a folder");
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = NamedTempFile::new_in(folder).map_err(|error| error.kind())?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    std::fs::File::open(folder)?.sync_all()
}

fn unix_time() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use rustls::{ClientConfig, RootCertStore};

    use super::*;
    use crate::config::Tls;

    #[tokio::test]
    async fn a_certificate_that_is_removed_while_it_waits_its_turn_is_not_ordered() {
        let folder = tempfile::tempdir().unwrap();
        let client = ClientConfig::builder_with_provider(Tls::crypto());
        let client = client.with_safe_default_protocol_versions().unwrap();
        let acme = Acme {
            domains: vec!["game.test".into()],
            email: None,
            directory: "https://127.0.0.1:1/".parse().unwrap(),
            client: client
                .with_root_certificates(RootCertStore::empty())
                .with_no_client_auth()
                .into(),
            file: folder.path().join("game.pem"),
            is_issued: false,
        };
        let (config, requests) = watch::channel(Request { acme, has_tls_listener: true });
        let earlier_order = ORDERING.lock().await;
        let mut task = pin!(keep_valid(requests, Metrics::default().acme("game.test")));
        assert_eq!(task.as_mut().now_or_never(), None);
        drop((config, earlier_order));
        task.await;
        assert_eq!(folder.path().read_dir().unwrap().count(), 0, "an order saves its attempt");
    }
}
