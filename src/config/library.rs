//! The scripts in `scripts/`, which a config names as `builtin:NAME`.

use super::Script;
use super::problems::ValueError;

const SCHEME: &str = "builtin:";

macro_rules! library {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../scripts/", $name, ".lua")))),*]
    };
}

const LIBRARY: [(&str, &str); 19] = library![
    "anti_open_relay",
    "block_pattern",
    "drop_duplicates",
    "maintenance",
    "max_size",
    "minecraft_router",
    "password",
    "query_cache",
    "rate_limit",
    "reflection_guard",
    "reserved_slots",
    "rpc_guard",
    "session_time",
    "speed_check",
    "strikes",
    "token_router",
    "unreal_guard",
    "wake",
    "webhook"
];

/// Returns `None` if `file` is an ordinary path.
pub fn find(file: &str) -> Option<Result<Script, ValueError>> {
    let (_, name) =
        file.split_at_checked(SCHEME.len()).filter(|(it, _)| it.eq_ignore_ascii_case(SCHEME))?;
    Some(match LIBRARY.iter().find(|(known, _)| name.eq_ignore_ascii_case(known)) {
        Some((name, source)) => Ok(Script::built_in(&format!("{SCHEME}{name}"), source.as_bytes())),
        None => {
            let (stem, known) = (name.trim_end_matches(".lua"), LIBRARY.map(|(name, _)| name));
            Err(ValueError::unknown("unknown built-in script", stem, &known))
        }
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_folder_holds_each_built_in_script_and_its_tests_and_no_more() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts")).unwrap();
        let files = folder.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let found: BTreeSet<_> = files.filter(|file| file.ends_with(".lua")).collect();
        let pair = |(name, _)| [format!("{name}.lua"), format!("{name}_test.lua")];
        assert_eq!(found, LIBRARY.into_iter().flat_map(pair).collect());
    }
}
