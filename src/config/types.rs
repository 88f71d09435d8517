//! A configuration that has passed all checks.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{
    Files, HealthCheck, HttpSettings, Lan, Rendezvous, ServerList, Storage, Tickets, Tls, Tokens,
};
use crate::decode::SharedProtocol;
use crate::model::{Direction, Fallback, Framing, GameName, Impair, Page, Redact, Secret, Setting};
use crate::net::{Addresses, AllowEntry, Clients, Host, ListFile, Listener, Origin, Server};

#[derive(Clone, Debug)]
pub struct Config {
    /// `None` means one for each CPU that is available to the process.
    pub workers: Option<NonZeroUsize>,
    /// How long a busy worker may wait for more packets, if at all.
    pub coalesce: Option<Duration>,
    pub drain: Duration,
    pub drain_delay: Duration,
    pub admin: Setting<SocketAddr>,
    /// Without a token, the admin API is served only to this machine.
    pub admin_token: Option<Secret>,
    /// `None` keeps the store in memory only.
    pub store: Option<Storage>,
    pub access_log: Option<AccessLog>,
    /// The name servers to ask in place of the system's.
    pub dns: Vec<SocketAddr>,
    pub http: HttpSettings,
    pub lists: Vec<ListFile>,
    pub rendezvous: Option<Rendezvous>,
    /// In the order written. Empty only if there is a rendezvous.
    pub routes: Vec<Route>,
}

impl Config {
    /// The name and the tokens of each `token` route.
    pub fn tokens(&self) -> impl Iterator<Item = (&Arc<str>, &Tokens)> {
        self.routes.iter().filter_map(|route| match &route.upstream {
            Upstream::Token(tokens) => Some((&route.name, tokens)),
            _ => None,
        })
    }
}

#[derive(Clone, Debug)]
pub struct Route {
    pub name: Arc<str>,
    /// One for each port, and never empty.
    pub listeners: Vec<Listener>,
    pub upstream: Upstream,
    /// Where sessions go while no server of a fixed upstream can take them.
    pub fallback: Vec<Server>,
    pub health: Option<HealthCheck>,
    pub tls: Tls,
    /// Where clients reach the WebRTC listener, with the port if a NAT changes it. If it is empty,
    /// that is found from each client's connection.
    pub rtc_addresses: Vec<(Host, Option<u16>)>,
    /// Empty if it is not written, which a fixed upstream, `token` and `ticket` permit.
    pub allow: Vec<AllowEntry>,
    /// If set, every client needs a ticket, and every listener is `ws`, `wt` or `rtc`.
    pub tickets: Option<Tickets>,
    /// The default is raw, or `u16be` when the other side is UDP.
    pub framing: Option<Framing>,
    /// By default a public listener accepts any origin, and a loopback one only loopback origins or
    /// none.
    pub origins: Option<Vec<Origin>>,
    pub clients: Clients,
    pub addresses: Addresses,
    pub decoders: Option<Decoders>,
    /// The default is `drop`, but `pass` for a built-in decoder if no script filters messages.
    pub malformed: Option<Fallback>,
    pub scripts: Vec<Script>,
    pub on_script_error: Fallback,
    pub limits: Limits,
    /// How long a session to a UDP server waits for its client to return, if at all.
    pub resume: Option<Duration>,
    pub capture: Option<Capture>,
    pub impair: Option<Arc<Impair>>,
    pub redact: Redact,
    pub web: Option<Web>,
    /// Served from the route's WebSocket port to requests that ask for no upgrade.
    pub pages: &'static [Page],
}

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Upstream {
    /// The operator names the servers.
    Fixed(ServerList),
    /// Games at the rendezvous. Never empty.
    Hosts(Vec<GameName>),
    /// Every packet names its server in six leading bytes.
    Prefix,
    /// The request's path names the server.
    Path,
    /// `?token=` is looked up.
    Token(Tokens),
    /// The ticket's `dst` claim names the server.
    Ticket,
    /// A script chooses the server.
    Script,
    /// Clients reach each other, in rooms.
    Lan(Arc<Lan>),
}

#[derive(Clone, Debug)]
pub struct Script {
    /// The file as the config names it: the `script` label, and the file in error messages.
    pub name: Arc<str>,
    /// The file's bytes, as they were saved.
    pub source: Arc<[u8]>,
    /// The `with` values, which the script reads as `params`.
    pub params: Vec<(String, Param)>,
    /// If set, the script sees only packets in this direction.
    pub from: Option<Direction>,
    /// If set, the script sees only these messages and their packets.
    pub messages: Option<Vec<String>>,
    /// Where `require` looks. A script that is built in has none.
    pub folder: Option<PathBuf>,
    /// The cache through which `require` reads files.
    pub files: Arc<Files>,
}

impl Script {
    /// Makes a script that has no file and no settings.
    pub fn built_in(name: &str, source: &[u8]) -> Self {
        let (name, source, files) = (name.into(), source.into(), Arc::default());
        Self { name, source, params: Vec::new(), from: None, messages: None, folder: None, files }
    }
}

/// A route's `decoder`.
#[derive(Clone, Debug)]
pub struct Decoders {
    pub named: Vec<Decoder>,
    pub auto: bool,
    /// Differs whenever the names, the settings or a file's bytes do.
    pub fingerprint: u64,
}

#[derive(Clone, derive_more::Debug)]
pub enum Decoder {
    /// Built in, or a schema.
    #[debug("{}", _0.name())]
    Native(SharedProtocol),
    #[debug("{}", _0.name)]
    Lua(Script),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Param {
    Boolean(bool),
    Integer(i64),
    Number(f64),
    Text(String),
    List(Vec<Param>),
    Map(Vec<(String, Param)>),
}

/// The keys under `limits`, as written. A chosen value is above zero, and sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub sessions: Setting<u64>,
    pub sessions_per_ip: Setting<u64>,
    pub connects_per_second: Setting<u64>,
    pub packets_per_second: Setting<u64>,
    pub bytes_per_second: Setting<u64>,
    pub packets_per_second_per_ip: Setting<u64>,
    pub packet_size: Setting<u64>,
    pub queue: Setting<u64>,
    pub destinations: Setting<u64>,
    pub idle: Setting<Duration>,
    pub handshake: Setting<Duration>,
    pub provisional_bytes_per_second: Setting<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capture {
    pub dir: PathBuf,
    /// Set in `triggered` mode: how much of each session is buffered until a trigger.
    pub before: Option<Duration>,
    /// Limits on the age and total size of this route's files. `None` means no limit.
    pub keep: Option<Duration>,
    pub max_size: Option<u64>,
}

/// Where closed sessions are written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessLog {
    /// `None` means standard output.
    pub file: Option<PathBuf>,
    /// The proxy's own file, from which it loads the closed sessions as it starts.
    pub history: PathBuf,
}

/// A folder of files to serve.
#[derive(Clone, Debug)]
pub struct Web {
    pub dir: PathBuf,
    /// Whether to send the cross-origin isolation headers that `SharedArrayBuffer` and threads
    /// need.
    pub isolated: bool,
}
