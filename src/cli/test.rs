//! `tollbridge test`

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{CommandResult, say};
use crate::script_test::{self, TestResult};

const SUFFIX: &[u8] = b"_test.lua";

#[derive(clap::Args)]
pub struct Args {
    /// Test files, and folders to search for *_test.lua
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

/// Sets the exit status without printing anything, since the failures have been shown already.
#[derive(Debug, thiserror::Error)]
#[error("tests failed")]
pub struct TestsFailedError;

pub fn run(args: &Args) -> CommandResult {
    let mut reports = Vec::new();
    for file in test_files(&args.paths)? {
        say(file.display());
        script_test::run(&file, |report| {
            show(&report);
            reports.push(report);
        });
    }
    let failed = reports.iter().filter(|report| report.failure.is_some()).count();
    say(format_args!("\n{} passed, {failed} failed", reports.len() - failed));
    if let Some(file) = &args.junit {
        fs::write(file, script_test::junit(&reports))
            .map_err(|error| format!("cannot write {}: {error}", file.display()))?;
    }
    if failed == 0 { Ok(()) } else { Err(TestsFailedError.into()) }
}

fn show(report: &TestResult) {
    let Some(failure) = &report.failure else {
        return say(format_args!("  ok    {}", report.name));
    };
    say(format_args!("  FAIL  {}", report.name));
    failure.lines().for_each(|line| say(format!("        {line}").trim_end()));
    report.log.iter().for_each(|line| say(format_args!("        log: {line}")));
}

/// Fails if any path has no tests, so that a typo in one of several does not go unnoticed.
fn test_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>, String> {
    let mut files = Vec::new();
    for path in paths {
        let (before, shown) = (files.len(), path.display());
        search(path, &mut files).map_err(|error| format!("cannot read {shown}: {error}"))?;
        if files.len() == before {
            return Err(format!("found no tests in {shown}; a test file is named NAME_test.lua"));
        }
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    Ok(files)
}

/// Skips hidden entries, and symbolic links to folders, which could form a cycle.
fn search(path: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if !fs::metadata(path)?.is_dir() {
        files.extend(is_test(path).then(|| path.into()));
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        if entry.file_type()?.is_dir() {
            search(&entry.path(), files)?;
        } else if is_test(&entry.path()) {
            files.push(entry.path());
        }
    }
    Ok(())
}

fn is_test(path: &Path) -> bool {
    path.as_os_str().as_bytes().to_ascii_lowercase().ends_with(SUFFIX)
}
