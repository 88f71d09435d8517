//! An LRU map that is bounded by the memory its values use.

use std::hash::Hash;

use hashlink::LruCache;

/// The estimated cost of an entry, in bytes, beyond its value.
const OVERHEAD: usize = 64;

pub struct BoundedMap<K, V, const BYTES: usize> {
    entries: LruCache<K, (V, usize)>,
    weight: usize,
}

impl<K: Hash + Eq, V, const BYTES: usize> BoundedMap<K, V, BYTES> {
    pub fn get(&mut self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(value, _)| value)
    }

    pub fn take(&mut self, key: &K) -> Option<V> {
        let (value, weight) = self.entries.remove(key)?;
        self.weight -= weight;
        Some(value)
    }

    /// Inserts a value that owns `heap` bytes. If the map is then too large, the least recently
    /// used values are removed and passed to `evicted`.
    pub fn put(&mut self, key: K, value: V, heap: usize, mut evicted: impl FnMut(V)) {
        let weight = OVERHEAD + size_of::<(K, V)>() + heap;
        self.weight += weight;
        self.weight -= self.entries.insert(key, (value, weight)).map_or(0, |old| old.1);
        while self.weight > BYTES
            && let Some((_, (value, weight))) = self.entries.remove_lru()
        {
            self.weight -= weight;
            evicted(value);
        }
    }

    /// Returns the values, least recently used first.
    pub fn into_values(self) -> impl Iterator<Item = V> {
        self.entries.into_iter().map(|(_, (value, _))| value)
    }
}

impl<K: Hash + Eq, V, const BYTES: usize> Default for BoundedMap<K, V, BYTES> {
    fn default() -> Self {
        Self { entries: LruCache::new_unbounded(), weight: 0 }
    }
}
