//! How a client that has lost its connection finds its session again.

use std::time::Duration;

use tokio::sync::oneshot;

use super::accepted::ClientInfo;
use super::clock;
use super::directory::{Directory, Key};
use super::route::Route;
use crate::model::Reason;
use crate::net::Listener;
use crate::transport::Link;

/// One entry for each live session that has a key.
pub static SESSIONS: Directory<Return> = Directory::new();

pub struct Return {
    pub client_info: ClientInfo,
    pub listener: Listener,
    pub answer: oneshot::Sender<Result<Welcome, Reason>>,
}

/// A session's word that it takes the client back.
pub struct Welcome {
    pub largest_packet: usize,
    pub claims: Option<Box<str>>,
    pub link: oneshot::Sender<Box<dyn Link + Send>>,
}

/// `which` tells apart the sessions that a client has under one secret. So do the port of a range
/// and a token, which lead to different servers.
pub fn key(
    route: &Route,
    listener: &Listener,
    client_info: &ClientInfo,
    which: &[u8],
) -> Option<Key> {
    route.plan.rules.resume?;
    let secret = Some(&client_info.resume.secret).filter(|secret| !secret.is_empty())?;
    let (port, token) =
        (listener.offset.to_be_bytes(), client_info.query("token").unwrap_or_default());
    Some(Key::of(&[route.plan.name.as_bytes(), secret, &port, token.as_bytes(), which]))
}

/// Nothing if no session will have the client back under this key.
pub async fn ask(
    key: Key,
    listener: &Listener,
    client_info: &ClientInfo,
    patience: Option<Duration>,
) -> Option<Result<Welcome, Reason>> {
    let (answer, answered) = oneshot::channel();
    let request = Return { client_info: client_info.clone(), listener: listener.clone(), answer };
    SESSIONS.reserve(key)?.send(Box::new(request));
    clock::within(patience, answered).await?.ok()
}

impl Welcome {
    pub fn hand_over(self, link: Box<dyn Link + Send>) {
        // If the session has ended meanwhile, the link closes as it is dropped.
        let _ = self.link.send(link);
    }
}
