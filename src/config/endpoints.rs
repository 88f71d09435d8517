//! Reads the keys of a route whose meaning depends on its listeners and its upstream.

use super::decoders::RouteDecoding;
use super::field::Field;
use super::problems::ValueError;
use super::route::SERVER;
use super::tree::Value;
use super::url::Listen;
use super::{HealthCheck, Script, ServerList, Tickets, Upstream, Web};
use super::{framing, health, keys, lan, origin, ranges, scripts, tokens, units};
use crate::model::{Framing, Transport};
use crate::net::{AllowEntry, Origin};

/// A route's listeners, upstream and `allow`. Each is `None` if it is invalid. Checks that need it
/// are then skipped, so that one mistake gives one message.
pub struct Endpoints<'a> {
    pub listens: Option<Vec<(Field<'a>, Listen)>>,
    pub upstream: Option<(Field<'a>, Upstream)>,
    pub allow: Option<Vec<AllowEntry>>,
}

impl Endpoints<'_> {
    /// Returns `None` if `listen` is invalid.
    pub fn listens_on(&self, transport: Transport) -> Option<bool> {
        Some(self.listens.as_ref()?.iter().any(|(_, listen)| listen.transport == transport))
    }

    /// Returns `None` unless the upstream is fixed.
    pub fn servers(&self) -> Option<&ServerList> {
        if let Some((_, Upstream::Fixed(list))) = &self.upstream { Some(list) } else { None }
    }

    pub fn health(&self, field: Field<'_>) -> Option<HealthCheck> {
        if self.upstream.is_some() && self.servers().is_none() {
            let help = "remove it: it checks the servers that `upstream` lists";
            field.refuse_key("`health` has no effect with this upstream", help);
        }
        health::read(field, self.servers()?.transport)
    }

    pub fn is_hosted(&self) -> bool {
        matches!(self.upstream, Some((_, Upstream::Hosts(_))))
    }

    fn listens_on_web(&self) -> Option<bool> {
        Some(self.listens_on(Transport::Ws)? || self.listens_on(Transport::Wt)?)
    }

    /// Whether a session's server may use this transport. `None` if `upstream` or `allow` is
    /// invalid.
    pub fn reaches(&self, transport: Transport) -> Option<bool> {
        Some(match &self.upstream.as_ref()?.1 {
            Upstream::Fixed(list) => list.transport == transport,
            Upstream::Hosts(_) | Upstream::Lan(_) => !transport.is_web(),
            Upstream::Prefix => transport == Transport::Udp,
            _ if self.allow.as_ref()?.is_empty() => !transport.is_web(),
            _ => self.allow.as_ref()?.iter().any(|entry| entry.transport == transport),
        })
    }

    pub fn check_listeners_suit_upstream(&self) {
        let Some((_, upstream)) = &self.upstream else { return };
        for (field, listen) in self.listens.iter().flatten() {
            match (upstream, listen.transport) {
                (Upstream::Prefix, Transport::Udp) => field.refuse(
                    "a `prefix` route cannot listen on UDP, where senders can be forged",
                    "listen on `ws://` or `tcp://`, or name a fixed upstream",
                ),
                (Upstream::Path, Transport::Udp | Transport::Tcp) => field.refuse(
                    "a `path` route needs a WebSocket listener, since only those have a path",
                    "listen on `ws://` or `wt://`, or name a fixed upstream",
                ),
                (Upstream::Token(_), Transport::Udp | Transport::Tcp) => field.refuse(
                    "a `token` route needs a WebSocket listener, since only those have a query",
                    "listen on `ws://` or `wt://`, or name a fixed upstream",
                ),
                (Upstream::Lan(_), Transport::Udp | Transport::Tcp) => field.refuse(
                    "a `lan` route needs a WebSocket listener, since only pages can join a room",
                    "listen on `ws://`, and list native servers in `lan.servers`",
                ),
                _ => {}
            }
        }
    }

    pub fn is_lan(&self) -> bool {
        matches!(self.upstream, Some((_, Upstream::Lan(_))))
    }

    pub fn read_lan(&mut self, field: Option<Field<'_>>) {
        let lan = field.and_then(lan::read).unwrap_or_default();
        match (&mut self.upstream, field) {
            (Some((_, Upstream::Lan(known))), _) => *known = lan.into(),
            (Some(_), Some(field)) => field.refuse_key(
                "`lan` has no effect with this upstream",
                "remove it, or write `upstream: lan`",
            ),
            _ => {}
        }
    }

    pub fn read_tokens(&mut self, field: Option<Field<'_>>) {
        match (&mut self.upstream, field) {
            (Some((_, Upstream::Token(known))), Some(field)) => {
                *known = tokens::read(field).unwrap_or_default();
            }
            (Some((upstream, Upstream::Token(_))), None) => upstream.refuse(
                "a `token` route needs `tokens`",
                "name a file or a folder of them, as in `tokens: tokens.txt`",
            ),
            (Some(_), Some(field)) => field.refuse_key(
                "`tokens` has no effect with this upstream",
                "remove it, or write `upstream: token`",
            ),
            _ => {}
        }
    }

    pub fn tickets(&self, field: Option<Field<'_>>) -> Option<Tickets> {
        if let (Some((upstream, Upstream::Ticket)), None) = (&self.upstream, field) {
            let help = "add the key that checks them, as in `tickets: {public_key: tickets.pub}`";
            upstream.refuse("a `ticket` route needs `tickets`", help);
        }
        let field = field?;
        if self.listens.iter().flatten().any(|(_, listen)| !listen.transport.is_web()) {
            field.refuse_key(
                "only WebSocket clients can show a ticket",
                "listen on `ws://` or `wt://` alone, and give other listeners a route of their own",
            );
        }
        keys::read(field)
    }

    pub fn scripts(
        &self,
        field: Option<Field<'_>>,
        decoding: &RouteDecoding,
    ) -> Option<Vec<Script>> {
        let scripts =
            field.map_or(Some(Vec::new()), |field| field.list(|it| scripts::read(it, decoding)))?;
        if let Some((upstream, Upstream::Script)) = &self.upstream
            && scripts.is_empty()
        {
            let help = "add one that calls `session:connect_to()`";
            upstream.refuse("a `script` route needs a script", help);
        }
        Some(scripts)
    }

    pub fn read_allow(&self, field: Option<Field<'_>>) -> Option<Vec<AllowEntry>> {
        let Some((upstream_field, upstream)) = &self.upstream else {
            return field?.list(|it| it.parse(ranges::short_entry));
        };
        if let (Some(field), Upstream::Token(_) | Upstream::Ticket) = (field, upstream)
            && field.items().is_empty()
        {
            let help =
                "list the servers, or remove `allow` to admit any that a token or a ticket names";
            field.refuse_key("`allow` is empty", help);
            return None;
        }
        let Some(field) = field.filter(|field| !field.items().is_empty()) else {
            let who = match upstream {
                Upstream::Script => "scripts",
                Upstream::Prefix | Upstream::Path => "clients",
                _ => return Some(Vec::new()),
            };
            let (key, flag) = (format!("allow: [{SERVER}]"), format!("--allow {SERVER}"));
            let example = upstream_field.reader.wording(key, flag);
            upstream_field.refuse(
                format!(
                    "{who} name the server here, so without `allow` this would be an open relay"
                ),
                format!("list the servers that they may reach, as in `{example}`"),
            );
            return None;
        };
        match upstream {
            Upstream::Prefix => field.list(|it| it.parse(ranges::prefix_entry)),
            Upstream::Fixed(_) | Upstream::Hosts(_) => {
                let help = "remove it: it lists the servers that clients, tokens, tickets or scripts may name";
                field.refuse_key("`allow` has no effect with a fixed upstream", help);
                None
            }
            Upstream::Lan(_) => {
                let help = "remove it, and list the servers that rooms may reach in `lan.servers`";
                field.refuse_key("`allow` has no effect on a `lan` route", help);
                None
            }
            _ => field.list(|it| it.parse(ranges::allow_entry)),
        }
    }

    pub fn framing(&self, field: Field<'_>) -> Option<Framing> {
        let framing = framing::read(field)?;
        let (_, upstream) = self.upstream.as_ref()?;
        if !self.reaches(Transport::Tcp)? && !self.listens_on(Transport::Tcp)? {
            let help = "remove it: UDP and WebSocket mark off packets by themselves";
            field.refuse_key("`framing` has no effect without a TCP side", help);
        } else if self.is_lan() {
            let help = "remove it: streams in a room are carried as they are";
            field.refuse_key("`framing` has no effect on a `lan` route", help);
        } else if *upstream == Upstream::Prefix && framing.is_raw() {
            let found = "a raw stream has no packets to carry a `prefix`";
            field.refuse(found, "choose a framing with lengths, such as `u16be`");
        }
        Some(framing)
    }

    /// On a route without framing, refuses `decoder` if no session could have whole packets.
    pub fn check_has_packets(&self, decoder: Field<'_>) {
        let lacks = |side: Option<bool>| side == Some(false);
        let has_no_udp =
            lacks(self.listens_on(Transport::Udp)) && lacks(self.reaches(Transport::Udp));
        let reaches_no_web =
            lacks(self.reaches(Transport::Ws)) && lacks(self.reaches(Transport::Wt));
        let always_has_tcp = lacks(self.listens_on_web()) || reaches_no_web;
        if has_no_udp && always_has_tcp {
            let example = decoder.reader.wording("framing: u16be", "--framing u16be");
            let help = format!("say how they are marked off, as in `{example}`");
            let found = "a decoder needs whole packets, and a raw TCP stream has only chunks";
            decoder.refuse_key(found, help);
        }
    }

    pub fn web(&self, field: Field<'_>) -> Option<Web> {
        if self.listens_on(Transport::Ws) == Some(false) {
            let found = "`web` has no effect without a WebSocket listener";
            field.refuse_key(found, "add one: the files are served from its port");
        }
        let folder = |name: &str| {
            let path = field.reader.path(name)?;
            let error =
                ValueError::new("this is not a folder", "name the one that has `index.html`");
            if path.is_dir() { Ok(path) } else { Err(field.reader.explain_missing(error, &path)) }
        };
        if !matches!(field.value(), Value::Map(_)) {
            return Some(Web { dir: field.parse(folder)?, isolated: false });
        }
        field.table("web: {dir: public, isolated: true}", |table| {
            let dir = table.require("dir", "public").and_then(|dir| dir.parse(folder));
            let isolated = table.parse("isolated", units::boolean);
            Some(Web { dir: dir?, isolated: isolated.unwrap_or(false) })
        })
    }

    pub fn origins(&self, field: Field<'_>) -> Option<Vec<Origin>> {
        if self.listens_on_web() == Some(false) {
            let found = "`origins` has no effect without a WebSocket listener";
            field.refuse_key(found, "remove it: only WebSocket clients have an origin");
        }
        let help = "list origins like `https://example.org`, or write `\"*\"` for any";
        field.filled_list(help, |item| match item.value() {
            Value::Null { spelled: true } => origin::parse("null").ok(),
            _ => item.parse(origin::parse),
        })
    }
}
