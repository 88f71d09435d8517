//! Follows the lists of servers that change while the proxy runs: files, and SRV records.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::every;
use crate::config::{self, Discovery, FileStamp, MAX_SERVERS, Scheme, Upstream};
use crate::lists::{SETTLING_TIME, WRITER_WARNING_DELAY, WatchedFile, WriteEvents, WriteState};
use crate::net::{Server, Service};
use crate::plan::RoutePlan;
use crate::servers::{Listed, Preference};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often the cache is asked for an SRV name. It asks DNS only once the TTL has passed.
const SRV_INTERVAL: Duration = Duration::from_millis(250);

/// The files of all routes. What is known of a file's writer outlasts a reload.
#[derive(Default)]
pub struct ServerFiles(Rc<RefCell<Watched>>);

#[derive(Default)]
struct Watched {
    events: Option<WriteEvents>,
    files: HashMap<PathBuf, ServerFile>,
}

struct ServerFile {
    writes: WatchedFile,
    stamp: FileStamp,
    changed_at: Instant,
    /// Since when a change has waited to be read.
    unread_since: Option<Instant>,
    has_warned_of_writer: bool,
    /// That of the last version that was used.
    text: String,
}

impl ServerFiles {
    /// Returns the work of watching the files of these routes.
    pub fn watch(&mut self, routes: &[RoutePlan]) -> impl Future<Output = ()> + use<> {
        let file_of =
            |route: &RoutePlan| match (route.rules.servers.discovery(), &route.rules.upstream) {
                (Some(Discovery::File(path)), Upstream::Fixed(list)) => {
                    Some((route.clone(), path.clone(), list.scheme()))
                }
                _ => None,
            };
        let (users, watched): (Vec<_>, _) =
            (routes.iter().filter_map(file_of).collect(), self.0.clone());
        watched.borrow_mut().keep(users.iter().map(|(_, path, _)| path));
        async move {
            let mut polls = every(POLL_INTERVAL);
            while !users.is_empty() {
                polls.tick().await;
                for (path, file) in watched.borrow_mut().poll() {
                    let routes = users.iter().filter(|(_, its, _)| its == path);
                    let routes = routes.map(|(route, _, scheme)| (route, *scheme));
                    if file.is_ready(Instant::now()) {
                        let text = config::read_server_file(path);
                        // It may have been written to while it was read.
                        if FileStamp::of(path) == file.stamp {
                            file.apply(path, &text, routes);
                        }
                    } else if file.take_warning(Instant::now()) {
                        let why =
                            format!("a program has {} open, or keeps changing it", path.display());
                        routes.for_each(|(route, _)| update(route, Err(why.clone())));
                    }
                }
            }
        }
    }
}

impl Watched {
    fn keep<'a>(&mut self, paths: impl Iterator<Item = &'a PathBuf>) {
        let mut earlier = std::mem::take(&mut self.files);
        for path in paths {
            let new = || earlier.remove(path).unwrap_or_else(|| ServerFile::new(path));
            let file = self.files.entry(path.clone()).or_insert_with(new);
            file.unread_since.get_or_insert_with(Instant::now);
        }
        if self.events.is_none() && !self.files.is_empty() {
            self.events = WriteEvents::new().ok();
        }
    }

    /// Brings what is known of each file up to date, and returns them all.
    fn poll(&mut self) -> impl Iterator<Item = (&PathBuf, &mut ServerFile)> {
        for (path, file) in &mut self.files {
            let stamp = FileStamp::of(path);
            if std::mem::replace(&mut file.stamp, stamp) != stamp {
                file.note_change(Instant::now());
            }
        }
        let mut writes: Vec<_> = self.files.values_mut().map(|file| &mut file.writes).collect();
        self.events.iter().for_each(|events| events.poll(&mut writes));
        self.files.iter_mut()
    }
}

impl ServerFile {
    fn new(path: &Path) -> Self {
        let (writes, stamp) = (WatchedFile::new(path), FileStamp::of(path));
        let text = config::read_server_file(path).unwrap_or_default();
        let (changed_at, unread_since) = (Instant::now(), None);
        Self { writes, stamp, changed_at, unread_since, has_warned_of_writer: false, text }
    }

    fn note_change(&mut self, now: Instant) {
        self.changed_at = now;
        self.unread_since.get_or_insert(now);
    }

    /// Whether it has changed, and its writer has finished.
    fn is_ready(&self, now: Instant) -> bool {
        self.unread_since.is_some()
            && match self.writes.state {
                WriteState::Renamed => true,
                WriteState::Open => false,
                WriteState::Created | WriteState::Closed => now - self.changed_at >= SETTLING_TIME,
            }
    }

