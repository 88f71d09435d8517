//! `config/tollbridge.schema.json` has the keys and the words that the config's reader has.
//!
//! The reader lists its choices when it meets a wrong one, so it is asked at every place.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tollbridge::config::Config;

const SCHEMA: &str = include_str!("../config/tollbridge.schema.json");
const WRONG: &str = "zzzzzz";

/// What the reader offers in place of `wrong`, at `path`.
fn choices(path: &[&str], wrong: Value) -> Option<BTreeSet<String>> {
    let listen = if path.contains(&"acme") { "wss://:1" } else { "ws://:1" };
    let framing = json!({"length": "u16be"});
    let route = json!({"listen": listen, "upstream": "tcp://127.0.0.1:2", "framing": framing});
    let mut config = json!({"routes": {"a": route}});
    match (path.iter().fold(&mut config, |node, key| &mut node[key]), wrong) {
        (Value::Object(keys), Value::Object(wrong)) => keys.extend(wrong),
        (node, wrong) => *node = wrong,
    }
    let problems =
        Config::parse(&config.to_string(), "config.json".as_ref()).unwrap_err().to_string();
    let list = problems.lines().find_map(|line| line.split_once("the choices are "))?.1;
    Some(list.split(", ").map(|word| word.trim_matches('`').into()).collect())
}

/// Gives the number of places that were compared.
fn compare(root: &Value, node: &Value, path: &[&str]) -> usize {
    let below = |key, node| compare(root, node, &[path, &[key]].concat());
    let mut compared = 0;
    if let Some(keys) =
        node["properties"].as_object().filter(|_| node["additionalProperties"] == false)
    {
        assert_eq!(
            choices(path, json!({WRONG: 1})),
            Some(keys.keys().cloned().collect()),
            "{path:?}"
        );
        compared += 1 + keys.iter().map(|(key, node)| below(key, node)).sum::<usize>();
    }
    if let Some(words) = node["enum"].as_array() {
        let words = words.iter().map(|word| word.as_str().map_or(word.to_string(), Into::into));
        assert_eq!(choices(path, WRONG.into()), Some(words.collect()), "{path:?}");
        compared += 1;
    }
    if node["additionalProperties"].is_object() {
        compared += below("a", &node["additionalProperties"]);
    }
    let referred = node["$ref"].as_str().map(|pointer| root.pointer(&pointer[1..]).unwrap());
    let others = ["allOf", "anyOf"].into_iter().filter_map(|key| node[key].as_array()).flatten();
    compared + others.chain(referred).map(|node| compare(root, node, path)).sum::<usize>()
}

#[test]
fn the_schema_has_every_key_and_word_of_the_reader_and_no_other() {
    let schema = serde_json::from_str(SCHEMA).unwrap();
    let tables = SCHEMA.matches(r#""additionalProperties": false"#).count();
    assert!(compare(&schema, &schema, &[]) >= tables + SCHEMA.matches(r#""enum""#).count());
}
