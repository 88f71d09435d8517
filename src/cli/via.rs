//! The rendezvous options and shutdown handling that `host` and `join` share.

use std::error::Error;
use std::path::PathBuf;
use std::rc::Rc;

use super::CommandResult;
use super::signals::StopSignals;
use crate::config;
use crate::net::Host;
use crate::rendezvous::{Fingerprint, PeerEndpoint, PeerError, Trust};

#[derive(clap::Args)]
pub struct RendezvousArgs {
    /// The rendezvous. Its port is 3478 unless one is given
    #[arg(long, value_name = "HOST:PORT", value_parser = config::via)]
    via: (Host, u16),
    /// Trust the rendezvous by the issuers in this PEM file, and not by the system's roots
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Trust the rendezvous by the fingerprint that it logs as it starts
    #[arg(long, value_name = "HEX", conflicts_with = "ca")]
    fingerprint: Option<Fingerprint>,
}

impl RendezvousArgs {
    /// Runs `work` until it ends or a stop signal arrives, and then closes all peer connections.
    pub async fn run(
        self,
        work: impl AsyncFnOnce(&Rc<PeerEndpoint>) -> Result<(), PeerError>,
    ) -> CommandResult {
        let mut signals = StopSignals::new()?;
        super::descriptors::raise_limit();
        let endpoint = PeerEndpoint::open(self.via.clone(), self.trust()?)?;
        let mut work = Box::pin(work(&endpoint));
        let outcome = tokio::select! {
            outcome = &mut work => outcome,
            () = signals.next() => Ok(()),
        };
        endpoint.close().await;
        Ok(outcome?)
    }

    /// Returns the flags that another peer needs to reach the same rendezvous.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        let mut options = vec![("--via", format!("{}:{}", self.via.0, self.via.1))];
        options.extend(self.fingerprint.map(|it| ("--fingerprint", it.to_string())));
        options.extend(self.ca.as_ref().map(|file| ("--ca", file.display().to_string())));
        options
    }

    fn trust(&self) -> Result<Trust, Box<dyn Error>> {
        Ok(match (self.fingerprint, &self.ca) {
            (Some(fingerprint), _) => Trust::Key(fingerprint),
            (None, Some(file)) => Trust::Roots(config::roots_in(file)?),
            (None, None) => Trust::Roots(
                config::system_roots()
                    .map_err(|found| format!("{found}: give --fingerprint or --ca"))?,
            ),
        })
    }
}
