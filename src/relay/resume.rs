//! How a client that has lost its connection finds its session again, on whichever worker that is.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use ring::digest;
use tokio::sync::{mpsc, oneshot};

use super::brief::Route;
use super::clock;
use super::guest::Caller;
use crate::config::Listener;
use crate::model::Reason;
use crate::transport::Link;

/// How many returning connections a session has waiting. More would only displace one another.
const RETURNS: usize = 4;

/// One entry for each live session that has a key. It is locked only as clients connect and leave.
static SESSIONS: LazyLock<Mutex<HashMap<Key, mpsc::Sender<Box<Return>>>>> =
    LazyLock::new(Mutex::default);

/// A digest, so that its size is fixed and the time of a look-up says nothing of anyone's key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key([u8; 32]);

pub struct Return {
    pub caller: Caller,
    pub listener: Listener,
    pub answer: oneshot::Sender<Result<Welcome, Reason>>,
}

/// A session's word that it takes the client back.
pub struct Welcome {
    pub largest_packet: usize,
    pub claims: Option<Box<str>>,
    pub link: oneshot::Sender<Box<dyn Link + Send>>,
}

/// A session's entry in the table, until it is dropped.
pub struct Doorbell {
    key: Key,
    returns: mpsc::Receiver<Box<Return>>,
}

impl Key {
    /// `which` tells apart the sessions that a client has under one key. So do the
    /// port of a range and a token, which lead to different servers.
    pub fn new(route: &Route, listener: &Listener, caller: &Caller, which: &[u8]) -> Option<Self> {
        route.plan.rules.resume?;
        let secret = caller.query("resume").filter(|secret| !secret.is_empty())?;
        let mut digest = digest::Context::new(&digest::SHA256);
        let (port, token) =
            (listener.offset.to_be_bytes(), caller.query("token").unwrap_or_default());
        for part in [route.plan.name.as_bytes(), secret.as_bytes(), &port, token.as_bytes(), which]
        {
            digest.update(&part.len().to_be_bytes());
            digest.update(part);
        }
        digest.finish().as_ref().try_into().ok().map(Self)
    }
}

/// Nothing if no session will have the client back under this key.
pub async fn ask(
    key: Key,
    listener: &Listener,
    caller: &Caller,
    patience: Option<Duration>,
) -> Option<Result<Welcome, Reason>> {
    let session = sessions().get(&key)?.clone();
    let (answer, answered) = oneshot::channel();
    let request = Return { caller: caller.clone(), listener: listener.clone(), answer };
    session.try_send(Box::new(request)).ok()?;
    clock::within(patience, answered).await?.ok()
}

impl Welcome {
    pub fn hand_over(self, link: Box<dyn Link + Send>) {
        // If the session has ended meanwhile, the link closes as it is dropped.
        let _ = self.link.send(link);
    }
}

impl Doorbell {
    pub fn new(key: Key) -> Self {
        let (bell, returns) = mpsc::channel(RETURNS);
        sessions().insert(key, bell);
        Self { key, returns }
    }

    pub fn poll_return(&mut self, cx: &mut Context) -> Option<Box<Return>> {
        match self.returns.poll_recv(cx) {
            Poll::Ready(request) => request,
            Poll::Pending => None,
        }
    }
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        self.returns.close();
        let mut sessions = sessions();
        // A newer session may have the key by now.
        if sessions.get(&self.key).is_some_and(mpsc::Sender::is_closed) {
            sessions.remove(&self.key);
        }
    }
}

fn sessions() -> MutexGuard<'static, HashMap<Key, mpsc::Sender<Box<Return>>>> {
    SESSIONS.lock().expect("no panic under this lock")
}
