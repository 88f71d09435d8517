//! `/api/v1/store` and `tollbridge store`. The `fleet` test in interop/ uses them with Redis.

use serde_json::{Value, json};

use super::{assert_fails, cell, items, run, says, says_json};
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

const SCRIPT: &str = r#"
function on_command(name, key, count)
  if name == "fill" then
    for n = 1, tonumber(count) do store.set(("%s%05d"):format(key, n), n) end
    return true
  end
  if name == "odd" then return store.set("\0\255", "\254\1") and store.set("text", "a\nb\27") end
  local value = store.get(key)
  if type(value) == "string" then return "string " .. table.concat({ value:byte(1, -1) }, " ") end
  return (math.type(value) or type(value)) .. " " .. tostring(value)
end"#;

fn start() -> Proxy {
    Proxy::scripted(Ws, &Server::echo(Udp), SCRIPT, "")
}

#[test]
fn a_script_sees_the_value_that_was_set() {
    let proxy = start();
    for (given, seen) in [
        ("true", "boolean true"),
        ("false", "boolean false"),
        ("-5", "integer -5"),
        ("9223372036854775807", "integer 9223372036854775807"),
        ("2.0", "float 2.0"),
        ("on", "string 111 110"),
        ("''", "string "),
        ("07", "string 48 55"),
        ("1e3", "string 49 101 51"),
        ("5 --type string", "string 53"),
        ("5 --type float", "float 5.0"),
        ("inf --type float", "float inf"),
        ("fF00 --type hex", "string 255 0"),
    ] {
        let script_sees = |key| says(&proxy, &format!("call game get '{key}'"));
        let entry = says_json(&proxy, &format!("store set 'a/b ?é%' {given}"));
        assert_eq!(script_sees("a/b ?é%"), format!("{seen}\n"));
        assert_eq!(says_json(&proxy, "store get 'a/b ?é%'"), entry);
        proxy.api().send("PUT store/copy", json!({"type": entry["type"], "value": entry["value"]}));
        assert_eq!(script_sees("copy"), format!("{seen}\n"));
    }
    for (value, kind) in [(json!("5"), "string"), (json!(5), "integer"), (json!(5.0), "float")] {
        assert_eq!(proxy.api().send("PUT store/a", json!({"value": value})).json()["type"], kind);
    }
    assert_eq!(says_json(&proxy, "store set a 9223372036854775808")["type"], "string");
}

#[test]
fn bytes_that_are_not_text_are_shown_safely_and_can_be_named() {
    let proxy = start();
    says(&proxy, "call game odd");
    assert_eq!(
        says(&proxy, "store list"),
        "KEY     TYPE    EXPIRES  VALUE\n\
         <00ff>  string  -        <fe01>\n\
         text    string  -        a\\nb\\u{1b}\n"
    );
    assert_eq!(says(&proxy, "store get text"), "a\nb\\u{1b}\n");
    assert_eq!(says(&proxy, "store get 00ff --hex-key"), "<fe01>\n");
    says(&proxy, "store delete 00ff --hex-key");
    assert_eq!(cell(&says(&proxy, "store list"), "KEY"), "text");
}

#[test]
fn keys_expire_and_are_deleted_and_each_change_is_logged() {
    let proxy = start();
    let said = says(&proxy, "store set pin hunter2 --ttl 2d");
    assert!(said.starts_with("set pin to the string hunter2, until 2"), "{said}");
    let line = proxy.await_log("set a key of the store");
    assert_eq!([&line["key"], &line["value"]], ["pin", "a string of 7 bytes"]);
    assert_eq!(line["ttl"], 2.0 * 86_400.0);
    assert_fails(run(&proxy, "store get pi"), "the store has no key `pi`");
    assert_eq!(says(&proxy, "store delete pin"), "deleted pin\n");
    assert_eq!(proxy.await_log("deleted a key of the store")["key"], "pin");
    assert_fails(run(&proxy, "store delete pin"), "the store has no key `pin`");

    says(&proxy, "store set brief 1 --ttl 100ms");
    eventually("the key expires", || says(&proxy, "store list") == "the store has no keys\n");
    assert_eq!(says(&proxy, "call game get brief"), "nil nil\n");
}

