//! The output files of `tollbridge inspect`.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use crate::config::{MAX_TRACE_SIZE, write_trace};
use crate::inspect::Tracer;

const PRIVATE: u32 = 0o600;

/// Fails if `output` is the input capture under any name, or is in the input folder.
pub fn check_not_input(output: &Path, input: &Path) -> Result<(), String> {
    let identity = |found: io::Result<Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
    let of = |path: &Path| identity(path.metadata());
    let mut inputs = vec![match input.to_str() {
        Some("-") => identity(metadata_of(io::stdin())),
        _ => of(input),
    }];
    inputs.extend(fs::read_dir(input).into_iter().flatten().flatten().map(|it| of(&it.path())));
    let is_input = |path: &Path| of(path).is_some_and(|it| inputs.contains(&Some(it)));
    let folder = Path::new(".").join(output).parent().map(Path::to_owned);
    if is_input(output) || folder.is_some_and(|folder| is_input(&folder)) {
        let name = output.display();
        return Err(format!(
            "{name} is the capture that is read, or in its folder; write elsewhere"
        ));
    }
    Ok(())
}

pub fn metadata_of(stream: impl AsFd) -> io::Result<Metadata> {
    File::from(stream.as_fd().try_clone_to_owned()?).metadata()
}

/// Creates a file that only its owner can read, even if it replaces one that others could.
pub fn create_private(path: &Path) -> Result<File, String> {
    let create = || {
        let file =
            File::options().write(true).create(true).truncate(true).mode(PRIVATE).open(path)?;
        if file.metadata()?.is_file() {
            file.set_permissions(Permissions::from_mode(PRIVATE))?;
        }
        Ok(file)
    };
    create().map_err(|error| write_error(path, &error))
}

pub fn save_trace(tracer: Tracer, path: &Path) -> Result<(), String> {
    let [client, server] = tracer.finish().map_err(|problem| format!("--link-trace: {problem}"))?;
    let mut table = Vec::new();
    write_trace(&mut table, [&client, &server]).expect("memory takes any write");
    if table.len() > MAX_TRACE_SIZE {
        return Err(
            "--link-trace: the trace is too long for `impair`; give --since or --until".into()
        );
    }
    let written = File::create(path).and_then(|mut file| file.write_all(&table));
    written.map_err(|error| write_error(path, &error))
}

pub fn write_error(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}
