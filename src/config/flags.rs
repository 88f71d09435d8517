//! Turns the arguments of `relay` into the tree that a file would give, so both get the same
//! checks.

use std::sync::Arc;

use super::problems::{ConfigError, ConfigSource, Problem, ValueError};
use super::tree::{MapKey, Node, Position, Value};
use super::variables::{self, Env, process_env};
use super::{Config, Files, Param, secrets, yaml};

#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub listen: String,
    pub upstream: String,
    pub allow: Vec<String>,
    pub origins: Vec<String>,
    pub trusted_proxies: Vec<String>,
    pub framing: Option<String>,
    /// A name, a file, or YAML in brackets or braces.
    pub decoder: Option<String>,
    pub scripts: Vec<String>,
    /// `KEY=VALUE`, for every script.
    pub with: Vec<String>,
    /// Each a folder, or YAML in braces.
    pub web: Option<String>,
    pub capture: Option<String>,
    /// A link trace, or YAML in braces.
    pub impair: Option<String>,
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
        let mut names = Names::default();
        let mut route = vec![
            ("listen", names.argument("LISTEN", &flags.listen)),
            ("upstream", names.argument("UPSTREAM", &flags.upstream)),
        ];
        let allow = names.arguments("--allow", &flags.allow);
        let origins = names.arguments("--origin", &flags.origins);
        let proxies = names.arguments("--trusted-proxy", &flags.trusted_proxies);
        let scripts = names.arguments("--script", &flags.scripts);
        let (with, mut problems) = with(flags, &mut names);
        route.extend(flags.framing.as_ref().map(|it| ("framing", names.argument("--framing", it))));
        let may_be_yaml = [
            ("decoder", &flags.decoder, None),
            ("web", &flags.web, None),
            ("capture", &flags.capture, Some("dir")),
            ("impair", &flags.impair, Some("trace")),
        ];
        for (key, text, key_of_word) in may_be_yaml {
            let Some(text) = text else { continue };
            let word = names.argument(&format!("--{key}"), text);
            let node = match key_of_word {
                _ if text.trim_start().starts_with(['[', '{']) => {
                    tree(text, word.at, &mut problems)
                }
                Some(inner) => Some(Node { at: word.at, ..map(vec![(inner, word)]) }),
                None => Some(word),
            };
            route.extend(node.map(|node| (key, node)));
        }
        let tls = [("cert", &flags.cert), ("key", &flags.key), ("ca", &flags.ca)];
        let tls: Vec<_> = (tls.into_iter())
            .filter_map(|(key, file)| {
                Some((key, names.argument(&format!("--{key}"), file.as_ref()?)))
            })
            .collect();
        if let Some(&(_, Node { at, .. })) = tls.first() {
            route.push(("tls", Node { at, ..map(tls) }));
        }
        let script =
            |file: Node| Node { at: file.at, ..map(vec![("file", file), ("with", with.clone())]) };
        let scripts = scripts.into_iter().map(script).collect();
        for (key, items) in [
            ("allow", allow),
            ("origins", origins),
            ("trusted_proxies", proxies),
            ("scripts", scripts),
        ] {
            if let Some(&Node { at, .. }) = items.first() {
                route.push((key, Node { at, value: Value::List(items) }));
            }
        }
        let mut root = vec![("routes", map(vec![("default", map(route))]))];
        if let Some(admin) = &flags.admin {
            root.push(("admin", map(vec![("listen", names.argument("--admin", admin))])));
        }
        Self::from_tree(&map(root), ConfigSource::Flags(&names.0), env, files, problems)
    }
}

/// Parses the YAML in the argument `at`.
fn tree(text: &str, at: Position, problems: &mut Vec<Problem>) -> Option<Node> {
    match yaml::read(text) {
        Ok((mut tree, found)) => {
            problems.extend(found.into_iter().map(|problem| problem.moved_to(at)));
            adopt(&mut tree, at);
            Some(tree)
        }
        Err((error, _)) => {
            problems.push(error.at(at));
            None
        }
    }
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

/// Messages name a pair by its key alone, since its value may be a password.
fn with(flags: &Flags, names: &mut Names) -> (Node, Vec<Problem>) {
    let (mut entries, mut problems) = (Vec::<(&str, Node)>::new(), Vec::new());
    for pair in &flags.with {
        let Some((key, text)) = pair.split_once('=').filter(|(key, _)| !key.is_empty()) else {
            let error = ValueError::new("this has no key", "write `--with KEY=VALUE`");
            problems.push(error.at(names.add("--with".into())));
            continue;
        };
        let at = names.add(format!("--with {key:.64}"));
        if flags.scripts.is_empty() {
            problems
                .push(ValueError::new("there is no script to take it", "add `--script`").at(at));
        } else if entries.iter().any(|&(earlier, _)| earlier == key) {
            problems.push(ValueError::new("duplicate key", "give each key once").at(at));
        }
        let value = match Param::typed(text) {
            Param::Boolean(value) => Value::Boolean(value),
            Param::Integer(value) => Value::Integer(value),
            Param::Number(value) => Value::Number(value),
            _ => Value::Text(variables::escape(text)),
        };
        entries.push((key, Node { at, value }));
    }
    (map(entries), problems)
}

/// The name of each argument in error messages.
#[derive(Default)]
struct Names(Vec<String>);

impl Names {
    fn add(&mut self, name: String) -> Position {
        self.0.push(name);
        Position { index: self.0.len() - 1, len: 0 }
    }

    fn arguments(&mut self, flag: &str, values: &[String]) -> Vec<Node> {
        values.iter().map(|value| self.argument(flag, value)).collect()
    }

    fn argument(&mut self, flag: &str, value: &str) -> Node {
        let at = self.add(format!("{flag} {:?}", secrets::mask(value)));
        // The shell has already expanded variables, so they must not be expanded again.
        Node { at, value: Value::Text(variables::escape(value)) }
    }
}

fn map(entries: Vec<(&str, Node)>) -> Node {
    let entry = |(name, node): (&str, Node)| (MapKey { at: node.at, name: name.into() }, node);
    Node { at: Position::default(), value: Value::Map(entries.into_iter().map(entry).collect()) }
}
