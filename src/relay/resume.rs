//! How a client that has lost its connection finds its session again, on whichever worker that is.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::accepted::ClientInfo;
use super::clock;
use super::directory::{Directory, DirectoryEntry, Key};

use super::route::Route;
use crate::model::Reason;

use crate::registry::{Mailbox, Message, ResumeRequest, Resumed};
use crate::transport::Link;

/// One entry for each live session that has a key.
static SESSIONS: Directory<Mailbox> = Directory::new();

/// What a session with a key knows of its client's connections.
pub struct ResumeState {
    /// That of the client's latest connection.
    pub serial: u32,
    /// Counts the resumes that have been accepted, so that only the latest can attach its link.
    pub attempt: u32,
    /// A request that came before the session had started.
    pub early: Option<Box<ResumeRequest>>,
    pub entry: DirectoryEntry<Mailbox>,
}

/// Distinguishes a session from the connection's others when it is resumed.
pub struct ResumeName {
    pub name: Vec<u8>,
    /// The session of this name is on this very connection, so there is none to resume.
    pub is_taken: bool,
}

/// A session that has accepted its client back, and waits for the new link.
pub struct ResumeHandle {
    pub session: Resumed,
    mailbox: Arc<Mailbox>,
    link: Option<Box<dyn Link + Send>>,
}

impl ResumeState {
    pub fn register(key: Key, serial: u32, mailbox: &Arc<Mailbox>) -> Box<Self> {
        let entry = SESSIONS.register(key, mailbox.clone());
        Box::new(Self { serial, attempt: 0, early: None, entry })
    }
}

impl ResumeHandle {
    /// If the session has ended meanwhile, the link closes as it is dropped.
    pub fn attach(mut self, link: Box<dyn Link + Send>) {
        self.link = Some(link);
    }
}

impl Drop for ResumeHandle {
    fn drop(&mut self) {
        self.mailbox.send(Message::Attach(self.session.attempt, self.link.take()));
    }
}

/// `which` tells apart the sessions that a client has under one secret. So do the port of a range
/// and a token, which lead to different servers.
pub fn key(route: &Route, client: &ClientInfo, which: &[u8]) -> Option<Key> {
    route.plan.rules.resume?;
    let secret = Some(&client.resume.secret).filter(|secret| !secret.is_empty())?;
    let token = client.info.request.as_ref()?.query_value("token").unwrap_or_default();
    let port = client.listener.offset.to_be_bytes();
    Some(Key::of(&[route.plan.name.as_bytes(), secret, &port, token.as_bytes(), which]))
}

/// Nothing if no session will have the client back under this key.
pub async fn ask(
    key: Key,
    route: &Route,

    client: &ClientInfo,
) -> Option<Result<ResumeHandle, Reason>> {
    let mailbox = SESSIONS.get(key).filter(|mailbox| !mailbox.is_full())?;
    let ((reply, replied), serial) = (oneshot::channel(), client.resume.serial);
    let (client, listener) = (client.info.clone(), client.listener.clone());
    mailbox.send(Message::Resume(Box::new(ResumeRequest { client, listener, serial, reply })));
    let outcome = clock::within(route.plan.rules.limits.handshake, replied).await?.ok()?;
    Some(outcome.map(|session| ResumeHandle { session, mailbox, link: None }))
}
