//! Each module uses only those that `docs/architecture.md` lists after it.

use std::fs;
use std::path::{Path, PathBuf};

/// All `unsafe` is in `sys`, and this file's `unsafe impl` has to name its type.
const EXCEPTION: (&str, &str) = ("src/sys/isolated.rs", "relay");

#[test]
fn no_module_uses_one_above_it() {
    let manual = fs::read_to_string("docs/architecture.md").unwrap();
    let tables = manual.split("\n## ").find(|section| section.starts_with("Modules")).unwrap();
    let cells = tables.lines().filter_map(|line| line.strip_prefix("| ")?.split('|').next());
    let layers: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();

    let (mut uses, mut upward) = (0, Vec::new());
    for file in product_files(Path::new("src")) {
        let module = Path::new(file.iter().nth(1).unwrap()).file_stem().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let depth = layers.iter().position(|it| *it == module);
        let above = &layers[..depth.unwrap_or_else(|| panic!("the manual omits `{module}`"))];
        let source = fs::read_to_string(&file).unwrap();
        let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for line in code.lines().filter(|line| !line.trim_start().starts_with("//")) {
            for path in line.split("crate::").skip(1) {
                let used =
                    path.split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap();
                assert!(
                    !used.is_empty(),
                    "{}: give each module a `use` of its own",
                    file.display()
                );
                if above.contains(&used) && (file.to_str().unwrap(), used) != EXCEPTION {
                    upward.push(format!("{} uses `{used}`", file.display()));
                }
                uses += 1;
            }
        }
    }
    assert!(uses > 0 && upward.is_empty(), "{upward:#?}");
}

fn product_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if path.file_stem().unwrap().to_str().unwrap().ends_with("tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|it| product_files(&it.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|it| *it == "rs").map(|_| path.into())),
    }
}
