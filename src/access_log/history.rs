//! The closed sessions with their samples, for the proxy itself to load. It is apart from the log,
//! which is rotated by others, and whose readers have no use for samples.
//!
//! Each line is `{"version":1,"session":…}`. Every later release must be able to read it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::file::AppendFile;
use crate::registry::{Registry, SavedRecord, SessionRecord};

const VERSION: u32 = 1;
/// A file that has grown to this replaces the one before it, so the two take twice as much.
const MAX_SIZE: u64 = 48 << 20;
/// Transient sessions are left out once a file has this much, so that they push out no player.
const TRANSIENT_SIZE: u64 = MAX_SIZE / 10;

pub struct History {
    file: AppendFile,
    size: u64,
}

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    session: SavedRecord,
}

impl History {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: AppendFile::open(path, 0o600)?, size: fs::metadata(path)?.len() })
    }

    pub fn append(&mut self, record: &SessionRecord, is_transient: bool) -> io::Result<()> {
        if is_transient && self.size >= TRANSIENT_SIZE {
            return Ok(());
        }
        let mut line =
            serde_json::to_vec(&Line { version: VERSION, session: record.save(usize::MAX) })?;
        line.push(b'\n');
        self.size = self.file.append(&line)?;
        if self.size >= MAX_SIZE {
            fs::rename(&self.file.path, self.older())?;
            self.size = 0;
        }
        Ok(())
    }

    /// A line that cannot be read costs only its own session.
    pub fn load(&self, registry: &Registry) {
        let files = [self.older(), self.file.path.clone()]
            .into_iter()
            .filter_map(|path| File::open(path).ok());
        let lines = files.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
        let (mut sessions, mut skipped) = (0, 0);
        for line in lines.filter(|line| !line.is_empty()) {
            match serde_json::from_slice(&line) {
                Ok(Line { version: VERSION, session }) => {
                    registry.restore(session);
                    sessions += 1;
                }
                _ => skipped += 1,
            }
        }
        let file = self.file.path.display();
        match skipped {
            0 => info!(%file, sessions, "loaded the closed sessions"),
            _ => {
                warn!(%file, sessions, skipped, "loaded the closed sessions, less lines that are damaged or from a newer release")
            }
        }
    }

    fn older(&self) -> PathBuf {
        self.file.path.with_added_extension("1")
    }
}
