//! Replaces the running binary without ending a session.
//!
//! The old process starts the new one with a Unix socket as its standard input. Until `Commit`, the
//! new process touches no socket of the old one's, so the old one can go on if anything fails.
//!
//! ```text
//! old                                   new
//! Offer, Port, Socket…, Offered    →    loads its config and scripts
//!                                  ←    Ready
//! Store, Record, Limiter…, Ready   →    while the sessions still run in the old process
//!                                  ←    Ready
//! pauses, Transfer…, Paused        →    restores the sessions
//!                                  ←    Restored
//! Commit                           →    runs them, and reads the ports
//!                                  ←    Ready
//! Released                         →    takes the store's folder, and ports that it could not share
//!                                  ←    Started
//! Transfer, Store, Record…         →    sessions whose handshakes ended after the pause
//! ```

mod channel;
mod message;
mod new_process;
mod old_process;
mod state;
mod supervisor;

pub use message::{Offer, Started, StoreIdentity};
pub use new_process::{Predecessor, ReceivedOffer};
pub use old_process::{HandoverResources, Successor, Summary, hand_over};
pub use supervisor::{ControlSignal, Supervisor, SupervisorLink};

/// The version of the messages and of the bridge's frames. It changes whenever a process could not
/// read what one of the same version writes.
const VERSION: &str = "1";
/// Has the version, in the environment of the new process.
const VARIABLE: &str = "TOLLBRIDGE_HANDOVER";
