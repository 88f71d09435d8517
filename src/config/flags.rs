//! The arguments of `relay`, turned into the tree that a file would give, to get the same checks.

use super::Config;
use super::problems::{Problems, Source};
use super::tree::{At, Key, Node, Value};
use super::variables::{self, Env, process_env};

#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub listen: String,
    pub upstream: String,
    pub allow: Vec<String>,
    pub origins: Vec<String>,
    pub scripts: Vec<String>,
    pub admin: Option<String>,
}

impl Config {
    /// One route, named `default`.
    pub fn from_flags(flags: &Flags) -> Result<Self, Problems> {
        Self::from_flags_in(flags, &process_env)
    }

    pub(super) fn from_flags_in(flags: &Flags, env: Env<'_>) -> Result<Self, Problems> {
        let mut names = Names::default();
        let mut route = vec![
            ("listen", names.argument("LISTEN", &flags.listen)),
            ("upstream", names.argument("UPSTREAM", &flags.upstream)),
        ];
        for (key, flag, values) in [
            ("allow", "--allow", &flags.allow),
            ("origins", "--origin", &flags.origins),
            ("scripts", "--script", &flags.scripts),
        ] {
            let items: Vec<_> = values.iter().map(|value| names.argument(flag, value)).collect();
            if let Some(&Node { at, .. }) = items.first() {
                route.push((key, Node { at, value: Value::List(items) }));
            }
        }
        let mut root = vec![("routes", map(vec![("default", map(route))]))];
        if let Some(admin) = &flags.admin {
            root.push(("admin", map(vec![("listen", names.argument("--admin", admin))])));
        }
        Self::from_tree(&map(root), Source::Flags(&names.0), env, Vec::new())
    }
}

/// What messages call each argument.
#[derive(Default)]
struct Names(Vec<String>);

impl Names {
    fn argument(&mut self, flag: &str, value: &str) -> Node {
        let at = At { index: self.0.len(), len: value.len() };
        self.0.push(format!("{flag} {value:?}"));
        // The shell has had its turn at variables.
        Node { at, value: Value::Text(variables::escape(value)) }
    }
}

fn map(entries: Vec<(&str, Node)>) -> Node {
    let entry = |(name, node): (&str, Node)| (Key { at: node.at, name: name.into() }, node);
    Node { at: At::default(), value: Value::Map(entries.into_iter().map(entry).collect()) }
}
