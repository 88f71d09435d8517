//! A temporary folder for configs and scripts.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use super::ports::FORKING;

pub struct Folder(TempDir);

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    /// Makes the file, or replaces it.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Makes a shell script that can be run, or replaces one.
    pub fn write_program(&self, name: &str, commands: &str) {
        // A file cannot be run while a forked copy of this process has it open for writing.
        let _no_fork = FORKING.lock().unwrap();
        let _ = fs::remove_file(self.path().join(name));
        self.write(name, &format!("#!/bin/sh\n{commands}\n"));
        fs::set_permissions(self.path().join(name), Permissions::from_mode(0o755)).unwrap();
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}
