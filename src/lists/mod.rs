//! The config's `lists`: files of names, addresses and ranges that other programs write.
//!
//! The process holds one copy of each list, which all workers read and which outlasts reloads. A
//! [`ListWatcher`] keeps that copy up to date.

mod entries;
mod line;
mod updater;
mod watcher;
mod writers;

use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::{fs, io};

use ipnet::IpNet;
use parking_lot::{Mutex, RwLock};

use crate::config;
use crate::net::ListFile;
use entries::Entries;
pub use entries::SkippedLines;
pub(crate) use watcher::ListWatcher;
pub(crate) use writers::{
    SETTLING_TIME, WRITER_WARNING_DELAY, WatchedFile, WriteEvents, WriteState,
};

const MAX_SIZE: u64 = 64 << 20;

pub struct List {
    pub file: ListFile,
    /// Look-ups borrow it under the lock, so no worker is ever left to free a large table.
    entries: RwLock<Arc<Entries>>,
}

/// Every list that some config still uses.
#[derive(Default)]
pub struct Lists(Mutex<Vec<Weak<List>>>);

impl Lists {
    /// Reads the file only if the list is not in use already, since it may be half written.
    pub fn open(&self, file: &ListFile) -> io::Result<Arc<List>> {
        self.find(file).map_or_else(|| Ok(self.set(file, &read_text(&file.path)?)), Ok)
    }

    pub fn find(&self, file: &ListFile) -> Option<Arc<List>> {
        self.0.lock().iter().filter_map(Weak::upgrade).find(|list| list.file == *file)
    }

    /// Gives a list these lines, whatever its file has.
    pub fn set(&self, file: &ListFile, text: &str) -> Arc<List> {
        let list = self.find(file).unwrap_or_else(|| {
            let list = Arc::new(List { file: file.clone(), entries: RwLock::default() });
            let mut lists = self.0.lock();
            lists.retain(|list| list.strong_count() > 0);
            lists.push(Arc::downgrade(&list));
            list
        });
        list.replace(Arc::new(Entries::parse(text)));
        list
    }
}

impl List {
    /// Whether `text` is a listed name in any letter case, or an address that the list covers.
    pub fn has(&self, text: &str) -> bool {
        match text.parse() {
            Ok(ip) => self.has_address(ip),
            Err(_) => self.entries.read().has_name(text),
        }
    }

    pub fn has_address(&self, ip: IpAddr) -> bool {
        self.entries.read().has_address(ip.to_canonical())
    }

    /// Whether one of the list's ranges has the whole network.
    pub fn covers(&self, network: IpNet) -> bool {
        self.entries.read().ranges.covers(network)
    }

    pub fn skipped(&self) -> SkippedLines {
        self.entries.read().skipped.clone()
    }

    fn entries(&self) -> Arc<Entries> {
        self.entries.read().clone()
    }

    fn replace(&self, entries: Arc<Entries>) {
        // The old table is freed after the lock is released.
        let old = std::mem::replace(&mut *self.entries.write(), entries);
        drop(old);
    }
}

/// Every line of the text ends in `\n`, unless the file's last line has no end.
fn read_text(path: &Path) -> io::Result<String> {
    let found = fs::metadata(path)?;
    if !found.is_file() {
        return Err(io::Error::other("this is not an ordinary file"));
    }
    if found.len() > MAX_SIZE {
        return Err(io::Error::other(format!("it is larger than {}MiB", MAX_SIZE >> 20)));
    }
    Ok(config::decode_text(&fs::read(path)?))
}
