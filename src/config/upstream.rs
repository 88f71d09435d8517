//! A route's `upstream` and `fallback`.

use std::sync::Arc;

use super::cross_route::CrossRouteChecks;
use super::field::Field;
use super::problems::{ValueError, invalid, nearest};
use super::route::SERVER;
use super::servers::{self, Scheme};
use super::tree::Value;
use super::url::{self, Listen};
use super::{ServerList, Tokens, Upstream, rendezvous};
use crate::model::Transport;
use crate::net::Server;

pub struct UpstreamReader<'a, 'b> {
    route: &'a str,
    /// Those of the route's listening ranges.
    lengths: Vec<usize>,
    checks: &'b mut CrossRouteChecks<'a>,
}

impl<'a, 'b> UpstreamReader<'a, 'b> {
    pub fn new(
        route: &'a str,
        listens: &[(Field<'a>, Listen)],
        checks: &'b mut CrossRouteChecks<'a>,
    ) -> Self {
        let ranges = listens.iter().filter(|(_, listen)| listen.transport != Transport::Rtc);
        let mut lengths: Vec<_> = ranges.map(|(_, listen)| listen.ports.len()).collect();
        lengths.dedup();
        Self { route, lengths, checks }
    }

    pub fn fallback(&mut self, field: Field<'a>) -> Option<Vec<Server>> {
        let (help, mut scheme) = (format!("write a URL like `{SERVER}`"), None);
        field.filled_list(&help, |item| item.parse(|text| self.server(item, text, &mut scheme)))
    }

    pub fn upstream(
        &mut self,
        field: Field<'a>,
        fallback: Option<&(Field<'a>, Vec<Server>)>,
    ) -> Option<Upstream> {
        let scheme = fallback.map(|(_, servers)| (servers[0].transport, servers[0].secure));
        let upstream = match field.value() {
            Value::Map(_) => {
                let list = servers::read_file_key(field, scheme)?;
                list.servers.iter().for_each(|it| self.checks.add_server(self.route, field, it));
                Upstream::Fixed(list)
            }
            _ => self.list(field)?,
        };
        match (&upstream, fallback) {
            (Upstream::Fixed(list), Some((fallback, _))) if Some(list.scheme()) != scheme => {
                let help = format!("write `{}://`", list.transport.url_scheme(list.secure));
                fallback.refuse("the fallback has another scheme than the upstream", help);
            }
            (Upstream::Fixed(_), _) | (_, None) => {}
            (_, Some((fallback, _))) => fallback.refuse_key(
                "`fallback` has no effect with this upstream",
                "remove it: it stands in for servers that `upstream` lists",
            ),
        }
        Some(upstream)
    }

    fn list(&mut self, field: Field<'a>) -> Option<Upstream> {
        let help = format!(
            "write a URL like `{SERVER}`, or `prefix`, `path`, `token`, `ticket`, `script` or `lan`"
        );
        let is_alone = field.items().len() == 1;
        let (mut mode, mut scheme, mut hosts) = (None, None, Vec::new());
        let servers = field.filled_list(&help, |item| {
            item.parse(|text| {
                if !text.contains(':') {
                    mode = Some(named_by_client(text, is_alone, &help)?);
                } else if let Some(list) = servers::srv_url(text) {
                    if !is_alone {
                        let help = "write it alone, and list other servers in `fallback`";
                        return invalid("an `srv://` URL cannot be in a list", help);
                    }
                    mode = Some(Upstream::Fixed(list?));
                } else if let Some(name) = rendezvous::host_url(text) {
                    hosts.push(name?);
                    check_scheme(&mut scheme, None)?;
                    self.checks.add_host(item);
                } else {
                    return self.server(item, text, &mut scheme).map(Some);
                }
                Ok(None)
            })
        })?;
        Some(match mode {
            Some(mode) => mode,
            None if hosts.is_empty() => {
                Upstream::Fixed(ServerList::of(servers.into_iter().flatten().collect()))
            }
            None => Upstream::Hosts(hosts),
        })
    }

    fn server(
        &mut self,
        item: Field<'a>,
        text: &str,
        first: &mut Option<Option<Scheme>>,
    ) -> Result<Server, ValueError> {
        let server = url::server(text)?;
        check_scheme(first, Some((server.transport, server.secure)))?;
        let ours = server.ports.len();
        if let Some(theirs) = self.lengths.iter().find(|&&theirs| ours != 1 && theirs != ours) {
            return invalid(
                format!("the upstream has {ours} ports, but a listener has {theirs}"),
                "ranges map port by port: make them equally long, or give the upstream one port",
            );
        }
        self.checks.add_server(self.route, item, &server);
        Ok(server)
    }
}

/// Compares a scheme with the `first` of its list. That of a `host://` URL is `None`.
fn check_scheme(
    first: &mut Option<Option<Scheme>>,
    ours: Option<Scheme>,
) -> Result<(), ValueError> {
    let help = "give every server in the list the same scheme";
    match *first.get_or_insert(ours) == ours {
        true => Ok(()),
        false => invalid("the servers are of different transports", help),
    }
}

fn named_by_client(word: &str, is_alone: bool, help: &str) -> Result<Upstream, ValueError> {
    let modes = ["prefix", "path", "token", "ticket", "script", "lan"];
    match &*word.to_ascii_lowercase() {
        _ if !is_alone => invalid("this is not a URL", "a list can only hold servers' URLs"),
        "prefix" => Ok(Upstream::Prefix),
        "path" => Ok(Upstream::Path),
        "token" => Ok(Upstream::Token(Tokens::default())),
        "ticket" => Ok(Upstream::Ticket),
        "script" => Ok(Upstream::Script),
        "lan" => Ok(Upstream::Lan(Arc::default())),
        _ if nearest(word, &modes).is_some() => {
            Err(ValueError::unknown("unknown upstream", word, &modes))
        }
        _ => invalid("unknown upstream", help),
    }
}
