//! Turns the arguments of `relay` into the tree that a file would give, so both get the same
//! checks.

use std::sync::Arc;

use super::field::ConfigReader;
use super::problems::{ConfigError, ConfigSource, Problem, ValueError};
use super::tree::{MapKey, Node, Position, Value};
use super::variables::{self, Env, process_env};
use super::{Config, Files, Param, load, secrets, yaml};

#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub listen: String,
    pub more_listeners: Vec<String>,
    pub rtc_addresses: Vec<String>,
    pub upstream: String,
    pub allow: Vec<String>,
    pub origins: Vec<String>,
    pub trusted_proxies: Vec<String>,
    /// A name, or YAML in braces.
    pub framing: Option<String>,
    /// A name, a file, or YAML in brackets or braces.
    pub decoder: Option<String>,
    pub scripts: Vec<String>,
    /// `KEY=VALUE`, for every script.
    pub with: Vec<String>,
    /// `NAME=FILE`.
    pub lists: Vec<String>,
    /// Each a folder, or YAML in braces.
    pub web: Option<String>,
    pub capture: Option<String>,
    /// A server's URL, or YAML in braces.
    pub lan: Option<String>,
    /// A link trace, or YAML in braces.
    pub impair: Option<String>,
    pub domains: Vec<String>,
    /// A directory's URL, or YAML in braces.
    pub acme: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
    pub ca: Option<String>,
    pub admin: Option<String>,
}

impl Config {
    /// Builds a config with one route, named `default`.
    pub fn from_flags(flags: &Flags) -> Result<Self, ConfigError> {
        Self::from_flags_with(flags, &Arc::default())
    }

    /// Reads every file through `files`.
    pub fn from_flags_with(flags: &Flags, files: &Arc<Files>) -> Result<Self, ConfigError> {
        Self::from_flags_in(flags, &process_env, files)
    }

    pub(super) fn from_flags_in(
        flags: &Flags,
        env: Env<'_>,
        files: &Arc<Files>,
    ) -> Result<Self, ConfigError> {
        let mut args = Arguments::default();
        let route = map([
            ("listen", args.listeners(flags)),
            ("upstream", args.word("UPSTREAM", Some(&flags.upstream))),
            ("allow", list(args.words("--allow", &flags.allow))),
            ("origins", list(args.words("--origin", &flags.origins))),
            ("trusted_proxies", list(args.words("--trusted-proxy", &flags.trusted_proxies))),
            ("scripts", args.scripts(flags)),
            ("framing", args.word_or_yaml("--framing", &flags.framing, None)),
            ("decoder", args.word_or_yaml("--decoder", &flags.decoder, None)),
            ("web", args.word_or_yaml("--web", &flags.web, None)),
            ("capture", args.word_or_yaml("--capture", &flags.capture, Some("dir"))),
            ("impair", args.word_or_yaml("--impair", &flags.impair, Some("trace"))),
            ("lan", args.word_or_yaml("--lan", &flags.lan, Some("servers"))),
            ("tls", args.tls(flags)),
            ("rtc", map([("address", list(args.words("--rtc-address", &flags.rtc_addresses)))])),
        ]);
        let admin = map([("listen", args.word("--admin", flags.admin.as_ref()))]);
        let (routes, lists) = (map([("default", route)]), args.lists(&flags.lists));
        let root = map([("routes", routes), ("admin", admin), ("lists", lists)]);
        let (source, problems) = (ConfigSource::Flags(&args.names), args.problems.into());
        ConfigReader { source, env, files, problems }
            .read(&root.expect("it has a route"), load::read)
    }
}

/// The arguments that have been turned into nodes so far.
#[derive(Default)]
struct Arguments {
    /// The name of each in error messages.
    names: Vec<String>,
    problems: Vec<Problem>,
}

impl Arguments {
    fn add(&mut self, name: String) -> Position {
        self.names.push(name);
        Position { index: self.names.len() - 1, len: 0 }
    }

    fn word(&mut self, flag: &str, text: Option<&String>) -> Option<Node> {
        let at = self.add(format!("{flag} {:?}", secrets::mask(text?)));
        Some(Node::of(&Param::Text(text?.clone()), at))
    }

    fn words(&mut self, flag: &str, texts: &[String]) -> Vec<Node> {
        texts.iter().filter_map(|text| self.word(flag, Some(text))).collect()
    }

