//! Finds bans by the player's name, in any letter case, without a scan.

use std::collections::{BTreeMap, BTreeSet};

/// The keys of a table's bans, by name.
pub struct NameIndex<K>(BTreeMap<String, BTreeSet<K>>);

impl<K> Default for NameIndex<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> NameIndex<K> {
    pub fn insert(&mut self, name: Option<&str>, key: K) {
        name.map(|name| self.0.entry(name.to_lowercase()).or_default().insert(key));
    }

    pub fn remove(&mut self, name: Option<&str>, key: &K) {
        if let Some(name) = name.map(str::to_lowercase)
            && self.0.get_mut(&name).is_some_and(|keys| keys.remove(key) && keys.is_empty())
        {
            self.0.remove(&name);
        }
    }

    pub fn get(&self, name: &str) -> impl Iterator<Item = &K> + use<'_, K> {
        self.0.get(&name.to_lowercase()).into_iter().flatten()
    }
}