    /// Returns true once for each change that has waited too long for its writer.
    fn take_warning(&mut self, now: Instant) -> bool {
        self.unread_since.is_some_and(|since| now - since >= WRITER_WARNING_DELAY)
            && !std::mem::replace(&mut self.has_warned_of_writer, true)
    }

    fn apply<'a>(
        &mut self,
        path: &Path,
        text: &Result<String, String>,
        routes: impl Iterator<Item = (&'a RoutePlan, Scheme)>,
    ) {
        for (route, scheme) in routes {
            let servers = text.clone().and_then(|text| self.parse(path, text, scheme));
            let listed =
                servers.map(|all| all.into_iter().map(|it| (it, Preference::USUAL)).collect());
            update(route, listed);
        }
        (self.unread_since, self.has_warned_of_writer) = (None, false);
        self.writes.state = WriteState::Closed;
    }

    fn parse(&mut self, path: &Path, text: String, scheme: Scheme) -> Result<Vec<Server>, String> {
        let servers = config::parse_server_file(&text, path, scheme)?;
        if servers.is_empty() {
            return Err(format!("{} has no server", path.display()));
        }
        if self.is_cut_short(&text) {
            let help = "if it is complete, end it with a line break";
            return Err(format!("{} ends in the middle of a line; {help}", path.display()));
        }
        self.text = text;
        Ok(servers)
    }

    /// A truncated line can still parse, as when `:27015` is cut to `:270`. So a last line with no
    /// line break is suspect if it was longer before, or if it is new and the file's writer used to
    /// end its lines.
    fn is_cut_short(&self, text: &str) -> bool {
        let last = text.rsplit('\n').next().unwrap_or_default().trim_start();
        if last.is_empty() || last.contains(|it: char| it == '#' || it.is_whitespace()) {
            return false;
        }
        let was_longer = self
            .text
            .strip_prefix(text)
            .is_some_and(|rest| rest.starts_with(|it: char| !it.is_whitespace()));
        let is_new = !self.text.split_whitespace().any(|word| word == last);
        let is_in_place = !matches!(self.writes.state, WriteState::Renamed);
        was_longer || (is_new && is_in_place && self.text.ends_with('\n'))
    }
}

/// Ends at once unless the route's upstream is an SRV name.
pub async fn watch_srv(route: RoutePlan) {
    let (servers, Upstream::Fixed(list)) = (&route.rules.servers, &route.rules.upstream) else {
        return;
    };
    let Some(Discovery::Srv(name)) = servers.discovery() else { return };
    let (mut polls, mut earlier) = (every(SRV_INTERVAL), None);
    loop {
        polls.tick().await;
        let mut records = servers.dns().services(name.clone()).await.unwrap_or_default();
        // Name servers shuffle their answers.
        records.sort_by_cached_key(|it| (it.priority, it.host.to_string(), it.port));
        records.truncate(MAX_SERVERS);
        if earlier.replace(records.clone()).as_ref() == Some(&records) {
            continue;
        }
        let listed = records.into_iter().map(|Service { host, port, priority, weight }| {
            (
                Server::plain(list.transport, host, port),
                Preference { priority: priority.into(), weight },
            )
        });
        let listed: Vec<_> = listed.collect();
        if listed.is_empty() {
            warn!(
                route = &*route.name,
                "DNS gives no SRV record for {name}, so the route has no server"
            );
        }
        let is_empty = listed.is_empty();
        update(&route, Ok(listed));
        route.rules.shared.metrics.set_server_list_failed(&route.name, is_empty);
    }
}

fn update(route: &RoutePlan, listed: Result<Vec<Listed>, String>) {
    route.rules.shared.metrics.set_server_list_failed(&route.name, listed.is_err());
    match listed {
        Ok(listed) => {
            let servers = listed.len();
            if route.rules.servers.set_discovered(listed) && servers > 0 {
                info!(route = &*route.name, servers, "the route has a new list of servers");
            }
        }
        Err(why) => warn!(route = &*route.name, "the route keeps its earlier servers: {why}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_stays_open_or_never_settles_is_reported_once() {
        for (state, is_changing) in [(WriteState::Open, false), (WriteState::Closed, true)] {
            let (mut file, start) = (ServerFile::new(Path::new("servers.txt")), Instant::now());
            file.writes.state = state;
            file.note_change(start);
            let warnings = (0..100).filter(|&second| {
                let now = start + Duration::from_secs(second);
                if is_changing {
                    file.note_change(now);
                }
                assert!(!file.is_ready(now));
                file.take_warning(now)
            });
            assert_eq!(Vec::from_iter(warnings), [30], "{state:?}");
        }
    }
}