    /// Reads YAML in brackets or braces, or else a word, which is put under `key` if there is one.
    fn word_or_yaml(
        &mut self,
        flag: &str,
        text: &Option<String>,
        key: Option<&str>,
    ) -> Option<Node> {
        let word = self.word(flag, text.as_ref())?;
        let Some(text) = text.as_ref().filter(|it| it.trim_start().starts_with(['[', '{'])) else {
            return if let Some(key) = key { map([(key, Some(word))]) } else { Some(word) };
        };
        let parsed = yaml::read(text).map_err(|(error, _)| self.problems.push(error.at(word.at)));
        let (mut tree, mut problems) = parsed.ok()?;
        problems.iter_mut().for_each(|problem| problem.at = Some(word.at));
        self.problems.extend(problems);
        adopt(&mut tree, word.at);
        Some(tree)
    }

    fn listeners(&mut self, flags: &Flags) -> Option<Node> {
        let first = self.word("LISTEN", Some(&flags.listen));
        list(first.into_iter().chain(self.words("--listen", &flags.more_listeners)).collect())
    }

    fn tls(&mut self, flags: &Flags) -> Option<Node> {
        let files = [("cert", &flags.cert), ("key", &flags.key), ("ca", &flags.ca)];
        let files = files.map(|(key, file)| (key, self.word(&format!("--{key}"), file.as_ref())));
        let domains = map([("domains", list(self.words("--domain", &flags.domains)))]);
        let acme = match (self.word_or_yaml("--acme", &flags.acme, Some("directory")), domains) {
            (Some(mut acme), Some(Node { value: Value::Map(domains), .. })) => {
                if let Value::Map(entries) = &mut acme.value {
                    entries.extend(domains);
                }
                Some(acme)
            }
            (acme, domains) => acme.or(domains),
        };
        map(files.into_iter().chain([("acme", acme)]))
    }

    fn lists(&mut self, pairs: &[String]) -> Option<Node> {
        let mut entries = Vec::new();
        for pair in pairs {
            let at = self.add(format!("--list {pair:?}"));
            match pair.split_once('=') {
                Some((name, file)) if entries.iter().all(|&(earlier, _)| earlier != name) => {
                    entries.push((name, Some(Node::of(&Param::Text(file.into()), at))));
                }
                _ => {
                    let help = "write `--list NAME=FILE`, with each name once";
                    self.problems.push(ValueError::new("this has no name of its own", help).at(at));
                }
            }
        }
        map(entries)
    }

    /// Messages name a pair of `--with` by its key alone, since its value may be a password.
    fn scripts(&mut self, flags: &Flags) -> Option<Node> {
        let (files, mut entries) = (self.words("--script", &flags.scripts), Vec::new());
        for pair in &flags.with {
            let Some((key, text)) = pair.split_once('=').filter(|(key, _)| !key.is_empty()) else {
                let at = self.add("--with".into());
                self.problems
                    .push(ValueError::new("this has no key", "write `--with KEY=VALUE`").at(at));
                continue;
            };
            let at = self.add(format!("--with {key:.64}"));
            if files.is_empty() {
                let error = ValueError::new("there is no script to take it", "add `--script`");
                self.problems.push(error.at(at));
            } else if entries.iter().any(|&(earlier, _)| earlier == key) {
                self.problems.push(ValueError::new("duplicate key", "give each key once").at(at));
            }
            entries.push((key, Some(Node::of(&Param::typed(text), at))));
        }
        let script = |file| map([("file", Some(file)), ("with", map(entries.clone()))]);
        list(files.into_iter().filter_map(script).collect())
    }
}

/// Returns `None` if there are no items.
fn list(items: Vec<Node>) -> Option<Node> {
    Some(Node { at: items.first()?.at, value: Value::List(items) })
}

/// Leaves out the keys that have no value, and returns `None` if none has one.
fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Option<Node>)>) -> Option<Node> {
    let entry = |name: &str, node: Node| (MapKey { at: node.at, name: name.into() }, node);
    let entries: Vec<_> =
        entries.into_iter().filter_map(|(key, it)| Some(entry(key, it?))).collect();
    Some(Node { at: entries.first()?.0.at, value: Value::Map(entries) })
}

/// Attributes every node of a tree to the argument `at`.
fn adopt(node: &mut Node, at: Position) {
    node.at = at;
    match &mut node.value {
        Value::Text(text) => *text = variables::escape(text),
        Value::List(items) => items.iter_mut().for_each(|item| adopt(item, at)),
        Value::Map(entries) => entries.iter_mut().for_each(|(key, value)| {
            key.at = at;
            adopt(value, at);
        }),
        _ => {}
    }
}
