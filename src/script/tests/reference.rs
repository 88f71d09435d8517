//! The reference and the type stubs name all that scripts can reach, and nothing else.

use std::collections::BTreeSet;

use mlua::{AnyUserData, Lua, Table, Value};

use super::*;
use crate::script::modules::sessions::FOUND_NAMES;

const REFERENCE: &str = include_str!("../../../docs/reference/lua-api.md");
const STUBS: &str = include_str!("../../../scripts/types/tollbridge.lua");

/// With a dot for a colon, as in `packet.drop`.
fn reachable() -> BTreeSet<String> {
    let mut rig = Rig::new(&["local objects = {
          limiter = limit.new { name = 'a', rate = 1 }, set = net.set {}, list = lists.vips,
          counter = metrics.counter { name = 'a_total' }, gauge = metrics.gauge { name = 'a' } }
        function on_packet(_, session) session.state.objects, session.state._G = objects, _G end"]);
    rig.passes("");
    let state = rig.scripts.chain[0].state(rig.session.key).unwrap();
    let mut names: BTreeSet<_> = globals::HOOKS.iter().map(|&hook| hook.to_owned()).collect();
    names.extend(["print", "require", "params"].map(String::from));
    names.extend(packet::NAMES.iter().map(|name| format!("packet.{name}")));
    names.extend(message::NAMES.iter().map(|name| format!("message.{name}")));
    names.extend(session::names().iter().map(|name| format!("session.{name}")));

    names.extend(FOUND_NAMES.iter().map(|name| format!("other.{name}")));

    let stock = Lua::new();
    let mut owners = Vec::new();
    for (name, value) in entries::<Value>(&state.get("_G").unwrap()) {
        match value {
            _ if stock.globals().contains_key(&*name).unwrap() => {}
            Value::Table(module) if name != "lists" => owners.push((name, module)),
            _ => drop(names.insert(name)),
        }
    }
    for (name, object) in entries::<AnyUserData>(&state.get("objects").unwrap()) {
        owners.push((name, object.metatable().unwrap().get("__index").unwrap()));
    }
    for (owner, members) in owners {
        names.extend(entries::<Value>(&members).iter().map(|(name, _)| format!("{owner}.{name}")));
    }
    names
}

fn entries<V: mlua::FromLua>(table: &Table) -> Vec<(String, V)> {
    table.pairs().map(Result::unwrap).collect()
}

fn leading_name(text: &str) -> String {
    text.split([' ', '(']).next().unwrap().replace(':', ".")
}

#[test]
fn the_stubs_have_every_name() {
    let (mut names, mut class) = (BTreeSet::new(), String::new());
    for line in STUBS.lines() {
        match line.split_once(' ') {
            Some(("---@class", name)) => class = name.to_lowercase(),
            Some(("---@field", rest)) => names.extend([format!("{class}.{}", leading_name(rest))]),
            Some(("function", rest)) => names.extend([leading_name(rest)]),
            Some((name @ ("params" | "lists"), _)) => names.extend([name.into()]),
            _ => {}
        }
    }
    assert_eq!(names, reachable());
}

#[test]
fn the_reference_has_every_name() {
    let is_api = |table: &&str| {
        ["| Hook |", "| Name |", "| Action |"].iter().any(|it| table.starts_with(it))
    };
    let rows = REFERENCE.split("\n\n").filter(is_api).flat_map(str::lines);
    let first_cells = rows.filter_map(|row| row.split('|').nth(1));
    let quoted = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    assert_eq!(quoted.map(leading_name).collect::<BTreeSet<_>>(), reachable());
}

#[test]
fn the_references_examples_run() {
    let examples = REFERENCE.split("```lua\n").skip(1).filter_map(|rest| rest.split("```").next());
    let mut rig = Rig::new(&examples.collect::<Vec<_>>());
    (0..5).for_each(|_| rig.passes([7]));
    assert_eq!(rig.send([7]), Verdict::Drop(word("chat_flood")));
    assert!(rig.metrics.render().contains(r#"{from="client",kind="7",route="game"} 5"#));
}