#[test]
fn a_long_list_comes_in_pages() {
    let proxy = start();
    for line in ["a 3", "b 2100", "c 3"] {
        says(&proxy, &format!("call game fill {line}"));
    }
    let values = |list: &Value| -> Vec<_> {
        items(&list["entries"]).iter().map(|it| it["value"].as_u64().unwrap()).collect()
    };
    let first = proxy.api().get("store?prefix=c&limit=2");
    let last = proxy.api().get(&format!("store?prefix=c&from={}", first["next"].as_str().unwrap()));
    assert_eq!((values(&first), values(&last), &last["next"]), (vec![1, 2], vec![3], &Value::Null));

    let whole = says_json(&proxy, "store list b --limit 2100");
    assert_eq!((values(&whole), &whole["truncated"]), ((1..=2100).collect(), &json!(false)));
    assert_eq!(says_json(&proxy, "store list b --limit 2099")["truncated"], true);
    let table = says(&proxy, "store list");
    assert!(table.lines().count() == 102 && table.ends_with("raise --limit\n"), "{table}");
    assert_eq!(says(&proxy, "store list d"), "no key starts with d\n");
}

#[test]
fn a_bad_change_is_refused_and_changes_nothing() {
    let (proxy, long) = (start(), "x".repeat(1025));
    says(&proxy, "store set a kept");
    for (line, why) in [
        (&*format!("a {long}"), "longer than 1024 bytes"),
        (&format!("{} 1", &long[..257]), "longer than 256 bytes"),
        ("a 1.5 --type integer", "64-bit integer"),
        ("a yes --type boolean", "`true` or `false`"),
        ("a abc --type hex", "hexadecimal"),
        ("xyz 1 --hex-key", "hexadecimal"),
        ("a 1 --ttl 0s", "above 0"),
    ] {
        assert_fails(run(&proxy, &format!("store set {line}")), why);
    }
    let api = proxy.api();
    for (body, why) in [
        (json!({}), "`value`"),
        (json!({"value": [1]}), "`value`"),
        (json!({"value": u64::MAX}), "64-bit integer"),
        (json!({"value": 1, "type": "table"}), "`type`"),
        (json!({"value": 1, "ttl": 1e300}), "`ttl`"),
    ] {
        api.send("PUT store/a", body).expect_error(400, why);
    }
    api.ask("GET store?limit=1001").expect_error(400, "from 1 to 1000");
    api.ask("GET store?from=zz").expect_error(400, "`from`");
    assert_eq!(api.ask("DELETE store").status, 405);
    assert_eq!(
        says(&proxy, "store list"),
        "KEY  TYPE    EXPIRES  VALUE\na    string  -        kept\n"
    );
}

#[test]
fn changes_to_a_file_store_survive_a_crash() {
    let state = Folder::with(&[]);
    let route = Proxy::config("ws://:0", &Server::echo(Udp).url, "");
    let start = || Proxy::run(&format!("{route}store: file://{}", state.path().display()), &[]);
    let proxy = start();
    for line in ["set a ff --type hex", "set b 1", "delete b", "set last 0.5"] {
        says(&proxy, &format!("store {line}"));
    }
    let before = says(&proxy, "store list");
    eventually("the keys are saved", || {
        let log = std::fs::read(state.path().join("store.log")).unwrap();
        log.windows(4).any(|it| it == b"last")
            && proxy.metrics().contains("\ntollbridge_store_pending_changes 0\n")
    });
    proxy.signal(Signal::KILL);
    drop(proxy);
    assert_eq!((says(&start(), "store list"), before.lines().count()), (before, 3));
}
