//! Runs the binary with some functions of the C library replaced.

use std::process::Command;

use super::{Folder, finish, tollbridge};

/// Starts the proxy on a system that `shim`, which is C, makes out to be another.
pub fn under_shim(shim: &str, arguments: &[&str]) -> (Command, Folder) {
    let folder = Folder::with(&[("shim.c", shim)]);
    let mut cc = Command::new("cc");
    let built =
        finish(cc.args(["-shared", "-fPIC", "-o", "shim.so", "shim.c"]).current_dir(folder.path()));
    assert_eq!(built.code, 0, "{built:?}");
    let mut command = tollbridge(&folder, arguments);
    command.env("LD_PRELOAD", folder.path().join("shim.so"));
    (command, folder)
}
