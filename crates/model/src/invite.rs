//! Who may reach a hosted game with `join`, which bypasses the routes.

use std::str::FromStr;

use data_encoding::HEXLOWER;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::is_name;

/// The shortest code that a host may choose.
const MIN_LENGTH: usize = 16;

/// It converts into its name in the log.
#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum JoinPolicy {
    /// The game is listed, and anyone may join.
    Public,
    #[strum(serialize = "invite")]
    Invited(Invite),
    /// Nobody may join. This is the policy of a host that states none.
    RoutesOnly,
}

/// A secret code. It has neither `Debug` nor `Display`, so that it cannot be logged by accident.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Invite(String);

#[derive(Debug, thiserror::Error)]
pub enum InviteError {
    #[error("an invite code has at most 64 ASCII letters, digits, `_`, `.` and `-`")]
    Malformed,
    #[error(
        "an invite code needs at least {MIN_LENGTH} characters; make one with `openssl rand -hex 16`"
    )]
    Guessable,
}

impl JoinPolicy {
    /// A public game refuses a client that has a code. Otherwise another host could take a private
    /// game's name while it is free, and receive its players.
    pub fn admits(&self, shown: Option<&Invite>) -> bool {
        match (self, shown) {
            (Self::Public, None) => true,
            (Self::Invited(invite), Some(shown)) => invite.matches(shown),
            _ => false,
        }
    }
}

impl Invite {
    pub fn from_random(bytes: [u8; 16]) -> Self {
        Self(HEXLOWER.encode(&bytes))
    }

    /// Whether a host may use this code.
    pub fn check(&self) -> Result<(), InviteError> {
        if self.0.len() < MIN_LENGTH { Err(InviteError::Guessable) } else { Ok(()) }
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Hashes are compared, so that the time taken does not tell the code's length either.
    fn matches(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|invite| digest(&SHA256, invite.0.as_bytes()));
        ours.as_ref().ct_eq(theirs.as_ref()).into()
    }
}

impl FromStr for Invite {
    type Err = InviteError;

    fn from_str(text: &str) -> Result<Self, InviteError> {
        let text = text.trim();
        is_name(text).then(|| Self(text.into())).ok_or(InviteError::Malformed)
    }
}

impl TryFrom<String> for Invite {
    type Error = InviteError;

    fn try_from(text: String) -> Result<Self, InviteError> {
        text.parse()
    }
}
