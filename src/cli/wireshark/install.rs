//! Puts the plugin and the capture source in Wireshark's personal folders.

use std::env;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use tempfile::NamedTempFile;

use super::PLUGIN;
use crate::cli::{CommandResult, say};

struct Paths {
    plugin: PathBuf,
    /// Where Wireshark looks from version 4.2 on, and where earlier versions look.
    extcaps: [PathBuf; 2],
}

pub fn install() -> CommandResult {
    let Paths { plugin, extcaps } = Paths::of_user()?;
    let program = env::current_exe().map_err(|it| format!("cannot find this program: {it}"))?;
    let (launcher, mut files) = (launcher(&program), vec![(plugin, PLUGIN.as_bytes(), 0o644)]);
    files.extend(extcaps.map(|path| (path, &launcher[..], 0o755)));
    for (path, contents, mode) in files {
        let name = path.display();
        write(&path, contents, mode).map_err(|error| format!("cannot write {name}: {error}"))?;
        say(format_args!("installed {name}"));
    }
    say("Restart Wireshark. Its interface `tollbridge` then captures from a running proxy.");
    Ok(())
}

pub fn uninstall() -> CommandResult {
    let Paths { plugin, extcaps } = Paths::of_user()?;
    let mut was_installed = false;
    for path in extcaps.iter().chain([&plugin]) {
        match fs::remove_file(path) {
            Ok(()) => say(format_args!("removed {}", path.display())),
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => return Err(format!("cannot remove {}: {error}", path.display()).into()),
        }
        was_installed = true;
    }
    if !was_installed {
        say("nothing is installed for this user");
    }
    Ok(())
}

impl Paths {
    fn of_user() -> Result<Self, &'static str> {
        let variable = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let home = variable("HOME").ok_or("HOME is not set, and Wireshark's folders are in it")?;
        let settings = variable("WIRESHARK_CONFIG_DIR").unwrap_or_else(|| {
            let base = variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
            let (modern, legacy) = (base.join("wireshark"), home.join(".wireshark"));
            // Creating the modern folder would make Wireshark ignore the settings in the other.
            if !modern.is_dir() && legacy.is_dir() { legacy } else { modern }
        });
        let library = home.join(".local/lib/wireshark");
        let plugin = library.join("plugins/tollbridge.lua");
        Ok(Self { plugin, extcaps: [library, settings].map(|it| it.join("extcap/tollbridge")) })
    }
}

/// A script and not a link, because Wireshark gives the program no subcommand.
fn launcher(program: &Path) -> Vec<u8> {
    let quoted = program.as_os_str().as_bytes().replace("'", r"'\''");
    let head = b"#!/bin/sh\n# Written by `tollbridge wireshark install`.\nexec '";
    [head, &quoted[..], b"' wireshark extcap \"$@\"\n"].concat()
}

/// Replaces the file at once, and does not write through a link that is in its place.
fn write(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().expect("each of the paths has a folder");
    fs::create_dir_all(folder)?;
    // The crate's error would name the temporary file.
    let mut file = NamedTempFile::new_in(folder).map_err(|error| error.kind())?;
    file.write_all(contents)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}
