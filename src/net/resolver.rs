//! The process's DNS client. It has a thread of its own, so that no worker reads a file for it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Instant;

use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use hickory_resolver::system_conf::read_system_conf;
use hickory_resolver::{Hosts, TokioResolver};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

use super::Host;

const SYSTEM_FILES: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];
/// Where the C library asks if `resolv.conf` names no server.
const DEFAULT_SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);

static RUNTIME: Mutex<Option<Handle>> = Mutex::new(None);
static NAME_SERVERS: Mutex<Vec<SocketAddr>> = Mutex::new(Vec::new());
static CLIENT: Mutex<Option<Arc<Client>>> = Mutex::new(None);

/// What a name server has said. It has no records if the name does not exist.
pub struct Answer<T> {
    pub records: Vec<T>,
    pub expires: Instant,
}

/// An SRV record.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub host: Host,
    pub port: u16,
    pub priority: u16,
    pub weight: u16,
}

struct Client {
    sources: Sources,
    hosts: Hosts,
    dns: TokioResolver,
}

/// What a client was made from: the config's name servers, and the identity of each system file.
#[derive(PartialEq)]
struct Sources(Vec<SocketAddr>, [Option<(u64, i64, i64)>; 2]);

/// With none, those of `resolv.conf` are asked.
pub fn set_name_servers(servers: &[SocketAddr]) {
    *NAME_SERVERS.lock() = servers.into();
}

/// The runtime on which look-ups have to run. It starts when it is first needed.
pub(super) fn runtime() -> io::Result<Handle> {
    let mut started = RUNTIME.lock();
    if let Some(handle) = &*started {
        return Ok(handle.clone());
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let work = move || runtime.block_on(std::future::pending::<()>());
    std::thread::Builder::new().name("dns".into()).spawn(work)?;
    Ok(started.insert(handle).clone())
}

/// IPv4 comes first, because most game servers listen only on IPv4, and UDP has no handshake that
/// would show a wrong choice.
pub(super) async fn addresses(name: Arc<str>) -> Result<Answer<IpAddr>, NetError> {
    let (client, name) = (Client::current()?, Name::from_str_relaxed(&*name)?);
    let read = |data: &RData| data.ip_addr().map(|ip| ip.to_canonical());
    // The library would still ask DNS for the family that the hosts file lacks, and wait for it.
    let in_file = |kind| client.hosts.lookup_static_host(&Query::query(name.clone(), kind));
    let listed = [RecordType::A, RecordType::AAAA].into_iter().filter_map(in_file);
    let listed: Vec<_> = listed.flat_map(|it| Answer::of(&it, read).records).collect();
    let mut answer = match listed.is_empty() {
        true => Answer::from(client.dns.lookup_ip(name).await.map(Lookup::from), read)?,
        false => Answer { records: listed, expires: Instant::now() },
    };
    let mut seen = std::collections::HashSet::new();
    answer.records.retain(|&ip| seen.insert(ip));
    answer.records.sort_by_key(IpAddr::is_ipv6);
    Ok(answer)
}

pub(super) async fn services(name: Arc<str>) -> Result<Answer<Service>, NetError> {
    let found = Client::current()?.dns.srv_lookup(Name::from_str_relaxed(&*name)?).await;
    Answer::from(found, |data| {
        let RData::SRV(record) = data else { return None };
        // The target `.`, which says that there is no such service, is no host.
        let host = record.target.to_ascii().parse().ok().filter(|_| record.port != 0)?;
        Some(Service { host, port: record.port, priority: record.priority, weight: record.weight })
    })
}

impl<T> Answer<T> {
    fn from(
        found: Result<Lookup, NetError>,
        read: impl Fn(&RData) -> Option<T>,
    ) -> Result<Self, NetError> {
        match found {
            Ok(lookup) => Ok(Self::of(&lookup, read)),
            Err(error) if error.is_no_records_found() => {
                Ok(Self { records: Vec::new(), expires: Instant::now() })
            }
            Err(error) => Err(error),
        }
    }

    fn of(lookup: &Lookup, read: impl Fn(&RData) -> Option<T>) -> Self {
        let records = lookup.answers().iter().filter_map(|record| read(&record.data));
        Self { records: records.collect(), expires: lookup.valid_until() }
    }
}

impl Client {
    /// Makes a new client if the settings or the system's files have changed.
    fn current() -> Result<Arc<Self>, NetError> {
        let stamp =
            |path| std::fs::metadata(path).map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
        let sources = Sources(NAME_SERVERS.lock().clone(), SYSTEM_FILES.map(|it| stamp(it).ok()));
        let mut current = CLIENT.lock();
        match current.as_ref().filter(|client| client.sources == sources) {
            Some(client) => Ok(client.clone()),
            None => Ok(current.insert(Arc::new(Self::new(sources)?)).clone()),
        }
    }

    fn new(sources: Sources) -> Result<Self, NetError> {
        let hosts = match sources.1 {
            [_, Some(_)] => Hosts::from_system()?,
            [_, None] => Hosts::default(),
        };
        let (config, mut options) = match &sources.0[..] {
            [] => read_system_conf().unwrap_or((asking(&[DEFAULT_SERVER]), Default::default())),
            servers => (asking(servers), Default::default()),
        };
        options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        options.use_hosts_file = ResolveHosts::Never;
        // `Dns` keeps the answers, because it has to be able to ask again before they expire.
        options.cache_size = 0;
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        Ok(Self { sources, hosts, dns: builder.with_options(options).build()? })
    }
}

fn asking(servers: &[SocketAddr]) -> ResolverConfig {
    let server = |address: &SocketAddr| {
        let mut server = NameServerConfig::udp_and_tcp(address.ip());
        server.connections.iter_mut().for_each(|it| it.port = address.port());
        server
    };
    ResolverConfig::from_parts(None, Vec::new(), servers.iter().map(server).collect())
}
